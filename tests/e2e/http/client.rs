//! The Rust client tells the server all that a local checkpoint would know of a call.

use docket_runtime::api::{Client, Failed};
use docket_runtime::{Access, ApprovalMode, Caller, DescribedCall, Effect, RefusalKind, ToolSpec};
use docket_tests::Scratch;
use serde_json::{Value, json};

fn is_blocked(scratch: &Scratch, client: &Client, tool: &ToolSpec, arguments: Value) -> bool {
    let caller = Caller::new("bot").workspace(scratch.path("ws")).approval(ApprovalMode::Refuse);
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    match executor.block_on(client.gate(&caller, DescribedCall::new(tool.clone(), arguments))) {
        Ok(_) => false,
        Err(Failed::Refused(refusal)) if refusal.kind == RefusalKind::GateDenied => true,
        Err(other) => panic!("{other}"),
    }
}

fn scratch_with_rules() -> Scratch {
    Scratch::with_policies(&json!([
        crate::tools::rule("allow", "*"),
        {"id": "status", "action": "allow", "match": {"type": "command", "commands": ["git status"]}},
        {"id": "no-vault", "action": "block", "match": {"type": "path", "globs": ["**/vault/**"], "access": "any"}},
        {"id": "no-push", "action": "block", "match": {"type": "command", "commands": ["git push"]}},
    ]))
}

#[test]
fn the_server_judges_a_tools_declared_paths_and_shell_line() {
    let scratch = scratch_with_rules();
    scratch.write("ws/notes", "");
    let (service, token) = (scratch.serve(&[]), scratch.token("bot", "agent"));
    let blocks = |tool: &ToolSpec, arguments| {
        is_blocked(&scratch, &Client::new(&service.url, &token).unwrap(), tool, arguments)
    };
    // docket guesses that an argument such as `file` is a path, so these have names that suggest nothing.
    let bare = ToolSpec::new("job", Effect::Writes);
    let declared = bare.clone().path("/recipe", Access::Read).shell_line("/steps");
    assert!(!blocks(&declared, json!({"recipe": "notes", "steps": "git status"})));
    for arguments in [
        json!({"recipe": "vault/key", "steps": "git status"}),
        json!({"recipe": "notes", "steps": "git push origin main"}),
    ] {
        assert!(blocks(&declared, arguments.clone()), "{arguments}");
        assert!(!blocks(&bare, arguments));
    }
}

/// Both ends of a test share one disk. So a relay removes the link once the client has sent its request,
/// and the server can know of it only from that request.
#[test]
fn the_server_sees_a_link_that_is_only_on_the_clients_disk() {
    let scratch = scratch_with_rules();
    let (key, link) = (scratch.write("ws/vault/key", ""), scratch.path("ws/shortcut"));
    std::os::unix::fs::symlink(key, &link).unwrap();
    let (service, token) = (scratch.serve(&[]), scratch.token("bot", "agent"));
    let (url, bearer) = (format!("{}/calls", service.url), token.clone());
    let relay = move |body: String| async move {
        let _ = std::fs::remove_file(&link);
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let response = http.post(url).bearer_auth(bearer).body(body).send().await.unwrap();
        (response.status(), response.text().await.unwrap())
    };
    let relay = docket_tests::host(axum::Router::new().route("/calls", axum::routing::post(relay)));
    let tool = ToolSpec::new("job", Effect::Writes).path("/recipe", Access::Read);
    let blocks =
        || is_blocked(&scratch, &Client::new(&relay, &token).unwrap(), &tool, json!({"recipe": "shortcut"}));
    assert!(blocks());
    assert!(!blocks(), "the link is gone");
}
