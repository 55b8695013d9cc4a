//! The board's verbs as MCP tools, each named `task_VERB`.

use rmcp::model::{CallToolResponse, Tool};
use serde_json::{Map, Value, json};

use crate::api::Backend;
use crate::board::{Actor, Code, Reply, Verb};

/// `hidden` are the fields that the server fills in, and a model cannot.
pub(super) fn define(verbs: &[&str], hidden: &[&str]) -> Vec<Tool> {
    let tool = |(name, description, mut schema): (String, String, Value)| {
        if let Some(fields) = schema.get_mut("properties").and_then(Value::as_object_mut) {
            fields.retain(|field, _| !hidden.contains(&field.as_str()));
        }
        if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
            required.retain(|name| !hidden.iter().any(|field| name == field));
        }
        super::define(&format!("task_{name}"), &description, &schema, false)
    };
    Verb::described().into_iter().filter(|(name, ..)| verbs.contains(&name.as_str())).map(tool).collect()
}

pub(super) async fn act(
    backend: &Backend,
    actor: &Actor,
    verb: &str,
    fields: Map<String, Value>,
) -> Result<Reply, String> {
    backend.act(actor, Verb::parse(verb, fields.into())?).await.map_err(|failure| failure.to_string())
}

pub(super) fn respond(reply: Result<Reply, String>) -> CallToolResponse {
    match reply {
        Ok(reply) => super::respond(json!(reply).to_string(), !matches!(reply.code, Code::Ok | Code::Empty)),
        Err(fault) => super::respond(fault, true),
    }
}
