//! What a snapshot sees and keeps.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use docket_runtime::snapshots::{ContentHash, WhyNotKept};

use super::*;

/// The tree as a plain recursive reading finds it.
fn read_tree(top: &Path, folder: &Path, tree: &mut BTreeMap<PathBuf, Entry>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let found = path.symlink_metadata().unwrap();
        let mode = found.permissions().mode() & 0o7777;
        let entry = if found.is_symlink() {
            Entry::Link { target: path.read_link().unwrap() }
        } else if found.is_dir() {
            read_tree(top, &path, tree);
            Entry::Folder { mode }
        } else {
            Entry::File { sha256: ContentHash::of(&std::fs::read(&path).unwrap()), mode, bytes: found.len() }
        };
        tree.insert(path.strip_prefix(top).unwrap().to_owned(), entry);
    }
}

#[test]
fn each_record_is_the_difference_between_two_plain_readings() {
    let project = Project::new("true");
    let tree = || {
        let mut tree = BTreeMap::new();
        read_tree(&project.workspace, &project.workspace, &mut tree);
        tree
    };
    let mut seed = 7_usize;
    let mut pick = |count: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) % count
    };
    let odd = if cfg!(target_os = "linux") { r"$'\xff\n'" } else { "c" };
    let mut seen = 0;
    for round in 0..120 {
        let mut names = Vec::new();
        let mut step = || {
            let [a, b] = [(); 2].map(|()| {
                (0..=pick(3)).map(|_| ["a", "b", "a.b", odd][pick(4)]).collect::<Vec<_>>().join("/")
            });
            let script = match pick(9) {
                0 => format!("rm -rf {a}"),
                1 => format!("mkdir -p {a}"),
                2 => format!("mv {a} {b}"),
                3 => format!("rm -rf {a}; ln -s nowhere/{round} {a}"),
                4 => format!("chmod {} {a}", ["700", "755", "1750"][pick(3)]),
                5 => format!("cp -R {a} {b}"),
                _ => format!("p={a}; mkdir -p \"./$(dirname \"$p\")\"; printf '{}\\r\\n' > {a}", pick(9)),
            };
            names.extend([a, b]);
            format!("{{ {script}; }} 2>/dev/null || true;")
        };
        let (by_user, by_call) = (step(), [step(), step(), step()].concat());
        project.shell(&by_user);
        // Looks at only some paths must not disturb the index.
        project.end(&project.begin(paths(&[names[2].as_str(), "b/a"])));
        let (before, call, after) = (tree(), project.call(&by_call), tree());
        let all: std::collections::BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let change = |path: &PathBuf| {
            let [before, after] = [&before, &after].map(|tree| tree.get(path).cloned());
            (before != after).then(|| Change { path: path.clone(), before, after, uncertain: false })
        };
        assert_eq!(call.changes, all.into_iter().filter_map(change).collect::<Vec<_>>(), "{by_call}");
        assert_eq!(project.snapshots().of_call(&call.call).unwrap().as_ref(), Some(&call));
        for entry in call.changes.iter().flat_map(|change| [&change.before, &change.after]) {
            if let Some(Entry::File { sha256, .. }) = entry {
                assert_eq!(ContentHash::of(&project.content(entry)), *sha256);
                seen += 1;
            }
        }
    }
    assert!(seen > 50, "{seen}");
}

#[test]
fn an_edit_that_keeps_size_and_time_is_seen() {
    let project = Project::new("echo 0 > f; echo 0 > .env; touch -t 202001010000 f .env");
    assert_eq!(summary(&project.call("echo 1 > f; echo 1 > .env; touch -t 202001010000 f .env")), "~.env ~f");
    for round in 0..100 {
        let write = |text: &str| {
            ["f", ".env"].map(|name| std::fs::write(project.workspace.join(name), text).unwrap())
        };
        write(&format!("a{round}"));
        let call = project.begin(Scope::Workspace);
        write(&format!("b{round}"));
        let call = project.end(&call);
        assert_eq!(summary(&call), "~.env ~f");
        assert_eq!(project.content(&find(&call, "f").before), format!("a{round}").as_bytes());
    }
}

