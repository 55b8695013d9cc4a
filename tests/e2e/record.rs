//! Every way in takes a snapshot around a call that may write, and the log says what the call changed.

use std::io::Write;
use std::process::{Command, Stdio};

use docket_runtime::snapshots::Snapshots;
use docket_runtime::{Access, Caller, Effect, Runtime, ToolCall, ToolSpec, builtin};
use docket_tests::{Ran, Scratch, is_installed};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::hooks::{decision, event};
use crate::ways_in::site::{Site, block_on, has_namespaces};

const KEY: &str = "ghp_u8jzPde0IgxLd6GncfBAepfJBd0Kh8oOOL8d";

/// The starter policies, and a workspace with `notes.txt`. A file of more than 1,000 bytes is too large to keep.
fn site() -> Site {
    let scratch = Scratch::initialised();
    scratch.write("home/config.toml", "[snapshots]\nfile_bytes = 1000\n");
    scratch.write("ws/notes.txt", "milk\n");
    std::fs::create_dir(scratch.path("user")).unwrap();
    Site { scratch }
}

fn run(mut command: Command, arguments: &[&str]) -> Ran {
    Ran::wait(command.args(arguments).spawn().unwrap())
}

fn exec(site: &Site, line: &str) -> Ran {
    run(site.docket(), &["exec", "--unattended", "--run", "r", "-c", line])
}

fn gate(docket: Command, line: &str) -> Ran {
    run(docket, &["gate", "--unattended", "--tool", "bash", "--args", &json!({"command": line}).to_string()])
}

fn hook(mut docket: Command, options: &[&str], event: &Value) -> Value {
    docket.args(["hook", "claude-code", "--ask", "nobody"]).args(options).stdin(Stdio::piped());
    let mut child = docket.spawn().unwrap();
    child.stdin.take().unwrap().write_all(event.to_string().as_bytes()).unwrap();
    Ran::wait(child).exits(0).lines().pop().unwrap_or_default()
}

fn after(before: &Value, error: Option<&str>) -> Value {
    let mut event = before.clone();
    match error {
        None => (event["hook_event_name"], event["tool_response"]) = ("PostToolUse".into(), json!({})),
        Some(error) => {
            (event["hook_event_name"], event["error"]) = ("PostToolUseFailure".into(), error.into())
        }
    }
    event
}

fn details(site: &Site, action: &str) -> Vec<Value> {
    let entries = site.scratch.entries().into_iter();
    entries.filter(|entry| entry["action"] == action).map(|mut entry| entry["detail"].take()).collect()
}

fn last_outcome(site: &Site) -> Value {
    details(site, "call.finished").pop().unwrap()
}

/// The last outcome's changes, each as `CHANGE PATH`.
fn changed(site: &Site) -> Vec<String> {
    let outcome = last_outcome(site);
    let listed = outcome["changed"].as_array().into_iter().flatten();
    listed.map(|item| format!("{} {}", item["change"], item["path"]).replace('"', "")).collect()
}

/// The run of each call that has a snapshot in this home, and whether it is still open.
fn snapshots_in(site: &Site, home: &str) -> Vec<(String, bool)> {
    let home = docket_runtime::Home::at(site.scratch.path(home));
    let calls = Snapshots::of(&home, &Default::default()).list().unwrap();
    calls.into_iter().map(|call| (call.run.unwrap(), call.is_open)).collect()
}

fn closed(run: &str) -> [(String, bool); 1] {
    [(run.into(), false)]
}

fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

#[test]
fn an_outcome_lists_what_a_command_changed_with_hashes() {
    let site = site();
    site.scratch.write("ws/old.txt", "old\n");
    exec(&site, "echo eggs > notes.txt; rm old.txt; mkdir -p a/b c; echo new > a/b/new.txt").exits(0);
    let expected = json!([
        {"path": "a/b/new.txt", "change": "added", "before": null, "after": sha256("new\n")},
        {"path": "c", "change": "added", "before": null, "after": null},
        {"path": "notes.txt", "change": "modified", "before": sha256("milk\n"), "after": sha256("eggs\n")},
        {"path": "old.txt", "change": "deleted", "before": sha256("old\n"), "after": null},
    ]);
    assert_eq!(last_outcome(&site)["changed"], expected);
    assert_eq!(details(&site, "call.allowed")[0]["run_name"], "r");
    assert_eq!(snapshots_in(&site, "home"), closed("r"));
    site.scratch.assert_verifies();
}

