use std::time::Duration;

use docket_runtime::board::Digest;
use docket_tests::{Scratch, on_both_stores};
use serde_json::json;

use crate::swarm::Swarm;

on_both_stores! {
    each_fault_of_a_night_is_one_line,
    a_run_that_spans_two_digests_is_counted_once,
}

impl Swarm {
    async fn digest_of_minutes(&self, minutes: u64) -> Digest {
        self.board.digest(self.clock.now() - Duration::from_secs(60 * minutes)).await.unwrap()
    }

    async fn merge_in(&self, repository: &str, workflow: &str) {
        let id = self.add(json!({"workflow": workflow, "checkout": {"path": repository}})).await;
        for (worker, role) in [("good.1", "implementer"), ("judge.1", "reviewer"), ("git", "integrator")] {
            let held = self.claim_task(worker, role, &id).await;
            if role != "integrator" {
                self.spend(&held, 50).await;
            }
            self.say(&held, "advance", json!({"note": "https://forge.example/pull/7"})).await;
        }
    }
}

fn in_words(digest: &Digest) -> String {
    let section = |(title, lines): (&str, Vec<String>)| format!("{title}\n{}\n", lines.join("\n"));
    digest.sections().into_iter().map(section).collect::<Vec<_>>().join("\n")
}

async fn each_fault_of_a_night_is_one_line(scratch: Scratch) {
    let stages = json!([
        {"name": "todo", "role": "implementer"},
        {"name": "review", "role": "reviewer", "kind": "review", "reject": "todo"},
        {"name": "open", "role": "integrator", "kind": "integrate", "reject": "todo", "pull_request": true},
        {"name": "done"},
    ]);
    scratch.write("home/workflows/pull.json", json!({"remote": "origin", "stages": stages}).to_string());
    let swarm = Swarm::new(scratch, "[swarm]\nstuck_after = '1d'");
    swarm.merge_in("/yesterday", "git").await;
    swarm.wait(13 * 60);
    for (repository, workflow) in [("/web", "git"), ("/shop", "git"), ("/web", "pull")] {
        swarm.merge_in(repository, workflow).await;
    }
    for _ in 0..10 {
        let id = swarm.add(json!({})).await;
        for _ in 0..3 {
            swarm.interrupt(&swarm.claim_task("crashy", "implementer", &id).await, json!("crashed")).await;
        }
    }
    for _ in 0..4 {
        let id = swarm.add(json!({"checkout": {"path": "/shop"}})).await;
        let held = swarm.claim_task("good.1", "implementer", &id).await;
        swarm.spend(&held, 10).await;
        swarm.interrupt(&held, json!({"broken_branch": {"branch": "main", "commit": "a".repeat(40)}})).await;
    }
    let dear = swarm.add(json!({"budget": "$5"})).await;
    for cents in [200, 400] {
        let held = swarm.claim_task("dear", "implementer", &dear).await;
        swarm.spend(&held, cents).await;
        swarm.say(&held, "release", json!({"reason": "too hard"})).await;
    }
    let asks = swarm.add(json!({})).await;
    let held = swarm.claim_task("good.1", "implementer", &asks).await;
    swarm.say(&held, "spend", json!({"usage": {"input": 100_000, "output": 0}})).await;
    swarm.say(&held, "block", json!({"reason": "Postgres\nor \u{1b}[2JSQLite?"})).await;
    let passed_on = swarm.add(json!({})).await;
    let held = swarm.claim_task("poor", "implementer", &passed_on).await;
    swarm.interrupt(&held, json!({"out_of_credit": {}})).await;
    swarm.ok(&swarm.claim_task("good.1", "implementer", &passed_on).await, "advance").await;
    swarm.ok(&swarm.claim_task("judge.1", "reviewer", &passed_on).await, "reject").await;
    swarm.wait(60);

    let digest = swarm.digest_of_minutes(12 * 60).await;
    let signals = digest.needs_a_person.iter().flat_map(|fault| &fault.signals);
    let night = signals.rev().fold(in_words(&digest), |text, id| text.replace(id, "sig-N"));
    insta::allow_duplicates!(insta::assert_snapshot!("night", night));
    // What waits for a person is told however old it is.
    let later = swarm.digest_of_minutes(1).await;
    assert_eq!((later.merged.len(), later.failed.len(), later.needs_a_person.len()), (0, 0, 4));
    assert!(later.spent.is_nothing());
}

async fn a_run_that_spans_two_digests_is_counted_once(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "[swarm]\nlease = '3h'");
    swarm.add(json!({})).await;
    let held = swarm.claim("a", "implementer").await;
    swarm.spend(&held, 100).await;
    assert_eq!(swarm.digest_of_minutes(10).await.spent.micro_usd, 1_000_000);
    swarm.wait(20);
    swarm.spend(&held, 130).await;
    swarm.ok(&held, "advance").await;
    assert_eq!(swarm.digest_of_minutes(10).await.spent.micro_usd, 300_000);
    assert_eq!(swarm.digest_of_minutes(30).await.spent.micro_usd, 1_300_000);
}

#[test]
fn the_digest_covers_the_tasks_of_the_released_version() {
    let (scratch, fixture) = (Scratch::default(), docket_tests::repository().join("tests/fixtures/format_2"));
    assert!(scratch.command("cp").arg("-r").arg(fixture).arg("home").status().unwrap().success());
    let claimed = scratch.run(&["task", "claim", "--json", "--person", "--role", "reviewer"]).json();
    scratch.run(&["task", "advance", "task-1", "--lease", claimed["lease"].as_str().unwrap()]).exits(0);
    let digest = scratch.run(&["fleet", "--json", "--since", "2020-01-01"]).exits(0).json();
    assert_eq!(digest["done"][0]["implementer"]["family"], "scripted");
    assert_eq!(digest["spent"]["runs_without_cost"], 1);
}
