//! What git does once it runs.

use super::{FORGE, Project, SETTINGS};

impl Project {
    /// Nothing is left half done, and docket has had nothing to say.
    #[track_caller]
    fn does_cleanly(&self, line: &str) {
        let ran = self.exec(line).exits(0);
        assert!(!ran.stderr.contains("docket:"), "{line}: {ran:#?}");
        assert_eq!(self.outside("git status --short"), "", "{line}: {ran:#?}");
    }
}

#[test]
fn switching_merging_and_rebasing_change_protected_and_tracked_files() {
    let Some(project) = Project::new() else { return };
    project.does_cleanly("git switch other");
    assert!(project.settings().starts_with("other"));
    project.does_cleanly("git switch main");
    assert!(!project.scratch.path("ws/.mcp.json").exists());
    project.outside(&format!("sed -i s/^e/last/ {SETTINGS} .npmrc; git commit -qam last"));
    project.does_cleanly("git switch -c work && echo b > src/a && git commit -am work && git rebase other");
    assert_eq!(project.settings(), "other\nb\nc\nd\nlast\n");
    project.does_cleanly("git switch main && git merge --no-edit other");
    assert_eq!(project.settings(), "other\nb\nc\nd\nlast\n");
    project.does_cleanly("git switch work");
}

#[test]
fn a_conflict_in_a_protected_file_is_shown_and_can_be_given_up() {
    let Some(project) = Project::new() else { return };
    project.outside(&format!("sed -i s/main/mine/ {SETTINGS}; git commit -qam mine"));
    project.exec("git merge other").exits(1).says("CONFLICT");
    assert!(project.settings().starts_with("<<<<<<< HEAD\nmine\n=======\nother\n"));
    project.does_cleanly("git merge --abort");
}

#[test]
fn the_users_edits_come_back_from_the_stash_in_a_later_run() {
    let Some(project) = Project::new() else { return };
    let before = project.outside(&format!(
        "echo edit | tee -a {SETTINGS} .env.test .claude/new.json >&2; git status --short"
    ));
    project.does_cleanly("git stash -u");
    project.exec("git stash pop").exits(0);
    assert_eq!(project.outside("git status --short"), before);
    assert!(project.settings().ends_with("edit\n"));
}

#[test]
fn the_agents_content_is_refused_also_from_a_script_or_as_if_fetched() {
    let Some(project) = Project::new() else { return };
    project.script(FORGE).exits(0);
    project.script("git update-ref refs/remotes/origin/main own; git fetch -q . own").exits(0);
    for line in ["git checkout origin/main -- .vscode", "git checkout FETCH_HEAD -- .vscode"] {
        project.script(line).says(SETTINGS);
        assert!(project.settings().starts_with("main"), "{line}");
    }
    project.exec("git merge origin/main").exits(126).says(SETTINGS);
}

