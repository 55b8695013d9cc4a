//! Who makes a call, and how it wants a request for approval handled.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::AppContext;
use crate::base::ids::{LeaseToken, PermitToken};
use crate::exec::ceiling::Ceiling;
use crate::exec::disk::DiskFacts;
use crate::exec::tool::{Arguments, HostedCommand};
use crate::rules::policy::{Action, Facts, RunPast};

/// What a call does when it needs a person.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ApprovalMode {
    /// Waits for the answer. The request ends with its caller.
    #[default]
    Wait,
    /// Returns at once with `approval_parked`. Presenting the same call again, also after a
    /// restart, picks up the answer.
    Park,
    /// Waits so long, and parks the call if there is no answer by then. For callers that are
    /// given up on after a while, such as MCP servers.
    WaitThenPark(Duration),
    /// Returns at once with `approval_unavailable`, since nobody is there.
    Refuse,
}

/// An agent in a role. The app sets this; a model never does.
#[derive(Debug, Clone)]
pub struct Caller {
    pub(crate) agent: String,
    pub(crate) role: String,
    pub(crate) workspace: PathBuf,
    /// The repository that the workspace is a worker's worktree of. Answers for a project go by this.
    pub(crate) project: Option<PathBuf>,
    /// A token that names its own workspace. It could name anyone's, so it shares no answers for a project.
    pub(crate) project_owner: Option<String>,
    pub(crate) run: Option<String>,
    pub(crate) run_owner: Option<String>,
    pub(crate) context: AppContext,
    pub(crate) lease: Option<LeaseToken>,
    /// What the store says of that lease.
    pub(crate) holding: Option<crate::board::Leaseholder>,
    pub(crate) spares_branches: bool,
    pub(crate) options: CallOptions,
}

/// How one call is to be handled, as opposed to who makes it.
#[derive(Debug, Clone, Default)]
#[cfg_attr(not(feature = "builtin"), allow(dead_code, reason = "some of these are only for snapshots"))]
pub(crate) struct CallOptions {
    pub(crate) folder: Option<PathBuf>,
    pub(crate) mode: ApprovalMode,
    pub(crate) timeout: Option<Duration>,
    pub(crate) accepts_changes: bool,
    pub(crate) has_own_prompt: bool,
    pub(crate) idempotency_key: Option<String>,
    /// Set by a worker that runs the tool itself once it is told yes, and so must not be told twice.
    pub(crate) answers_once: bool,
    pub(crate) reference: Option<String>,
    pub(crate) permit: Option<PermitToken>,
    pub(crate) ceiling: Option<Arc<Ceiling>>,
    pub(crate) hosted: Option<HostedCommand>,
    pub(crate) minimum: Option<MinimumVerdict>,
    /// Why the caller's own machine found the call invalid, which the log should have too.
    pub(crate) invalid: Option<String>,
    /// What the caller found on its own disk, if that is not this machine's.
    pub(crate) disk: Option<Arc<DiskFacts>>,
    /// Whether the caller came over HTTP with a token, and so keeps its own snapshots.
    pub(crate) is_elsewhere: bool,
    /// Whether a coding agent's hook brings the call, so that its run is watched for spinning.
    pub(crate) is_hooked: bool,
    /// Whether the call needs a snapshot of the whole workspace, though its tool declares no writes.
    pub(crate) may_write_anywhere: bool,
    pub(crate) snapshot_time_limit: Option<Duration>,
    /// What a person must know if the call is held, from the snapshot on the caller's machine.
    pub(crate) note_for_approver: Option<String>,
    /// What the user last asked for in this run.
    pub(crate) prompt: Option<String>,
}

/// The least restrictive verdict that a call may get, for a reason that lies outside the policies.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MinimumVerdict {
    /// The verdict.
    pub action: Action,
    /// Why, for the approver and the model.
    pub reason: String,
}

impl MinimumVerdict {
    pub(crate) fn stricter(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        match (one, other) {
            (Some(one), Some(other)) if [one.action, other.action] == [Action::RequireApproval; 2] => {
                Some(Self {
                    reason: format!("{}. And {}", one.reason.trim_end_matches('.'), other.reason),
                    ..one
                })
            }
            (one, other) => one.into_iter().chain(other).max_by_key(|minimum| minimum.action),
        }
    }
}

impl Caller {
    /// With its links followed. A caller on another machine has done that itself.
    fn resolved(&self, folder: &Path) -> PathBuf {
        match self.options.disk {
            Some(_) => crate::rules::shell::tidy(&folder.to_string_lossy()).into(),
            None => {
                crate::base::platform::real_path(std::path::absolute(folder).as_deref().unwrap_or(folder))
                    .into()
            }
        }
    }

    /// An agent in the role `default`, working in the current folder.
    pub fn new(agent: impl Into<String>) -> Self {
        let workspace = std::env::current_dir().unwrap_or_default();
        Self {
            agent: agent.into(),
            role: "default".into(),
            workspace,
            project: None,
            project_owner: None,
            run: None,
            run_owner: None,
            context: AppContext::Absent,
            lease: None,
            holding: None,
            spares_branches: false,
            options: CallOptions::default(),
        }
    }

    /// For a call that docket makes on this caller's behalf, to which the caller's own promises do not extend.
    pub(super) fn for_further_call(&self) -> Self {
        let CallOptions { folder, mode, timeout, .. } = self.options.clone();
        Self { options: CallOptions { folder, mode, timeout, ..CallOptions::default() }, ..self.clone() }
    }

    /// Sets the role that policies' `applies_to` is matched against.
    #[must_use]
    pub fn role(mut self, role: impl Into<String>) -> Self {
        self.role = role.into();
        self
    }

