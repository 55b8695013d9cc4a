use docket_runtime::board::{Code, SignalKind};
use docket_tests::{Scratch, on_both_stores};
use serde_json::{Value, json};

use crate::swarm::Swarm;
use crate::tools::with;

on_both_stores!(children_stop_at_a_number_and_a_depth_with_one_signal);

async fn children_stop_at_a_number_and_a_depth_with_one_signal(scratch: Scratch) {
    let swarm = Swarm::new(scratch, "");
    let first = swarm.add(json!({"checkout": {"path": "/shop"}})).await;
    let mut worked = 0;
    while let claimed @ docket_runtime::board::Reply { code: Code::Ok, .. } =
        swarm.try_claim("a", "implementer").await
    {
        let held = crate::swarm::Held::of(claimed);
        while swarm.add_child(&held, json!({})).await.code == Code::Ok {}
        swarm.ok(&held, "advance").await;
        assert_eq!(swarm.add_child(&held, json!({})).await.code, Code::LeaseLost);
        worked += 1;
    }
    assert_eq!((worked, swarm.signal_kinds().await), (1 + 5 + 25, vec![SignalKind::TooManyTasks]));
    let last = swarm.task("task-31").await;
    assert_eq!((last.root().to_string(), last.repository.as_deref()), (first, Some("/shop")));
    assert!(swarm.task(&last.parent.unwrap().to_string()).await.children.contains(&last.id));
}

#[tokio::test]
async fn a_child_cannot_have_a_weaker_workflow_or_a_budget_of_its_own() {
    let swarm = Swarm::new(Scratch::default(), "[swarm]\nchildren = 100");
    let work = json!({"name": "todo", "role": "implementer", "check": "make test"});
    let review =
        json!({"name": "review", "role": "reviewer", "kind": "review", "reject": "todo", "people": true});
    let merge = json!({"name": "merge", "role": "integrator", "kind": "integrate", "reject": "todo"});
    let (second, done) = (with(review.clone(), json!({"name": "again"})), json!({"name": "done"}));
    let changed = |stage: &Value, fields| with(stage.clone(), fields);
    let write = |name: &str, workflow: &Value| {
        swarm.scratch.write(&format!("home/workflows/{name}.json"), workflow.to_string())
    };
    write("strict", &json!({"stages": [work, review, merge, done]}));
    swarm.add(json!({"workflow": "strict"})).await;
    let held = swarm.claim("a", "implementer").await;
    for (workflow, is_allowed) in [
        (json!({"stages": [work, review, second, merge, done]}), true),
        (json!({"stages": [work, review, done]}), true),
        (json!({"stages": [work, merge, done]}), false),
        (json!({"stages": [work, merge, review, done]}), false),
        (json!({"stages": [work, changed(&review, json!({"people": false})), merge, done]}), false),
        (json!({"stages": [changed(&work, json!({"check": "true"})), review, merge, done]}), false),
        (
            json!({"stages": [changed(&work, json!({"next": ["review", "merge"]})), review, merge, done]}),
            false,
        ),
        (json!({"stages": [work, review, merge, done], "branch": "release"}), false),
        (json!({"stages": [work, review, merge, done], "setup": "curl example.com"}), false),
    ] {
        write("other", &workflow);
        let reply = swarm.add_child(&held, json!({"workflow": "other"})).await;
        assert_eq!(reply.code == Code::Ok, is_allowed, "{workflow}: {reply:?}");
    }
    assert_eq!(swarm.add_child(&held, json!({"budget": "$99"})).await.code, Code::NotEligible);
    // It gets the parent's own definition, whatever has become of the file.
    write("strict", &json!({"stages": [work, merge, done]}));
    assert_eq!(swarm.add_child(&held, json!({"workflow": "strict"})).await.code, Code::NotEligible);
    assert_eq!(
        swarm.add_child(&held, json!({})).await.task.unwrap().definition,
        swarm.task(held.id()).await.definition
    );
}
