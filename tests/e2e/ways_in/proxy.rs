//! `docket mcp proxy`, before a server that offers the table's tools and gives the table's results.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, routing};
use serde_json::{Value, json};

use super::site::Site;
use super::table::Row;

const REVISION: &str = "2025-11-25";

pub fn call(site: &Site, rows: &[Row]) -> Vec<String> {
    let offered = rows.to_vec();
    let serve =
        routing::post(move |Json(request): Json<Value>| std::future::ready(serve(&offered, &request)));
    let url = docket_tests::host(Router::new().route("/", serve));
    let mut proxy = site.docket().args(["mcp", "proxy", &url]).stdin(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) =
        (proxy.stdin.take().unwrap(), BufReader::new(proxy.stdout.take().unwrap()).lines());
    let mut ask = |id: &str, method: &str, params: Value| {
        writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
            .unwrap();
        let mut messages = output.by_ref().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        messages.find(|message| message["id"] == id).unwrap().to_string()
    };
    let client = json!({"name": "test", "version": "1"});
    ask(
        "start",
        "initialize",
        json!({"protocolVersion": REVISION, "capabilities": {}, "clientInfo": client}),
    );
    let call =
        |row: &Row| ask(&row.name, "tools/call", json!({"name": row.tool, "arguments": row.arguments}));
    let replies = rows.iter().map(call).collect();
    drop(input);
    proxy.wait().unwrap();
    replies
}

fn serve(rows: &[Row], request: &Value) -> Response {
    let result = match request["method"].as_str().unwrap() {
        "initialize" => {
            let server = json!({"name": "shop", "version": "1"});
            json!({"protocolVersion": REVISION, "capabilities": {"tools": {}}, "serverInfo": server})
        }
        "tools/list" => {
            let mut tools = Vec::new();
            for row in rows {
                let schema = row.schema.clone().unwrap_or(json!({"type": "object"}));
                let tool = json!({"name": row.tool, "inputSchema": schema});
                if !tools.contains(&tool) {
                    tools.push(tool);
                }
            }
            json!({"tools": tools})
        }
        "tools/call" => {
            let row = rows.iter().find(|row| row.arguments == request["params"]["arguments"]).unwrap();
            json!({"content": [{"type": "text", "text": row.result}]})
        }
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})).into_response()
}
