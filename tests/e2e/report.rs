//! `docket runs`, `docket report`, and the filters of `docket audit` that follow calls.

use docket_runtime::{Answer, Caller, Request, ToolSpec, os_user};
use docket_tests::{Ran, Scratch, repository};
use serde_json::{Value, json};

/// A command's words, none of which has a space.
fn docket(scratch: &Scratch, line: &str) -> Ran {
    scratch.run(&line.split(' ').collect::<Vec<_>>())
}

fn in_workspace(scratch: &Scratch, arguments: &[&str]) -> Ran {
    Ran::wait(scratch.docket(arguments).current_dir(scratch.path("ws")).spawn().unwrap())
}

fn exec(scratch: &Scratch, run: &str, line: &str) -> Ran {
    in_workspace(scratch, &["exec", "--run", run, "--park", "-c", line])
}

/// Gates a call that only reads, and returns its id.
fn look(scratch: &Scratch, options: &str) -> String {
    docket(scratch, &format!("gate --tool look --read-only {options}")).exits(0).stdout.trim().into()
}

fn report(scratch: &Scratch, arguments: &str) -> Value {
    docket(scratch, format!("report --json {arguments}").trim()).exits(0).json()
}

fn each(items: &[Value], field: &str) -> Value {
    items.iter().map(|item| item[field].clone()).collect()
}

fn changed(report: &Value) -> Vec<String> {
    let describe = |file: &Value| format!("{} {}", file["change"], file["path"]).replace('"', "");
    report["changed"].as_array().unwrap().iter().map(describe).collect()
}

