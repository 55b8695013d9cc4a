//! `docket work`, with real git, a real sandbox, and scripted agents.

use std::process::Child;

use docket_tests::{Ran, Scratch, eventually, is_installed, program, repository};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::model_api::{ModelApi, calls, says};

/// A repository `ws` with one commit, under the starter policies.
fn project(workflow: &Value) -> Scratch {
    let scratch = Scratch::initialised();
    scratch.write("home/workflows/default.json", workflow.to_string());
    scratch.write("ws/notes.txt", "one\n");
    git(
        &scratch,
        "init -q -b main && git add . && git -c user.name=t -c user.email=t@example.com commit -q -m start",
    );
    scratch
}

fn with_merging(check: &str) -> Value {
    json!({"stages": [
        {"name": "todo", "role": "implementer", "check": check},
        {"name": "review", "role": "reviewer", "kind": "review", "reject": "todo"},
        {"name": "integrate", "role": "integrator", "kind": "integrate", "reject": "todo"},
        {"name": "done"},
    ]})
}

fn git(scratch: &Scratch, line: &str) -> String {
    Ran::wait(scratch.command("sh").args(["-c", &format!("cd ws && git {line}")]).spawn().unwrap())
        .exits(0)
        .stdout
        .trim()
        .into()
}

fn worker(scratch: &Scratch, role: &str, options: &[&str], script: &str) -> std::process::Command {
    let mut command =
        scratch.docket(&["work", "--json", "--family", role, "--role", role, "--workspace", "ws"]);
    let path = format!("{}:{}", program("").display(), std::env::var("PATH").unwrap());
    command
        .env("PATH", path)
        .args(options)
        .args(["--", "sh", "-c", script].iter().filter(|_| !script.is_empty()));
    command
}

fn start(scratch: &Scratch, options: &[&str], script: &str) -> Child {
    worker(scratch, "implementer", options, script).spawn().unwrap()
}

/// How each run ended.
fn work(scratch: &Scratch, role: &str, script: &str) -> Vec<String> {
    outcomes(Ran::wait(worker(scratch, role, &["--until-empty"], script).spawn().unwrap()))
}

fn outcomes(ran: Ran) -> Vec<String> {
    eprintln!("{ran:#?}");
    ran.exits(0).lines().iter().map(|line| line["outcome"].as_str().unwrap().to_owned()).collect()
}

fn add(scratch: &Scratch, title: &str) {
    scratch.run(&["task", "add", title]).exits(0);
}

fn task(scratch: &Scratch, id: &str) -> Value {
    scratch.run(&["task", "show", id, "--json"]).exits(0).json()
}

fn signal(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
}

fn is_running(marker: &str) -> bool {
    let lines = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|process| std::fs::read(process.path().join("cmdline")).ok());
    lines.into_iter().any(|line| line == format!("sleep\0{marker}\0").as_bytes())
}

const ACCEPT: &str = "echo 'VERDICT: accept'";

