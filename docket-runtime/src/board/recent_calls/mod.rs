//! The latest calls under a lease: what its end must clean up, and whether they are going anywhere.

pub(super) mod hooked;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::change::load;
use super::signal::Draft;
use super::{CallId, RequestToken, Signal, TaskId};
use crate::audit::Transaction;
use crate::base::error::Result;
use crate::rules::redact::Redacted;

const LONGEST_CYCLE: usize = 6;
const ROUNDS: usize = 3;
/// One call may fairly be tried a little more often than a cycle is gone round.
const SAME_CALL: usize = 4;
const SAME_REFUSAL: (usize, usize) = (3, 10);
const REFUSALS_IN_A_ROW: usize = 5;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct RecentCalls {
    calls: Vec<RecentCall>,
    /// The attempt's requests for approval.
    pub(super) requests: BTreeSet<RequestToken>,
    pub(super) parked_on: Option<RequestToken>,
    /// Whether one of its calls was refused because nobody answered.
    #[serde(default)]
    pub(super) went_unanswered: bool,
    /// Approved or networked calls that have no outcome yet, by id.
    pub(super) unfinished: BTreeMap<CallId, Redacted>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct RecentCall {
    id: CallId,
    /// Equal for two calls that are the same try.
    key: String,
    shown: Redacted,
    waits: bool,
    refusal: Option<String>,
    /// A hash; `None` until it is known.
    result: Option<String>,
}

/// What the checkpoint tells the board about a call under a lease, or of a hooked agent.
pub(crate) enum CallEvent<'a> {
    Asked {
        request: &'a RequestToken,
    },
    Parked {
        request: &'a RequestToken,
    },
    Refused {
        key: String,
        shown: Redacted,
        kind: String,
        request: Option<&'a RequestToken>,
    },
    Allowed {
        key: String,
        shown: Redacted,
        waits: bool,
        /// Whether it could act on the world, so that a person must look if it gets no outcome.
        is_irreversible: bool,
        request: Option<&'a RequestToken>,
    },
    /// `None` if its result is not known. A call that was cut short has no outcome.
    Finished {
        result: Option<String>,
        was_cut_short: bool,
    },
}

pub(crate) fn follow_call(
    transaction: &mut Transaction,
    id: TaskId,
    run: u32,
    call: &CallId,
    event: CallEvent,
) -> Result<()> {
    let Some((task, mut recent)) = load(transaction.store, id)? else { return Ok(()) };
    let Some(run) = task.holder().filter(|held| held.number == run) else { return Ok(()) };
    recent.take(call, event);
    if let Some((how, evidence)) = recent.take_spinning().filter(|_| run.family.is_some()) {
        Signal::raise_in(transaction, Draft::of_spinning(&task, run, &how, evidence))?;
    }
    transaction.store.set_recent_calls(id.0, Some(&serde_json::to_string(&recent)?))
}

impl RecentCalls {
    fn take(&mut self, id: &CallId, event: CallEvent) {
        let (key, shown, waits, refusal, request) = match event {
            CallEvent::Asked { request } => return self.requests.extend([request.clone()]),
            CallEvent::Parked { request } => return self.parked_on = Some(request.clone()),
            CallEvent::Finished { result, was_cut_short } => {
                self.unfinished.retain(|call, _| was_cut_short || call != id);
                for call in self.calls.iter_mut().filter(|call| call.id == *id) {
                    call.result.clone_from(&result);
                }
                return;
            }
            CallEvent::Refused { key, shown, kind, request } => {
                self.went_unanswered |= kind == "approval_timeout";
                (key, shown, false, Some(kind), request)
            }
            CallEvent::Allowed { key, shown, waits, is_irreversible, request } => {
                self.unfinished.extend(is_irreversible.then(|| (id.clone(), shown.clone())));
                (key, shown, waits, None, request)
            }
        };
        self.parked_on.take_if(|parked_on| Some(&*parked_on) == request);
        self.requests.retain(|open| Some(open) != request);
        self.calls.drain(..self.calls.len().saturating_sub(LONGEST_CYCLE * ROUNDS - 1));
        self.calls.push(RecentCall { id: id.clone(), key, shown, waits, result: refusal.clone(), refusal });
    }

    /// How the calls go nowhere, and the lines that show it. They are then forgotten, so that only further
    /// calls raise another signal once this one is dismissed.
    fn take_spinning(&mut self) -> Option<(String, Vec<String>)> {
        let (how, calls) = spinning(&self.calls)?;
        let line =
            |call: &RecentCall| format!("{}: {}", call.refusal.as_deref().unwrap_or("ran"), call.shown);
        let evidence = calls.into_iter().map(line).collect();
        self.calls.clear();
        Some((how, evidence))
    }

    pub(super) fn for_next_run(self) -> Self {
        Self { requests: self.requests, ..Self::default() }
    }
}

/// How the latest calls go nowhere, and which show it.
fn spinning(calls: &[RecentCall]) -> Option<(String, Vec<&RecentCall>)> {
    let latest = |count: usize| calls[calls.len().saturating_sub(count)..].iter();
    let last = calls.last()?;
    if last.refusal.is_some() {
        let same: Vec<_> =
            latest(SAME_REFUSAL.1).filter(|call| call.refusal.is_some() && call.key == last.key).collect();
        if same.len() >= SAME_REFUSAL.0 {
            return Some((format!("the same call was refused {} times", same.len()), same));
        }
        let refused: Vec<_> = latest(REFUSALS_IN_A_ROW).filter(|call| call.refusal.is_some()).collect();
        if refused.len() == REFUSALS_IN_A_ROW {
            return Some((format!("{REFUSALS_IN_A_ROW} calls in a row were refused"), refused));
        }
    }
    (1..=LONGEST_CYCLE).find_map(|period| {
        let length = (period * ROUNDS).max(SAME_CALL);
        let window: Vec<_> = latest(length).collect();
        let repeats = |(a, b): (&&RecentCall, &&RecentCall)| {
            a.key == b.key && a.result.is_some() && a.result == b.result
        };
        // Whoever sleeps between two looks is polling, and waits for something real.
        let is_cycle = window.len() == length
            && window.iter().zip(&window[period..]).all(repeats)
            && !window.iter().any(|call| call.waits);
        is_cycle.then(|| {
            (
                format!("its last {length} calls go round in a cycle of {period}, with the same results"),
                window,
            )
        })
    })
}
