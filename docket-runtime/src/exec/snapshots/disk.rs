//! Opening, listing and locking without following links, and telling whether a file may have changed.

use std::ffi::{OsStr, OsString};
use std::fs::{File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use crate::base::platform;

const SECOND: i128 = 1_000_000_000;
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// Without `NONBLOCK`, opening a pipe that has taken a file's place would wait for ever.
const FILE: OFlags = OFlags::NONBLOCK.union(OFlags::NOFOLLOW).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// What `stat` says of a file.
#[derive(Clone, Copy)]
pub(super) struct Status {
    pub(super) kind: FileType,
    pub(super) mode: u32,
    pub(super) bytes: u64,
    pub(super) device: u64,
    /// A digest that covers the time of the last change, which no program can set.
    pub(super) stamp: u64,
    /// In nanoseconds. Until the file clock has passed this, another change may leave the stamp as it is.
    pub(super) settles_at: i128,
}

impl Status {
    pub(super) fn of(file: impl AsFd) -> Result<Self, Errno> {
        rustix::fs::fstat(file).map(Self::from)
    }

    pub(super) fn at(folder: impl AsFd, name: &OsStr) -> Result<Self, Errno> {
        rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).map(Self::from)
    }

    pub(super) fn of_path(path: &Path) -> Option<Self> {
        rustix::fs::lstat(path).map(Self::from).ok()
    }

    pub(super) fn has_changed_since(&self, time: Timestamp) -> bool {
        self.settles_at >= time.as_nanosecond()
    }
}

impl From<rustix::fs::Stat> for Status {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
    fn from(stat: rustix::fs::Stat) -> Self {
        let changed = stat.st_ctime as i128 * SECOND + stat.st_ctime_nsec as i128;
        // A round time comes from a file system that counts in steps, which can be two seconds long.
        let step = if changed % (SECOND / 100) == 0 { 2 * SECOND } else { 0 };
        let file = (stat.st_ino, stat.st_size, stat.st_mtime, stat.st_mtime_nsec);
        Self {
            kind: FileType::from_raw_mode(stat.st_mode),
            mode: stat.st_mode as u32 & 0o7777,
            bytes: stat.st_size as u64,
            device: stat.st_dev as u64,
            stamp: digest((file, stat.st_mode, changed)) << 32 | u64::from(digest(file) as u32),
            settles_at: changed + step,
        }
    }
}

/// The half of a stamp that stays the same when its file is renamed.
pub(super) fn identity(stamp: u64) -> u32 {
    stamp as u32
}

pub(super) fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The earliest time, in nanoseconds, that a file changed from now on can get. On Linux it lags by up to a tick.
pub(super) fn file_clock() -> i128 {
    #[cfg(target_os = "linux")]
    let now = clock_gettime(ClockId::RealtimeCoarse);
    #[cfg(not(target_os = "linux"))]
    let now = clock_gettime(ClockId::Realtime);
    i128::from(now.tv_sec) * SECOND + i128::from(now.tv_nsec)
}

/// Waits until the file clock has passed `time`, unless that lies so far ahead that some clock is wrong.
pub(super) fn wait_for_file_clock(time: i128, deadline: Deadline) {
    while (0..=3 * SECOND).contains(&(time - file_clock())) && !deadline.has_passed() {
        std::thread::sleep(Duration::from_micros(500));
    }
}

