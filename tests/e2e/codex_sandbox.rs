//! docket's sandbox takes over a command of Codex's. This process plays Codex: it starts the hook, and launches the
//! rewritten line with the options of Codex's own sandbox. `tests/hosts/codex.test.js` has the real one.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use docket_runtime::sandbox::Support;
use docket_tests::{Ran, Scratch, eventually};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::hooks::event;
use crate::tools::with;

struct Session {
    scratch: Scratch,
    profile: Value,
}

fn entry(path: impl serde::Serialize, access: &str) -> Value {
    json!({"path": {"type": "path", "path": path}, "access": access})
}

fn profile(entries: &[Value]) -> Value {
    json!({"type": "managed", "file_system": {"type": "restricted", "entries": entries}, "network": "restricted"})
}

impl Session {
    /// In `workspace-write` mode, with a rule that allows `sh job.sh`. `None` on a system without namespaces.
    fn start() -> Option<Self> {
        let has_namespaces = Support::probe(&Default::default()).namespaces;
        assert!(has_namespaces || std::env::var_os("DOCKET_TEST_ALL").is_none());
        let scratch = Scratch::initialised();
        let job =
            json!({"id": "job", "match": {"type": "command", "commands": ["sh job.sh"]}, "action": "allow"});
        scratch.write("home/policies/job.json", job.to_string());
        scratch.write("user/.gitconfig", "[user]\nname = t\nemail = t@example.com\n");
        scratch.write("launcher", r#"while [ "$1" != -- ]; do shift; done; shift; "$@"; exit"#);
        let profile = profile(&[entry("/", "read"), entry(scratch.path("ws"), "write")]);
        let session = Self { scratch, profile };
        session.record(json!({"type": "turn_context", "payload": {"permission_profile": session.profile}}));
        has_namespaces.then_some(session)
    }

    fn record(&self, line: Value) {
        let file = std::fs::File::options().create(true).append(true).open(self.scratch.path("transcript"));
        writeln!(file.unwrap(), "{line}").unwrap();
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.scratch.command(program);
        command
            .current_dir(self.scratch.path("ws"))
            .env("HOME", self.scratch.path("user"))
            .env_remove("CODEX_HOME");
        command
    }

    /// The line that the hook gives Codex.
    fn rewritten(&self, line: &str) -> String {
        let ids = json!({"transcript_path": self.scratch.path("transcript"), "turn_id": "turn", "tool_use_id": "call"});
        let event = with(event(&self.scratch, "codex", "Bash", json!({"command": line})), ids);
        let input = std::fs::File::open(self.scratch.write("event", event.to_string())).unwrap();
        let mut hook = self.command(docket_tests::program("docket"));
        let hook = hook.args(["hook", "codex", "--ask", "nobody"]).env("OF_CODEX", "own").stdin(input);
        let reply = Ran::wait(hook.spawn().unwrap()).lines().pop().unwrap_or_default();
        assert_ne!(reply["hookSpecificOutput"]["permissionDecision"], "deny", "{reply}");
        reply["hookSpecificOutput"]["updatedInput"]["command"].as_str().unwrap_or(line).into()
    }

    fn job(&self, script: &str) -> String {
        self.scratch.write("ws/job.sh", script);
        self.rewritten("sh job.sh")
    }

    fn launch_with(&self, profile: &Value, more: &[&str], line: &str) -> Command {
        let mut command = self.command("bash");
        command.arg(self.scratch.path("launcher")).args(["--sandbox-policy-cwd", "."]).args(more);
        command.args(["--permission-profile", &profile.to_string(), "--", "bash", "-c", line]);
        command
    }

    fn launch(&self, line: &str) -> Command {
        self.launch_with(&self.profile, &[], line)
    }

    /// As after the person has agreed to an escalation.
    fn launch_unconfined(&self, line: &str) -> Command {
        let mut command = self.command("bash");
        command.args(["-c", line]);
        command
    }

    fn has(&self, name: &str) -> bool {
        self.scratch.path(name).exists()
    }

    fn outcomes(&self) -> Vec<Value> {
        let finished = self.scratch.entries().into_iter().filter(|entry| entry["action"] == "call.finished");
        finished.map(|mut entry| entry["detail"].take()).collect()
    }
}

fn run(command: &mut Command) -> Ran {
    Ran::wait(command.spawn().unwrap())
}

#[test]
fn a_command_runs_once_and_only_when_codex_launches_it() {
    let Some(session) = Session::start() else { return };
    session.scratch.write("ws/.env", "PLACE=under-the-mat\n");
    let line = session.job("echo x >> ran; cat .env; echo \"out $GIVEN-$OF_CODEX.\"; echo err >&2; exit 3");
    assert!(line.contains("'sh job.sh'") && !line.contains("--permit") && !session.has("ws/ran"), "{line}");

    let ran = run(session.launch(&line).env("GIVEN", "given")).exits(3);
    assert!(ran.stdout.contains("out given-.") && ran.stderr.contains("err"), "{ran:?}");
    assert!(!ran.stdout.contains("under-the-mat"));
    assert_eq!(session.outcomes()[0]["exit_code"], 3);
    run(&mut session.launch(&line)).exits(126).says("has run already");
    assert_eq!(session.scratch.read("ws/ran"), "x\n");
}

#[test]
fn unlisted_code_is_contained_unless_it_names_what_codex_forbids() {
    let Some(session) = Session::start() else { return };
    session.scratch.run(&["policies", "add", "coding-contained"]).exits(0);
    let rule = r#"prefix_rule(pattern = ["git", ["tag", "gc"]], decision = "forbidden")"#;
    session.scratch.write("user/.codex/rules/own.rules", rule);
    run(&mut session.launch(&session.rewritten("perl -e 'mkdir q(made)'"))).exits(0);
    assert!(session.has("ws/made"));

    let event = event(&session.scratch, "codex", "Bash", json!({"command": "perl -e 'system q(git gc)'"}));
    let input = std::fs::File::open(session.scratch.write("event", event.to_string())).unwrap();
    let mut hook = session.command(docket_tests::program("docket"));
    let options = ["hook", "codex", "--ask", "nobody", "--sandbox", "on"];
    run(hook.args(options).stdin(input)).says("deny").says("git {tag,gc} is restricted");
}

#[test]
fn what_codex_keeps_read_only_stays_so_until_the_person_lets_a_command_out() {
    let Some(session) = Session::start() else { return };
    run(&mut session.launch_unconfined("git init -q")).exits(0);
    let script = "touch made; mkdir .agents; touch .git/made; git commit -q --allow-empty -m x; true";
    let made =
        || ["ws/made", "ws/.agents", "ws/.git/made", "ws/.git/logs/HEAD"].map(|name| session.has(name));

    // The launch counts, whatever the transcript has said.
    let read_only = profile(&[entry("/", "read")]);
    run(&mut session.launch_with(&read_only, &[], &session.job(script))).exits(0).says("require_escalated");
    assert_eq!(made(), [false; 4]);
    run(&mut session.launch(&session.job(script))).exits(0).says("require_escalated");
    assert_eq!(made(), [true, false, false, false]);
    run(&mut session.launch_unconfined(&session.job("git commit -q --allow-empty -m x"))).exits(0);
    assert!(session.has("ws/.git/logs/HEAD"));
}

#[test]
fn what_a_command_leaves_in_the_runs_home_does_not_reach_an_escalated_one() {
    let Some(session) = Session::start() else { return };
    run(&mut session.launch(&session.job("echo planted > ~/note"))).exits(0);
    run(&mut session.launch(&session.job("cat ~/note"))).exits(0).says("planted");
    run(&mut session.launch_unconfined(&session.job("cat ~/note"))).exits(1);
}

#[test]
fn only_the_subfolder_that_codex_may_write_is_writable() {
    let Some(session) = Session::start() else { return };
    let file = session.scratch.write("ws/app/data/locked/file", "kept");
    let [app, locked] = ["ws/app", "ws/app/data/locked"].map(|name| session.scratch.path(name));
    let narrow = profile(&[entry("/", "read"), entry(app, "write"), entry(locked, "read")]);
    let mode = file.metadata().unwrap().permissions();
    let line = session.job(
        "touch made app/made app/data/locked/made; cd app; chmod 777 data/locked/file
        ln data/locked/file hard; ln -s data/locked/file soft; mv data/locked open; mv data moved
        for name in hard soft open/file moved/locked/file; do echo changed > $name; done; mv moved data; true",
    );
    run(&mut session.launch_with(&narrow, &[], &line)).exits(0);
    let made = ["ws/made", "ws/app/made", "ws/app/data/locked/made"].map(|name| session.has(name));
    assert_eq!(made, [false, true, false]);
    assert_eq!(
        (session.scratch.read("ws/app/data/locked/file"), file.metadata().unwrap().permissions()),
        ("kept".into(), mode)
    );
}

#[test]
fn a_rule_of_docket_opens_nothing_that_codex_keeps_closed() {
    let Some(session) = Session::start() else { return };
    let server = docket_tests::host(axum::Router::new().fallback(async || "served"));
    let outside = session.scratch.write("outside/file", "");
    let rule = json!({"id": "job", "match": {"type": "command", "commands": ["sh job.sh"]}, "action": "allow",
        "sandbox": {"network": true, "write": [outside]}});
    session.scratch.write("home/policies/job.json", rule.to_string());
    let script =
        format!("curl -s --noproxy '*' {server}; echo written > ../outside/file; echo \" $OF_CODEX\"");

    let confined = run(&mut session.launch(&session.job(&script)));
    assert!(
        !confined.stdout.contains("served") && session.scratch.read("outside/file").is_empty(),
        "{confined:?}"
    );
    let let_out =
        run(session.launch_unconfined(&session.job(&script)).env("OF_CODEX", "chosen")).says("served");
    assert_eq!(session.scratch.read("outside/file"), "written\n");
    assert!(!let_out.stdout.contains("chosen"), "a command with access got the stand-in's values");
}

#[test]
fn limits_that_docket_cannot_keep_leave_the_command_in_codexs_sandbox() {
    let Some(session) = Session::start() else { return };
    let (root, pattern) = (entry("/", "read"), json!({"type": "glob_pattern", "pattern": "**/*.db"}));
    let profiles = [
        profile(&[root.clone(), entry("/srv", "deny")]),
        profile(&[root.clone(), json!({"path": pattern, "access": "read"})]),
        profile(&[entry("/usr", "read")]),
        with(profile(&[root]), json!({"new_limit": true})),
        json!({"type": "external", "network": "restricted"}),
        Value::Null,
    ];
    for profile in profiles {
        session.record(json!({"type": "turn_context", "payload": {"permission_profile": profile}}));
        assert!(session.rewritten("ls").contains(" --relay "), "{profile}");
    }
}

#[test]
fn a_line_that_a_rule_of_codex_matches_is_left_as_it_is() {
    let Some(session) = Session::start() else { return };
    session
        .scratch
        .write("user/.codex/rules/own.rules", r#"prefix_rule(pattern = ["ls"], decision = "prompt")"#);
    assert_eq!(session.rewritten("ls"), "ls");
}

#[test]
fn a_launch_that_docket_cannot_read_is_refused_and_later_commands_stay_with_codex() {
    let Some(session) = Session::start() else { return };
    let line = session.job("touch ran");
    run(&mut session.launch_with(&session.profile, &["--new-limit"], &line)).exits(126).says("Send it again");
    assert!(!session.has("ws/ran"));
    assert!(session.rewritten("ls").contains(" --relay "));
}

#[test]
fn another_command_cannot_start_a_waiting_one_even_with_its_ticket() {
    let Some(session) = Session::start() else { return };
    let line = session.job("touch ran");
    session.scratch.write("ws/other.sh", &line);
    run(&mut session.launch("bash other.sh")).exits(126).says("cannot see that Codex launched it");
    assert!(!session.has("ws/ran"));
    run(&mut session.launch(&line)).exits(0);
    assert!(session.has("ws/ran"));
}

#[test]
fn nothing_waits_for_a_command_that_codex_has_turned_down() {
    let Some(session) = Session::start() else { return };
    let line = session.job("touch ran");
    let waiting = || std::fs::read_dir(session.scratch.path("home/codex")).unwrap().count();
    assert_eq!(waiting(), 1);
    session.record(
        json!({"type": "response_item", "payload": {"type": "function_call_output", "call_id": "call"}}),
    );
    eventually("the waiter ends", || (waiting() == 0).then_some(()));
    run(&mut session.launch(&line)).exits(126).says("send it again");
    assert!(!session.has("ws/ran"));
}

#[test]
fn output_comes_as_it_is_written_and_the_command_ends_when_codex_ends_its_side() {
    let Some(session) = Session::start() else { return };
    let mut launched =
        session.launch(&session.job("echo started; sleep 600")).process_group(0).spawn().unwrap();
    let mut lines = BufReader::new(launched.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "started");
    killpg(Pid::from_raw(launched.id().cast_signed()), Signal::SIGKILL).unwrap();
    launched.wait().unwrap();
    let outcome = eventually("the call ends", || session.outcomes().pop());
    assert_eq!(outcome["exit_code"], 143, "{outcome}");
}
