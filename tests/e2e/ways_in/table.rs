//! The table's rows, and the log in the same form. `tests/cases/README.md` describes the fields.

use serde::Deserialize;
use serde_json::{Value, json};

/// The secret in the table, which neither the log nor the model may get.
pub const KEY: &str = "sk-example0example0example0";

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    pub name: String,
    pub tool: String,
    pub arguments: Value,
    pub schema: Option<Value>,
    pub reads_path: Option<String>,
    pub answer: Option<String>,
    #[serde(default)]
    pub result: String,
    log: Value,
    pub model_reads: String,
}

pub fn rows() -> Vec<Row> {
    let table = include_str!("../../cases/ways_in.jsonl");
    table.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

impl Row {
    /// The shell line, if this is a call to `bash`.
    pub fn line(&self) -> Option<&str> {
        self.arguments["command"].as_str().filter(|_| self.tool == "bash")
    }

    pub fn is_file_tool(&self) -> bool {
        matches!(&*self.tool, "read" | "write")
    }

    pub fn is_builtin(&self) -> bool {
        self.tool == "bash" || self.is_file_tool()
    }

    pub fn expected_log(&self) -> Value {
        let mut log = json!({"tool": self.tool, "arguments": self.arguments, "kind": null, "access": null});
        log.as_object_mut().unwrap().extend(self.log.as_object().unwrap().clone());
        log
    }
}

/// What the log says of each call, in the order that they were made.
pub fn calls_in(entries: &[Value]) -> Vec<Value> {
    let about_calls: Vec<_> = entries.iter().filter(|entry| entry["detail"]["call"].is_string()).collect();
    let calls = about_calls.chunk_by(|one, next| one["detail"]["call"] == next["detail"]["call"]);
    calls.map(summary).collect()
}

fn summary(entries: &[&Value]) -> Value {
    let is_decision =
        |entry: &&&Value| matches!(entry["action"].as_str(), Some("call.allowed" | "call.refused"));
    let decision = entries.iter().find(is_decision).map_or(&Value::Null, |entry| &entry["detail"]);
    let mut summary = json!({});
    for field in ["tool", "arguments", "kind", "access", "verdict", "rules"] {
        summary[field] = decision[field].clone();
    }
    // Each worker has a worktree of its own, so the table names no folder.
    let access = summary["access"].to_string().replace(decision["workspace"].as_str().unwrap(), "WORKSPACE");
    summary["access"] = serde_json::from_str(&access).unwrap();
    summary["entries"] = entries.iter().map(|entry| entry["action"].clone()).collect();
    summary
}
