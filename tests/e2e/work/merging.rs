//! A task's way through checks, review and the merge.

mod delivering;

use docket_tests::Ran;
use serde_json::json;

use super::{ACCEPT, add, git, outcomes, project, start, task, with_merging, work, worker};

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
    let elsewhere = ["work", "--json", "--until-empty", "--family", "r", "--role", "reviewer"];
    let elsewhere = scratch.run(&[&elsewhere[..], &["--workspace", "elsewhere", "--", "true"]].concat());
    assert!(outcomes(elsewhere).is_empty(), "the task belongs to its repository");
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