    /// Gives facts about its calls that a model must not choose, such as `{"customer": "c-17"}`: a JSON
    /// object of up to 8 KiB, or the text of one. Rules read them as `context`, approvers and the log get
    /// them masked, and a grant holds only for the same facts. With anything else, every call is refused.
    #[must_use]
    pub fn context(mut self, facts: impl Into<Arguments>) -> Self {
        self.context = AppContext::read(facts.into());
        self
    }

    pub(crate) fn facts<'a>(&'a self, now: jiff::Timestamp, past: Option<&'a RunPast>) -> Facts<'a> {
        Facts { agent: &self.agent, context: self.context.facts(), now: Some(now), past }
    }

    /// Sets the working folder. A grant holds only in the folder that it was asked for.
    #[must_use]
    pub fn workspace(mut self, folder: impl AsRef<Path>) -> Self {
        self.workspace = self.resolved(folder.as_ref());
        self
    }

    /// Sets the folder that relative paths and commands start from, if that is not the workspace itself.
    #[must_use]
    pub fn folder(mut self, folder: impl AsRef<Path>) -> Self {
        self.options.folder = Some(self.resolved(&self.workspace.join(folder)));
        self
    }

    /// Names the run, such as a conversation. A grant holds only in the run that asked for it, and rules
    /// with an `after` remember what any agent did in it. Without a name, all that the agent has done in
    /// the last day counts as one run.
    #[must_use]
    pub fn run(mut self, id: impl Into<String>) -> Self {
        self.run = Some(id.into());
        self
    }

    /// For a caller that chooses its own run's name, such as the holder of a token: what it does in
    /// that run then counts only for the same owner, so it cannot hold up someone else's run.
    #[must_use]
    pub fn run_owner(mut self, owner: impl Into<String>) -> Self {
        self.run_owner = Some(owner.into());
        self
    }

    /// Makes its calls belong to a task's lease, which then names the agent and its role. Once the lease is
    /// lost, they are refused.
    #[must_use]
    pub fn lease(mut self, lease: impl Into<LeaseToken>) -> Self {
        self.lease = Some(lease.into());
        self.sparing_branches()
    }

    /// If the workspace is a linked git worktree, its commands can commit there but move no branch. A lease implies this.
    #[must_use]
    pub fn sparing_branches(mut self) -> Self {
        self.spares_branches = true;
        self
    }

    /// Makes the verdict on a call at least `action`, for a reason that lies outside the policies.
    #[must_use]
    pub fn at_least(mut self, action: Action, reason: impl Into<String>) -> Self {
        self.options.minimum = MinimumVerdict::stricter(
            self.options.minimum,
            Some(MinimumVerdict { action, reason: reason.into() }),
        );
        self
    }

    /// Keeps its command within the limits of another sandbox, whose place docket's takes.
    #[must_use]
    pub fn ceiling(mut self, ceiling: Option<Ceiling>) -> Self {
        self.options.ceiling = ceiling.map(Arc::new);
        self
    }

    /// Sets what happens when a call needs a person.
    #[must_use]
    pub fn approval(mut self, mode: ApprovalMode) -> Self {
        self.options.mode = mode;
        self
    }

    /// For [`Checkpoint::gate`](crate::Checkpoint::gate): promises to apply a clearance's `changes` to the
    /// arguments. Without it, an approver's change is a denial that states the change.
    #[must_use]
    pub fn accepting_changes(mut self) -> Self {
        self.options.accepts_changes = true;
        self
    }

    /// Makes a call safe to repeat: the same key gives the same request, and the tool runs at most once.
    /// [`Checkpoint::gate`](crate::Checkpoint::gate) repeats its answer until the call's outcome is reported. After
    /// that, and once docket has run the tool itself, a repeat is refused.
    #[must_use]
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.options.idempotency_key = Some(key.into());
        self
    }

    /// For `gate` and `reserve`: promises to ask a person itself whenever a clearance says `must_ask`. A
    /// rule that names its approvers, or needs several, still gets a request, and so does a call that docket runs itself.
    #[must_use]
    pub fn with_own_prompt(mut self) -> Self {
        self.options.has_own_prompt = true;
        self
    }

    /// The caller's own name for the call, by which
    /// [`Checkpoint::call_with_reference`](crate::Checkpoint::call_with_reference) finds it later.
    #[must_use]
    pub fn reference(mut self, reference: impl Into<String>) -> Self {
        self.options.reference = Some(reference.into());
        self
    }

    /// Brings a permit from [`Checkpoint::reserve`](crate::Checkpoint::reserve). It works once. If the call or the
    /// policies differ from then, the call is gated afresh.
    #[must_use]
    pub fn permit(mut self, permit: impl Into<PermitToken>) -> Self {
        self.options.permit = Some(permit.into());
        self
    }

    /// For a command that a coding agent's hook has sent to the sandbox.
    #[must_use]
    pub fn hosted(mut self, terms: HostedCommand) -> Self {
        self.options.hosted = Some(terms);
        self
    }

    /// Says what the user asked for. The log has it, masked, with the run's first call after each new prompt.
    #[must_use]
    pub fn prompt(mut self, text: impl Into<String>) -> Self {
        self.options.prompt = Some(text.into());
        self
    }

    /// Bounds the time for a snapshot. A call whose snapshot is not done by then counts as one that has none,
    /// and the next snapshot goes on from there.
    #[must_use]
    pub fn snapshot_time_limit(mut self, limit: Duration) -> Self {
        self.options.snapshot_time_limit = Some(limit);
        self
    }

    /// Sets how long a request stays open. A rule's own `timeout` applies if it is shorter.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }
}
