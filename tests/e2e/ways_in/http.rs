//! The HTTP API, as a program in any language calls it. It describes no disk, so it shares the server's.

use serde_json::{Value, json};

use super::site::Site;
use super::table::Row;

/// The body of `POST /calls`.
pub fn request(row: &Row) -> Value {
    let paths: Vec<_> =
        row.reads_path.iter().map(|argument| json!([format!("/{argument}"), "read"])).collect();
    let tool =
        json!({"name": row.tool, "parameters": row.schema, "paths": paths, "builtin": row.is_builtin()});
    json!({"tool": tool, "arguments": row.arguments})
}

pub fn post(site: &Site, rows: &[Row]) -> Vec<String> {
    let server = site.server();
    let call = |row: &Row| {
        let mut body = request(row);
        body["workspace"] = json!(site.workspace());
        let (status, decision) = server.service.post("/calls", &server.token, &body);
        if status != 200 {
            return decision.to_string();
        }
        let path = format!("/calls/{}/outcome", decision["call"].as_str().unwrap());
        server.service.post(&path, &server.token, &json!({"result": row.result})).1.to_string()
    };
    rows.iter().map(call).collect()
}
