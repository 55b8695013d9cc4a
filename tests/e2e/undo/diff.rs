//! `docket diff`.

use super::{Project, assert_same};

#[test]
fn it_is_the_runs_net_change_as_a_patch() {
    let project = Project::with("seq 20 > a; printf 'x\\ty' > b; echo bye > c; echo same > d");
    let before = project.tree();
    project.call("r", "echo 21 >> a; echo passing > d; touch passing; rm c");
    project.call("r", "printf 'x\\tz' > b; echo same > d; rm passing; echo hello > e");
    let patch =
        project.docket(&["diff", "r"]).exits(0).says("@@ -18,3 +18,4 @@\n 18\n 19\n 20\n+21\n").stdout;
    assert!(!patch.contains("passing"), "{patch}");
    project.scratch.write("patch", patch);
    project.user("git apply -R ../patch");
    assert_same(&project.tree(), &before);
}

#[test]
fn an_edit_between_two_calls_is_not_shown_as_the_runs() {
    let project = Project::with("touch a");
    project.call("r", "echo first >> a");
    project.user("echo mine >> a");
    project.call("r", "echo second >> a");
    assert!(!project.docket(&["diff", "r"]).exits(0).says("+first").says("+second").stdout.contains("+mine"));
}

#[test]
fn it_names_what_lines_cannot_show() {
    let project = Project::with("printf 'a\\0' > image; touch script; chmod 644 script; ln -s one link");
    project.call("r", "printf 'bc\\0' > image; chmod 755 script; ln -sfn two link; mkdir empty");
    let ran =
        project.docket(&["diff", "r"]).exits(0).says("# image: a binary file changed from 2 to 3 bytes");
    ran.says("# script: mode 644 became 755")
        .says("a link to one became a link to two")
        .says("# empty: added a folder");
}

#[test]
fn no_secret_and_no_control_character_is_printed() {
    let project = Project::with("echo COLOUR=hidden-before > .env; mkdir private");
    let rule = serde_json::json!({"id": "private", "match": {"type": "path", "globs": ["private/**"]}, "action": "block"});
    project.scratch.write("home/policies/private.json", rule.to_string());
    let token = format!("ghp_{}", "a1B2c3".repeat(6));
    let line = "echo COLOUR=hidden-after > .env; echo hidden-diary > private/diary; printf 'a\\033[2Jb\\rc\\n' > $'e\\033vil'";
    project.call("r", &format!("{line}; echo 'use {token} here' > code; touch {token}"));
    for arguments in
        [&["diff", "r"][..], &["diff", "r", "--json"], &["undo", "r", "--yes"], &["audit", "export"]]
    {
        let shown = project.docket(arguments).stdout;
        assert!(shown.contains("code"), "{shown}");
        assert!(!["hidden-", &token, "\x1b", "\r"].iter().any(|bad| shown.contains(bad)), "{shown}");
    }
    project
        .docket(&["diff", "r"])
        .says("+use [REDACTED")
        .says("# .env: ")
        .says("# private/diary: a secret file");
}

#[test]
fn a_commit_between_two_calls_is_not_shown_as_the_runs() {
    let project = Project::with_git("");
    project.call("r", "git commit -q --allow-empty -m early");
    project.user("git commit -q --allow-empty -m mine");
    project.call("r", "git commit -q --allow-empty -m late");
    assert!(!project.docket(&["diff", "r"]).exits(0).says("early").says("late").stdout.contains("mine"));
}