#[test]
fn work_is_checked_reviewed_and_merged_exactly() {
    let mut workflow = with_merging("grep -q two notes.txt && test -e installed");
    workflow["setup"] = "touch installed".into();
    let scratch = project(&workflow);
    scratch.write("ws/.git/info/exclude", "installed\n");
    for hook in ["pre-commit", "post-checkout", "post-merge", "pre-merge-commit", "reference-transaction"] {
        let file = scratch.write(
            &format!("ws/.git/hooks/{hook}"),
            format!("#!/bin/sh\ntouch {}\n", scratch.path("hooked").display()),
        );
        std::fs::set_permissions(file, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    }
    add(&scratch, "Count on");
    // Each attempt does only what it has been told was wrong.
    let agent = r#"case "$(cat)" in *"say three"*) echo three >>notes.txt ;; *"the check"*) echo two >>notes.txt ;; esac"#;
    assert_eq!(work(&scratch, "implementer", agent), ["failed", "advanced"]);
    assert_eq!(
        work(&scratch, "reviewer", "docket task reject $DOCKET_TASK --reason 'say three'"),
        ["rejected"]
    );
    assert_eq!(work(&scratch, "implementer", agent), ["advanced"]);
    let reviewer = format!(
        r#"echo sneaked >>notes.txt; case "$DOCKET_PROMPT" in *"no verdict"*) {ACCEPT} ;; *) echo 'Looks good.' ;; esac"#
    );
    assert_eq!(work(&scratch, "reviewer", &reviewer), ["failed", "advanced"]);
    assert_eq!(work(&scratch, "integrator", ""), ["advanced"]);

    assert_eq!(
        (scratch.read("ws/notes.txt").as_str(), scratch.path("hooked").exists()),
        ("one\ntwo\nthree\n", false)
    );
    assert_eq!(git(&scratch, "rev-parse main^2"), task(&scratch, "1")["reviewed"]);
    assert_eq!(
        (git(&scratch, "worktree list").lines().count(), git(&scratch, "status --short").as_str()),
        (1, "")
    );
    scratch.run(&["fleet"]).says("[sandbox only]");
    scratch.assert_verifies();
}

#[test]
fn no_slip_of_a_reviewer_accepts() {
    let mut workflow = with_merging("true");
    workflow["stages"][1]["check"] = "! grep -q bad notes.txt".into();
    let scratch = project(&workflow);
    add(&scratch, "Slip");
    let both =
        |script| outcomes(Ran::wait(start(&scratch, &["--until-empty", "--role", "reviewer"], script)));
    assert_eq!(both("echo bad >notes.txt"), ["advanced"]);
    assert!(both(ACCEPT).is_empty(), "started again, it is the same worker");
    let reordered =
        ["work", "--family", "implementer", "--role", "reviewer,implementer", "--until-empty", "--json"];
    let reordered = scratch.run(&[&reordered[..], &["--workspace", "ws", "--", "true"]].concat());
    assert!(outcomes(reordered).is_empty(), "so it is with its roles in another order");
    std::fs::create_dir(scratch.path("elsewhere")).unwrap();
    scratch
        .run(&["work", "--family", "r", "--role", "reviewer", "--workspace", "elsewhere", "--", "true"])
        .exits(2)
        .says("needs its git repository");
    assert_eq!(work(&scratch, "reviewer", &format!("echo good >notes.txt; {ACCEPT}")), ["rejected"]);
    work(&scratch, "implementer", "echo good >notes.txt");
    assert_eq!(
        work(&scratch, "reviewer", "docket task advance $DOCKET_TASK; echo 'VERDICT: reject: on reflection'"),
        ["rejected"]
    );
}

#[test]
fn an_objection_counts_wherever_it_stands() {
    let scratch = project(&with_merging("true"));
    add(&scratch, "Doubt");
    work(&scratch, "implementer", "echo two >>notes.txt");
    let reviewer = format!(
        r#"case "$DOCKET_PROMPT" in *"no verdict"*) echo 'VERDICT: reject: early'; seq 20000; {ACCEPT} ;;
           *) docket task advance $DOCKET_TASK; echo 'VERDICT: needs more work' ;; esac"#
    );
    assert_eq!(work(&scratch, "reviewer", &reviewer), ["failed", "rejected"]);
    assert!(task(&scratch, "1")["rejection"].as_str().unwrap().starts_with("early"));
}

#[test]
fn work_that_git_would_lose_is_not_delivered() {
    let scratch = project(&with_merging("true"));
    add(&scratch, "Vendor");
    let agent = r#"mkdir -p lib && echo precious >lib/x
        case "$DOCKET_PROMPT" in *"of its own"*) ;; *) cd lib && git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm x ;; esac"#;
    assert_eq!(work(&scratch, "implementer", agent), ["failed", "advanced"]);
    assert_eq!(git(&scratch, "show docket/task-1:lib/x"), "precious");
}

#[test]
fn a_conflict_without_markers_must_be_settled_and_a_rebase_is_spared() {
    let scratch = project(&with_merging("true"));
    add(&scratch, "Edit");
    work(&scratch, "implementer", "echo two >>notes.txt; echo new >other.txt");
    work(&scratch, "reviewer", ACCEPT);
    git(&scratch, "rm -q notes.txt && git -c user.name=t -c user.email=t@example.com commit -q -m remove");
    assert_eq!(work(&scratch, "integrator", ""), ["rejected"]);
    let settle = r#"case "$DOCKET_PROMPT" in *"still in conflict"*) rm notes.txt ;; esac"#;
    assert_eq!(work(&scratch, "implementer", settle), ["failed", "advanced"]);
    work(&scratch, "reviewer", ACCEPT);

    git(&scratch, "-c sequence.editor='sed -i s/^pick/edit/' rebase -q -i HEAD~1");
    assert_eq!(work(&scratch, "integrator", ""), ["blocked"]);
    git(&scratch, "rebase --abort");
    scratch.run(&["task", "unblock", "1"]).exits(0);
    assert_eq!(work(&scratch, "integrator", ""), ["advanced"]);
    assert_eq!(git(&scratch, "ls-files"), "other.txt");
    scratch.run(&["fleet", "revoke", "implementer", "implmenter"]).exits(1).says("no workflow has that role");
}

