//! Finds out what this kernel lets docket do, by trying.

use std::ptr::null;
use std::sync::LazyLock;

/// A call that the supervisor has begun to carry out must not be interrupted and then made again. That needs Linux 5.19.
pub(super) const LISTENER_FLAGS: libc::c_ulong =
    libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;

/// How much of the full sandbox the system allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::exec::sandbox) enum Trial {
    Works,
    NoNamespaces,
    /// There are namespaces, but the kernel is too old for the supervisor, or another one watches this process.
    NoSupervisor,
}

pub(in crate::exec::sandbox) fn landlock_version() -> u32 {
    const ASK_FOR_VERSION: libc::c_ulong = 1;
    // SAFETY: with this flag the call reads no memory.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_FOR_VERSION) };
    version.try_into().unwrap_or(0)
}

pub(in crate::exec::sandbox) fn trial() -> Trial {
    static RESULT: LazyLock<Trial> = LazyLock::new(|| {
        let (mut stack, mut result) = (vec![0_u128; 4096], Trial::NoNamespaces);
        // The child borrows this process's memory and this thread waits for it, which is quicker than a fork.
        let borrowing = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_NEWNS | libc::CLONE_NEWPID;
        for flags in [borrowing, borrowing | libc::CLONE_NEWUSER] {
            // SAFETY: the child makes only system calls, on its own stack, and both outlive it.
            unsafe {
                let top = stack.as_mut_ptr_range().end.cast();
                let child = libc::clone(try_in_child, top, flags, (&raw mut result).cast());
                if child > 0 {
                    libc::waitpid(child, std::ptr::null_mut(), libc::__WALL);
                    break;
                }
            }
        }
        result
    });
    *RESULT
}

extern "C" fn try_in_child(result: *mut libc::c_void) -> libc::c_int {
    let allow_all =
        [libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW }];
    let filter = libc::sock_fprog { len: 1, filter: allow_all.as_ptr().cast_mut() };
    // SAFETY: each call takes plain numbers, or pointers to what outlives it. The parent waits, so nothing else uses `result`.
    unsafe {
        if libc::mount(null(), c"/".as_ptr(), null(), libc::MS_REC | libc::MS_PRIVATE, null()) == 0 {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            let listener = libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                LISTENER_FLAGS,
                &raw const filter,
            );
            *result.cast() = if listener < 0 { Trial::NoSupervisor } else { Trial::Works };
        }
    }
    0
}
