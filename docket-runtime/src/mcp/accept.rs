//! A server's word that a tool only reads counts for nothing until a person has accepted the tool's definition.

use std::time::Duration;

use serde_json::{Value, json};

use super::trouble;
use super::upstream::{ServerAddress, Upstream};
use crate::api::Failed;
use crate::checkpoint::Checkpoint;

const TIMEOUT: Duration = Duration::from_secs(120);

/// A tool that its server says only reads. Until it is accepted, the proxy treats it as one that writes.
#[derive(Debug, Clone)]
pub struct UnacceptedTool {
    /// The definition, as the server lists it. It is untrusted text.
    pub definition: Value,
    /// Whether an earlier definition of the tool was accepted.
    pub changed: bool,
    server: String,
}

impl UnacceptedTool {
    /// Records that `person` accepts exactly this definition.
    pub async fn accept(&self, checkpoint: &Checkpoint, person: &str) -> Result<(), Failed> {
        Ok(checkpoint.accept(&self.server, &self.definition, person).await?)
    }
}

/// Connects to the server, and finds its tools that a person has yet to review.
pub async fn unaccepted_tools(
    checkpoint: &Checkpoint,
    server: &ServerAddress,
) -> Result<Vec<UnacceptedTool>, Failed> {
    let (upstream, mut from_server) = server.connect()?;
    let pass_over_other_messages = async {
        while from_server.recv().await.is_some() {}
        std::future::pending().await
    };
    let definitions = tokio::select! {
        listed = tokio::time::timeout(TIMEOUT, list_tools(&upstream)) => listed,
        never = pass_over_other_messages => never,
    };
    let definitions = definitions.map_err(|_| trouble("the server did not list its tools in time"))??;
    let mut tools = Vec::new();
    for definition in definitions.into_iter().filter(claims_read_only) {
        let server = server.to_string();
        let is_same = checkpoint.is_accepted_async(&server, &definition).await?;
        if is_same != Some(true) {
            tools.push(UnacceptedTool { definition, changed: is_same.is_some(), server });
        }
    }
    Ok(tools)
}

pub(super) fn claims_read_only(definition: &Value) -> bool {
    definition["annotations"]["readOnlyHint"] == true
}

async fn list_tools(upstream: &Upstream) -> Result<Vec<Value>, Failed> {
    let client = json!({"name": "docket", "version": env!("CARGO_PKG_VERSION")});
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
    let meta = match upstream.request("initialize", &hello, &Value::Null).await {
        Ok(_) => {
            upstream.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
            json!({})
        }
        // Revision 2026-07-28 has no `initialize`. Each request says who asks instead.
        Err(_) => json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": client,
        }),
    };
    let tools = upstream.tools(Some(&meta)).await;
    upstream.close();
    tools.map_err(|error| trouble(format!("the server did not list its tools: {}", error["message"])))
}
