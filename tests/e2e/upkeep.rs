//! What a store holds besides its log: nothing twice, and nothing for ever.

use std::time::Duration;

use docket_runtime::{Answer, Caller, Clock, Effect, RefusalKind, Runtime, ToolSpec, Unreported};
use docket_tests::{Scratch, on_both_stores};
use serde_json::json;

on_both_stores!(a_call_is_forgotten_after_a_month_of_use_and_not_by_a_jump_of_the_clock);

const DAY: Duration = Duration::from_secs(24 * 3600);

fn granting(scratch: &Scratch, clock: &Clock) -> Runtime {
    scratch.runtime().clock(clock.clone()).approver(|_| Some(Answer::grant("a"))).build().unwrap()
}

async fn use_for_days(runtime: &Runtime, clock: &Clock, days: usize) {
    for _ in 0..days {
        clock.advance(DAY);
        runtime.screen_input(&Caller::new("a"), "hello").await.unwrap();
    }
}

async fn a_call_is_forgotten_after_a_month_of_use_and_not_by_a_jump_of_the_clock(scratch: Scratch) {
    let clock = Clock::manual();
    let (runtime, pay) = (granting(&scratch, &clock), ToolSpec::new("pay", Effect::Writes));
    let caller = Caller::new("a").reference("r").idempotency_key("k");
    let first = runtime.gate(&caller, &pay, "").await.unwrap();
    runtime.report(&first.call, Ok(json!("paid"))).await.unwrap();

    clock.advance(DAY * 5000);
    use_for_days(&runtime, &clock, 28).await;
    assert_eq!(runtime.gate(&caller, &pay, "").await.unwrap_err().kind, RefusalKind::InvalidCall);
    assert_eq!(runtime.call_with_reference_async("a", "r").await.unwrap().as_ref(), Some(&first.call));

    use_for_days(&runtime, &clock, 4).await;
    assert_eq!(runtime.call_with_reference_async("a", "r").await.unwrap(), None);
    assert!(matches!(runtime.report(&first.call, Ok(json!("paid"))).await, Err(Unreported::NotFound)));
    assert!(runtime.approvals().get_async(first.token.as_ref().unwrap()).await.unwrap().is_err());
    runtime.gate(&caller, &pay, "").await.unwrap();
    scratch.assert_verifies();
}

#[tokio::test]
async fn only_what_still_restricts_outlasts_the_month() {
    let tool = |name| json!({"type": "tool", "names": [name]});
    let scratch = Scratch::with_policies(&json!([
        {"id": "daily", "match": tool("find"), "action": "block", "limit": {"count": 1, "per": "1d", "by": "args.n"}},
        {"id": "yearly", "match": tool("renew"), "action": "block", "limit": {"count": 1, "per": "365d"}},
        {"id": "tainted", "match": tool("send"), "action": "block", "after": tool("renew")},
    ]));
    let clock = Clock::manual();
    let runtime = granting(&scratch, &clock);
    let gate = async |caller: Caller, name, n: usize| {
        runtime.gate(&caller.run("chat"), &ToolSpec::new(name, Effect::Reads), json!({"n": n})).await
    };
    gate(Caller::new("a"), "renew", 0).await.unwrap();
    // More records than one decision looks at.
    for n in 0..300 {
        let caller = Caller::new("a").reference(n.to_string()).idempotency_key(n.to_string());
        gate(caller, "find", n).await.unwrap();
    }
    scratch.tamper(
        "INSERT INTO records VALUES ('webhook ending', 'apr-gone', 'true'), ('tokens spent', '2001-01-01 a', '5'),
         ('resumed call', 'c', '\"2001-01-01T00:00:00Z\"'), ('trusted value', 'v', '\"000000000001\"'),
         ('written value', 'v', '\"000000000001\"')",
    );
    use_for_days(&runtime, &clock, 35).await;

    let sql = "SELECT group_concat(name, ' ') FROM (
        SELECT kind AS name FROM records UNION ALL SELECT rule FROM passes UNION ALL SELECT id FROM gated_calls)";
    assert_eq!(
        scratch.database().query_row(sql, [], |row| row.get::<_, String>(0)).unwrap(),
        "armed written value yearly"
    );
    for name in ["renew", "send"] {
        assert_eq!(gate(Caller::new("a"), name, 0).await.unwrap_err().kind, RefusalKind::GateDenied);
    }
}

#[test]
fn an_unreported_calls_arguments_are_stored_once_and_still_screen_its_result() {
    let of_accounts = json!({"type": "expression", "cel": "args.table == 'accounts'"});
    let scratch = Scratch::with_policies(
        &json!({"id": "withheld", "hook": "post_tool_call", "match": of_accounts, "action": "block"}),
    );
    let gate = |table: &str| {
        let arguments = json!({"table": table}).to_string();
        scratch.run(&["gate", "--tool", "dump", "--read-only", "--args", &arguments]).exits(0).stdout
    };
    let [live, archived] = [(); 2].map(|()| [(gate("accounts"), 1), (gate("flavours"), 0)]);
    let copies = "SELECT count(*) FROM gated_calls WHERE body LIKE '%flavours%'";
    assert_eq!(scratch.database().query_row(copies, [], |row| row.get::<_, i64>(0)).unwrap(), 0);
    for calls in [live, archived] {
        for (call, status) in calls {
            scratch.run(&["outcome", call.trim(), "--result", "rows"]).exits(status);
        }
        scratch.run(&["audit", "archive", "--before", "0s"]).exits(0);
    }
}