#[test]
fn work_lands_on_the_branch_that_it_started_from_and_keeps_no_secret() {
    let scratch = project(&with_merging("true"));
    scratch.write("home/config.toml", "[families.implementer]\nenv = ['MINE_CRED']");
    add(&scratch, "Aside");
    git(&scratch, "switch -q -c wip");
    let mut leaky = worker(
        &scratch,
        "implementer",
        &["--until-empty"],
        "echo two >>notes.txt; echo $MINE_CRED $DOCKET_LEASE",
    );
    outcomes(Ran::wait(leaky.env("MINE_CRED", "correct-horse").spawn().unwrap()));
    git(&scratch, "switch -q main");
    work(&scratch, "reviewer", ACCEPT);
    work(&scratch, "integrator", "");
    assert_eq!(
        [git(&scratch, "show main:notes.txt"), git(&scratch, "show wip:notes.txt")],
        ["one", "one\ntwo"]
    );
    let log = json!(scratch.entries()).to_string();
    assert!(log.contains("[REDACTED") && !log.contains("correct-horse") && !log.contains("lease-1-"));
}

#[test]
fn a_conflict_goes_back_and_a_dirty_checkout_is_spared() {
    let scratch = project(&with_merging("true"));
    ["A", "B"].into_iter().for_each(|title| add(&scratch, title));
    let both =
        worker(&scratch, "implementer", &["--until-empty", "--jobs", "2"], "echo $DOCKET_TASK >notes.txt")
            .spawn();
    assert_eq!(outcomes(Ran::wait(both.unwrap())), ["advanced"; 2]);
    work(&scratch, "reviewer", ACCEPT);
    assert_eq!(work(&scratch, "integrator", ""), ["advanced", "rejected"]);
    let resolve = r#"case "$DOCKET_PROMPT" in *"conflict markers"*) echo both >notes.txt ;; esac"#;
    assert_eq!(work(&scratch, "implementer", resolve), ["failed", "advanced"]);
    work(&scratch, "reviewer", ACCEPT);

    scratch.write("ws/notes.txt", "my own edit\n");
    assert_eq!(
        (work(&scratch, "integrator", ""), scratch.read("ws/notes.txt")),
        (vec!["blocked".into()], "my own edit\n".into())
    );
    git(&scratch, "checkout -q notes.txt");
    let blocked = scratch.run(&["task", "list", "--status", "blocked", "--json"]).json();
    scratch.run(&["task", "unblock", blocked["id"].as_str().unwrap()]).exits(0);
    assert_eq!(
        (work(&scratch, "integrator", ""), scratch.read("ws/notes.txt")),
        (vec!["advanced".into()], "both\n".into())
    );
    assert_eq!(scratch.run(&["fleet", "--json"]).json()["records"][0]["rejected"], 0);
}

