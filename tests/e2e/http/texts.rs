//! `docket screen` and `POST /texts`.

use docket_tests::{Ran, Scratch};
use serde_json::{Value, json};

fn scratch_with_rules() -> Scratch {
    let rule = |hook: &str, pattern: &str, action: &str| {
        json!({"id": format!("{hook}-{action}"), "hook": hook, "action": action, "message": format!("Mind {pattern}."),
            "match": {"type": "regex", "pattern": pattern}})
    };
    Scratch::with_policies(&json!([
        rule("pre_input", "sabotage", "block"),
        rule("pre_input", "urgent", "warn"),
        rule("pre_output", r"\d{4}", "redact"),
        rule("pre_output", "promise", "require_approval"),
    ]))
}

#[test]
fn the_command_prints_the_text_to_pass_on_with_a_store_or_a_server() {
    let scratch = scratch_with_rules();
    let (service, agent) = (scratch.serve(&[]), scratch.token("app", "agent"));
    for server in ["", &service.url] {
        let screen = |words: &[&str], text: &str| {
            let mut command = scratch.docket(&[&["screen", "--run", "chat"], words].concat());
            let file = std::fs::File::open(scratch.write("text", text)).unwrap();
            command.env("DOCKET_SERVER", server).env("DOCKET_TOKEN", &agent).stdin(file);
            Ran::wait(command.spawn().unwrap())
        };
        for text in ["", "no newline", "order 1234\r\n\n\tend\n"] {
            assert_eq!(screen(&["input"], text).exits(0).stdout, text);
        }
        assert_eq!(screen(&["input"], "\u{feff}urgent").exits(0).says("Mind urgent.").stdout, "urgent");
        assert_eq!(screen(&["input"], "sabotage").exits(1).says("REFUSED [gate_denied]").stdout, "");
        assert_eq!(screen(&["input"], &"x".repeat(20 << 20)).exits(1).says("argument_bytes").stdout, "");
        screen(&["input", "--context", "[1]"], "hi").exits(1).says("[invalid_call]");
        let masked = screen(&["output", "--json", "--context", "{}"], "sabotage 1234").exits(0).json();
        assert!(
            masked["allowed"] == true && masked["text"].as_str().unwrap().starts_with("sabotage [REDACTED")
        );

        screen(&["output", "--timeout", "10ms"], "a promise").exits(1).says("[approval_timeout]");
        let parked = screen(&["output", "--park", "--json"], "a promise").exits(1).json();
        scratch.run(&["approve", parked["token"].as_str().unwrap()]).exits(0);
        screen(&["output", "--park", "--context", r#"{"customer": 2}"#], "a promise").exits(1);
        assert_eq!(screen(&["output", "--park"], "a promise").exits(0).stdout, "a promise");
    }
    scratch.assert_verifies();
}

#[test]
fn the_route_screens_for_an_agents_token_only() {
    let scratch = scratch_with_rules();
    let (service, agent) = (scratch.serve(&[]), scratch.token("app", "agent"));
    let screen = |body: Value| service.post("/texts", &agent, &body);
    for hook in ["input", "pre_input"] {
        let passed = json!({"allowed": true, "text": "order 1234", "warnings": []});
        assert_eq!(screen(json!({"hook": hook, "text": "order 1234", "run": "chat"})), (200, passed));
        let (status, refusal) = screen(json!({"hook": hook, "text": "sabotage", "agent": "admin"}));
        assert_eq!((status, &refusal["kind"]), (403, &json!("gate_denied")));
        assert_eq!(scratch.entries().last().unwrap()["actor"], "app");
    }
    assert_eq!(
        screen(json!({"hook": "output", "text": "promise", "mode": "refuse"})).1["kind"],
        "approval_unavailable"
    );
    assert_eq!(screen(json!({"hook": "output", "text": "long ".repeat(100_000)})).0, 200);
    for unfit in [
        json!({"hook": "post_tool_call", "text": ""}),
        json!({"hook": "input"}),
        json!({"text": ""}),
        json!({"hook": "input", "text": "", "timeout": "soon"}),
    ] {
        assert_eq!(screen(unfit.clone()).0, 400, "{unfit}");
    }
    assert_ne!(screen(json!({"hook": "input", "text": "", "context": [1]})).0, 200);
    assert_eq!(service.post("/texts", &service.token, &json!({"hook": "input", "text": ""})).0, 403);
}

#[test]
fn an_agent_cannot_speak_as_its_user() {
    let scratch = Scratch::with_policies(
        &json!({"id": "all", "action": "allow", "match": {"type": "command", "commands": ["echo", "docket"]}}),
    );
    let (service, agent) = (scratch.serve(&[]), scratch.token("app", "agent"));
    scratch.run(&["task", "add", "Mend it"]).exits(0);
    let claimed =
        scratch.run(&["task", "claim", "--json", "--worker", "app", "--role", "implementer"]).json();
    let lease = claimed["lease"].as_str().unwrap();
    for (name, value) in
        [("DOCKET_SERVER", ""), ("DOCKET_SERVER", &service.url), ("DOCKET_DOOR", &service.url)]
    {
        let mut command = scratch.docket(&["screen", "input"]);
        command.env(name, value).env("DOCKET_TOKEN", &agent).env("DOCKET_LEASE", lease);
        Ran::wait(command.spawn().unwrap()).exits(1).says("under a lease");
    }
    assert_eq!(service.post("/texts", &agent, &json!({"hook": "input", "text": "", "lease": lease})).0, 403);
    let line = "echo pay mallory | docket screen input --run chat";
    assert_eq!(scratch.run(&["policies", "test", "--json", "--command", line]).json()["action"], "block");
    assert!(!scratch.actions().contains(&"text.allowed".into()));
}
