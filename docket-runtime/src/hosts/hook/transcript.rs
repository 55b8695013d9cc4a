//! Finds what the user last asked for, at the end of the transcript that a host names in its event.

use std::io::{Read, Seek, SeekFrom};

use serde_json::Value;

use super::event::Event;

/// The first call after a prompt comes soon after it, and only that call's entry needs it.
const TAIL_BYTES: u64 = 256 << 10;

/// `None` if the host names no transcript, or writes it in a form that docket does not know.
pub(super) fn last_prompt(event: &Event) -> Option<String> {
    let path = event.raw["transcript_path"].as_str()?;
    let length = std::fs::metadata(path).ok().filter(std::fs::Metadata::is_file)?.len();
    let (mut file, mut tail) = (std::fs::File::open(path).ok()?, Vec::new());
    file.seek(SeekFrom::Start(length.saturating_sub(TAIL_BYTES))).ok()?;
    file.take(TAIL_BYTES).read_to_end(&mut tail).ok()?;
    let lines = String::from_utf8_lossy(&tail);
    let by_user = lines.lines().rev().filter(|line| line.contains("\"user"));
    by_user.filter_map(|line| serde_json::from_str(line).ok()).find_map(|line| prompt_in(&line))
}

fn prompt_in(line: &Value) -> Option<String> {
    // Claude Code also writes its own notes, and what it tells a subagent, as the user's.
    if ["isMeta", "isSidechain", "isCompactSummary"].iter().any(|mark| line[mark] == true) {
        return None;
    }
    let content = match line["type"].as_str()? {
        // Codex.
        "event_msg" if line["payload"]["type"] == "user_message" => &line["payload"]["message"],
        // Claude Code, or else Gemini CLI.
        "user" => line["message"].get("content").unwrap_or(&line["content"]),
        _ => return None,
    };
    let text = match content {
        Value::String(text) => text.clone(),
        Value::Array(parts) if parts.iter().any(|part| part["type"] == "tool_result") => return None,
        Value::Array(parts) => {
            parts.iter().filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n")
        }
        _ => return None,
    };
    Some(text).filter(|text| !text.trim().is_empty())
}
