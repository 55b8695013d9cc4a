//! Rules with an `after`.

use docket_runtime::{Caller, Effect, Runtime, ToolSpec};
use docket_tests::Scratch;
use serde_json::json;

use crate::tools::*;

#[test]
fn a_rule_applies_once_its_own_run_has_passed_the_earlier_call() {
    let after = json!({"after": {"type": "any", "of": [{"type": "tool", "names": ["customer", "vault"]}, {"type": "command", "commands": ["cat"]}]}});
    let scratch = Scratch::with_policies(&json!([
        rule("allow", "send"),
        {"id": "shell", "match": {"type": "command", "commands": ["ls", "cat"]}, "action": "allow"},
        rule("block", "vault"),
        with(rule("require_approval", "send"), after)
    ]));
    let passes = |run: &str, tool: &str| {
        let gate = [
            "gate",
            "--unattended",
            "--read-only",
            "--run",
            run,
            "--tool",
            tool,
            "--args",
            r#"{"command": "ls | cat"}"#,
        ];
        scratch.run(&gate).status == Some(0)
    };
    assert_eq!(
        ["send", "vault", "send", "customer", "send"].map(|tool| passes("one", tool)),
        [true, false, true, true, false]
    );
    assert_eq!(["send", "bash", "send"].map(|tool| passes("two", tool)), [true, true, false]);
    assert_eq!(["send", "customer", "send"].map(|tool| passes("", tool)), [true, true, false]);
}

#[test]
fn after_cannot_put_off_a_mask() {
    let scratch = Scratch::with_policies(&with(
        rule("redact", "send"),
        json!({"after": {"type": "tool", "names": ["look"]}}),
    ));
    scratch.run(&["policies", "validate"]).exits(1).says("goes with allow, warn");
}

#[tokio::test]
async fn a_named_run_is_shared_by_its_agents_but_not_between_owners() {
    let after = json!({"after": {"type": "tool", "names": ["lookup"]}});
    let runtime = Runtime::in_memory().policy(with(rule("block", "send"), after)).build().unwrap();
    let passes = async |caller: Caller, tool: &str| {
        runtime.gate(&caller, &ToolSpec::new(tool, Effect::Reads), "").await.is_ok()
    };
    let local = |agent: &str, run: &str| Caller::new(agent).run(run);
    let token = |name: &str, run: &str| local(name, run).run_owner(name);

    assert!(passes(local("triage", "one"), "lookup").await);
    assert!(!passes(local("mailer", "one"), "send").await);
    assert!(!passes(token("mailer", "one"), "send").await);
    assert!(passes(local("mailer", "two"), "send").await);

    assert!(passes(token("triage", "two"), "lookup").await);
    assert!(!passes(token("triage", "two"), "send").await);
    assert!(passes(token("mailer", "two"), "send").await);
    assert!(passes(local("mailer", "two"), "send").await);
}
