//! How an agent is started, confined and ended.

mod spending;

use std::os::unix::fs::PermissionsExt;
use std::process::Child;
use std::time::Duration;

use docket_runtime::board::Preset;
use docket_runtime::worker::{AttemptOutcome, Event, Notice, Options, Worker};
use docket_tests::{Ran, eventually, program};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::{add, git, outcomes, project, start, task, with_merging, work, worker};
use crate::model_api::{ModelApi, calls, says};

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
    let agent = "[ $DOCKET_TASK = task-2 ] && exec touch other; echo run >>runs; docket exec -c 'uuidgen-of-mine; echo granted >>runs' || sleep 60";
    assert_eq!(work(&scratch, "implementer", agent), ["parked", "advanced"]);
    scratch.run(&["fleet"]).says("waits for a person");
    scratch.run(&["approve", &scratch.pending(1)[0]]).exits(0);
    assert_eq!(work(&scratch, "implementer", agent), ["advanced"]);
    assert_eq!(git(&scratch, "show docket/task-1:runs"), "run\nrun\ngranted");
    assert_eq!(scratch.run(&["fleet", "--json"]).json()["records"][0]["dropped"], 0);
}

#[test]
fn an_answer_lasts_through_an_attempts_parks_or_in_every_worktree_of_its_project() {
    let scratch = project(&with_merging("true"));
    scratch.write("home/config.toml", "[swarm]\npark_after = '100ms'");
    let agent = r#"use() { call=$(docket gate --tool $1) && docket outcome $call --result done; }
        use mail && use print && use mail && touch sent || sleep 60"#;
    let answer = |span| scratch.run(&["approve", &scratch.pending(1)[0], "--for", span, "--yes"]).exits(0);
    add(&scratch, "First");
    assert_eq!(work(&scratch, "implementer", agent), ["parked"]);
    answer("run");
    assert_eq!(work(&scratch, "implementer", agent), ["parked"]);
    answer("project").says("the tool print");
    assert_eq!(work(&scratch, "implementer", agent), ["advanced"]);
    assert_eq!(scratch.run(&["answers", "--json"]).json()["for"], "project");

    add(&scratch, "Second");
    assert_eq!(
        work(
            &scratch,
            "implementer",
            "docket gate --tool print && ! docket gate --unattended --tool mail && touch printed"
        ),
        ["advanced"]
    );
    scratch
        .run(&["gate", "--unattended", "--tool", "print", "--workspace", "ws", "--role", "implementer"])
        .exits(0);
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
    assert_eq!(work(&scratch, "implementer", "touch new"), ["advanced"]);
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
fn a_presets_agent_adds_a_child_and_asks_a_person() {
    let scratch = project(&with_merging("true"));
    scratch.write("home/config.toml", "[families.implementer]\npreset = 'docket'\nmodel = 'scripted'");
    add(&scratch, "Store it");
    let child = r#"{"title": "Migrate", "after": ["task-1"], "child_of": "task-9"}"#;
    let api = ModelApi::replying([
        calls(&[("task_add", child)]),
        says("I am unsure.\n\n**Question for a person:** Postgres or SQLite?"),
    ]);
    let mut command = worker(&scratch, "implementer", &["--until-empty"], "");
    assert_eq!(outcomes(Ran::wait(command.env("OPENAI_BASE_URL", &api.url).spawn().unwrap())), ["blocked"]);
    assert_eq!(task(&scratch, "task-1")["reason"], "Postgres or SQLite?");
    assert_eq!(task(&scratch, "task-2")["parent"], "task-1");
    let entries = scratch.entries();
    let call = &entries.iter().find(|entry| entry["detail"]["tool"] == "task_add").unwrap()["detail"];
    assert_eq!(call["arguments"]["child_of"], "task-1");
}

#[tokio::test]
async fn an_app_spawns_a_worker_and_names_the_program_that_its_hooks_run() {
    let scratch = project(&with_merging("true"));
    add(&scratch, "Embedded");
    let (used, docket) = (scratch.path("used"), program("docket"));
    let wrapper = format!("#!/bin/sh\necho $1 >{}\nexec {} \"$@\"\n", used.display(), docket.display());
    let wrapper = scratch.write("apps-docket", wrapper);
    std::fs::set_permissions(&wrapper, PermissionsExt::from_mode(0o755)).unwrap();
    // As Claude Code does, it runs the hook in the settings that its last argument names.
    let agent = r#"for settings; do :; done
        hook=$(grep -o 'sh [^"|]* hook [^"|]*' "$settings" | head -1)
        echo '{"hook_event_name": "SessionStart"}' | $hook; touch new"#;

    let mut options = Options::new(scratch.home.clone(), "embedded", wrapper);
    options.roles = vec!["implementer".into(), "implmenter".into()];
    (options.preset, options.command) =
        (Some(Preset::ClaudeCode), ["sh", "-c", agent].map(Into::into).into());
    (options.workspace, options.until_empty_for) = (scratch.path("ws"), Some(Duration::ZERO));
    let (runtime, (sender, events)) = (scratch.runtime().build().unwrap(), std::sync::mpsc::channel());
    let running = tokio::spawn(async move {
        Worker::new(&runtime, options).await?.run(move |event| sender.send(event).unwrap()).await
    });
    running.await.unwrap().unwrap();

    let events: Vec<_> = events.iter().collect();
    let [Event::Notice(doubt), Event::Notice(Notice::Started { .. }), Event::Report(report), ..] =
        &events[..]
    else {
        panic!("{events:#?}")
    };
    assert_eq!(doubt, &Notice::UnknownRole("implmenter".into()));
    assert_eq!((report.outcome, report.stage.as_deref()), (AttemptOutcome::Advanced, Some("review")));
    assert_eq!(scratch.read("used"), "hook\n");
}

#[test]
fn what_an_agents_commands_leave_running_ends_with_its_attempt() {
    let scratch = project(&with_merging("true"));
    add(&scratch, "Serve");
    let marker = format!("{}.5", 900_000 + std::process::id());
    work(
        &scratch,
        "implementer",
        &format!("docket exec -c 'sleep {marker} >/dev/null 2>&1 &' && touch done"),
    );
    let ended = scratch.entries().into_iter().find(|entry| entry["action"] == "run.ended").unwrap();
    assert_eq!(
        (&ended["detail"]["run_name"], &ended["detail"]["was_running"]),
        (&json!("task-1.1"), &json!(true))
    );
    assert!(!is_running(&marker));
}
