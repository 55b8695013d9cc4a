//! What must hold, judged from the stored rows and from what the observer saw, by none of docket's own code.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::world::{LIFETIME, Run, Tenure, World, look};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Invariant {
    RecordedPermit,
    OneRunPerGrant,
    GrantInTime,
    OneHolder,
    OneChain,
}

impl World {
    pub(super) fn broken(&self) -> Vec<Invariant> {
        let database = look(&self.home);
        let mut select = database.prepare("SELECT entry FROM audit ORDER BY seq").unwrap();
        let lines: Vec<String> =
            select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
        let entries: Vec<Value> = lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
        let (runs, times, tenures) =
            (self.seen.runs.lock(), self.seen.times.lock(), self.seen.tenures.lock());

        let by_token = |action: &str| -> HashMap<_, _> {
            let found = entries.iter().filter(|entry| entry["action"] == action);
            found
                .map(|entry| {
                    (entry["detail"]["approval"].as_str(), times[entry["seq"].as_u64().unwrap() as usize - 1])
                })
                .collect()
        };
        let (asked, granted) = (by_token("approval.requested"), by_token("approval.granted"));
        let permit_of = |run: &Run| {
            let is_its = |entry: &&Value| {
                entry["action"] == "call.allowed" && entry["detail"]["arguments"] == run.arguments
            };
            entries.iter().find(|entry| entry["seq"] == run.recorded).filter(is_its)
        };
        let grants: Vec<_> = runs
            .iter()
            .filter(|run| run.needs_grant)
            .filter_map(|run| Some((run, permit_of(run)?["detail"]["approval"].as_str())))
            .collect();
        let hashes =
            std::iter::once("0".repeat(64)).chain(lines.iter().map(|line| hex::encode(Sha256::digest(line))));
        let verified = crate::audit::AuditLog::of(&self.home).verify(None, &mut |_, _| {}).unwrap();

        let holds = [
            (
                Invariant::RecordedPermit,
                runs.iter().all(|run| permit_of(run).is_some())
                    && are_distinct(runs.iter().map(|run| run.recorded)),
            ),
            (
                Invariant::OneRunPerGrant,
                grants.iter().all(|(_, token)| granted.contains_key(token))
                    && are_distinct(grants.iter().map(|(_, token)| token)),
            ),
            (
                Invariant::GrantInTime,
                granted
                    .iter()
                    .all(|(token, at)| asked.get(token).is_some_and(|asked| *at < *asked + LIFETIME))
                    && grants
                        .iter()
                        .all(|(run, token)| granted.get(token).is_none_or(|at| run.at < *at + LIFETIME)),
            ),
            (Invariant::OneHolder, has_one_holder(&tenures, &runs)),
            (
                Invariant::OneChain,
                verified.is_ok()
                    && verified.breaks.is_empty()
                    && entries
                        .iter()
                        .zip(hashes)
                        .zip(1..)
                        .all(|((entry, hash), seq)| entry["seq"] == seq && entry["prev_hash"] == hash),
            ),
        ];
        holds.into_iter().filter(|(_, holds)| !holds).map(|(invariant, _)| invariant).collect()
    }
}

fn are_distinct<T: Eq + std::hash::Hash>(mut items: impl Iterator<Item = T>) -> bool {
    let mut seen = HashSet::new();
    items.all(|item| seen.insert(item))
}

/// No task is given out while another holds it, and nothing runs under a lease that is over.
fn has_one_holder(tenures: &[Tenure], runs: &[Run]) -> bool {
    let overlaps = |(at, earlier): (usize, &Tenure)| {
        tenures[at + 1..].iter().any(|later| later.task == earlier.task && later.from < earlier.until)
    };
    let is_stale = |run: &Run| {
        tenures.iter().any(|tenure| run.lease.as_ref() == Some(&tenure.lease) && run.at > tenure.at_most)
    };
    !tenures.iter().enumerate().any(overlaps) && !runs.iter().any(is_stale)
}
