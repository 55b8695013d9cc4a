//! What can be asked of the board, and its answers. The CLI, HTTP and MCP all speak these.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    BrokenBranch, Budget, Cause, Checkout, Execution, LeaseToken, RequestToken, Signal, SignalAction, Task,
    TaskId, Workflow,
};
use crate::base::clock::parse_duration;
use crate::board::usage::Usage;

const LONGEST_TITLE: usize = 500;
pub(super) const LONGEST_BODY: usize = 64 << 10;
pub(super) const GIVE_A_REASON: &str = "give a reason: it is all that the next one to take the task is told";
const MOST_LISTED: usize = 100;

/// Who acts. The front end vouches for this.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Actor {
    /// An agent, or the program that runs it.
    Worker(String),
    /// A person, who may hold any role and give orders.
    Person(String),
}

impl Actor {
    /// Their name in the log.
    pub fn name(&self) -> &str {
        let (Self::Worker(name) | Self::Person(name)) = self;
        name
    }
}

/// A new task.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTask {
    /// What to do, in a line.
    pub title: String,
    /// What to do, in full.
    #[serde(default)]
    pub body: String,
    /// Its workflow, if not the usual one.
    pub workflow: Option<String>,
    /// Higher comes first.
    #[serde(default)]
    pub priority: i32,
    /// Tasks that must be done first.
    #[serde(default)]
    pub after: Vec<TaskId>,
    /// Capabilities that a family needs for it.
    #[serde(default)]
    pub needs: Vec<String>,
    /// Makes this safe to repeat: the same key gives the same task.
    pub key: Option<String>,
    /// What it and the tasks under it may spend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// A repository that the board knows, by its name, path or address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// The repository that it is added from. It belongs there, unless it names another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkout: Option<Checkout>,
    /// The lease of the task that it is a child of. It gets that task's workflow, repository and budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<LeaseToken>,
}

/// Changes to a task. What is left out stays as it is.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskEdit {
    /// Which task.
    pub task: TaskId,
    /// Its new title.
    pub title: Option<String>,
    /// Its new body.
    pub body: Option<String>,
    /// Its new priority.
    pub priority: Option<i32>,
    /// All the capabilities that it now needs.
    pub needs: Option<Vec<String>>,
    /// Its new budget. For a child, that is the one which it shares.
    pub budget: Option<Budget>,
    /// Takes its budget away.
    #[serde(default)]
    pub no_budget: bool,
    /// Moves it to a repository that the board knows.
    pub repository: Option<String>,
    /// Moves it to this repository.
    pub checkout: Option<Checkout>,
    /// Something to tell its next attempts.
    pub note: Option<String>,
}

/// A request for the next task that the actor may do.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Claim {
    /// The role to work in.
    pub role: String,
    /// The worker's family. Without it, the worker's name.
    pub family: Option<String>,
    /// This very task, in place of the next.
    pub task: Option<TaskId>,
    /// How long the lease lasts without a heartbeat, such as "5m".
    pub lease: Option<String>,
    /// A worker holds one task in each of its slots.
    #[serde(default)]
    pub slot: u32,
    /// From `docket work`: how it gates the agent. A call under such a lease parks when nobody answers.
    pub gated_by: Option<String>,
    /// Where the worker is. It then gets only that repository's tasks, and those that name none; with an empty path,
    /// only the latter. Without this, it may get any task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkout: Option<Checkout>,
}

