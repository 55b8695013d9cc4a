//! Finds the file that a command means by a path, in the command's own root.
//!
//! Links are followed here and never by the kernel, so the path that is judged is the path that is then used.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};

use super::request::Request;
use crate::exec::sandbox::shields::Found;

const MOST_LINKS: usize = 40;
const LARGEST_READ: u64 = 4 << 20;

pub(super) struct Root {
    folder: OwnedFd,
    /// Each command has its own, so it tells this command's processes from the run's others.
    mount_namespace: Stat,
    _keeps_its_number: OwnedFd,
    /// How many namespaces lie between the machine's `/proc` and the one that the command sees.
    depth: std::sync::OnceLock<usize>,
}

/// What a path has led to.
pub(super) struct Target<'r> {
    root: &'r Root,
    /// Absolute and without links, but for its last name if that was not to be followed.
    pub(super) path: PathBuf,
    pub(super) found: Option<Stat>,
    /// Whether the path ended in a slash, so that it must be a folder.
    pub(super) is_for_folder: bool,
    /// The path led through `/proc/N/fd` to a file that the command has open already.
    pub(super) descriptor: Option<Descriptor>,
}

pub(super) struct Descriptor {
    pub(super) file: OwnedFd,
    /// Whether it is open for reading and for writing, as an owner's bits.
    pub(super) mode: Mode,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LastLink {
    Follow,
    Keep,
}

impl Root {
    pub(super) fn new(folder: OwnedFd, mount_namespace: OwnedFd) -> Result<Self> {
        let identity = rustix::fs::fstat(&mount_namespace)?;
        Ok(Self {
            folder,
            mount_namespace: identity,
            _keeps_its_number: mount_namespace,
            depth: Default::default(),
        })
    }

    /// Opens a path that has no links. It fails if one has been put in the way since.
    pub(super) fn open(&self, path: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        rustix::io::retry_on_intr(|| {
            rustix::fs::openat2(&self.folder, path, flags | OFlags::CLOEXEC, mode, how)
        })
    }

    pub(super) fn folder(&self, path: &Path) -> Result<OwnedFd> {
        self.open(path, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())
    }

