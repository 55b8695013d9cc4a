//! Dispatches until it is killed. Each run of a tool appends a line to the file that it is given.
//!
//! `note` calls are unique and allowed. `pay` calls are parked, and are the same few in every
//! process, so that processes race for each grant.

use std::io::Write;
use std::sync::Arc;

use docket_runtime::{Answer, ApprovalMode, Caller, Effect, RefusalKind, Runtime, Tool, ToolCall};
use serde_json::{Value, json};

#[tokio::main]
async fn main() {
    let path = std::env::args().nth(1).unwrap();
    let runs = Arc::new(std::fs::File::options().create(true).append(true).open(path).unwrap());
    let tool = |name: &'static str| {
        let runs = runs.clone();
        Tool::with_schema(name, "", Effect::Writes, json!({}), move |arguments: Value| {
            let written = (&*runs).write_all(format!("{name} {arguments}\n").as_bytes());
            async move { Ok(written?) }
        })
    };
    let builder = Runtime::builder().on_request(|_| {}).tool(tool("note")).tool(tool("pay"));
    let runtime = builder.build().unwrap();
    let work = |task: u32| {
        let runtime = runtime.clone();
        tokio::spawn(async move {
            let caller = Caller::new("worker").approval(ApprovalMode::Park);
            for number in 0u64.. {
                let note =
                    ToolCall::new("note", json!({"id": format!("{}-{task}-{number}", std::process::id())}));
                runtime.dispatch_tool(&caller, note).await.output.unwrap();
                let paid = runtime
                    .dispatch_tool(&caller, ToolCall::new("pay", json!({"invoice": number % 3})))
                    .await;
                if let Some(refusal) = paid.refusal() {
                    assert_eq!(refusal.kind, RefusalKind::ApprovalParked, "{refusal}");
                    let answered = runtime
                        .approvals()
                        .answer(refusal.token.as_ref().unwrap(), Answer::grant("script"))
                        .await;
                    answered.unwrap().unwrap();
                }
            }
        })
    };
    futures_util::future::try_join_all((0..3).map(work)).await.unwrap();
}
