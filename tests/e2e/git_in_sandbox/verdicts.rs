//! What docket decides about git before a command starts.

use docket_tests::Ran;

use super::{FORGE, Project, SETTINGS};

const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n";

impl Project {
    fn verdict_in(&self, folder: &str, line: &str) -> serde_json::Value {
        let mut command = self.docket(&["policies", "test", "--json", "--command", line]);
        Ran::wait(command.current_dir(self.scratch.path(folder)).spawn().unwrap()).exits(0).json()
    }

    fn allows(&self, line: &str) -> bool {
        self.verdict_in("ws", line)["action"] == "allow"
    }
}

#[test]
fn tracked_and_public_files_are_no_secret_here_or_to_a_server() {
    let Some(project) = Project::new() else { return };
    project.scratch.write("ws/ca.pem", CERTIFICATE);
    project
        .scratch
        .write("ws/both.pem", CERTIFICATE.to_owned() + &CERTIFICATE.replace("CERTIFICATE", "PRIVATE KEY"));
    project.scratch.write("ws/src/.npmrc", "save-exact=true\n");
    project.outside("ln -s .env link.pem; git add link.pem");
    let (service, token) = (project.scratch.serve(&[]), project.scratch.token("worker", "agent"));
    let cases = [
        ("cat .env.test", true),
        ("echo a >> .npmrc", true),
        ("cat ca.pem src/.npmrc", true),
        ("cat .env", false),
        ("cat .env.test .env", false),
        ("cat .env*", false),
        ("cat both.pem", false),
        ("cat link.pem", false),
        ("echo a > ca.pem", false),
    ];
    for (line, is_allowed) in cases {
        assert_eq!(project.allows(line), is_allowed, "{line}");
        let arguments = serde_json::json!({"command": line}).to_string();
        let mut remote = project.docket(&["gate", "--unattended", "--tool", "bash", "--args", &arguments]);
        remote.env("DOCKET_SERVER", &service.url);
        remote.env("DOCKET_TOKEN", &token).env("DOCKET_HOME", project.scratch.path("worker"));
        Ran::wait(remote.spawn().unwrap()).exits(i32::from(!is_allowed));
    }
}

#[test]
fn a_file_that_is_staged_after_the_runs_first_call_stays_secret_in_that_run() {
    let Some(project) = Project::new() else { return };
    let read = |run| {
        let gate = [
            "gate",
            "--unattended",
            "--run",
            run,
            "--tool",
            "read",
            "--read-only",
            "--args",
            r#"{"path": ".env"}"#,
        ];
        Ran::wait(project.docket(&gate).spawn().unwrap())
    };
    read("one").exits(1);
    project.outside("git add -f .env; git commit -qm secret");
    read("one").exits(1).says("holds secrets");
    read("two").exits(0);
}

#[test]
fn an_edit_to_a_tracked_file_with_a_secrets_name_can_be_undone() {
    let Some(project) = Project::new() else { return };
    let before = project.scratch.read("ws/.npmrc");
    project.in_run("echo a >> .npmrc").exits(0);
    assert_ne!(project.scratch.read("ws/.npmrc"), before);
    Ran::wait(project.docket(&["undo", "r", "--yes"]).spawn().unwrap()).exits(0);
    assert_eq!(project.scratch.read("ws/.npmrc"), before);
}

#[test]
fn a_subfolder_has_its_repository_as_workspace_unless_that_holds_the_home() {
    let Some(project) = Project::new() else { return };
    let in_folder = |folder: &str, line: &str| {
        let mut command = project.docket(&["exec", "--unattended", "-c", line]);
        Ran::wait(command.current_dir(project.scratch.path(folder)).spawn().unwrap())
    };
    assert_eq!(in_folder("ws/src", "cat a ../.gitignore; touch ../new").exits(0).stdout, "a\n.env\nscript\n");
    assert!(project.scratch.path("ws/new").exists());
    project.outside("cd ../user; git init -q; mkdir project; echo a > notes");
    assert_eq!(project.verdict_in("user/project", "cat ../notes")["action"], "require_approval");
}

#[test]
fn only_a_line_that_would_install_the_agents_content_is_held() {
    let Some(project) = Project::new() else { return };
    project.script(FORGE).exits(0);
    project.script("git branch plain $(git commit-tree -p other -m plain other^{tree})").exits(0);
    project.outside("git diff main own > own.patch; echo b > src/a; git diff > plain.patch");
    let held = [
        "git switch own",
        "git checkout own",
        "git -C src checkout own -- ../.vscode",
        "git restore --source own .",
        "git reset --hard own",
        "git merge own",
        "git rebase own",
        "git cherry-pick own",
        "git cherry-pick main..own",
        "git apply own.patch",
        "git apply < own.patch",
    ];
    for line in held {
        let verdict = project.verdict_in("ws", line);
        assert!(verdict["reason"].as_str().unwrap().contains(SETTINGS), "{line}: {verdict}");
        assert_eq!(verdict["action"], "require_approval");
    }
    let allowed = [
        "git switch other",
        "git switch plain",
        "git switch -c new",
        "git merge plain",
        "git rebase plain",
        "git cherry-pick other",
        "git revert own",
        "git reset own",
        "git reset --hard",
        "git checkout own -- src",
        "git restore .",
        "git diff own",
        "git apply plain.patch",
        "git apply --check own.patch",
    ];
    for line in allowed {
        assert!(project.allows(line), "{line}");
    }
    project.exec("git switch own").exits(126).says(SETTINGS);
    assert!(project.approved("git switch own").0.contains(SETTINGS));
    assert_eq!(project.settings(), "forged\n");
}

#[test]
fn only_a_setting_that_is_not_harmless_opens_the_file() {
    let Some(project) = Project::new() else { return };
    let cases = [
        ("git config user.name a", false),
        ("git remote add origin https://example.com/a", false),
        ("git remote set-url origin https://example.com/b", true),
        ("git config core.hooksPath .husky", true),
    ];
    for (line, opens) in cases {
        let (shown, ran) = project.approved(line);
        assert_eq!(shown.contains(".git/config"), opens, "{shown}");
        ran.exits(0);
    }
    let saved =
        project.outside("git config user.name; git config remote.origin.url; git config core.hooksPath");
    assert_eq!(saved, "a\nhttps://example.com/b\n.husky\n");
}