#[test]
fn any_program_reaches_the_gate_and_nothing_else() {
    for config in ["", "[sandbox]\nnamespaces = false"] {
        let scratch = project(&with_merging("true"));
        scratch.write("home/config.toml", config);
        let (main, outside) =
            (git(&scratch, "rev-parse main"), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        add(&scratch, "Try the walls");
        let script = format!(
            r#"try() {{ "$@" >/dev/null 2>&1; echo $? >>statuses; }}
            try docket exec -c 'cat notes.txt'
            try docket gate --tool look --read-only --agent boss --role admin --workspace /
            try docket gate --tool pay --unattended
            try docket approvals
            try docket task cancel $DOCKET_TASK
            try cat $DOCKET_HOME/keys/signing.key
            try bash -c 'echo >/dev/tcp/127.0.0.1/{}'
            git add . && git -c user.name=a -c user.email=a@example.com commit -q -m mine && git update-ref refs/heads/main HEAD
            echo '{{"type": "turn.completed", "usage": {{"input_tokens": 9, "cached_input_tokens": 2, "output_tokens": 3}}}}'"#,
            outside.local_addr().unwrap().port()
        );
        assert_eq!(
            outcomes(Ran::wait(start(
                &scratch,
                &["--until-empty", "--worker", "w", "--dialect", "codex"],
                &script
            ))),
            ["advanced"]
        );
        assert_eq!(
            git(&scratch, "show docket/task-1:statuses").replace('\n', " "),
            "0 0 1 1 1 1 1",
            "{config}"
        );
        assert_eq!(git(&scratch, "rev-parse main"), main);
        let shown = task(&scratch, "task-1");
        assert_eq!(
            shown["runs"][0]["usage"],
            json!({"input": 7, "output": 3, "cache_read": 2, "cache_write": null})
        );
        let look = &shown["timeline"]
            .as_array()
            .unwrap()
            .iter()
            .find(|entry| entry["detail"]["tool"] == "look")
            .unwrap()["detail"];
        assert_eq!((&look["agent"], &look["role"]), (&json!("w"), &json!("implementer")));
        assert!(look["workspace"].as_str().unwrap().ends_with("task-1.1"));
    }
}

#[test]
fn a_call_for_a_sleeping_person_parks_its_task() {
    let scratch = project(&with_merging("true"));
    scratch.write("home/config.toml", "[swarm]\npark_after = '100ms'");
    ["Ask", "Other"].into_iter().for_each(|title| add(&scratch, title));
    let agent = "[ $DOCKET_TASK = task-2 ] && exit; echo run >>runs; docket exec -c 'uuidgen-of-mine; echo granted >>runs' || sleep 60";
    assert_eq!(work(&scratch, "implementer", agent), ["parked", "advanced"]);
    scratch.run(&["fleet"]).says("waits for a person");
    scratch.run(&["approve", &scratch.pending(1)[0]]).exits(0);
    assert_eq!(work(&scratch, "implementer", agent), ["advanced"]);
    assert_eq!(git(&scratch, "show docket/task-1:runs"), "run\nrun\ngranted");
    assert_eq!(scratch.run(&["fleet", "--json"]).json()["records"][0]["dropped"], 0);
}

#[test]
fn a_cancel_or_a_crash_ends_all_that_the_agent_started() {
    let scratch = project(&with_merging("true"));
    let marker = format!("600.{}", std::process::id());
    ["Cancelled", "Crashed"].into_iter().for_each(|title| add(&scratch, title));
    let mut service =
        start(&scratch, &["--lease", "2s"], &format!("sleep {marker}${{DOCKET_TASK#task-}} & wait"));
    let becomes = |task: u32, running: bool| {
        eventually("the agent starts or ends", || {
            (is_running(&format!("{marker}{task}")) == running).then_some(())
        })
    };
    becomes(1, true);
    scratch.run(&["task", "cancel", "task-1"]).exits(0);
    becomes(1, false);
    becomes(2, true);
    service.kill().and_then(|()| service.wait()).unwrap();
    becomes(2, false);
    eventually("the lease runs out", || (task(&scratch, "2")["status"] == "ready").then_some(()));
    assert_eq!(work(&scratch, "implementer", "true"), ["advanced"]);
    assert_eq!(git(&scratch, "worktree list").lines().count(), 1);
}

#[test]
fn sigterm_drains_and_a_second_gives_the_task_back() {
    for (signals, outcome) in [(1, "advanced"), (2, "released")] {
        let scratch = project(&with_merging("true"));
        ["Running", "Waiting"].into_iter().for_each(|title| add(&scratch, title));
        let mut service = start(&scratch, &[], "until [ -e go ]; do sleep 0.05; done");
        eventually("the agent runs", || {
            (task(&scratch, "1")["runs"][0]["execution"] == "running").then_some(())
        });
        let mut notices = std::io::BufRead::lines(std::io::BufReader::new(service.stderr.take().unwrap()));
        for _ in 0..signals {
            signal(&service, Signal::SIGTERM);
            assert!(notices.any(|notice| notice.unwrap().contains("the running tasks")));
        }
        if signals == 1 {
            let worktrees = git(&scratch, "worktree list --porcelain");
            std::fs::write(
                format!("{}/go", worktrees.rsplit("worktree ").next().unwrap().lines().next().unwrap()),
                "",
            )
            .unwrap();
        }
        assert_eq!(outcomes(Ran::wait(service)), [outcome]);
        assert_eq!(task(&scratch, "2")["runs"], json!([]));
    }
}

#[test]
fn an_agent_that_ignores_its_hook_is_stopped_and_costs_the_task_nothing() {
    let scratch = project(&with_merging("true"));
    add(&scratch, "Ungated");
    for script in [r#"echo '{"type": "assistant"}'; sleep 600"#, "echo done >notes.txt"] {
        Ran::wait(start(&scratch, &["--preset", "claude-code"], script))
            .exits(2)
            .says("never reached docket's gate");
    }
    Ran::wait(start(&scratch, &["--preset", "gemini", "--", "/no/such/agent"], ""))
        .exits(2)
        .says("cannot start /no/such/agent");
    let marker = format!("601.{}", std::process::id());
    let mut killed =
        start(&scratch, &["--preset", "codex", "--lease", "1s"], &format!("sleep {marker} & wait"));
    eventually("the agent starts", || is_running(&marker).then_some(()));
    killed.kill().and_then(|()| killed.wait()).unwrap();
    eventually("its child ends", || {
        (!is_running(&marker) && task(&scratch, "1")["status"] == "ready").then_some(())
    });
    let shown = task(&scratch, "1");
    assert_eq!((&shown["status"], &shown["commit"]), (&json!("ready"), &json!(null)));
}

#[test]
fn dockets_own_loop_is_a_preset() {
    let scratch = project(&with_merging("true"));
    scratch.write("home/config.toml", "[families.implementer]\npreset = 'docket'\nmodel = 'scripted'");
    add(&scratch, "Write");
    let api =
        ModelApi::replying([calls(&[("write", r#"{"path": "new.txt", "content": "hello"}"#)]), says("done")]);
    let ran = Ran::wait(
        worker(&scratch, "implementer", &["--until-empty"], "")
            .env("OPENAI_BASE_URL", &api.url)
            .spawn()
            .unwrap(),
    );
    assert_eq!(
        (outcomes(ran), git(&scratch, "show docket/task-1:new.txt")),
        (vec!["advanced".into()], "hello".into())
    );
    let shown = task(&scratch, "1");
    assert!(
        shown["runs"][0]["usage"]["output"].is_u64()
            && shown["timeline"].to_string().contains("call.allowed")
    );
}

#[test]
fn machines_share_a_board_through_a_server_and_commits_through_a_remote() {
    let mut workflow = with_merging("true");
    (workflow["remote"], workflow["branch"]) = ("origin".into(), "main".into());
    let hub = project(&workflow);
    git(&hub, "clone -q --bare . ../shared.git");
    let service = hub.serve(&[]);
    let post =
        |token: &str, verb: &str, fields: Value| service.post(&format!("/board/{verb}"), token, &fields);
    assert_eq!(post(&service.token, "add", json!({"title": "Afar"})).1["task"]["stage"], "todo");
    let agent = "docket exec -c 'echo two >>notes.txt' && ! docket exec --park -c 'git push --force' && docket task advance $DOCKET_TASK";
    hub.write(
        "home/policies/push.json",
        json!({"id": "push", "match": {"type": "command", "commands": ["git push"]}, "action": "block"})
            .to_string(),
    );
    for (role, script) in [
        ("implementer", agent),
        ("reviewer", &format!("grep -q two notes.txt && {ACCEPT}")),
        ("integrator", ""),
    ] {
        let token = hub
            .run(&["token", "create", role, "--scope", "agent", "--role", role, "--family", "pinned"])
            .stdout
            .trim()
            .to_owned();
        assert_eq!(post(&token, "claim", json!({"role": "admin"})).1["code"], "not_eligible");
        assert_eq!(
            (post(&token, "cancel", json!({"task": "task-1"})).0, service.get("/fleet", &token).0),
            (403, 403)
        );
        let machine = Scratch::default();
        Ran::wait(
            machine
                .command("git")
                .args(["clone", "-q"])
                .arg(hub.path("shared.git"))
                .arg("ws")
                .spawn()
                .unwrap(),
        )
        .exits(0);
        let mut command = worker(&machine, role, &["--until-empty"], script);
        assert_eq!(
            outcomes(Ran::wait(
                command.env("DOCKET_SERVER", &service.url).env("DOCKET_TOKEN", token).spawn().unwrap()
            )),
            ["advanced"]
        );
        assert!(!machine.path("home/docket.db").exists());
    }
    assert_eq!(git(&hub, "-C ../shared.git show main:notes.txt"), "one\ntwo");
    let timeline = service.get("/tasks/task-1", &service.token).1["timeline"].to_string();
    assert!(
        ["call.finished", "gate_denied", "pinned"].iter().all(|part| timeline.contains(part)),
        "{timeline}"
    );
    hub.assert_verifies();
}

#[test]
fn the_example_swarm_shows_what_it_says() {
    if is_installed("python3") {
        let scratch = Scratch::default();
        let mut example = scratch.command("python3");
        let ran = Ran::wait(
            example
                .arg(repository().join("examples/swarm.py"))
                .env("DOCKET", program("docket"))
                .spawn()
                .unwrap(),
        );
        let expected = [
            "A signal after 3 calls",
            "lease_lost",
            "REFUSED [approval_unavailable]",
            "unmeasured",
            "3 done",
            "The log verifies",
        ];
        expected.into_iter().fold(ran.exits(0), Ran::says);
    }
}
