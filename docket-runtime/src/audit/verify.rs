//! Proves that a log, or an export of it, is whole.

use std::io::{BufRead, Read};
use std::ops::ControlFlow;

use jiff::Timestamp;
use serde::Serialize;

use super::chain::Chain;
use super::head::Head;
use super::log::Opened;
use super::{AuditLog, tail};
use crate::error::{Error, Result};
use crate::store::Direction;

/// Far above any real entry; it keeps a file that is no log from filling memory.
const LONGEST_LINE: u64 = 16 << 20;

/// Told how much is done, and of how much if that is known: entries of a store, bytes of a file.
pub type Progress<'a> = &'a mut dyn FnMut(u64, Option<u64>);

/// What verification found.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// How many entries were followed.
    pub entries: u64,
    /// The first fault, if the log is not whole.
    pub fault: Option<Fault>,
    /// The breaks and power cuts that the log itself records.
    pub breaks: Vec<Break>,
    /// What this check could not show, or noticed on the way.
    pub notes: Vec<String>,
}

impl Verification {
    /// Whether the log is whole.
    pub fn is_ok(&self) -> bool {
        self.fault.is_none()
    }
}

/// A sign of tampering or damage.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Fault {
    /// The first entry that cannot be vouched for, if the fault has a place.
    pub seq: Option<u64>,
    /// What is wrong.
    pub reason: String,
}

impl Fault {
    pub(super) fn at(seq: u64, reason: impl Into<String>) -> Self {
        Self { seq: Some(seq), reason: reason.into() }
    }

    pub(super) fn general(reason: impl Into<String>) -> Self {
        Self { seq: None, reason: reason.into() }
    }

    pub(super) fn cut(last: u64, signed: u64, witness: &str) -> Self {
        Self::at(
            last + 1,
            format!(
                "entry {} is missing: the log ends at {last}, but {witness} shows that it reached {signed}",
                last + 1
            ),
        )
    }

    pub(super) fn differs(seq: u64, witness: &str) -> Self {
        Self::at(
            seq,
            format!(
                "entry {seq} does not match {witness}: it was changed, or the chain before it was rewritten"
            ),
        )
    }
}

/// An entry that says that history was lost.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Break {
    /// The entry's number.
    pub seq: u64,
    /// When the loss was recorded.
    #[serde(serialize_with = "crate::clock::serialize_time")]
    pub ts: Timestamp,
    /// `log.break` or `log.power_cut`.
    pub action: String,
    /// What was found.
    pub reason: String,
}

impl AuditLog {
    /// Checks every link, the signed head, its outside copy, `anchor`, and that the board is what the log adds up to. Writers may run meanwhile.
    pub fn verify(&self, anchor: Option<&Head>, progress: Progress) -> Result<Verification> {
        let mut chain = Chain::new(anchor);
        let mut notes = Vec::new();
        let checked = self.with_store(|Opened { store, keys, copy }| {
            let total = store.last_seq()?;
            let mut linked = Ok(());
            store.each_entry(Direction::OldestFirst, |row, entry| {
                linked = chain.push(entry);
                let seq = chain.last.seq;
                if linked.is_ok() && row != seq.cast_signed() {
                    linked = Err(Fault::at(seq, format!("entry {seq} is stored under the number {row}")));
                }
                if seq.is_multiple_of(4096) {
                    progress(seq, Some(total));
                }
                if linked.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            if linked.is_err() {
                return Ok(linked);
            }
            let tail = match tail::check(store, &keys.signing, copy)? {
                Ok(tail) => tail,
                Err(fault) => return Ok(Err(fault)),
            };
            if tail
                .head
                .is_some_and(|head| !head.is_by(&keys.signing) && !chain.hosts.contains_key(&head.key()))
            {
                return Ok(Err(Fault::general("the head was signed by a host that never joined")));
            }
            let lost = tail.lost_up_to.map(|reached| reached - tail.last.seq);
            notes.extend(lost.map(|lost| {
                format!("a power cut lost {lost} unsynced entries at the end; the next write records that")
            }));
            let others = chain.hosts.iter().filter(|(key, _)| **key != keys.public());
            notes.extend(others.map(|(key, name)| {
                format!("the host {} also signs this log, with the key {key:.16}…", crate::visible(name))
            }));
            chain.ledger.compare(store)
        });
        if matches!(checked, Ok(None)) {
            notes.push("this home has no log at all; if it had one, only --anchor can show that".into());
        }
        let fault = match checked {
            Ok(checked) => checked.unwrap_or(Ok(())).and_then(|()| chain.finish()).err(),
            Err(Error::Tampered(reason)) => Some(Fault::general(reason)),
            Err(damaged @ Error::Damaged(_)) => Some(Fault::general(damaged.to_string())),
            Err(other) => return Err(other),
        };
        Ok(Verification { entries: chain.last.seq, fault, breaks: chain.breaks, notes })
    }

    /// Checks an export's links and `anchor`. If it is an export of this log, its end is compared with the store too.
    pub fn verify_export(
        &self,
        mut export: impl BufRead,
        anchor: Option<&Head>,
        progress: Progress,
    ) -> Result<Verification> {
        let mut chain = Chain::new(anchor);
        let (mut line, mut read, mut first) = (Vec::new(), 0, None);
        let linked = loop {
            line.clear();
            match export
                .by_ref()
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut line)
                .map_err(Error::io("read", "the export".as_ref()))?
            {
                0 if chain.last.seq == 0 => break Err(Fault::at(1, "the file holds no entries")),
                0 => break chain.finish(),
                length => read += length as u64,
            }
            // A byte order mark, blank lines and line endings are no part of any entry.
            let entry = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if entry.is_empty() {
                continue;
            }
            if let Err(fault) = chain.push(entry) {
                break Err(fault);
            }
            first.get_or_insert(chain.last);
            if chain.last.seq.is_multiple_of(4096) {
                progress(read, None);
            }
        };
        let last = chain.last;
        let mut found =
            Verification { entries: last.seq, fault: linked.err(), breaks: chain.breaks, notes: Vec::new() };
        if !found.is_ok() || anchor.is_some_and(|anchor| anchor.seq() == last.seq) {
            return Ok(found);
        }
        let ours = self.with_store(|Opened { store, .. }| {
            let same_log = tail::link_at(store, 1)? == first;
            Ok((tail::link_at(store, last.seq)?.filter(|_| same_log), store.last_seq()?))
        });
        match ours {
            Ok(Some((Some(stored), total))) if stored == last => {
                found.notes.extend((total > last.seq).then(|| {
                    format!("the file holds the first {} of this home's {total} entries", last.seq)
                }));
            }
            // The store is the better witness only if it is itself whole.
            Ok(Some((Some(_), _)))
                if self
                    .verify(None, progress)
                    .is_ok_and(|store| store.is_ok() && store.breaks.is_empty()) =>
            {
                found.fault = Some(Fault::differs(last.seq, "this home's log"));
            }
            _ => found.notes.push(match anchor {
                Some(anchor) => format!(
                    "the anchor covers the first {} entries; for the rest, only the links were checked",
                    anchor.seq()
                ),
                None => "only the links were checked; to catch a cut, edited or rewritten end, give --anchor"
                    .into(),
            }),
        }
        Ok(found)
    }
}
