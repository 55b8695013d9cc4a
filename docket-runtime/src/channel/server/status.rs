//! Health and metrics.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;

use super::Shared;
use super::access::Bearer;
use super::problem::Problem;
use crate::checkpoint::RefusalKind;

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
