//! What a run of an agent used. It is read from the agent's own output here, so that the record holds only clean numbers.

mod dialects;
mod tally;

use std::io::{BufRead, Read};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use crate::base::settings::Dialect;

/// A longer line, or a longer document over several lines, is passed over.
const LONGEST: usize = 16 << 20;
/// No run uses this much, so a larger count is a fault in the report.
const MOST: u64 = 1 << 40;

/// Tokens and money. `None` is unknown, which is never zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Usage {
    /// Tokens in, without those read from or written to a cache.
    pub input: Option<u64>,
    /// Tokens out, with reasoning.
    pub output: Option<u64>,
    /// Tokens read from a cache.
    pub cache_read: Option<u64>,
    /// Tokens written to a cache.
    pub cache_write: Option<u64>,
    /// Millionths of a US dollar, where the agent itself reports a cost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub micro_usd: Option<u64>,
}

impl Usage {
    /// Of a run that is known to have used no model.
    pub const NOTHING: Self = Self {
        input: Some(0),
        output: Some(0),
        cache_read: Some(0),
        cache_write: Some(0),
        micro_usd: Some(0),
    };

    /// Reads all of an agent's output.
    pub fn parse(dialect: Dialect, mut output: impl BufRead) -> std::io::Result<Self> {
        let (mut meter, mut line) = (Meter::new(dialect), Vec::new());
        while output.by_ref().take(LONGEST as u64).read_until(b'\n', &mut line)? > 0 {
            meter.feed(&String::from_utf8_lossy(&std::mem::take(&mut line)));
        }
        Ok(meter.usage())
    }

    /// What runs are compared by: all tokens but those read from a cache. Agents that do not report
    /// cache writes count them as input.
    pub fn tokens(&self) -> Option<u64> {
        Some(self.input?.saturating_add(self.output?).saturating_add(self.cache_write.unwrap_or(0)))
    }

    pub(crate) fn counts(&self) -> [Option<u64>; 5] {
        [self.input, self.output, self.cache_read, self.cache_write, self.micro_usd]
    }

    fn of([input, output, cache_read, cache_write, micro_usd]: [Option<u64>; 5]) -> Self {
        Self { input, output, cache_read, cache_write, micro_usd }
    }

    pub(crate) fn plausible(self) -> Self {
        Self::of(self.counts().map(|count| count.filter(|count| *count < MOST)))
    }

    /// A sum with an unknown part is unknown.
    fn plus(self, other: Self) -> Self {
        let (ours, theirs) = (self.counts(), other.counts());
        Self::of(std::array::from_fn(|at| ours[at]?.checked_add(theirs[at]?)))
    }

    /// The larger of each count, or the one that is known.
    pub(crate) fn or_larger(self, other: Self) -> Self {
        let (ours, theirs) = (self.counts(), other.counts());
        Self::of(std::array::from_fn(|at| ours[at].max(theirs[at])))
    }
}

/// Reads an agent's output as it comes.
#[derive(Debug)]
pub struct Meter {
    dialect: Dialect,
    position: dialects::Position,
    tally: tally::Tally,
    may_have_finished: bool,
    answer: String,
    /// A document that is printed over several lines, until its end.
    document: String,
}

impl Meter {
    /// With nothing known yet.
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            position: Default::default(),
            tally: Default::default(),
            may_have_finished: false,
            answer: String::new(),
            document: String::new(),
        }
    }

    /// Takes one line. What is not the dialect's is passed over.
    pub fn feed(&mut self, line: &str) {
        let line = line.trim_start_matches('\u{feff}').trim_end();
        let read = |text: &str| serde_json::Deserializer::from_str(text).into_iter::<Value>().next()?.ok();
        if matches!(line, "{" | "[") {
            self.document.clear();
        } else if self.document.is_empty() || line.starts_with('{') {
            // Only grok's JSON stands inside a line of its log.
            let start = if self.dialect == Dialect::Grok { line.find("{\"") } else { Some(0) };
            if let Some(event) = start.and_then(|start| read(&line[start..])) {
                self.take(&event);
            }
            return;
        }
        if self.document.len() < LONGEST {
            self.document.extend([line, "\n"]);
        }
        if matches!(line, "}" | "]") {
            let Some(event) = read(&std::mem::take(&mut self.document)) else { return };
            self.take(&event);
        }
    }

    fn take(&mut self, event: &Value) {
        // Gemini CLI may save a chat as one document.
        let saved_chat = event["messages"].as_array().filter(|_| self.dialect == Dialect::Gemini);
        for event in event.as_array().or(saved_chat).map_or(std::slice::from_ref(event), Vec::as_slice) {
            if let Some(report) = self.dialect.report_in(event, &mut self.position) {
                self.may_have_finished =
                    matches!(report, tally::Report::Total(_)) || event["part"]["reason"] == "stop";
                self.tally.add(&self.position.session, report);
            }
            self.dialect.follow_answer(event, &mut self.answer);
        }
    }

    /// All that has been used so far.
    pub fn usage(&self) -> Usage {
        self.tally.sum().plausible()
    }

    /// Whether the latest report is of the kind that the program prints at its end.
    pub fn may_have_finished(&self) -> bool {
        self.may_have_finished
    }

    /// The model's own last words, which hold nothing that a tool printed.
    pub fn answer(&self) -> &str {
        &self.answer
    }
}

#[cfg(test)]
mod tests;
