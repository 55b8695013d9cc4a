//! No way of saving, syncing or moving the policies drops a rule.

use std::sync::atomic::{AtomicBool, Ordering};

use docket_runtime::{Effect, Runtime};
use docket_tests::{Ran, Scratch, is_installed};
use serde_json::json;

use crate::tools::*;

/// A home whose file `team/a.json` blocks the reading tool `peek`, and which has made one decision.
fn used_home() -> Scratch {
    let scratch = Scratch::with_policies(&rule("allow", "other"));
    scratch.write("home/policies/team/a.json", rule("block", "peek").to_string());
    peek(&scratch).exits(1).says("block-peek");
    scratch
}

fn peek(scratch: &Scratch) -> Ran {
    scratch.run(&["gate", "--tool", "peek", "--read-only"])
}

fn sh(scratch: &Scratch, script: &str) {
    let mut shell = scratch.command("sh");
    shell.current_dir(scratch.home.path()).args(["-ec", script]);
    Ran::wait(shell.spawn().unwrap()).exits(0);
}

const GIT: &str = "git -c user.name=t -c user.email=t@example.com -C policies";

#[tokio::test(flavor = "multi_thread")]
async fn no_call_passes_while_the_files_are_replaced() {
    let checkouts = format!(
        "{GIT} init -qb one; {GIT} add .; {GIT} commit -qm one; {GIT} checkout -qb two; {GIT} mv team/a.json z.json; {GIT} commit -qm two"
    );
    let stashes = format!("{GIT} init -q; {GIT} add test.json; {GIT} commit -qm one");
    let mut ways = vec![
        ("", "cd policies/team; mv a.json a.json~; sleep .02; cp a.json~ a.json; rm a.json~".to_owned()),
        ("cp policies/team/a.json a", "rm policies/team/a.json; sleep .1; cp a policies/team/a.json".into()),
        ("cp policies/team/a.json a", "(sleep .02; cat a) > policies/team/a.json".into()),
        ("", "mv policies/team team; sleep .1; mv team policies".into()),
        (
            "cp -r policies all",
            "rm -r policies; mkdir policies; cp all/test.json policies; sleep .1; cp -r all/team policies"
                .into(),
        ),
        (
            "cp policies/team/a.json a",
            "echo [] > policies/team/a.json; sleep .1; cp a policies/team/a.json".into(),
        ),
        (
            "mv policies/team v1; ln -s ../v1 policies/team",
            "rm policies/team; sleep .02; ln -s ../v1 policies/team".into(),
        ),
        (
            "cd policies/team; mkdir ..v; mv a.json ..v; ln -s ..v ..data; ln -s ..data/a.json a.json",
            "cd policies/team; old=$(readlink ..data); cp -r $old $old+; ln -s $old+ ..new; perl -e 'rename q(..new), q(..data)'; rm -r $old".into(),
        ),
        (&stashes, format!("{GIT} stash -qu; {GIT} stash pop -q")),
        (&checkouts, format!("{GIT} checkout -q one; {GIT} checkout -q two")),
    ];
    if is_installed("vim") {
        ways.push(("", "vim -es -u NONE -i NONE -c 'set nocp backupskip= backupcopy=no writebackup' -c 'w|w|w|wq' policies/team/a.json".into()));
    }
    for (set_up, save) in ways {
        let scratch = used_home();
        sh(&scratch, set_up);
        let runs = Runs::default();
        let runtime = scratch.runtime().tool(runs.tool("peek", Effect::Reads)).build().unwrap();
        let done = AtomicBool::new(false);
        let handle = tokio::runtime::Handle::current();
        std::thread::scope(|threads| {
            let saving = threads.spawn(|| (0..5).for_each(|_| sh(&scratch, &save)));
            threads.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    handle.block_on(call(&runtime, "peek", json!({})));
                }
            });
            let mut statuses = Vec::new();
            while !saving.is_finished() {
                statuses.push(peek(&scratch).status);
            }
            done.store(true, Ordering::Relaxed);
            assert!(statuses.iter().all(|status| *status == Some(1)), "{save}: {statuses:?}");
        });
        assert!(runs.all().is_empty(), "{save}");
    }
}

