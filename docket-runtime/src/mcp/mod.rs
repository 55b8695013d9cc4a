//! The checkpoint for programs that speak the Model Context Protocol.
//!
//! - [`ToolServer`] offers a checkpoint's tools to an agent.
//! - [`proxy`] stands in front of another MCP server, and gates that server's tools.
//! - [`serve_approver`] lets a person answer requests from their own client.
//!
//! Each talks to one client, in lines of JSON-RPC, over any reader and writer.

mod accept;
mod approver;
mod board;
mod proxy;
mod tools;
mod upstream;

use rmcp::model::{
    CallToolResponse, CallToolResult, ContentBlock, Implementation, ServerCapabilities, ServerConfig, Tool,
    ToolAnnotations,
};
use rmcp::{ServerHandler, ServiceExt};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::api::Failed;
pub use accept::{UnacceptedTool, unaccepted_tools};
pub use approver::serve_approver;
pub use proxy::proxy;
pub use tools::ToolServer;
pub use upstream::ServerAddress;

/// Answers the client until it closes `input`.
async fn serve(
    handler: impl ServerHandler,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
) -> Result<(), Failed> {
    let running = handler.serve((input, output)).await.map_err(trouble)?;
    running.waiting().await.map(drop).map_err(trouble)
}

fn trouble(message: impl ToString) -> Failed {
    Failed::Trouble(message.to_string())
}

fn introduction(instructions: &str) -> ServerConfig {
    let config = ServerConfig::new(ServerCapabilities::builder().enable_tools().build());
    config
        .with_server_info(Implementation::new("docket", env!("CARGO_PKG_VERSION")))
        .with_instructions(instructions)
}

/// A failure is sent as a result, not as a JSON-RPC error, since clients show only results to the model.
fn respond(text: String, is_error: bool) -> CallToolResponse {
    let content = vec![ContentBlock::text(text)];
    CallToolResponse::Complete(if is_error {
        CallToolResult::error(content)
    } else {
        CallToolResult::success(content)
    })
}

fn define(name: &str, description: &str, schema: &Value, read_only: bool) -> Tool {
    Tool::new(name.to_owned(), description.to_owned(), schema.as_object().cloned().unwrap_or_default())
        .with_annotations(ToolAnnotations::new().read_only(read_only))
}
