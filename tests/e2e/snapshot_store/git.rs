//! Repositories, and the folders that can be rebuilt.

use super::*;

const REPOSITORY: &str = "git init -qb main; mkdir sub; echo 1 > sub/f; git add .; git commit -qm one;";
const TAG: &str = "echo 'Signature: 8a477f597d28d172789f06886806bc55' >";

fn moved(call: &CallChanges) -> Vec<&str> {
    call.refs.iter().map(|moved| moved.name.as_str()).collect()
}

#[test]
fn a_deleted_repository_can_be_put_back_from_the_record_alone() {
    let setup = "git branch fix.key; echo 2 > sub/f; git stash -q; git gc -q; git branch loose.key; echo 3 > g; git add g";
    let mut project = Project::new(&format!("{REPOSITORY} {setup}"));
    project.settings.file_bytes = 10;
    let state = "git fsck --strict; git log --all --format='%H %D'; git stash list; git status --short";
    let expected = project.shell(state);
    let call = project.call("rm -rf .git");
    assert_eq!(moved(&call), ["refs/heads/fix.key", "refs/heads/loose.key", "refs/heads/main", "refs/stash"]);
    for change in &call.changes {
        let path = project.workspace.join(&change.path);
        match change.before {
            Some(Entry::Folder { .. }) => std::fs::create_dir(path).unwrap(),
            _ => std::fs::write(path, project.content(&change.before)).unwrap(),
        }
    }
    assert_eq!(project.shell(state), expected);
}

#[test]
fn a_snapshot_leaves_no_trace_and_runs_nothing() {
    let project =
        Project::new(&format!("{REPOSITORY} git config core.fsmonitor 'touch ran'; git init -q nested"));
    let state = "ls -lAR .; find . -newer ../start";
    let expected = project.shell(&format!("touch ../start; {state}"));
    assert_eq!(project.call("true").changes, []);
    assert_eq!(project.shell(state), expected);
    assert!(find(&project.call("rm -rf nested"), "nested/.git/HEAD").is_in_git());
}

#[test]
fn refs_move_by_commits_and_not_by_packing() {
    let project = Project::new(REPOSITORY);
    assert_eq!(project.call("git pack-refs --all").refs, []);
    let before = project.shell("git rev-parse HEAD");
    let call = project.call("git commit -q --allow-empty -m two");
    assert_eq!(moved(&call), ["refs/heads/main"]);
    assert_eq!(call.refs[0].before, Some(before));
    assert_eq!(call.refs[0].after, Some(project.shell("git rev-parse HEAD")));
}

#[test]
fn a_subfolder_brings_its_repository_but_not_its_neighbours() {
    let mut project = Project::new(REPOSITORY);
    let git = project.workspace.join(".git");
    project.workspace.push("sub");
    let call = project.call("echo 2 > f; echo 3 > ../other; git commit -qam two");
    assert_eq!((summary(&call).as_str(), moved(&call)), ("~f", vec!["refs/heads/main"]));
    find(&call, git.join("index"));
}

#[test]
fn a_worktree_leaves_out_the_other_worktrees_state() {
    let mut project =
        Project::new(&format!("{REPOSITORY} git worktree add -q ../a; git worktree add -q ../b"));
    let git = project.workspace.join(".git");
    let everywhere = "for w in ws a b; do (cd ../$w; echo $w >> sub/f; git commit -qam more); done";
    for (worktree, branch, own) in [("a", "a", git.join("worktrees/a")), ("ws", "main", ".git".into())] {
        project.workspace.set_file_name(worktree);
        let call = project.call(everywhere);
        assert_eq!(moved(&call), [format!("refs/heads/{branch}")]);
        let indexes: Vec<_> =
            call.changes.iter().map(|change| &change.path).filter(|path| path.ends_with("index")).collect();
        assert_eq!(indexes, [&own.join("index")]);
    }
}

#[test]
fn pointing_git_elsewhere_does_not_make_that_repository_the_calls() {
    let project = Project::new("git init -q ../other");
    let call = project.begin(Scope::Workspace);
    project.shell("echo 'gitdir: ../other/.git' > .git");
    project.call("true");
    assert_eq!(project.end(&call).changes.iter().map(|change| &change.path).collect::<Vec<_>>(), [".git"]);
}

#[test]
fn only_a_marked_ignored_and_untracked_folder_is_left_out() {
    let index_forms = [
        ("git init -q", "true"),
        ("git init -q", "git update-index --index-version 4"),
        ("git init -q", "git update-index --split-index"),
        ("git init -q --object-format=sha256", "git add -N .gitignore"),
    ];
    for (init, form) in index_forms {
        let project = Project::new(&format!(
            "{init}; folders='target node_modules p/__pycache__ venv build data tracked shown'
             mkdir -p $folders; for d in $folders; do echo 1 > $d/f; done
             printf '/target/\\r\\nnode_modules\\nbuild/\\ndata\\ntracked\\nshown\\n!shown\\n' > .gitignore
             echo __pycache__ >> .git/info/exclude; echo '*' > venv/.gitignore
             {TAG} target/CACHEDIR.TAG; {TAG} tracked/CACHEDIR.TAG; {TAG} shown/CACHEDIR.TAG; echo no > data/CACHEDIR.TAG
             touch node_modules/.package-lock.json venv/pyvenv.cfg; git add -f build/f tracked/f; git rm -q --cached build/f; {form}"
        ));
        assert_eq!(project.call("true").rebuilt, [] as [PathBuf; 0]);
        let call = project.call("for f in */f p/*/f; do echo 2 > $f; done");
        assert_eq!(summary(&call), "~build/f ~data/f ~shown/f ~tracked/f", "{form}");
        assert_eq!(call.rebuilt, ["node_modules", "p/__pycache__", "target", "venv"].map(PathBuf::from));
        let call = project.call("rm -r target");
        assert_eq!((summary(&call), call.rebuilt), (String::new(), vec!["target".into()]));
    }
}

#[test]
fn a_call_that_changes_what_is_ignored_neither_hides_nor_gains_files() {
    let project = Project::new(&format!(
        "git init -q; mkdir target data; echo 1 > target/f; echo 1 > data/f; {TAG} target/CACHEDIR.TAG; echo target > .gitignore"
    ));
    let call = project.call(&format!("echo data > .gitignore; {TAG} data/CACHEDIR.TAG; rm data/f"));
    assert_eq!(summary(&call), "~.gitignore +data/CACHEDIR.TAG -data/f");
    assert_eq!(summary(&project.call("rm target/f")), "-target/f");
}