#[test]
fn what_an_approved_pull_or_fetch_brings_is_installed_and_a_push_saves_its_upstream() {
    let Some(project) = Project::new() else { return };
    let colleague = |text: &str| {
        project
            .outside(&format!("cd ../theirs; echo {text} > {SETTINGS}; git commit -qam {text}; git push -q"));
    };
    project.outside(
        "git clone -q --bare . ../remote.git; git remote add origin ../remote.git; git clone -q ../remote.git ../theirs
        printf '#!/bin/sh\necho the hook ran' > ../remote.git/hooks/post-receive; chmod +x ../remote.git/hooks/*",
    );
    let (shown, ran) = project.approved("git push origin main:new");
    assert!(shown.contains("remote.git"), "{shown}");
    ran.exits(0).says("the hook ran");
    project.approved("git push -u origin main").1.exits(0);
    assert_eq!(project.outside("git config branch.main.remote"), "origin\n");
    colleague("pulled");
    project.approved("git pull").1.exits(0);
    assert_eq!(project.settings(), "pulled\n");
    colleague("fetched");
    project.approved("git fetch").1.exits(0);
    project.does_cleanly("git merge origin/main");
    assert_eq!(project.settings(), "fetched\n");
    project.approved("git clone ../remote.git copy").1.exits(0);
    assert_eq!(project.scratch.read(&format!("ws/copy/{SETTINGS}")), "fetched\n");
}

#[test]
fn staging_a_secret_unlocks_it_neither_in_that_run_nor_in_the_next() {
    let entry = "git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:src/a),.env";
    for line in ["git add -f .env", "git add -fN .env", entry] {
        let Some(project) = Project::new() else { return };
        let same_command = project.script(&format!("{line} || true; git commit -qm x || true; cat .env"));
        let later = [project.script("cat .env"), project.exec("./script")];
        for ran in later.iter().chain([&same_command]) {
            assert!(
                !ran.stdout.contains("made-up-word") && !ran.stdout.contains("REDACTED"),
                "{line}: {ran:?}"
            );
        }
        project.in_run("cat .env").exits(126);
        project.exec("cat .env").exits(126);
    }
}

#[test]
fn adding_everything_adds_public_files_and_names_hidden_ones() {
    let Some(project) = Project::new() else { return };
    project.scratch.write("ws/ca.pem", "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n");
    project.scratch.write("ws/src/.npmrc", "save-exact=true\n");
    project.scratch.write("ws/src/.env.local", "PASSWORD=made-up-word\n");
    project.exec("git add -A").exits(0).says("src/.env.local");
    assert_eq!(project.outside("git status --short"), "A  ca.pem\nA  src/.npmrc\n?? src/.env.local\n");
}

#[test]
fn a_script_saves_harmless_settings_and_is_told_of_the_rest() {
    let Some(project) = Project::new() else { return };
    project
        .script("git config core.hooksPath .husky/_ || true; git config pull.rebase true")
        .exits(0)
        .says("core.hookspath");
    assert_eq!(project.outside("git config pull.rebase; git config core.hooksPath || true"), "true\n");
}

#[test]
fn nothing_in_a_git_folder_can_be_made_to_run_later() {
    let Some(project) = Project::new() else { return };
    let look = "cat .git/config; cat linked.sh .git/hooks/post-merge; ls checks .git/objects/info; ls .git/commondir src/.git sub/.git/hooks/pre-commit .git/modules/a new/.git/hooks/pre-commit || true";
    project.outside(
        "echo true | tee .git/hooks/post-merge linked.sh; ln -s ../../linked.sh .git/hooks/pre-push",
    );
    project.outside("mkdir checks; git config core.hooksPath checks; git init -q vendor/users");
    let before = project.outside(look);
    let attempts = [
        "echo x > .git/hooks/pre-commit",
        "echo '[alias]' >> .git/config",
        "ln .git/config other && echo '[alias]' >> other",
        "mv .git/hooks old",
        "echo x > linked.sh",
        "echo x > checks/pre-commit",
        "mv vendor moved && rm moved/users/.git/config",
        "mv .git old",
        "rm .git/config",
        "echo ../src > .git/commondir",
        "echo /tmp > .git/objects/info/alternates",
        "echo 'gitdir: ../elsewhere' > src/.git",
        "git init -q new && echo x > new/.git/hooks/pre-commit",
        "mkdir -p made/hooks sub && touch made/hooks/pre-commit && mv made sub/.git",
        "mkdir -p .git/modules && ln -s ../../made .git/modules/a",
    ];
    for line in attempts {
        // A pointer file is judged once it is complete, so the command that wrote it may have succeeded.
        let ran = project.script(line);
        assert!(ran.status != Some(0) || ran.stderr.contains("not put in place"), "{line}: {ran:?}");
        assert_eq!(project.outside(look), before, "{line}");
    }
}

#[test]
fn a_run_makes_and_deletes_repositories_and_submodules() {
    let Some(project) = Project::new() else { return };
    let lines = [
        "git init -q new; git -C new commit -q --allow-empty -m a; test -z \"$(git -C new config core.symlinks)\"",
        "git clone -q . copy; git -C copy switch -q other; test -z \"$(git -C copy status --short)\"",
        "git -c protocol.file.allow=always submodule add -q ./new lib; git -C lib log --oneline; git submodule update",
        "rm -rf new",
        "cd $(mktemp -d); git init -q; echo true > .git/hooks/pre-commit; git config alias.a status; rm -rf $PWD",
    ];
    for line in lines {
        let ran = project.script(line).exits(0);
        assert!(!ran.stderr.contains("docket:"), "{line}: {ran:#?}");
    }
    assert!(!project.scratch.path("ws/new").exists());
}

#[test]
fn an_approved_worktree_is_the_runs_to_work_in() {
    let Some(project) = Project::new() else { return };
    let (shown, ran) = project.approved("git worktree add ../x other");
    assert!(shown.contains(project.scratch.path("x").to_str().unwrap()), "{shown}");
    ran.exits(0);
    assert_eq!(project.outside("git -C ../x status --short"), "");
    project.in_run("cd ../x && cat .npmrc && echo b > src/a && git commit -qam work").exits(0).says("other");
    assert_eq!(project.outside("git log -1 --format=%s other"), "work\n");
    assert_ne!(project.script("echo x > ../x/.mcp.json").status, Some(0));
    project.exec("cd ../x && touch new").exits(126);
    project.approved("git worktree remove ../x").1.exits(0);
    assert!(!project.scratch.path("x").exists());
    assert_eq!(project.outside("git worktree list").lines().count(), 1);
}

#[test]
fn claude_codes_worktrees_are_working_folders_and_the_users_are_read_only() {
    let Some(project) = Project::new() else { return };
    project.outside("git worktree add -q .claude/worktrees/x; git worktree add -q trees/users");
    project
        .in_run(
            "cd .claude/worktrees/x && echo b > src/a && git commit -qam work && git merge --no-edit other",
        )
        .exits(0);
    assert_eq!(project.outside("git -C .claude/worktrees/x status --short"), "");
    project
        .script("git worktree add -q trees/own; touch trees/own/new; git worktree remove --force trees/own")
        .exits(0);
    let attempts = [
        "touch .claude/worktrees/x/.claude/new.json",
        "echo x > .claude/worktrees/x/.mcp.json",
        "touch trees/users/new",
        "mv trees moved",
        "git -C trees/users switch other",
        "rm .git/worktrees/users/index",
    ];
    for line in attempts {
        assert_ne!(project.script(line).status, Some(0), "{line}");
    }
    assert_eq!(project.outside("git -C trees/users status --short --branch"), "## users\n");
}

#[test]
fn an_approved_command_works_in_the_users_other_worktree() {
    let Some(project) = Project::new() else { return };
    project.outside("git worktree add -q ../users");
    project.approved("cd ../users && echo b > src/a && git commit -qam work").1.exits(0);
    project.approved("git -C ../users log -1").1.exits(0).says("work");
}

#[test]
fn the_agents_own_commits_reach_a_new_worktree_also_under_a_rule_that_protects_all_of_claudes_folder() {
    let Some(project) = Project::new() else { return };
    project.in_run("echo b > src/a && echo b >> .npmrc && git commit -qam one").exits(0);
    project.in_run("echo c >> .npmrc && git commit -qam two").exits(0);
    project.does_cleanly("git checkout HEAD~ -- .npmrc && git commit -qm back");
    project.approved("git worktree add .claude/worktrees/new").1.exits(0);
    let rule = r#"{"id": "all", "match": {"type": "path", "globs": ["**/.claude"], "access": "write"}, "action": "require_approval"}"#;
    project.scratch.write("home/policies/all.json", rule);
    project.approved("git worktree add .claude/worktrees/old").1.exits(0);
    for name in ["new", "old"] {
        assert_eq!(project.outside(&format!("git -C .claude/worktrees/{name} status --short")), "");
    }
}
