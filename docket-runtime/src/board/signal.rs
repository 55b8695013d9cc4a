//! A signal: something that a person should look at, with its evidence.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::change::{Change, parse_all};
use super::{Task, TaskId, TaskRun};
use crate::audit::{DOCKET, Transaction};
use crate::base::clock::{after, is_within};
use crate::base::error::Result;
use crate::store::Store;

/// A fault that lasts is told again this long after its signal was dismissed.
const QUIET_AFTER_AN_ANSWER: Duration = Duration::from_secs(3600);

/// It changes nothing by itself. Its texts are masked, and may quote a model.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Signal {
    /// Its name: `sig-…`.
    pub id: String,
    /// What was noticed.
    pub kind: SignalKind,
    /// About which family, if any.
    pub family: Option<String>,
    /// In which role.
    pub role: Option<String>,
    /// Which worker or agent, if it is about one alone.
    pub worker: Option<String>,
    /// On which task, or the most telling one.
    pub task: Option<TaskId>,
    /// Two signals about the same fault have the same subject, so only one of them is open at a time.
    #[serde(default)]
    pub subject: String,
    /// The answers that a person can give.
    #[serde(default = "SignalAction::for_a_worker")]
    pub actions: Vec<SignalAction>,
    /// In a line.
    pub summary: String,
    /// The calls or the runs that show it.
    pub evidence: Vec<String>,
    /// When.
    #[serde(serialize_with = "crate::base::clock::serialize_time")]
    #[schemars(with = "String")]
    pub raised_at: Timestamp,
    /// What was done about it, and by whom. `None` while it is open.
    pub answer: Option<(SignalAction, String)>,
}

/// The kinds of signal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SignalKind {
    /// A worker's calls lead nowhere.
    Spinning,
    /// A family spends, and delivers nothing.
    NoDelivery,
    /// A family spends far more than others on like work.
    AbovePeers,
    /// Tasks are ready, and no worker is alive to take them.
    NoWorker,
    /// Tasks are ready, and no family may take them.
    NoFamily,
    /// A family's agent keeps failing before it does any work.
    Crashing,
    /// A worker cannot go on, because of its own setup, a git remote or `gh`.
    Obstructed,
    /// A branch fails a check without any task's work.
    BrokenBranch,
    /// A task waits for a person.
    Blocked,
    /// A budget has stopped work.
    BudgetSpent,
    /// Agents have tried to add more tasks than they may.
    TooManyTasks,
}

/// What a person can do about a signal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SignalAction {
    /// Nothing.
    Dismiss,
    /// Ends that worker's lease on the task, or all of that family's leases in the role. They cannot claim those tasks again.
    TakeBack,
    /// Ends all of the family's leases, and stops its claims until it is restored.
    Suspend,
    /// Lets the tasks that it has blocked try again.
    Retry,
    /// Not an answer of a person's: its cause has gone.
    Cleared,
}

impl SignalAction {
    fn for_a_worker() -> Vec<Self> {
        vec![Self::Dismiss, Self::TakeBack, Self::Suspend]
    }
}

/// A signal that is about to be raised. Its texts must be masked.
pub(crate) struct Draft {
    pub(crate) kind: SignalKind,
    pub(crate) subject: String,
    pub(crate) family: Option<String>,
    pub(crate) role: Option<String>,
    pub(crate) worker: Option<String>,
    pub(crate) task: Option<TaskId>,
    pub(crate) summary: String,
    pub(crate) evidence: Vec<String>,
}

impl Draft {
    pub(crate) fn new(kind: SignalKind, subject: String, summary: String) -> Self {
        Self {
            kind,
            subject,
            summary,
            family: None,
            role: None,
            worker: None,
            task: None,
            evidence: Vec::new(),
        }
    }

    pub(super) fn about(self, task: &Task, run: &TaskRun) -> Self {
        let (family, role, worker) = (run.family.clone(), Some(run.role.clone()), Some(run.worker.clone()));
        Self { task: Some(task.id), family, role, worker, ..self }
    }

    /// `how` says in what way, as in "the same call was refused 3 times".
    pub(super) fn of_spinning(task: &Task, run: &TaskRun, how: &str, evidence: Vec<String>) -> Self {
        let so_far =
            Some(run.spent).filter(|spent| !spent.is_nothing()).map(|spent| format!(". So far: {spent}"));
        let summary = format!("{} is spinning: {how}{}", run.worker, so_far.unwrap_or_default());
        let subject = json!(["spinning", task.id, run.worker]).to_string();
        Self { evidence, ..Self::new(SignalKind::Spinning, subject, summary) }.about(task, run)
    }

    fn actions(&self) -> Vec<SignalAction> {
        use SignalAction::*;
        match self.kind {
            SignalKind::Crashing => vec![Dismiss, Retry, Suspend],
            SignalKind::BrokenBranch => vec![Dismiss, Retry],
            SignalKind::Obstructed => vec![Dismiss],
            _ if self.family.is_some() && self.role.is_some() => SignalAction::for_a_worker(),
            _ => vec![Dismiss],
        }
    }
}

/// The latest signal with some subject, while it is open or has only been dismissed.
#[derive(Serialize, Deserialize)]
struct Latest {
    signal: String,
    answered_at: Option<Timestamp>,
}

impl Latest {
    fn key(subject: &str) -> String {
        format!("subject/{:.32}", crate::base::keys::hashed(subject))
    }

    fn read(store: &Store, subject: &str) -> Result<Option<Self>> {
        Ok(store.board_row(&Self::key(subject))?.as_deref().map(serde_json::from_str).transpose()?)
    }
}

