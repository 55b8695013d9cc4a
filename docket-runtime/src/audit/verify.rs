//! Proves that a log, or an export of it, is whole.

use std::ops::ControlFlow;

use jiff::Timestamp;
use serde::Serialize;

use super::chain::Chain;
use super::head::{Head, Link};
use super::log::OpenLog;
use super::{Archive, AuditLog, tail};
use crate::base::error::{Error, Result};
use crate::store::{Direction, Store};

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
#[derive(Debug, Clone, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Fault {
    /// The first entry that cannot be vouched for, if the fault has a place.
    pub seq: Option<u64>,
    /// What is wrong.
    pub reason: String,
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Tampered(fault.reason)
    }
}

impl Fault {
    pub(super) fn at(seq: u64, reason: impl Into<String>) -> Self {
        Self { seq: Some(seq), reason: reason.into() }
    }

    pub(super) fn general(reason: impl Into<String>) -> Self {
        Self { seq: None, reason: reason.into() }
    }

    pub(super) fn misplaced(seq: u64, found: u64) -> Self {
        Self::at(seq, format!("entry {seq} is missing or out of place: entry {found} stands there"))
    }

    pub(super) fn unlinked(seq: u64) -> Self {
        match seq - 1 {
            0 => Self::at(1, "entry 1 does not start a chain"),
            before => Self::at(
                before,
                format!("entry {before} was changed, or else the hash of it in entry {seq} was"),
            ),
        }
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
#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Break {
    /// The entry's number.
    pub seq: u64,
    /// When the loss was recorded.
    #[serde(serialize_with = "crate::base::clock::serialize_time")]
    #[schemars(with = "String")]
    pub ts: Timestamp,
    /// `log.break` or `log.power_cut`.
    pub action: String,
    /// What was found.
    pub reason: String,
    /// What the person who recovered the log said of it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
}

impl AuditLog {
    /// Checks every link from the first archive on, the signed head, its outside copy, `anchor`, and that the
    /// board is what the log adds up to. Writers may run meanwhile.
    pub fn verify(&self, anchor: Option<&Head>, progress: Progress) -> Result<Verification> {
        self.verify_from(true, anchor, progress)
    }

    /// Like [`Self::verify`], for a machine that does not have the archives: it starts from the last one's seal.
    pub fn verify_live(&self, anchor: Option<&Head>, progress: Progress) -> Result<Verification> {
        self.verify_from(false, anchor, progress)
    }

    /// Checks as much as this machine has, and notes each archive that it lacks. A fault is an error.
    pub(crate) fn require_whole(&self) -> Result<Verification> {
        let archives = self.with_store(|OpenLog { store, .. }| Archive::all(store))?.unwrap_or_default();
        let placed = || archives.iter().zip(self.home().into_iter().cycle());
        let missing: Vec<_> = placed()
            .filter(|(archive, home)| !archive.path(home).exists())
            .map(|(archive, _)| archive)
            .collect();
        let mut found = self.verify_from(missing.is_empty(), None, &mut |_, _| {})?;
        let starts = std::iter::once(Link::default()).chain(archives.iter().map(|archive| archive.last));
        for ((archive, home), before) in placed().zip(starts).filter(|_| !missing.is_empty()) {
            missing.contains(&archive).then_some(()).map_or_else(|| archive.check(home, before), Ok)?;
        }
        found.notes = missing
            .iter()
            .map(|archive| {
                format!("the archive of entries {} to {} is missing", archive.first, archive.last.seq)
            })
            .collect();
        found.fault.take().map_or(Ok(found), |fault| Err(fault.into()))
    }

    fn verify_from(
        &self,
        the_start: bool,
        anchor: Option<&Head>,
        progress: Progress,
    ) -> Result<Verification> {
        let (mut chain, mut notes) = (Chain::new(anchor), Vec::new());
        let checked = self.with_store(|opened| {
            let archives = Archive::all(opened.store)?;
            let skipped = archives.last().filter(|_| !the_start).map(|archive| archive.last);
            chain.last = skipped.unwrap_or_default();
            if anchor.zip(skipped).is_some_and(|(anchor, seal)| anchor.seq() <= seal.seq && anchor.link() != seal) {
                return Err(Error::Setup("the anchor's entry is in an archive; verify with the archives".into()));
            }
            // A writer cannot check a copy of the head that lags into the archives.
            let archived = |link: &Link| archives.last().is_some_and(|archive| link.seq <= archive.last.seq);
            if let Some(link) = opened.copy.map(Head::link).filter(archived) {
                chain.expect(link, "audit.head");
            }
            let total = opened.store.last_seq()?;
            let linked = self.follow(&mut chain, if the_start { &archives } else { &[] }, opened.store, &mut |seq| progress(seq, Some(total)))?;
            if linked.is_err() {
                return Ok(linked);
            }
            let relied_on = &archives[if the_start { 0 } else { archives.len().saturating_sub(1) }..];
            if let Some(archive) = relied_on.iter().find(|archive| !chain.seals.contains(archive)) {
                return Ok(Err(Fault::general(format!("no entry says that entries {} to {} were archived as the store has it", archive.first, archive.last.seq))));
            }
            if let Some(seal) = skipped {
                notes.push(format!("the first {} entries are in archives; they, and so the board and the other hosts, were not checked", seal.seq));
            }
            check_end(&mut chain, opened, skipped.is_none(), &mut notes)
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

    fn follow(
        &self,
        chain: &mut Chain,
        archives: &[Archive],
        store: &Store,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Result<(), Fault>> {
        for (archive, home) in archives.iter().zip(self.home().into_iter().cycle()) {
            if let Err(fault) = archive.follow(home, chain) {
                return Ok(Err(fault));
            }
            progress(chain.last.seq);
        }
        chain.ledger.start_timelines_after(chain.last.seq);
        let mut linked = Ok(());
        store.each_entry(Direction::OldestFirst, |row, entry| {
            linked = chain.push(entry);
            let seq = chain.last.seq;
            if linked.is_ok() && row != seq.cast_signed() {
                linked = Err(Fault::at(seq, format!("entry {seq} is stored under the number {row}")));
            }
            if seq.is_multiple_of(4096) {
                progress(seq);
            }
            if linked.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(linked)
    }
}

fn check_end(
    chain: &mut Chain,
    OpenLog { store, keys, copy }: OpenLog,
    is_whole: bool,
    notes: &mut Vec<String>,
) -> Result<Result<(), Fault>> {
    let tail = match tail::check(store, &keys.signing, copy)? {
        Ok(tail) => tail,
        Err(fault) => return Ok(Err(fault)),
    };
    let lost = tail.lost_up_to.map(|reached| reached - tail.last.seq);
    notes.extend(lost.map(|lost| {
        format!("a power cut lost {lost} unsynced entries at the end; the next write records that")
    }));
    if !is_whole {
        return Ok(Ok(()));
    }
    if tail.head.is_some_and(|head| !head.is_by(&keys.signing) && !chain.hosts.contains_key(&head.key())) {
        return Ok(Err(Fault::general("the head was signed by a host that never joined")));
    }
    let others = chain.hosts.iter().filter(|(key, _)| **key != keys.public());
    notes.extend(others.map(|(key, name)| {
        format!(
            "the host {} also signs this log, with the key {key:.16}…",
            crate::rules::render::visible(name)
        )
    }));
    chain.ledger.compare(store)
}