/// Whether this file system is known to change a folder's stamp whenever a name in it comes or goes.
#[cfg(target_os = "linux")]
pub(super) fn stamps_its_folders(folder: &OwnedFd) -> bool {
    use nix::sys::statfs::{
        BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC, fstatfs,
    };
    let xfs = nix::sys::statfs::FsType(0x5846_5342);
    let known = [EXT4_SUPER_MAGIC, BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC, xfs];
    fstatfs(folder).is_ok_and(|found| known.contains(&found.filesystem_type()))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn stamps_its_folders(_: &OwnedFd) -> bool {
    false
}

/// Whether the error says that what was there has been removed, or replaced by something of another kind.
pub(super) fn is_gone(error: Errno) -> bool {
    matches!(error, Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NXIO | Errno::NAMETOOLONG)
}

pub(super) fn is_forbidden(error: Errno) -> bool {
    matches!(error, Errno::ACCESS | Errno::PERM)
}

/// Opens a folder whose path had no links, and counts it as gone if it has one now.
pub(super) fn open_root(path: &Path) -> Result<OwnedFd, Errno> {
    if path.canonicalize().is_ok_and(|real| real != path) {
        return Err(Errno::LOOP);
    }
    open_folder_at(path)
}

/// Opens a folder, unless the last name of its path is a link.
pub(super) fn open_folder_at(path: &Path) -> Result<OwnedFd, Errno> {
    rustix::fs::open(path, FOLDER, Mode::empty())
}

/// Opens the folder at a relative path one name at a time, so that no link on the way is followed.
pub(super) fn open_folder(start: &OwnedFd, path: &Path) -> Result<OwnedFd, Errno> {
    let mut names = path.iter();
    let first = rustix::fs::openat(start, names.next().unwrap_or(".".as_ref()), FOLDER, Mode::empty())?;
    names.try_fold(first, |folder, name| rustix::fs::openat(folder, name, FOLDER, Mode::empty()))
}

pub(super) fn open_file(folder: impl AsFd, name: &OsStr) -> Result<File, Errno> {
    rustix::fs::openat(folder, name, FILE, Mode::empty()).map(File::from)
}

/// Reads a plain file of at most `most` bytes, and nothing else.
pub(super) fn read_plain(folder: impl AsFd, name: impl AsRef<OsStr>, most: u64) -> io::Result<Vec<u8>> {
    let mut file = open_file(folder, name.as_ref())?;
    let status = Status::of(&file)?;
    if status.kind != FileType::RegularFile || status.bytes > most {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut bytes = Vec::new();
    io::Read::read_to_end(&mut file, &mut bytes)?;
    Ok(bytes)
}

/// The names in a folder, sorted.
pub(super) fn names_in(folder: &OwnedFd) -> Result<Vec<OsString>, Errno> {
    let mut names = Vec::new();
    for entry in rustix::fs::Dir::read_from(folder)? {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push(OsStr::from_bytes(name).to_owned()),
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// When work must stop, if ever.
#[derive(Clone, Copy)]
pub(super) struct Deadline(pub(super) Option<Instant>);

impl Deadline {
    pub(super) fn has_passed(self) -> bool {
        self.0.is_some_and(|deadline| Instant::now() >= deadline)
    }

    pub(super) fn at_most(self, wait: Duration) -> Self {
        let latest = Instant::now() + wait;
        Self(Some(self.0.map_or(latest, |deadline| deadline.min(latest))))
    }
}

/// Opens a private file in the home, and makes it and its folder if need be.
pub(super) fn open_own(path: &Path) -> io::Result<File> {
    let open = || platform::private_file().read(true).create(true).open(path);
    open().or_else(|_| platform::create_private_folder(path.parent().unwrap_or(path)).and_then(|()| open()))
}

/// Holds a lock until the file is dropped. It polls, because a stopped process may hold the lock for ever.
pub(super) fn lock(
    path: &Path,
    try_lock: fn(&File) -> Result<(), TryLockError>,
    deadline: Deadline,
) -> io::Result<Lock> {
    let (file, deadline) = (open_own(path)?, deadline.at_most(Duration::from_secs(300)));
    loop {
        match try_lock(&file) {
            Ok(()) => return Ok(Lock(file)),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if deadline.has_passed() => {
                return Err(io::Error::other("another docket process still holds it; try again"));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

pub(super) struct Lock(pub(super) File);

/// Closing the file is not enough, since a child that was forked meanwhile shares the lock.
impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Runs `work` on this thread and, if `is_worth_it`, on one more for each further processor.
pub(super) fn in_parallel<T: Send>(is_worth_it: bool, work: impl Fn() -> T + Sync) -> Vec<T> {
    let threads = if is_worth_it { std::thread::available_parallelism().map_or(1, usize::from) } else { 1 };
    std::thread::scope(|scope| {
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, &work).ok();
        let others: Vec<_> = (1..threads.min(8)).filter_map(start).collect();
        let mut results = vec![work()];
        for other in others {
            results.push(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    })
}
