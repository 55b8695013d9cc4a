//! `docket mcp accept`.

use std::io::IsTerminal;
use std::time::Duration;

use docket_runtime::Home;
use serde_json::{Value, json};

use super::upstream::Address;
use crate::failure::{Exit, Failure};
use crate::output::{Output, count, note, plain};

const TIMEOUT: Duration = Duration::from_secs(120);

/// Review the tools that a server says only read. Once you accept them, the proxy believes it
#[derive(clap::Args)]
pub struct Accept {
    /// Accept them all, without asking
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    server: Address,
}

impl Accept {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let (runtime, server) = (crate::input::runtime(home)?, self.server.to_string());
        let listed = tokio::time::timeout(TIMEOUT, self.list()).await;
        let tools = listed.map_err(|_| Failure::trouble("the server did not list its tools in time"))??;
        let (mut accepted, mut left) = (0, 0);
        for definition in tools.iter().filter(|tool| tool["annotations"]["readOnlyHint"] == true) {
            let known = runtime.is_accepted(&server, definition)?;
            if known == Some(true) {
                continue;
            }
            output.text(if known.is_some() { "\nCHANGED since you accepted it:" } else { "\nNew:" });
            format!("{definition:#}").lines().for_each(|line| output.text(plain(line)));
            output.flush();
            let accepts = self.yes || (std::io::stdin().is_terminal() && says_yes()?);
            if accepts {
                runtime.accept(&server, definition, &runtime.config().approvers.at_terminal()).await?;
            }
            *if accepts { &mut accepted } else { &mut left } += 1;
            output.data(&json!({"definition": definition, "changed": known.is_some(), "accepted": accepts}));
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

    async fn list(&self) -> Result<Vec<Value>, Failure> {
        let (upstream, _) = self.server.connect()?;
        let client = json!({"name": "docket", "version": env!("CARGO_PKG_VERSION")});
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
        let meta = match upstream.request("initialize", &hello, &Value::Null).await {
            Ok(_) => {
                upstream.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
                json!({})
            }
            Err(_) => json!({
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": client,
            }),
        };
        let tools = upstream.tools(Some(&meta)).await;
        upstream.close();
        tools.map_err(|error| {
            Failure::trouble(format!("the server did not list its tools: {}", error["message"]))
        })
    }
}

fn says_yes() -> std::io::Result<bool> {
    note("Does this tool only read? [y/N]");
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    Ok(matches!(line.trim().to_lowercase().as_str(), "y" | "yes"))
}
