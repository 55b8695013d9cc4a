//! Follows the chain of hashes, one entry at a time, in constant memory.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::entry::{Entry, action_of, hash_of};
use super::head::{Head, Link};
use super::ledger::BoardReplay;
use super::{Break, Fault};

const MOST_BREAKS_LISTED: usize = 1000;

#[derive(Default)]
pub(super) struct Chain {
    pub(super) last: Link,
    pub(super) breaks: Vec<Break>,
    pub(super) ledger: BoardReplay,
    /// The names of the hosts that share the store, by their keys.
    pub(super) hosts: BTreeMap<String, String>,
    /// What each `log.archived` says.
    pub(super) seals: Vec<super::Archive>,
    /// Entries that must be as these witnesses say.
    anchors: Vec<(Link, &'static str)>,
}

#[derive(Deserialize)]
struct Linkage {
    seq: u64,
    prev_hash: String,
}

impl Chain {
    pub(super) fn new(anchor: Option<&Head>) -> Self {
        Self { anchors: anchor.iter().map(|head| (head.link(), "the anchor")).collect(), ..Self::default() }
    }

    pub(super) fn expect(&mut self, link: Link, witness: &'static str) {
        self.anchors.push((link, witness));
    }

    pub(super) fn push(&mut self, entry: &[u8]) -> Result<(), Fault> {
        let seq = self.last.seq + 1;
        let mut expected = [0; 64];
        let _ = hex::encode_to_slice(self.last.hash, &mut expected);
        match split_frame(entry) {
            Some((found, prev_hash)) if found == seq && prev_hash == expected => self.note(entry),
            _ => self.check_slowly(entry, seq, &expected)?,
        }
        self.last = Link { seq, hash: hash_of(entry) };
        let differs = self.anchors.iter().find(|(anchor, _)| anchor.seq == seq && *anchor != self.last);
        differs.map_or(Ok(()), |(_, witness)| Err(Fault::differs(seq, witness)))
    }

    pub(super) fn finish(&self) -> Result<(), Fault> {
        let beyond = self.anchors.iter().find(|(anchor, _)| anchor.seq > self.last.seq);
        beyond.map_or(Ok(()), |(anchor, witness)| Err(Fault::cut(self.last.seq, anchor.seq, witness)))
    }

    fn check_slowly(&self, entry: &[u8], seq: u64, expected: &[u8]) -> Result<(), Fault> {
        let found: Linkage = serde_json::from_slice(entry)
            .map_err(|_| Fault::at(seq, format!("entry {seq} is not a well-formed entry")))?;
        if found.seq != seq {
            return Err(Fault::misplaced(seq, found.seq));
        }
        (found.prev_hash.as_bytes() == expected).then_some(()).ok_or_else(|| Fault::unlinked(seq))
    }

    /// Reads the few entries whose content matters to a verification.
    fn note(&mut self, entry: &[u8]) {
        let part = action_of(entry).and_then(|action| action.split(|byte| *byte == b'.').next());
        self.ledger.push(entry, matches!(part, Some(b"task" | b"family" | b"signal" | b"fleet")));
        let Some(part @ (b"log" | b"host")) = part else { return };
        let Ok(Entry { seq, ts, action, detail, .. }) = serde_json::from_slice::<Entry>(entry) else {
            return;
        };
        let text = |field: &str| detail[field].as_str().unwrap_or_default().to_owned();
        if part == b"host" {
            self.hosts.insert(text("key"), text("name"));
        } else if action == super::archive::ARCHIVED {
            self.seals.extend(super::Archive::deserialize(&detail));
        } else if self.breaks.len() < MOST_BREAKS_LISTED {
            self.breaks.push(Break { seq, ts, action, reason: text("reason"), note: text("note") });
        }
    }
}

/// The number and the `prev_hash` of an entry in the form that docket writes. The hash
/// vouches for the middle, so it need not be parsed.
fn split_frame(entry: &[u8]) -> Option<(u64, &[u8])> {
    let inner = entry.strip_prefix(br#"{"seq":"#)?.strip_suffix(br#""}"#)?;
    let (start, prev_hash) = inner.split_at_checked(inner.len().checked_sub(64)?)?;
    let start = start.strip_suffix(br#","prev_hash":""#)?;
    let comma = start.iter().position(|byte| *byte == b',')?;
    Some((str::from_utf8(&start[..comma]).ok()?.parse().ok()?, prev_hash))
}
