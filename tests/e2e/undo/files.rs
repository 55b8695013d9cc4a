//! Ordinary files, links and folders.

use docket_runtime::snapshots::ContentHash;
use docket_tests::{Terminal, eventually};

use super::{Project, assert_same, id_of};

#[test]
fn it_shows_first_and_needs_a_yes() {
    let project = Project::with("echo mine > notes.txt");
    project.call("r", "rm notes.txt; echo x > new.txt");
    let after = project.tree();
    project.docket(&["undo", "r"]).exits(1).says("restore  notes.txt").says("remove   new.txt").says("--yes");
    let mut terminal = Terminal::run(project.docket_command(&["undo"]));
    assert_eq!(terminal.expect("Undo this?").press("\n").status(), Some(1));
    assert_same(&project.tree(), &after);

    let mut terminal = Terminal::run(project.docket_command(&["undo"]));
    assert_eq!(
        terminal.expect("notes.txt").expect("Undo this?").press("y\n").expect("Undone").status(),
        Some(0)
    );
    assert_eq!((project.read("notes.txt"), project.has("new.txt")), ("mine\n".into(), false));
}

#[test]
fn a_file_that_is_edited_while_the_question_waits_is_not_lost() {
    let project = Project::with("echo old > a");
    project.call("r", "echo agent > a");
    let mut terminal = Terminal::run(project.docket_command(&["undo", "r"]));
    terminal.expect("Undo this?");
    project.user("echo mine > a");
    assert_eq!(terminal.press("y\n").expect("nothing was undone").status(), Some(1));
    assert_eq!(project.read("a"), "mine\n");
}

#[test]
fn it_is_safe_to_repeat_and_can_be_undone() {
    let project = Project::with(
        "mkdir -p d/empty; echo 1 > d/a; chmod 600 d/a; ln -s d/a link; printf x > $'\\xff\\n'",
    );
    let before = project.tree();
    project.call("r", "rm -r d link $'\\xff\\n'; echo 2 > b");
    let after = project.tree();
    let undo = id_of(&project.undo("r").exits(0));
    project.undo("r").exits(0).says("nothing to take back");
    project.docket(&["undo", "--yes"]).exits(0).says("nothing to take back of r");
    assert_same(&project.tree(), &before);
    let redo = id_of(&project.undo(&undo).exits(0));
    assert_same(&project.tree(), &after);
    project.undo(&redo).exits(0);
    assert_same(&project.tree(), &before);
}

#[test]
fn a_file_that_someone_else_changed_is_left_and_named() {
    let project = Project::with("for f in since between deleted plain; do echo old > $f; done");
    project.call("r", "for f in *; do echo agent >> $f; done");
    project.user("echo mine >> between");
    let last = project.call("r", "echo again >> between");
    project.user("echo mine >> since; rm deleted");
    let ran =
        project.undo("r").exits(1).says("since: it has changed since").says("deleted: it has changed since");
    ran.says("between: someone else changed it between").says(&format!("back, undo {last}\n"));
    assert_eq!([project.read("plain"), project.read("since")], ["old\n", "old\nagent\nmine\n"]);
    assert!(!project.has("deleted"));
    project.undo(&last).exits(0);
    assert_eq!(project.read("between"), "old\nagent\nmine\n");
}

#[test]
fn one_call_or_some_paths_can_be_undone_before_the_rest() {
    let project = Project::with("mkdir -p d/e; echo 1 > d/e/a; echo 2 > d/b; echo 3 > c");
    let before = project.tree();
    project.call("run-one", "rm -r d; echo x > c");
    let last = project.call("run-one", "echo y > c");
    project.call("run-two", "true");
    project.undo("run-").exits(1);
    project.undo("").exits(1).says("empty");
    project.docket(&["undo", "run-o", "typo", "--yes"]).exits(1).says("no kept change to typo");
    project.docket(&["undo", "run-o", "./d/e/a", "--yes"]).exits(0);
    assert_eq!(
        (project.read("d/e/a"), project.has("d/b"), project.read("c")),
        ("1\n".into(), false, "y\n".into())
    );
    project.undo(&last).exits(0);
    assert_eq!(project.read("c"), "x\n");
    project.undo("run-one").exits(0);
    assert_same(&project.tree(), &before);
}

#[test]
fn a_link_in_place_of_a_folder_is_never_followed() {
    let setup =
        "mkdir d ../outside; echo old > d/gone; echo new > ../outside/made; echo theirs > ../outside/gone";
    let project = Project::with(setup);
    let (before, outside) = (project.tree(), super::tree_of(&project.scratch.path("outside")));
    project.call("agent", "rm -r d; ln -s ../outside d");
    project.undo("agent").exits(0);
    assert_same(&project.tree(), &before);

    project.call("user", "rm d/gone; echo new > d/made");
    project.user("rm -r d; ln -s ../outside d");
    project.undo("user").exits(1).says("d/gone: its folder is gone, or is no longer a folder");
    assert_same(&super::tree_of(&project.scratch.path("outside")), &outside);
}

