//! Private mounts, processes and network for one command.
//!
//! All of this runs between fork and exec, so it must not allocate or take a lock.

use std::ffi::{CStr, CString};
use std::io;
use std::ptr::null;

use super::checked;

pub(super) struct Mount {
    pub(super) source: CString,
    pub(super) target: CString,
    /// `None` keeps what the path had.
    pub(super) writable: Option<bool>,
}

pub(super) struct Namespaces {
    mounts: Vec<Mount>,
    folder: CString,
    shares_network: bool,
    user_map: String,
    group_map: String,
}

/// `struct mount_attr`
#[repr(C)]
struct Attributes {
    set: u64,
    clear: u64,
    propagation: u64,
    user_namespace: u64,
}

const READ_ONLY: u64 = 1;

impl Namespaces {
    pub(super) fn new(mounts: Vec<Mount>, folder: CString, shares_network: bool) -> Self {
        let (user, group) = (nix::unistd::geteuid(), nix::unistd::getegid());
        Self {
            mounts,
            folder,
            shares_network,
            user_map: format!("{user} {user} 1"),
            group_map: format!("{group} {group} 1"),
        }
    }

    /// Returns in a grandchild, which goes on to run the command. This process and the child stay
    /// to wait, and exit with the command's status. Once the child ends, so does all that the command started.
    pub(super) fn enter(&self) -> io::Result<()> {
        let kinds = libc::CLONE_NEWNS
            | libc::CLONE_NEWPID
            | libc::CLONE_NEWIPC
            | if self.shares_network { 0 } else { libc::CLONE_NEWNET };
        // SAFETY: each call takes plain numbers, or pointers to strings and structures that outlive it.
        unsafe {
            // Root needs no user namespace, in which it would lose its rights over other users' files.
            if libc::unshare(kinds) < 0 {
                checked(libc::unshare(kinds | libc::CLONE_NEWUSER))?;
                write(c"/proc/self/setgroups", "deny")?;
                write(c"/proc/self/uid_map", &self.user_map)?;
                write(c"/proc/self/gid_map", &self.group_map)?;
            }
            checked(libc::mount(null(), c"/".as_ptr(), null(), libc::MS_REC | libc::MS_PRIVATE, null()))?;
            set_writable(c"/", false, libc::AT_RECURSIVE)?;
            self.mounts.iter().try_for_each(bind)?;
            checked(libc::chdir(self.folder.as_ptr()))?;
            if !self.shares_network {
                raise_loopback()?;
            }
            continue_in_child()?;
            checked(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))?;
            // Some containers refuse a new /proc. The old one shows other processes, but Landlock keeps their memory closed.
            libc::mount(
                c"proc".as_ptr(),
                c"/proc".as_ptr(),
                c"proc".as_ptr(),
                libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC | libc::MS_RDONLY,
                null(),
            );
            continue_in_child()
        }
    }
}

fn bind(mount: &Mount) -> io::Result<()> {
    // SAFETY: both strings outlive the call.
    let bound = checked(unsafe {
        libc::mount(
            mount.source.as_ptr(),
            mount.target.as_ptr(),
            null(),
            libc::MS_BIND | libc::MS_REC,
            null(),
        )
    });
    match (bound, mount.writable) {
        // A file that has gone since the plan was made needs no cover.
        // SAFETY: as above.
        (Err(error), _)
            if error.kind() == io::ErrorKind::NotFound
                && unsafe { libc::access(mount.target.as_ptr(), libc::F_OK) } < 0 =>
        {
            Ok(())
        }
        (Err(error), _) => Err(error),
        (Ok(()), None) => Ok(()),
        (Ok(()), Some(false)) => set_writable(&mount.target, false, libc::AT_RECURSIVE),
        // What was read-only to begin with stays so, which is no fault.
        (Ok(()), Some(true)) => set_writable(&mount.target, true, libc::AT_RECURSIVE)
            .or_else(|_| set_writable(&mount.target, true, 0))
            .or(Ok(())),
    }
}

fn set_writable(path: &CStr, writable: bool, flags: libc::c_int) -> io::Result<()> {
    let (set, clear) = if writable { (0, READ_ONLY) } else { (READ_ONLY, 0) };
    let attributes = Attributes { set, clear, propagation: 0, user_namespace: 0 };
    // SAFETY: the string and the structure outlive the call, and the size is the structure's.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            flags,
            &raw const attributes,
            size_of::<Attributes>(),
        )
    })
}

fn write(path: &CStr, text: &str) -> io::Result<()> {
    // SAFETY: both strings outlive the calls. The descriptor closes at exec.
    unsafe {
        let file = libc::open(path.as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC);
        checked(file)?;
        let written = checked(libc::write(file, text.as_ptr().cast(), text.len()) as i64);
        libc::close(file);
        written
    }
}

fn raise_loopback() -> io::Result<()> {
    // SAFETY: all zeros is a valid `ifreq`, and it outlives the call.
    unsafe {
        let socket = libc::socket(libc::AF_INET, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0);
        checked(socket)?;
        let mut request: libc::ifreq = std::mem::zeroed();
        (request.ifr_name[0], request.ifr_name[1]) = (b'l' as libc::c_char, b'o' as libc::c_char);
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as libc::c_short;
        checked(libc::ioctl(socket, libc::SIOCSIFFLAGS as _, &raw const request))
    }
}

fn continue_in_child() -> io::Result<()> {
    // SAFETY: this process has one thread, and the parent makes only system calls until it exits.
    unsafe {
        let child = libc::fork();
        checked(child)?;
        if child == 0 {
            return Ok(());
        }
        // Whoever started the command waits for its pipes to close. And this process is a copy of
        // docket's, with its keys and its environment, which the command must not read.
        libc::syscall(libc::SYS_close_range, 0, libc::c_uint::MAX, 0);
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        let mut status = 0;
        loop {
            match libc::wait(&raw mut status) {
                ended if ended == child => libc::_exit(if libc::WIFEXITED(status) {
                    libc::WEXITSTATUS(status)
                } else {
                    128 + libc::WTERMSIG(status)
                }),
                ..0 if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted => libc::_exit(126),
                _ => {}
            }
        }
    }
}
