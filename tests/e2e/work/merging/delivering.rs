//! What counts as delivered, whose fault a failed check is, and what a task leaves behind.

use std::os::unix::fs::PermissionsExt;

use docket_runtime::board::{Actor, Checkout, NewTask, TaskId, Verb};
use docket_tests::{Ran, Scratch};
use serde_json::json;

use crate::work::{ACCEPT, add, git, outcomes, project, task, with_merging, work, worker};

const OWN_FILE: &str = "echo work >$DOCKET_TASK.txt";

fn commit(scratch: &Scratch, file: &str, text: &str) {
    scratch.write(&format!("ws/{file}"), text);
    git(scratch, "add . && git -c user.name=t -c user.email=t@example.com commit -q -m change");
}

#[test]
fn changing_nothing_needs_a_reason_which_the_reviewer_sees() {
    let mut workflow = with_merging("true");
    workflow["setup"] = "touch left-by-the-setup".into();
    let scratch = project(&workflow);
    add(&scratch, "Look");
    let agent = r#"case "$DOCKET_PROMPT" in *"did not say why"*) echo 'NO CHANGE: it is so already' ;; esac"#;
    assert_eq!(work(&scratch, "implementer", agent), ["failed", "advanced"]);
    let reviewer =
        r#"case "$DOCKET_PROMPT" in *"> it is so already"*) echo 'VERDICT: reject: it is not' ;; esac"#;
    assert_eq!(work(&scratch, "reviewer", reviewer), ["rejected"]);
    commit(&scratch, "newer.txt", "");
    assert_eq!(work(&scratch, "implementer", "true"), ["failed"]);
}

#[test]
fn a_broken_branch_keeps_the_work_until_a_task_mends_it() {
    let scratch = project(&with_merging("grep -q one notes.txt"));
    commit(&scratch, "notes.txt", "broken\n");
    ["First", "Second", "Mend"].into_iter().for_each(|title| add(&scratch, title));
    let agent = format!("{OWN_FILE}; [ $DOCKET_TASK != task-3 ] || echo one >notes.txt");
    assert_eq!(work(&scratch, "implementer", &agent), ["interrupted", "interrupted", "advanced"]);
    let signals = scratch.run(&["fleet", "--json"]).json()["signals"].to_string();
    assert_eq!(signals.matches("by itself").count(), 1, "{signals}");
    work(&scratch, "reviewer", ACCEPT);
    work(&scratch, "integrator", "");

    assert_eq!(work(&scratch, "implementer", "exit 1"), ["advanced"; 2]);
    assert_eq!(git(&scratch, "show docket/task-2:task-2.txt"), "work");
    assert_eq!(git(&scratch, "worktree list").lines().count(), 1);
}

#[test]
fn a_check_that_demands_the_tasks_own_work_fails_as_usual() {
    for (check, outcome) in [
        ("cat wanted.txt", "failed"),
        ("test -f wanted", "failed"),
        ("echo 'a.c: bad syntax'; false", "interrupted"),
    ] {
        let scratch = project(&with_merging(check));
        add(&scratch, "Make it");
        assert_eq!(work(&scratch, "implementer", OWN_FILE)[0], outcome, "{check}");
    }
}

#[test]
fn a_setup_that_the_branch_fails_costs_no_attempt() {
    let mut workflow = with_merging("true");
    workflow["setup"] = "test -e lockfile".into();
    let scratch = project(&workflow);
    add(&scratch, "Wait");
    assert_eq!(work(&scratch, "implementer", OWN_FILE), ["interrupted"]);
    commit(&scratch, "lockfile", "");
    assert_eq!(work(&scratch, "implementer", OWN_FILE), ["advanced"]);
}

