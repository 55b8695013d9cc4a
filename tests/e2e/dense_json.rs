//! JSON that would take far more memory than its length suggests.

use docket_tests::{Ran, Scratch, program};
use serde_json::json;

fn numbers(count: usize) -> String {
    format!(r#"{{"items":[{}]}}"#, vec!["1"; count].join(","))
}

fn event(scratch: &Scratch, input: &str) -> String {
    let event = json!({"session_id": "s", "cwd": scratch.path("ws"), "hook_event_name": "PreToolUse",
        "tool_name": "mcp__charts__plot", "tool_input": "INPUT"});
    event.to_string().replace("\"INPUT\"", input)
}

#[test]
fn too_many_values_are_refused_and_logged_however_they_are_nested() {
    let scratch = Scratch::initialised();
    let lists = format!(r#"{{"items":[{}]}}"#, vec!["[[]]"; 150_000].join(","));
    for arguments in [numbers(3_500_000), lists] {
        let gate = ["gate", "--tool", "plot", "--read-only", "--args", "-"];
        scratch.run_with_input(&gate, arguments.clone()).exits(1).says("keys and values");
        assert_eq!(scratch.actions().last().unwrap(), "call.refused");
        let hooked = scratch.run_with_input(&["hook", "claude-code"], event(&scratch, &arguments));
        hooked.exits(0).says("\"deny\"").says("keys and values");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn under_a_cap_on_memory_a_large_call_is_refused_and_a_small_one_passes() {
    let scratch = Scratch::initialised();
    let capped = |command: &str, input: &str| {
        scratch.write("input.json", input);
        let line = format!("ulimit -d 120000; exec \"$0\" {command} < input.json");
        Ran::wait(scratch.command("bash").args(["-c", &line]).arg(program("docket")).spawn().unwrap())
    };
    let gate = "gate --tool plot --read-only --args -";
    capped(gate, &numbers(1_000_000)).exits(1).says("raise the cap");
    let long_line = json!({"command": format!("echo{}", " a".repeat(100_000))});
    capped("gate --tool bash --args -", &long_line.to_string()).exits(1).says("raise the cap");
    capped(gate, &json!({"text": "\u{fdfa}".repeat(1_400_000)}).to_string()).exits(1).says("raise the cap");
    capped(gate, &numbers(40_000)).exits(0);
    let event = event(&scratch, &numbers(1_000_000));
    capped("hook claude-code", &event).exits(0).says("\"deny\"").says("raise the cap");
}

#[cfg(target_os = "linux")]
#[test]
fn a_hook_that_aborts_denies() {
    use nix::sys::signal::{SIGABRT, kill};
    let scratch = Scratch::initialised();
    let waiting = event(&scratch, "{}");
    let mut hook = scratch.docket(&["hook", "claude-code", "--ask", "docket"]);
    let hook =
        hook.stdin(std::fs::File::open(scratch.write("event.json", waiting)).unwrap()).spawn().unwrap();
    scratch.pending(1);
    kill(nix::unistd::Pid::from_raw(hook.id().cast_signed()), SIGABRT).unwrap();
    Ran::wait(hook).exits(2).says("REFUSED");
}
