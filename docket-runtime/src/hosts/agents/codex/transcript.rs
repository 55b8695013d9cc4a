//! Reads the file in which Codex records a session, one JSON object a line.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hosts::hook::event::Event;

/// A turn's settings are at its start, which is usually near the end of the file.
const TAILS: [u64; 4] = [256 << 10, 2 << 20, 16 << 20, 128 << 20];

/// One call's place in a transcript.
#[derive(Serialize, Deserialize)]
pub(super) struct Transcript {
    file: PathBuf,
    /// Where the lines start that Codex wrote after the call, and that have not been read.
    unread: u64,
    turn: String,
    call: String,
}

impl Transcript {
    /// `None` if Codex keeps none, as under `--ephemeral`.
    pub fn of(event: &Event) -> Option<Self> {
        let text = |name: &str| event.raw[name].as_str().map(str::to_owned);
        let file = PathBuf::from(text("transcript_path")?);
        let unread = file.metadata().ok().filter(std::fs::Metadata::is_file)?.len();
        Some(Self { file, unread, turn: text("turn_id")?, call: text("tool_use_id")? })
    }

    /// The settings of the latest turn before the call.
    pub fn settings(&self) -> Option<Value> {
        let is_wanted = |line: &Value| line["type"] == "turn_context";
        TAILS.into_iter().find_map(|length| self.last_item(length, "turn_context", is_wanted))
    }

    /// The call's arguments, of which Codex tells its hooks only the line.
    pub fn arguments(&self) -> Option<Value> {
        let is_wanted = |line: &Value| line["payload"]["call_id"] == self.call;
        serde_json::from_str(self.last_item(TAILS[0], "function_call", is_wanted)?["arguments"].as_str()?)
            .ok()
    }

    /// Searches so many bytes before the call.
    fn last_item(&self, length: u64, kind: &str, is_wanted: impl Fn(&Value) -> bool) -> Option<Value> {
        let (mut file, mut tail) = (File::open(&self.file).ok()?, Vec::new());
        file.seek(SeekFrom::Start(self.unread.saturating_sub(length))).ok()?;
        file.take(length).read_to_end(&mut tail).ok()?;
        memchr::memmem::rfind_iter(&tail, &format!("\"{kind}\"")).find_map(|found| {
            let start = memchr::memrchr(b'\n', &tail[..found]).map_or(0, |end| end + 1);
            let line = tail[start..].split(|byte| *byte == b'\n').next()?;
            Some(serde_json::from_slice(line).ok().filter(&is_wanted)?["payload"].take())
        })
    }

    /// Whether the lines that are new since the last look give the model the call's result, or end its turn.
    pub fn shows_answer(&mut self) -> bool {
        let Ok(mut file) = File::open(&self.file).map(BufReader::new) else { return false };
        let mut line = Vec::new();
        let _ = file.seek(SeekFrom::Start(self.unread));
        while file.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            self.unread += line.len() as u64;
            let item = &serde_json::from_slice::<Value>(&line).unwrap_or_default()["payload"];
            match item["type"].as_str() {
                Some("function_call_output") if item["call_id"] == self.call => return true,
                Some("task_complete" | "turn_aborted") if item["turn_id"] == self.turn => return true,
                _ => line.clear(),
            }
        }
        false
    }
}
