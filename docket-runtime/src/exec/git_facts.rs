//! What judging a call needs to know from git. Without the `builtin` feature, git is never asked: nothing
//! counts as tracked, and no command runs in docket's sandbox.

use std::path::Path;
use std::sync::OnceLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::home::Home;
#[cfg(feature = "builtin")]
use crate::exec::sandbox::{RunFolder, git::Baseline};
use crate::rules::shell::Command;

/// What a git command will do that its words do not show. All paths are absolute.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct GitForecast {
    /// The protected files that it would give content which the agent made.
    pub(crate) installs: Vec<String>,
    /// What the sandbox keeps from it unless it is approved, such as git's settings or a remote's folder.
    pub(crate) must_read: Vec<String>,
    pub(crate) must_write: Vec<String>,
    /// Whether it names a remote that code in the sandbox could point anywhere, since the user has not set it up.
    pub(crate) has_open_remote: bool,
}

/// One run's view of git on this machine.
#[derive(Debug, Default)]
pub(crate) struct RunsGit {
    /// The home, the workspace and the run. Most calls never ask about git, so the baseline is made on first use.
    #[cfg(feature = "builtin")]
    place: Option<(Option<Home>, std::path::PathBuf, Option<String>)>,
    #[cfg(feature = "builtin")]
    baseline: OnceLock<Baseline>,
    is_unrecorded: OnceLock<()>,
    worktrees: OnceLock<Vec<String>>,
}

#[cfg(feature = "builtin")]
impl RunsGit {
    /// Nothing is read yet. `run` is the name that the run's sandbox has.
    pub(crate) fn of(home: Option<&Home>, workspace: &Path, run: Option<&str>) -> Self {
        Self { place: Some((home.cloned(), workspace.to_owned(), run.map(str::to_owned))), ..Self::default() }
    }

    fn baseline(&self) -> Option<&Baseline> {
        let (home, workspace, run) = self.place.as_ref()?;
        Some(self.baseline.get_or_init(|| match run {
            Some(run) => Baseline::of(workspace, RunFolder::of(home.as_ref(), workspace, run)),
            None => Baseline::outside_runs(home.as_ref(), workspace),
        }))
    }

    /// Records what git tracks, if this is the run's first call. If that fails, nothing counts as tracked.
    pub(crate) fn record(&self) {
        if self.baseline().is_some_and(|baseline| baseline.record().is_err()) {
            self.is_unrecorded.get_or_init(|| ());
        }
    }

    pub(super) fn was_tracked(&self, file: &str) -> bool {
        let baseline = self.baseline().filter(|_| self.is_unrecorded.get().is_none());
        baseline.is_some_and(|baseline| baseline.was_tracked(Path::new(file)))
    }

    /// The worktrees outside the workspace that the run has added.
    pub(super) fn worktrees(&self) -> &[String] {
        self.worktrees.get_or_init(|| {
            let tops = self.baseline().into_iter().flat_map(Baseline::own_worktrees);
            tops.map(|top| top.to_string_lossy().into_owned()).collect()
        })
    }

    pub(super) fn forecast(&self, command: &Command, is_protected: &dyn Fn(&Path) -> bool) -> GitForecast {
        self.baseline().map(|baseline| baseline.forecast(command, is_protected)).unwrap_or_default()
    }
}

#[cfg(not(feature = "builtin"))]
impl RunsGit {
    pub(crate) fn of(_: Option<&Home>, _: &Path, _: Option<&str>) -> Self {
        Self::default()
    }

    pub(crate) fn record(&self) {
        self.is_unrecorded.get_or_init(|| ());
    }

    pub(super) fn was_tracked(&self, _: &str) -> bool {
        false
    }

    pub(super) fn worktrees(&self) -> &[String] {
        self.worktrees.get_or_init(Vec::new)
    }

    pub(super) fn forecast(&self, _: &Command, _: &dyn Fn(&Path) -> bool) -> GitForecast {
        GitForecast::default()
    }
}