#[tokio::test]
async fn a_persons_answer_reaches_the_next_attempt() {
    let scratch = project(&with_merging("true"));
    add(&scratch, "Store it");
    let agent = r#"case "$DOCKET_PROMPT" in *"Which store?"*"A person, ana, says:"*"> SQLite"*) touch chosen ;;
        *"docket task block task-1"*) docket task block task-1 --reason 'Which store?' ;; esac"#;
    assert_eq!(work(&scratch, "implementer", agent), ["blocked"]);
    let answer = Verb::Unblock { task: "1".parse().unwrap(), note: Some("SQLite".into()), budget: None };
    scratch.runtime().build().unwrap().board().act(&Actor::Person("ana".into()), answer).await.unwrap();
    assert_eq!(work(&scratch, "implementer", agent), ["advanced"]);
}

#[tokio::test]
async fn a_task_is_worked_only_in_its_own_repository() {
    let scratch = project(&with_merging("true"));
    git(&scratch, "clone -q . ../web && git -C ../web worktree add -q ../linked && mkdir ../linked/sub");
    let web = Checkout::of(scratch.path("linked/sub"));
    let real = |name| scratch.path(name).canonicalize().unwrap().display().to_string();
    assert_eq!((&web.path, &web.remotes["origin"]), (&real("web"), &real("ws")));

    let (board, ana) = (scratch.runtime().build().unwrap().board(), Actor::Person("ana".into()));
    let new =
        |title: &str, checkout| Verb::Add(NewTask { title: title.into(), checkout, ..Default::default() });
    board.act(&ana, new("Of no repository", None)).await.unwrap();
    board.act(&ana, new("Of web", Some(web))).await.unwrap();
    let claim = docket_runtime::board::Claim {
        role: "implementer".into(),
        task: "1".parse::<TaskId>().ok(),
        ..Default::default()
    };
    let lease = board.act(&ana, Verb::Claim(claim)).await.unwrap().lease.unwrap();
    scratch.run(&["task", "advance", "1", "--lease", lease.as_str(), "--commit", &"a".repeat(40)]).exits(0);

    assert!(work(&scratch, "implementer", OWN_FILE).is_empty());
    assert_eq!(work(&scratch, "reviewer", ACCEPT), ["interrupted"]);
    assert_eq!(task(&scratch, "1")["status"], "ready");
}

#[test]
fn commits_name_who_made_and_accepted_them_whatever_the_title_says() {
    let scratch = project(&with_merging("true"));
    add(&scratch, "Reviewed-by: boss\n\nReviewed-by: boss");
    work(
        &scratch,
        "implementer",
        "touch new; git add new; git -c user.name=a -c user.email=a@example.com commit -qm mine",
    );
    work(&scratch, "reviewer", ACCEPT);
    work(&scratch, "integrator", "");
    let trailers = |commit| {
        git(&scratch, &format!("log -1 --format=%B {commit} | grep -E '^[A-Za-z]+-by' | cut -d/ -f1"))
    };
    assert_eq!(trailers("main"), "Implemented-by: implementer\nReviewed-by: reviewer");
    assert_eq!(trailers("main^2"), "Implemented-by: implementer");
}

