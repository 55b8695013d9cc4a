//! One whole `docket hook` process.

use std::fs::File;

use docket_tests::{Ran, Scratch, program};
use serde_json::json;

use crate::measure::*;

pub fn process() {
    let scratch = Scratch::initialised();
    let event = json!({
        "session_id": "s", "cwd": scratch.path("ws"), "hook_event_name": "PreToolUse", "tool_name": "Bash",
        "tool_input": {"command": "git status 2>&1 | head -20"},
    });
    let (event, bare) = (scratch.write("event.json", event.to_string()), program("bare-commit"));
    let mut hook = || {
        let mut hook = scratch.docket(&["hook", "claude-code"]);
        time(|| _ = Ran::wait(hook.stdin(File::open(&event).unwrap()).spawn().unwrap()).says("\"allow\""))
    };
    let mut floor = || time(|| _ = Ran::wait(scratch.command(&bare).spawn().unwrap()).exits(0));
    let [hook, floor] = alternate(200, [&mut hook, &mut floor]);
    duration("a hook, under the starter policies", hook);
    duration("a process that commits one row", floor);
    at_most("hook / floor", hook / floor, 2.0);
}
