//! Starts a command in the sandbox that Landlock alone can give, for a system without namespaces.
//!
//! Nothing can be mounted, so the command has the user's own home, in which it reads only toolchains, settings and caches.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use landlock::{
    ABI, Access, AccessFs, AccessNet, NetPort, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
    path_beneath_rules,
};

use super::{checked, drop_privileges, start_apart, system_calls};
use crate::exec::sandbox::git::Repository;
use crate::exec::sandbox::places;
use crate::exec::sandbox::plan::Plan;
use crate::exec::sandbox::run_folder::entries;
use crate::exec::sandbox::view::Shown;

/// Variables that send a tool's cache to the workspace's own folder, since the user's is read-only.
const OWN_CACHES: &[&str] =
    &["XDG_CACHE_HOME", "npm_config_cache", "GOCACHE", "UV_CACHE_DIR", "PIP_CACHE_DIR"];

pub(in crate::exec::sandbox) fn confine(plan: &Plan, command: &mut Command) -> io::Result<()> {
    if !plan.access.hosts.is_empty() && !plan.access.network {
        return Err(io::Error::other(
            "this system's sandbox cannot open one host alone; ask with `--network`",
        ));
    }
    let opens_ports = !plan.access.ports.is_empty() || !plan.access.listen.is_empty();
    if opens_ports && !plan.access.network && plan.support.landlock < 4 {
        return Err(io::Error::other(
            "this system's sandbox cannot open one port alone; give it the network",
        ));
    }
    let caches = plan.run.cache(Path::new("without mounts"))?;
    for name in OWN_CACHES {
        command.env(name, caches.join(name));
    }
    let gitconfig = plan.shields.view.home.join(".gitconfig");
    if let Some(setting) =
        plan.shields.settings.iter().find(|setting| setting.is_trimmed && setting.path == gitconfig)
    {
        command.env("GIT_CONFIG_GLOBAL", &setting.copy);
    }
    let ruleset = ruleset(plan, caches).map_err(io::Error::other)?.ok_or(io::ErrorKind::Unsupported)?;
    let filter = system_calls::for_landlock(&plan.access)?;
    let enter = move || {
        start_apart()?;
        drop_privileges(false)?;
        // SAFETY: it takes plain numbers.
        checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })?;
        seccompiler::apply_filter(&filter).map_err(|_| io::Error::last_os_error())
    };
    // SAFETY: `enter` makes only system calls, on memory that was prepared before the fork.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

fn ruleset(plan: &Plan, caches: PathBuf) -> Result<Option<OwnedFd>, RulesetError> {
    let (shields, access) = (&plan.shields, &plan.access);
    let view = &shields.view;
    // A path is kept out by opening all of its neighbours instead of its folder. That would stop new files in the
    // workspace, so there it is done only for docket's own home.
    let closed = shields.closed.iter().filter(|path| !path.starts_with(&view.workspace));
    let covered = view.paths.iter().filter(|(_, shown)| **shown == Shown::Empty).map(|(path, _)| path);
    let closed: Vec<_> = closed.chain(covered).filter(|path| path.exists()).chain(&shields.guarded).collect();
    let (mut readable, mut writable) = (Vec::new(), vec![caches, shields.temporary.own.path.clone()]);
    for (path, shown) in &view.paths {
        let list = match shown {
            Shown::Workspace | Shown::Temporary | Shown::Opened { writable: true } => &mut writable,
            Shown::Memory if path.starts_with("/dev") => &mut writable,
            Shown::System | Shown::Toolchain | Shown::Processes | Shown::Opened { .. } => &mut readable,
            Shown::Cache { layered: true, .. } => &mut readable,
            _ => continue,
        };
        let is_lifted =
            |other: &Path| path.starts_with(other) && !shields.guarded.iter().any(|own| own == other);
        let closed: Vec<_> =
            closed.iter().map(|other| other.as_path()).filter(|other| !is_lifted(other)).collect();
        list.extend(around(path, &closed));
    }
    if let Some(Repository { common, own, .. }) = &shields.spared {
        writable.retain(|path| path != common);
        readable.push(common.clone());
        writable.extend([own.clone(), common.join("objects"), common.join("lfs")]);
    }
    readable.extend(
        shields.settings.iter().map(|one| if one.is_trimmed { one.copy.clone() } else { one.path.clone() }),
    );

    let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(ABI::V3))?.scope(Scope::Signal)?;
    if !access.sockets {
        ruleset = ruleset.scope(Scope::AbstractUnixSocket)?;
    }
    if !access.network {
        ruleset = ruleset.handle_access(AccessNet::from_all(ABI::V4))?;
    }
    let connects =
        access.ports.iter().chain(&access.listen).map(|port| NetPort::new(port.get(), AccessNet::ConnectTcp));
    let listens = access.listen.iter().map(|port| NetPort::new(port.get(), AccessNet::BindTcp));
    let devices = places::DEVICES.iter().chain(&["/dev/pts"]);
    let ruleset = ruleset
        .create()?
        .add_rules(connects.chain(listens).filter(|_| !access.network).map(Ok::<_, RulesetError>))?
        .add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(ABI::V3)))?
        .add_rules(path_beneath_rules(
            devices,
            AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate,
        ))?
        .add_rules(path_beneath_rules(writable, AccessFs::from_all(ABI::V3)))?;
    Ok(ruleset.into())
}

/// The paths that together cover `root` but for `excluded`.
fn around(root: &Path, excluded: &[&Path]) -> Vec<PathBuf> {
    if !excluded.iter().any(|path| path.starts_with(root)) {
        return vec![root.to_owned()];
    }
    let inside = entries(root).filter(|path| !excluded.contains(&root) && !path.is_symlink());
    inside.flat_map(|path| around(&path, excluded)).collect()
}
