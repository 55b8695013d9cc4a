mod forms;
mod output;

use docket_runtime::{Answer, Effect, RefusalKind, Tool, ToolError};
use docket_tests::Scratch;
use serde_json::{Value, json};

use crate::tools::*;

/// Every secret here contains this.
const MARK: &str = "Zq7Xw9";

fn assert_nowhere_in(folder: &std::path::Path) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            assert_nowhere_in(&path);
        } else {
            assert!(
                !String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains(MARK),
                "{}",
                path.display()
            );
        }
    }
}

#[tokio::test]
async fn no_raw_secret_reaches_a_file_or_an_error() {
    let scratch = Scratch::with_policies(
        &json!({"id": "ids", "match": {"type": "regex", "pattern": r"patient-\w+"}, "action": "redact"}),
    );
    let runs = Runs::default();
    let key = format!("sk-{}", MARK.repeat(5));
    let arguments = json!({
        "to": "ana@example.com",
        "auth": {"password": format!("a {MARK}")},
        "body": format!("{key} postgres://u:p{MARK}@db --token t{MARK} own-{MARK} patient-{MARK}"),
        key.clone(): 1,
    });
    let fails = Tool::with_schema(
        "fails",
        "",
        Effect::Reads,
        json!({}),
        async |given: Value| -> Result<(), ToolError> {
            Err(format!("rejected {} and {}", given["auth"]["password"], given["body"]).into())
        },
    );
    let panics = Tool::with_schema(
        "panics",
        "",
        Effect::Reads,
        json!({}),
        async |given: Value| -> Result<(), ToolError> { panic!("{given}") },
    );
    let strict = runs.tool_with_schema(
        "strict",
        Effect::Reads,
        json!({"additionalProperties": false, "properties": {"body": {"enum": ["a"]}}}),
    );
    let reason = key.clone();
    let runtime = (scratch.runtime().secret(format!("own-{MARK}")))
        .approver(move |request| {
            assert!(!format!("{request:?}").contains(MARK) && request.rendered.contains("ana@example.com"));
            Some(if *request.tool == "send" {
                Answer::grant("ana")
            } else {
                Answer::deny("ana").because(&reason)
            })
        })
        .build()
        .unwrap()
        .with_tools([
            runs.tool("send", Effect::Writes),
            runs.tool("denied", Effect::Writes),
            fails,
            panics,
            strict,
        ])
        .unwrap();

    let echoed = call(&runtime, "send", arguments.clone()).await.text();
    assert_eq!(runs.all(), std::slice::from_ref(&arguments));
    assert!(!echoed.contains("own-"), "{echoed}");
    let cut_off = Value::from(&arguments.to_string()[..60]);
    for (tool, arguments) in [
        ("denied", &arguments),
        ("fails", &arguments),
        ("panics", &arguments),
        ("strict", &arguments),
        (&key, &arguments),
        ("send", &cut_off),
    ] {
        let result = call(&runtime, tool, arguments.clone()).await;
        assert!(result.output.is_err() && !format!("{result:?}").contains(MARK), "{result:?}");
    }
    assert!(scratch.path("home/docket.db-wal").metadata().unwrap().len() > 0);
    assert_nowhere_in(scratch.home.path());
}

#[test]
fn the_command_line_prints_no_raw_secret() {
    let scratch = Scratch::default();
    let arguments = json!({"url": format!("https://h/?api_key={MARK}"), "password": MARK}).to_string();
    let call = scratch.run(&["gate", "--tool", "get", "--read-only", "--args", &arguments]).exits(0).stdout;
    for command in [
        &["gate", "--tool", "post", "--park", "--args", &arguments][..],
        &["policies", "test", "--tool", "post", "--args", &arguments],
        &["outcome", call.trim(), "--json", "--error", &format!("GET https://u:{MARK}@h failed")],
        &["approvals"],
        &["audit"],
    ] {
        let ran = scratch.run(command).says("[REDACTED:");
        assert!(!format!("{ran:?}").contains(MARK), "{ran:?}");
    }
    assert_nowhere_in(scratch.home.path());
}

#[tokio::test]
async fn a_mask_cannot_be_written_back_over_the_secret() {
    let scratch = Scratch::with_policies(&rule("allow", "save"));
    scratch.home.init().unwrap();
    let load = Tool::with_schema("load", "", Effect::Reads, json!({}), async |_: Value| {
        Ok(format!("KEY=sk-{}", MARK.repeat(5)))
    });
    let runs = Runs::default();
    let runtime = scratch.runtime().tool(load).tool(runs.tool("save", Effect::Writes)).build().unwrap();
    let read = call(&runtime, "load", json!({})).await.text();
    assert_eq!(read, "KEY=[REDACTED:api_key]");
    let written = call(&runtime, "save", json!({"files": [{"content": format!("{read}\nDEBUG=1")}]})).await;
    assert_eq!(kind(&written), Some(RefusalKind::InvalidCall));
    assert!(written.text().contains("would replace the real value") && runs.all().is_empty());
}