#[test]
fn files_that_a_command_does_not_name_are_recorded_too() {
    let site = site();
    site.scratch.write("home/policies/all.json", json!([crate::tools::rule("allow", "*"), {"id": "more", "action": "allow", "match": {"type": "command", "commands": ["sed", "cp"]}}]).to_string());
    exec(&site, "sed -i.bak s/milk/tea/ notes.txt").exits(0);
    assert_eq!(changed(&site), ["modified notes.txt", "added notes.txt.bak"]);
    exec(&site, "rm *.bak").exits(0);
    assert_eq!(changed(&site), ["deleted notes.txt.bak"]);
}

#[test]
fn a_commit_is_listed_in_place_of_gits_files() {
    let site = site();
    let set_up = "git init -q -b main && git config user.name t && git config user.email t@example.com";
    run(site.command("sh"), &["-c", set_up]).exits(0);
    exec(&site, "git add notes.txt && git commit -qm notes").exits(0);
    let head = run(site.command("git"), &["rev-parse", "HEAD"]).stdout;
    assert_eq!(
        last_outcome(&site)["commits"],
        json!([{"ref": "refs/heads/main", "before": null, "after": head.trim()}])
    );
    assert!(changed(&site).is_empty());
}

#[test]
fn a_long_list_is_cut_and_a_secret_in_a_name_is_masked() {
    let site = site();
    let call = gate(site.docket(), "cargo build").exits(0).stdout;
    for name in (0..250).map(|number| format!("z{number}")).chain([KEY.into()]) {
        site.scratch.write(&format!("ws/{name}"), "");
    }
    run(site.docket(), &["outcome", call.trim()]).exits(0);
    let outcome = last_outcome(&site);
    assert_eq!((changed(&site).len(), &outcome["changed_count"]), (200, &json!(251)));
    assert_eq!(outcome["changed_digest"].as_str().unwrap().len(), 64);
    assert!(!outcome.to_string().contains(KEY), "{outcome}");
}

#[test]
fn a_call_that_reads_or_is_refused_leaves_no_snapshot() {
    let site = site();
    for line in [
        "cat notes.txt | wc -l",
        "cd . && ls -la 2>/dev/null",
        "test -f notes.txt && git status; git log -1",
        "x=1; echo $x; grep -rn milk .",
    ] {
        exec(&site, line);
    }
    assert_eq!(details(&site, "call.finished").len(), 4);
    assert!(!site.scratch.path("home/snapshots").exists());
    exec(&site, "rm notes.txt; git push").exits(126);
    assert_eq!(snapshots_in(&site, "home"), []);
}

