//! The sandbox on Linux: the `full` one where the system allows namespaces, and else a `reduced` one.

#![allow(
    unsafe_code,
    reason = "a child must be confined between fork and exec, where only raw system calls are safe"
)]

#[cfg(feature = "builtin")]
pub(super) mod background;
#[cfg(feature = "builtin")]
mod descriptors;
#[cfg(feature = "builtin")]
pub(super) mod full;
#[cfg(feature = "builtin")]
pub(super) mod holder;
#[cfg(feature = "builtin")]
mod holder_process;
#[cfg(feature = "builtin")]
mod mounts;
pub(super) mod probe;
#[cfg(feature = "builtin")]
pub(super) mod reduced;
#[cfg(feature = "builtin")]
pub(super) mod supervisor;
#[cfg(feature = "builtin")]
mod system_calls;

#[cfg(feature = "builtin")]
fn checked(result: impl Into<i64>) -> std::io::Result<()> {
    if result.into() < 0 { Err(std::io::Error::last_os_error()) } else { Ok(()) }
}

/// Between fork and exec: leaves docket's terminal and descriptors behind, and ends when its parent does.
#[cfg(feature = "builtin")]
pub(super) fn start_apart() -> std::io::Result<()> {
    // SAFETY: these calls take plain numbers.
    unsafe {
        checked(libc::setsid())?;
        libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC);
        checked(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))
    }
}

/// For a process that only waits for another. A negative number means a process group.
#[cfg(feature = "builtin")]
fn pass_signals_to(process: libc::pid_t) {
    use std::sync::atomic::{AtomicI32, Ordering};
    static TARGET: AtomicI32 = AtomicI32::new(0);
    extern "C" fn pass_on(signal: libc::c_int) {
        // SAFETY: it takes plain numbers.
        unsafe { libc::kill(TARGET.load(Ordering::Relaxed), signal) };
    }
    TARGET.store(process, Ordering::Relaxed);
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler makes one system call.
        unsafe { libc::signal(signal, pass_on as *const () as libc::sighandler_t) };
    }
}

/// Root keeps only its rights over files and users, and over the low ports of a private network.
#[cfg(feature = "builtin")]
fn drop_privileges(has_own_network: bool) -> std::io::Result<()> {
    const BIND_LOW_PORTS: libc::c_int = 10;
    let is_kept =
        |right: &libc::c_int| (3..=7).contains(right) || *right == BIND_LOW_PORTS && has_own_network;
    // SAFETY: these calls take plain numbers.
    unsafe {
        for right in (2..64).filter(|right| !is_kept(right)) {
            libc::prctl(libc::PR_CAPBSET_DROP, right);
        }
        checked(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    }
}

/// Keeps a command apart from docket even where there is no sandbox.
#[cfg(feature = "builtin")]
pub(super) fn start_unconfined(command: &mut std::process::Command) {
    // SAFETY: `start_apart` makes only system calls.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, start_apart) };
}
