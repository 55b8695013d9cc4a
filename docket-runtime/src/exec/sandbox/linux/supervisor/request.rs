//! One system call that waits for its supervisor, and the answer to it. See `seccomp_unotify(2)`.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::Mode;
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

const LONGEST_PATH: usize = 4096;
/// No read crosses a multiple of this, since the next page may not be mapped.
const PIECE: usize = 512;

pub(super) struct Request {
    id: u64,
    /// The calling thread, by its number outside the sandbox.
    pub(super) thread: i32,
    pub(super) call: i64,
    pub(super) arguments: [u64; 6],
}

pub(super) enum Reply {
    /// The supervisor has made the call.
    Done,
    /// The kernel makes the call. Another thread may change its memory first, so nothing may rest on that.
    Proceed,
    /// The call returns a new descriptor for this file.
    File { file: OwnedFd, closes_on_exec: bool },
    /// The call may block, so it is made on a thread of its own.
    Later(Box<dyn FnOnce() -> Result<Reply> + Send>),
}

pub(super) fn last_error() -> Errno {
    errno_of(&std::io::Error::last_os_error())
}

pub(super) fn errno_of(error: &std::io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}

impl Request {
    pub(super) fn receive(listener: &OwnedFd) -> Option<Self> {
        // SAFETY: all zeros is a valid notification, and it outlives the call.
        unsafe {
            let mut raw: libc::seccomp_notif = std::mem::zeroed();
            (libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut raw) == 0).then(
                || Self {
                    id: raw.id,
                    thread: raw.pid.cast_signed(),
                    call: raw.data.nr.into(),
                    arguments: raw.data.args,
                },
            )
        }
    }

    pub(super) fn answer(self, listener: &std::sync::Arc<OwnedFd>, reply: Result<Reply>) {
        let (error, flags) = match reply {
            Ok(Reply::Done) => (0, 0),
            Ok(Reply::Proceed) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Ok(Reply::File { file, closes_on_exec }) => {
                match self.hand_over(listener, file, closes_on_exec) {
                    Ok(()) => return,
                    Err(error) => (error.raw_os_error(), 0),
                }
            }
            Ok(Reply::Later(work)) => {
                let (shared, request) = (listener.clone(), Self { ..self });
                match std::thread::Builder::new().spawn(move || request.answer(&shared, work())) {
                    Ok(_) => return,
                    Err(_) => (libc::EAGAIN, 0),
                }
            }
            Err(error) => (error.raw_os_error(), 0),
        };
        let response = libc::seccomp_notif_resp { id: self.id, val: 0, error: -error, flags };
        // SAFETY: the response outlives the call. It fails only if the caller has been killed.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
    }

    fn hand_over(&self, listener: &OwnedFd, file: OwnedFd, closes_on_exec: bool) -> Result<()> {
        let mut adding = libc::seccomp_notif_addfd {
            id: self.id,
            flags: 0,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        // The command must not go on while the supervisor still has the file open for writing: it could not run
        // that file, and a pipe would not end. A file that is only read is handed over in one step.
        let is_only_read =
            rustix::fs::fcntl_getfl(&file)?.bits().cast_signed() & libc::O_ACCMODE == libc::O_RDONLY;
        if is_only_read {
            adding.flags = libc::SECCOMP_ADDFD_FLAG_SEND as u32;
        }
        // SAFETY: both structures outlive their calls.
        unsafe {
            let number = rustix::io::retry_on_intr(|| {
                let number =
                    libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const adding);
                if number < 0 { Err(last_error()) } else { Ok(number) }
            })?;
            drop(file);
            if !is_only_read {
                let response =
                    libc::seccomp_notif_resp { id: self.id, val: number.into(), error: 0, flags: 0 };
                libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response);
            }
        }
        Ok(())
    }

    /// An argument that the kernel reads as an `int`.
    pub(super) fn int(&self, argument: usize) -> i32 {
        self.arguments[argument] as i32
    }

    pub(super) fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0_u8; length];
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
        let remote =
            libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), iov_len: length };
        // SAFETY: the local buffer has that length, and the kernel checks the other process's.
        match unsafe { libc::process_vm_readv(self.thread, &raw const local, 1, &raw const remote, 1, 0) } {
            ..0 => Err(last_error()),
            read if read.cast_unsigned() < length => Err(Errno::FAULT),
            _ => Ok(bytes),
        }
    }

    pub(super) fn write(&self, address: u64, bytes: &[u8]) {
        let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let remote = libc::iovec {
            iov_base: std::ptr::without_provenance_mut(address as usize),
            iov_len: bytes.len(),
        };
        // SAFETY: the local buffer has that length and is only read, and the kernel checks the other process's.
        unsafe { libc::process_vm_writev(self.thread, &raw const local, 1, &raw const remote, 1, 0) };
    }

    /// The text that an argument points at. It is read once, so the command cannot change it after it was judged.
    pub(super) fn text(&self, argument: usize) -> Result<OsString> {
        let mut text = Vec::new();
        while text.len() < LONGEST_PATH {
            let address = self.arguments[argument].wrapping_add(text.len() as u64);
            let piece = self.bytes(address, PIECE - address as usize % PIECE)?;
            let end = memchr::memchr(0, &piece);
            text.extend(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                return Ok(OsString::from_vec(text));
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// The path of one of the caller's descriptors, or of its current folder, as the sandbox names it.
    pub(super) fn path_of(&self, descriptor: i32) -> Result<PathBuf> {
        let link = match descriptor {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread),
            number => format!("/proc/{}/fd/{number}", self.thread),
        };
        match std::fs::read_link(link).map_err(|error| errno_of(&error)) {
            Err(Errno::NOENT) => Err(Errno::BADF),
            // A process that guards its memory, as gpg does, also closes that folder.
            Err(Errno::ACCESS) if descriptor >= 0 => path_of(&self.duplicate(descriptor)?),
            path => path,
        }
    }

    /// The caller's own open file.
    pub(super) fn duplicate(&self, descriptor: i32) -> Result<OwnedFd> {
        let process = Pid::from_raw(self.status()?.number("Tgid", 0)?).ok_or(Errno::SRCH)?;
        let process = rustix::process::pidfd_open(process, PidfdFlags::empty())?;
        rustix::process::pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty())
    }

    pub(super) fn status(&self) -> Result<Status> {
        let text =
            std::fs::read(format!("/proc/{}/status", self.thread)).map_err(|error| errno_of(&error))?;
        Ok(Status(String::from_utf8_lossy(&text).into_owned()))
    }

    pub(super) fn program(&self) -> Option<PathBuf> {
        std::fs::read_link(format!("/proc/{}/exe", self.thread)).ok()
    }

    pub(super) fn command_line(&self) -> Vec<u8> {
        std::fs::read(format!("/proc/{}/cmdline", self.thread)).unwrap_or_default()
    }

    /// Runs `make` so that a new file gets the mode and the owner that the caller's own call would give it.
    pub(super) fn as_creator<T>(&self, make: impl FnOnce() -> Result<T>) -> Result<T> {
        let status = self.status()?;
        let mask = u32::from_str_radix(status.word("Umask", 0)?, 8).map_err(|_| Errno::INVAL)?;
        rustix::process::umask(Mode::from_raw_mode(mask));
        if !rustix::process::geteuid().is_root() {
            return make();
        }
        // Only root's commands can become another user. These two calls change this thread alone.
        let (user, group): (u32, u32) = (status.number("Uid", 3)?, status.number("Gid", 3)?);
        // SAFETY: they take plain numbers.
        let act_as = |user, group| unsafe { (libc::setfsgid(group), libc::setfsuid(user)) };
        let (own_group, own_user) = act_as(user, group);
        let made = make();
        act_as(own_user.cast_unsigned(), own_group.cast_unsigned());
        made
    }
}

/// A thread's `/proc/N/status`.
pub(super) struct Status(String);

impl Status {
    pub(super) fn words(&self, name: &str) -> impl Iterator<Item = &str> {
        let line = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        line.unwrap_or_default().split_whitespace()
    }

    pub(super) fn word(&self, name: &str, place: usize) -> Result<&str> {
        self.words(name).nth(place).ok_or(Errno::SRCH)
    }

    fn number<T: std::str::FromStr>(&self, name: &str, place: usize) -> Result<T> {
        self.word(name, place)?.parse().map_err(|_| Errno::INVAL)
    }
}

/// A path that leads to one of the supervisor's own open files.
pub(super) fn link_to(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

pub(super) fn path_of(file: &OwnedFd) -> Result<PathBuf> {
    std::fs::read_link(link_to(file)).map_err(|error| errno_of(&error))
}
