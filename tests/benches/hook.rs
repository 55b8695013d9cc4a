//! One whole `docket hook` process, beside a floor and a peer.

use std::fs::File;
use std::process::Command;

use docket_tests::{Ran, Scratch, program, repository};
use serde_json::json;

use crate::measure::*;

pub fn process() {
    let [starter, crowded] = [(); 2].map(|()| Scratch::initialised());
    let ban = |number: usize| {
        (number.is_multiple_of(2).then_some("bash"), format!(r"\brelease-{number}\s+(now|later)"))
    };
    crowded.write(
        "home/policies/many.json",
        crate::decisions::policies(&(0..1000).map(ban).collect::<Vec<_>>()),
    );
    let event = json!({
        "session_id": "s", "cwd": starter.path("ws"), "hook_event_name": "PreToolUse", "tool_name": "Bash",
        "tool_input": {"command": "git status 2>&1 | head -20"},
    });
    let (event, bare) = (starter.write("event.json", event.to_string()), program("bare-commit"));
    let allow = |mut hook: Command| {
        time(|| _ = Ran::wait(hook.stdin(File::open(&event).unwrap()).spawn().unwrap()).says("\"allow\""))
    };
    let peer = repository().join("target/peers/bin/openmoat");
    let openmoat = |arguments: &[&str]| {
        let mut command = starter.command(&peer);
        let places = [("HOME", "user"), ("MOAT_HOME", "user/moat"), ("CLAUDE_CONFIG_DIR", "user/.claude")];
        command
            .args(arguments)
            .current_dir(starter.path("ws"))
            .envs(places.map(|(name, place)| (name, starter.path(place))));
        command
    };
    starter.write("user/.claude/settings.json", "{}");
    let set_up = openmoat(&["init", "--hosts", "claude-code", "--yes"]).spawn();
    Ran::wait(set_up.expect("OpenMoat, which `tests/bench` installs")).exits(0);
    let [hook, with_many, floor, peer] = alternate(
        200,
        [
            &mut || allow(starter.docket(&["hook", "claude-code"])),
            &mut || allow(crowded.docket(&["hook", "claude-code"])),
            &mut || time(|| _ = Ran::wait(starter.command(&bare).spawn().unwrap()).exits(0)),
            &mut || allow(openmoat(&["guard", "--host", "claude-code"])),
        ],
    );
    duration("a hook, under the starter policies", hook);
    duration("with 1,000 more rules", with_many);
    duration("a process that commits one row", floor);
    duration("OpenMoat's hook", peer);
    at_most("hook / floor", hook / floor, 1.5);
    at_most("with 1,000 rules / floor", with_many / floor, 3.0);
    at_most("with 1,000 rules / hook", with_many / hook, 2.0);
    at_most("hook / OpenMoat's", hook / peer, 0.333);
}