#[test]
fn secret_large_and_special_files_are_named_but_not_stored() {
    let mut project = Project::new("echo TOKEN=1 > .env; head -c 2000 /dev/zero > big; mkfifo pipe");
    project.settings.file_bytes = 1000;
    for _ in 0..2 {
        let (call, kept) = project.try_begin("run", Scope::Workspace).unwrap();
        assert_eq!(kept, Kept { too_large: vec!["big".into()], secret: vec![".env".into()] });
        assert_eq!(summary(&project.end(&call)), "");
    }
    let call = project.call("echo TOKEN=2 > .env; echo >> big; rm pipe");
    let why =
        |change: &Change| if let Some(Entry::NotKept { why, .. }) = change.before { Some(why) } else { None };
    let expected = [WhyNotKept::Secret, WhyNotKept::TooLarge, WhyNotKept::Special].map(Some);
    assert_eq!(call.changes.iter().map(why).collect::<Vec<_>>(), expected);
    assert_eq!(project.stored("objects"), [] as [PathBuf; 0]);
}

#[test]
fn links_out_of_the_workspace_are_not_followed() {
    let project = Project::new("mkdir ../out d; echo private > ../out/f; ln -s ../out out; ln -s ../out/f f");
    assert_eq!(summary(&project.call("echo more >> f; rmdir d; ln -s ../out d")), "~d");
    let call = project.begin(paths(&["out/f", "f", "../out"]));
    project.shell("echo more >> out/f");
    assert_eq!(summary(&project.end(&call)), "");
    assert_eq!(project.stored("objects"), [] as [PathBuf; 0]);
}

#[test]
fn a_workspace_that_was_deleted_whole_is_recorded() {
    let project = Project::new("mkdir d; echo 1 > d/f");
    assert_eq!(summary(&project.call("cd ..; rm -r ws")), "-d -d/f");
    assert!(project.folder.path().join("home").exists());
}

#[test]
fn content_is_stored_once_and_checked_when_read() {
    let project = Project::new("echo same > a; echo same > b");
    let call = project.call("mv a c");
    let [stored] = &project.stored("objects")[..] else { panic!() };
    std::fs::write(stored, "sane\n").unwrap();
    let sha256 = find(&call, "a").before.as_ref().unwrap().sha256().unwrap();
    assert!(project.snapshots().content(&sha256).unwrap_err().to_string().contains("damaged"));
}

#[test]
fn a_lost_index_never_makes_the_users_files_look_new() {
    let project = Project::new("echo 1 > mine");
    let call = project.begin(Scope::Workspace);
    project.shell(
        "for f in ../home/snapshots/indexes/*; do printf XXXX | dd of=$f bs=1 seek=40 conv=notrunc; done",
    );
    assert_eq!(summary(&project.call("echo 2 > new")), "+new");
    assert!(project.snapshots().after(&call).unwrap_err().to_string().contains("unknown"));
}

#[test]
fn an_index_that_was_cut_short_by_a_kill_still_serves() {
    let project = Project::new("echo 1 > f");
    let call = project.begin(Scope::Workspace);
    project.shell("for f in ../home/snapshots/indexes/*; do printf 'crc.size.part' >> $f; done; rm f");
    assert_eq!(summary(&project.end(&call)), "-f");
    assert_eq!(summary(&project.call("touch g")), "+g");
}

#[test]
fn a_folder_that_is_locked_or_unlocked_neither_loses_nor_gains_files() {
    let project = Project::new("mkdir open locked; echo 1 > open/f; echo 2 > locked/f; chmod 0 locked");
    assert_eq!(summary(&project.call("chmod 0 open; chmod 755 locked")), "~locked ~open");
    let call = project.call("chmod 755 open; rm open/f; chmod 0 locked/f");
    assert_eq!(summary(&call), "~locked/f ~open -open/f");
    assert_eq!(project.content(&find(&call, "locked/f").before), b"2\n");
}