/// One thing to do. Each is safe to retry.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[expect(missing_docs, reason = "the fields are explained with their verbs")]
pub enum Verb {
    /// Adds a task.
    Add(NewTask),
    /// Takes the lease on the next task that you may do. Asked again, it answers already_holding with the same lease.
    Claim(Claim),
    /// Tells whether the lease is still held, and changes nothing.
    Check { task: TaskId, lease: LeaseToken },
    /// Renews the lease.
    Heartbeat { task: TaskId, lease: LeaseToken },
    /// Reports progress, and renews the lease.
    Progress { task: TaskId, lease: LeaseToken, note: Option<String>, execution: Option<Execution> },
    /// Moves the task to its next stage, or to another legal one. At a review, this accepts the work.
    Advance {
        task: TaskId,
        lease: LeaseToken,
        to: Option<String>,
        commit: Option<String>,
        branch: Option<String>,
        note: Option<String>,
    },
    /// Sends the task back, with a reason for the next attempt. With no_fault, its author's record is spared.
    Reject {
        task: TaskId,
        lease: LeaseToken,
        reason: String,
        #[serde(default)]
        no_fault: bool,
    },
    /// Gives the task up. That is a failed attempt, unless no_fault.
    Release {
        task: TaskId,
        lease: LeaseToken,
        reason: Option<String>,
        #[serde(default)]
        no_fault: bool,
    },
    /// Sets the task aside until its parked call has an answer.
    Park { task: TaskId, lease: LeaseToken },
    /// Reports all that the run has used so far, also after the lease has ended. If that spends a budget, the lease ends.
    Spend { task: TaskId, lease: LeaseToken, usage: Usage },
    /// For a worker's own program: passes on what its agent says that it has used. The run counts for at least that, but is not measured by it.
    OwnSpend { task: TaskId, lease: LeaseToken, usage: Usage },
    /// Leaves the task for a person. A person needs no lease for this.
    Block { task: TaskId, lease: Option<LeaseToken>, reason: String },
    /// For a worker's own program: gives the task up for a cause that lies outside it.
    Interrupt { task: TaskId, lease: LeaseToken, cause: Cause, reason: String },
    /// For a worker's own program: raises a signal that its agent is spinning, and says how.
    Spinning { task: TaskId, lease: LeaseToken, how: String, evidence: Vec<String> },
    /// For a worker's own program: says that a broken branch has a new commit, so that its tasks go on.
    BranchMoved(BrokenBranch),
    /// For a worker's own program: says that it is alive, while it does not claim.
    Present(Claim),
    /// For a worker's own program: says that these slots claim no more.
    Leave { slots: Vec<u32> },
    /// For a person: lets a blocked task go on, with its attempts afresh. The next attempt is told the note.
    Unblock {
        task: TaskId,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        budget: Option<Budget>,
    },
    /// For a person: changes a task.
    Edit(TaskEdit),
    /// For a person: stops all workers' claims. The attempts that are running go on.
    Pause {},
    /// For a person: ends a pause.
    Resume {},
    /// For a person: sets what all families, or one, may spend in any 24 hours. Without a budget, it removes that.
    SetBudget { family: Option<String>, budget: Option<Budget> },
    /// For a person: calls a task off.
    Cancel { task: TaskId, reason: Option<String> },
    /// For a person: answers a signal.
    Answer { signal: String, action: SignalAction },
    /// For a person: takes a role from a family for good. Without a role, suspends the family.
    Revoke { family: String, role: Option<String> },
    /// For a person: gives a family a role back. Without a role, ends its suspension, or if it has none gives back all roles.
    Restore { family: String, role: Option<String> },
}

/// A stable name for how a verb went.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// Done, now or before.
    Ok,
    /// There is nothing that this worker may claim.
    Empty,
    /// This actor may not do that.
    NotEligible,
    /// The task cannot make that move.
    IllegalTransition,
    /// The lease has ended, so stop working on the task.
    LeaseLost,
    /// The task waits for a person or for other tasks.
    Blocked,
    /// The worker has a task already.
    AlreadyHolding,
    /// There is no such task, workflow or signal.
    NotFound,
}

/// The board's answer.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Reply {
    /// How it went.
    pub code: Code,
    /// Why not, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The task afterwards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
    /// From a claim: the secret that holds the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<LeaseToken>,
    /// From a claim: the task's workflow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<Workflow>,
    /// From a check: the request that a call under the lease is parked on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<RequestToken>,
    /// The signal that was answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<Signal>,
    /// From a claim that got nothing: the broken branches of the worker's repository, which it should watch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub broken: Vec<BrokenBranch>,
}

impl Reply {
    /// With nothing but its code.
    pub fn of(code: Code) -> Self {
        Self {
            code,
            reason: None,
            task: None,
            lease: None,
            workflow: None,
            request: None,
            signal: None,
            broken: Vec::new(),
        }
    }

    /// A no, with the reason.
    pub fn no(code: Code, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..Self::of(code) }
    }

    pub(super) fn ok(task: Task) -> Self {
        Self { task: Some(task), ..Self::of(Code::Ok) }
    }

    pub(super) fn no_such_family() -> Self {
        Self::no(Code::NotFound, "no family has that name; `docket fleet` lists them")
    }

    pub(super) fn no_such_task() -> Self {
        Self::no(Code::NotFound, "there is no such task; `docket task list` shows them")
    }
}

pub(super) fn check_name(what: &str, name: &str) -> Result<(), String> {
    let is_plain = (1..=200).contains(&name.trim().len())
        && crate::rules::render::visible(name) == name
        && !name.contains(['\n', '\t']);
    is_plain
        .then_some(())
        .ok_or_else(|| format!("{name:.40?} cannot name {what}; write 1 to 200 bytes of plain text"))
}

fn tidy(what: &str, name: &mut String) -> Result<(), String> {
    *name = name.trim().to_lowercase();
    check_name(what, name)
}

fn check_commit(commit: &str) -> Result<(), String> {
    let is_hash = matches!(commit.len(), 40 | 64) && hex::check_raw(commit);
    is_hash.then_some(()).ok_or_else(|| "name a commit by its whole hash".into())
}

