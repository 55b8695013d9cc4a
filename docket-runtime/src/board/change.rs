//! Reads and writes the board's rows inside a transaction. No row changes without an entry that seals it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::recent_calls::RecentCalls;
use super::signal::Draft;
use super::{Signal, SignalKind, Status, Task, TaskId};
use crate::audit::Transaction;
use crate::base::error::Result;
use crate::store::{Store, TaskRow, seal_of};

pub(super) struct Change<'c, 't> {
    pub(super) transaction: &'c mut Transaction<'t>,
    /// The rows that have changed since the last entry.
    rows: BTreeMap<String, Option<String>>,
}

pub(super) fn load(store: &Store, id: TaskId) -> Result<Option<(Task, RecentCalls)>> {
    let Some((body, recent)) = store.task(id.0)? else { return Ok(None) };
    let recent = recent.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default();
    Ok(Some((serde_json::from_str(&body)?, recent)))
}

pub(super) fn parse_all<T: DeserializeOwned>(bodies: Vec<String>) -> Result<Vec<T>> {
    bodies.iter().map(|body| Ok(serde_json::from_str(body)?)).collect()
}

pub(super) fn blocked_subject(task: TaskId) -> String {
    format!("blocked {task}")
}

pub(super) fn holder_key(worker: &str, slot: u32) -> String {
    format!("{slot} {}", worker.to_lowercase())
}

impl<'c, 't> Change<'c, 't> {
    pub(super) fn new(transaction: &'c mut Transaction<'t>) -> Self {
        Self { transaction, rows: BTreeMap::new() }
    }

    pub(super) fn store(&self) -> &'t Store {
        self.transaction.store
    }

    pub(super) fn now(&self) -> jiff::Timestamp {
        self.transaction.now
    }

    pub(super) fn has_unsealed_rows(&self) -> bool {
        !self.rows.is_empty()
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        Ok(self.store().board_row(key)?.as_deref().map(serde_json::from_str).transpose()?)
    }

    pub(super) fn put(&mut self, key: String, value: &impl Serialize) -> Result<()> {
        let body = serde_json::to_string(value)?;
        self.store().set_board_row(&key, Some(&body))?;
        self.rows.insert(key, Some(hex::encode(seal_of(body.as_bytes()))));
        Ok(())
    }

    pub(super) fn delete(&mut self, key: String) -> Result<()> {
        self.store().set_board_row(&key, None)?;
        self.rows.insert(key, None);
        Ok(())
    }

    /// Saves the task, with its entry. However it has come to be blocked, a person is told.
    pub(super) fn record(&mut self, task: &Task, actor: &str, action: &str, mut detail: Value) -> Result<()> {
        let (is_ready, holder) = (task.status == Status::Ready, task.holder());
        let (claim_queue, holder_key) =
            (serde_json::to_string(&task.terms)?, holder.map(|run| holder_key(&run.worker, run.slot)));
        let due = holder.map(|run| run.until).or(task.parked_on.as_ref().map(|(_, until)| *until));
        let row = TaskRow {
            id: task.id.0,
            status: &task.status.to_string(),
            stage: &task.stage,
            role: task.role.as_deref().filter(|_| is_ready),
            claim_queue: is_ready.then_some(&claim_queue),
            rank: -i64::from(task.priority),
            // With a deadline, it is when the row was written, which shows if the clock has been set back since.
            since: if due.is_some() { self.now() } else { task.since }.as_millisecond(),
            holder: holder_key.as_deref(),
            due: due.map(|time| time.as_millisecond()),
            request: task.parked_on.as_ref().map(|(token, _)| token.as_str()),
            body: &serde_json::to_string(task)?,
        };
        self.store().put_task(&row, action == "task.added")?;
        let (key, seal) = row.sealed();
        self.rows.insert(key, Some(hex::encode(seal)));
        (detail["stage"], detail["status"]) = (json!(task.stage), json!(task.status));
        self.log(Some(task.id), actor, action, detail)?;
        // These do not change why a task is blocked.
        let is_aside = ["task.spent", "task.edited", "task.barred"].contains(&action);
        if task.status != Status::Blocked || task.blocker.is_some() || is_aside {
            return Ok(());
        }
        let why = task.reason.as_ref().map(|why| format!(": {}", why.excerpt(1000))).unwrap_or_default();
        let draft =
            Draft::new(SignalKind::Blocked, blocked_subject(task.id), format!("{} is blocked{why}", task.id));
        Signal::raise(self, Draft { task: Some(task.id), evidence: vec![task.title.to_string()], ..draft })
    }

    pub(super) fn log(
        &mut self,
        task: Option<TaskId>,
        actor: &str,
        action: &str,
        mut detail: Value,
    ) -> Result<()> {
        (detail["task"], detail["rows"]) = (json!(task), json!(std::mem::take(&mut self.rows)));
        if let Some(fields) = detail.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        self.transaction.append_about(
            task.filter(|_| action != crate::audit::TASK_HEARTBEAT),
            actor,
            action,
            detail,
        )
    }
}
