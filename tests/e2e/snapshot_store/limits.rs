//! Snapshots stay within their limits, and say why when one cannot be taken.

use std::time::{Duration, Instant};

use super::*;

fn refusal(project: &Project) -> String {
    project.try_begin("run", Scope::Workspace).unwrap_err().to_string()
}

fn bytes_stored(project: &Project) -> u64 {
    project.stored("objects").iter().map(|file| file.metadata().unwrap().len()).sum()
}

/// Moves every call so far two days back.
fn age_calls(project: &Project) {
    for call in project.snapshots().list().unwrap() {
        let earlier = (call.at - Duration::from_secs(48 * 3600)).to_string();
        for file in project.stored("calls") {
            let text = std::fs::read_to_string(&file).unwrap();
            std::fs::write(file, text.replace(&call.at.to_string(), &earlier)).unwrap();
        }
    }
}

#[test]
fn the_users_home_folder_and_the_root_get_no_snapshot() {
    let mut project = Project::new("true");
    // If the check failed, this limit would still keep anything from being copied.
    project.settings.files = 0;
    for workspace in [std::env::home_dir().unwrap(), "/".into()] {
        project.workspace = workspace;
        assert!(refusal(&project).contains("holds all of your files; work in a project's folder"));
    }
    assert!(!project.home.path().exists());
}

#[test]
fn a_home_inside_the_workspace_is_never_taken_in() {
    let mut project = Project::new("echo 1 > f");
    project.home = Home::at(project.workspace.join("deep/home"));
    for _ in 0..3 {
        assert_eq!(project.call("echo 2 >> deep/home/key").changes, []);
        assert_eq!(project.end(&project.begin(paths(&["deep/home/key"]))).changes, []);
    }
    assert_eq!(project.stored("objects").len(), 1);
}

#[test]
fn a_workspace_inside_the_home_works() {
    let mut project = Project::new("mkdir -p ../home/work/task");
    project.workspace = project.home.path().join("work/task");
    assert_eq!(summary(&project.call("touch f")), "+f");
}

#[test]
fn each_limit_names_its_setting() {
    type Tighten = fn(&mut SnapshotSettings);
    let limits: [(&str, Tighten); _] = [
        ("`enabled`", |settings| settings.enabled = false),
        ("`files`", |settings| settings.files = 2),
        ("`total_bytes`", |settings| settings.total_bytes = 3),
        ("`free_bytes`", |settings| settings.free_bytes = u64::MAX),
    ];
    for (setting, tighten) in limits {
        let mut project = Project::new("echo 1 > a; echo 2 > b; echo 3 > c");
        tighten(&mut project.settings);
        assert!(refusal(&project).contains(setting), "{}", refusal(&project));
        assert_eq!((bytes_stored(&project), project.snapshots().list().unwrap()), (0, vec![]));
    }
}

#[test]
fn a_first_snapshot_that_runs_out_of_time_goes_on_from_there() {
    let project = Project::new("for n in $(seq 400); do echo $n > $n; done; sleep 0.05");
    let (snapshots, call) = (project.snapshots(), CallId::from("first"));
    let deadline = Instant::now() + Duration::from_secs(3);
    let stall = |_| std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
    let taken = snapshots.before(&project.workspace, &call, None, Scope::Workspace, Some(deadline), &stall);
    assert!(taken.unwrap_err().to_string().contains("took too long"));
    let stored = project.stored("objects").len() as u64;
    assert!((1..400).contains(&stored), "{stored}");

    let check = |progress: docket_runtime::snapshots::Progress| assert!(progress.of_files < 400);
    snapshots.before(&project.workspace, &call, None, Scope::Workspace, None, &check).unwrap();
    project.shell("rm *");
    for change in project.end(&call).changes {
        assert_eq!(project.content(&change.before), format!("{}\n", change.path.display()).as_bytes());
    }
}

#[test]
fn a_run_that_keeps_rewriting_a_file_stays_in_the_quota_and_keeps_its_first_snapshot() {
    let mut project = Project::new("echo original > f");
    project.settings.total_bytes = 1 << 20;
    for _ in 0..30 {
        project.call("head -c 100000 /dev/urandom > f");
        assert!(bytes_stored(&project) <= 1 << 20);
    }
    let calls = project.snapshots().of_run("run").unwrap();
    assert_eq!((calls.len(), project.content(&find(&calls[0], "f").before)), (30, b"original\n".to_vec()));
}

#[test]
fn at_the_quota_old_runs_go_and_recent_ones_stay() {
    let mut project = Project::new("true");
    project.settings.total_bytes = 1 << 20;
    let delete_a_new_file = |run: &str| {
        project.shell("head -c 400000 /dev/urandom > f");
        let (call, _) = project.try_begin(run, Scope::Workspace)?;
        project.shell("rm f");
        Ok::<_, NoSnapshot>(project.end(&call))
    };
    let first = delete_a_new_file("first").unwrap();
    delete_a_new_file("second").unwrap();
    assert!(delete_a_new_file("third").unwrap_err().to_string().contains("recent runs"));
    assert_eq!(project.content(&find(&first, "f").before).len(), 400_000);

    age_calls(&project);
    delete_a_new_file("third").unwrap();
    assert_eq!(project.snapshots().of_run("first").unwrap(), []);
    assert!(bytes_stored(&project) <= 1 << 20);
}

#[test]
fn what_is_too_old_is_deleted_by_a_later_call() {
    let mut project = Project::new("echo old > f; echo stays > g");
    project.settings.keep_for = Duration::from_secs(24 * 3600);
    project.call("rm f");
    age_calls(&project);
    project.shell("touch -t 202001010000 ../home/snapshots/sweep.lock");
    let (call, _) = project.try_begin("later", Scope::Workspace).unwrap();
    assert_eq!((project.snapshots().of_run("run").unwrap(), project.stored("objects").len()), (vec![], 1));
    project.shell("rm g");
    assert_eq!(project.content(&find(&project.end(&call), "g").before), b"stays\n");
}