impl Signal {
    /// The row that says which signal a subject last had.
    pub(super) fn key_of_subject(subject: &str) -> String {
        Latest::key(subject)
    }

    /// Oldest first.
    pub(super) fn all_open(store: &Store) -> Result<Vec<Self>> {
        let mut open: Vec<Self> = parse_all(store.board_rows("signal")?)?;
        open.sort_by_key(|signal| signal.raised_at);
        Ok(open)
    }

    pub(crate) fn load(store: &Store, id: &str) -> Result<Option<Self>> {
        let id = id.trim().to_lowercase();
        let open = store.board_row(&format!("signal/{id}"))?;
        let body =
            open.map(Ok).or_else(|| store.board_row(&format!("answered/{id}")).transpose()).transpose()?;
        Ok(body.as_deref().map(serde_json::from_str).transpose()?)
    }

    /// The signal with this subject, while it is open or has only been dismissed.
    #[cfg(feature = "server")]
    pub(super) fn latest_about(store: &Store, subject: &str) -> Result<Option<Self>> {
        Latest::read(store, subject)?.map_or(Ok(None), |latest| Self::load(store, &latest.signal))
    }

    /// While one with the same subject is open, a person is not told again.
    pub(crate) fn raise_in(transaction: &mut Transaction, draft: Draft) -> Result<()> {
        Self::raise(&mut Change::new(transaction), draft)
    }

    pub(super) fn raise(change: &mut Change, draft: Draft) -> Result<()> {
        if Latest::read(change.store(), &draft.subject)?.is_some_and(|latest| latest.answered_at.is_none()) {
            return Ok(());
        }
        let actions = draft.actions();
        let Draft { kind, subject, family, role, worker, task, summary, evidence } = draft;
        let id = format!("sig-{}", change.transaction.last_seq() + 1);
        let detail = json!({"signal": id, "kind": kind, "family": family, "role": role, "reason": summary, "evidence": evidence});
        change.put(Latest::key(&subject), &Latest { signal: id.clone(), answered_at: None })?;
        let raised_at = change.now();
        let signal = Self {
            id,
            kind,
            family,
            role,
            worker,
            task,
            subject,
            actions,
            summary,
            evidence,
            raised_at,
            answer: None,
        };
        change.put(format!("signal/{}", signal.id), &signal)?;
        change.store().notify();
        change.log(task, DOCKET, "signal.raised", detail)
    }

    /// For a fault that is found again and again while it lasts.
    pub(super) fn raise_lasting(change: &mut Change, draft: Draft) -> Result<()> {
        if Self::is_news(change.store(), &draft.subject, change.now())? {
            Self::raise(change, draft)
        } else {
            Ok(())
        }
    }

    /// Whether a lasting fault should be told: it has no open signal, and nobody has dismissed one lately.
    pub(super) fn is_news(store: &Store, subject: &str, now: Timestamp) -> Result<bool> {
        let is_long_ago = |at| !is_within(now, after(at, QUIET_AFTER_AN_ANSWER), QUIET_AFTER_AN_ANSWER);
        Ok(Latest::read(store, subject)?.is_none_or(|latest| latest.answered_at.is_some_and(is_long_ago)))
    }

    /// Whether a signal with this subject is open, or has only been dismissed.
    pub(super) fn is_known(store: &Store, subject: &str) -> Result<bool> {
        Ok(Latest::read(store, subject)?.is_some())
    }

    /// Closes the signal about a fault that has gone, if there is one.
    pub(super) fn clear(change: &mut Change, subject: &str) -> Result<()> {
        let Some(latest) = Latest::read(change.store(), subject)? else { return Ok(()) };
        match Self::load(change.store(), &latest.signal)?.filter(|signal| signal.answer.is_none()) {
            Some(mut open) => open.close(change, DOCKET, SignalAction::Cleared),
            None => {
                change.delete(Latest::key(subject))?;
                change.log(None, DOCKET, "signal.cleared", json!({"signal": latest.signal}))
            }
        }
    }

    pub(super) fn close(&mut self, change: &mut Change, by: &str, action: SignalAction) -> Result<()> {
        self.answer = Some((action, by.to_owned()));
        change.delete(format!("signal/{}", self.id))?;
        change.put(format!("answered/{}", self.id), self)?;
        match action {
            SignalAction::Dismiss | SignalAction::Suspend => change.put(
                Latest::key(&self.subject),
                &Latest { signal: self.id.clone(), answered_at: Some(change.now()) },
            )?,
            _ => change.delete(Latest::key(&self.subject))?,
        }
        change.log(
            self.task,
            by,
            "signal.answered",
            json!({"signal": self.id, "family": self.family, "reason": action}),
        )
    }

    pub(super) fn is_about(&self, run: &TaskRun) -> bool {
        run.family == self.family
            && self.role.as_ref() == Some(&run.role)
            && self.worker.as_ref().is_none_or(|worker| *worker == run.worker)
    }

    /// The summary and the evidence in plain text, with control characters escaped.
    pub fn describe(&self) -> String {
        let task = self
            .task
            .map(|task| format!("{task}: "))
            .filter(|task| !self.summary.starts_with(&task.replace(':', "")));
        let lines = [task.unwrap_or_default() + &self.summary]
            .into_iter()
            .chain(self.evidence.iter().map(|line| format!("  {line}")));
        lines.map(|line| crate::rules::render::visible(&line).into_owned()).collect::<Vec<_>>().join("\n")
    }
}