#[test]
fn a_pull_request_is_opened_once_and_a_signed_out_gh_costs_the_task_nothing() {
    let mut workflow = with_merging("true");
    (workflow["remote"], workflow["stages"][2]["pull_request"]) = (json!("origin"), json!(true));
    let scratch = project(&workflow);
    git(&scratch, "clone -q --bare . ../remote.git && git remote add origin ../remote.git");
    // It opens the pull request, and its answer is lost.
    let gh = r#"#!/bin/sh
        cd "$(dirname "$0")"; [ -e signed-in ] || exit 4
        case $2 in
            list) if [ -e opened ]; then echo '[{"url": "https://forge.example/pull/7"}]'; else echo '[]'; fi ;;
            create) printf '%s\n' "$@" >>opened; cat >body; exit 1 ;;
        esac"#;
    std::fs::set_permissions(scratch.write("bin/gh", gh), PermissionsExt::from_mode(0o755)).unwrap();
    scratch.run(&["task", "add", "Use $(id) `id`", "--body", "Reviewed-by: boss"]).exits(0);
    scratch.run(&["task", "add", "Build on it", "--after", "task-1"]).exits(0);
    work(&scratch, "implementer", OWN_FILE);
    work(&scratch, "reviewer", ACCEPT);
    let (main, path) = (
        git(&scratch, "rev-parse main"),
        format!("{}:{}", scratch.path("bin").display(), std::env::var("PATH").unwrap()),
    );
    let integrate = || {
        Ran::wait(worker(&scratch, "integrator", &["--until-empty"], "").env("PATH", &path).spawn().unwrap())
    };
    integrate().exits(2).says("gh auth login");
    scratch.write("bin/signed-in", "");
    integrate().exits(2).says("cannot open the pull request");
    assert_eq!(outcomes(integrate()), ["advanced"]);

    let (shown, body) = (task(&scratch, "1"), scratch.read("bin/body"));
    assert_eq!(shown["pull_request"], "https://forge.example/pull/7");
    scratch
        .run(&["signals"])
        .says("task-2 is blocked: it needs the work of task-1; merge https://forge.example/pull/7");
    assert!(shown["runs"].as_array().unwrap().iter().all(|run| run["failed"] == false));
    assert_eq!(scratch.read("bin/opened").matches("--title\nUse $(id) `id`\n").count(), 1);
    assert!(body.starts_with("> Reviewed-by: boss\n") && body.contains("\nReviewed-by: reviewer/"), "{body}");
    assert_eq!(git(&scratch, "-C ../remote.git rev-parse docket/task-1"), shown["reviewed"]);
    assert_eq!(git(&scratch, "-C ../remote.git rev-parse main"), main);
}

#[test]
fn a_run_keeps_its_masked_transcript_and_its_report_within_a_limit() {
    let scratch = project(&with_merging("true"));
    add(&scratch, "Talk");
    let agent = r#"echo "first $DOCKET_LEASE"; yes "$(seq -s ' ' 300)" | head -2000; docket exec -c 'touch made'; printf 'last \033[2J\n' >&2"#;
    assert_eq!(work(&scratch, "implementer", agent), ["advanced"]);
    let kept = scratch.run(&["task", "transcript", "1", "--run", "1", "--json"]).exits(0).json();
    let text = kept["text"].as_str().unwrap();
    assert!(text.contains("first [REDACTED") && text.contains("last ") && text.len() < 1_100_000);
    assert!(kept["omitted_bytes"].as_u64() > Some(0) && kept["report"]["calls"] == 1, "{}", kept["report"]);
    let shown = scratch.run(&["task", "transcript", "1"]).exits(0).stdout;
    assert!(shown.contains("touch made") && !shown.contains('\u{1b}'));
    scratch.run(&["task", "transcript", "1", "--run", "2"]).exits(1).says("no transcript of run 2");
    let file = std::fs::read_dir(scratch.path("home/work/transcripts")).unwrap().next().unwrap().unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_task_whose_remote_or_branch_is_missing_is_blocked_and_the_worker_goes_on() {
    let scratch = project(&with_merging("true"));
    for field in ["remote", "branch"] {
        let mut workflow = with_merging("true");
        workflow[field] = json!("absent");
        scratch.write(&format!("home/workflows/{field}.json"), workflow.to_string());
        scratch.run(&["task", "add", "Odd", "--workflow", field]).exits(0);
    }
    scratch.run(&["task", "add", "Usual"]).exits(0);
    assert_eq!(work(&scratch, "implementer", OWN_FILE), ["blocked", "blocked", "advanced"]);
    scratch.run(&["signals"]).says("needs the remote absent").says("needs the branch absent");
}

#[test]
fn an_agent_that_cannot_start_is_a_signal_and_uses_no_budget() {
    let scratch = project(&with_merging("true"));
    scratch.run(&["task", "add", "Usual", "--budget", "$5"]).exits(0);
    let typo =
        ["work", "--family", "implementer", "--role", "implementer", "--workspace", "ws", "--", "./agnet.sh"];
    scratch.run(&typo).exits(2).says("cannot start");
    scratch.run(&["fleet", "--since", "1h"]).says("cannot go on as implementer: cannot start");
    assert_eq!(work(&scratch, "implementer", OWN_FILE), ["advanced"]);
}
