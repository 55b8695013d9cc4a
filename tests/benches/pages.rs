//! What each web page asks of a real `docket serve`, on a large home and on one a hundredth of its size.

use docket_runtime::board::{Actor, Claim, NewTask, Verb};
use docket_runtime::{Caller, Effect, Runtime, Tool, ToolCall};
use docket_tests::{Scratch, Service};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::measure::*;

const WORKFLOW: &str = r#"{"stages": [{"name": "todo", "role": "worker"}, {"name": "done"}]}"#;
/// With its own entries, a task then has a hundred.
const CALLS_IN_A_RUN: usize = 49;
/// Both homes have so many blocked tasks, since the pages show every one of them.
const BLOCKED: usize = 10;

/// Adds a task, and works it in one run.
async fn work(runtime: &Runtime, number: usize) {
    let (board, worker) = (runtime.board(), Actor::Worker(format!("worker-{}", number % 50)));
    let new = NewTask { title: format!("Mend part {number}"), ..NewTask::default() };
    let task = board.act(&Actor::Person("bench".into()), Verb::Add(new)).await.unwrap().task.unwrap().id;
    let claim =
        Claim { role: "worker".into(), family: Some("bench".into()), task: Some(task), ..Claim::default() };
    let lease = board.act(&worker, Verb::Claim(claim)).await.unwrap().lease.unwrap();
    let caller = Caller::new("bench").lease(lease.clone());
    for call in 0..CALLS_IN_A_RUN {
        let tool = if call == 0 { "plan" } else { "add_note" };
        let arguments =
            json!({"account": format!("a-{number}-{call}"), "text": "Called back about the invoice."});
        runtime.dispatch_tool(&caller, ToolCall::new(tool, arguments.to_string())).await.output.unwrap();
    }
    let end = match number < BLOCKED {
        true => Verb::parse("block", json!({"task": task, "lease": lease, "reason": "the part is missing"})),
        false => Verb::parse("advance", json!({"task": task, "lease": lease})),
    };
    board.act(&worker, end.unwrap()).await.unwrap().task.unwrap();
}

fn served(tasks: usize) -> (Service, Scratch) {
    let allow = |tool| json!({"id": tool, "match": {"type": "tool", "names": [tool]}, "action": "allow"});
    let scratch = Scratch::with_policies(&json!([allow("plan"), allow("add_note")]));
    scratch.write("home/workflows/default.json", WORKFLOW);
    scratch.write("home/config.toml", "[server]\nrequests_per_second = 100000");
    let tool =
        |name| Tool::new(name, "", Effect::Writes, async |_: serde_json::Map<String, Value>| Ok("noted"));
    let (runtime, tokio) =
        (scratch.runtime().tool(tool("plan")).tool(tool("add_note")).build().unwrap(), tokio());
    for start in (0..tasks).step_by(50) {
        tokio.block_on(join_all((start..start + 50).map(|number| work(&runtime, number))));
    }
    (scratch.serve(&[]), scratch)
}

fn get(service: &Service, path: &str) -> Value {
    let (status, body) = service.get(path, &service.token);
    assert_eq!(status, 200, "{path}: {body}");
    body
}

pub fn screens() {
    let (small, large) = (served(100), served(10_000));
    let start = std::time::Instant::now();
    let head = loop {
        let answer = large.0.request(reqwest::Method::GET, "/audit?limit=1", &large.0.token).send();
        if let Ok(answer) = answer {
            break answer.json::<Value>().unwrap()["head"].clone();
        }
    };
    duration(&format!("indexing {head} entries, once"), start.elapsed().as_secs_f64());
    let megabytes = |name| std::fs::metadata(large.1.path(name)).unwrap().len() as f64 / 1e6;
    figure(
        "the index's size / the store's",
        100.0 * megabytes("home/index.db") / megabytes("home/docket.db"),
        "%",
    );
    let paths = [
        "/overview",
        "/runs",
        "/runs/RUN",
        "/tasks/search",
        "/tasks/search?status=blocked",
        "/tasks/task-20",
        "/fleet",
        "/audit",
        "/audit?rule=plan",
        "/audit?task=task-20&tool=add_note",
        "/audit?until=TIME",
        "/audit?q=invoice&scan=2000",
        "/audit?q=nowhere&scan=2000",
    ];
    for path in paths {
        let [mut on_small, mut on_large] = [&small.0, &large.0].map(|service| {
            let early = &get(service, "/audit?task=task-20&action=call.allowed")["entries"][0];
            let path = path.replace("RUN", &early["run_id"].to_string());
            let path = path.replace("TIME", early["entry"]["ts"].as_str().unwrap());
            move || time(|| drop(get(service, &path)))
        });
        let [few, many] = alternate(31, [&mut on_small, &mut on_large]);
        at_most(&format!("{path} ({:.1} ms), large / small", many * 1e3), many / few, 2.0);
    }
}
