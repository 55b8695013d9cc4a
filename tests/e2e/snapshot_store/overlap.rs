//! Whose a change is.

use super::*;

#[test]
fn what_the_user_does_between_calls_is_nobodys() {
    let project = Project::new("echo 1 > f");
    project.call("echo 2 > f");
    project.shell("echo 3 > f; touch mine");
    let call = project.call("echo 4 > f");
    assert_eq!((summary(&call).as_str(), project.content(&find(&call, "f").before)), ("~f", b"3\n".to_vec()));
    assert_eq!(project.snapshots().of_run("run").unwrap().last(), Some(&call));
}

#[test]
fn a_file_tool_looks_only_at_its_paths() {
    let project = Project::new("mkdir d; echo 1 > d/f; echo 2 > d/other; echo 3 > other; ln -s d/f link");
    let call = project.begin(paths(&["link", "new/deep/g"]));
    assert_eq!(
        (project.stored("objects").len(), project.snapshots().has_index(&project.workspace)),
        (1, false)
    );
    project.shell("echo 4 > link; mkdir -p new/deep; touch new/deep/g new/mine; rm other");
    assert_eq!(summary(&project.end(&call)), "~d/f +new +new/deep +new/deep/g");
    assert_eq!(summary(&project.call("rm d/other")), "-d/other");
    assert!(project.snapshots().has_index(&project.workspace));
}

#[test]
fn overlapping_calls_are_told_apart_by_their_scopes() {
    let project = Project::new("touch a b");
    let [shell, a, b] = [Scope::Workspace, paths(&["a"]), paths(&["b"])].map(|scope| project.begin(scope));
    project.shell("echo 1 > a; echo 1 > b; touch c");
    assert_eq!([a, b, shell].map(|call| summary(&project.end(&call))), ["~a", "~b", "+c"]);
}

#[test]
fn what_either_of_two_calls_may_have_done_is_uncertain() {
    let project = Project::new("true");
    let first = project.begin(Scope::Workspace);
    project.shell("touch early");
    assert_eq!(summary(&project.call("touch shared")), "+shared?");
    project.shell("touch late");
    assert_eq!(summary(&project.end(&first)), "+early +late +shared?");
}

#[test]
fn a_call_that_has_not_reported_is_uncertain_and_can_still_report() {
    let project = Project::new("touch f");
    let call = project.begin(Scope::Workspace);
    project.shell("rm f");
    assert_eq!(summary(&project.snapshots().of_run("run").unwrap()[0]), "-f?");
    project.shell("touch g");
    assert_eq!(summary(&project.snapshots().of_call(&call).unwrap().unwrap()), "-f?");
    assert_eq!(summary(&project.end(&call)), "-f? +g");
    project.shell("touch h");
    assert_eq!(summary(&project.end(&call)), "-f? +g");
}

#[test]
fn a_call_that_was_killed_long_ago_does_not_claim_later_work() {
    let project = Project::new("echo 1 > f");
    let killed = project.begin(Scope::Workspace);
    let [record] = &project.stored("open")[..] else { panic!() };
    let at = project.snapshots().list().unwrap()[0].at;
    let earlier = (at - std::time::Duration::from_secs(7200)).to_string();
    std::fs::write(record, std::fs::read_to_string(record).unwrap().replace(&at.to_string(), &earlier))
        .unwrap();
    project.shell("echo 2 > f");
    assert_eq!(summary(&project.call("touch g")), "+g");
    assert_eq!(project.snapshots().of_call(&killed).unwrap().unwrap().changes, []);
}

#[test]
fn a_call_can_be_refreshed_renamed_or_cancelled() {
    let project = Project::new("true");
    let (snapshots, call, renamed) =
        (project.snapshots(), project.begin(Scope::Workspace), CallId::from("real"));
    project.shell("touch while-waiting");
    snapshots.before(&project.workspace, &call, None, Scope::Workspace, None, &|_| {}).unwrap();
    snapshots.rename(&call, &renamed, Some("other")).unwrap();
    let refused = project.begin(Scope::Workspace);
    snapshots.cancel(&refused);
    project.shell("touch f");
    assert_eq!(summary(&project.end(&renamed)), "+f");
    assert_eq!(snapshots.of_run("other").unwrap().len(), 1);
    assert_eq!([call, refused].map(|call| snapshots.after(&call).unwrap()), [None, None]);
}

#[test]
fn many_callers_at_once_each_get_their_own_changes() {
    let project = Project::new("true");
    std::thread::scope(|threads| {
        for name in ["a", "b", "c", "d"] {
            let (snapshots, workspace) = (project.snapshots(), &project.workspace);
            threads.spawn(move || {
                for round in 0..10 {
                    let call = CallId::from(format!("{name}{round}"));
                    snapshots.before(workspace, &call, None, paths(&[name]), None, &|_| {}).unwrap();
                    std::fs::write(workspace.join(name), round.to_string()).unwrap();
                    let sign = if round == 0 { '+' } else { '~' };
                    assert_eq!(summary(&snapshots.after(&call).unwrap().unwrap()), format!("{sign}{name}"));
                }
            });
        }
    });
}
