//! Calls that never report their end must not take the user's later work with them.

use std::io::Write;
use std::process::Stdio;

use docket_tests::{Ran, eventually};
use serde_json::{Value, json};

use super::Project;

impl Project {
    /// Claude Code's event before a call of the run `r`, and then nothing. Returns the call's entry.
    fn announce(&self, sandbox: &str, tool: &str, input: Value) -> Value {
        let rule = json!({"id": "ask", "match": {"type": "command", "commands": ["git push"]}, "action": "require_approval"});
        self.scratch.write("home/policies/ask.json", rule.to_string());
        let event = json!({
            "hook_event_name": "PreToolUse", "session_id": "r", "cwd": self.root, "permission_mode": "default",
            "tool_use_id": "one", "tool_name": tool, "tool_input": input,
        });
        let mut hook = self.docket_command(&["hook", "claude-code", "--ask", "host", "--sandbox", sandbox]);
        let mut hook = hook.env("HOME", self.scratch.path("user")).stdin(Stdio::piped()).spawn().unwrap();
        hook.stdin.take().unwrap().write_all(event.to_string().as_bytes()).unwrap();
        Ran::wait(hook).exits(0);
        self.scratch.entries().pop().unwrap()
    }
}

#[test]
fn work_after_a_declined_command_is_left_unless_that_call_is_named() {
    let project = Project::with_git("");
    project.exec("r", "echo agent > made");
    let entry = project.announce("off", "Bash", json!({"command": "git push"}));
    assert_eq!(entry["action"], "call.delegated");
    let call = entry["detail"]["call"].as_str().unwrap();
    project.user("echo mine > a; git commit -qam mine");
    let diff = project.docket(&["diff", "r"]).exits(0).says("+agent").says(&format!("docket diff {call}"));
    assert!(!diff.stdout.contains("mine"), "{diff:?}");
    project
        .undo("r")
        .exits(1)
        .says(&format!("leave    a: nothing shows that {call} ran"))
        .says("unless you declined it");
    assert_eq!(
        (project.user("cat a; git log --format=%s"), project.has("made")),
        ("mine\nmine\nfirst\n".into(), false)
    );
    project.undo(call).exits(0);
    assert_eq!(project.user("cat a; git log --format=%s"), "one\nfirst\n");
    project.undo("r").exits(0);
}

#[test]
fn an_edit_after_a_write_that_the_host_refused_is_left() {
    let project = Project::with("echo old > a");
    let entry =
        project.announce("off", "Write", json!({"file_path": project.root.join("a"), "content": "agent"}));
    assert_eq!(entry["action"], "call.allowed");
    project.user("echo mine > a");
    project.undo("r").exits(1).says("a: nothing shows");
    assert_eq!(project.read("a"), "mine\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_push_whose_permit_was_never_used_is_not_listed() {
    let project = Project::with_git("");
    project.scratch.write("home/config.toml", "");
    assert_eq!(project.announce("on", "Bash", json!({"command": "git push"}))["action"], "call.delegated");
    assert!(!project.undo("r").exits(0).stdout.contains("push"));
}

#[test]
fn a_killed_command_is_over_once_a_later_call_of_its_run_has_ended() {
    let project = Project::with("echo old > a; echo old > b");
    project.killed_call("r", "rm a");
    project.exec("r", "echo later > c");
    project.user("echo mine > b");
    assert_eq!(project.docket(&["diff", "r"]).stdout.matches("+later").count(), 1);
    project.undo("r").exits(0);
    assert_eq!(project.user("cat *"), "old\nmine\n");
}

#[test]
fn a_command_that_docket_runs_is_over_only_when_its_process_is() {
    let project = Project::with("mkfifo ../first ../second");
    project.scratch.write("script", "touch started; cat ../first; touch meanwhile; cat ../second");
    let mut long = project.docket_command(&["exec", "--run", "r", "-c", "sh ../script"]).spawn().unwrap();
    eventually("it runs", || project.has("started").then_some(()));
    project.exec("r", "touch short");
    project.user("echo > ../first");
    eventually("it goes on", || project.has("meanwhile").then_some(()));
    let held_open = std::fs::File::create(project.scratch.path("second")).unwrap();
    long.kill().unwrap();
    long.wait().unwrap();
    drop(held_open);
    project.exec("other", "touch others");
    project.user("touch mine");
    project.undo("r").exits(0);
    assert_eq!(project.user("ls"), "mine\nothers\n");
}
