//! The Landlock rules and the seccomp filter for one command, built before it is started.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, NetPort, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
    path_beneath_rules,
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::exec::sandbox::Sandbox;
use crate::exec::sandbox::plan::Mode;

const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts"];

pub(super) fn landlock(sandbox: &Sandbox) -> io::Result<Option<OwnedFd>> {
    let all: BitFlags<AccessFs> = AccessFs::from_all(ABI::V3);
    let with_mode = |wanted: fn(&Mode) -> bool| {
        sandbox.paths.iter().filter(move |(_, mode)| wanted(mode)).map(|(path, _)| path.as_path())
    };
    let writable: Vec<_> =
        with_mode(|mode| *mode == Mode::Writable).chain([sandbox.scratch.path()]).collect();
    // Without mounts, a path is kept out by opening all of its neighbours instead of its folder. That would
    // stop new files in the workspace, so there it is done only for docket's own home.
    let workspace_keeps = |path: &&Path| {
        !path.starts_with(&sandbox.workspace) || sandbox.guarded.iter().any(|guarded| guarded == path)
    };
    let closed = |wanted| {
        with_mode(wanted).filter(workspace_keeps).filter(|_| !sandbox.support.namespaces).collect::<Vec<_>>()
    };
    let hidden = closed(|mode| matches!(mode, Mode::Hidden(_)));
    let kept = closed(|mode| matches!(mode, Mode::Hidden(_) | Mode::ReadOnly));
    let in_git = |path: &&Path| path.components().any(|name| name.as_os_str() == ".git");
    let kept: Vec<_> = kept.into_iter().filter(|path| !in_git(path)).collect();
    let build = || {
        let mut ruleset = Ruleset::default().handle_access(all)?.scope(Scope::Signal)?;
        if !sandbox.sockets {
            ruleset = ruleset.scope(Scope::AbstractUnixSocket)?;
        }
        if !sandbox.network && !sandbox.support.namespaces {
            ruleset = ruleset.handle_access(AccessNet::from_all(ABI::V4))?;
        }
        let endpoint = sandbox.endpoint.as_ref().filter(|_| !sandbox.network && !sandbox.support.namespaces);
        ruleset
            .create()?
            .add_rules(endpoint.map(|endpoint| {
                Ok::<_, landlock::RulesetError>(NetPort::new(endpoint.port, AccessNet::ConnectTcp))
            }))?
            .add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?
            .add_rules(path_beneath_rules(around(Path::new("/"), &hidden), AccessFs::from_read(ABI::V3)))?
            .add_rules(path_beneath_rules(
                DEVICES,
                AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate,
            ))?
            .add_rules(path_beneath_rules(writable.iter().flat_map(|path| around(path, &kept)), all))
    };
    Ok(build().map_err(|error: landlock::RulesetError| io::Error::other(error))?.into())
}

/// The paths that together cover `root` but for `excluded`.
fn around(root: &Path, excluded: &[&Path]) -> Vec<PathBuf> {
    if !excluded.iter().any(|path| path.starts_with(root)) {
        return vec![root.to_owned()];
    }
    let entries =
        std::fs::read_dir(root).into_iter().flatten().flatten().filter(|_| !excluded.contains(&root));
    entries
        .map(|entry| entry.path())
        .filter(|path| !path.is_symlink())
        .flat_map(|path| around(&path, excluded))
        .collect()
}

/// Closes what Landlock and the namespaces leave open: sockets that lead out, and ways round the mounts.
pub(super) fn seccomp(sandbox: &Sandbox) -> io::Result<BpfProgram> {
    use SeccompCmpOp::{Eq, MaskedEq, Ne};
    let build = || -> Result<BpfProgram, seccompiler::BackendError> {
        let rule = |conditions: &[(u8, SeccompCmpOp, libc::c_int)]| {
            let each = conditions.iter().map(|(argument, test, value)| {
                SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, test.clone(), *value as u64)
            });
            SeccompRule::new(each.collect::<Result<_, _>>()?)
        };
        let has_tcp = sandbox.network || sandbox.support.namespaces || sandbox.endpoint.is_some();
        let families = [
            (libc::AF_NETLINK, true),
            (libc::AF_UNIX, sandbox.sockets),
            (libc::AF_INET, has_tcp),
            (libc::AF_INET6, has_tcp),
        ];
        let mut sockets = vec![rule(
            &families
                .iter()
                .filter(|(_, allowed)| *allowed)
                .map(|(family, _)| (0, Ne, *family))
                .collect::<Vec<_>>(),
        )?];
        let mut pairs = Vec::new();
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            for family in [libc::AF_INET, libc::AF_INET6].into_iter().filter(|_| !sandbox.network) {
                sockets.push(rule(&[(0, Eq, family), (1, MaskedEq(0xf), kind)])?);
            }
            // One end of such a pair can send to any socket by its path.
            pairs.extend((!sandbox.sockets).then(|| rule(&[(1, MaskedEq(0xf), kind)])).transpose()?);
        }
        let types_into_terminal =
            [libc::TIOCSTI, libc::TIOCLINUX].map(|request| rule(&[(1, Eq, request as libc::c_int)]));
        let never = [
            libc::SYS_io_uring_setup,
            libc::SYS_mount_setattr,
            libc::SYS_open_tree,
            libc::SYS_move_mount,
            libc::SYS_fsopen,
            libc::SYS_fspick,
            libc::SYS_open_by_handle_at,
            libc::SYS_setns,
            libc::SYS_keyctl,
            libc::SYS_add_key,
            libc::SYS_request_key,
            libc::SYS_bpf,
        ];
        let mut denied: BTreeMap<_, _> = never.into_iter().map(|call| (call, Vec::new())).collect();
        denied.extend([
            (libc::SYS_socket, sockets),
            (libc::SYS_ioctl, types_into_terminal.into_iter().collect::<Result<_, _>>()?),
        ]);
        denied.extend((!pairs.is_empty()).then_some((libc::SYS_socketpair, pairs)));
        if cfg!(target_arch = "x86_64") {
            // The same calls have a second number in the x32 interface.
            denied.extend(denied.clone().into_iter().map(|(call, rules)| (call | 0x4000_0000, rules)));
        }
        SeccompFilter::new(
            denied,
            SeccompAction::Allow,
            SeccompAction::Errno(libc::EPERM as u32),
            std::env::consts::ARCH.try_into()?,
        )?
        .try_into()
    };
    build().map_err(io::Error::other)
}
