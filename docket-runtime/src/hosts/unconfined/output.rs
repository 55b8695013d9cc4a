//! Masks a command's output as it comes, as the `post_tool_call` rules would mask its result.

use super::SecretLines;
use crate::checkpoint::{Caller, Rehearsal};
use crate::exec::tool::DescribedCall;
use crate::rules::policy::SHELL_TOOL;
use crate::rules::redact::{Redactor, mask_bytes, ready_to_mask};

/// The most output that waits for a rule which must see all of it.
const MOST_HELD: usize = 16 << 20;

/// Takes a command's output in pieces, and gives back what may be shown so far. It stores and logs nothing.
pub struct OutputScreen<'a> {
    rehearsal: &'a Rehearsal,
    role: String,
    secret_lines: Option<SecretLines<'a>>,
    waiting: Vec<u8>,
    /// Whether a rule must see all of the output before any is shown.
    holds_all: bool,
    is_cut: bool,
}

impl<'a> OutputScreen<'a> {
    /// For the output of this shell line.
    pub fn new(rehearsal: &'a Rehearsal, caller: &Caller, line: &str) -> Self {
        Self {
            rehearsal,
            role: caller.role.clone(),
            secret_lines: SecretLines::of(rehearsal, caller, DescribedCall::command(line)),
            waiting: Vec::new(),
            holds_all: !rehearsal.policies().screens_results_by_line(&caller.role),
            is_cut: false,
        }
    }

    /// Adds output, and returns what may be shown now.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        self.is_cut |= self.holds_all && self.waiting.len() > MOST_HELD;
        if !self.is_cut {
            self.waiting.extend(piece);
        }
        let ready = if self.holds_all { 0 } else { ready_to_mask(&self.waiting) };
        let ready = self.waiting.drain(..ready).collect();
        self.masked(ready)
    }

    /// Returns the rest, once the command has ended.
    pub fn finish(mut self) -> Vec<u8> {
        let rest = std::mem::take(&mut self.waiting);
        let mut shown = self.masked(rest);
        if self.is_cut {
            shown.extend(format!("\n[docket: the output is cut after {} MiB]\n", MOST_HELD >> 20).bytes());
        }
        shown
    }

    fn masked(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        if bytes.is_empty() {
            return bytes;
        }
        mask_bytes(&bytes, |text| {
            let visible = match &mut self.secret_lines {
                Some(secret_lines) => secret_lines.hide_in(text),
                None => text.to_owned(),
            };
            self.rehearsal.policies().masked_output(&self.role, SHELL_TOOL, &visible, &Redactor::default()).0
        })
    }
}
