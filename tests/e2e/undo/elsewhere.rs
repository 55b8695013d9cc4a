//! Ways in which other tools' undo has lost people's work.

use super::{Project, assert_same};

#[test]
fn untracked_output_that_the_run_never_touched_stays() {
    let project = Project::with_git("mkdir results; echo days of work > results/early.csv");
    project.call("r", "echo x > a");
    project.user("echo more > results/between.csv");
    project.call("r", "echo y > b");
    project.undo("r").exits(0);
    assert_eq!(project.user("cat a b results/*"), "one\ntwo\nmore\ndays of work\n");
}

#[test]
fn restoring_the_ignore_file_exposes_nothing_to_deletion() {
    let project =
        Project::with_git("echo '*.log' > .gitignore; mkdir data; echo rows > data/db; echo old > x.log");
    let before = project.tree();
    project.call("r", "echo data/ > .gitignore");
    project.call("r", "echo x > a");
    project.undo("r").exits(0);
    assert_same(&project.tree(), &before);
}

#[test]
fn a_file_that_the_user_made_meanwhile_stays_with_its_folder() {
    let project = Project::with("true");
    project.call("r", "mkdir -p src/deep; touch src/deep/agents");
    project.user("echo mine > src/deep/mine; echo mine > top");
    project.call("r", "touch src/more");
    project.undo("r").exits(0).says("keep     src/deep/: it also holds mine");
    assert_eq!(project.user("find . -type f | sort"), "./src/deep/mine\n./top\n");
}

#[test]
fn an_old_run_does_not_revert_the_work_since() {
    let project = Project::with_git("");
    project.call("old", "echo agent > a; git commit -qam agent");
    project.user(
        "for n in 1 2 3; do echo $n >> a; echo $n >> b; touch new$n; git add .; git commit -qm $n; done",
    );
    project.call("new", "echo later >> b");
    let latest = project.tree();
    project.undo("old").exits(1).says("a: it has changed since").says("committed to branch main since");
    assert_same(&project.tree(), &latest);
}

#[test]
fn a_nested_repository_is_never_renamed_and_comes_back() {
    let project =
        Project::with_git("git init -q lib; cd lib; echo inner > f; git add f; git commit -qm inner");
    let before = project.tree();
    project.call("r", "test -d lib/.git; cd lib; echo x > f; git commit -qam bad");
    project.call("r", "rm -rf lib");
    project.undo("r").exits(0);
    assert_same(&project.tree(), &before);
    assert_eq!(project.user("git -C lib fsck; git -C lib log --format=%s"), "inner\n");
}
