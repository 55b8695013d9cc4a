//! Tools and policies that several test files use.

use std::sync::{Arc, Mutex};

use docket_runtime::audit::Filter;
use docket_runtime::{Caller, Effect, RefusalKind, Runtime, Tool, ToolCall, ToolResult};
use serde_json::{Value, json};

/// The arguments of each run of a tool.
#[derive(Clone, Default)]
pub struct Runs(Arc<Mutex<Vec<Value>>>);

impl Runs {
    /// A tool that takes anything, and returns it.
    pub fn tool(&self, name: &str, effect: Effect) -> Tool {
        self.tool_with_schema(name, effect, json!({}))
    }

    pub fn tool_with_schema(&self, name: &str, effect: Effect, schema: Value) -> Tool {
        let runs = self.clone();
        Tool::with_schema(name, "A tool", effect, schema, move |arguments: Value| {
            runs.0.lock().unwrap().push(arguments.clone());
            async { Ok(arguments) }
        })
    }

    pub fn all(&self) -> Vec<Value> {
        self.0.lock().unwrap().clone()
    }
}

pub fn rule(action: &str, tool: &str) -> Value {
    json!({"id": format!("{action}-{tool}"), "match": {"type": "tool", "names": [tool]}, "action": action})
}

/// `policy` with more fields.
pub fn with(mut policy: Value, fields: Value) -> Value {
    policy.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    policy
}

pub async fn call(runtime: &Runtime, tool: &str, arguments: Value) -> ToolResult {
    runtime.dispatch_tool(&Caller::new("agent"), ToolCall::new(tool, arguments)).await
}

pub fn kind(result: &ToolResult) -> Option<RefusalKind> {
    result.refusal().map(|refusal| refusal.kind)
}

pub fn actions(runtime: &Runtime) -> Vec<String> {
    let entries = runtime.audit().last(usize::MAX, &Filter::default()).unwrap();
    entries.into_iter().map(|entry| entry.action).filter(|action| action != "policies.loaded").collect()
}

pub fn last_detail(runtime: &Runtime) -> Value {
    runtime.audit().last(1, &Filter::default()).unwrap().remove(0).detail
}
