//! Notices a program that says the same thing again and again, and nothing new.
//!
//! docket sees none of a custom harness's own calls, so its output is all that there is to go by.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::text::{FAILURE, Pattern, compiled, one_line, start_of, without_numbers};

const LONGEST_LINE: usize = 2000;
/// The rest of a flood is passed over, so that reading keeps up with the program.
const MOST_LINES_A_SECOND: u32 = 200;
const MOST_REMEMBERED: usize = 500;
/// How often, and for how long, a line must come. A burst, as from a test suite, is over sooner.
const OF_AN_ERROR: (u32, Duration) = (5, Duration::from_secs(3));
const WHILE_SPENDING: (u32, Duration) = (8, Duration::from_secs(5));
const OF_ANY_SENTENCE: (u32, Duration) = (15, Duration::from_secs(15));

static POLLING: Pattern = Pattern::new(|| {
    compiled(
        r"\b(?:waiting (?:for|on|until)|poll(?:s|ing)?|pending|queued|not (?:yet|ready)|in.progress|still \w+ing|heartbeat|keep.?alive|please wait)\b",
    )
});
/// In such a line, another number means another piece of work.
static PROGRESS: Pattern = Pattern::new(|| {
    compiled(
        r"^\W*(?:tests?|ok|not ok|pass|fail|case)\b|\bpassed\b|\b(?:test|case|file|item|row|record|line|batch|page) #?[0-9]|\.\w+:[0-9]|[0-9] ?(?:%|/ ?[0-9]|of [0-9])|\b(?:0|no) (?:errors?|fail)|(?:errors?|failed|failures?)\W+0\b",
    )
});
static COUNTER: Pattern = Pattern::new(|| {
    compiled(
        r"\b(?:attempt|retry|retrying|try|turn|iteration|round)\W{0,3}[0-9]+(?: ?(?:/|of) ?[0-9]+)?|[0-9-]*T?[0-9]+:[0-9]{2}:[0-9.]+Z?|[0-9,.]+k? tokens|tokens\W+[0-9,]+|\$[0-9.]+|\b[0-9.]+ ?m?s\b|^\[[0-9.]+\]",
    )
});

/// What is repeated.
pub(super) struct Spin {
    pub(super) how: String,
    pub(super) evidence: Vec<String>,
}

struct Repeats {
    count: u32,
    since: Instant,
    /// The number of usage reports before the first.
    reports_before: u32,
    first: String,
}

#[derive(Default)]
pub(super) struct SpinWatch {
    seen: HashSet<String>,
    /// Since the last line that was new.
    repeats: HashMap<String, Repeats>,
    reports: u32,
    /// When this second began, and how many lines have come in it.
    second: Option<(Instant, u32)>,
}

/// The texts of an event, without its ids, times and numbers.
fn words_of(value: &Value, words: &mut Vec<String>) {
    static LABEL: Pattern = Pattern::new(|| {
        compiled(r"id$|^(?:(?:sub)?type|time\w*|model|role|usage|\w+_at|stop_reason|signature)$")
    });
    match value {
        Value::String(text) => words.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| words_of(item, words)),
        Value::Object(fields) => {
            if value["is_error"] == true || value["type"] == "error" {
                words.push("error:".into());
            }
            for (_, field) in fields.iter().filter(|(name, _)| !LABEL.is_match(name)) {
                words_of(field, words);
            }
        }
        _ => {}
    }
}

impl SpinWatch {
    pub(super) fn note_spend(&mut self) {
        self.reports = self.reports.saturating_add(1);
    }

    /// Takes a line, with its event if it is one. After it has told of a spin, it counts afresh.
    pub(super) fn feed(&mut self, line: &str, event: Option<&Value>, now: Instant) -> Option<Spin> {
        let this_second = self.second.filter(|(start, _)| now.duration_since(*start).as_secs() == 0);
        let (start, lines) = this_second.unwrap_or((now, 0));
        if lines >= MOST_LINES_A_SECOND {
            return None;
        }
        self.second = Some((start, lines + 1));
        let mut words = Vec::new();
        match event {
            Some(event) => words_of(event, &mut words),
            None => words.push(line.to_owned()),
        }
        let whole = words.join(" ");
        let text = one_line(start_of(&whole, LONGEST_LINE));
        if text.is_empty() {
            return None;
        }
        let uncounted = COUNTER.replace_all(&text, "#");
        let is_error = FAILURE.is_match(&text) && !PROGRESS.is_match(&uncounted);
        let shape = if is_error { without_numbers(&uncounted) } else { uncounted.into_owned() };
        if self.seen.len() >= MOST_REMEMBERED {
            self.seen.clear();
        }
        if POLLING.is_match(&text) || self.seen.insert(shape.clone()) {
            self.repeats.clear();
        }
        let length = shape.split(' ').filter(|word| word.contains(char::is_alphabetic)).count();
        let first = || Repeats { count: 0, since: now, reports_before: self.reports, first: whole.clone() };
        let repeats = self.repeats.entry(shape).or_insert_with(first);
        repeats.count = repeats.count.saturating_add(1);
        let (times, time) = match length {
            _ if is_error => OF_AN_ERROR,
            3.. if self.reports - repeats.reports_before >= repeats.count / 2 => WHILE_SPENDING,
            4.. => OF_ANY_SENTENCE,
            _ => return None,
        };
        if repeats.count < times || now.duration_since(repeats.since) < time {
            return None;
        }
        let what = if is_error { "error" } else { "line" };
        let how = format!("it has printed the same {what} {} times, and nothing new", repeats.count);
        let evidence = vec![std::mem::take(&mut repeats.first), whole];
        self.repeats.clear();
        Some(Spin { how, evidence })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_repeats_without_progress_are_a_spin() {
        let cases = [
            ("12:00:0N Error: no such tool 'fetch' (attempt N/100, call_aN)", true),
            ("calling fetch\n[N] error: exit N after N.5s\n{\"usage\": {\"input_tokens\": N}}", true),
            (r#"{"type": "error", "id": "xN", "message": "no tool is named fetch"}"#, true),
            ("I will now look at the file again (turn N)", true),
            ("Compiling crate N of 400", false),
            ("step N: edited another file", false),
            ("test parses_caseN ... FAILED", false),
            ("not ok N - rejects invalid input", false),
            ("src/lib.rs:N: error: unused import", false),
            ("checked N files, 0 errors", false),
            ("curl: connection refused\nwaiting for the server", false),
            ("error: no such file\nwrote partN.txt", false),
            (r#"{"type": "result", "result": "working", "usage": {"input_tokens": N}}"#, false),
        ];
        for (lines, spins) in cases {
            let (mut watch, start, mut found) = (SpinWatch::default(), Instant::now(), false);
            for second in 1..30 {
                for line in lines.replace('N', &second.to_string()).lines() {
                    let (event, now) = (serde_json::from_str(line).ok(), start + Duration::from_secs(second));
                    found |= watch.feed(line, event.as_ref(), now).is_some();
                }
            }
            assert_eq!(found, spins, "{lines}");
        }
    }
}
