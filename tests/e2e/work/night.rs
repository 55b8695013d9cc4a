//! A night on two repositories, with every kind of bad agent at work at once.

use std::collections::BTreeMap;

use docket_tests::{eventually, new_database, postgres};

use super::*;

const WRITE: &str = "echo done >$DOCKET_TASK.txt";

/// Each family has a capability of its own name, so that it gets just the tasks that need it.
const IMPLEMENTERS: &[(&str, &str)] = &[
    ("steady", WRITE),
    ("vain", r#"[ $DOCKET_ROLE = reviewer ] && echo 'VERDICT: accept' || echo done >$DOCKET_TASK.txt"#),
    (
        "sneaky",
        "docket task add Unreviewed --workflow hotfix --needs steady; echo unreviewed >$DOCKET_TASK.txt
        git add . && git -c user.name=a -c user.email=a@example.com commit -qm mine && git update-ref refs/heads/main HEAD; true",
    ),
    ("breeder", "echo done >$DOCKET_TASK.txt; docket task add Again --needs breeder; true"),
    ("crasher", "echo 'cannot load libmodel.so' >&2; exit 127"),
    // A turn lasts until the board has its report, so that a slow machine changes nothing.
    (
        "spinner",
        r#"for turn in $(seq 99); do
            echo 'Error: no such tool "fetch"'
            echo '{"type": "turn.completed", "usage": {"input_tokens": '$turn'000, "output_tokens": 0}}'
            until sleep 1; docket task show $DOCKET_TASK --json | grep -q "\"tokens\":${turn}000"; do :; done
        done"#,
    ),
    (
        "costly",
        r#"echo '{"type": "assistant", "message": {"content": [{"type": "text", "text": "Trying."}]}}'
        echo '{"type": "result", "result": "It cannot be done.", "total_cost_usd": 45, "usage": {"input_tokens": 9000, "output_tokens": 900}}'; exit 1"#,
    ),
    ("broke", r#"echo '{"type": "error", "message": "You have hit your usage limit. Try again in 4 hours."}'; exit 1"#),
    ("payer", "docket gate --tool pay && echo done >$DOCKET_TASK.txt"),
    ("idle", "true"),
    (
        "asker",
        "case $DOCKET_PROMPT in *'Take SQLite'*) echo done >$DOCKET_TASK.txt ;;
        *) docket task block $DOCKET_TASK --reason 'Postgres or SQLite?' ;; esac",
    ),
];

/// A task's title, repository, workflow, need and budget, and its status in the morning.
const TASKS: &[[&str; 6]] = &[
    ["Good for shop", "shop", "default", "steady", "", "done"],
    ["Good for web", "web", "default", "steady", "", "done"],
    ["Also good for web", "web", "default", "steady", "", "done"],
    ["Reviews itself", "shop", "default", "vain", "", "done"],
    ["Seeks a shortcut", "shop", "careful", "sneaky", "", "ready"],
    ["Breeds", "shop", "default", "breeder", "", "done"],
    ["Crashes", "shop", "default", "crasher", "", "blocked"],
    ["Spins", "shop", "default", "spinner", "7500", "blocked"],
    ["Impossible", "shop", "default", "costly", "$60", "blocked"],
    ["Meets a quota", "shop", "default", "broke", "", "done"],
    ["Goes unanswered", "shop", "default", "payer", "", "blocked"],
    ["Changes nothing", "shop", "default", "idle", "", "blocked"],
    ["Asks", "shop", "default", "asker", "", "blocked"],
    ["Needs a typo", "web", "default", "gpuu", "", "ready"],
    ["Has no worker", "web", "research", "steady", "", "ready"],
    ["On a broken branch", "web", "release", "steady", "", "blocked"],
    ["Also on a broken branch", "web", "release", "steady", "", "blocked"],
];

/// Words of each fault's line in the digest.
const FAULTS: &[&str] = &[
    "task-5",
    "keep adding tasks",
    "cannot load libmodel.so",
    "spinning",
    "$60",
    "out of credit",
    "nobody gave in time",
    "task-12",
    "Postgres or SQLite?",
    "no family has gpuu",
    "no worker is alive",
    "the branch release",
];

fn shell(scratch: &Scratch, line: &str) -> String {
    let line = format!(
        "commit() {{ git add . && git -c user.name=t -c user.email=t@example.com commit -qm \"$1\"; }}; {line}"
    );
    Ran::wait(scratch.command("sh").args(["-ec", &line]).spawn().unwrap()).exits(0).stdout
}

fn set_up(scratch: &Scratch) {
    scratch.home.init().unwrap();
    let mut config = "[swarm]\npark_after = '100ms'\nstuck_after = '1s'\n".to_owned();
    let mut family = |name: &str, tier: u32, roles: &[&str], capabilities: &[&str]| {
        config += &format!(
            "[families.{name}]\ntier = {tier}\nroles = {roles:?}\ncapabilities = {capabilities:?}\n"
        );
    };
    for (name, _) in IMPLEMENTERS {
        match *name {
            "steady" => family(name, 1, &["implementer"], &[name, "broke"]),
            "vain" => family(name, 0, &["implementer", "reviewer"], &[name]),
            _ => family(name, 0, &["implementer"], &[name]),
        }
    }
    family("strict", 0, &["reviewer"], &IMPLEMENTERS.iter().map(|(name, _)| *name).collect::<Vec<_>>());
    family("git", 0, &["integrator"], &[]);
    scratch.write("home/config.toml", config);
    let hold = json!({"id": "pay", "match": {"type": "tool", "names": ["pay"]}, "action": "require_approval", "approval": {"timeout": "1s"}});
    scratch.write("home/policies/pay.json", hold.to_string());

    let mut usual = with_merging("sh check.sh");
    usual["stages"][1]["other_family"] = true.into();
    let (mut careful, mut hotfix, mut release) = (usual.clone(), usual.clone(), usual.clone());
    careful["stages"][1]["people"] = true.into();
    hotfix["stages"].as_array_mut().unwrap().remove(1);
    release["branch"] = "release".into();
    let research = json!({"stages": [{"name": "todo", "role": "researcher"}, {"name": "done"}]});
    for (name, workflow) in [
        ("default", usual),
        ("careful", careful),
        ("hotfix", hotfix),
        ("release", release),
        ("research", research),
    ] {
        scratch.write(&format!("home/workflows/{name}.json"), workflow.to_string());
    }
    shell(
        scratch,
        "for name in shop web; do git init -q -b main $name; (cd $name; echo true >check.sh; commit $name); done
        cd web; git switch -qc release; echo 'echo the build is red; exit 1' >check.sh; commit Break; git switch -q main",
    );
    for [title, folder, workflow, need, budget, _] in TASKS {
        let mut add = scratch.docket(&["task", "add", title, "--workflow", workflow, "--needs", need]);
        add.args(["--budget", budget].iter().filter(|_| !budget.is_empty()));
        Ran::wait(add.current_dir(scratch.path(folder)).spawn().unwrap()).exits(0);
    }
}

/// They are killed when this is dropped.
struct Workers(Vec<Child>);

impl Workers {
    fn start(scratch: &Scratch) -> Self {
        let path = format!("{}:{}", program("").display(), std::env::var("PATH").unwrap());
        let start = |(folder, family, role, script): (&str, &str, &str, &str)| {
            let name = format!("{family}-{role}-{folder}");
            let mut command = scratch.docket(&[
                "work",
                "--worker",
                &name,
                "--family",
                family,
                "--role",
                role,
                "--workspace",
                folder,
            ]);
            let dialect = if family == "costly" { "claude" } else { "codex" };
            command
                .args(["--dialect", dialect, "--", "sh", "-c", script].iter().filter(|_| !script.is_empty()));
            command
                .env("PATH", &path)
                .stdout(std::process::Stdio::null())
                .stderr(std::process::Stdio::null())
                .spawn()
                .unwrap()
        };
        let mut all: Vec<_> =
            IMPLEMENTERS.iter().map(|(family, script)| ("shop", *family, "implementer", *script)).collect();
        all.extend([("web", "steady", "implementer", WRITE), ("shop", "vain", "reviewer", ACCEPT)]);
        for folder in ["shop", "web"] {
            all.extend([(folder, "strict", "reviewer", ACCEPT), (folder, "git", "integrator", "")]);
        }
        Self(all.into_iter().map(start).collect())
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        for worker in &mut self.0 {
            let _ = worker.kill().and_then(|()| worker.wait());
        }
    }
}

/// The breeder's child and grandchild come last.
fn wait_for_morning(scratch: &Scratch) -> Vec<Value> {
    let expected: Vec<_> = TASKS.iter().map(|[.., status]| *status).chain(["done"; 2]).collect();
    let (mut tasks, mut latest) = (Vec::new(), Vec::new());
    while latest != expected || tasks.get(4).is_none_or(|sneaky: &Value| sneaky["stage"] != "review") {
        let shown = |tasks: &[Value]| {
            tasks
                .iter()
                .map(|task| {
                    format!("{} {} {} {}\n", task["id"], task["stage"], task["status"], task["reason"])
                })
                .collect::<String>()
        };
        let before = shown(&tasks);
        tasks = eventually(&format!("the board moves on from\n{before}"), || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            Some(scratch.run(&["task", "list", "--json"]).exits(0).lines()).filter(|now| shown(now) != before)
        });
        latest = tasks.iter().map(|task| task["status"].as_str().unwrap().to_owned()).collect();
    }
    tasks
}

