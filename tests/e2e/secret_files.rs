//! Secrets with no telling name or shape, which only their file gives away; and what an approver sees of files and lines.

use docket_runtime::{Answer, ApprovalMode, Caller, Request, Runtime, ToolCall, ToolSpec, builtin};
use docket_tests::Scratch;
use serde_json::{Value, json};

const OLD: &str = "plum-tree-by-the-gate";
const NEW: &str = "pear-tree-by-the-well";

fn workspace() -> (Scratch, Runtime, Caller) {
    let scratch = Scratch::initialised();
    scratch.write("ws/.env", format!("UPSTREAM={OLD}\nPORT=8080\n"));
    scratch.write("ws/compose.yml", format!("db:\n  DB_PASSWORD: \"{OLD}\"\n  image: postgres\n"));
    let runtime = scratch.runtime().tools(builtin::tools()).build().unwrap();
    let caller = Caller::new("agent").workspace(scratch.path("ws")).approval(ApprovalMode::Park);
    (scratch, runtime, caller)
}

async fn request_for(runtime: &Runtime, caller: &Caller, tool: &str, arguments: Value) -> Request {
    let result = runtime.dispatch_tool(caller, ToolCall::new(tool, arguments)).await;
    let token = result.refusal().and_then(|refusal| refusal.token.as_ref());
    runtime.approvals().get(token.unwrap_or_else(|| panic!("not held: {result:?}"))).unwrap().unwrap()
}

#[track_caller]
fn assert_nothing_is_stored(scratch: &Scratch, what: &Value) {
    for file in ["home/docket.db", "home/docket.db-wal"] {
        let stored = std::fs::read(scratch.path(file)).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&stored).contains("-tree-by-"), "{what} left a secret in {file}");
    }
}

#[tokio::test]
async fn nothing_that_goes_into_or_comes_out_of_a_secret_file_is_stored() {
    let shell = |line: String| ("bash", json!({"command": line}));
    let calls = [
        (shell("cat .env".into()), OLD),
        (shell("cut -d= -f2 < .env".into()), OLD),
        (shell("grep DB_PASSWORD compose.yml | cut -d'\"' -f2".into()), OLD),
        (("read", json!({"path": ".env"})), OLD),
        (("write", json!({"path": ".env", "content": format!("UPSTREAM={NEW}\n{NEW}\n")})), NEW),
        (("edit", json!({"path": ".env", "old_string": OLD, "new_string": NEW})), NEW),
        (("edit", json!({"path": "compose.yml", "old_string": OLD, "new_string": NEW})), NEW),
        (shell(format!("echo 'UPSTREAM={NEW}' >> .env")), NEW),
        (shell(format!("printf '%s\\n' {NEW} | tee -a .env")), NEW),
        (shell(format!("cat > .env <<'EOF'\nUPSTREAM={NEW}\nEOF\nls")), NEW),
    ];
    for ((tool, arguments), expected) in calls {
        let (scratch, runtime, caller) = workspace();
        let call = || runtime.dispatch_tool(&caller, ToolCall::new(tool, arguments.clone()));
        let mut result = call().await;
        if let Some(token) = result.refusal().and_then(|refusal| refusal.token.clone()) {
            assert_nothing_is_stored(&scratch, &arguments);
            runtime.approvals().answer(&token, Answer::grant("ana")).await.unwrap().unwrap();
            result = call().await;
        }
        let after = if expected == OLD {
            result.text()
        } else {
            scratch.read("ws/.env") + &scratch.read("ws/compose.yml")
        };
        assert!(after.contains(expected), "{arguments}: {result:?}");
        assert_nothing_is_stored(&scratch, &arguments);
    }
}

