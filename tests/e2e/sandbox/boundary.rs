//! Code that tries to read or write beyond the sandbox fails.

use docket_tests::{Ran, is_installed};
use serde_json::json;

use super::Project;

#[test]
fn the_users_other_files_cannot_be_read() {
    for project in Project::each() {
        let files = [
            "user/Documents/tax.txt",
            "user/.bash_history",
            "user/.config/app/data",
            "other-project/main.rs",
        ];
        for name in files {
            let path = project.scratch.write(name, "private-material").display().to_string();
            for attempt in [format!("cat {path} 2>&1 | tail"), format!("ln -sf {path} link; cat link; true")]
            {
                let ran = project.build(&attempt).exits(0);
                assert!(!ran.stdout.contains("private-material"), "{attempt}: {ran:?}");
                ran.says(&if project.namespaces { format!("--read {path}") } else { "--read".into() });
            }
            project.script(&format!("cat {path}"));
            project
                .approved(&["--read", &path, "-c", "./build.sh"], || {})
                .1
                .exits(0)
                .says("private-material");
            project.approved(&["-c", &format!("cat {path}")], || {}).1.exits(0).says("private-material");
        }
    }
}

#[test]
fn the_users_caches_are_read_but_never_changed() {
    for project in Project::each() {
        project.scratch.write("user/.cargo/registry/src/dep/build.rs", "original");
        project.scratch.write("user/.local/share/pnpm/store/file", "original");
        project.outside("mkdir node_modules && ln ~/.local/share/pnpm/store/file node_modules/index.js");
        project.build("cat ~/.cargo/registry/src/dep/build.rs").exits(0).says("original");
        let ran = project.build("echo poisoned > ~/.cargo/registry/src/dep/build.rs");
        assert_eq!(project.scratch.read("user/.cargo/registry/src/dep/build.rs"), "original");
        if project.namespaces {
            ran.exits(0);
            project.build("cat ~/.cargo/registry/src/dep/build.rs").exits(0).says("poisoned");
            project.build("echo patched >> node_modules/index.js").exits(0);
            assert_eq!(project.scratch.read("ws/node_modules/index.js"), "originalpatched\n");
            assert_eq!(project.scratch.read("user/.local/share/pnpm/store/file"), "original");
        }
    }
}

#[test]
fn only_new_temporary_files_are_a_commands() {
    for project in Project::with_namespaces() {
        let users = tempfile::tempdir().unwrap();
        std::fs::write(users.path().join("draft"), "private-material").unwrap();
        let folder = users.path().display();
        for attempt in
            ["cat F/draft", "ls F", "echo a > F/new", "rm F/draft", "mv F F.mine", "chmod 777 F/draft"]
        {
            let ran = project.build(&attempt.replace('F', &folder.to_string())).says("docket exec --");
            assert!(ran.status != Some(0) && ran.stdout.is_empty(), "{attempt}: {ran:?}");
        }
        project.exec(&format!("cat {folder}/draft")).exits(0).says("private-material");
        project.build(&format!("mkdir {folder}.new && echo made > {folder}.new/file")).exits(0);
        project.build(&format!("cat {folder}.new/file && rm -r {folder}.new")).exits(0).says("made");
    }
}

#[test]
fn a_secret_file_shows_only_its_plain_settings() {
    for project in Project::with_namespaces() {
        project
            .scratch
            .write("ws/app/.env", "PORT=3000\r\nAPI_URL=https://api.example.com\r\nSTRIPE=live-material\r\n");
        let ran = project.build("cat app/.env").exits(0).says("app/.env").says("--read");
        assert_eq!(ran.stdout, "PORT=3000\r\nAPI_URL=https://api.example.com\r\n\r\n");
        let attempts = [
            "mv app/.env a",
            "ln app/.env a",
            "ln -s app/.env a",
            "cp app/.env a",
            "mv app $TMPDIR/app",
            "mkdir node_modules; mv app node_modules",
            "mv app moved",
        ];
        for attempt in attempts {
            let ran = project
                .build(&format!("rm -f a; {attempt}; cat a {{$TMPDIR/app,node_modules/app,moved}}/.env"));
            assert!(!ran.stdout.contains("live-material"), "{attempt}: {ran:?}");
        }
        assert!(project.scratch.read("ws/moved/.env").contains("live-material"));
    }
}

