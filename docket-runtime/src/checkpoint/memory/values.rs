//! The values that a run has met: those that it trusts, and where the others came from.
//!
//! Only keyed digests are stored. A run's digests are spread over a fixed number of records, each of a bounded
//! size. So a call reads one small record for each value, and a long result costs few writes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Memory, RunKey};
use crate::base::error::Result;
use crate::base::keys::Keys;
use crate::checkpoint::Caller;
use crate::exec::tool::ToolSpec;
use crate::rules::policy::{
    Claim, Judgement, KnownValues, PolicySet, Sightings, ToolKind, addresses_in, lines_for_another_agent,
};
use crate::store::Store;

const TRUSTED: &str = "trusted value";
const ORIGINS: &str = "value origin";
/// That a run's results held values which are not among its origins.
const GAPS: &str = "value gap";
/// What an agent wrote itself, which must not come back to it as trusted.
const WRITTEN: &str = "written value";

const RECORDS_PER_RUN: u8 = 64;
const DIGESTS_PER_RECORD: usize = 512;
const DIGEST_DIGITS: usize = 24;
const TOOL_NAME_BYTES: usize = 100;

/// Where one value is kept.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Slot {
    kind: &'static str,
    key: String,
    digest: String,
}

/// Digests to store, which are made before the transaction.
#[derive(Debug, Clone, Default)]
pub(crate) struct ValueNotes {
    /// Each with the slot that must be empty, if it is to be stored.
    slots: Vec<(Slot, Option<Slot>)>,
    /// The tool whose result they are from.
    tool: String,
    /// What to store if an origin finds no room.
    gap: Option<Slot>,
}

/// One named run's values, under this host's key.
#[derive(Clone)]
pub(crate) struct RunValues {
    keys: Keys,
    run: String,
}

/// A result, as the model gets it.
pub(crate) struct PassedResult<'a> {
    pub(crate) tool: &'a str,
    pub(crate) content: &'a Value,
    /// What the `post_tool_call` rules made of it.
    pub(crate) judgement: &'a Judgement,
    /// Those of its call, if that succeeded and they are known. Without them it makes nothing trusted.
    pub(crate) arguments: Option<&'a Value>,
}

impl ValueNotes {
    pub(crate) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }
}

impl RunValues {
    /// Names a caller's run among all others. `None` if nothing is kept for it.
    pub(crate) fn name(policies: &PolicySet, caller: &Caller) -> Option<String> {
        policies.asks_for_trust().then(|| RunKey::of(caller).own_key(TRUSTED)).flatten()
    }

    pub(crate) fn named(keys: &Keys, run: String) -> Self {
        Self { keys: keys.clone(), run }
    }

    pub(crate) fn of(keys: &Keys, policies: &PolicySet, caller: &Caller) -> Option<Self> {
        Self::name(policies, caller).map(|run| Self::named(keys, run))
    }

    /// The digest covers the scope, so the store does not show that two runs met the same value.
    fn slot_in(&self, scope: &str, kind: &'static str, value: &[&str]) -> Slot {
        let digest = self.keys.digest(json!([kind, scope, value]).to_string().as_bytes());
        let record = u8::from_str_radix(&digest[DIGEST_DIGITS..][..2], 16).unwrap_or(0) % RECORDS_PER_RUN;
        Slot { kind, key: format!("{scope} {record}"), digest: digest[..DIGEST_DIGITS].to_owned() }
    }

    fn slot(&self, kind: &'static str, value: &str) -> Slot {
        self.slot_in(&self.run, kind, &[value])
    }

    fn trusted(&self, claim: &Claim) -> Slot {
        self.slot_in(&self.run, TRUSTED, &[&claim.kind, &claim.value])
    }

    /// A line that an agent writes may come back in another run, so it is kept for the runs' owner.
    fn written_line(&self, caller: &Caller, line: &str) -> Slot {
        self.slot_in(&crate::base::keys::hashed(&json!(caller.run_owner).to_string()), WRITTEN, &[line])
    }

    /// What is to be kept of a call once it passes.
    pub(crate) fn of_call(
        &self,
        policies: &PolicySet,
        caller: &Caller,
        tool: &ToolSpec,
        arguments: &Value,
    ) -> ValueNotes {
        let (tool, writes) = (tool.name(), tool.tool_kind() != ToolKind::Reads);
        let lines =
            lines_for_another_agent(tool, arguments).into_iter().map(|line| self.written_line(caller, line));
        let addresses =
            if writes && policies.trusts_results() { addresses_in(arguments) } else { BTreeSet::new() };
        let slots = lines.chain(addresses.iter().map(|address| self.slot(WRITTEN, address)));
        ValueNotes { slots: slots.map(|slot| (slot, None)).collect(), ..ValueNotes::default() }
    }

