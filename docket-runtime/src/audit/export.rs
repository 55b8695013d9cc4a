//! Logs that are files: reading their lines, and verifying them.

use std::io::{self, BufRead, Read};
use std::ops::ControlFlow;
use std::path::Path;

use super::chain::Chain;
use super::entry::hash_of;
use super::head::{Head, Link};
use super::original::PythonLog;
use super::{AuditLog, Fault, Progress, Verification};
use crate::base::error::{Error, Result};

/// Far above any real entry; it keeps a file that is no log from filling memory.
const LONGEST_LINE: u64 = 16 << 20;

/// A byte order mark, blank lines and line endings are no part of any entry.
pub(super) fn each_line(
    mut file: impl BufRead,
    visit: &mut dyn FnMut(&[u8]) -> ControlFlow<()>,
) -> io::Result<ControlFlow<()>> {
    let mut line = Vec::new();
    while file.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        let entry = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if !entry.is_empty() && visit(entry).is_break() {
            return Ok(ControlFlow::Break(()));
        }
        line.clear();
    }
    Ok(ControlFlow::Continue(()))
}

/// Reads an export, and fails at the first entry that is not linked to the one before.
pub(crate) fn each_exported(path: &Path, visit: &mut dyn FnMut(&[u8]) -> ControlFlow<()>) -> Result<()> {
    let (mut chain, mut fault) = (Chain::default(), None);
    let mut follow = |entry: &[u8]| {
        fault = match chain.last.seq {
            0 if PythonLog::wrote(entry) => {
                Some("it is the original docket's log, which does not record calls".to_owned())
            }
            _ => chain.push(entry).err().map(|fault| fault.reason),
        };
        if fault.is_some() { ControlFlow::Break(()) } else { visit(entry) }
    };
    _ = std::fs::File::open(path)
        .and_then(|file| each_line(io::BufReader::new(file), &mut follow))
        .map_err(Error::io("read", path))?;
    fault.or_else(|| (chain.last.seq == 0).then(|| "it holds no entries".into())).map_or(Ok(()), |why| {
        Err(Error::Setup(format!(
            "{} cannot be used: {why}; give the unchanged output of `docket audit export`, without --csv",
            path.display()
        )))
    })
}

impl AuditLog {
    /// Checks an export's links and `anchor`. If it is an export of this log, its end is compared with the store too.
    /// It also reads a log of the original Python docket.
    pub fn verify_export(
        &self,
        export: impl BufRead,
        anchor: Option<&Head>,
        progress: Progress,
    ) -> Result<Verification> {
        self.verify_lines(export, None, anchor, progress)
    }

    /// Like [`Self::verify_export`]. For the original docket's log, it also reads `audit.log.1` and `audit.head` beside it.
    pub fn verify_file(
        &self,
        path: &Path,
        anchor: Option<&Head>,
        progress: Progress,
    ) -> Result<Verification> {
        let file = std::fs::File::open(path).map_err(Error::io("read", path))?;
        self.verify_lines(io::BufReader::with_capacity(256 << 10, file), Some(path), anchor, progress)
    }

    fn verify_lines(
        &self,
        lines: impl BufRead,
        path: Option<&Path>,
        anchor: Option<&Head>,
        progress: Progress,
    ) -> Result<Verification> {
        let (mut chain, mut original) = (Chain::new(anchor), None);
        let (mut read, mut first, mut linked) = (0, None, Ok(()));
        let mut follow = |entry: &[u8]| {
            if read == 0 && PythonLog::wrote(entry) {
                original = Some(PythonLog::at(path));
            }
            read += entry.len() as u64 + 1;
            linked = original.as_mut().map_or_else(|| chain.push(entry), |original| original.push(entry));
            if linked.is_err() && first.is_none() && str::from_utf8(entry).is_err() {
                linked = Err(Fault::at(1, "the file is not UTF-8 text; save it as UTF-8, or unpack it"));
            }
            first.get_or_insert(chain.last);
            if chain.last.seq.is_multiple_of(4096) {
                progress(read, None);
            }
            if linked.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        _ = each_line(lines, &mut follow)
            .map_err(Error::io("read", path.unwrap_or("the export".as_ref())))?;
        match (original, anchor) {
            (Some(_), Some(_)) => {
                return Err(Error::Setup(
                    "this is a log of the original docket, which has no anchors; leave the anchor out".into(),
                ));
            }
            (Some(original), None) => return Ok(original.finish(linked)),
            (None, _) => {}
        }
        let linked = linked.and_then(|()| {
            if read == 0 { Err(Fault::at(1, "the file holds no entries")) } else { chain.finish() }
        });
        let last = chain.last;
        let mut found =
            Verification { entries: last.seq, fault: linked.err(), breaks: chain.breaks, notes: Vec::new() };
        if found.is_ok() && anchor.is_none_or(|anchor| anchor.seq() != last.seq) {
            self.compare_end(first.unwrap_or_default(), last, anchor, &mut found, progress);
        }
        Ok(found)
    }

    fn compare_end(
        &self,
        first: Link,
        last: Link,
        anchor: Option<&Head>,
        found: &mut Verification,
        progress: Progress,
    ) {
        let ours = self.with_store(|opened| {
            let link = |seq| {
                Ok::<_, Error>(
                    self.entry(opened.store, seq)?.map(|entry| Link { seq, hash: hash_of(&entry) }),
                )
            };
            let is_same_log = link(1)? == Some(first);
            Ok((link(last.seq)?.filter(|_| is_same_log), opened.store.last_seq()?))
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
    }
}