#[test]
fn a_paused_save_or_checkout_refuses_until_it_ends() {
    let scratch = used_home();
    sh(&scratch, "mv policies/team/a.json policies/team/a.json~");
    peek(&scratch).exits(1).says("a.json~ shows that a save has not finished");
    sh(&scratch, "mkdir policies/.git; touch policies/.git/index.lock; rm policies/team/a.json~");
    peek(&scratch).exits(1).says("git is changing the folder");
    sh(&scratch, "rm policies/.git/index.lock");
    peek(&scratch).exits(0);
}

#[tokio::test]
async fn a_deletion_applies_to_the_next_call_even_beside_an_old_backup() {
    let scratch = used_home();
    let runtime = scratch.runtime().tool(Runs::default().tool("peek", Effect::Reads)).build().unwrap();
    sh(&scratch, "cd policies/team; cp a.json a.json~; sleep .1; rm a.json");
    let remembered = scratch.read("home/policies.seen");
    scratch.run(&["policies", "test", "--tool", "peek", "--read-only"]).exits(0).says("allow");
    Runtime::in_memory().home(scratch.home.clone()).build().unwrap().policies().unwrap();
    assert_eq!(scratch.read("home/policies.seen"), remembered);
    assert_eq!(kind(&call(&runtime, "peek", json!({})).await), None);
    peek(&scratch).exits(0);
}

#[test]
fn a_home_that_lost_all_of_its_policies_refuses_until_that_is_meant() {
    let forgetful = |scratch: Scratch| {
        // Earlier versions kept no such file.
        std::fs::remove_file(scratch.path("home/policies.seen")).unwrap();
        scratch
    };
    for (scratch, loss) in [
        (used_home(), "mv policies elsewhere"),
        (used_home(), "rm -r policies/*"),
        (Scratch::initialised(), "mv policies elsewhere"),
        (forgetful(used_home()), "mv policies elsewhere"),
        (forgetful(Scratch::initialised()), "rm policies/*"),
    ] {
        sh(&scratch, loss);
        peek(&scratch).exits(1);
        scratch.run(&["doctor"]).exits(1).says("all of them are gone");
        let refusal = peek(&scratch).exits(1).says("all of them are gone");
        let said = refusal.stdout + &refusal.stderr;
        sh(&scratch, said.split('`').find(|part| part.contains("none.json")).unwrap());
        peek(&scratch).exits(0);
    }
}

#[test]
fn a_home_of_an_earlier_version_knows_its_rules_from_the_log() {
    let scratch = used_home();
    sh(&scratch, "rm policies.seen; mv policies/team/a.json policies/team/a.json~");
    peek(&scratch).exits(1).says("'block-peek' is missing");
}

#[test]
fn a_new_home_asks_even_if_an_app_has_given_policies_in_code() {
    let scratch = Scratch::default();
    let runtime =
        scratch.runtime().policy(rule("block", "peek")).tool(Runs::default().tool("peek", Effect::Reads));
    let executor = tokio::runtime::Runtime::new().unwrap();
    assert!(
        executor
            .block_on(async { call(&runtime.build().unwrap(), "peek", json!({})).await })
            .refusal()
            .is_some()
    );
    let _ = std::fs::remove_file(scratch.path("home/policies.seen"));
    peek(&scratch).exits(0);
    scratch.run(&["gate", "--tool", "send", "--park"]).says("approval_parked");
}

#[tokio::test]
async fn a_running_app_refuses_once_its_home_is_moved() {
    let scratch = used_home();
    let runs = Runs::default();
    let runtime = scratch.runtime().tool(runs.tool("peek", Effect::Reads)).build().unwrap();
    std::fs::rename(scratch.home.path(), scratch.path("moved")).unwrap();
    for _ in 0..2 {
        assert!(call(&runtime, "peek", json!({})).await.refusal().is_some());
    }
    assert!(runs.all().is_empty());
}

#[test]
fn a_service_never_makes_a_home() {
    for service in [
        &["mcp", "serve"][..],
        &["mcp", "serve", "--approver"],
        &["mcp", "proxy", "--", "cat"],
        &["work", "--family", "f", "--role", "implementer", "--", "true"],
        &["policies", "upgrade"],
    ] {
        let scratch = Scratch::default();
        scratch.run(service).exits(2).says("is missing").says("DOCKET_HOME");
        assert!(!scratch.home.path().exists());
        scratch.write("home/notes.txt", "A folder that a mistyped path leads to");
        scratch.run(service).exits(2).says("is missing");
    }
}
