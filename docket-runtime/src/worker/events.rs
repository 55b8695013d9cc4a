//! What a worker tells the app that runs it.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use crate::base::ids::TaskId;
use crate::board::Code;
use crate::board::usage::Usage;

/// Something that has happened. Its text may come from an agent, so escape it before showing it.
#[derive(Debug, Clone)]
pub enum Event {
    /// An attempt at a task has ended.
    Report(Report),
    /// Something that the worker's operator should know.
    Notice(Notice),
}

/// How one attempt ended. `docket work --json` prints these.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The task.
    pub id: TaskId,
    /// The role in which it was claimed.
    pub role: String,
    /// The board's answer when it was told.
    pub code: Code,
    /// What became of the attempt.
    pub outcome: AttemptOutcome,
    /// Why, unless it advanced.
    pub reason: Option<String>,
    /// The task's stage afterwards.
    pub stage: Option<String>,
    /// What the agent used.
    pub usage: Usage,
}

/// What became of an attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AttemptOutcome {
    /// The task went on to its next stage.
    Advanced,
    /// The task was sent back to an earlier stage.
    Rejected,
    /// The work is discarded, and the next attempt is told why.
    Failed,
    /// The task waits for a person to unblock it.
    Blocked,
    /// A call waits for approval, after which the attempt goes on.
    Parked,
    /// The worker gave the task back, which does not count against the task.
    Released,
    /// A quota, a daily budget, a broken branch or the wrong repository stopped it, which counts against nobody.
    Interrupted,
    /// The lease had ended, so the attempt counts for nothing.
    Lost,
}

impl fmt::Display for AttemptOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Something that the worker's operator should know. It displays as a sentence.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// The worker has started.
    Started {
        /// Its name.
        name: String,
        /// The roles in which it claims tasks.
        roles: Vec<String>,
        /// Its workspace.
        folder: PathBuf,
    },
    /// No workflow has this role, so it may be misspelt.
    UnknownRole(String),
    /// This workspace is in no git repository, so the agent gets no worktree.
    NoRepository(PathBuf),
    /// There are no rules, so each of the agent's commands needs approval.
    NoPolicies,
    /// Why the board turns this worker away, or cannot be reached. The worker keeps trying.
    CannotClaim(String),
    /// A worker that runs until the board is empty stops, though tasks may be left, and this is why.
    Stopped(String),
    /// Why a run's transcript could not be kept.
    NoTranscript(String),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Started { name, roles, folder } => {
                let (roles, folder) = (roles.join(", "), folder.display());
                write!(f, "{name} takes the board's tasks for {roles}, and works on them in {folder}")
            }
            Self::UnknownRole(role) => {
                write!(f, "no workflow here has the role {role}; `docket task workflows` lists them")
            }
            Self::NoRepository(folder) => {
                write!(f, "{} is in no git repository, so the agent works right in it", folder.display())
            }
            Self::NoPolicies => f.write_str(
                "there are no policies yet, so every command will be held; `docket init` writes the allowlist",
            ),
            Self::CannotClaim(why) => f.write_str(why),
            Self::Stopped(why) => write!(f, "stopping, with nothing to claim: {why}"),
            Self::NoTranscript(why) => write!(f, "the run's transcript is not kept: {why}"),
        }
    }
}
