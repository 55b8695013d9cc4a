//! `docket mcp`: the library's MCP servers and its proxy, on standard input and output.

use std::io::IsTerminal;

use docket_runtime::api::{Backend, Failed};
use docket_runtime::mcp::{self, ServerAddress, ToolServer, UnacceptedTool};
use docket_runtime::{ApprovalMode, Caller, Home, Runtime, builtin};
use serde_json::json;
use tokio::io::{stdin, stdout};

use crate::failure::{Exit, Failure};
use crate::interrupt::unless_interrupted;
use crate::options::{CallerOptions, ServerOption};
use crate::output::{Output, count, note, plain};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Offer the built-in tools through the checkpoint, over standard input and output
    Serve {
        /// List and answer requests instead, for a person's own client. Never give this to an agent that docket gates
        #[arg(long, conflicts_with_all = ["agent", "role", "workspace", "wait", "family"])]
        approver: bool,
        /// Also offer the board, as the worker --agent of this family. Its calls then belong to its latest lease
        #[arg(long, value_name = "NAME")]
        family: Option<String>,
        #[command(flatten)]
        wait: WaitOption,
        #[command(flatten)]
        caller: CallerOptions,
    },
    /// Stand between a client, on standard input and output, and another MCP server, and gate its tools
    Proxy {
        #[command(flatten)]
        server: ServerArguments,
        #[command(flatten)]
        wait: WaitOption,
        #[command(flatten)]
        caller: CallerOptions,
    },
    Accept(Accept),
}

#[derive(clap::Args)]
pub struct WaitOption {
    /// How long a call waits for a person before it is parked. Many clients give up after 60s
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = docket_runtime::parse_duration)]
    wait: std::time::Duration,
}

impl WaitOption {
    fn apply(&self, caller: CallerOptions) -> Caller {
        caller.caller().approval(ApprovalMode::WaitThenPark(self.wait))
    }
}

#[derive(clap::Args)]
pub struct ServerArguments {
    /// The server's command line, after --; or its Streamable HTTP URL, with any bearer token in DOCKET_MCP_TOKEN
    #[arg(value_name = "SERVER", required = true, trailing_var_arg = true)]
    server: Vec<String>,
}

impl Command {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        match self {
            Self::Proxy { server, wait, caller } => {
                Backend::refuse_server()?;
                let (runtime, server) = (crate::input::runtime(home)?, ServerAddress::new(server.server));
                unless_interrupted(mcp::proxy(&runtime, &server, wait.apply(caller), stdin(), stdout()))
                    .await??;
                Ok(Exit::Done)
            }
            Self::Accept(accept) => accept.run(home, output).await,
            Self::Serve { approver: true, .. } => {
                let backend = ServerOption { server: std::env::var("DOCKET_SERVER").ok() }.open(home)?;
                until_interrupted(mcp::serve_approver(backend, stdin(), stdout())).await
            }
            Self::Serve { wait, caller, family, .. } => {
                let backend = Backend::for_running_tools(|| {
                    Runtime::builder().home(home.clone()).tools(builtin::tools()).build().map(Into::into)
                })?;
                let mut server = ToolServer::new(backend, wait.apply(caller))?;
                if let Some(family) = family {
                    server = server.family(family);
                }
                if let Ok(task) = std::env::var("DOCKET_TASK") {
                    let Ok(task) = task.parse();
                    server = server.task(task);
                }
                until_interrupted(server.serve(stdin(), stdout())).await
            }
        }
    }
}

/// A signal is the usual way to stop a server, so it is no failure.
async fn until_interrupted(serving: impl Future<Output = Result<(), Failed>>) -> Result<Exit, Failure> {
    unless_interrupted(serving).await.unwrap_or(Ok(()))?;
    Ok(Exit::Done)
}

/// Review the tools that a server says only read. Once you accept them, the proxy believes it
#[derive(clap::Args)]
pub struct Accept {
    /// Accept them all, without asking
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    server: ServerArguments,
}

impl Accept {
    async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let (runtime, server) = (crate::input::runtime(home)?, ServerAddress::new(self.server.server));
        let (mut accepted, mut left) = (0, 0);
        for tool in mcp::unaccepted_tools(&runtime, &server).await? {
            let UnacceptedTool { definition, changed, .. } = &tool;
            output.text(if *changed { "\nCHANGED since you accepted it:" } else { "\nNew:" });
            for line in format!("{definition:#}").lines() {
                output.text(plain(line));
            }
            output.flush();
            let accepts = self.yes
                || (std::io::stdin().is_terminal() && crate::input::says_yes("Does this tool only read?")?);
            if accepts {
                tool.accept(&runtime, &runtime.config().approvers.at_terminal()).await?;
                accepted += 1;
            } else {
                left += 1;
            }
            output.data(&json!({"definition": definition, "changed": changed, "accepted": accepts}));
        }
        output.text(format_args!(
            "Accepted {}. Tools that write need a rule or an approval.",
            count(accepted, "tool", "tools")
        ));
        if left > 0 {
            note(format_args!("{left} not accepted; answer at a terminal, or add --yes."));
        }
        Ok(Exit::done_if(left == 0))
    }
}
