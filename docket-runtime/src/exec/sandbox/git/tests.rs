//! The guard against real git. `Site::inside` stands in for the sandbox: it announces the writes, and runs the line.

use std::path::PathBuf;
use std::process::Command;

use super::{GitGuard, GitPart};
use crate::base::home::Home;
use crate::exec::sandbox::RunFolder;

const SETTINGS: &str = ".vscode/settings.json";

struct Site {
    _folder: tempfile::TempDir,
    top: PathBuf,
}

impl Site {
    fn new(line: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let site = Self { top: folder.path().canonicalize().unwrap().join("ws"), _folder: folder };
        std::fs::create_dir_all(site.top.join(".vscode")).unwrap();
        site.outside(&format!("git init -qb main; {line}; git add -A; git commit -q --allow-empty -m start"));
        site
    }

    fn outside(&self, line: &str) -> String {
        let mut bash = Command::new("bash");
        bash.args(["-ec", line]).current_dir(&self.top).env("GIT_CONFIG_GLOBAL", "/dev/null");
        for role in ["AUTHOR", "COMMITTER"] {
            bash.env(format!("GIT_{role}_NAME"), "t").env(format!("GIT_{role}_EMAIL"), "t@example.com");
        }
        let output = bash.output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn guard(&self, run: &str) -> GitGuard {
        let run = RunFolder::of(Some(&Home::at(self.top.with_file_name("home"))), &self.top, run);
        run.create().unwrap();
        GitGuard::new(&self.top, &run).unwrap()
    }

    /// The guard is returned unfinished.
    fn inside(&self, run: &str, line: &str) -> GitGuard {
        let guard = self.guard(run);
        for name in [".git/index.lock", ".git/refs/heads/main.lock"] {
            assert_eq!(guard.part(&self.top.join(name)), Some(GitPart::Free));
        }
        self.outside(line);
        guard
    }

    fn may_install(&self, run: &str, content: &str) -> bool {
        self.guard(run).may_install(&self.top.join(SETTINGS), content.as_bytes())
    }
}

#[test]
fn staging_a_secret_unlocks_it_in_no_run_even_if_docket_is_killed() {
    let ways = ["git add -f .env", "git add -fN .env", "git update-index --add .env; git commit -qm x"];
    for (line, is_killed) in ways.into_iter().flat_map(|line| [(line, false), (line, true)]) {
        let site = Site::new("echo .env > .gitignore; echo A=b > .env; echo A=c > .env.test");
        let guard = site.inside("one", line);
        if !is_killed {
            guard.finish();
        }
        drop(guard);
        for run in ["one", "two", "three"] {
            assert!(!site.guard(run).was_tracked(&site.top.join(".env")), "{line} {run}");
            assert!(site.guard(run).was_tracked(&site.top.join(".env.test")));
            site.outside(&format!("touch {run}; git add {run}"));
        }
    }
}

#[test]
fn what_the_user_stages_is_tracked_from_the_next_run_on() {
    let site = Site::new("true");
    site.inside("one", "git status").finish();
    site.outside("echo a > .npmrc; git add .npmrc; git commit -qm a; echo b >> .npmrc");
    assert_eq!(
        ["one", "two"].map(|run| site.guard(run).was_tracked(&site.top.join(".npmrc"))),
        [false, true]
    );
}

#[test]
fn a_file_of_another_branch_is_tracked_once_checked_out() {
    let site = Site::new("true");
    site.outside(
        "git switch -qc other; echo a > .env.test; git add -A; git commit -qm a; git switch -q main",
    );
    site.inside("one", "git switch -q other").finish();
    assert!(site.guard("one").was_tracked(&site.top.join(".env.test")));
    site.outside("echo b >> .env.test");
    assert!(site.guard("two").was_tracked(&site.top.join(".env.test")));
}

#[test]
fn only_trusted_versions_and_their_merges_are_installed() {
    let commit = |text: &str| format!("printf '{text}' > {SETTINGS}; git add -A; git commit -qm x");
    let site = Site::new(&commit(r"a\nb\nc\nd\ne\n"));
    site.outside(&format!("git switch -qc other; {}; git switch -q main", commit(r"A\nb\nc\nd\ne\n")));
    site.outside(&format!(
        "{}; echo elsewhere > README; git add -A; git commit -qm x",
        commit(r"a\nb\nc\nd\nE\n")
    ));
    let forge = format!(
        "git switch -qc own; {}; git switch -q main; git update-ref refs/remotes/o/x own",
        commit("own")
    );
    site.inside("one", &format!("{forge}; git branch -qD other")).finish();
    site.outside("git branch pushed own");
    let cases = [
        ("a\nb\nc\nd\ne\n", true),
        ("A\nb\nc\nd\ne\n", true),
        ("A\r\nb\r\nc\r\nd\r\ne\r\n", true),
        ("A\nb\nc\nd\nE\n", true),
        ("<<<<<<< HEAD\na\n=======\nA\n>>>>>>> other\nb\n", true),
        ("<<<<<<< HEAD\na\n=======\nown\n>>>>>>> other\nb\n", false),
        ("a\nb\n", false),
        ("elsewhere\n", false),
        ("own", false),
    ];
    for (run, (content, expected)) in ["one", "two"].into_iter().flat_map(|run| cases.map(|case| (run, case)))
    {
        assert_eq!(site.may_install(run, content), expected, "{run}: {content}");
    }
    assert!(!site.guard("two").may_install_link(&site.top.join(SETTINGS), b"a\nb\nc\nd\ne\n"));
}

#[test]
fn an_overwritten_object_is_not_believed() {
    let site = Site::new(&format!("echo good > {SETTINGS}"));
    let line = format!(
        r#"at() {{ echo .git/objects/${{1:0:2}}/${{1:2}}; }}
        cp -f $(at $(echo bad | git hash-object -w --stdin)) $(at $(git rev-parse HEAD:{SETTINGS}))"#
    );
    site.inside("one", &line).finish();
    assert_eq!(site.outside(&format!("git cat-file blob HEAD:{SETTINGS}")), "bad\n");
    assert!(!site.may_install("one", "bad\n"));
}

#[test]
fn what_git_took_from_the_disk_may_come_back_in_a_later_run() {
    let site = Site::new(&format!("echo a > {SETTINGS}"));
    site.outside(&format!("echo edited > {SETTINGS}"));
    assert!(site.guard("one").may_remove(&site.top.join(SETTINGS)));
    site.inside("one", "git stash -q").finish();
    assert!(site.may_install("two", "edited\n"));
}

#[test]
fn each_part_of_a_git_folder_has_its_rule() {
    use GitPart::{Checked, Config, Free, Locked};
    let site = Site::new("true");
    site.outside("git worktree add -q trees/users; git worktree add -q .claude/worktrees/agents");
    let guard = site.guard("one");
    let cases = [
        ("src/a.rs", None),
        (".git", Some(Locked)),
        ("HEAD", Some(Locked)),
        (".git/HEAD", Some(Free)),
        (".git/refs/heads/hooks/config", Some(Free)),
        (".git/hooks/pre-commit", Some(Locked)),
        (".git/hooks/pre-commit.sample", Some(Free)),
        (".git/objects/info/alternates", Some(Locked)),
        (".git/config", Some(Config)),
        (".git/config.lock", Some(Free)),
        (".git/commondir", Some(Checked)),
        (".git/modules/a/b/config", Some(Config)),
        (".git/modules/a/b/hooks/post-checkout", Some(Locked)),
        (".git/modules/a/refs/b/hooks/post-checkout", Some(Locked)),
        (".git/worktrees/users/HEAD", Some(Locked)),
        (".git/worktrees/users/index", Some(Locked)),
        ("trees/users/a.rs", Some(Locked)),
        (".git/worktrees/agents/index", Some(Free)),
        (".claude/worktrees/agents/a.rs", None),
        (".claude/worktrees/agents/.git", Some(Locked)),
        ("new/.git", Some(Checked)),
        ("new/.git/hooks/pre-commit", Some(Locked)),
    ];
    for (name, expected) in cases {
        assert_eq!(guard.part(&site.top.join(name)), expected, "{name}");
    }
    assert_eq!(
        ["new/.git/config", ".git/config"].map(|name| guard.may_remove(&site.top.join(name))),
        [true, false]
    );
    for (name, content) in [
        (".git/commondir", "../elsewhere"),
        ("new/.git", "gitdir: ../src"),
        ("new/.git", "gitdir: ../.git/worktrees/users"),
    ] {
        assert!(!guard.may_install(&site.top.join(name), content.as_bytes()), "{name}: {content}");
    }
}

#[test]
fn only_harmless_settings_are_saved() {
    let site = Site::new("git remote add origin https://example.com/a");
    let cases = [
        ("config user.name 'A B'", ""),
        ("config branch.a.b.remote origin", ""),
        ("remote add fork git@example.com:b.git", ""),
        ("config core.hooksPath h", "core.hookspath"),
        ("config include.path ../x", "include.path"),
        ("config alias.a '!b'", "alias.a"),
        ("config core.bare true", "core.bare"),
        ("config branch.main.remote https://example.com/b", "branch.main.remote"),
        ("config remote.x.url 'ext::sh -c a'", "remote.x.url"),
        ("config remote.origin.fetch '+refs/heads/*:refs/heads/*'", "remote.origin.fetch"),
        ("remote set-url origin https://example.com/b", "remote.origin.url"),
        ("remote remove origin", "remote.origin.fetch remote.origin.url"),
    ];
    for (change, left_out) in cases {
        let (list, config) = ("git config --local --list | sort", site.top.join(".git/config"));
        let (old, unchanged) =
            (std::fs::read(&config).unwrap(), site.outside(&format!("git config pull.rebase true; {list}")));
        let changed = site.outside(&format!("git {change}; {list}"));
        let new = std::fs::read(&config).unwrap();
        std::fs::write(&config, &old).unwrap();
        let (saved, names) = site.guard("one").harmless_config(&config, &new);
        assert_eq!(names.join(" "), left_out);
        std::fs::write(&config, saved).unwrap();
        assert_eq!(site.outside(list), if left_out.is_empty() { changed } else { unchanged }, "{change}");
        std::fs::write(&config, old).unwrap();
    }
}

#[test]
fn listing_untracked_files_runs_no_program_from_the_settings() {
    let site = Site::new("echo ignored > .gitignore");
    site.outside("touch ignored excluded new; echo excluded > .git/info/exclude; git config core.fsmonitor 'touch ran'");
    assert_eq!(site.guard("one").untracked_files_in(&site.top), [site.top.join("new")]);
    assert!(!site.top.join("ran").exists());
}