    pub(crate) fn of_result(&self, policies: &PolicySet, result: &PassedResult) -> ValueNotes {
        let claims =
            result.arguments.map(|given| policies.claims_of_result(result.judgement, given, result.content));
        let trusted = claims
            .iter()
            .flatten()
            .map(|claim| (self.trusted(claim), Some(self.slot(WRITTEN, &claim.sighting()))));
        let (sightings, gap) = (Sightings::of(result.content), self.slot(GAPS, ""));
        let seen = sightings.values.iter().map(|value| self.slot(ORIGINS, value));
        let seen = seen.chain(sightings.has_gaps.then(|| gap.clone())).map(|slot| (slot, None));
        let tool = crate::rules::render::visible(result.tool).replace(['\n', '`'], " ");
        ValueNotes {
            slots: trusted.chain(seen).collect(),
            tool: tool[..tool.floor_char_boundary(TOOL_NAME_BYTES)].to_owned(),
            gap: Some(gap),
        }
    }

    /// What a user's message vouches for. Its lines that an agent wrote are left out.
    pub(crate) fn of_message(
        &self,
        store: &Store,
        policies: &PolicySet,
        caller: &Caller,
        message: &str,
    ) -> Result<ValueNotes> {
        let (mut records, mut lines) = (Records::of(store), Vec::new());
        for line in PolicySet::lines_of_message(message) {
            lines.extend(records.get(&self.written_line(caller, line))?.is_none().then_some(line));
        }
        let claims = policies.claims_of_message(lines.into_iter());
        let slots = claims.iter().map(|claim| (self.trusted(claim), None)).collect();
        Ok(ValueNotes { slots, ..ValueNotes::default() })
    }

    pub(crate) fn look_up(&self, store: &Store, claims: BTreeSet<Claim>) -> Result<KnownValues> {
        let (mut records, mut known) = (Records::of(store), KnownValues::of_named_run());
        for claim in claims {
            if records.get(&self.trusted(&claim))?.is_some() {
                known.trusted.insert(claim);
            } else if let Some(tool) = records.get(&self.slot(ORIGINS, &claim.sighting()))? {
                known.origins.insert(claim.sighting(), tool);
            } else {
                known.has_gaps = records.get(&self.slot(GAPS, ""))?.is_some();
            }
        }
        Ok(known)
    }
}

/// Reads each record once. A record is a text: the time of its last change, and then a line for each digest.
struct Records<'a> {
    store: &'a Store,
    read: HashMap<(&'static str, String), Vec<String>>,
}

impl<'a> Records<'a> {
    fn of(store: &'a Store) -> Self {
        Self { store, read: HashMap::new() }
    }

    fn lines(&mut self, slot: &Slot) -> Result<&mut Vec<String>> {
        use std::collections::hash_map::Entry;
        Ok(match self.read.entry((slot.kind, slot.key.clone())) {
            Entry::Occupied(lines) => lines.into_mut(),
            Entry::Vacant(place) => {
                let text: String = self.store.record(slot.kind, &slot.key)?.unwrap_or_default();
                place.insert(text.lines().skip(1).map(str::to_owned).collect())
            }
        })
    }

    /// What follows the digest on its line, if it is there.
    fn get(&mut self, slot: &Slot) -> Result<Option<String>> {
        Ok(self.lines(slot)?.iter().find_map(|line| line.strip_prefix(&slot.digest)).map(str::to_owned))
    }
}

fn stamp(time: Timestamp) -> String {
    format!("{:012}", time.as_second().max(0))
}

impl Memory<'_> {
    pub(crate) fn keep_values(self, notes: &ValueNotes) -> Result<()> {
        let (mut records, mut changed, mut is_full) = (Records::of(self.store), BTreeMap::new(), false);
        for (slot, unless) in &notes.slots {
            let is_barred = unless.as_ref().map(|other| records.get(other)).transpose()?.flatten().is_some();
            if is_barred || records.get(slot)?.is_some() {
                continue;
            }
            let lines = records.lines(slot)?;
            match (slot.kind, lines.len() < DIGESTS_PER_RECORD) {
                (ORIGINS, true) => lines.push([&*slot.digest, &notes.tool].concat()),
                // Without its first sighting, a value would seem to have come from a later result.
                (ORIGINS, false) => is_full = true,
                (_, has_room) => {
                    lines.drain(..usize::from(!has_room));
                    lines.push(slot.digest.clone());
                }
            }
            changed.insert((slot.kind, &slot.key), slot);
        }
        for slot in changed.into_values() {
            let text = format!("{}\n{}", stamp(self.now), records.lines(slot)?.join("\n"));
            self.store.put_record(slot.kind, &slot.key, &text)?;
        }
        let gap = notes.gap.iter().filter(|_| is_full).map(|gap| (gap.clone(), None));
        let gap = ValueNotes { slots: gap.collect(), ..ValueNotes::default() };
        if gap.is_empty() { Ok(()) } else { self.keep_values(&gap) }
    }
}

/// Whether a stored record holds a run's values, and has not changed since then. What an agent wrote is never
/// old, since forgetting it would let more through.
pub(in crate::checkpoint) fn are_old_values(kind: &str, body: &str, since: Timestamp) -> bool {
    [TRUSTED, ORIGINS, GAPS].contains(&kind) && *body.trim_start_matches('"') < *stamp(since)
}