#[test]
fn the_users_edits_while_a_call_waits_are_not_the_calls() {
    for is_remote in [false, true] {
        let site = site();
        let server = is_remote.then(|| site.server());
        let docket = || server.as_ref().map_or_else(|| site.docket(), |server| site.docket_for(server));
        let gating =
            docket().args(["gate", "--tool", "bash", "--args", r#"{"command": "unheard-of"}"#]).spawn();
        let request = site.scratch.pending(1).remove(0);
        site.scratch.write("ws/notes.txt", "the user's\n");
        site.scratch.run(&["approve", &request]).exits(0);
        let call = Ran::wait(gating.unwrap()).exits(0).stdout;
        site.scratch.write("ws/made.txt", "");
        run(docket(), &["outcome", call.trim()]).exits(0);
        assert_eq!(changed(&site), ["added made.txt"]);
        // A call without a run is named by its id.
        assert_eq!(last_outcome(&site)["run_name"], call.trim());
        assert_eq!(snapshots_in(&site, if is_remote { "other-home" } else { "home" }), closed(call.trim()));
    }
}

#[test]
fn the_hook_after_a_tool_closes_its_call_also_if_it_failed() {
    for is_remote in [false, true] {
        let site = site();
        let server = is_remote.then(|| site.server());
        let docket = || server.as_ref().map_or_else(|| site.docket(), |server| site.docket_for(server));
        let calls = [
            (
                "Write",
                json!({"file_path": "notes.txt", "content": "tea"}),
                "notes.txt",
                None,
                "modified notes.txt",
            ),
            ("Bash", json!({"command": "touch half; false"}), "half", Some("Exit code 1"), "added half"),
        ];
        for (tool, input, file, error, expected) in calls {
            let before = event(&site.scratch, "claude-code", tool, input);
            assert_eq!(decision(&hook(docket(), &["--sandbox", "off"], &before)), "allow");
            site.scratch.write(&format!("ws/{file}"), "tea");
            hook(docket(), &["--sandbox", "off"], &after(&before, error));
            assert_eq!(changed(&site), [expected]);
        }
        let home = if is_remote { "other-home" } else { "home" };
        assert_eq!(snapshots_in(&site, home), [closed("s"), closed("s")].concat());
        assert_eq!(site.scratch.path("home/snapshots").exists(), !is_remote);
    }
}

#[test]
fn a_reserved_command_takes_its_snapshot_when_it_runs() {
    if !has_namespaces("a reserved command") {
        return;
    }
    let site = site();
    let reply = hook(
        site.docket(),
        &[],
        &event(&site.scratch, "claude-code", "Bash", json!({"command": "rm *.txt"})),
    );
    assert_eq!(snapshots_in(&site, "home"), []);
    site.scratch.write("ws/notes.txt", "the user's\n");
    let line = reply["hookSpecificOutput"]["updatedInput"]["command"].as_str().unwrap();
    run(site.command("bash"), &["-c", line]).exits(0);
    let outcome = last_outcome(&site);
    assert_eq!(outcome["changed"][0]["before"], sha256("the user's\n"));
    let snapshots = Snapshots::of(&site.scratch.home, &Default::default());
    assert_eq!(outcome["call"], snapshots.of_run("s").unwrap()[0].call.as_str());
}

#[test]
fn without_a_snapshot_only_a_call_that_may_destroy_needs_a_person() {
    let site = site();
    site.scratch.write("home/config.toml", format!("[snapshots]\nfree_bytes = {}\n", 1_u64 << 60));
    exec(&site, "rm notes.txt").exits(126).says("no snapshot could be taken");
    exec(&site, "echo tea > notes.txt").exits(126);
    // The person is told even if the call is held for another reason too.
    exec(&site, "git reset --hard").exits(126).says("no snapshot could be taken");
    let reply = hook(
        site.docket(),
        &[],
        &event(&site.scratch, "claude-code", "Bash", json!({"command": "rm notes.txt"})),
    );
    assert_eq!(decision(&reply), "deny");
    assert_eq!(site.scratch.read("ws/notes.txt"), "milk\n");

    exec(&site, "mkdir new && cp notes.txt new/ && echo tea > more.txt").exits(0);
    assert!(last_outcome(&site)["no_snapshot"].is_string());
    let call = gate(site.docket(), "touch other.txt").exits(0).stdout;
    run(site.docket(), &["outcome", call.trim()]).exits(0);
    assert!(last_outcome(&site)["no_snapshot"].is_string());

    let removing = site.docket().args(["exec", "-c", "rm notes.txt"]).spawn().unwrap();
    site.scratch.run(&["approve", &site.scratch.pending(1)[0]]).exits(0);
    Ran::wait(removing).exits(0);

    site.scratch.write("home/config.toml", "[snapshots]\nenabled = false\n");
    exec(&site, "rm more.txt").exits(0);
}

#[test]
fn a_snapshot_that_is_out_of_time_holds_its_call_and_not_later_ones() {
    let site = site();
    let runtime = site.scratch.runtime().build().unwrap();
    let caller = Caller::new("a").workspace(site.workspace()).approval(docket_runtime::ApprovalMode::Refuse);
    let (bash, line) = (ToolSpec::new("bash", Effect::Writes), json!({"command": "rm *.txt"}));
    let hurried = caller.clone().snapshot_time_limit(std::time::Duration::ZERO);
    let refusal = block_on(runtime.gate(&hurried, &bash, line.clone())).unwrap_err();
    assert!(refusal.to_string().contains("no snapshot could be taken"), "{refusal}");
    block_on(runtime.gate(&caller, &bash, line)).unwrap();
}

#[test]
fn what_no_snapshot_keeps_is_not_changed_without_a_person() {
    let site = site();
    let commands = json!({"type": "command", "commands": ["rm", "mv"]});
    site.scratch.write(
        "home/policies/more.json",
        json!({"id": "more", "action": "allow", "match": commands}).to_string(),
    );
    site.scratch.write("ws/data/big.bin", [7; 2000]);
    site.scratch.write("ws/conf/.env", "A=1\n");
    site.scratch.write("ws/plain/a.txt", "");
    let server = site.server();
    for docket in [&(|| site.docket()) as &dyn Fn() -> Command, &|| site.docket_for(&server)] {
        site.scratch.write("other-home/config.toml", site.scratch.read("home/config.toml"));
        for line in [
            "rm data/big.bin",
            "echo > data/big.bin",
            "rm -r data",
            "rm data/*.bin",
            "mv data d",
            "cp notes.txt data/big.bin",
        ] {
            gate(docket(), line).exits(1).says("data/big.bin, and snapshots keep no file that large");
        }
        gate(docket(), "rm -r conf")
            .exits(1)
            .says("snapshots keep no secret file, and it may change conf/.env");
        for line in [
            "rm -r plain",
            "rm data/*.txt",
            "rm conf/*",
            "cp notes.txt data",
            "mkdir -p data conf",
            "git add .",
            "ruff format .",
            "cat data/big.bin",
        ] {
            gate(docket(), line).exits(0);
        }
    }
}

#[test]
fn an_approver_is_told_what_an_unconfined_command_could_delete_for_good() {
    let site = site();
    site.scratch.write("other-home/config.toml", site.scratch.read("home/config.toml"));
    site.scratch.write("ws/big.bin", [7; 2000]);
    site.scratch.write("ws/.env", "A=1\n");
    let (server, warning) = (site.server(), "deletes .env, big.bin, no undo can bring that back");
    for line in ["git clean -fdx", "git reset --hard", "find . -delete", "unheard-of"] {
        gate(site.docket(), line).exits(1).says(warning);
        gate(site.docket_for(&server), line).exits(1).says(warning);
    }
    assert!(!gate(site.docket(), "git push").exits(1).stderr.contains(warning));
    if has_namespaces("a shielded file") {
        assert!(!exec(&site, "git clean -fdx").exits(126).stderr.contains(warning));
    }
}

#[test]
fn code_in_the_sandbox_cannot_change_a_large_file_unasked() {
    if !has_namespaces("large files in the sandbox") {
        return;
    }
    let site = site();
    let script = json!({"type": "command", "commands": ["./clean.sh"]});
    site.scratch.write(
        "home/policies/more.json",
        json!({"id": "more", "action": "allow", "match": script}).to_string(),
    );
    site.scratch.write("ws/big.bin", [7; 2000]);
    site.scratch.write("ws/clean.sh", "exec 2>/dev/null; echo > big.bin; rm -f big.bin notes.txt; true");
    exec(&site, "bash clean.sh")
        .exits(0)
        .says("too large for a snapshot, so they were read-only")
        .says("/big.bin");
    assert_eq!(changed(&site), ["deleted notes.txt"]);
    assert_eq!(site.scratch.read("ws/big.bin").len(), 2000);

    for approved in [&["--write", "big.bin", "-c", "bash clean.sh"][..], &["-c", "rm big.bin"]] {
        site.scratch.write("ws/big.bin", [7; 2000]);
        let running = site.docket().arg("exec").args(approved).spawn().unwrap();
        site.scratch.run(&["approve", &site.scratch.pending(1)[0]]).exits(0);
        Ran::wait(running).exits(0);
        assert_eq!(changed(&site), ["deleted big.bin"]);
    }
}

#[test]
fn no_agent_can_undo_or_touch_the_snapshots() {
    let site = site();
    site.scratch.write("home/policies/all.json", json!([crate::tools::rule("allow", "*")]).to_string());
    let wrapped = [
        "docket undo r",
        "docket --json undo r --yes",
        "env A=1 timeout 5 docket undo r",
        "bash -c 'docket undo r'",
        "echo r | xargs docket undo",
        "eval 'docket undo r'",
    ];
    for line in wrapped {
        gate(site.docket(), line).exits(1).says("may not control docket");
    }
    exec(&site, "docket undo r").exits(126).says("may not control docket");
    // As for a worker, whose workspace is inside the home.
    site.scratch.write("home/work/1/a.txt", "");
    for line in ["rm -r ../../snapshots", "ls ../../snapshots/objects"] {
        let mut docket = site.docket();
        docket.current_dir(site.scratch.path("home/work/1"));
        gate(docket, line).exits(1).says("may not touch docket's own files");
    }
}

#[test]
fn only_tools_that_declare_a_write_take_a_snapshot_and_none_in_memory() {
    let site = site();
    site.scratch.write("home/policies/all.json", json!([crate::tools::rule("allow", "*")]).to_string());
    let caller = Caller::new("a").workspace(site.workspace()).run("r");
    let write = || ToolCall::new("write", json!({"path": "new.txt", "content": "x"}));
    let in_memory = Runtime::in_memory().home(site.scratch.home.clone()).tool(builtin::write());
    block_on(in_memory.build().unwrap().dispatch_tool(&caller, write())).output.unwrap();
    let runtime = site.scratch.runtime().tool(builtin::write()).build().unwrap();
    let save = ToolSpec::new("save", Effect::Writes);
    block_on(runtime.gate(&caller, &save, json!({"path": "notes.txt"}))).unwrap();
    assert!(!site.scratch.path("home/snapshots").exists());

    let declared = save.path("/to", Access::Write);
    let clearance = block_on(runtime.gate(&caller, &declared, json!({"to": "notes.txt"}))).unwrap();
    site.scratch.write("ws/notes.txt", "saved");
    site.scratch.write("ws/new.txt", "the user's");
    block_on(runtime.report(&clearance.call, Ok(Value::Null))).unwrap();
    assert_eq!(changed(&site), ["modified notes.txt"]);
    block_on(runtime.dispatch_tool(&caller, write())).output.unwrap();
    assert_eq!(changed(&site), ["modified new.txt"]);
}

#[test]
fn a_hosts_prompt_is_logged_masked_and_once() {
    let site = site();
    let by_user = |content: Value| json!({"type": "user", "message": {"role": "user", "content": content}});
    let lines = [
        by_user(format!("Tidy up with {KEY}").into()),
        by_user(json!([{"type": "tool_result", "content": "not the user's"}])),
        json!({"type": "user", "isMeta": true, "message": {"content": "nor this"}}),
        json!({"type": "event_msg", "payload": {"type": "user_message", "message": "Go on"}}),
    ];
    let mut transcript = String::new();
    for line in lines {
        transcript += &format!("{line}\n");
        let mut reading = event(&site.scratch, "claude-code", "Read", json!({"file_path": "notes.txt"}));
        reading["transcript_path"] = json!(site.scratch.write("transcript.jsonl", &transcript));
        hook(site.docket(), &[], &reading);
    }
    let prompts: Vec<_> = details(&site, "call.allowed").iter().map(|call| call["prompt"].clone()).collect();
    assert!(
        prompts[0].as_str().is_some_and(|first| first.starts_with("Tidy up with [") && !first.contains(KEY)),
        "{prompts:?}"
    );
    assert_eq!(prompts[1..], [Value::Null, Value::Null, "Go on".into()]);
}

#[test]
fn a_workers_attempt_is_a_run_with_snapshots_on_its_own_machine() {
    if !has_namespaces("a worker") || !is_installed("git") {
        return;
    }
    for is_remote in [false, true] {
        let site = site();
        let repository = "git init -q -b main && git add . && git -c user.name=t -c user.email=t@example.com commit -qm start
            git clone -q --bare . ../shared.git && git remote add origin ../shared.git";
        run(site.command("sh"), &["-ec", repository]).exits(0);
        let stages = json!([{"name": "todo", "role": "implementer"}, {"name": "done"}]);
        let workflow = json!({"stages": stages, "remote": "origin", "branch": "main"});
        site.scratch.write("home/workflows/default.json", workflow.to_string());
        site.scratch.run(&["task", "add", "Drop the notes"]).exits(0);
        let server = is_remote.then(|| site.server());
        let mut docket = server.as_ref().map_or_else(|| site.docket(), |server| site.docket_for(server));
        docket.args([
            "work",
            "--json",
            "--until-empty",
            "--family",
            "scripted",
            "--role",
            "implementer",
            "--",
        ]);
        docket.arg(docket_tests::program("docket"));
        let worked = run(docket, &["exec", "-c", "rm *.txt"]).exits(0);
        assert_eq!(worked.json()["outcome"], "advanced", "{worked:#?}");

        let allowed = details(&site, "call.allowed").remove(0);
        assert_eq!([&allowed["run_name"], &allowed["prompt"]], ["task-1.1", "Drop the notes"]);
        assert_eq!(changed(&site), ["deleted notes.txt"]);
        assert_eq!(snapshots_in(&site, if is_remote { "other-home" } else { "home" }), closed("task-1.1"));
        assert_eq!(site.scratch.path("home/snapshots").exists(), !is_remote);
    }
}
