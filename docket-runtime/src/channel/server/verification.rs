//! Whether the log is whole, and when that was last checked.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;

use super::access::Bearer;
use super::pages::off_thread;
use super::problem::Problem;
use super::{Shared, State};
use crate::audit::{Break, Fault};
use crate::base::error::Result;

/// A result is reused for so many times as long as it took, so that checks take a small part of the server's time.
const REUSED: u32 = 10;
/// A check that was quicker than this is always made again when someone asks for one.
const QUICK: Duration = Duration::from_millis(200);
/// While a page watches, the log is checked no more often than this.
const WATCHED_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Checks {
    /// Held while one runs.
    turn: Arc<tokio::sync::Mutex<()>>,
    latest: Mutex<Option<EndedCheck>>,
}

#[derive(Clone)]
struct EndedCheck {
    result: Result<LogCheck, String>,
    ended: Instant,
    took: Duration,
}

/// Whether the log is whole.
#[derive(Clone, Serialize, JsonSchema)]
pub(super) struct LogCheck {
    ok: bool,
    /// When the check began. What was changed since then is not covered.
    #[schemars(with = "String")]
    checked_at: Timestamp,
    /// How many entries were checked.
    entries: u64,
    fault: Option<Fault>,
    breaks: Vec<Break>,
}

/// What is known of the log now.
#[derive(Serialize, JsonSchema)]
pub(super) struct LogState {
    /// Absent until the first check has ended, or if the latest could not be made.
    latest: Option<LogCheck>,
    /// Why it could not.
    error: Option<String>,
    /// Whether one is running.
    checking: bool,
}

async fn check(state: &Arc<State>) -> Result<LogCheck> {
    let (log, start, checked_at) =
        (state.checkpoint.audit(), Instant::now(), state.checkpoint.core.clock.now());
    let result = off_thread(move || log.verify(None, &mut |_, _| {})).await.map(|found| LogCheck {
        ok: found.is_ok(),
        checked_at,
        entries: found.entries,
        fault: found.fault,
        breaks: found.breaks,
    });
    *state.checks.latest.lock() = Some(EndedCheck {
        result: result.clone().map_err(|error| error.to_string()),
        ended: Instant::now(),
        took: start.elapsed(),
    });
    result
}

pub(super) async fn verify(state: Shared, bearer: Bearer) -> Result<Json<LogCheck>, Problem> {
    bearer.may_look()?;
    let _turn = state.checks.turn.lock().await;
    let latest = state.checks.latest.lock().clone();
    match latest {
        Some(EndedCheck { result: Ok(result), ended, took })
            if took > QUICK && ended.elapsed() < took * REUSED =>
        {
            Ok(Json(result))
        }
        _ => Ok(Json(check(&state).await?)),
    }
}

/// It answers at once, and starts another check if one is due.
pub(super) async fn state(state: Shared, bearer: Bearer) -> Result<Json<LogState>, Problem> {
    bearer.may_look()?;
    let latest = state.checks.latest.lock().clone();
    let is_due = latest
        .as_ref()
        .is_none_or(|latest| latest.ended.elapsed() >= WATCHED_EVERY.max(latest.took * REUSED));
    let turn = state.checks.turn.clone().try_lock_owned();
    let checking = turn.is_err() || is_due;
    if let Some(turn) = turn.ok().filter(|_| is_due) {
        tokio::spawn(async move { drop((check(&state).await, turn)) });
    }
    let result = latest.map(|latest| latest.result);
    Ok(Json(LogState {
        error: result.clone().and_then(Result::err),
        latest: result.and_then(Result::ok),
        checking,
    }))
}
