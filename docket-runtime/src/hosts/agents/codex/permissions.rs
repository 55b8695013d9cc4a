//! Codex's permission profile: what its sandbox lets a command write and reach.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::platform::real_path;
use crate::exec::ceiling::Ceiling;

/// Codex keeps these read-only in every writable folder, though a profile lists them only for the project.
const READ_ONLY_NAMES: &[&str] = &[".git", ".agents", ".codex", ".aws"];
/// Each ends with the user's id.
const OWN_FOLDERS: &[&str] = &["/tmp/codex-daemon-", "/tmp/codex-bwrap-synthetic-mount-targets-"];
const WAY_TO_ASK: &str = "Codex's own sandbox settings also limit this command. To go beyond them, send it \
    again with `sandbox_permissions` set to `require_escalated`";

/// A profile whose every limit docket's sandbox can keep.
#[derive(Serialize, Deserialize)]
pub(super) struct Permissions {
    /// Whether each path may be written. The nearest entry counts.
    writable: BTreeMap<PathBuf, bool>,
    network: bool,
}

// These types leave out what docket cannot keep, such as a denied path or a pattern, so that it fails to parse.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum Profile {
    Disabled {},
    Managed { file_system: FileSystem, network: Network },
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum FileSystem {
    Unrestricted {},
    Restricted { entries: Vec<Entry> },
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Network {
    Restricted,
    Enabled,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    path: Place,
    access: Access,
    #[serde(rename = "missing_path_behavior")]
    _if_missing: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Access {
    Read,
    Write,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum Place {
    Path { path: PathBuf },
    Special { value: Special },
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
enum Special {
    Root {},
    SlashTmp {},
    Tmpdir {},
}

impl Permissions {
    /// For a command that Codex runs outside its sandbox.
    pub fn unlimited() -> Self {
        Self { writable: [("/".into(), true)].into(), network: true }
    }

    /// `None` if the profile has a limit that docket does not know, or cannot keep.
    pub fn of_profile(profile: &Value) -> Option<Self> {
        let Profile::Managed { file_system, network } = Profile::deserialize(profile).ok()? else {
            return Some(Self::unlimited());
        };
        let writable = match file_system {
            FileSystem::Unrestricted {} => Self::unlimited().writable,
            FileSystem::Restricted { entries } => writable_paths(entries)?,
        };
        Some(Self { writable, network: network == Network::Enabled })
    }

    /// It has no variables yet.
    pub fn ceiling(&self) -> Ceiling {
        let is_limited = !self.network || self.writable.values().any(|is_writable| !is_writable);
        Ceiling {
            writable: self.writable.clone(),
            network: self.network,
            is_escalated: false,
            environment: BTreeMap::new(),
            way_to_ask: if is_limited { WAY_TO_ASK.into() } else { String::new() },
        }
    }

    /// Whether these allow anything that the `usual` ones do not.
    pub fn exceed(&self, usual: &Self) -> bool {
        let (ours, theirs) = (self.ceiling(), usual.ceiling());
        let mut paths = self.writable.keys().chain(usual.writable.keys());
        (self.network && !usual.network)
            || paths.any(|path| ours.allows_write(path) && !theirs.allows_write(path))
    }
}

fn writable_paths(entries: Vec<Entry>) -> Option<BTreeMap<PathBuf, bool>> {
    let (mut roots, mut read_only) = (Vec::new(), Vec::new());
    for Entry { path, access, .. } in entries {
        let path = match path {
            Place::Path { path } => Some(path).filter(|path| path.is_absolute())?,
            Place::Special { value: Special::Root {} } => "/".into(),
            Place::Special { value: Special::SlashTmp {} } => "/tmp".into(),
            Place::Special { value: Special::Tmpdir {} } => match std::env::var_os("TMPDIR") {
                Some(folder) if Path::new(&folder).is_absolute() => folder.into(),
                _ => continue,
            },
        };
        if access == Access::Write { roots.push(path) } else { read_only.push(path) }
    }
    // A profile without an entry for the root also limits what may be read.
    roots.iter().chain(&read_only).find(|path| path.parent().is_none())?;

    for root in &roots {
        read_only.extend(READ_ONLY_NAMES.iter().map(|name| root.join(name)));
        read_only.extend(git_folder_named_in(root));
    }
    // Codex's sandbox also keeps its own files in `/tmp` from a command.
    let user = nix::unistd::geteuid();
    read_only.extend(OWN_FOLDERS.iter().map(|start| format!("{start}{user}").into()));
    // The user may open one of these by name.
    read_only.retain(|path| !roots.contains(path));
    let mut writable: BTreeMap<_, _> =
        read_only.iter().flat_map(|path| link_and_target(path)).map(|path| (path, false)).collect();
    let closed: Vec<_> = writable.keys().filter(|path| path.parent().is_some()).cloned().collect();
    for root in roots {
        let real = PathBuf::from(real_path(&root));
        // A command could have replaced a writable folder with a link into a read-only one.
        let is_redirected = |closed: &PathBuf| real.starts_with(closed) && !root.starts_with(closed);
        if real == root || !closed.iter().any(is_redirected) {
            writable.entry(real).or_insert(true);
        }
    }
    Some(writable)
}

/// In a linked worktree or a submodule, `.git` is a file that names the real folder.
fn git_folder_named_in(root: &Path) -> Option<PathBuf> {
    let file = root.join(".git");
    file.metadata().ok().filter(|found| found.is_file() && found.len() < 8192)?;
    Some(root.join(std::fs::read_to_string(file).ok()?.strip_prefix("gitdir:")?.trim()))
}

/// If the path is a link, neither the link nor what it leads to may change.
fn link_and_target(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let link =
        path.parent().zip(path.file_name()).map(|(folder, name)| Path::new(&real_path(folder)).join(name));
    link.into_iter().chain([real_path(path).into()])
}
