//! Options that several commands share.

use std::path::PathBuf;

use std::time::Duration;

use docket_runtime::api::Backend;
use docket_runtime::board::Budget;
use docket_runtime::{ApprovalMode, Caller, Home, parse_duration, workspace_for};
use jiff::Timestamp;

#[derive(clap::Args)]
#[command(next_help_heading = "Caller")]
pub struct CallerOptions {
    /// The caller's name in the log
    #[arg(long, value_name = "NAME", default_value = "agent")]
    pub agent: String,
    /// The caller's role, which policies' applies_to is matched against
    #[arg(long, default_value = "default")]
    pub role: String,
    /// The caller's working folder [default: the current repository or folder]
    #[arg(long, value_name = "FOLDER")]
    workspace: Option<PathBuf>,
    /// The run that the call belongs to, for rules with an "after" [default: the agent's last day]
    #[arg(long, value_name = "ID")]
    pub run: Option<String>,
    /// Facts from the app that rules read as `context`, such as '{"customer": "c-17"}'
    #[arg(long, value_name = "JSON")]
    context: Option<String>,
    /// The lease that the call belongs to; it names the agent and the role
    #[arg(long, env = "DOCKET_LEASE", hide_env_values = true)]
    pub lease: Option<String>,
}

impl CallerOptions {
    pub fn caller(self) -> Caller {
        let caller = self.run.into_iter().fold(Caller::new(self.agent).role(self.role), Caller::run);
        let caller = self.context.into_iter().fold(caller, Caller::context);
        let caller = self.lease.into_iter().filter(|lease| !lease.is_empty()).fold(caller, Caller::lease);
        match (self.workspace, std::env::current_dir()) {
            (Some(workspace), _) => caller.workspace(workspace),
            (None, Ok(here)) => caller.workspace(workspace_for(&here)).folder(here),
            (None, Err(_)) => caller,
        }
    }
}

/// How a request for approval is handled.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Approval")]
pub struct ApprovalOptions {
    /// How long a request stays open, such as 30s or 15m [default: 120s, or 12h if parked]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Do not wait: leave the request open, and run this again later to pick up the answer
    #[arg(long)]
    park: bool,
    /// Nobody is there to ask: refuse what needs a person
    #[arg(long, conflicts_with = "park")]
    unattended: bool,
}

impl ApprovalOptions {
    pub fn apply(&self, caller: Caller) -> Caller {
        let caller = match (self.park, self.unattended) {
            (true, _) => caller.approval(ApprovalMode::Park),
            (_, true) => caller.approval(ApprovalMode::Refuse),
            _ => caller,
        };
        self.timeout.into_iter().fold(caller, Caller::timeout)
    }
}

#[derive(clap::Args, Default)]
pub struct ServerOption {
    /// Talk to this `docket serve` in place of the store, with the token in DOCKET_TOKEN
    #[arg(long, value_name = "URL", env = "DOCKET_SERVER", hide_env_values = true, global = true)]
    pub server: Option<String>,
}

impl ServerOption {
    pub fn open(&self, home: &Home) -> docket_runtime::Result<Backend> {
        Backend::choose(self.server.as_deref(), || crate::input::runtime(home).map(Into::into))
    }
}

/// An amount, or the word `none`.
#[derive(Clone, Copy)]
pub struct BudgetOrNone(pub Option<Budget>);

impl std::str::FromStr for BudgetOrNone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("none") {
            Ok(Self(None))
        } else {
            text.parse().map(Some).map(Self)
        }
    }
}

pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    docket_runtime::board::parse_time(text, Timestamp::now())
}
