//! Follows the chain of hashes, one entry at a time, in constant memory.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::entry::{Entry, hash_of};
use super::head::{Head, Link};
use super::ledger::Ledger;
use super::{Break, Fault};

const MOST_BREAKS_LISTED: usize = 1000;

#[derive(Default)]
pub(super) struct Chain {
    pub(super) last: Link,
    pub(super) breaks: Vec<Break>,
    pub(super) ledger: Ledger,
    /// The names of the hosts that share the store, by their keys.
    pub(super) hosts: BTreeMap<String, String>,
    anchor: Option<Link>,
}

#[derive(Deserialize)]
struct Linkage {
    seq: u64,
    prev_hash: String,
}

impl Chain {
    pub(super) fn new(anchor: Option<&Head>) -> Self {
        Self { anchor: anchor.map(Head::link), ..Self::default() }
    }

    pub(super) fn push(&mut self, entry: &[u8]) -> Result<(), Fault> {
        let seq = self.last.seq + 1;
        let mut expected = [0; 64];
        let _ = hex::encode_to_slice(self.last.hash, &mut expected);
        match split_frame(entry) {
            Some((found, middle, prev_hash)) if found == seq && prev_hash == expected => {
                self.note(middle, entry)
            }
            _ => self.check_slowly(entry, seq, &expected)?,
        }
        self.last = Link { seq, hash: hash_of(entry) };
        match self.anchor {
            Some(anchor) if anchor.seq == seq && anchor != self.last => {
                Err(Fault::differs(seq, "the anchor"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn finish(&self) -> Result<(), Fault> {
        match self.anchor {
            Some(anchor) if anchor.seq > self.last.seq => {
                Err(Fault::cut(self.last.seq, anchor.seq, "the anchor"))
            }
            _ => Ok(()),
        }
    }

    fn check_slowly(&self, entry: &[u8], seq: u64, expected: &[u8]) -> Result<(), Fault> {
        let found: Linkage = serde_json::from_slice(entry)
            .map_err(|_| Fault::at(seq, format!("entry {seq} is not a well-formed entry")))?;
        if found.seq != seq {
            return Err(Fault::at(
                seq,
                format!("entry {seq} is missing or out of place: entry {} stands there", found.seq),
            ));
        }
        match (found.prev_hash.as_bytes() == expected, self.last.seq) {
            (true, _) => Ok(()),
            (false, 0) => Err(Fault::at(1, "entry 1 does not start a chain")),
            (false, before) => Err(Fault::at(
                before,
                format!("entry {before} was changed, or else the hash of it in entry {seq} was"),
            )),
        }
    }

    /// Reads the few entries whose content matters to a verification.
    fn note(&mut self, middle: &[u8], entry: &[u8]) {
        const BEFORE_ACTOR: usize = r#""ts":"2026-01-05T10:00:00.000Z","actor":""#.len();
        // Inside the actor's name, a quote would be escaped.
        const BEFORE_ACTION: &[u8] = br#","action":""#;
        let rest = middle.get(BEFORE_ACTOR..).unwrap_or_default();
        let action =
            memchr::memchr_iter(b',', rest).find_map(|comma| rest[comma..].strip_prefix(BEFORE_ACTION));
        match action.and_then(|action| action.split(|byte| *byte == b'.').next()) {
            Some(b"task" | b"family" | b"signal") => self.ledger.push(entry),
            Some(part @ (b"log" | b"host")) => {
                let Ok(Entry { seq, ts, action, detail, .. }) = serde_json::from_slice::<Entry>(entry) else {
                    return;
                };
                let text = |field: &str| detail[field].as_str().unwrap_or_default().to_owned();
                if part == b"host" {
                    self.hosts.insert(text("key"), text("name"));
                } else if self.breaks.len() < MOST_BREAKS_LISTED {
                    self.breaks.push(Break { seq, ts, action, reason: text("reason") });
                }
            }
            _ => {}
        }
    }
}

/// The number, the middle and the `prev_hash` of an entry in the form that docket writes. The hash
/// vouches for the middle, so it need not be parsed.
fn split_frame(entry: &[u8]) -> Option<(u64, &[u8], &[u8])> {
    let inner = entry.strip_prefix(br#"{"seq":"#)?.strip_suffix(br#""}"#)?;
    let (start, prev_hash) = inner.split_at_checked(inner.len().checked_sub(64)?)?;
    let start = start.strip_suffix(br#","prev_hash":""#)?;
    let comma = start.iter().position(|byte| *byte == b',')?;
    Some((str::from_utf8(&start[..comma]).ok()?.parse().ok()?, &start[comma + 1..], prev_hash))
}
