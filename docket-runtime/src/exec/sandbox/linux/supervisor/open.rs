//! Opens a file for a command, or gives it a stand-in.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{FileType, MemfdFlags, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::Supervisor;
use super::request::{Reply, Request, errno_of, link_to};
use super::root::{Descriptor, LastLink, Target};
use crate::exec::sandbox::kept::{Kept, Why};
use crate::exec::sandbox::shields::{Found, Reading, Writing};
use crate::rules::shell::Access;

/// The flags that `open` heeds. It ignores others, but `openat2` would refuse them.
const KNOWN_FLAGS: i32 = libc::O_ACCMODE
    | libc::O_CREAT
    | libc::O_EXCL
    | libc::O_TRUNC
    | libc::O_APPEND
    | libc::O_NONBLOCK
    | libc::O_SYNC
    | libc::O_DIRECT
    | libc::O_NOFOLLOW
    | libc::O_NOATIME
    | libc::O_TMPFILE;

/// What a call to `open` asks for.
#[derive(Clone, Copy)]
pub(super) struct Opening {
    pub(super) flags: OFlags,
    pub(super) mode: Mode,
    closes_on_exec: bool,
}

impl Opening {
    pub(super) fn new(flags: i32, mode: i32) -> Self {
        let closes_on_exec = flags & libc::O_CLOEXEC != 0;
        let flags = OFlags::from_bits_retain((flags & KNOWN_FLAGS).cast_unsigned()) | OFlags::NOCTTY;
        let creates = flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE);
        let mode =
            if creates { Mode::from_bits_truncate(mode.cast_unsigned() & 0o7777) } else { Mode::empty() };
        Self { flags, mode, closes_on_exec }
    }

    fn reads(self) -> bool {
        self.flags & OFlags::ACCMODE != OFlags::WRONLY
    }

    fn writes(self) -> bool {
        self.flags.intersects(OFlags::ACCMODE | OFlags::TRUNC)
    }

    pub(super) fn reply(self, file: impl Into<OwnedFd>) -> Reply {
        Reply::File { file: file.into(), closes_on_exec: self.closes_on_exec }
    }

    /// Opens a file anew that the supervisor holds. A named pipe waits for its other end.
    fn reopen(self, file: OwnedFd) -> Result<Reply> {
        let may_wait = FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) == FileType::Fifo;
        let flags = self.flags.difference(OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW) | OFlags::CLOEXEC;
        let open = move || Ok(self.reply(rustix::fs::open(link_to(&file), flags, Mode::empty())?));
        if may_wait { Ok(Reply::Later(Box::new(open))) } else { open() }
    }

    /// Whether the command can do all of this with a descriptor that it has.
    fn is_covered_by(self, descriptor: &Descriptor) -> bool {
        let is_pipe =
            rustix::fs::fstatfs(&descriptor.file).is_ok_and(|found| found.f_type == PIPE_FILE_SYSTEM);
        is_pipe
            || (!self.reads() || descriptor.mode.contains(Mode::RUSR))
                && (!self.writes() || descriptor.mode.contains(Mode::WUSR))
    }
}

const PIPE_FILE_SYSTEM: rustix::fs::FsWord = 0x5049_5045;

impl Supervisor {
    pub(super) fn open(&self, request: &Request, start: i32, path: usize, opening: Opening) -> Result<Reply> {
        let (text, flags) = (request.text(path)?, opening.flags);
        if text == "/etc/resolv.conf"
            && !opening.writes()
            && let Some(settings) = self.network.resolver_settings()
        {
            return Ok(opening.reply(stand_in(settings.as_bytes())?));
        }
        let must_be_new = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let keeps_link =
            must_be_new || flags.contains(OFlags::NOFOLLOW) && !text.as_encoded_bytes().ends_with(b"/");
        let mut target = self.root.resolve(
            request,
            start,
            &text,
            if keeps_link { LastLink::Keep } else { LastLink::Follow },
        )?;
        if let Some(descriptor) = target.descriptor.take_if(|descriptor| opening.is_covered_by(descriptor)) {
            return opening.reopen(descriptor.file);
        }
        match target.kind() {
            None if !flags.contains(OFlags::CREATE) => return Err(self.missing(&target.path, Access::Read)),
            None if target.is_for_folder => return Err(Errno::ISDIR),
            None => return self.create(request, &target, opening),
            Some(_) if must_be_new => return Err(Errno::EXIST),
            Some(FileType::Directory) => {}
            Some(_) if target.is_for_folder || flags.contains(OFlags::DIRECTORY) => {
                return Err(Errno::NOTDIR);
            }
            Some(FileType::Symlink) => return Err(Errno::LOOP),
            Some(_) => {}
        }
        if flags.contains(OFlags::TMPFILE) {
            self.check_writing(&self.root.at(&target.path.join("#unnamed"))?)?;
            return Ok(
                opening.reply(request.as_creator(|| self.root.open(&target.path, flags, opening.mode))?)
            );
        }
        self.open_existing(request, &target, opening)
    }

