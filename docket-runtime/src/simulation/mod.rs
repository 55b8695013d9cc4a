//! A seeded simulation of calls, answers, leases, clock jumps and crashes, on a real SQLite store.
//!
//! `DOCKET_TEST_SEEDS=500` is the long run.

mod invariants;
mod world;

use invariants::Invariant;
use world::{Sabotage, World};

const STEPS: usize = 120;

async fn simulate(seed: u64, sabotage: Sabotage) -> World {
    let mut world = World::new(seed, sabotage);
    for _ in 0..STEPS {
        world.step().await;
    }
    world
}

#[tokio::test]
async fn the_invariants_hold_through_every_crash() {
    let seeds = std::env::var("DOCKET_TEST_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    let (mut crashes, mut granted_runs, mut leased_runs, mut lost_leases) = (0, 0, 0, 0);
    for seed in 0..seeds {
        let world = simulate(seed, Sabotage::None).await;
        assert_eq!(world.broken(), [], "with seed {seed}");
        let runs = world.seen.runs.lock();
        crashes += world.crashes;
        granted_runs += runs.iter().filter(|run| run.needs_grant).count();
        leased_runs += runs.iter().filter(|run| run.lease.is_some()).count();
        lost_leases += world.lost_leases;
    }
    let counts = [crashes, granted_runs, leased_runs, lost_leases];
    println!("crashes, granted runs, leased runs and lost leases: {counts:?}");
    assert!(counts.iter().all(|count| *count >= seeds as usize), "it shows too little: {counts:?}");
}

#[tokio::test]
async fn each_invariant_fails_when_it_is_broken_on_purpose() {
    use Sabotage::{LaggingClock, Trigger};
    let cases = [
        (
            Invariant::RecordedPermit,
            Trigger(
                "BEFORE INSERT ON audit WHEN new.entry LIKE '%call.allowed%' BEGIN SELECT RAISE(IGNORE); END",
            ),
        ),
        (
            Invariant::OneRunPerGrant,
            Trigger(
                r#"BEFORE UPDATE ON requests WHEN new.body LIKE '%"collected":true%' BEGIN SELECT RAISE(IGNORE); END"#,
            ),
        ),
        (Invariant::GrantInTime, LaggingClock),
        (
            Invariant::OneHolder,
            Trigger("BEFORE UPDATE ON tasks WHEN new.holder IS NOT NULL BEGIN SELECT RAISE(IGNORE); END"),
        ),
        (
            Invariant::OneChain,
            Trigger(
                "AFTER INSERT ON audit WHEN new.seq = 9 BEGIN UPDATE audit SET entry = replace(entry, 'actor', 'Actor') WHERE seq = 3; END",
            ),
        ),
    ];
    'cases: for (invariant, sabotage) in cases {
        for seed in 0..20 {
            if simulate(seed, sabotage).await.broken().contains(&invariant) {
                continue 'cases;
            }
        }
        panic!("{invariant:?} was broken, and no run showed it");
    }
}
