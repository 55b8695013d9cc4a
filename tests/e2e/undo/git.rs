//! Repositories come back whole, or stay as they are.

use super::{Project, assert_same, id_of};

impl Project {
    /// All that a person sees of git. It fails if the repository is not sound.
    #[track_caller]
    fn git_state(&self) -> String {
        self.user("git fsck --full --no-dangling >&2; git for-each-ref; cat .git/HEAD; git ls-files -s; git stash list; git reflog")
    }
}

#[test]
fn every_part_of_a_repository_comes_back_exactly() {
    let setup = "git branch packed; git tag v1; git gc -q; git switch -qc side; echo side > c; git add c; git commit -qm side; \
                 git switch -q main; echo stashed > a; git stash -q; echo staged > b; git add b";
    for line in [
        "git commit -qam bad",
        "git commit -q --amend -m other; git tag -d v1",
        "git reset -q --hard; git stash drop -q; git branch -qD side packed; git reflog expire --expire=now --all; git gc -q --prune=now",
        "git switch -qf --detach side; git pack-refs --all",
        "git reset -q --hard; git merge -q side; git stash pop -q",
        "rm -rf .git/objects/*",
        "rm -rf .git ./*",
    ] {
        let project = Project::with_git(setup);
        let (state, before) = (project.git_state(), project.tree());
        project.call("r", line);
        let after = project.tree();
        let ran = project.undo("r").exits(0);
        assert!(!ran.stdout.contains(".git/"), "{line}: {}", ran.stdout);
        assert_same(&project.tree(), &before);
        assert_eq!(project.git_state(), state, "{line}");
        project.undo(&id_of(&ran)).exits(0);
        assert_same(&project.tree(), &after);
    }
}

#[test]
fn files_that_the_run_wrote_again_unchanged_are_no_conflict() {
    for line in [
        "rm -rf .git; git init -q; git add .; git commit -qm anew",
        "git switch -qc passing; git switch -q main; git branch -qd passing; echo x > a; git commit -qam bad",
        "git pack-refs --all; echo x > a; git commit -qam bad",
    ] {
        let project = Project::with_git("git pack-refs --all");
        let state = project.git_state();
        project.call("r", line);
        project.undo("r").exits(0);
        assert_eq!(project.git_state(), state, "{line}");
        project.undo("r").exits(0).says("nothing to take back");
    }
}

#[test]
fn people_see_commits_and_a_refreshed_index_is_no_conflict() {
    let project = Project::with_git("");
    let state = project.git_state();
    let refresh = |day: u32| {
        let index = std::fs::read(project.root.join(".git/index")).unwrap();
        project.user(&format!("touch -t 2001010{day}0000 b; git status"));
        assert_ne!(std::fs::read(project.root.join(".git/index")).unwrap(), index);
    };
    project.call("r", "echo bad > a; git add a");
    refresh(1);
    project.call("r", "git commit -qm 'Break it'; git branch extra");
    refresh(2);
    project.docket(&["diff", "r"]).exits(0).says("gaining 1 commit (\"Break it\")");
    let ran =
        project.undo("r").exits(0).says("branch main goes back to").says("dropping 1 commit (\"Break it\")");
    ran.says("branch extra is removed");
    assert_eq!((project.git_state(), project.user("git status --short")), (state, String::new()));
    project.undo("r").exits(0).says("nothing to take back");
}

#[test]
fn git_is_left_whole_if_someone_has_built_on_the_run() {
    for (agent, user, reason) in [
        (
            "echo x > a; git commit -qam bad; git tag t",
            "echo y > b; git commit -qam mine",
            "committed to branch main since",
        ),
        ("echo x > a; git commit -qam bad", "echo y > b; git add b", "what is staged has changed since"),
        ("echo x > a; git add a", "git commit -qm mine", "committed or switched branches since"),
        ("git branch new", "git switch -q new", "switched to branch new since"),
        ("git branch new", "git pack-refs --all", "packed branch new since"),
        ("git branch -qD side", "git reflog expire --expire=now --all; git gc -q --prune=now", "pruned"),
        ("echo x > a; git commit -qam bad", "touch .git/index.lock", "index.lock"),
    ] {
        let project =
            Project::with_git("git switch -qc side; git commit -q --allow-empty -m side; git switch -q main");
        project.call("r", agent);
        project.user(user);
        let state = project.git_state();
        project.undo("r").exits(1).says(reason);
        assert_eq!(project.git_state(), state, "{agent}, then {user}");
    }
}

#[test]
fn objects_stay_if_anything_newer_could_need_them() {
    let project = Project::with_git("");
    let first = project.user("git rev-parse main");
    project.call("r", "echo x > a; git commit -qam bad");
    project.user("git branch rescue");
    project.undo("r").exits(0);
    project.git_state();
    assert_eq!(
        (project.user("git rev-parse main"), project.user("git show rescue:a")),
        (first, "x\n".into())
    );
}

#[test]
fn a_deleted_branch_comes_back_beside_the_users_later_commit() {
    let project = Project::with_git("git branch topic/old");
    project.call("r", "git branch -qD topic/old");
    project.user("echo y > b; git commit -qam mine");
    project.undo("r").exits(0).says("branch topic/old comes back");
    project.git_state();
    assert_eq!(project.user("git log --format=%s topic/old..main"), "mine\n");
}

#[test]
fn a_repository_that_the_run_made_stays_once_someone_has_used_it() {
    let project = Project::with("true");
    project.call("r", "git init -q new; cd new; git commit -q --allow-empty -m first");
    project.user("git -C new tag mine");
    project.undo("r").exits(1).says("someone has used this repository");
    project.user("git -C new fsck; git -C new show mine");
}

#[test]
fn a_commit_from_a_linked_worktree_is_taken_back() {
    let mut project = Project::with_git("git worktree add -q ../linked");
    project.root = project.scratch.path("linked");
    let head = project.user("git rev-parse HEAD");
    project.call("r", "echo x > a; git commit -qam bad");
    project.undo("r").exits(0).says("branch linked goes back");
    assert_eq!(project.user("git fsck >&2; git status --short; git rev-parse HEAD"), head);
}

#[test]
fn settings_that_the_run_wrote_run_no_program() {
    let project = Project::with_git("");
    let trap = project.scratch.path("ran");
    project.call(
        "r",
        &format!("echo x > a; git commit -qam bad; git config core.fsmonitor 'touch {}'", trap.display()),
    );
    project.docket(&["diff", "r"]).exits(0).says("git's settings");
    project.undo("r").exits(0);
    assert!(!trap.exists());
}
