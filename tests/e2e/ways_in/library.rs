//! The Rust library: running the tool, only gating it, and gating it on a server.

use docket_runtime::api::{Backend, Client};
use docket_runtime::{Access, Caller, DescribedCall, Effect, Tool, ToolCall, ToolSpec, builtin};
use serde_json::{Value, json};

use super::site::{Site, block_on};
use super::table::Row;

fn tool(row: &Row) -> Tool {
    let name = |tool: &Tool| AsRef::<ToolSpec>::as_ref(tool).name().to_owned();
    if let Some(tool) = builtin::tools().into_iter().find(|tool| name(tool) == row.tool) {
        return tool;
    }
    let (schema, result) = (row.schema.clone().unwrap_or(json!({})), row.result.clone());
    let run = move |_: Value| std::future::ready(Ok(result.clone()));
    let tool = Tool::with_schema(&row.tool, "", Effect::Writes, schema, run);
    match &row.reads_path {
        Some(argument) => tool.path(format!("/{argument}"), Access::Read),
        None => tool,
    }
}

fn caller(site: &Site) -> Caller {
    Caller::new("agent").workspace(site.workspace())
}

pub fn dispatch(site: &Site, rows: &[Row]) -> Vec<String> {
    let dispatch = |row: &Row| {
        let runtime = site.scratch.runtime().tool(tool(row)).build().unwrap();
        block_on(runtime.dispatch_tool(&caller(site), ToolCall::new(&row.tool, row.arguments.clone()))).text()
    };
    rows.iter().map(dispatch).collect()
}

pub fn gate(site: &Site, rows: &[Row]) -> Vec<String> {
    block_on(gate_and_report(site, rows, Backend::Local(site.scratch.runtime().build().unwrap().into())))
}

pub fn client(site: &Site, rows: &[Row]) -> Vec<String> {
    let server = site.distant_server();
    let client = Client::new(&server.service.url, &server.token).unwrap();
    block_on(gate_and_report(site, rows, Backend::Server(client)))
}

async fn gate_and_report(site: &Site, rows: &[Row], backend: Backend) -> Vec<String> {
    let mut replies = Vec::new();
    for row in rows {
        let spec = AsRef::<ToolSpec>::as_ref(&tool(row)).clone();
        replies.push(
            match backend.gate(&caller(site), DescribedCall::new(spec, row.arguments.clone())).await {
                Ok(clearance) => {
                    backend.report(None, &clearance.call, Ok(json!(row.result)).into()).await.unwrap().text()
                }
                Err(failed) => failed.to_string(),
            },
        );
    }
    replies
}
