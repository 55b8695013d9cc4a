//! Starts a command in the full sandbox: the run's namespaces, mounts of its own, and the supervisor.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit};

use super::holder::{Holder, Sharing};
use super::holder_process::Message;
use super::mounts::Mounts;
use super::probe::LISTENER_FLAGS;
use super::supervisor::Supervision;
use super::{checked, descriptors, drop_privileges, start_apart, system_calls};
use crate::exec::sandbox::plan::Plan;

pub(in crate::exec::sandbox) fn confine(plan: &Arc<Plan>, command: &mut Command) -> io::Result<Supervision> {
    let sharing = match plan.has_run {
        false => Sharing::Alone,
        true if plan.access.network || plan.access.sockets => Sharing::Apart,
        true => Sharing::Shared,
    };
    let holder = Arc::new(Holder::join(&plan.run, sharing, plan.access.network, &plan.settings)?);
    let mounts = Mounts::new(&plan.shields.view, &plan.scratch.0)?;
    let filter = system_calls::for_supervisor()?;
    let folder = std::ffi::CString::new(plan.folder.as_os_str().as_encoded_bytes())?;
    let (ours, theirs) = UnixStream::pair()?;
    // The command's first `execve` already waits for the supervisor, so that must be running by then.
    let supervision = Supervision::start(plan.clone(), holder.clone(), ours)?;
    let (most_processes, has_network) = (plan.settings.most_processes(), plan.access.network);
    // The holder counts a command as present while any copy of its connection is open.
    let holder = Arc::downgrade(&holder);
    let enter = move || {
        let holder = holder.upgrade().ok_or(io::ErrorKind::NotConnected)?;
        start_apart()?;
        for namespace in &holder.namespaces {
            rustix::thread::move_into_link_name_space(namespace.as_fd(), None)?;
        }
        continue_in_child()?;
        start_apart()?;
        holder.tell(Message::Started(rustix::process::getpid().as_raw_pid()));
        // SAFETY: it takes a plain number.
        checked(unsafe { libc::unshare(libc::CLONE_NEWNS) })?;
        let root = mounts.enter()?;
        rustix::process::chdir(&folder)?;
        let mount_namespace = rustix::fs::open(c"/proc/self/ns/mnt", OFlags::CLOEXEC, Mode::empty())?;
        // In a user namespace this counts the run's processes alone. Root is not held to it.
        let limit = rustix::process::getrlimit(Resource::Nproc)
            .current
            .map_or(most_processes, |own| own.min(most_processes));
        let _ = rustix::process::setrlimit(
            Resource::Nproc,
            Rlimit { current: Some(limit), maximum: Some(limit) },
        );
        drop_privileges(!has_network)?;
        let listener = listen(&filter)?;
        Ok(descriptors::send(&theirs, &[listener.as_fd(), root.as_fd(), mount_namespace.as_fd()])?)
    };
    // SAFETY: `enter` makes only system calls, on memory that was prepared before the fork.
    unsafe { command.pre_exec(enter) };
    Ok(supervision)
}

fn listen(filter: &seccompiler::BpfProgram) -> io::Result<OwnedFd> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
    // SAFETY: the program outlives the call, and the descriptor that it returns belongs to nothing else.
    unsafe {
        let listener = libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            LISTENER_FLAGS,
            &raw const program,
        );
        checked(listener)?;
        let listener = OwnedFd::from_raw_fd(listener as i32);
        // Since Linux 6.6 the command and its supervisor can hand the processor straight to each other.
        const SET_FLAGS: libc::Ioctl = 0x4008_2104;
        libc::ioctl(listener.as_raw_fd(), SET_FLAGS, 1);
        Ok(listener)
    }
}

/// Only a new process is in the namespace that was joined. This one stays to wait, and exits with that one's status.
fn continue_in_child() -> io::Result<()> {
    // SAFETY: this process has one thread, and the parent makes only system calls until it exits.
    unsafe {
        let child = libc::fork();
        checked(child)?;
        if child == 0 {
            return Ok(());
        }
        // Whoever started the command waits for its pipes to close.
        libc::syscall(libc::SYS_close_range, 0, libc::c_uint::MAX, 0);
        super::pass_signals_to(-child);
        let mut status = 0;
        while libc::waitpid(child, &raw mut status, 0) < 0 {
            if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
                libc::_exit(126);
            }
        }
        libc::_exit(if libc::WIFEXITED(status) {
            libc::WEXITSTATUS(status)
        } else {
            128 + libc::WTERMSIG(status)
        })
    }
}