    fn open_existing(&self, request: &Request, target: &Target, opening: Opening) -> Result<Reply> {
        let path = &target.path;
        if path.starts_with("/proc") {
            self.check_process_file(target, opening.writes())?;
        } else if path == Path::new("/dev/tty") {
            // To the kernel, this would be the terminal that docket itself runs in.
            return Ok(opening.reply(self.root.open(
                &self.terminal_of(request)?,
                opening.flags,
                opening.mode,
            )?));
        } else if opening.writes() && !target.is_folder() {
            match self.plan.shields.writing(path, target) {
                Writing::Open => self.unshare_package_file(target)?,
                ref writing if self.may_stage(request, writing) && opening.flags.contains(OFlags::TRUNC) => {
                    return self.stage(request, target, opening);
                }
                other => return Err(self.refuse_writing(path, other)),
            }
        }
        if opening.reads() && !path.starts_with("/proc") {
            if let Some(content) = self.check_reading(request, target)? {
                return if opening.writes() {
                    Err(Errno::ACCESS)
                } else {
                    Ok(opening.reply(stand_in(&content)?))
                };
            }
            if let Some(content) = self.git_exclusions(request, target) {
                return Ok(opening.reply(stand_in(&content)?));
            }
        }
        if target.kind() == Some(FileType::Fifo) {
            return opening.reopen(self.root.open(path, OFlags::PATH, Mode::empty())?);
        }
        // If the file has gone meanwhile, the caller's `O_CREAT` must not make one that was not judged as new.
        match self.root.open(path, opening.flags.difference(OFlags::CREATE), Mode::empty()) {
            Err(Errno::NOENT) if opening.flags.contains(OFlags::CREATE) => {
                self.create(request, &target.as_missing(), opening)
            }
            opened => Ok(opening.reply(opened?)),
        }
    }

    /// Returns the content of a stand-in, if the command gets one.
    fn check_reading(&self, request: &Request, target: &Target) -> Result<Option<Vec<u8>>> {
        let (shields, path) = (&self.plan.shields, &target.path);
        if path.parent().is_some_and(|folder| folder.ends_with("bin")) && shields.is_blocked_copy(path) {
            return Err(self.refuse(Kept::path(Why::Program, path)));
        }
        if shields
            .settings
            .iter()
            .any(|setting| setting.is_trimmed && setting.path.as_os_str() == path.as_os_str())
        {
            self.plan.kept.add(Kept::path(Why::Trimmed, path).incidental(true));
        }
        match shields.reading(path, target) {
            Reading::Open => Ok(None),
            Reading::Refused(kept) => Err(self.refuse(kept)),
            // git would store a stand-in as the file's content.
            Reading::StandIn(..) if self.is_git(request) => match self.is_in_history(target) {
                true => Ok(None),
                false => Err(self.refuse(Kept::path(Why::LeftOutOfGit, path))),
            },
            Reading::StandIn(content, kept) => {
                kept.into_iter().for_each(|kept| self.plan.kept.add(kept));
                Ok(Some(content))
            }
        }
    }

    fn create(&self, request: &Request, target: &Target, opening: Opening) -> Result<Reply> {
        self.check_folder_of(target)?;
        match self.plan.shields.writing(&target.path, target) {
            Writing::Open => {}
            ref writing if self.may_stage(request, writing) => return self.stage(request, target, opening),
            other => return Err(self.refuse_writing(&target.path, other)),
        }
        match request.as_creator(|| self.root.open(&target.path, opening.flags | OFlags::EXCL, opening.mode))
        {
            // Another process was quicker, and what it has made must be judged as it is.
            Err(Errno::EXIST) if !opening.flags.contains(OFlags::EXCL) => {
                self.open_existing(request, &self.root.at(&target.path)?, opening)
            }
            made => {
                let file = made?;
                self.plan.shields.made(&target.path);
                Ok(opening.reply(file))
            }
        }
    }

    /// pnpm and uv install a package as hard links to the user's cache. Writing through one would change the cache,
    /// and every other project that uses it, so the workspace first gets a copy of its own.
    pub(super) fn unshare_package_file(&self, target: &Target) -> Result<()> {
        let is_shared = target.kind() == Some(FileType::RegularFile)
            && target.found.is_some_and(|found| found.st_nlink > 1);
        if !is_shared || !self.plan.shields.is_in_package(&target.path) {
            return Ok(());
        }
        let mut shared = File::from(self.root.open(&target.path, OFlags::NONBLOCK, Mode::empty())?);
        let mode = target.found.map_or(Mode::RUSR, |found| Mode::from_raw_mode(found.st_mode));
        self.replace(target, mode, |own| std::io::copy(&mut shared, own).map(drop))
    }

    /// Puts a new file at the path in one step.
    pub(super) fn replace(
        &self,
        target: &Target,
        mode: Mode,
        fill: impl FnOnce(&mut File) -> std::io::Result<()>,
    ) -> Result<()> {
        let (folder, name) = target.entry()?;
        let passing = crate::base::keys::random_name(".docket").map_err(|_| Errno::IO)?;
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(&folder, &passing, flags, mode)?);
        let filled =
            fill(&mut file).map_err(|error| errno_of(&error)).and_then(|()| rustix::fs::fchmod(&file, mode));
        filled
            .and_then(|()| rustix::fs::renameat(&folder, &passing, &folder, name))
            .inspect_err(|_| _ = rustix::fs::unlinkat(&folder, &passing, rustix::fs::AtFlags::empty()))
    }
}

fn stand_in(content: &[u8]) -> Result<OwnedFd> {
    let mut file = File::from(rustix::fs::memfd_create("stand-in", MemfdFlags::CLOEXEC)?);
    file.write_all(content).and_then(|()| file.rewind()).map_err(|error| errno_of(&error))?;
    rustix::fs::open(link_to(&file), OFlags::CLOEXEC, Mode::empty())
}
