//! The seccomp filters: which system calls a command may not make, and which its supervisor makes for it.

use std::collections::BTreeMap;
use std::io;

use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

use crate::rules::shell::SandboxAccess;

/// Each system call with the cases in which it is stopped. With none listed, it always is.
type Rules = BTreeMap<i64, Vec<SeccompRule>>;

pub(super) const FCHMODAT2: i64 = 452;
/// A later call may be a new way to open or change a file. Programs do without, as they do on an older kernel.
/// This also covers the second numbers that x86-64 has for its x32 interface.
const LAST_KNOWN: u32 = 462;

/// Ways to get other mounts, in which files would have other names.
pub(super) const MOUNTING: &[i64] = &[
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_chroot,
    libc::SYS_mount_setattr,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_setns,
];
/// Ways round the other checks, and the user's keys in the kernel.
const NEVER: &[i64] = &[
    libc::SYS_io_uring_setup,
    libc::SYS_open_by_handle_at,
    libc::SYS_fanotify_init,
    libc::SYS_pidfd_getfd,
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_bpf,
];
const SUPERVISED: &[i64] = &[
    libc::SYS_openat2,
    libc::SYS_mkdirat,
    libc::SYS_mknodat,
    libc::SYS_symlinkat,
    libc::SYS_linkat,
    libc::SYS_unlinkat,
    libc::SYS_renameat2,
    libc::SYS_truncate,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    FCHMODAT2,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_execve,
    libc::SYS_execveat,
    libc::SYS_connect,
    libc::SYS_bind,
    libc::SYS_listen,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_perf_event_open,
];
#[cfg(target_arch = "x86_64")]
const OLDER_FORMS: &[i64] = &[
    libc::SYS_creat,
    libc::SYS_mkdir,
    libc::SYS_mknod,
    libc::SYS_symlink,
    libc::SYS_link,
    libc::SYS_unlink,
    libc::SYS_rmdir,
    libc::SYS_rename,
    libc::SYS_chmod,
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_FORMS: &[i64] = &[];
/// The `libc` crate does not name it for every processor.
pub(super) const RENAMEAT: i64 = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// Each call that it stops goes to the supervisor, which makes it, refuses it or lets it proceed.
pub(super) fn for_supervisor() -> io::Result<BpfProgram> {
    let rules = || {
        let mut rules = refused(&[libc::AF_NETLINK, libc::AF_UNIX, libc::AF_INET, libc::AF_INET6])?;
        rules.extend(
            [SUPERVISED, OLDER_FORMS, &[RENAMEAT]].concat().into_iter().map(|call| (call, Vec::new())),
        );
        // A descriptor made with `O_PATH` neither reads nor writes.
        let opens = |flags| rule(&[(flags, MaskedEq(libc::O_PATH as u64), 0)]);
        rules.insert(libc::SYS_openat, vec![opens(2)?]);
        #[cfg(target_arch = "x86_64")]
        rules.insert(libc::SYS_open, vec![opens(1)?]);
        let attaches =
            [libc::PTRACE_ATTACH, libc::PTRACE_SEIZE].map(|request| rule(&[(0, Eq, request as _)]));
        rules.insert(libc::SYS_ptrace, attaches.into_iter().collect::<Result<_, _>>()?);
        rules.insert(libc::SYS_rt_sigaction, vec![rule(&[(0, Eq, libc::SIGCHLD), (1, Ne, 0)])?]);
        // These connect without `connect`.
        for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
            rules.insert(
                call,
                vec![rule(&[(flags, MaskedEq(libc::MSG_FASTOPEN as u64), libc::MSG_FASTOPEN)])?],
            );
        }
        for call in [libc::SYS_socket, libc::SYS_socketpair] {
            rules.entry(call).or_default().extend(datagrams(libc::AF_UNIX)?);
        }
        Ok(rules)
    };
    // seccompiler has no action for a supervisor, so another stands in for it.
    let mut program = compile(rules(), SeccompAction::Trace(0))?;
    for step in program.iter_mut().filter(|step| step.code == RETURN && step.k == libc::SECCOMP_RET_TRACE) {
        step.k = libc::SECCOMP_RET_USER_NOTIF;
    }
    Ok(program)
}

/// Without namespaces, every socket could lead out of the sandbox.
pub(super) fn for_landlock(access: &SandboxAccess) -> io::Result<BpfProgram> {
    let rules = || {
        let mut families = vec![libc::AF_NETLINK];
        families.extend(access.sockets.then_some(libc::AF_UNIX));
        if access.network || !access.ports.is_empty() || !access.listen.is_empty() {
            families.extend([libc::AF_INET, libc::AF_INET6]);
        }
        let mut rules = refused(&families)?;
        for family in [libc::AF_INET, libc::AF_INET6].into_iter().filter(|_| !access.network) {
            rules.entry(libc::SYS_socket).or_default().extend(datagrams(family)?);
        }
        if !access.sockets {
            rules.insert(libc::SYS_socketpair, datagrams(libc::AF_UNIX)?);
        }
        Ok(rules)
    };
    compile(rules(), SeccompAction::Errno(libc::EPERM as u32))
}

/// What no sandbox allows, but for sockets of these families.
fn refused(families: &[libc::c_int]) -> Result<Rules, BackendError> {
    let mut rules: Rules = NEVER.iter().chain(MOUNTING).map(|call| (*call, Vec::new())).collect();
    let other_family: Vec<_> = families.iter().map(|family| (0, Ne, *family)).collect();
    rules.insert(libc::SYS_socket, vec![rule(&other_family)?]);
    let types_into_terminal = [libc::TIOCSTI, libc::TIOCLINUX].map(|request| rule(&[(1, Eq, request as _)]));
    rules.insert(libc::SYS_ioctl, types_into_terminal.into_iter().collect::<Result<_, _>>()?);
    Ok(rules)
}

/// Such a socket can send to any address without connecting.
fn datagrams(family: libc::c_int) -> Result<Vec<SeccompRule>, BackendError> {
    [libc::SOCK_DGRAM, libc::SOCK_RAW]
        .iter()
        .map(|kind| rule(&[(0, Eq, family), (1, MaskedEq(0xf), *kind)]))
        .collect()
}

/// Each condition is an argument's number, a test and a value.
fn rule(conditions: &[(u8, SeccompCmpOp, libc::c_int)]) -> Result<SeccompRule, BackendError> {
    let each = conditions.iter().map(|(argument, test, value)| {
        SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, test.clone(), *value as u64)
    });
    SeccompRule::new(each.collect::<Result<_, _>>()?)
}

const RETURN: u16 = libc::BPF_RET as u16;

fn compile(rules: Result<Rules, BackendError>, action: SeccompAction) -> io::Result<BpfProgram> {
    let build = || {
        SeccompFilter::new(rules?, SeccompAction::Allow, action, std::env::consts::ARCH.try_into()?)?
            .try_into()
    };
    let program: BpfProgram = build().map_err(|error: BackendError| io::Error::other(error))?;
    let unknown_calls = [
        sock_filter { code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16, jt: 0, jf: 0, k: 0 },
        sock_filter { code: (libc::BPF_JMP | libc::BPF_JGT) as u16, jt: 0, jf: 1, k: LAST_KNOWN },
        sock_filter { code: RETURN, jt: 0, jf: 0, k: libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32 },
    ];
    Ok(unknown_calls.into_iter().chain(program).collect())
}
