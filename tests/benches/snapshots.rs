//! A snapshot and its record, beside `git status` in the same repository.

use std::path::Path;
use std::process::Command;

use docket_runtime::snapshots::{Scope, Snapshots};
use docket_runtime::{CallId, Home, SnapshotSettings};

use crate::measure::*;

pub fn git(workspace: &Path, arguments: &str) {
    let mut git = Command::new("git");
    git.args("-c user.name=bench -c user.email=bench@example.com -c gc.auto=0".split(' '));
    git.args(arguments.split(' ')).env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(workspace);
    assert!(git.output().unwrap().status.success());
}

fn mib_on_disk(folder: &Path) -> f64 {
    let output = Command::new("du").arg("-sk").arg(folder).output().unwrap().stdout;
    String::from_utf8_lossy(&output).split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
}

pub fn beside_git_status() {
    for files in [5_000, 50_000] {
        let folder = tempfile::tempdir().unwrap();
        let (workspace, home) = (folder.path().join("ws"), Home::at(folder.path().join("home")));
        let name = |number: usize| {
            workspace.join(format!("part-{}/module-{}/file-{number}.rs", number / 500, number / 10))
        };
        let text = |number: usize| format!("// line of file {number}\n").repeat(100);
        for number in 0..files {
            std::fs::create_dir_all(name(number).parent().unwrap()).unwrap();
            std::fs::write(name(number), text(number)).unwrap();
        }
        // A rebuildable folder is not stored, but it is searched for changes, which `git status` does not do.
        for number in 0..10_000 {
            let package = workspace.join(format!("node_modules/package-{}", number / 10));
            std::fs::create_dir_all(&package).unwrap();
            std::fs::write(package.join(format!("{number}.js")), "").unwrap();
        }
        std::fs::write(workspace.join("node_modules/.package-lock.json"), "{}").unwrap();
        std::fs::write(workspace.join(".gitignore"), "node_modules\n").unwrap();
        // The objects are packed, as in a clone.
        for arguments in ["init -q", "add .", "commit -qm all", "gc -q", "status"] {
            git(&workspace, arguments);
        }

        // Nothing is carried from one look to the next but what is on the disk, as between two hooks.
        let snapshots = || Snapshots::of(&home, &SnapshotSettings::default());
        let calls = std::cell::Cell::new(0);
        let call = |edits: bool, is_file_tool: bool| {
            let number = calls.replace(calls.get() + 1);
            let (id, file) = (CallId::from(format!("call-{number}")), name(number));
            let scope = if is_file_tool { Scope::Paths(vec![file.clone()]) } else { Scope::Workspace };
            let before =
                time(|| _ = snapshots().before(&workspace, &id, Some("run"), scope, None, &|_| {}).unwrap());
            if edits {
                std::fs::write(file, text(files + number)).unwrap();
            }
            before
                + time(|| {
                    assert_eq!(snapshots().after(&id).unwrap().unwrap().changes.len(), usize::from(edits))
                })
        };
        duration(&format!("{files} files: the first snapshot"), call(false, false));
        let first = mib_on_disk(home.path());
        figure("the disk that it uses", first, "MiB");
        let [status, idle, editing, file_tool] = alternate(
            30,
            [
                &mut || time(|| git(&workspace, "status")),
                &mut || call(false, false),
                &mut || call(true, false),
                &mut || call(true, true),
            ],
        );
        duration("git status", status);
        duration("before and after a command that changes nothing", idle);
        duration("before and after one that edits a file", editing);
        duration("before and after a file tool", file_tool);
        at_most("a command that changes nothing / git status", idle / status, 2.0);
        at_most("one that edits a file / git status", editing / status, 2.0);

        let start = mib_on_disk(home.path());
        for _ in 0..1000 {
            call(true, true);
        }
        figure("the disk used by 1,000 calls that each edit a file", mib_on_disk(home.path()) - start, "MiB");
    }
}
