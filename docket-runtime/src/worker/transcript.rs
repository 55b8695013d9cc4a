//! Keeps what each run printed, and the report of its calls, in the home.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::attempt::Attempt;
use crate::audit::AuditLog;
use crate::base::error::{Error, Result};
use crate::base::home::{Home, write_whole};
use crate::board::{TaskId, TaskRun};
use crate::review::{Runs, Wanted};

/// Of a longer output, this much of the start and of the end is kept.
const START_BYTES: usize = 256 << 10;
const END_BYTES: usize = 768 << 10;
/// Kept beyond each cut until the text is masked, so that no secret is cut in two.
const MARGIN: usize = 32 << 10;
const LARGEST_REPORT: usize = 256 << 10;
/// Beyond either, the oldest transcripts are removed.
const MOST_BYTES_IN_ALL: u64 = 256 << 20;
const MOST_FILES: usize = 5000;
const SAVED_EVERY: Duration = Duration::from_secs(15);

/// What one run of a task left to read. Secrets in it are masked, but its text is an agent's, so escape it before showing it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transcript {
    /// The task.
    pub task: TaskId,
    /// The run's number.
    pub run: u32,
    /// The prompt, what the agent printed, and the end of what a failed setup or check printed.
    pub text: String,
    /// How many bytes were left out of the middle.
    pub omitted_bytes: usize,
    /// The attempt's calls, as `docket report --json` gives them. `None` if it made none, or a server keeps the log.
    pub report: Option<Value>,
}

/// The guard keeps agents out of all of `work`.
fn folder(home: &Home) -> PathBuf {
    home.path().join("work/transcripts")
}

/// The time keeps apart the runs of two boards, whose tasks have the same ids.
fn file(home: &Home, task: TaskId, run: &TaskRun) -> PathBuf {
    folder(home).join(format!("{:014}.{task}.{}.json", run.started_at.as_millisecond(), run.number))
}

impl Transcript {
    /// `None` unless a worker with this home made the run, and it is recent enough to be kept.
    pub fn read(home: &Home, task: TaskId, run: &TaskRun) -> Result<Option<Self>> {
        let file = file(home, task, run);
        match std::fs::read(&file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            read => Ok(Some(serde_json::from_slice(&read.map_err(Error::io("read", &file))?)?)),
        }
    }
}

/// The start and the end of a run's output, not yet masked.
#[derive(Default, Clone)]
pub(super) struct Recording {
    start: Vec<u8>,
    end: VecDeque<u8>,
    length: usize,
}

impl Recording {
    pub(super) fn push(&mut self, text: &str) {
        let (early, late) = text.as_bytes().split_at(text.len().min(START_BYTES + MARGIN - self.start.len()));
        self.start.extend(early);
        self.end.extend(late);
        self.end.drain(..self.end.len().saturating_sub(END_BYTES + MARGIN));
        self.length += text.len();
    }

    pub(super) fn section(&mut self, title: &str, text: &str) {
        self.push(&format!("--- {title}\n{text}\n"));
    }

    /// The masked text, and how many bytes are left out.
    fn masked(mut self, mask: impl Fn(&[u8]) -> String) -> (String, usize) {
        if self.length == self.start.len() + self.end.len() {
            self.start.extend(self.end);
            return (mask(&self.start), 0);
        }
        let (start, end) = (mask(&self.start), mask(self.end.make_contiguous()));
        let start = &start[..start.floor_char_boundary(start.len().saturating_sub(MARGIN))];
        let (end, omitted) = (&end[end.ceil_char_boundary(MARGIN)..], self.length - START_BYTES - END_BYTES);
        (format!("{start}\n--- {omitted} bytes are left out\n{end}"), omitted)
    }
}

fn remove_oldest(folder: &Path) -> std::io::Result<()> {
    let sized = |entry: std::fs::DirEntry| Some((entry.path(), entry.metadata().ok()?.len()));
    let mut files: Vec<_> = std::fs::read_dir(folder)?.flatten().filter_map(sized).collect();
    files.retain(|(path, _)| path.extension().is_some_and(|ending| ending == "json"));
    files.sort();
    let mut total = 0;
    for (newer, (path, size)) in files.iter().rev().enumerate() {
        total += size;
        if total > MOST_BYTES_IN_ALL || newer >= MOST_FILES {
            // Another worker may have removed it first.
            let _ = std::fs::remove_file(path);
        }
    }
    Ok(())
}

impl Attempt {
    /// Never returns. It lets a person read a run that is going on, or whose worker was killed.
    pub(super) async fn keep_transcript_saved<T>(&self) -> T {
        let mut saved = 0;
        loop {
            tokio::time::sleep(SAVED_EVERY).await;
            let length = self.recording.lock().length;
            if std::mem::replace(&mut saved, length) != length {
                let _ = self.off_thread(|attempt| attempt.save_transcript(false)).await;
            }
        }
    }

    /// Call it where it may block.
    pub(super) fn save_transcript(&self, has_ended: bool) -> Result<()> {
        // One at a time, so that an earlier state never replaces the last.
        let _saving = self.saving.lock();
        let recording = self.recording.lock().clone();
        if recording.length == 0 {
            return Ok(());
        }
        let (home, board) = (&self.worker.options.home, self.worker.checkpoint.board());
        let mask = |bytes: &[u8]| {
            board.core.redactor.text(&self.redactor.text(&String::from_utf8_lossy(bytes))).to_string()
        };
        let (text, omitted_bytes) = recording.masked(mask);
        let report =
            (has_ended && self.worker.options.server.is_none()).then(|| self.calls_report()).flatten();
        let transcript = Transcript { task: self.task.id, run: self.run.number, text, omitted_bytes, report };
        write_whole(&file(home, self.task.id, &self.run), &serde_json::to_vec(&transcript)?)?;
        remove_oldest(&folder(home)).map_err(Error::io("list", &folder(home)))
    }

    fn calls_report(&self) -> Option<Value> {
        let (runs, name) = (Runs::of(AuditLog::of(&self.worker.options.home)), self.run_name());
        let wanted =
            Wanted { name: Some(name.clone()), folder: self.folder.clone(), only_here: true, owner: None };
        let run = runs.find(&wanted).ok()?.ok().filter(|run| run.name == name)?;
        let mut report = serde_json::to_value(runs.report(&run).ok()?).ok()?;
        // Its counts stay whole while its lists are shortened.
        while report.to_string().len() > LARGEST_REPORT {
            let lists = report.as_object_mut()?.values_mut().filter_map(Value::as_array_mut);
            let longest = lists.max_by_key(|list| list.len()).filter(|list| !list.is_empty())?;
            longest.truncate(longest.len() / 2);
            report["is_shortened"] = true.into();
        }
        Some(report)
    }
}
