//! Picks which reading of a host's call to judge.
//!
//! One call can often be read in several ways: Codex's `mcp__my_db__query` may be a tool of the server `my_db` or of
//! `my-db`. Only one reading is judged and logged, so it must be the one that the rules restrict most.

use super::{TranslatedCall, notes};
use crate::checkpoint::{Caller, Rehearsal, Rehearsed};
use crate::hosts::hook::event::Event;
use crate::rules::policy::Action;

/// This starter rule covers a host's whole folder for the sake of its settings, which notes are not.
const PROTECTED_FILES: &str = "approve-protected-files";

/// The index of the reading to judge: the first, unless a rule restricts another more.
pub(crate) fn strictest(
    rehearsal: &Rehearsal,
    caller: &Caller,
    event: &Event,
    readings: &[TranslatedCall],
) -> usize {
    let rehearsed: Vec<_> = readings.iter().map(|call| rehearsal.call(caller, call.described())).collect();
    let is_note = readings.first().is_some_and(|call| call.tool == notes::TOOL);
    let restriction = |rehearsed: &Rehearsed| {
        let rules = rehearsed.verdict.matches.iter().map(|found| &found.rule);
        let actions = rules.filter(|rule| !(is_note && rule.id == PROTECTED_FILES)).map(|rule| rule.action);
        // A rule with a limit has to count the call, even while it does not stop it.
        actions.chain((!rehearsed.limited.is_empty()).then_some(Action::Warn)).max()
    };
    let mut chosen = 0;
    for (index, other) in rehearsed.iter().enumerate().skip(1) {
        let so_far = &rehearsed[chosen];
        let is_stricter = restriction(other) > restriction(so_far).max(Some(Action::Allow))
            && other.verdict.action >= so_far.verdict.action;
        // Of an MCP tool's other names only the host's own is certain, so only a rule on that may allow.
        let is_only_one_named = readings[index].tool == event.tool
            && restriction(so_far).is_none()
            && restriction(other).is_some();
        if is_stricter || (is_only_one_named && readings[0].tool.starts_with("mcp__")) {
            chosen = index;
        }
    }
    chosen
}
