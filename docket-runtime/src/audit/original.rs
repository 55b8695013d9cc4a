//! Verifies a log of the original Python docket, whose hashes are of each entry as Python would write it again.

use std::fmt::Write;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::entry::hash_of;
use super::head::{Head, Link};
use super::{Fault, Verification, each_line};
use crate::base::json::{self, Sorted};

#[derive(Default)]
pub(super) struct PythonLog {
    path: Option<PathBuf>,
    /// What `audit.head` says.
    head: Option<Link>,
    has_broken_head: bool,
    last: Option<Link>,
    entries: u64,
    unchained: u64,
    notes: Vec<String>,
}

impl PythonLog {
    pub(super) fn wrote(entry: &[u8]) -> bool {
        serde_json::from_slice::<Value>(entry)
            .is_ok_and(|entry| entry.get("actor").is_none() && entry.get("user").is_some())
    }

    pub(super) fn at(path: Option<&Path>) -> Self {
        let beside = path
            .filter(|path| path.ends_with("audit.log"))
            .and_then(|log| std::fs::read_to_string(log.with_file_name("audit.head")).ok());
        // This docket's own file has the same name.
        let head = beside
            .filter(|text| Head::parse(text).is_err())
            .map(|text| serde_json::from_str(text.trim_start_matches('\u{feff}')).ok());
        Self {
            path: path.map(Path::to_owned),
            head: head.flatten(),
            has_broken_head: head == Some(None),
            ..Self::default()
        }
    }

    pub(super) fn push(&mut self, line: &[u8]) -> Result<(), Fault> {
        let next = self.last.map_or(1, |last| last.seq + 1);
        let entry = str::from_utf8(line)
            .ok()
            .and_then(|text| json::parse(text, json::DEEPEST).ok())
            .filter(Value::is_object);
        let entry =
            entry.ok_or_else(|| Fault::at(next, format!("entry {next} is not a well-formed entry")))?;
        let Some((seq, prev_hash)) =
            entry["seq"].as_u64().zip(entry["prev_hash"].as_str()).filter(|(seq, _)| *seq > 0)
        else {
            self.unchained += 1;
            let is_early = self.last.is_none() && entry.get("seq").or(entry.get("prev_hash")).is_none();
            return is_early.then_some(()).ok_or_else(|| {
                Fault::at(next, format!("a line without a link stands where entry {next} should"))
            });
        };
        let before = match self.last {
            Some(last) => last,
            None if seq == 1 => Link::default(),
            None => self.before(seq, prev_hash)?,
        };
        if seq != before.seq + 1 {
            return Err(Fault::misplaced(before.seq + 1, seq));
        }
        if prev_hash != hex::encode(before.hash) {
            return Err(Fault::unlinked(seq));
        }
        let last = *self.last.insert(Link { seq, hash: hash_of(as_python_writes(&entry).as_bytes()) });
        self.entries += 1;
        self.head
            .filter(|head| head.seq == seq && *head != last)
            .map_or(Ok(()), |_| Err(Fault::differs(seq, "audit.head")))
    }

    /// The entry before a file that starts in the middle. The original keeps one older file, with `.1` added to its name.
    fn before(&mut self, seq: u64, prev_hash: &str) -> Result<Link, Fault> {
        let missing = || {
            Fault::at(
                1,
                format!(
                    "it starts at entry {seq}, and the file with the entries before it (audit.log.1) is not beside it"
                ),
            )
        };
        let path = self.path.as_ref().ok_or_else(missing)?;
        if path.extension().is_some_and(|ending| ending == "1") {
            self.notes.push(format!("the first {} entries were rotated away", seq - 1));
            return Ok(Link { seq: seq - 1, hash: hex::decode_to_array(prev_hash).unwrap_or_default() });
        }
        let path = path.with_added_extension("1");
        let (mut older, mut linked) = (Self::at(Some(&path)), Ok(()));
        let file = std::io::BufReader::new(std::fs::File::open(&path).map_err(|_| missing())?);
        let mut follow = |line: &[u8]| {
            linked = older.push(line);
            if linked.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        _ = each_line(file, &mut follow).map_err(|_| missing())?;
        (self.entries, self.unchained, self.notes) =
            (older.entries, self.unchained + older.unchained, older.notes);
        linked.and(older.last.ok_or_else(missing))
    }

    pub(super) fn finish(mut self, linked: Result<(), Fault>) -> Verification {
        let ending = match (self.last, self.head) {
            (None, _) => Err(Fault::general(
                "its lines are from before the original docket had a chain, so nothing can be proved",
            )),
            (Some(last), Some(head)) if head.seq > last.seq => {
                Err(Fault::cut(last.seq, head.seq, "audit.head"))
            }
            _ if self.has_broken_head => {
                Err(Fault::general("the audit.head beside it cannot be read; restore it, or move it away"))
            }
            _ => Ok(()),
        };
        let end = if self.head.is_some() {
            "a rewritten chain"
        } else {
            "a cut or edited end, or a rewritten chain"
        };
        self.notes.push(format!(
            "this is the original docket's format, which has no signature, so {end} would not show"
        ));
        self.notes.extend(
            (self.unchained > 0)
                .then(|| format!("lines in no chain, which were not checked: {}", self.unchained)),
        );
        Verification {
            entries: self.entries,
            fault: linked.and(ending).err(),
            breaks: Vec::new(),
            notes: self.notes,
        }
    }
}

/// `json.dumps(entry, sort_keys=True, separators=(",", ":"))`
fn as_python_writes(entry: &Value) -> String {
    let mut ascii = String::new();
    for unit in serde_json::to_string(&Sorted(entry)).unwrap_or_default().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte.into()),
            _ => _ = write!(ascii, "\\u{unit:04x}"),
        }
    }
    ascii
}
