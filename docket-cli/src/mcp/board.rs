//! The board's verbs as MCP tools, each named `task_VERB`.

use docket_runtime::board::{Actor, Code, Reply, Verb};
use rmcp::model::{CallToolResponse, Tool};
use serde_json::{Map, Value, json};

use docket_runtime::api::Backend;

/// `hidden` are the fields that the server fills in, and a model cannot.
pub fn define(verbs: &[&str], hidden: &[&str]) -> Vec<Tool> {
    let tool = |(name, description, mut schema): (String, String, Value)| {
        schema["properties"]
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|field, _| !hidden.contains(&field.as_str())));
        schema
            .get_mut("required")
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|names| names.retain(|name| !hidden.iter().any(|field| name == field)));
        super::define(
            &json!({"name": format!("task_{name}"), "description": description, "input_schema": schema}),
            false,
        )
    };
    Verb::described().into_iter().filter(|(name, ..)| verbs.contains(&name.as_str())).map(tool).collect()
}

pub async fn act(
    backend: &Backend,
    actor: &Actor,
    verb: &str,
    fields: Map<String, Value>,
) -> Result<Reply, String> {
    backend.act(actor, Verb::parse(verb, fields.into())?).await.map_err(|failure| failure.to_string())
}

pub fn respond(reply: Result<Reply, String>) -> CallToolResponse {
    match reply {
        Ok(reply) => super::respond(json!(reply).to_string(), !matches!(reply.code, Code::Ok | Code::Empty)),
        Err(fault) => super::respond(fault, true),
    }
}