#[test]
fn read_only_folders_and_swapped_kinds_come_back() {
    let project = Project::with(
        "mkdir -p ro/in dir; echo 1 > ro/in/a; echo 2 > dir/b; echo 3 > file; chmod 555 ro/in ro",
    );
    let before = project.tree();
    project.call("r", "chmod u+w ro/in; rm ro/in/a; touch ro/in/new; chmod u-w ro/in");
    project.call(
        "r",
        "rm -r dir file; echo x > dir; mkdir -p file/sub; touch file/sub/c; chmod 500 file/sub file",
    );
    project.undo("r").exits(0);
    assert_same(&project.tree(), &before);
}

#[test]
fn a_folder_with_someone_elses_file_does_not_give_way_to_a_file() {
    let project = Project::with("echo old > x");
    project.call("r", "rm x; mkdir x; touch x/agents");
    project.user("echo mine > x/mine");
    project.undo("r").exits(1).says("a folder that holds mine stands in its place");
    assert_eq!((project.read("x/mine"), project.has("x/agents")), ("mine\n".into(), false));
}

#[test]
fn the_changes_of_a_call_that_never_ended_are_uncertain() {
    let project = Project::with("echo old > a");
    project.killed_call("r", "rm a");
    project.docket(&["diff", "r"]).exits(0).says("uncertain");
    project.undo("r").exits(0).says("restore  a (uncertain");
    assert_eq!(project.read("a"), "old\n");
}

#[test]
fn what_was_not_kept_is_named_and_never_removed() {
    let project = Project::with(
        "echo KEY=value > .env; echo key > key.pem; echo small > grown; head -c 5000 /dev/zero > big",
    );
    project.configure("file_bytes = 1000");
    project.call(
        "r",
        "mv .env renamed; cat key.pem > copy; rm key.pem; mv big moved; head -c 2000 /dev/zero > grown",
    );
    let after = project.tree();
    let ran = project.undo("r").exits(1).says(".env: it was not kept, because it is a secret file");
    ran.says("renamed: what the run wrote was not kept, because it is a secret file")
        .says("big: it was not kept")
        .says("grown: what the run wrote was not kept");
    project.undo("r").says("copy: it may be key.pem");
    assert!(project.snapshots().content(&ContentHash::of(b"KEY=value\n")).is_err());
    assert_same(&project.tree(), &after);
    project.user("rm grown");
    project.undo("r").exits(1);
    assert_eq!(project.read("grown"), "small\n");
}

#[test]
fn a_rebuildable_folder_that_moved_with_its_parent_is_pointed_out() {
    let setup = "mkdir -p web/node_modules; touch web/index.js web/node_modules/.package-lock.json";
    let project = Project::with_git(&format!("echo node_modules > .gitignore; {setup}"));
    project.call("r", "mv web app");
    project
        .undo("r")
        .exits(0)
        .says("web/node_modules/ is not kept, and seems to be in app/node_modules/ now");
}

#[test]
fn only_an_undo_in_the_same_workspace_is_in_the_way() {
    let mut project = Project::with("mkdir ../other");
    project.call("r", "touch a");
    project.docket(&["undo", "r"]).exits(1);
    let lock = project.scratch.path("home/snapshots/undo").read_dir().unwrap().next().unwrap().unwrap();
    let lock = std::fs::File::open(lock.path()).unwrap();
    lock.lock().unwrap();
    project.undo("r").exits(2).says("another undo is running");
    project.root = project.scratch.path("other");
    project.call("s", "touch a");
    project.undo("s").exits(0);
}

#[test]
fn an_undo_that_is_killed_halfway_is_finished_by_the_next() {
    let project = Project::with(
        "for d in $(seq 100 139); do mkdir $d; for f in $(seq 30); do echo $d $f > $d/$f; done; chmod 555 $d; done",
    );
    let before = project.tree();
    project.call("r", "chmod -R u+w .; rm -r 1*; touch made");
    let after = project.tree();
    let mut undo =
        project.docket_command(&["undo", "r", "--yes"]).stdout(std::process::Stdio::null()).spawn().unwrap();
    eventually("it has begun", || project.has("100/1").then_some(()));
    undo.kill().unwrap();
    undo.wait().unwrap();
    let finished = project.undo("r").exits(0);
    assert_same(&project.tree(), &before);
    // On a quick machine, the first may have ended before the kill.
    if finished.stdout.contains("cut short") {
        project.undo(&id_of(&finished)).exits(0);
        assert_same(&project.tree(), &after);
    }
    project.scratch.assert_verifies();
}