    /// What is at a path that has no links before its last name.
    pub(super) fn at(&self, path: &Path) -> Result<Target<'_>> {
        let found = match self.open(path, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::NOENT) => None,
            opened => Some(rustix::fs::fstat(opened?)?),
        };
        Ok(Target { root: self, path: path.to_owned(), found, is_for_folder: false, descriptor: None })
    }

    /// `start` is the caller's descriptor for the folder that a relative path starts from.
    pub(super) fn resolve(
        &self,
        request: &Request,
        start: i32,
        path: &OsStr,
        last: LastLink,
    ) -> Result<Target<'_>> {
        let whole = match path.as_bytes() {
            [] => return Err(Errno::NOENT),
            [b'/', ..] => PathBuf::from(path),
            // Only the folder's name is taken, so a descriptor from another sandbox or from outside leads nowhere new.
            _ => Some(request.path_of(start)?.join(path))
                .filter(|whole| whole.is_absolute())
                .ok_or(Errno::NOTDIR)?,
        };
        let ends_in_dot = path.as_bytes().ends_with(b"/.");
        let is_for_folder = ends_in_dot || path.as_bytes().ends_with(b"/");
        let last = if ends_in_dot { LastLink::Follow } else { last };
        let is_plain = !whole.iter().any(|name| name == "..");
        let target = match is_plain.then(|| self.at(&whole.components().collect::<PathBuf>())) {
            Some(Ok(target)) if last == LastLink::Keep || target.kind() != Some(FileType::Symlink) => target,
            Some(Err(error)) if error != Errno::LOOP => return Err(error),
            _ => self.walk(request, &whole, last)?,
        };
        Ok(Target { is_for_folder, ..target })
    }

    fn walk(&self, request: &Request, whole: &Path, last: LastLink) -> Result<Target<'_>> {
        let names = |path: &Path| {
            path.iter().rev().filter(|name| *name != "/" && *name != ".").map(OsStr::to_owned).collect()
        };
        let (mut path, mut waiting, mut links): (PathBuf, Vec<OsString>, _) = ("/".into(), names(whole), 0);
        let mut descriptor = None;
        while let Some(name) = waiting.pop() {
            if name == ".." {
                self.folder(&path)?;
                path.pop();
                continue;
            }
            path.push(name);
            if waiting.is_empty() && last == LastLink::Keep {
                break;
            }
            let Some(leads_to) = self.link_at(request, &path)? else { continue };
            links += 1;
            if links > MOST_LINKS {
                return Err(Errno::LOOP);
            }
            if waiting.is_empty()
                && path.starts_with("/proc")
                && path.parent().is_some_and(|parent| parent.ends_with("fd"))
            {
                descriptor = Some(self.descriptor_at(&path)?);
                if !leads_to.is_absolute() {
                    break;
                }
            }
            path.pop();
            if leads_to.is_absolute() {
                path = "/".into();
            }
            waiting.extend::<Vec<_>>(names(&leads_to));
        }
        Ok(Target { descriptor, ..self.at(&path)? })
    }

    /// Where the link at this path leads, if it is one. Its folders have no links.
    fn link_at(&self, request: &Request, path: &Path) -> Result<Option<PathBuf>> {
        // To the kernel, these two would mean the supervisor.
        if path == Path::new("/proc/self") || path == Path::new("/proc/thread-self") {
            let status = request.status()?;
            let depth = *self.depth.get_or_init(|| self.depth_of(&status));
            let process = status.word("NStgid", depth)?;
            return Ok(Some(match path.ends_with("self") {
                true => process.into(),
                false => format!("{process}/task/{}", status.word("NSpid", depth)?).into(),
            }));
        }
        match rustix::fs::readlinkat(&self.folder, path.strip_prefix("/").unwrap_or(path), Vec::new()) {
            Ok(text) => Ok(Some(OsStr::from_bytes(text.as_bytes()).into())),
            Err(Errno::INVAL | Errno::NOENT) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn depth_of(&self, status: &super::request::Status) -> usize {
        let is_the_machines = rustix::fs::readlinkat(&self.folder, "proc/self", Vec::new()).is_ok();
        usize::from(!is_the_machines).min(status.words("NStgid").count().saturating_sub(1))
    }

    fn descriptor_at(&self, path: &Path) -> Result<Descriptor> {
        let (process, name) = path.iter().nth(2).zip(path.file_name()).ok_or(Errno::NOENT)?;
        if !self.is_own_process(process) {
            return Err(Errno::ACCESS);
        }
        let folder = self.folder(&path.with_file_name(""))?;
        let link = || rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW);
        let file = rustix::fs::openat(&folder, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        // Another thread may swap the descriptor between two looks, so the mode counts only from one that has both.
        let information = self.at(&path.with_file_name("").with_file_name("fdinfo").join(name))?.content();
        let information = String::from_utf8(information.unwrap_or_default()).unwrap_or_default();
        let field = |name| information.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let flags =
            field("flags:").and_then(|flags| i32::from_str_radix(flags, 8).ok()).unwrap_or(libc::O_PATH);
        let is_same = field("ino:") == Some(&rustix::fs::fstat(&file)?.st_ino.to_string());
        let mode = match flags & (libc::O_ACCMODE | libc::O_PATH) {
            libc::O_RDONLY if is_same => Mode::RUSR,
            libc::O_WRONLY if is_same => Mode::WUSR,
            libc::O_RDWR if is_same => Mode::RUSR | Mode::WUSR,
            _ => Mode::empty(),
        };
        Ok(Descriptor { file, mode: mode & Mode::from_raw_mode(link()?.st_mode) })
    }

    /// Whether the process with this number in the sandbox is one of this command's.
    pub(super) fn is_own_process(&self, number: &OsStr) -> bool {
        let found =
            rustix::fs::statat(&self.folder, Path::new("proc").join(number).join("ns/mnt"), AtFlags::empty());
        found.is_ok_and(|found| {
            (found.st_dev, found.st_ino) == (self.mount_namespace.st_dev, self.mount_namespace.st_ino)
        })
    }

    pub(super) fn names_in(&self, folder: &Path) -> Result<Vec<OsString>> {
        let entries = rustix::fs::Dir::new(self.open(folder, OFlags::DIRECTORY, Mode::empty())?)?;
        let names = entries.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
        names.filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == "..")).collect()
    }
}

impl Target<'_> {
    pub(super) fn kind(&self) -> Option<FileType> {
        self.found.map(|found| FileType::from_raw_mode(found.st_mode))
    }

    /// Its folder and its name there, for a call that makes, removes or renames it.
    pub(super) fn entry(&self) -> Result<(OwnedFd, OsString)> {
        let (folder, name) = self.path.parent().zip(self.path.file_name()).ok_or(Errno::BUSY)?;
        let mut name = name.to_owned();
        name.push(if self.is_for_folder { "/" } else { "" });
        Ok((self.root.folder(folder)?, name))
    }

    /// The same path, as if nothing were there.
    pub(super) fn as_missing(&self) -> Self {
        Self { path: self.path.clone(), found: None, descriptor: None, ..*self }
    }
}

impl Found for Target<'_> {
    fn exists(&self) -> bool {
        self.found.is_some()
    }

    fn is_folder(&self) -> bool {
        self.kind() == Some(FileType::Directory)
    }

    fn is_public(&self) -> bool {
        self.found.is_some_and(|found| Mode::from_raw_mode(found.st_mode).contains(Mode::ROTH))
    }

    fn content(&self) -> Option<Vec<u8>> {
        self.kind().filter(|kind| *kind == FileType::RegularFile)?;
        let file = self.root.open(&self.path, OFlags::NONBLOCK | OFlags::NOCTTY, Mode::empty()).ok()?;
        read_whole(&file.into())
    }
}

/// `None` if it is too large to be a file of settings.
pub(super) fn read_whole(file: &File) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    (file.take(LARGEST_READ + 1).read_to_end(&mut content).ok()? as u64 <= LARGEST_READ).then_some(content)
}