fn tidy_task(
    title: Option<&str>,
    body: Option<&str>,
    needs: Option<&mut Vec<String>>,
    checkout: &mut Option<Checkout>,
) -> Result<(), String> {
    if title.is_some_and(|title| title.trim().is_empty() || title.len() > LONGEST_TITLE) {
        return Err(format!("a title is 1 to {LONGEST_TITLE} bytes; put the rest in the body"));
    }
    if body.is_some_and(|body| body.len() > LONGEST_BODY)
        || needs.as_ref().is_some_and(|needs| needs.len() > MOST_LISTED)
    {
        return Err(format!(
            "a task has a body of at most 64 KiB, and at most {MOST_LISTED} needs; split it"
        ));
    }
    if let Some(needs) = needs {
        needs.iter_mut().try_for_each(|need| tidy("a capability", need))?;
        needs.sort();
        needs.dedup();
    }
    checkout.iter_mut().try_for_each(Checkout::tidy)
}

impl Verb {
    /// From a verb's name and the JSON object of its fields.
    pub fn parse(name: &str, fields: serde_json::Value) -> Result<Self, String> {
        serde_json::from_value(serde_json::json!({name: fields})).map_err(|error| error.to_string())
    }

    /// Its name, and the JSON object of its fields: what [`Self::parse`] takes.
    pub(crate) fn parts(&self) -> (String, serde_json::Map<String, serde_json::Value>) {
        let written: std::collections::BTreeMap<_, _> =
            serde_json::from_value(serde_json::json!(self)).unwrap_or_default();
        written.into_iter().next().unwrap_or_default()
    }

    /// Each verb's name, its description, and the JSON Schema of its fields.
    pub fn described() -> Vec<(String, String, serde_json::Value)> {
        let schema = crate::base::json::schema_of::<Self>();
        let describe = |verb: &serde_json::Value| {
            let (name, fields) = verb["properties"].as_object()?.iter().next()?;
            Some((name.clone(), verb["description"].as_str()?.to_owned(), fields.clone()))
        };
        schema["oneOf"].as_array().into_iter().flatten().filter_map(describe).collect()
    }

    /// Whether it is for the program that runs an agent, so that a model must not be offered it.
    pub fn is_for_programs(&self) -> bool {
        matches!(
            self,
            Self::Spend { .. }
                | Self::OwnSpend { .. }
                | Self::Interrupt { .. }
                | Self::Spinning { .. }
                | Self::BranchMoved(_)
                | Self::Present(_)
                | Self::Leave { .. }
        )
    }

    pub(super) fn is_for_people(&self) -> bool {
        matches!(
            self,
            Self::Block { lease: None, .. }
                | Self::Unblock { .. }
                | Self::Edit(_)
                | Self::Pause {}
                | Self::Resume {}
                | Self::SetBudget { .. }
                | Self::Cancel { .. }
                | Self::Answer { .. }
                | Self::Revoke { .. }
                | Self::Restore { .. }
        )
    }

    /// Checks what needs no store, and puts names in lower case.
    pub fn tidied(mut self) -> Result<Self, String> {
        match &mut self {
            Self::Add(NewTask { title, body, after, needs, checkout, .. }) => {
                tidy_task(Some(title), Some(body), Some(needs), checkout)?;
                if after.len() > MOST_LISTED {
                    return Err(format!("a task has at most {MOST_LISTED} dependencies; split it"));
                }
            }
            Self::Edit(TaskEdit { budget: Some(_), no_budget: true, .. }) => {
                return Err("give a budget or take it away, not both".into());
            }
            Self::Edit(TaskEdit { title, body, needs, checkout, .. }) => {
                tidy_task(title.as_deref(), body.as_deref(), needs.as_mut(), checkout)?
            }
            Self::SetBudget { family: Some(family), .. } => tidy("a family", family)?,
            Self::Interrupt { cause: Cause::BrokenBranch { branch, commit, work }, .. } => {
                check_name("a branch", branch)?;
                work.iter().chain([&*commit]).try_for_each(|commit| check_commit(commit))?;
            }
            Self::Claim(Claim { role, family, lease, gated_by, checkout, .. })
            | Self::Present(Claim { role, family, lease, gated_by, checkout, .. }) => {
                checkout.iter_mut().try_for_each(Checkout::tidy)?;
                tidy("a role", role)?;
                family.iter_mut().chain(gated_by).try_for_each(|family| tidy("a family", family))?;
                if lease
                    .as_deref()
                    .map(parse_duration)
                    .transpose()?
                    .is_some_and(|lease| lease.as_millis() == 0)
                {
                    return Err("a lease must last at least 1ms".into());
                }
            }
            Self::Advance { to, commit, branch, .. } => {
                branch.iter().try_for_each(|branch| check_name("a branch", branch))?;
                to.iter_mut().try_for_each(|stage| tidy("a stage", stage))?;
                commit.as_deref().map_or(Ok(()), check_commit)?;
            }
            Self::Reject { reason, .. } | Self::Block { reason, .. } if reason.trim().is_empty() => {
                return Err(GIVE_A_REASON.into());
            }
            Self::Revoke { family, role } | Self::Restore { family, role } => {
                [family].into_iter().chain(role).try_for_each(|name| tidy("a family or a role", name))?
            }
            _ => {}
        }
        Ok(self)
    }
}
