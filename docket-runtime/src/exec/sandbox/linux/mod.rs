//! The sandbox on Linux: namespaces where the system allows them, and Landlock with seccomp in any case.

#![allow(
    unsafe_code,
    reason = "a child must be confined between fork and exec, where only raw system calls are safe"
)]

#[cfg(feature = "builtin")]
mod endpoint_socket;
#[cfg(feature = "builtin")]
mod filters;
mod namespaces;

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

#[cfg(feature = "builtin")]
pub(super) use endpoint_socket::receive_socket;
use namespaces::Namespaces;

pub(super) fn landlock_version() -> u32 {
    const ASK_FOR_VERSION: libc::c_ulong = 1;
    // SAFETY: with this flag the call reads no memory.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_FOR_VERSION) };
    version.try_into().unwrap_or(0)
}

/// Found by trying, once: a system can refuse at any of the steps.
pub(super) fn has_namespaces() -> bool {
    static WORKS: LazyLock<bool> = LazyLock::new(|| {
        let namespaces = Namespaces::new(Vec::new(), c"/".into(), false);
        let mut trial = Command::new("/bin/sh");
        trial.args(["-c", ":"]).env_clear().stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: `enter` makes only system calls, on memory that was prepared before the fork.
        unsafe { trial.pre_exec(move || namespaces.enter()) };
        trial.status().is_ok_and(|status| status.success())
    });
    *WORKS
}

fn checked(result: impl Into<i64>) -> std::io::Result<()> {
    if result.into() < 0 { Err(std::io::Error::last_os_error()) } else { Ok(()) }
}

#[cfg(feature = "builtin")]
pub(super) fn confine(sandbox: &super::Sandbox, command: &mut Command) -> std::io::Result<()> {
    use std::ffi::CString;
    use std::os::fd::AsRawFd;

    use super::plan::Mode;
    let text = |path: &std::path::Path| CString::new(path.as_os_str().as_encoded_bytes());
    let mut mounts = Vec::new();
    for (path, mode) in &sandbox.paths {
        let (source, writable) = match mode {
            Mode::Writable => (path, Some(true)),
            Mode::ReadOnly => (path, Some(false)),
            Mode::Pinned => (path, None),
            Mode::Replaced(source) | Mode::Hidden(source) => (source, Some(false)),
        };
        mounts.push(namespaces::Mount { source: text(source)?, target: text(path)?, writable });
    }
    let folder = text(&sandbox.folder)?;
    let namespaces = sandbox.support.namespaces.then(|| Namespaces::new(mounts, folder, sandbox.network));
    let landlock = (sandbox.support.landlock > 0).then(|| filters::landlock(sandbox)).transpose()?.flatten();
    let seccomp = sandbox.is_on().then(|| filters::seccomp(sandbox)).transpose()?;
    if sandbox.is_on() && !sandbox.support.namespaces {
        // Landlock may have had to open the temporary folder entry by entry, which leaves no room for new files.
        command.env("TMPDIR", sandbox.scratch.path());
    }
    let endpoint = sandbox
        .endpoint
        .as_ref()
        .and_then(|endpoint| Some((endpoint.port, endpoint.sender.as_ref()?.as_raw_fd())));
    let enter = move || {
        // SAFETY: these calls take plain numbers.
        unsafe {
            checked(libc::setsid())?;
            checked(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))?;
            libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC);
        }
        let Some(seccomp) = &seccomp else { return Ok(()) };
        if let Some(namespaces) = &namespaces {
            namespaces.enter()?;
        }
        if let Some((port, sender)) = endpoint {
            endpoint_socket::listen_and_send(port, sender)?;
        }
        // SAFETY: as above.
        unsafe {
            // Root keeps only its rights over files and users. Others have none of these to drop.
            for right in (2..64).filter(|right| !(3..=7).contains(right)) {
                libc::prctl(libc::PR_CAPBSET_DROP, right);
            }
            checked(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))?;
            if let Some(ruleset) = &landlock {
                checked(libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0))?;
            }
        }
        seccompiler::apply_filter(seccomp).map_err(|_| std::io::Error::last_os_error())
    };
    // SAFETY: `enter` makes only system calls, on memory that was prepared before the fork.
    unsafe { command.pre_exec(enter) };
    Ok(())
}
