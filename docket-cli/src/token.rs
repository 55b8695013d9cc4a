//! `docket token`.

use std::time::Duration;

use docket_runtime::channel::{Scope, Server, Token, Tokens};
use docket_runtime::{Home, parse_duration};
use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::input;
use crate::output::{Output, count, note, plain};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token, and print it this once
    Create {
        /// The agent's or the person's name, as the log and policies will know it
        name: String,
        /// agent gates its own calls; approver answers; viewer only looks
        #[arg(long, value_parser = ["agent", "approver", "viewer"])]
        scope: String,
        /// An agent's role
        #[arg(long, default_value = "default")]
        role: String,
        /// Fix an agent's workspace, so that its calls cannot name another
        #[arg(long, value_name = "FOLDER")]
        workspace: Option<std::path::PathBuf>,
        /// Fix a worker's family, so that its claims cannot name another
        #[arg(long, value_name = "NAME")]
        family: Option<String>,
        /// How long it works, such as 30d [default: until it is revoked]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        expires: Option<Duration>,
    },
    /// List the tokens and browser sessions that work
    List,
    /// End all of a name's tokens and browser sessions, at once
    Revoke { name: String },
    /// Print a link that signs one browser in to the web pages, once
    Link {
        /// The person. They get the scope of their tokens; a name that never had one is an approver [default: you]
        name: Option<String>,
        /// The address at which the browser reaches `docket serve` [default: where it listens now]
        #[arg(long)]
        url: Option<String>,
    },
}

impl Command {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let runtime = input::runtime(home)?;
        let (tokens, person) = (Tokens::of(&runtime), runtime.config().approvers.at_terminal());
        match self {
            Self::Create { name, scope, role, workspace, family, expires } => {
                let scope: Scope = serde_json::from_value(scope.into()).map_err(Failure::trouble)?;
                let mut token = Token::new(&name, scope);
                (token.role, token.family) = (role, family);
                token.workspace = workspace
                    .map(std::path::absolute)
                    .transpose()?
                    .map(|folder| folder.display().to_string());
                token.expires_at = expires.map(|lifetime| jiff::Timestamp::now() + lifetime);
                let secret = tokens.create(token, &person).await?;
                output.result(&json!({"name": name, "scope": scope, "token": secret}), || &secret);
                note("Keep it now: only its hash is stored.");
            }
            Self::List => {
                for token in tokens.list()? {
                    let role = if token.scope == Scope::Agent {
                        format!("  as {}", token.role)
                    } else {
                        String::new()
                    };
                    let until = token.expires_at.map(|end| format!("  until {end:.0}")).unwrap_or_default();
                    output.result(&token, || {
                        format!("{:20}  {:8}{}{until}", plain(&token.name), plain(token.scope), plain(role))
                    });
                }
            }
            Self::Revoke { name } => match tokens.revoke(&name, &person).await? {
                0 => return Err(Failure::no("no token has that name; `docket token list` shows them")),
                ended => output.result(&json!({"name": name, "revoked": ended}), || {
                    format!("Revoked {}.", count(ended, "token", "tokens"))
                }),
            },
            Self::Link { name, url } => {
                let name = name.unwrap_or(person);
                let known =
                    url.or_else(|| Server::address_in(home).map(|address| format!("http://{address}")));
                let url = known.clone().unwrap_or_else(|| format!("http://{}", crate::serve::USUAL_ADDRESS));
                let link = format!("{}/#{}", url.trim_end_matches('/'), tokens.sign_in_code(&name).await?);
                let scope = tokens.scope_of(&name)?;
                output.result(&json!({"sign_in": link, "name": name, "scope": scope}), || &link);
                note(format_args!("It signs {name} in with the scope {scope}."));
                if known.is_none() {
                    note(
                        "No server is running on this home. Start one with `docket serve`, or give its address with --url.",
                    );
                }
            }
        }
        Ok(Exit::Done)
    }
}