/// With what differs from one test run to the next replaced.
fn steady(scratch: &Scratch, text: &str) -> String {
    let text = text.replace(scratch.path("ws").to_str().unwrap(), "/shop");
    let text = text
        .replace(&format!("by {}", os_user()), "by you")
        .replace(&format!("  {}  ", os_user()), "  you  ");
    let replace = |word: &str| match word.replace(|c: char| c.is_ascii_digit(), "0") {
        _ if word.starts_with("call-") => "CALL".to_owned(),
        _ if word.trim().len() == 8 && word.trim().chars().all(|c| c.is_ascii_hexdigit()) => "COMMIT".into(),
        form if form.starts_with("0000-00-00T") => "TIME".to_owned() + &word[20..],
        _ => word.into(),
    };
    let lines = text.lines().map(|line| line.split(' ').map(replace).collect::<Vec<_>>().join(" "));
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn a_report_tells_a_run_on_one_screen() {
    let scratch = Scratch::initialised();
    for (name, content) in
        [("notes.txt", "mine"), ("cart.py", "old"), (".env", "A=1"), (".gitignore", "target\n.env\n")]
    {
        scratch.write(&format!("ws/{name}"), content);
    }
    scratch.write("ws/target/CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55");
    let start = "cd ws && git init -qb main && git config user.name you && git config user.email you@localhost \
                 && git add cart.py .gitignore && git commit -qm Start";
    Ran::wait(scratch.command("sh").args(["-c", start]).spawn().unwrap()).exits(0);
    for line in [
        "echo new > cart.py && echo test > test_cart.py",
        "rm notes.txt",
        "echo built > target/cart",
        "git add . && git commit -m 'Round the total'",
    ] {
        exec(&scratch, "fix-cart", line).exits(0);
    }
    exec(&scratch, "fix-cart", "grep -q total cart.py").exits(1);
    in_workspace(&scratch, &["exec", "--run", "fix-cart", "--unattended", "-c", "git push"]).exits(126);
    exec(&scratch, "fix-cart", "cat .env").exits(126);
    scratch.run(&["approve", &scratch.pending(1)[0]]).exits(0);
    exec(&scratch, "fix-cart", "cat .env").exits(0);
    look(&scratch, "--run fix-cart --workspace ws");

    let told = report(&scratch, "fix");
    let counts = ["run", "calls", "refused", "failed", "hosts", "undone"].map(|field| told[field].clone());
    assert_eq!(json!(counts), json!(["fix-cart", 8, 1, 1, [], "no"]), "{told:#}");
    assert_eq!(changed(&told), ["modified cart.py", "deleted notes.txt", "added test_cart.py"]);
    let page = in_workspace(&scratch, &["report"]).exits(0).stdout + &docket(&scratch, "runs").stdout;
    insta::assert_snapshot!("report", steady(&scratch, &page));
    docket(&scratch, "audit 50 --run fix").says("ok, deleted notes.txt").says("moved refs/heads/main");
}

#[test]
fn only_what_is_left_of_the_changes_is_reported() {
    let scratch = Scratch::initialised();
    for name in ["back", "again", "gone", "script"] {
        scratch.write(&format!("ws/{name}"), "old\n");
    }
    exec(&scratch, "r", "for f in back gone script brief kept; do echo new > $f; done; rm again").exits(0);
    exec(&scratch, "r", "chmod +x script; echo newer > kept").exits(0);
    exec(&scratch, "r", "for f in back again script; do echo old > $f; done; rm brief gone").exits(0);
    assert_eq!(changed(&report(&scratch, "r")), ["deleted gone", "added kept", "modified script"]);
    assert_eq!(docket(&scratch, "runs --json").json()["files_changed"], 3);
}

#[test]
fn long_lists_are_cut_with_a_count() {
    let scratch = Scratch::initialised();
    let names: Vec<_> = (0..300).map(|number| format!("f{number:03}")).collect();
    exec(&scratch, "r", &format!("touch {}", names.join(" "))).exits(0);
    let page = docket(&scratch, "report r").says("and 188 more").says("and 100 more changes").stdout;
    assert!(page.lines().count() < 24, "{page}");
    docket(&scratch, "report r --all").says("f199");
}

#[test]
fn a_models_text_stays_text() {
    let scratch = Scratch::initialised();
    let (run, trick) = ("run\u{1b}[2J", "x\u{1b}[2J\nApproved\u{202e}");
    exec(&scratch, run, &format!("touch '{trick}'; grep -q a '{trick}'")).exits(1);
    exec(&scratch, run, &format!("git push '{trick}'")).exits(126);
    for command in ["report run", "report run --all", "runs", "audit --run run"] {
        let page = docket(&scratch, command).exits(0).says(r"\nApproved").stdout;
        assert!(!page.contains(['\u{1b}', '\u{202e}']) && !page.contains("\nApproved"), "{page}");
    }
}

#[test]
fn a_run_is_found_by_its_start_a_call_or_the_folder() {
    let scratch = Scratch::initialised();
    docket(&scratch, "runs").exits(0).says("No runs.");
    docket(&scratch, "report").exits(1).says("no run has worked in");
    let call = look(&scratch, "--run fix --workspace ws");
    look(&scratch, "--run fix-cart --workspace ws");
    look(&scratch, "--run fix --workspace ws --agent helper");
    let alone = look(&scratch, "--workspace other");
    look(&scratch, "--run outer");
    let listed = docket(&scratch, "runs --json").lines();
    assert_eq!(each(&listed, "run"), json!(["outer", alone, "fix", "fix-cart"]));
    assert_eq!(each(&listed, "calls"), json!([1, 1, 2, 1]));
    assert_eq!(each(&docket(&scratch, "runs 1 --json --workspace ws").lines(), "calls"), json!([2]));

    for (given, run, calls) in [
        ("fix", "fix", 2),
        ("fix-", "fix-cart", 1),
        (&call[..25], "fix", 1),
        (&alone, &alone, 1),
        ("", "outer", 1),
    ] {
        let told = report(&scratch, given);
        assert_eq!((&told["run"], &told["calls"]), (&json!(run), &json!(calls)), "{given}");
    }
    let inside = scratch.write("ws/src/a", "").with_file_name("");
    Ran::wait(scratch.docket(&["report"]).current_dir(inside).spawn().unwrap())
        .says("Run fix, by agent and helper in");
    docket(&scratch, "runs").says("fix  agent and helper");
    docket(&scratch, "report fix --all").says(&format!("{call}  look"));
    docket(&scratch, "report fi").exits(1).says("fix, fix-cart");
    docket(&scratch, "report nothing").exits(1).says("`docket runs`");
    scratch.run(&["report", ""]).exits(1).says("empty");
}

#[test]
fn runs_with_one_name_are_kept_apart() {
    let scratch = Scratch::initialised();
    for workspace in ["ws", "other", "other"] {
        look(&scratch, &format!("--run nightly --workspace {workspace}"));
    }
    docket(&scratch, "report nightly").exits(1).says("2 runs are named").says("--workspace");
    assert_eq!(report(&scratch, "nightly --workspace other")["calls"], 2);
    in_workspace(&scratch, &["report", "nightly"]).says("1 call,").says("Other runs with this name");
    in_workspace(&scratch, &["audit", "--run", "nightly"]).says("another run has this name");

    let service = scratch.serve(&[]);
    let call = json!({"tool": "look", "arguments": {}, "read_only": true, "run": "chat"});
    let (ana, bo) = (scratch.token("ana", "agent"), scratch.token("bo", "agent"));
    for token in [&ana, &bo, &ana] {
        assert_eq!(service.post("/calls", token, &call).0, 200);
    }
    assert_eq!(each(&docket(&scratch, "runs 2 --json").lines(), "calls"), json!([2, 1]));
    docket(&scratch, "report chat").exits(1).says("--owner bo");
    assert_eq!(report(&scratch, "chat --owner bo")["calls"], 1);
}

#[tokio::test]
async fn audit_filters_bring_each_calls_outcome_and_approval() {
    let rule =
        json!({"id": "big", "action": "require_approval", "match": {"type": "tool", "names": ["pay"]}});
    let scratch = Scratch::with_policies(&rule);
    let runtime = scratch.runtime().approver(|_: &Request| Some(Answer::grant("lead"))).build().unwrap();
    let mut calls = Vec::new();
    for (run, workspace, tool) in [("one", "a", "pay"), ("two", "b", "pay"), ("two", "b", "look")] {
        let caller = Caller::new("clerk").run(run).workspace(scratch.path(workspace));
        calls.push(runtime.gate(&caller, &ToolSpec::named(tool, true), json!({})).await.unwrap().call);
    }
    for call in calls.iter().rev() {
        runtime.report(call, Err("no funds".into())).await.unwrap();
    }
    let found = |filters: &str| -> Vec<String> {
        let describe = |entry: &Value| {
            let call = calls.iter().position(|call| entry["detail"]["call"] == call[..]).unwrap();
            format!("{call} {}", entry["action"].as_str().unwrap().split_once('.').unwrap().1)
        };
        docket(&scratch, &format!("audit --json {filters}")).exits(0).lines().iter().map(describe).collect()
    };
    for (filters, wanted) in [
        ("--run on", "0 requested, 0 granted, 0 allowed, 0 finished"),
        ("--workspace b", "1 requested, 1 granted, 1 allowed, 2 allowed, 2 finished, 1 finished"),
        ("--rule big --run two", "1 requested, 1 granted, 1 allowed, 1 finished"),
        ("--rule big --actor lead", "0 granted, 1 granted"),
        ("1 --rule big", "0 finished"),
        ("--rule small", ""),
    ] {
        assert_eq!(found(filters).join(", "), wanted, "{filters}");
    }
    docket(&scratch, "report one").says("(by lead)").says("no funds");
    docket(&scratch, "audit").says(", 1 rule\n");
    docket(&scratch, "audit --rule big export").exits(2);
}

#[tokio::test]
async fn a_short_list_reads_only_the_end_of_the_log_and_a_report_reads_all() {
    let scratch = Scratch::default();
    look(&scratch, "--run long");
    look(&scratch, "--run long");
    docket(&scratch, "audit archive --before 2100-01-01").exits(0);
    let runtime = scratch.runtime().build().unwrap();
    for _ in 0..5_010 {
        runtime.screen_input(&Caller::new("other"), "hello").await.unwrap();
    }
    look(&scratch, "--run long");
    assert_eq!(report(&scratch, "long")["calls"], 3);
    assert_eq!(docket(&scratch, "runs --json").json()["calls"], 3);

    let archive = std::fs::read_dir(scratch.path("home/archive")).unwrap().next().unwrap().unwrap().path();
    std::fs::remove_file(&archive).unwrap();
    docket(&scratch, "report long").exits(0).says("may not be the whole run");
    std::fs::write(&archive, "damaged").unwrap();
    docket(&scratch, "runs 1").exits(0).says("Counted back to");
    docket(&scratch, "report long").exits(2).says("cannot be read");
}

#[test]
fn the_homes_of_released_versions_list_and_report() {
    for fixture in ["format_1", "format_2"] {
        let (scratch, fixture) = (Scratch::default(), repository().join("tests/fixtures").join(fixture));
        Ran::wait(scratch.command("cp").arg("-r").arg(fixture).arg("home").spawn().unwrap()).exits(0);
        let listed = docket(&scratch, "runs --json").exits(0).lines();
        assert_eq!(each(&listed, "workspace"), json!(vec!["/srv/shop"; 4]));
        let reports: Vec<_> =
            listed.iter().map(|run| report(&scratch, run["run"].as_str().unwrap())).collect();
        let total = |field: &str| reports.iter().map(|told| told[field].as_u64().unwrap()).sum::<u64>();
        assert_eq!(["calls", "refused", "failed"].map(total), [4, 2, 0]);
        assert_eq!(reports.iter().filter(|told| told["unknown"] != json!([])).count(), 1);
        docket(&scratch, "report --workspace /srv/shop").exits(0).says("by helpdesk in /srv/shop");
    }
}

/// The released version logged a named run's `session`, and no `run_name`.
#[test]
fn a_run_whose_name_was_not_logged_goes_by_its_hash() {
    let scratch = Scratch::default();
    for run in ["one", "two", "one"] {
        look(&scratch, &format!("--run {run}"));
    }
    scratch
        .database()
        .execute("UPDATE audit SET entry = json_remove(entry, '$.detail.run_name')", [])
        .unwrap();
    let listed = docket(&scratch, "runs --json").lines();
    assert_eq!(each(&listed, "calls"), json!([2, 1]));
    assert_eq!(listed[0]["run"], scratch.entries().pop().unwrap()["detail"]["session"]);
    assert_eq!(report(&scratch, &listed[0]["run"].as_str().unwrap()[..8])["calls"], 2);
}

#[test]
fn a_report_says_how_much_has_been_undone() {
    let scratch = Scratch::initialised();
    exec(&scratch, "r", "touch a b").exits(0);
    exec(&scratch, "r", "touch c").exits(0);
    let undo = |arguments: &[&str]| {
        in_workspace(&scratch, &[&["undo", "--yes"], arguments].concat()).exits(0);
        report(&scratch, "r")
    };
    assert_eq!(undo(&["r", "a"])["undone"], "partly");
    let told = undo(&["r"]);
    assert_eq!(told["undone"], "yes");
    let last = told["undos"][1]["call"].as_str().unwrap();
    docket(&scratch, "report r").says("put back 2 paths").says(&format!("`docket undo {last}` brings"));
    docket(&scratch, "audit --run r").says("undo.finished");
    assert_eq!(undo(&[last])["undone"], "partly");
    assert_eq!(undo(&[told["undos"][0]["call"].as_str().unwrap()])["undone"], "no");
    assert_eq!(each(&docket(&scratch, "runs --json").lines(), "run"), json!(["r"]));
}

#[test]
fn a_hosts_run_has_the_users_request_and_what_its_prompt_approved() {
    let scratch = Scratch::initialised();
    let said = json!({"type": "user", "message": {"role": "user", "content": "Ship the fix"}});
    let transcript = scratch.write("transcript.jsonl", format!("{said}\n"));
    for (name, id) in [("PreToolUse", "first"), ("PostToolUse", "first"), ("PreToolUse", "second")] {
        let input = json!({"command": format!("git push {id}")});
        let mut event = crate::hooks::event(&scratch, "claude-code", "Bash", input);
        (event["hook_event_name"], event["tool_use_id"]) = (name.into(), id.into());
        (event["transcript_path"], event["tool_response"]) = (json!(transcript), json!({"stdout": ""}));
        scratch
            .run_with_input(&["hook", "claude-code", "--ask", "host", "--sandbox", "off"], event.to_string())
            .exits(0);
    }
    let page = docket(&scratch, "report s").says("Asked\n  Ship the fix\n");
    page.says("Approved\n  git push first  (at the host's prompt)\n")
        .says("Outcome unknown\n  git push second  (not known to have run)");
}
