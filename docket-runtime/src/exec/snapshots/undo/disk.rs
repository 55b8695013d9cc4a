//! Reads and changes one path at a time, without following a link in any part of it.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat, readlinkat, renameat};
use nix::sys::stat::{FchmodatFlags, Mode, SFlag, fchmodat, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};
use sha2::{Digest, Sha256};

use crate::exec::snapshots::{ContentHash, Entry, WhyNotKept};

/// New content is written under this name and then renamed, so a kill never leaves half a file.
pub(super) const DRAFT: &str = ".docket-undo-draft";

/// On Linux, a folder can be passed through without the right to list it.
#[cfg(target_os = "linux")]
const PASS_THROUGH: OFlag = OFlag::O_PATH;
#[cfg(not(target_os = "linux"))]
const PASS_THROUGH: OFlag = OFlag::O_RDONLY;

/// A name in an open folder. A link that is put on the way to it later cannot redirect it.
pub(super) struct Place<'a> {
    folder: OwnedFd,
    name: &'a OsStr,
}

/// What is at this path. A file of more than `most_bytes` is not read.
pub(super) fn look(path: &Path, most_bytes: u64) -> io::Result<Option<Entry>> {
    match Place::of(path).and_then(|place| place.entry(most_bytes)) {
        Ok(entry) => Ok(Some(entry)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) if error.raw_os_error() == Some(Errno::ELOOP as i32) => Ok(None),
        Err(error) => Err(error),
    }
}

/// The mode of the folder at this path, if it is one.
pub(super) fn folder_mode(path: &Path) -> Option<u32> {
    if let Ok(Some(Entry::Folder { mode })) = look(path, 0) { Some(mode) } else { None }
}

pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    Place::of(path)?.open()?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl<'a> Place<'a> {
    pub(super) fn of(path: &'a Path) -> io::Result<Self> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        let flags = PASS_THROUGH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let mut folder = openat(AT_FDCWD, "/", flags, Mode::empty())?;
        for part in parent.iter().skip(1) {
            folder = openat(&folder, part, flags, Mode::empty())?;
        }
        Ok(Self { folder, name })
    }

    fn open(&self) -> io::Result<File> {
        let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        Ok(openat(&self.folder, self.name, flags, Mode::empty())?.into())
    }

    fn entry(&self, most_bytes: u64) -> io::Result<Entry> {
        let stat = fstatat(&self.folder, self.name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
        #[allow(clippy::useless_conversion, reason = "a mode has 16 bits on macOS")]
        let (mode, bytes) = (u32::from(stat.st_mode) & 0o7777, stat.st_size.cast_unsigned());
        let not_kept = |why| Entry::NotKept { why, bytes, version: 0 };
        Ok(match SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT {
            SFlag::S_IFDIR => Entry::Folder { mode },
            SFlag::S_IFLNK => Entry::Link { target: readlinkat(&self.folder, self.name)?.into() },
            SFlag::S_IFREG if bytes > most_bytes => not_kept(WhyNotKept::TooLarge),
            SFlag::S_IFREG => Entry::File { sha256: hash(self.open()?)?, mode, bytes },
            _ => not_kept(WhyNotKept::Special),
        })
    }

    pub(super) fn put_file(&self, mut content: File, mode: u32) -> io::Result<()> {
        self.put(|| {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            let mut draft = File::from(openat(&self.folder, DRAFT, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
            io::copy(&mut content, &mut draft)?;
            draft.set_permissions(Permissions::from_mode(mode))
        })
    }

    pub(super) fn put_link(&self, target: &Path) -> io::Result<()> {
        self.put(|| Ok(symlinkat(target, &self.folder, DRAFT)?))
    }

    fn put(&self, write_draft: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let put = write_draft().and_then(|()| Ok(renameat(&self.folder, DRAFT, &self.folder, self.name)?));
        if put.is_err() {
            _ = unlinkat(&self.folder, DRAFT, UnlinkatFlags::NoRemoveDir);
        }
        put
    }

    /// The folder is for its owner alone until it has been filled.
    pub(super) fn make_folder(&self) -> io::Result<()> {
        Ok(mkdirat(&self.folder, self.name, Mode::S_IRWXU)?)
    }

    pub(super) fn set_mode(&self, mode: u32) -> io::Result<()> {
        let mode = Mode::from_bits_truncate(mode as _);
        Ok(fchmodat(&self.folder, self.name, mode, FchmodatFlags::NoFollowSymlink)?)
    }

    /// A folder is removed only if it is empty.
    pub(super) fn remove(&self, is_folder: bool) -> io::Result<()> {
        let flag = if is_folder { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir };
        Ok(unlinkat(&self.folder, self.name, flag)?)
    }
}

fn hash(mut file: File) -> io::Result<ContentHash> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 64 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(ContentHash(hasher.finalize().into())),
            count => hasher.update(&buffer[..count]),
        }
    }
}
