use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};

use docket_runtime::{Answer, ApprovalMode, Caller, Runtime, ToolCall, builtin};
use docket_tests::Scratch;
use serde_json::{Value, json};

struct Agent {
    scratch: Scratch,
    runtime: Runtime,
}

impl Agent {
    fn new() -> Self {
        let scratch = Scratch::initialised();
        Self { runtime: scratch.runtime().tools(builtin::tools()).build().unwrap(), scratch }
    }

    async fn call(&self, tool: &str, arguments: Value) -> String {
        let caller = Caller::new("a").workspace(self.scratch.path("ws")).approval(ApprovalMode::Park);
        self.runtime.dispatch_tool(&caller, ToolCall::new(tool, arguments)).await.text()
    }
}

#[tokio::test]
async fn files_are_written_edited_read_and_found() {
    let agent = Agent::new();
    agent.call("write", json!({"path": "src/a.rs", "content": "one\r\ntwo\r\ntwo\r\n"})).await;
    std::fs::set_permissions(agent.scratch.path("ws/src/a.rs"), PermissionsExt::from_mode(0o750)).unwrap();
    let edit = async |old: &str| {
        agent.call("edit", json!({"path": "src/a.rs", "old_string": old, "new_string": "1\n2"})).await
    };
    assert!(
        edit("two").await.contains("occurs 2 times") && edit("three").await.contains("is not in the file")
    );
    assert_eq!(edit("one\ntwo").await, "Edited src/a.rs.");
    assert_eq!(agent.call("read", json!({"path": "src/a.rs", "offset": 2, "limit": 1})).await, "2\r\n");
    assert_eq!(agent.scratch.path("ws/src/a.rs").metadata().unwrap().permissions().mode() & 0o777, 0o750);

    for (name, content) in [(".env", "two=secret"), (".gitignore", "out"), ("out/b.rs", "two")] {
        agent.scratch.write(&format!("ws/{name}"), content);
    }
    assert_eq!(agent.call("glob", json!({"pattern": "*.rs"})).await, "src/a.rs\n");
    assert_eq!(agent.call("grep", json!({"pattern": "^TWO", "ignore_case": true})).await, "src/a.rs:3:two\n");
    assert_eq!(std::fs::read_dir(agent.scratch.path("ws/src")).unwrap().count(), 1);
}

#[tokio::test]
async fn file_tools_stay_in_the_workspace_whatever_links_point_to() {
    let agent = Agent::new();
    agent.scratch.write("outside/a", "private");
    symlink("../outside", agent.scratch.path("ws/folder")).unwrap();
    symlink("../outside/new", agent.scratch.path("ws/dangling")).unwrap();
    for path in ["../outside/a", "folder/a", "dangling", "/tmp/a"] {
        for (tool, arguments) in [
            ("read", json!({"path": path})),
            ("write", json!({"path": path, "content": ""})),
            ("grep", json!({"path": path, "pattern": "."})),
        ] {
            assert!(
                agent
                    .call(tool, arguments)
                    .await
                    .starts_with("REFUSED [gate_denied]: the file tools stay in the workspace"),
                "{tool} {path}"
            );
        }
    }
    assert_eq!(agent.call("grep", json!({"pattern": "private"})).await, "No line matches.");
}

#[tokio::test]
async fn output_for_the_model_is_bounded() {
    let agent = Agent::new();
    let counted = agent.call("bash", json!({"command": "seq 200000 | tee numbers"})).await;
    assert!(counted.len() < 40_000 && counted.contains("bytes left out") && counted.contains("200000"));
    let read = agent.call("read", json!({"path": "numbers"})).await;
    assert!(
        read.ends_with("6221\n[the file goes on; read from offset 6222]"),
        "{}",
        &read[read.len() - 60..]
    );
    let long = format!("cat > long <<'E'\n{}\nE\nwc -c < long", "é'".repeat(70_000));
    assert!(agent.call("bash", json!({"command": long})).await.contains("210001"));
}

#[tokio::test]
async fn the_approver_sees_an_edit_as_a_diff_but_not_what_a_secret_file_holds() {
    let agent = Agent::new();
    agent.scratch.write("ws/.mcp.json", "a\nb\nc\n");
    agent.scratch.write("ws/.env", "DATABASE=quiet-value\n");
    agent.call("edit", json!({"path": ".mcp.json", "old_string": "b", "new_string": "B"})).await;
    agent.call("write", json!({"path": ".env", "content": "DEBUG=1\n"})).await;
    let shown = agent.scratch.run(&["approvals"]).says("     a\n    -b\n    +B\n     c").says("+DEBUG=1");
    assert!(!shown.stdout.contains("quiet-value"));
}

/// Serves a page at `/`, and at `/to/URL` a redirect to URL.
fn serve() -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let request: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let target = request[0].split(' ').nth(1).unwrap();
            let head = target
                .strip_prefix("/to/")
                .map_or("200 OK".into(), |url| format!("302 Found\r\nlocation: {url}"));
            let _ = write!(stream, "HTTP/1.1 {head}\r\ncontent-length: 5\r\nconnection: close\r\n\r\nhello");
        }
    });
    port
}

#[tokio::test]
async fn fetch_judges_each_redirect_and_each_address() {
    let port = serve();
    let allow = |host: &str, private: bool| {
        let matcher =
            json!({"type": "argument", "path": "/url", "pattern": format!(r"^http://{host}\.test:\d+/")});
        json!({"id": host, "match": matcher, "action": "allow", "sandbox": {"private_network": private}})
    };
    let tool = builtin::fetch_with_resolver(|_| Ok(vec![[127, 0, 0, 1].into()]));
    let approver = |request: &docket_runtime::Request| {
        Some(if request.rendered.contains("unlisted") { Answer::deny("ana") } else { Answer::grant("ana") })
    };
    let runtime = Runtime::in_memory()
        .policy(json!([allow("wiki", true), allow("public", false)]))
        .approver(approver)
        .tool(tool)
        .build()
        .unwrap();
    let at = |host: &str| format!("http://{host}:{port}/");
    let via_wiki = |host: &str| format!("{}to/{}", at("wiki.test"), at(host));
    for (url, expected) in [
        (at("wiki.test"), "hello"),
        (via_wiki("wiki.test"), "hello"),
        (at("public.test"), "is at the private address 127.0.0.1"),
        (via_wiki("public.test"), "is at the private address"),
        (via_wiki("127.0.0.1"), "is at the private address"),
        (via_wiki("unlisted.test"), "was not followed: REFUSED [approval_denied]"),
        (at("2130706433"), "not in its plain form"),
        (at("wiki.test:1@other.test"), "disguise its host"),
        (format!("{}to/", at("wiki.test")).repeat(9) + &at("wiki.test"), "more than 5 times"),
        ("file:///etc/hosts".into(), "only http and https"),
    ] {
        let text = crate::tools::call(&runtime, "fetch", json!({"url": url})).await.text();
        assert!(text.contains(expected), "{url}: {text}");
    }
    // A caller's own prompt never sees the redirect, so it cannot stand in for a request.
    let call = docket_runtime::ToolCall::new("fetch", json!({"url": via_wiki("unlisted.test")}));
    let result = runtime.dispatch_tool(&docket_runtime::Caller::new("agent").with_own_prompt(), call).await;
    assert!(result.text().contains("was not followed: REFUSED [approval_denied]"), "{result:?}");
}
