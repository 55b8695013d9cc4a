//! Runs that went through the checkpoint, and so have entries.

use docket_runtime::snapshots::ContentHash;
use serde_json::json;

use super::{Project, id_of};

#[test]
fn an_undo_is_logged_with_its_paths_and_hashes() {
    let project = Project::with("echo old > a");
    project.exec("r", "echo new > a");
    let undo = project.docket(&["undo", "--yes", "--json"]).exits(0).json()["undo"].clone();
    let entries = project.scratch.entries();
    let [.., started, finished] = &entries[..] else { panic!() };
    let [new, old] = [b"new\n", b"old\n"].map(|bytes| ContentHash::of(bytes).to_string());
    assert_eq!(
        started["detail"]["changed"],
        json!([{"path": "a", "change": "modified", "before": new, "after": old}])
    );
    assert_eq!([&started["action"], &finished["action"]], ["undo.started", "undo.finished"]);
    assert_eq!([&finished["detail"]["call"], &finished["detail"]["undoes"]], [&undo, &json!("r")]);
    assert_eq!(project.docket(&["report", "r", "--json"]).json()["undone"], "yes");
    project.undo(undo.as_str().unwrap()).exits(0);
    assert_eq!(project.read("a"), "new\n");
    project.scratch.assert_verifies();
}

#[test]
fn it_says_what_it_cannot_take_back() {
    let project = Project::with_git(
        "git init -q --bare ../remote.git; git remote add origin ../remote.git; echo __pycache__ > .gitignore",
    );
    project.exec("r", "git push -q origin main");
    project.exec("r", "echo x > ../outside; mkdir __pycache__; touch __pycache__/a.pyc");
    project.exec("r", "echo harmless > a");
    project.docket(&["gate", "--run", "r", "--tool", "send_mail", "--args", "{}"]).exits(0);
    let ran = project
        .undo("r")
        .exits(0)
        .says("`git push -q origin main` may have pushed")
        .says("/outside, outside the workspace");
    let ran = ran.says("send_mail").says("__pycache__/ changed");
    assert!(!ran.stdout.contains("harmless") && id_of(&ran).starts_with("undo-"), "{ran:?}");
}

#[test]
fn evicted_snapshots_are_not_taken_for_no_change() {
    let project = Project::with("echo old > a");
    project.exec("old", "echo new > a");
    project.configure("keep_for = \"1ms\"");
    project.exec("new", "touch b");
    project.undo("old").exits(1).says("evicted");
    project.docket(&["diff", "old"]).says("evicted");
    assert_eq!(project.read("a"), "new\n");
}

#[test]
fn the_latest_run_is_meant_even_if_it_only_read() {
    let project = Project::with("echo old > a");
    project.exec("writer", "echo new > a");
    project.exec("reader", "cat a");
    project.docket(&["undo", "--yes"]).exits(0).says("nothing to take back of reader");
    assert_eq!(project.read("a"), "new\n");
    project.call("on-a-server", "touch b");
    project.docket(&["undo", "--yes"]).exits(0).says("Undo on-a-server").says("not in this machine's log");
}

#[test]
fn no_agent_can_undo() {
    let project = Project::with("true");
    project.docket(&["exec", "-c", "docket undo --yes"]).exits(126).says("may not control docket");
    project.exec("r", "touch a");
    let under_worker = project.docket_command(&["undo", "--yes"]).env("DOCKET_DOOR", "set").output().unwrap();
    assert_eq!((under_worker.status.code(), project.has("a")), (Some(1), true));
}