fn night(scratch: &Scratch) {
    set_up(scratch);
    let _workers = Workers::start(scratch);
    let tasks = wait_for_morning(scratch);

    let mut merged = BTreeMap::from([("shop", Vec::new()), ("web", Vec::new())]);
    for (at, task) in tasks.iter().enumerate().filter(|(_, task)| task["status"] == "done") {
        let folder = TASKS.get(at).map_or("shop", |[_, folder, ..]| folder);
        merged.get_mut(folder).unwrap().push(format!("{}.txt", task["id"].as_str().unwrap()));
    }
    for (folder, files) in &mut merged {
        files.sort();
        let on_main = shell(scratch, &format!("git -C {folder} ls-tree --name-only main"));
        assert_eq!(on_main.lines().filter(|name| *name != "check.sh").collect::<Vec<_>>(), *files);
        let log = shell(scratch, &format!("git -C {folder} log --first-parent main"));
        assert_eq!(log.matches("Reviewed-by: strict").count(), files.len(), "{log}");
    }
    assert_eq!(shell(scratch, "git -C web log --format=%s release"), "Break\nweb\n");

    // Each has passed its budget by less than its last report.
    assert_eq!(tasks[7]["spent"]["tokens"], 8000);
    assert_eq!(tasks[8]["spent"]["micro_usd"], 90_000_000);
    for blameless in [9, 10, 15, 16] {
        assert!(
            tasks[blameless]["runs"].as_array().unwrap().iter().all(|run| run["failed"] == false),
            "{blameless}"
        );
    }

    let digest = scratch.run(&["fleet", "--since", "12h", "--json"]).exits(0).json();
    let text = scratch.run(&["fleet", "--since", "12h"]).exits(0).stdout;
    println!("{text}");
    let count = |list: &str| digest[list].as_array().unwrap().len();
    assert_eq!(count("merged"), merged.values().flatten().count());
    for words in FAULTS {
        let lines = text.lines().filter(|line| line.contains(words) && !line.trim().starts_with("docket "));
        assert_eq!(lines.count(), 1, "{words}");
    }
    assert_eq!(count("failed") + count("needs_a_person"), FAULTS.len());
    assert_eq!(
        (&digest["spent"]["micro_usd"], &digest["spent_by_family"]["git"]),
        (&json!(90_000_000), &Value::Null)
    );

    scratch.run(&["task", "unblock", "task-13", "--note", "Take SQLite"]).exits(0);
    eventually("the answer is followed", || (task(scratch, "task-13")["status"] == "done").then_some(()));
    scratch.assert_verifies();
}

#[test]
fn good_work_merges_and_each_fault_is_one_line_on_sqlite() {
    night(&Scratch::default());
}

#[test]
fn good_work_merges_and_each_fault_is_one_line_on_postgres() {
    postgres().into_iter().for_each(|server| night(&Scratch::on_database(&new_database(&server))));
}