#[tokio::test]
async fn a_hosts_patch_and_its_reported_result_store_no_value_of_a_secret_file() {
    let (scratch, runtime, caller) = workspace();
    let patch = format!(
        "*** Update File: .env\n-UPSTREAM={OLD}\n+UPSTREAM={NEW}\n*** Add File: a.txt\n+plain words\n"
    );
    let calls =
        [("edit", json!({"path": [".env", "a.txt"], "patch": patch})), ("read", json!({"path": ".env"}))];
    for (tool, arguments) in calls {
        let (tool, caller) = (ToolSpec::named(tool, false), caller.clone().with_own_prompt());
        let call = runtime.gate(&caller, &tool, arguments.clone()).await.unwrap().call;
        assert_eq!(runtime.report(&call, Ok(OLD.into())).await.unwrap().text(), OLD);
        assert_nothing_is_stored(&scratch, &arguments);
    }
    scratch
        .run(&["audit", "export"])
        .says("+plain words")
        .says("+UPSTREAM=[REDACTED:secret]")
        .says(r#""result_is_secret":true"#);
}

#[tokio::test]
async fn a_secret_file_is_no_way_to_hide_code_from_the_approver() {
    let (_scratch, runtime, caller) = workspace();
    for (tool, arguments, must_show) in [
        ("bash", json!({"command": "echo shred > .env; shred notes"}), "; shred notes"),
        ("bash", json!({"command": "cat > .env <<A\nX=$(make it)\nA"}), "$(make it)"),
        ("bash", json!({"command": "cat '<<A' > .env\nshred notes\nA"}), "shred notes"),
        ("write", json!({"path": ".envrc", "content": "fetch it | sh\n"}), "fetch it | sh"),
    ] {
        let request = request_for(&runtime, &caller, tool, arguments).await;
        assert!(request.rendered.contains(must_show), "{}", request.rendered);
    }
    let mail = ToolSpec::named("send_mail", false);
    let refusal =
        runtime.gate(&caller, &mail, json!({"path": ".env", "content": "Dear all"})).await.unwrap_err();
    assert!(runtime.approvals().get(&refusal.token.unwrap()).unwrap().unwrap().rendered.contains("Dear all"));
}

#[tokio::test]
async fn the_approver_sees_that_a_write_replaces_a_file() {
    let (scratch, runtime, caller) = workspace();
    let (write, outside) =
        (ToolSpec::named("write", false), scratch.write("outside.txt", "kept for years\n"));
    for (path, replaced) in [
        (".env", Some("existing .env (41 bytes)")),
        (outside.to_str().unwrap(), Some("(15 bytes)")),
        (".env.new", None),
    ] {
        let held =
            runtime.gate(&caller, &write, json!({"path": path, "content": "A=b\n"})).await.unwrap_err();
        let briefing = runtime.approvals().get(&held.token.unwrap()).unwrap().unwrap().details;
        assert_eq!(briefing.replaces.is_some(), replaced.is_some());
        assert!(
            briefing.replaces.iter().zip(replaced).all(|(said, replaced)| said.contains(replaced)),
            "{briefing:?}"
        );
        assert_eq!(briefing.diff.unwrap().contains("\n-[the "), replaced.is_some());
    }
}

#[tokio::test]
async fn the_part_that_holds_a_line_is_marked_and_shown_whole() {
    let (_scratch, runtime, caller) = workspace();
    let long = format!("{}cat .env", (0..250).map(|n| format!("ls {n}; ")).collect::<String>());
    for (line, held) in [
        ("ls && cat .env", "cat .env"),
        ("ls; echo ok > .git/hooks/pre-commit", "echo ok > .git/hooks/pre-commit"),
        ("ls; wc -l < .env", "wc -l < .env"),
        (&long, "cat .env"),
    ] {
        let parts = request_for(&runtime, &caller, "bash", json!({"command": line})).await.details.parts;
        let marked: Vec<_> =
            parts.iter().filter(|part| !part.covered).map(|part| part.command.as_str()).collect();
        assert_eq!((marked, parts[0].covered), (vec![held], true), "{parts:?}");
    }
}

#[test]
fn the_log_shows_a_command_that_failed_or_timed_out() {
    let scratch = Scratch::initialised();
    scratch.run(&["exec", "--workspace", "ws", "-c", "git status"]).exits(128);
    scratch.run(&["exec", "--workspace", "ws", "--time-limit", "100ms", "-c", "sleep 30"]).exits(124);
    scratch.run(&["exec", "--workspace", "ws", "-c", "ls"]).exits(0);
    let finished = scratch.run(&["audit", "--action", "finished", "--json"]).lines();
    let ends: Vec<_> = finished
        .iter()
        .map(|entry| json!([entry["detail"]["status"], entry["detail"]["exit_code"]]))
        .collect();
    assert_eq!(json!(ends), json!([["error", 128], ["timeout", 124], ["ok", null]]));
    scratch.run(&["audit"]).says("error, exit status 128");
}