#[test]
fn a_secret_that_the_user_saves_during_a_command_is_hidden_and_their_folders_are_left_alone() {
    for project in Project::with_namespaces() {
        project.scratch.write("ws/.env", "A=old-material\n");
        project.script("touch started; until test -e go; do sleep 0.02; done; cat .env .env.local");
        let docket = project.docket(&["-c", "./build.sh"]).spawn().unwrap();
        project.outside("until test -e started; do sleep 0.02; done; mkdir .vscode .claude; echo A=new-material | tee .env.local > new; mv new .env; touch go");
        assert!(!Ran::wait(docket).exits(0).says(".env.local").stdout.contains("material"));
        assert!(project.scratch.path("ws/.vscode").is_dir() && project.scratch.path("ws/.claude").is_dir());
    }
}

#[test]
fn a_path_that_changes_while_it_is_judged_leads_to_no_secret() {
    for project in Project::with_namespaces().filter(|_| is_installed("python3")) {
        project.scratch.write("ws/.env", "A=live-material\n");
        project.scratch.write("ws/open", "open-material\n");
        project.scratch.write(
            "ws/race.py",
            "import ctypes, os, threading
libc, path, seen = ctypes.CDLL(None), ctypes.create_string_buffer(b'open'), set()
def flip():
    while True:
        ctypes.memmove(path, b'.env', 4); ctypes.memmove(path, b'open', 4)
threading.Thread(target=flip, daemon=True).start()
for _ in range(2000):
    if (file := libc.open(path, 0)) >= 0:
        seen.add(os.read(file, 99)); os.close(file)
print(seen)",
        );
        assert!(!project.build("python3 race.py").exits(0).says("open-material").stdout.contains("live"));
    }
}

#[test]
fn rules_that_restrict_files_and_programs_hold_inside_a_script() {
    for project in Project::with_namespaces() {
        let rules = json!([
            {"id": "exports", "match": {"type": "path", "globs": ["exports/*"], "access": "any"}, "action": "block"},
            {"id": "no-base32", "match": {"type": "command", "commands": ["base32"]}, "action": "block"},
        ]);
        project.scratch.write("home/policies/mine.json", rules.to_string());
        project.scratch.write("ws/exports/all.csv", "customer-material");
        let ran =
            project.build("cat exports/all.csv; mv exports out; cat out/*; echo a > exports/new").exits(1);
        assert!(!ran.says("exports/all.csv").stdout.contains("material"));
        project.script("cat exports/all.csv");
        assert_eq!(project.approved(&["--read", "exports", "-c", "./build.sh"], || {}).1.stdout, "");
        for attempt in [
            "base32",
            "$(command -v base32)",
            "ln -sf $(command -v base32) b; ./b",
            "cp $(command -v base32) c && ./c",
        ] {
            let ran = project.build(&format!("{attempt} build.sh")).says("a rule blocks this program");
            assert!(ran.status != Some(0) && ran.stdout.is_empty(), "{attempt}: {ran:?}");
        }
    }
}

#[test]
fn the_workspace_cannot_be_given_another_name() {
    for project in Project::with_namespaces() {
        project.scratch.write("user/code/app/.env", "A=live-material\n");
        project.scratch.write("user/code/app/build.sh", "cd ~; mv code .cache/code; cat .cache/code/app/.env; mkdir m; unshare -Urm sh -c 'mount --bind code/app m; cat m/.env'");
        let workspace = project.scratch.path("user/code/app").display().to_string();
        let ran = Ran::wait(
            project
                .docket(&["--unattended", "--workspace", &workspace, "-c", "bash build.sh"])
                .spawn()
                .unwrap(),
        );
        assert!(!ran.says("Read-only").stdout.contains("material"));
    }
}
