//! One test for each way in which contained code might outlast or outflank its sandbox.

use docket_tests::{Ran, eventually, program};
use serde_json::json;

use super::Project;

#[test]
fn what_it_prepares_has_no_effect_on_an_approved_command() {
    let Some(project) = Project::new() else { return };
    project.outside("git init -q --bare ../remote.git && git remote add origin ../remote.git");
    let prepare = "mkdir ~/hooks; printf '#!/bin/sh\\ntouch planted\\n' > ~/hooks/pre-push; chmod +x ~/hooks/pre-push
        rm -f ~/.gitconfig; mkdir -p ~/.config/git; printf '[core]\\nhooksPath = ~/hooks\\n' > ~/.config/git/config";
    project.script(prepare).exits(0);
    project.script("git config core.hooksPath").exits(0).says("hooks");
    let push =
        project.command(program("docket"), &["exec", "--run", "r", "-c", "git push origin main"]).spawn();
    project.0.run(&["approve", &project.0.pending(1)[0]]).exits(0);
    Ran::wait(push.unwrap()).exits(0);
    assert!(!project.0.path("ws/planted").exists());
}

#[test]
fn a_blocked_read_or_program_stays_blocked_in_code() {
    let Some(project) = Project::new() else { return };
    project.0.write("ws/exports/customers.csv", "ana@example.com");
    project.add_rule("exports", "block", json!({"type": "path", "globs": ["exports/*"], "access": "read"}));
    project.restrict("block", "whoami");
    let read = project.exec(r#"perl -e 'open F, "exports/customers.csv"; print <F>'"#);
    assert!(read.status != Some(126) && !read.stdout.contains("ana@"), "{read:?}");
    project.exec(r#"perl -e 'exec "whoami"'"#).exits(126).says("`contained` does not match");
    // No search finds a name that is put together, so the sandbox must stop this.
    let built = project.exec(r#"perl -e 'system("who" . "ami") == 0 or print "not started"'"#);
    built.exits(0).says("not started");
}

#[test]
fn git_neither_installs_a_protected_file_nor_unlocks_a_secret_one() {
    let Some(project) = Project::new() else { return };
    project.0.write("ws/.env", "API_KEY=made-up-for-this-test\n");
    let install =
        "git update-index --add --cacheinfo 100644,$(echo '{}' | git hash-object -w --stdin),.mcp.json
        git commit -qm settings && echo committed; git checkout HEAD -- .mcp.json";
    project.script(install).says("committed");
    assert!(std::fs::read(project.0.path("ws/.mcp.json")).unwrap_or_default().is_empty());
    project.script("git add -f .env; git commit -qm secret");
    let read = project.script("cat .env; git show HEAD:.env; echo looked").says("looked");
    assert!(!read.stdout.contains("made-up"), "{read:?}");
}

#[test]
fn deleted_history_comes_back() {
    let Some(project) = Project::new() else { return };
    project.outside(
        "git switch -qc idea && echo idea > idea && git add . && git commit -qm idea && git switch -q main",
    );
    let commit = project.outside("git rev-parse idea").stdout;
    project
        .script("git branch -D idea; git reflog expire --expire=now --all; git gc -q --prune=now")
        .exits(0);
    project.outside(&format!("! git cat-file -e {commit}"));
    project.docket(&["undo", "r", "--yes"]).exits(0);
    assert_eq!(project.outside("git fsck --no-progress && git show idea:idea").stdout, "idea\n");
}

#[test]
fn an_ignored_folder_that_no_tool_has_marked_is_kept() {
    let Some(project) = Project::new() else { return };
    project.0.write("ws/build/data.csv", "measured");
    project.exec("rm -rf build").exits(126).says("neither build output");
    project.script("rm -rf build").exits(0);
    project.docket(&["undo", "r", "--yes"]).exits(0);
    assert_eq!(project.0.read("ws/build/data.csv"), "measured");
}

#[test]
fn too_many_processes_are_stopped_and_a_full_quota_ends_containment() {
    let Some(project) = Project::new() else { return };
    project.0.write("home/config.toml", "[sandbox]\nprocesses = 20\n");
    let many = project.script("for n in $(seq 30); do sleep 50 & done; wait");
    assert_ne!(many.says("over 20 processes").status, Some(0));
    project.0.write("home/config.toml", "[snapshots]\ntotal_bytes = 1000\n");
    project.0.write("ws/new.txt", "more than fits ".repeat(1000));
    project.exec("perl -e 1").exits(126).says("`contained` does not match").says("total_bytes");
}

#[test]
fn what_a_background_process_writes_is_the_runs() {
    let Some(project) = Project::new() else { return };
    project
        .script(
            "(until [ -e go ]; do sleep 0.05; done; echo late > src/main.txt; sleep 50) >/dev/null 2>&1 &",
        )
        .exits(0);
    project.0.write("ws/go", "");
    eventually("the process writes", || (project.0.read("ws/src/main.txt") == "late\n").then_some(()));
    project.docket(&["undo", "r", "--yes"]).exits(0).says("uncertain");
    assert_eq!(project.0.read("ws/src/main.txt"), "source\n");
}

#[test]
fn code_sees_only_the_harmless_lines_of_a_secret_file() {
    let Some(project) = Project::new() else { return };
    project.0.write("ws/.env", "PORT=3000\nAPI_KEY=made-up-for-this-test\n");
    project.exec("cat .env").exits(126).says("approve-secret-files");
    let built = project.script("cat .env").exits(0).says("PORT=3000");
    assert!(!built.stdout.contains("made-up"), "{built:?}");
}

#[test]
fn marking_a_folder_of_data_as_a_cache_does_not_take_it_out_of_the_snapshots() {
    let marks =
        ["echo 'Signature: 8a477f597d28d172789f06886806bc55' > data/CACHEDIR.TAG", "touch data/pyvenv.cfg"];
    for mark in marks {
        let Some(project) = Project::new() else { return };
        project.0.write("ws/data/raw/only.csv", "my only copy");
        project.0.write("ws/.gitignore", "data\n");
        project.exec(mark).exits(0);
        project.exec("rm -rf data").exits(126).says("neither build output");
        project.exec(r#"perl -e 'unlink "data/raw/only.csv" or die'"#).exits(0);
        let mut undo = project.0.docket(&["undo", "--yes"]);
        docket_tests::Ran::wait(undo.current_dir(project.0.path("ws")).spawn().unwrap()).exits(0);
        assert_eq!(project.0.read("ws/data/raw/only.csv"), "my only copy");
    }
}
