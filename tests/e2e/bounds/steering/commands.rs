//! How a person steers from a terminal, at the store and through a server.

use docket_tests::{Ran, Scratch, eventually};
use serde_json::json;

fn steer(scratch: &Scratch, environment: &[(&str, &str)]) {
    for name in ["shop", "web"] {
        scratch.write(&format!("{name}/src/file"), "");
        assert!(
            scratch.command("git").args(["init", "-q"]).arg(scratch.path(name)).status().unwrap().success()
        );
    }
    let run = |line: &str| {
        let mut command = scratch.docket(&line.split(' ').collect::<Vec<_>>());
        Ran::wait(
            command.current_dir(scratch.path("shop/src")).envs(environment.iter().copied()).spawn().unwrap(),
        )
    };
    run("task add Here --budget $5").exits(0);
    run("task add There --repository ../../web/src").exits(0);
    run("task add Named --repository WEB").exits(0);
    run("task add Nowhere --repository docs").exits(1).says("no repository has that name");
    run("task add Nothing --budget 0").exits(2).says("is no budget");
    run("task list").says("Here  in shop; budget $5.00").says("There  in web").says("Named  in web");

    run("fleet pause").exits(0);
    // An approver's token would claim as a person, so the worker goes to the store.
    let claim = || {
        let mut command =
            scratch.docket(&["task", "claim", "--json", "--worker", "w", "--role", "implementer"]);
        Ran::wait(command.current_dir(scratch.path("web")).spawn().unwrap())
    };
    claim().exits(1);
    run("fleet").says("has paused the swarm");
    run("fleet resume").exits(0);
    let claimed = claim().json();
    let lease = claimed["lease"].as_str().unwrap();
    assert_eq!(claimed["task"]["id"], "task-2");
    run("fleet").says("w (w) as implementer in web, 1 job, on task-2");
    run(&format!("task add Child --lease {lease}")).exits(0);
    run("task list").says("Child  in web; child of task-2");

    run(&format!("task block task-2 --lease {lease} --reason Which?")).exits(0);
    let signals = run("signals").says("docket task unblock task-2 --note TEXT");
    assert!(!signals.stdout.contains("suspend"));
    let signal = run("signals --json").json()["id"].as_str().unwrap().to_owned();
    run(&format!("signals retry {signal}")).exits(1).says("are: dismiss");
    run("fleet --since 1h").says("task-2: blocked: Which?").says("1 run unmeasured");
    run("task unblock task-2 --note SQLite --budget 2000000").exits(0);
    run("task show task-2")
        .says("asked: Which?")
        .says(": SQLite")
        .says("2000000 tokens")
        .says("children   task-4");
    assert_eq!(run("fleet --json --since 1h").json()["needs_a_person"], json!([]));

    run("task edit task-1").exits(2);
    run("task edit task-1 --needs gpu").exits(0);
    let edited = run("task edit task-1 --json --title New --budget none --repository web --needs=").json();
    assert_eq!((&edited["task"]["title"], &edited["task"]["budget"]), (&json!("New"), &json!(null)));
    assert!(
        !edited.to_string().contains("gpu")
            && edited["task"]["repository"].as_str().unwrap().ends_with("web")
    );

    run("fleet budget $50").exits(0);
    run("fleet budget 9000 --family w").exits(0);
    run("fleet budget $1 --family nobody").exits(1);
    run("fleet")
        .says("In all: 1 run unmeasured; budget $50.00")
        .says("w: 1 run unmeasured; budget 9000 tokens");
    run("fleet budget none").exits(0);
    let budgets: Vec<_> =
        run("fleet budget --json").lines().iter().map(|day| day["budget"].clone()).collect();
    assert_eq!(budgets, [json!(null), json!(9000)]);
    scratch.assert_verifies();
}

#[test]
fn a_person_steers_from_a_terminal() {
    steer(&Scratch::initialised(), &[]);
}

#[test]
fn a_person_steers_through_a_server() {
    let scratch = Scratch::initialised();
    let service = scratch.serve(&[]);
    steer(
        &scratch,
        &[("DOCKET_SERVER", &service.url), ("DOCKET_TOKEN", &service.token), ("NO_PROXY", "127.0.0.1")],
    );
    assert_eq!(service.get("/digest?since=soon", &service.token).0, 400);
    assert_eq!(service.get("/digest?since=12h", &scratch.token("bot", "agent")).0, 403);
}

#[test]
fn a_server_notices_a_stuck_swarm_while_nobody_looks() {
    let scratch = Scratch::initialised();
    scratch.write("home/config.toml", "[swarm]\nstuck_after = '1s'");
    let _service = scratch.serve(&[]);
    scratch.run(&["task", "add", "Wait"]).exits(0);
    eventually("a signal", || scratch.actions().contains(&"signal.raised".into()).then_some(()));
}
