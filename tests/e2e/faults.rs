//! A disk that is really full or really read-only, mounted in a namespace of the test's own; and a damaged database.

use std::io::Write;

use docket_tests::{Ran, Scratch, program};

/// Runs `script` with a small disk at `disk`, which holds the home. `gate` makes an allowed, writing call and notes each yes.
fn on_own_disk(script: &str) -> Option<(Scratch, Ran)> {
    let scratch = Scratch::default();
    let unshared = |script: &str| {
        let mut command = scratch.command("unshare");
        command
            .args(["--map-root-user", "--mount", "bash", "-uc", script])
            .arg(program("docket"))
            .spawn()
            .map(Ran::wait)
    };
    if !unshared("mount -t tmpfs tmpfs .").is_ok_and(|ran| ran.status == Some(0)) {
        assert!(std::env::var_os("DOCKET_TEST_ALL").is_none(), "no disk can be mounted");
        let _ = writeln!(std::io::stderr(), "skipped: a test that needs user namespaces");
        return None;
    }
    let start = r#"
        mkdir disk && mount -t tmpfs -o size=2m tmpfs disk && mkdir -p disk/home/policies || exit
        export DOCKET_HOME=$PWD/disk/home
        echo '{"id": "a", "match": {"type": "tool", "names": ["note"]}, "action": "allow"}' > disk/home/policies/a.json
        gate() { "$0" gate --tool note --args "{\"text\": \"$(seq -s ' ' 500)\"}" >> acknowledged; }
        gate && gate || exit
    "#;
    let ran = unshared(&format!("{start}\n{script}\ngate && cp -r disk/home home")).unwrap().exits(0);
    let log = scratch.run(&["audit", "export"]).exits(0).stdout;
    assert_eq!(scratch.read("acknowledged").lines().find(|call| !log.contains(call)), None);
    scratch.assert_verifies();
    Some((scratch, ran))
}

#[test]
fn a_full_disk_refuses_calls_and_loses_none() {
    // The server keeps the store open, so that the disk fills within a commit as well as before one.
    for holder in
        ["", r#""$0" serve --listen 127.0.0.1:0 > served & until test -s served; do sleep 0.05; done"#]
    {
        let script = format!(
            r#"{holder}
            head -c 100k /dev/zero > disk/spare; cat /dev/zero > disk/filler 2>/dev/null; rm disk/spare
            for n in $(seq 200); do gate || break; done; gate; echo "status $?"
            "$0" audit backup disk/copy; test -e disk/copy && exit 1
            rm disk/filler; kill $(jobs -p) 2>/dev/null; wait"#
        );
        let Some((_, ran)) = on_own_disk(&script) else { return };
        ran.says("status 2").says("REFUSED [gate_failed]").says("is full");
    }
}

#[test]
fn a_read_only_home_refuses_calls_and_can_still_be_verified() {
    let script = r#"
        mount -o remount,ro disk; gate; echo "status $?"
        echo '{"hook_event_name": "PreToolUse", "tool_name": "note"}' | "$0" hook claude-code
        "$0" audit verify; mount -o remount,rw disk"#;
    let Some((_, ran)) = on_own_disk(script) else { return };
    ran.says("status 2")
        .says("read-only")
        .says(r#""permissionDecision":"deny""#)
        .says("The log verifies: 3 entries");
}

#[test]
fn with_any_page_damaged_a_call_is_recorded_or_refused_with_the_cause() {
    let scratch = Scratch::default();
    let gate = || scratch.run(&["gate", "--tool", "find", "--read-only"]);
    (0..8).for_each(|_| _ = gate().exits(0));
    let [database, head] =
        ["home/docket.db", "home/audit.head"].map(|name| std::fs::read(scratch.path(name)).unwrap());
    let (before, mut refusals) = (scratch.entries(), 0);
    for page in (0..database.len()).step_by(2048) {
        let mut damaged = database.clone();
        damaged[page..page + 2048].fill(0x5a);
        scratch.write("home/docket.db", &damaged);
        let ran = gate();
        if ran.status == Some(0) {
            assert!(
                String::from_utf8_lossy(&std::fs::read(scratch.path("home/docket.db")).unwrap())
                    .contains(ran.stdout.trim())
            );
            let is_whole = scratch.run(&["audit", "verify"]).status == Some(0);
            assert!(!is_whole || scratch.entries()[..before.len()] == before);
        } else {
            ran.exits(2).says("damaged").says("backup");
            assert!(
                std::fs::read(scratch.path("home/docket.db")).unwrap() == damaged,
                "a refusal changed the file"
            );
            refusals += 1;
        }
        scratch.write("home/audit.head", &head);
    }
    assert!(refusals >= 3);
    scratch.write("home/docket.db", database);
    assert_eq!(scratch.entries(), before);
    scratch.assert_verifies();
}

#[test]
fn a_full_disk_can_still_be_read_and_backed_up() {
    // The second time, a killed server has left entries in the WAL, and the WAL's index is gone.
    let killed = r#""$0" serve --listen 127.0.0.1:0 > served & until test -s served; do sleep 0.05; done
        gate; kill -9 $!; wait; rm disk/home/docket.db-shm"#;
    for before in ["", killed] {
        let script = format!(
            r#"{before}
            cat /dev/zero > disk/filler 2>/dev/null
            "$0" audit 1 --json | grep -q "$(tail -1 acknowledged)" && "$0" audit verify && "$0" audit backup copy || exit
            rm disk/filler"#
        );
        let Some((_, ran)) = on_own_disk(&script) else { return };
        ran.says("The log verifies").says("and it verifies");
    }
}
