use docket_runtime::board::{Code, Reply};
use docket_tests::{Scratch, on_both_stores};
use serde_json::{Value, json};

use crate::swarm::{Held, Swarm};

on_both_stores!(a_task_is_worked_only_in_its_repository);

async fn claim_in(swarm: &Swarm, role: &str, checkout: Value) -> Reply {
    swarm
        .by(&format!("{role} {}", checkout["path"]), "claim", json!({"role": role, "checkout": checkout}))
        .await
}

async fn a_task_is_worked_only_in_its_repository(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    let at = |path| json!({"path": path});
    let id = swarm.add(json!({"workflow": "git", "checkout": at("/src/web")})).await;
    for elsewhere in ["/src/shop", "/old/web", ""] {
        assert_eq!(claim_in(&swarm, "implementer", at(elsewhere)).await.code, Code::Empty);
    }
    assert_eq!(Held::of(claim_in(&swarm, "implementer", at("/src/web")).await).id(), id);

    // From outside any repository, a task that will be merged must name one, and name it plainly.
    for name in [json!(null), json!("web"), json!("wbe")] {
        let reply = swarm.order("add", json!({"title": "T", "workflow": "git", "repository": name})).await;
        assert!(reply.code == Code::NotFound && reply.reason.unwrap().contains("/src/web"), "{name}");
    }
    let named = swarm.add(json!({"workflow": "git", "repository": "Shop"})).await;
    assert_eq!(swarm.task(&named).await.repository.unwrap(), "/src/shop");
    swarm.order("edit", json!({"task": named, "repository": "/old/web"})).await;
    assert_eq!(Held::of(claim_in(&swarm, "implementer", at("/old/web")).await).id(), named);
}

#[tokio::test]
async fn clones_of_a_workflows_remote_are_one_repository() {
    let swarm = Swarm::new(Scratch::default(), "");
    let workflow =
        json!({"remote": "origin", "stages": [{"name": "todo", "role": "implementer"}, {"name": "done"}]});
    swarm.scratch.write("home/workflows/shared.json", workflow.to_string());
    let clone = |path, address| json!({"path": path, "remotes": {"origin": address}});
    let here = clone("/a", "https://me:s3cr3t-pw@Example.com/team/shop.git");
    let (local, shared) = (
        swarm.add(json!({"checkout": here})).await,
        swarm.add(json!({"workflow": "shared", "checkout": here})).await,
    );
    assert_eq!(
        claim_in(&swarm, "implementer", clone("/c", "git@example.com:fork/shop")).await.code,
        Code::Empty
    );
    assert_eq!(
        Held::of(claim_in(&swarm, "implementer", clone("/b", "git@example.com:team/shop")).await).id(),
        shared
    );
    assert_eq!(Held::of(claim_in(&swarm, "implementer", here).await).id(), local);
    assert!(!json!(swarm.board.fleet().await.unwrap()).to_string().contains("s3cr3t"));
}

#[tokio::test]
async fn a_task_that_names_no_repository_stays_where_its_work_is() {
    let swarm = Swarm::new(Scratch::default(), "");
    let id = swarm.add(json!({"workflow": "git"})).await;
    let held = Held::of(claim_in(&swarm, "implementer", json!({"path": "/shop"})).await);
    swarm.interrupt(&held, json!("wrong_repository")).await;
    assert_eq!(claim_in(&swarm, "implementer", json!({"path": "/shop"})).await.code, Code::Empty);
    let held = Held::of(claim_in(&swarm, "implementer", json!({"path": "/web"})).await);
    swarm.say(&held, "advance", json!({"commit": "a".repeat(40)})).await;
    assert_eq!(claim_in(&swarm, "reviewer", json!({"path": "/shop"})).await.code, Code::Empty);
    assert_eq!(Held::of(claim_in(&swarm, "reviewer", json!({"path": "/web"})).await).id(), id);
}
