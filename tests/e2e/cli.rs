use std::os::unix::fs::PermissionsExt;

use docket_tests::{Ran, Scratch, Terminal};
use serde_json::json;

#[test]
fn help_reads_well() {
    let scratch = Scratch::default();
    let pages = [&[][..], &["gate"], &["policies", "test"], &["audit"]]
        .map(|command| scratch.run(&[command, &["--help"]].concat()).exits(0).stdout);
    insta::assert_snapshot!(pages.join("\n-----\n"));
}

#[test]
fn wrong_usage_is_status_two() {
    let scratch = Scratch::default();
    for command in [
        &["gate"][..],
        &["gate", "--tool", "t", "--timeout", "soon"],
        &["policies", "test", "pre_inpt", "r", "x"],
        &["audit", "verify", "absent"],
    ] {
        scratch.run(command).exits(2);
    }
}

#[test]
fn an_outcome_is_recorded_once_and_is_unknown_until_then() {
    let scratch = Scratch::with_policies(
        &json!({"id": "r", "hook": "post_tool_call", "match": {"type": "regex", "pattern": r"\d+"}, "action": "redact"}),
    );
    let cleared = scratch.run(&["gate", "--tool", "find", "--read-only", "--json"]).exits(0).json();
    let call = cleared["call"].as_str().unwrap();
    scratch.run(&["audit"]).says("outcome unknown");
    assert_eq!(
        scratch.run(&["outcome", call, "--result", "room 101"]).exits(0).stdout,
        "room [REDACTED:policy]\n"
    );
    scratch.run(&["outcome", call]).exits(0);
    scratch.run(&["outcome", call, "--error", "no"]).exits(1);
    scratch.run(&["outcome", "call-0"]).exits(1);
    assert_eq!(scratch.run(&["audit", "--action", "call.allowed", "--json"]).json()["outcome"], "ok");
    assert_eq!(scratch.actions().iter().filter(|action| *action == "call.finished").count(), 1);
}

#[test]
fn audit_filters_entries() {
    let scratch = Scratch::default();
    for (agent, tool) in [("ana", "find"), ("bo", "find"), ("bo", "list")] {
        scratch.run(&["gate", "--read-only", "--agent", agent, "--tool", tool]).exits(0);
    }
    for (filter, expected) in [
        (&["2"][..], &[3, 4][..]),
        (&["--actor", "bo", "--tool", "find"], &[3]),
        (&["1", "--action", "policies"], &[1]),
        (&["--since", "1h", "--action", "allowed"], &[2, 3, 4]),
        (&["--until", "2020-01-05"], &[]),
    ] {
        let found = scratch.run(&[&["audit", "--json"], filter].concat()).exits(0).lines();
        assert_eq!(
            found.iter().map(|entry| entry["seq"].as_u64().unwrap()).collect::<Vec<_>>(),
            expected,
            "{filter:?}"
        );
    }
}

#[test]
fn json_output_is_objects_and_nothing_else() {
    let scratch = Scratch::default();
    for command in [
        "init",
        "policies list",
        "policies validate",
        "policies test",
        "policies show x",
        "gate --tool t --park",
        "approvals",
        "approve x",
        "audit",
        "audit verify",
        "audit checkpoint",
        "audit export",
    ] {
        let lines = scratch.run(&[&["--json"][..], &command.split(' ').collect::<Vec<_>>()].concat()).lines();
        assert!(!lines.is_empty() && lines.iter().all(|line| line.is_object()), "{command}");
    }
}

#[test]
fn a_broken_pipe_is_quiet_and_keeps_the_status() {
    let scratch = Scratch::default();
    for (command, status, stderr) in [
        (&["gate", "--tool", "t", "--unattended", "--json"][..], 1, "REFUSED"),
        (&["audit", "export"], 0, ""),
        (&["audit"], 0, ""),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = Ran::wait(scratch.docket(command).stdout(writer).spawn().unwrap()).exits(status);
        assert_eq!(ran.stderr.split(' ').next(), Some(stderr));
    }
}

#[test]
fn colour_needs_a_terminal_and_yields_to_no_color() {
    let scratch = Scratch::default();
    assert!(!scratch.run(&["audit", "verify"]).stdout.contains('\u{1b}'));
    for (no_color, coloured) in [("", true), ("1", false)] {
        let mut command = scratch.docket(&["audit", "verify"]);
        command.env("NO_COLOR", no_color);
        assert_eq!(Terminal::run(command).expect("entries").screen().contains('\u{1b}'), coloured);
    }
}

#[test]
fn the_home_is_private() {
    fn check(path: &std::path::Path) {
        assert_eq!(
            path.metadata().unwrap().permissions().mode() & 0o777,
            if path.is_dir() { 0o700 } else { 0o600 },
            "{}",
            path.display()
        );
        std::fs::read_dir(path).into_iter().flatten().for_each(|entry| check(&entry.unwrap().path()));
    }
    let scratch = Scratch::default();
    scratch.run(&["init"]).exits(0);
    let gate = scratch.start(&["gate", "--tool", "t"]);
    let token = scratch.pending(1).remove(0);
    check(scratch.home.path());
    scratch.run(&["approve", &token]).exits(0);
    Ran::wait(gate).exits(0);
}

#[test]
fn bash_completes_commands_and_each_command_has_a_man_page() {
    let scratch = Scratch::default();
    scratch.write("complete.sh", scratch.run(&["completions", "bash"]).exits(0).stdout);
    let try_it = "source complete.sh; COMP_WORDS=(docket policies rep); COMP_CWORD=2; _docket docket rep policies; echo ${COMPREPLY[*]}";
    assert_eq!(
        docket_tests::Ran::wait(scratch.command("bash").args(["-c", try_it]).spawn().unwrap()).stdout,
        "replay\n"
    );
    scratch.run(&["man"]).exits(0).says(".TH docket 1");
    scratch.run(&["man", "pages"]).exits(0);
    assert!(scratch.read("pages/docket-audit-verify.1").contains("anchor"));
}
