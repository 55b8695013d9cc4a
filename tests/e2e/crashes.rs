use std::collections::{HashMap, HashSet};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use docket_tests::{Scratch, eventually};
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::tools::rule;

#[test]
fn eight_processes_killed_at_random_leave_one_true_chain() {
    let scratch = Scratch::with_policies(&rule("allow", "note"));
    docket_tests::program("docket");
    let start = || scratch.command(env!("CARGO_BIN_EXE_crash-worker")).arg("runs").spawn().unwrap();
    let kill = |mut worker: std::process::Child| {
        worker.kill().unwrap();
        let ended = worker.wait_with_output().unwrap();
        assert_eq!(ended.status.signal(), Some(9), "{}", String::from_utf8_lossy(&ended.stderr));
    };
    let runs = || std::fs::read_to_string(scratch.path("runs")).unwrap_or_default();
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    let mut workers: Vec<_> = (0..8).map(|_| start()).collect();
    for round in 0..60 {
        std::thread::sleep(Duration::from_millis(random.random_range(0..50)));
        kill(std::mem::replace(&mut workers[random.random_range(0..8)], start()));
        if round % 10 == 0 {
            scratch.assert_verifies();
        }
    }
    eventually("grants are used", || (runs().matches("pay").count() > 20).then_some(()));
    workers.into_iter().for_each(kill);
    scratch.assert_verifies();

    let mut permits = HashMap::<String, usize>::new();
    let mut unused_grants = HashSet::new();
    for entry in scratch.entries() {
        let detail = &entry["detail"];
        match entry["action"].as_str().unwrap() {
            "approval.granted" => assert!(unused_grants.insert(detail["approval"].to_string())),
            "call.allowed" => {
                assert!(
                    detail["tool"] == "note" || unused_grants.remove(&detail["approval"].to_string()),
                    "no grant of its own: {entry}"
                );
                *permits
                    .entry(format!("{} {}", detail["tool"].as_str().unwrap(), detail["arguments"]))
                    .or_default() += 1;
            }
            _ => {}
        }
    }
    for run in runs().lines() {
        let left = permits
            .get_mut(run)
            .filter(|left| **left > 0)
            .unwrap_or_else(|| panic!("ran without a decision: {run}"));
        *left -= 1;
    }
}
