//! Health, metrics and the log.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::access::Bearer;
use super::problem::{Problem, bad_request};
use crate::audit::{Break, Entry, Fault, Filter};
use crate::base::error::Error;
use crate::checkpoint::RefusalKind;

const MOST_ENTRIES: usize = 500;

#[derive(Default)]
pub(super) struct Counters {
    responses: Mutex<BTreeMap<String, u64>>,
    calls: Mutex<BTreeMap<String, u64>>,
}

impl Counters {
    pub(super) fn count_response(&self, status: StatusCode) {
        *self.responses.lock().entry(status.as_str().into()).or_default() += 1;
    }

    pub(super) fn count_call(&self, refusal: Option<RefusalKind>) {
        *self
            .calls
            .lock()
            .entry(refusal.map_or_else(|| "allowed".into(), |kind| kind.to_string()))
            .or_default() += 1;
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Done {
    /// Always true.
    pub(super) ok: bool,
}

pub(super) async fn health() -> Json<Done> {
    Json(Done { ok: true })
}

pub(super) async fn metrics(state: Shared, bearer: Bearer) -> Result<impl IntoResponse, Problem> {
    bearer.may_look()?;
    let core = &state.checkpoint.core;
    let one = |value: u64| vec![(String::new(), value)];
    let each = |label: &str, counts: &Mutex<BTreeMap<String, u64>>| {
        counts.lock().iter().map(|(value, count)| (format!("{{{label}=\"{value}\"}}"), *count)).collect()
    };
    let families = [
        (
            "docket_requests_pending",
            "gauge",
            "Requests that wait for a person.",
            one(state.checkpoint.approvals().count_pending_async().await?),
        ),
        (
            "docket_signals_open",
            "gauge",
            "Signals that nobody has answered.",
            one(state.checkpoint.board().signals_async().await?.len() as u64),
        ),
        (
            "docket_log_entries_total",
            "counter",
            "Entries in the log, from all processes.",
            one(core.journal.read_async(|store| store.last_seq()).await?),
        ),
        (
            "docket_policies_valid",
            "gauge",
            "0 while a broken policy file refuses every call.",
            one(core.shared.policies.current_async().await.is_ok().into()),
        ),
        (
            "docket_http_calls_total",
            "counter",
            "Calls gated by this server.",
            each("result", &state.counters.calls),
        ),
        (
            "docket_http_responses_total",
            "counter",
            "Responses of this server.",
            each("status", &state.counters.responses),
        ),
    ];
    let mut text = String::new();
    for (name, kind, help, samples) in families {
        text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        text.extend(samples.iter().map(|(labels, value)| format!("{name}{labels} {value}\n")));
    }
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Search {
    /// Text to look for.
    q: Option<String>,
    /// Only entries before the one with this number.
    before: Option<u64>,
    /// How many entries to give: 100 by default, and at most 500.
    limit: Option<usize>,
}

/// Entries of the log, newest first.
#[derive(Serialize, JsonSchema)]
pub(super) struct FoundEntries {
    entries: Vec<FoundEntry>,
}

#[derive(Serialize, JsonSchema)]
struct FoundEntry {
    entry: Entry,
    /// What the entry is about, in words.
    subject: String,
    /// Its other details, in words.
    remarks: String,
}

pub(super) async fn entries(
    state: Shared,
    bearer: Bearer,
    search: Result<Query<Search>, QueryRejection>,
) -> Result<Json<FoundEntries>, Problem> {
    bearer.may_look()?;
    let Query(Search { q, before, limit }) = search.map_err(bad_request)?;
    let (log, filter) = (
        state.checkpoint.audit(),
        Filter { text: q.filter(|text| !text.is_empty()), before, ..Filter::default() },
    );
    let entries = off_thread(move || log.last(limit.unwrap_or(100).min(MOST_ENTRIES), &filter)).await?;
    let with_summary =
        |entry: Entry| FoundEntry { subject: entry.subject(), remarks: entry.remarks(), entry };
    Ok(Json(FoundEntries { entries: entries.into_iter().rev().map(with_summary).collect() }))
}

/// Whether the log is whole.
#[derive(Clone, Serialize, JsonSchema)]
pub(super) struct LogCheck {
    ok: bool,
    /// How many entries were checked.
    entries: u64,
    fault: Option<Fault>,
    breaks: Vec<Break>,
}

pub(super) async fn verify(state: Shared, bearer: Bearer) -> Result<Json<LogCheck>, Problem> {
    bearer.may_look()?;
    // One at a time, and a long check is reused for ten times as long as it took.
    let mut verified = state.verified.lock().await;
    if let Some((_, result)) = verified.as_ref().filter(|(until, _)| Instant::now() < *until) {
        return Ok(Json(result.clone()));
    }
    let (log, start) = (state.checkpoint.audit(), Instant::now());
    let found = off_thread(move || log.verify(None, &mut |_, _| {})).await?;
    let result =
        LogCheck { ok: found.is_ok(), entries: found.entries, fault: found.fault, breaks: found.breaks };
    *verified = Some(start.elapsed())
        .filter(|took| *took > Duration::from_millis(200))
        .map(|took| (Instant::now() + took * 10, result.clone()));
    Ok(Json(result))
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> crate::base::error::Result<T> + Send + 'static,
) -> crate::base::error::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Internal(error.to_string()))?
}
