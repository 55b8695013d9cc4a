//! One whole `docket hook` process, and all that docket adds to a hooked command, beside a floor and a peer.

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
    at_most("with 1,000 rules / floor", with_many / floor, 2.0);
    at_most("hook / OpenMoat's", hook / peer, 0.333);
}

/// The hook before a command, the line that it gives the host in the command's place, and the hook after that.
pub fn whole_command() {
    const LINE: &str = "cat first.txt";
    let (scratch, bare) = (crate::sandbox::repository_of(10), program("bare-commit"));
    let hook = |event: &str, number: usize, line: &str| {
        let event = json!({
            "session_id": "s", "cwd": scratch.path("ws"), "hook_event_name": event, "tool_name": "Bash",
            "tool_use_id": number.to_string(), "tool_input": {"command": line},
            "tool_response": (event == "PostToolUse").then(|| json!({"stdout": "the first file", "stderr": ""})),
        });
        let mut hook = scratch.docket(&["hook", "claude-code"]);
        hook.stdin(File::open(scratch.write("event.json", event.to_string())).unwrap());
        timed(hook)
    };
    let shell = |line: &str| {
        let mut bash = scratch.command("bash");
        bash.args(["--noprofile", "--norc", "-c", line]).current_dir(scratch.path("ws"));
        let (seconds, ran) = timed(bash);
        ran.says("the first file");
        seconds
    };
    let mut steps = Vec::new();
    let mut hooked = || {
        let (before, reply) = hook("PreToolUse", steps.len(), LINE);
        let reply = reply.json();
        let line = reply["hookSpecificOutput"]["updatedInput"]["command"].as_str().expect("a sandbox");
        let seconds = [before, shell(line), hook("PostToolUse", steps.len(), line).0];
        steps.push(seconds);
        seconds.iter().sum()
    };
    let [ours, plain, floor] =
        alternate(100, [&mut hooked, &mut || shell(LINE), &mut || timed(scratch.command(&bare)).0]);
    let step = |at: usize| median(steps.iter().map(|seconds| seconds[at]).collect());
    duration("the hook before", step(0));
    duration("docket exec, less the command in a plain shell", step(1) - plain);
    duration("the hook after", step(2));
    duration("a process that commits one row", floor);
    at_most("all that docket adds / floor", (ours - plain) / floor, 4.0);
    scratch.run(&["runs", "end", "s"]).exits(0);
}

fn timed(mut command: Command) -> (f64, Ran) {
    let start = std::time::Instant::now();
    let ran = Ran::wait(command.spawn().unwrap());
    (start.elapsed().as_secs_f64(), ran.exits(0))
}
