//! The kernel sandbox around the commands that docket runs itself.
//!
//! A command's `plan` has a `view` of the machine, and `shields` that decide what it may do to each path in
//! that view. `linux` has the kernel enforce them. What they keep from a command becomes a note (`kept`).

#[cfg(feature = "builtin")]
mod command;
#[cfg(feature = "builtin")]
mod confinement;
#[cfg(feature = "builtin")]
mod environment;
#[cfg(feature = "builtin")]
pub(crate) mod git;
#[cfg(feature = "builtin")]
mod kept;
#[cfg(target_os = "linux")]
mod linux;
mod obstacles;
mod places;
#[cfg(feature = "builtin")]
mod plan;
#[cfg(feature = "builtin")]
mod proxy;
#[cfg(feature = "builtin")]
mod run_end;
#[cfg(feature = "builtin")]
mod run_folder;
#[cfg(feature = "builtin")]
mod settings;
#[cfg(feature = "builtin")]
mod shields;
#[cfg(feature = "builtin")]
mod stand_in;
#[cfg(feature = "builtin")]
mod temporary;
#[cfg(feature = "builtin")]
mod view;

use std::sync::LazyLock;

use serde::Serialize;

use crate::base::settings::SandboxSettings;
use crate::rules::policy::{PolicySet, Source};
use crate::rules::shell::{Access, File, Surroundings};
#[cfg(feature = "builtin")]
pub(crate) use command::Sandbox;
#[cfg(feature = "builtin")]
pub use confinement::{Confinement, ProcessGroup};
pub use obstacles::namespace_obstacles;
pub(crate) use places::is_system_path;
#[cfg(feature = "builtin")]
pub(crate) use places::is_toolchain_path;
#[cfg(feature = "builtin")]
pub(crate) use run_end::take_reached_hosts;
#[cfg(feature = "builtin")]
pub use run_end::{Background, end_run, is_running, stopped_at};
#[cfg(feature = "builtin")]
pub(crate) use run_folder::RunFolder;

/// What this system can enforce.
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[non_exhaustive]
pub struct Support {
    /// Landlock's version; 0 if there is none.
    pub landlock: u32,
    /// Whether a command gets the full sandbox: private mounts, processes and network, and a supervisor.
    pub namespaces: bool,
}

impl Support {
    /// Tries each mechanism that the settings allow.
    pub fn probe(settings: &SandboxSettings) -> Self {
        Self { landlock: landlock_version(), namespaces: settings.namespaces && has_namespaces() }
    }

    /// Whether there is any sandbox.
    pub fn exists(self) -> bool {
        self.landlock > 0 || self.namespaces
    }

    /// What the sandbox promises that this system cannot keep.
    pub fn gaps(self) -> Vec<&'static str> {
        if !self.exists() {
            return vec!["there is no sandbox, so commands that run the workspace's code need approval"];
        }
        let bare = !self.namespaces;
        let all = [
            (bare, "secret files inside the workspace are not hidden"),
            (
                bare,
                "git's hooks and config, and agents' settings, can be changed by code that runs in the workspace",
            ),
            (bare, "the names of your other files, and the files in temporary folders, can be seen"),
            (bare, "a result does not name what was kept from its command"),
            (bare, "there is no limit on a command's processes, memory or use of the disk"),
            (bare, "permissions and times of files outside the workspace can be changed"),
            (bare, "background processes end with their command, unless they leave its group"),
            (bare, "tests cannot start servers on loopback"),
            (bare, "a port that is opened can also be reached on other hosts"),
            (bare && self.landlock < 3, "files outside the workspace can be truncated"),
            (bare && self.landlock < 6, "a command can send signals to your other processes"),
        ];
        all.into_iter().filter_map(|(applies, gap)| applies.then_some(gap)).collect()
    }
}

#[cfg(target_os = "linux")]
use linux::probe::{Trial, landlock_version, trial};

#[cfg(target_os = "linux")]
fn has_namespaces() -> bool {
    trial() == Trial::Works
}

/// Whether the system has namespaces, but cannot run the supervisor that shields the files in them.
pub(crate) fn lacks_supervisor(settings: &SandboxSettings) -> bool {
    #[cfg(target_os = "linux")]
    return settings.enabled && settings.namespaces && trial() == Trial::NoSupervisor;
    #[cfg(not(target_os = "linux"))]
    false
}

#[cfg(not(target_os = "linux"))]
fn landlock_version() -> u32 {
    0
}

#[cfg(not(target_os = "linux"))]
fn has_namespaces() -> bool {
    false
}

/// Like [`Support::exists`], but it starts no process where Landlock is there.
pub(crate) fn exists(settings: &SandboxSettings) -> bool {
    landlock_version() > 0 || Support::probe(settings).exists()
}

/// Whether the sandbox keeps a file from being read, or from being written: by the user's rules, or
/// by the shipped ones for secret and protected files, which hold even if the user has none.
pub(crate) fn is_restricted(
    policies: &PolicySet,
    role: &str,
    tool: &str,
    file: &File,
    surroundings: &Surroundings,
) -> bool {
    let shipped = if file.access == Access::Read { &SECRET_FILES } else { &PROTECTED_FILES };
    let restricts = |set: &PolicySet| set.restricts(role, tool, file.clone(), false, surroundings);
    restricts(policies)
        || shipped.as_ref().is_none_or(restricts)
        || (file.access == Access::Write && is_secret_file(file, surroundings))
}

/// Whether the shipped rule takes this for a file of keys or passwords.
pub(crate) fn is_secret_file(file: &File, surroundings: &Surroundings) -> bool {
    SECRET_FILES
        .as_ref()
        .is_none_or(|set| set.restricts("default", "read", file.clone(), false, surroundings))
}

/// Whether the shipped rule takes this for a file that decides what runs later, outside the sandbox.
#[cfg(feature = "builtin")]
fn is_protected_file(file: &File, surroundings: &Surroundings) -> bool {
    PROTECTED_FILES
        .as_ref()
        .is_none_or(|set| set.restricts("default", "write", file.clone(), false, surroundings))
}

static SECRET_FILES: LazyLock<Option<PolicySet>> = LazyLock::new(|| shipped("coding-secret-files"));
static PROTECTED_FILES: LazyLock<Option<PolicySet>> = LazyLock::new(|| shipped("coding-protected-files"));

fn shipped(name: &str) -> Option<PolicySet> {
    let policy = crate::policy_files::shipped::ShippedPolicy::all().find(|policy| policy.name == name)?;
    PolicySet::parse(&[Source { name: name.into(), text: policy.text.into() }]).ok()
}
