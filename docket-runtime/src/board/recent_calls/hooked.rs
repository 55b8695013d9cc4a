//! Notices spinning in the run of a hooked agent that holds no lease. It writes only in the call's own transaction.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{CallEvent, RecentCall, RecentCalls};
use crate::audit::Transaction;
use crate::base::clock::{after, is_within};
use crate::base::error::Result;
use crate::base::ids::CallId;
use crate::base::keys::hashed;
use crate::board::signal::Draft;
use crate::board::{Signal, SignalKind};
use crate::store::Store;

/// The kind of record. Each holds one run's latest calls.
const RUNS: &str = "recent calls";
const MOST_RUNS: usize = 256;
/// Calls that are further apart than this are no pattern.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// One agent in one run, as the log names them.
pub(crate) struct HookedRun<'a> {
    pub(crate) agent: &'a str,
    pub(crate) name: &'a str,
    pub(crate) workspace: &'a str,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    calls: Vec<RecentCall>,
    last_at: Timestamp,
}

impl HookedRun<'_> {
    fn key(&self) -> String {
        hashed(&json!([self.agent, self.name, self.workspace]).to_string())
    }

    /// For when a person has taken part. They can see what the agent is doing, so its calls so far raise nothing.
    pub(crate) fn forget_calls(&self, transaction: &Transaction) -> Result<()> {
        transaction.store.delete_record(RUNS, &self.key())
    }

    pub(crate) fn follow(
        &self,
        transaction: &mut Transaction,
        call: &CallId,
        event: CallEvent,
    ) -> Result<()> {
        let (store, now, key) = (transaction.store, transaction.now, self.key());
        let kept = match (&event, store.record::<Kept>(RUNS, &key)?) {
            (CallEvent::Asked { .. } | CallEvent::Parked { .. }, _) | (CallEvent::Finished { .. }, None) => {
                return Ok(());
            }
            (_, None) => make_room(store).map(|()| None)?,
            (_, kept) => {
                kept.filter(|kept| is_within(now, after(kept.last_at, LONGEST_PAUSE), LONGEST_PAUSE))
            }
        };
        let mut recent =
            RecentCalls { calls: kept.map(|kept| kept.calls).unwrap_or_default(), ..RecentCalls::default() };
        recent.take(call, event);
        if let Some((how, evidence)) = recent.take_spinning() {
            let Self { agent, name, workspace } = self;
            let summary = format!("{agent} is spinning in the run {name} in {workspace}: {how}");
            let draft = Draft::new(SignalKind::Spinning, format!("spinning {key}"), summary);
            Signal::raise_in(transaction, Draft { worker: Some((*agent).to_owned()), evidence, ..draft })?;
        }
        store.put_record(RUNS, &key, &Kept { calls: recent.calls, last_at: now })
    }
}

/// docket is not told of every run's end. Forgetting half of them at once makes this rare.
fn make_room(store: &Store) -> Result<()> {
    if store.record_keys(RUNS)?.len() < MOST_RUNS {
        return Ok(());
    }
    let mut all = store.records::<Kept>(RUNS)?;
    all.sort_by_key(|(_, kept)| kept.last_at);
    all[..all.len() / 2].iter().try_for_each(|(key, _)| store.delete_record(RUNS, key))
}
