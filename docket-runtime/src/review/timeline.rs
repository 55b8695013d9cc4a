//! Puts a run's entries together into one line for each call: its verdict, who answered for it, and how it ended.

use std::collections::HashMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::report::final_decisions;
use super::runs::call_line;
use crate::audit::{CALL_FINISHED, CALL_REFUSED, Entry, MALFORMED, RUN_ENDED, UNDO_FINISHED};

/// Of a call, a prompt or a result. The log has the rest.
const SHOWN_BYTES: usize = 4000;

/// A call, or something else that happened in a run, such as an undo.
#[derive(Serialize, JsonSchema)]
pub(crate) struct TimelineItem {
    /// The number of its entry in the log. For a call, that is its decision.
    seq: u64,
    #[schemars(with = "String")]
    at: Timestamp,
    /// That entry's action, such as `call.allowed`.
    action: String,
    actor: String,
    tool: String,
    /// The command, or the tool and its arguments. One that is cut short ends in `…`.
    line: String,
    /// What the user asked for, if this was the first call since.
    prompt: Option<String>,
    verdict: Option<String>,
    /// The ids of the rules that matched.
    rules: Vec<String>,
    /// The kind of refusal.
    kind: Option<String>,
    /// Why it was refused. For what is no call, its details in words.
    reason: String,
    /// The token of its request.
    request: Option<String>,
    /// What became of that request, oldest first.
    answers: Vec<RequestAnswer>,
    /// Absent if it was refused, or no end has been reported.
    outcome: Option<CallEnd>,
}

#[derive(Serialize, JsonSchema)]
struct RequestAnswer {
    by: String,
    /// Such as `granted`, `denied` or `expired`.
    answer: String,
    reason: String,
}

#[derive(Serialize, JsonSchema)]
struct CallEnd {
    #[schemars(with = "String")]
    at: Timestamp,
    status: String,
    /// Its status and what it changed, in words.
    remarks: String,
    /// The start of its result.
    result: String,
}

/// The entries of a run, sorted by call.
pub(crate) struct Timeline<'e> {
    items: Vec<&'e Entry>,
    outcomes: HashMap<&'e str, &'e Entry>,
    answers: HashMap<&'e str, Vec<&'e Entry>>,
}

impl<'e> Timeline<'e> {
    /// Takes a run's entries, oldest first.
    pub(crate) fn of(entries: &'e [Entry]) -> Self {
        let decisions: Vec<_> = entries.iter().filter(|entry| entry.is_call_decision()).collect();
        let (mut items, mut outcomes) = (final_decisions(&decisions), HashMap::new());
        let mut answers = HashMap::<_, Vec<_>>::new();
        for entry in entries {
            match entry.action.as_str() {
                CALL_FINISHED => drop(outcomes.insert(entry.text("call"), entry)),
                UNDO_FINISHED | RUN_ENDED | MALFORMED | "text.refused" => items.push(entry),
                "approval.requested" => {}
                action if action.starts_with("approval.") => {
                    answers.entry(entry.text("approval")).or_default().push(entry);
                }
                _ => {}
            }
        }
        items.sort_by_key(|entry| entry.seq);
        Self { items, outcomes, answers }
    }

    /// Leaves out the calls that were allowed without a person, and ended well.
    pub(crate) fn keep_notable(&mut self) {
        self.items.retain(|entry| {
            entry.action == CALL_REFUSED
                || !entry.is_call_decision()
                || entry.text("verdict") != "allow"
                || self.outcomes.get(entry.text("call")).is_none_or(|end| end.text("status") != "ok")
        });
    }

    pub(crate) fn count(&self) -> usize {
        self.items.len()
    }

    pub(crate) fn page(&self, from: usize, count: usize) -> Vec<TimelineItem> {
        self.items.iter().skip(from).take(count).map(|entry| self.item(entry)).collect()
    }

    fn item(&self, entry: &Entry) -> TimelineItem {
        let (is_call, field) = (entry.is_call_decision(), |name: &str| entry.detail[name].as_str());
        let answer = |entry: &&Entry| RequestAnswer {
            by: entry.actor.clone(),
            answer: entry.action.trim_start_matches("approval.").into(),
            reason: entry.text("reason").into(),
        };
        let end = |end: &&Entry| CallEnd {
            at: end.ts,
            status: end.text("status").into(),
            remarks: end.remarks(),
            result: start_of(&as_text(&end.detail["result"])),
        };
        TimelineItem {
            seq: entry.seq,
            at: entry.ts,
            action: entry.action.clone(),
            actor: entry.actor.clone(),
            tool: entry.text("tool").into(),
            line: start_of(&call_line(entry)),
            prompt: field("prompt").map(start_of),
            verdict: field("verdict").map(Into::into),
            rules: entry.list("rules").iter().filter_map(Value::as_str).map(Into::into).collect(),
            kind: field("kind").map(Into::into),
            reason: if is_call { entry.text("reason").into() } else { entry.remarks() },
            request: field("approval").map(Into::into),
            answers: self.answers.get(entry.text("approval")).into_iter().flatten().map(answer).collect(),
            outcome: self.outcomes.get(entry.text("call")).filter(|_| is_call).map(end),
        }
    }
}

/// A command's result is what it printed, and any other is its JSON.
fn as_text(result: &Value) -> String {
    let streams: Vec<_> = ["stdout", "stderr"].iter().filter_map(|name| result[name].as_str()).collect();
    match result {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        _ if !streams.is_empty() => streams.concat(),
        other => format!("{other:#}"),
    }
}

fn start_of(text: &str) -> String {
    let mark = if text.len() > SHOWN_BYTES { "…" } else { "" };
    format!("{}{mark}", &text[..text.floor_char_boundary(SHOWN_BYTES)])
}
