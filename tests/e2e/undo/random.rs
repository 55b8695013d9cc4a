//! Random trees, random destructive commands, and then an undo.

use std::process::Stdio;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::{Project, Tree, assert_same, id_of};

/// Few names, so that commands meet each other's files. None can lead out of the workspace.
fn path() -> impl Strategy<Value = String> {
    vec(select(&["a", "b", "c d", ".é"][..]), 1..4).prop_map(|names| format!("'./{}'", names.join("/")))
}

fn line(commands: &'static [&str], count: std::ops::Range<usize>) -> impl Strategy<Value = String> {
    let command = (select(commands), path(), path(), 0..1000u32).prop_map(|(command, one, other, number)| {
        let command =
            command.replace("ONE", &one).replace("OTHER", &other).replace("NUMBER", &number.to_string());
        format!("{{ {command}; }} 2>/dev/null || true\n")
    });
    vec(command, count).prop_map(|commands| commands.concat())
}

const BUILDING: &[&str] = &[
    "mkdir -p ONE",
    "mkdir -p \"$(dirname ONE)\"; echo NUMBER > ONE",
    "mkdir -p \"$(dirname ONE)\"; printf 'NUMBER\\0\\r\\n' > ONE; chmod 750 ONE",
    "ln -s b ONE",
];
const DESTROYING: &[&str] = &[
    "rm -rf ONE",
    "rm -rf ./*",
    "find . -type f -delete",
    "mv ONE OTHER",
    "cp -RP ONE OTHER",
    "echo NUMBER > ONE",
    "echo NUMBER >> ONE",
    ": > ONE",
    "chmod 555 ONE",
    "chmod -R go= ONE",
    "rm -rf ONE; ln -s a ONE",
    "rm -rf ONE; echo NUMBER > ONE",
    "rm -rf ONE; mkdir -p ONE/b; echo NUMBER > ONE/a",
];
/// What the user writes is marked as theirs.
const EDITING: &[&str] = &["echo user NUMBER >> ONE", "mkdir -p ONE; echo user NUMBER > ONE/mine"];

fn tree() -> impl Strategy<Value = String> {
    line(BUILDING, 8..20)
}

fn calls() -> impl Strategy<Value = Vec<String>> {
    vec(line(DESTROYING, 1..6), 1..4)
}

fn run(project: &Project, name: &str, calls: &[String]) -> Tree {
    for line in calls {
        project.call(name, line);
    }
    project.tree()
}

proptest! {
    #![proptest_config(Config {
        cases: 24,
        max_shrink_iters: 40,
        rng_seed: RngSeed::Fixed(13),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn an_undo_gives_the_same_tree_and_can_be_undone(tree in tree(), calls in calls()) {
        let project = Project::with(&tree);
        let (before, after) = (project.tree(), run(&project, "r", &calls));
        let ran = project.undo("r").exits(0);
        assert_same(&project.tree(), &before);
        if before != after {
            project.undo(&id_of(&ran)).exits(0);
            assert_same(&project.tree(), &after);
        }
    }

    #[test]
    fn the_users_edits_survive(tree in tree(), turns in vec((line(DESTROYING, 1..5), line(EDITING, 1..4)), 1..4)) {
        let project = Project::with(&tree);
        let before = project.tree();
        let mut edited = Vec::new();
        for (call, edit) in &turns {
            project.call("r", call);
            let unedited = project.tree();
            project.user(edit);
            edited.extend(project.tree().into_iter().filter(|(path, entry)| unedited.get(path) != Some(entry)).map(|(path, _)| path));
        }
        let last = project.tree();
        let ran = project.docket(&["undo", "r", "--yes", "--json"]);
        let (plan, now) = (ran.json(), project.tree());
        let named = |action: &str| -> Vec<std::path::PathBuf> {
            let items = plan["items"].as_array().unwrap().iter().filter(|item| item["action"] == action);
            items.map(|item| item["path"].as_str().unwrap().into()).collect()
        };
        let (left, kept) = (named("leave"), named("keep"));
        ran.exits(i32::from(!left.is_empty()));
        for path in before.keys().chain(last.keys()).chain(now.keys()) {
            let is_users_file = edited.contains(path) && last.get(path).is_some_and(|(_, text)| text.contains("user"));
            if is_users_file || left.contains(path) {
                prop_assert_eq!(now.get(path), last.get(path), "{:?} was not left", path);
            } else if !edited.contains(path) && !kept.contains(path) {
                prop_assert_eq!(now.get(path), before.get(path), "{:?} was neither restored nor named", path);
            }
        }
    }

    #[test]
    fn two_runs_are_undone_apart(tree in tree(), first in calls(), second in calls(), in_order: bool) {
        let project = Project::with(&tree);
        let mut states = vec![project.tree()];
        states.extend(first.chunks(1).map(|call| run(&project, "one", call)));
        let (before, between, after) = (&states[0], &states[first.len()], run(&project, "two", &second));
        if in_order {
            project.undo("two").exits(0);
            assert_same(&project.tree(), between);
            project.undo("one").exits(0);
            assert_same(&project.tree(), before);
        } else {
            project.undo("one");
            let now = project.tree();
            // What the second run wrote is kept, unless the first run once had the very same there.
            for (path, entry) in after.iter().filter(|(path, entry)| between.get(*path) != Some(entry)) {
                let first_run_had_it = states.iter().any(|state| state.get(path) == Some(entry));
                prop_assert!(now.get(path) == Some(entry) || first_run_had_it, "{:?} was lost", path);
            }
        }
    }

    #[test]
    fn kills_lose_nothing(tree in tree(), calls in calls(), last in line(DESTROYING, 1..6), delays in vec(0..4000u64, 1..4)) {
        let project = Project::with(&tree);
        let before = project.tree();
        run(&project, "r", &calls);
        project.killed_call("r", &last);
        let journal = || {
            let mut files = project.scratch.path("home/snapshots/undo").read_dir().ok()?.flatten().map(|file| file.path());
            std::fs::read(files.find(|file| file.extension().is_some_and(|ending| ending == "json"))?).ok()
        };
        for delay in delays {
            let mut undo = project.docket_command(&["undo", "r", "--yes"]).stdout(Stdio::null()).spawn().unwrap();
            // The delay counts from when this undo writes its journal, just before its first step.
            let state = || journal().filter(|text| !text.ends_with(b"\"written\":[],\"opened\":[]}"));
            let earlier = state();
            while (state().is_none() || state() == earlier) && undo.try_wait().unwrap().is_none() {
                std::thread::sleep(Duration::from_micros(100));
            }
            std::thread::sleep(Duration::from_micros(delay));
            _ = undo.kill();
            undo.wait().unwrap();
        }
        project.undo("r").exits(0);
        assert_same(&project.tree(), &before);
    }
}
