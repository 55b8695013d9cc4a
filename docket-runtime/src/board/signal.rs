//! A signal: something that a person should look at, with its evidence.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::TaskId;
use super::change::{Change, parse_all};
use crate::audit::DOCKET;
use crate::base::error::Result;
use crate::store::Store;

/// It changes nothing by itself. Its texts are masked, and may quote a model.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Signal {
    /// Its name: `sig-…`.
    pub id: String,
    /// What was noticed.
    pub kind: SignalKind,
    /// About which family.
    pub family: String,
    /// In which role.
    pub role: String,
    /// Which worker, if it is about one alone.
    pub worker: Option<String>,
    /// On which task, or the most telling one.
    pub task: TaskId,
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
}

/// What a person can do about a signal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SignalAction {
    /// Nothing.
    Dismiss,
    /// Ends that worker's, or that family's, lease on the task, if it still has one. That worker cannot claim it again.
    TakeBack,
    /// Ends all of the family's leases, and stops its claims until it is restored.
    Suspend,
}

impl Signal {
    pub(super) fn all_open(store: &Store) -> Result<Vec<Self>> {
        parse_all(store.board_rows("signal")?)
    }

    pub(crate) fn load(store: &Store, id: &str) -> Result<Option<Self>> {
        let id = id.trim().to_lowercase();
        let open = store.board_row(&format!("signal/{id}"))?;
        let body =
            open.map(Ok).or_else(|| store.board_row(&format!("answered/{id}")).transpose()).transpose()?;
        Ok(body.as_deref().map(serde_json::from_str).transpose()?)
    }

    /// While one like it is open, a person is not told again.
    pub(super) fn raise(
        change: &mut Change,
        kind: SignalKind,
        (family, role, task): (&str, &str, TaskId),
        worker: Option<String>,
        summary: String,
        evidence: Vec<String>,
    ) -> Result<()> {
        let is_like = |open: &Self| {
            (open.kind, &*open.family, &*open.role) == (kind, family, role)
                && (worker.is_none() || (open.task, &open.worker) == (task, &worker))
        };
        if Self::all_open(change.store())?.iter().any(is_like) {
            return Ok(());
        }
        let id = format!("sig-{}", change.transaction.last_seq() + 1);
        let detail = json!({"signal": id, "kind": kind, "family": family, "role": role, "reason": summary, "evidence": evidence});
        let (family, role) = (family.to_owned(), role.to_owned());
        let signal = Self {
            id,
            kind,
            family,
            role,
            worker,
            task,
            summary,
            evidence,
            raised_at: change.now(),
            answer: None,
        };
        change.put(format!("signal/{}", signal.id), &signal)?;
        change.log(Some(task), DOCKET, "signal.raised", detail)
    }

    pub(super) fn close(&mut self, change: &mut Change, by: &str, action: SignalAction) -> Result<()> {
        self.answer = Some((action, by.to_owned()));
        change.delete(format!("signal/{}", self.id))?;
        change.put(format!("answered/{}", self.id), self)?;
        change.log(
            Some(self.task),
            by,
            "signal.answered",
            json!({"signal": self.id, "family": self.family, "reason": action}),
        )
    }

    /// The summary and the evidence in plain text, with control characters escaped.
    pub fn describe(&self) -> String {
        let lines = [format!("{}: {}", self.task, self.summary)]
            .into_iter()
            .chain(self.evidence.iter().map(|line| format!("  {line}")));
        lines.map(|line| crate::rules::render::visible(&line).into_owned()).collect::<Vec<_>>().join("\n")
    }
}
