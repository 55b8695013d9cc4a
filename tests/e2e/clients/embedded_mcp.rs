//! An app embeds the MCP servers and the proxy, over pipes of its own.

use docket_runtime::api::Backend;
use docket_runtime::mcp::{self, ServerAddress, ToolServer};
use docket_runtime::{ApprovalMode, Caller, Effect, Runtime, Tool};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, ReadHalf, WriteHalf};

struct Client(BufReader<DuplexStream>);

/// A client, with the input and output of the server that it talks to.
fn pipes() -> (Client, ReadHalf<DuplexStream>, WriteHalf<DuplexStream>) {
    let (client, server) = tokio::io::duplex(1 << 16);
    let (input, output) = tokio::io::split(server);
    (Client(BufReader::new(client)), input, output)
}

impl Client {
    async fn send(&mut self, message: Value) {
        self.0.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).await;
        let mut line = String::new();
        self.0.read_line(&mut line).await.unwrap();
        serde_json::from_str(&line).unwrap()
    }

    async fn initialize(&mut self) {
        let client = json!({"name": "test", "version": "1"});
        self.ask(
            "initialize",
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}),
        )
        .await;
        self.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await;
    }

    async fn call(&mut self, tool: &str, arguments: Value) -> String {
        let answer = self.ask("tools/call", json!({"name": tool, "arguments": arguments})).await;
        answer["result"]["content"][0]["text"]
            .as_str()
            .or(answer["error"]["message"].as_str())
            .unwrap()
            .into()
    }
}

fn runtime() -> Runtime {
    let tool = |name, effect| Tool::with_schema(name, "", effect, json!({}), async |_: Value| Ok("done"));
    Runtime::in_memory().tools([tool("look", Effect::Reads), tool("pay", Effect::Writes)]).build().unwrap()
}

#[tokio::test]
async fn an_apps_own_tools_are_offered_and_a_person_answers_from_another_client() {
    let backend = Backend::Local(runtime().into());
    let (mut agent, input, output) = pipes();
    let caller = Caller::new("bot").approval(ApprovalMode::Park);
    tokio::spawn(ToolServer::new(backend.clone(), caller).unwrap().serve(input, output));
    let (mut person, input, output) = pipes();
    tokio::spawn(mcp::serve_approver(backend.clone(), input, output));
    agent.initialize().await;
    person.initialize().await;

    let listed = agent.ask("tools/list", json!({})).await;
    let hint = |tool: &Value| json!([tool["name"], tool["annotations"]["readOnlyHint"]]);
    let hints: Value = listed["result"]["tools"].as_array().unwrap().iter().map(hint).collect();
    assert_eq!(hints, json!([["look", true], ["pay", false]]));

    assert!(agent.call("pay", json!({})).await.contains("approval_parked"));
    person.call("approve", json!({"token": backend.pending().await.unwrap()[0].token})).await;
    assert_eq!(agent.call("pay", json!({})).await, "done");
}

#[tokio::test]
async fn the_proxy_gates_the_servers_tools_and_never_runs_the_apps_own() {
    let scratch = docket_tests::Scratch::default();
    let home = format!("DOCKET_HOME={}", scratch.home.path().display());
    let docket = docket_tests::program("docket");
    let server = ServerAddress::new(["env", &home, docket.to_str().unwrap(), "mcp", "serve", "--approver"]);
    scratch.home.set_up().unwrap();
    let (runtime, (mut client, input, output)) = (runtime(), pipes());
    let talking = async {
        client.initialize().await;
        assert!(client.call("list_approvals", json!({})).await.contains("approval_unavailable"));
        for tool in mcp::unaccepted_tools(&runtime, &server).await.unwrap() {
            tool.accept(&runtime, "ana").await.unwrap();
        }
        assert_eq!(client.call("list_approvals", json!({})).await, r#"{"pending":[]}"#);
        assert!(client.call("look", json!({})).await.contains("no tool of that name"));
        drop(client);
    };
    let caller = Caller::new("bot").approval(ApprovalMode::Refuse);
    tokio::join!(mcp::proxy(&runtime, &server, caller, input, output), talking).0.unwrap();
    let allowed = crate::tools::actions(&runtime).into_iter().filter(|action| action == "call.allowed");
    assert_eq!(allowed.count(), 1);
}
