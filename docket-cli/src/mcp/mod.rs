//! `docket mcp`: docket's tools, board or requests for an MCP client, and the proxy for another server.

mod accept;
mod approver;
mod board;
mod proxy;
mod tools;
mod upstream;

use rmcp::model::{
    CallToolResponse, CallToolResult, ContentBlock, Implementation, ServerCapabilities, ServerConfig,
};
use rmcp::{ServerHandler, ServiceExt};

use crate::failure::{Exit, Failure};
use crate::interrupt::unless_interrupted;
use crate::options::CallerOptions;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Offer the built-in tools through the checkpoint, over standard input and output
    Serve {
        /// List and answer requests instead, for a person's own client. Never give this to an agent that docket gates
        #[arg(long, conflicts_with_all = ["agent", "role", "workspace", "patience", "family"])]
        approver: bool,
        /// Also offer the board, as the worker --agent of this family. Its calls then belong to its latest lease
        #[arg(long, value_name = "NAME")]
        family: Option<String>,
        #[command(flatten)]
        patience: Patience,
        #[command(flatten)]
        caller: CallerOptions,
    },
    /// Stand between a client, on standard input and output, and another MCP server, and gate its tools
    Proxy {
        #[command(flatten)]
        server: upstream::Address,
        #[command(flatten)]
        patience: Patience,
        #[command(flatten)]
        caller: CallerOptions,
    },
    Accept(accept::Accept),
}

#[derive(clap::Args)]
pub struct Patience {
    /// How long a call waits for a person before it is parked. Many clients give up after 60s
    #[arg(long = "wait", id = "patience", value_name = "DURATION", default_value = "50s", value_parser = docket_runtime::parse_duration)]
    wait: std::time::Duration,
}

impl Command {
    pub async fn run(
        self,
        home: &docket_runtime::Home,
        output: &mut crate::output::Output,
    ) -> Result<Exit, Failure> {
        match self {
            Self::Proxy { server, patience, caller } => {
                unless_interrupted(proxy::run(home, &server, caller.caller(), patience.wait)).await?
            }
            Self::Accept(accept) => accept.run(home, output).await,
            Self::Serve { approver: true, .. } => serve(approver::Approver::open(home)?).await,
            Self::Serve { patience, caller, family, .. } => {
                serve(tools::Tools::open(home, caller, family, patience.wait).await?).await
            }
        }
    }
}

async fn serve(handler: impl ServerHandler) -> Result<Exit, Failure> {
    let serving = async {
        handler
            .serve(rmcp::transport::stdio())
            .await
            .map_err(Failure::trouble)?
            .waiting()
            .await
            .map_err(Failure::trouble)
    };
    unless_interrupted(serving).await.map_or(Ok(Exit::Done), |ended| ended.map(|_| Exit::Done))
}

fn introduction(instructions: &str) -> ServerConfig {
    let config = ServerConfig::new(ServerCapabilities::builder().enable_tools().build());
    config
        .with_server_info(Implementation::new("docket", env!("CARGO_PKG_VERSION")))
        .with_instructions(instructions)
}

/// A failure is a result too, since it is meant for the model.
fn respond(text: String, is_error: bool) -> CallToolResponse {
    let content = vec![ContentBlock::text(text)];
    CallToolResponse::Complete(if is_error {
        CallToolResult::error(content)
    } else {
        CallToolResult::success(content)
    })
}

/// From a definition in Anthropic's shape.
fn define(definition: &serde_json::Value, read_only: bool) -> rmcp::model::Tool {
    let text = |field: &str| definition[field].as_str().unwrap_or_default().to_owned();
    let schema = definition["input_schema"].as_object().cloned().unwrap_or_default();
    rmcp::model::Tool::new(text("name"), text("description"), schema)
        .with_annotations(rmcp::model::ToolAnnotations::new().read_only(read_only))
}
