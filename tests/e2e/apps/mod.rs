//! Rules for apps: context, budgets, prerequisites, shadow rules and scenarios.

mod budgets;
mod context;
mod prerequisites;
mod scenarios;
mod shadows;

use docket_runtime::{ApprovalMode, Caller, Clearance, Effect, Refusal, Runtime, ToolSpec};
use serde_json::{Value, json};

use crate::tools::{rule, with};

fn unattended(agent: &str) -> Caller {
    Caller::new(agent).approval(ApprovalMode::Refuse)
}

async fn gate(
    runtime: &Runtime,
    caller: &Caller,
    tool: &str,
    arguments: Value,
) -> Result<Clearance, Refusal> {
    runtime.gate(caller, &ToolSpec::new(tool, Effect::Writes), arguments).await
}

/// Refunds pass, up to 500 a day for each customer.
fn daily_budget(action: &str) -> Value {
    let limit = json!({"sum": "/amount", "max": 500, "per": "day", "by": "args.customer"});
    json!([rule("allow", "refund"), with(rule(action, "refund"), json!({"id": "daily", "limit": limit}))])
}

fn when(action: &str, cel: &str) -> Value {
    json!({"id": format!("{action}-when"), "match": {"type": "expression", "cel": cel}, "action": action})
}
