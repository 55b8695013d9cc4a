//! Where a command's calls and answers go: this home's store, a `docket serve`, or the `docket work` that started it.

use docket_runtime::board::{Actor, Fleet, History, Listing, Reply, Signal, Task, TaskId, Verb};
use docket_runtime::channel::{Client, Failed};
use docket_runtime::{
    Answer, Answered, CallError, Caller, Clearance, Home, Limits, Refusal, Request, Runtime, Sample,
    Unreported, os_user,
};
use serde_json::Value;

use crate::failure::Failure;
use crate::input;

#[derive(clap::Args, Default)]
pub struct ServerOption {
    /// Talk to this `docket serve` in place of the store, with the token in DOCKET_TOKEN
    #[arg(long, value_name = "URL", env = "DOCKET_SERVER", hide_env_values = true, global = true)]
    pub server: Option<String>,
}

/// A screened result or error, unless it is withheld.
pub type Reported = Result<Result<Value, String>, Refusal>;

pub enum Desk {
    Local(Runtime),
    Remote(Client),
    Door(Client),
}

pub const NOT_OF_THIS_RUN: &str = "no call of this run has that id";

impl ServerOption {
    pub fn open(&self, home: &Home) -> docket_runtime::Result<Desk> {
        if let Some(door) = Desk::door() {
            return door;
        }
        let Some(url) = self.server.as_ref().filter(|url| !url.is_empty()) else {
            return input::runtime(home).map(Desk::Local);
        };
        let missing = |_| {
            docket_runtime::Error::Setup(
                "set DOCKET_TOKEN to a token for the server; `docket token create` there makes one".into(),
            )
        };
        Client::new(url, &std::env::var("DOCKET_TOKEN").map_err(missing)?).map(Desk::Remote)
    }
}

impl From<Failed> for Failure {
    fn from(failed: Failed) -> Self {
        if matches!(failed, Failed::Trouble(_)) { Self::trouble(failed) } else { Self::no(failed) }
    }
}

/// Tells a refusal, which is an answer, from a failure to get one.
pub fn answer_of<T>(result: Result<T, Failed>) -> Result<Result<T, Refusal>, Failure> {
    match result {
        Err(Failed::Refused(refusal)) => Ok(Err(refusal)),
        other => Ok(Ok(other?)),
    }
}

impl Desk {
    /// For a process that `docket work` has started, whatever else its environment says.
    pub fn door() -> Option<docket_runtime::Result<Self>> {
        let url = std::env::var("DOCKET_DOOR").ok().filter(|url| !url.is_empty())?;
        Some(Client::new(&url, &std::env::var("DOCKET_LEASE").unwrap_or_default()).map(Self::Door))
    }

    pub fn limits(&self) -> Limits {
        if let Self::Local(runtime) = self { runtime.config().limits } else { Limits::default() }
    }

    /// The person who answers through this desk.
    pub async fn person(&self) -> Result<String, Failure> {
        match self {
            Self::Local(runtime) => Ok(runtime.config().approvers.at_terminal()),
            Self::Remote(client) | Self::Door(client) => Ok(client.name().await?),
        }
    }

    pub async fn gate(&self, caller: &Caller, call: Sample) -> Result<Result<Clearance, Refusal>, Failure> {
        match self {
            Self::Local(runtime) => Ok(runtime.gate(caller, &call.tool, call.arguments).await),
            Self::Remote(client) | Self::Door(client) => answer_of(client.gate(caller, call).await),
        }
    }

    /// Records how a gated call ended.
    pub async fn report(&self, call: &str, result: Result<Value, String>) -> Result<Reported, Failure> {
        let runtime = match self {
            Self::Local(runtime) => runtime,
            Self::Remote(client) | Self::Door(client) => return answer_of(client.report(call, result).await),
        };
        let screened = runtime.report(call, result).await.map_err(|unreported| match unreported {
            Unreported::Failed(error) => error.into(),
            other => Failure::no(other),
        })?;
        screened.warnings.iter().for_each(|warning| crate::output::note(format_args!("warning: {warning}")));
        Ok(match screened.output {
            Ok(result) => Ok(Ok(result)),
            Err(CallError::Failed(error)) => Ok(Err(error)),
            Err(CallError::Refused(refusal) | CallError::Withheld(refusal)) => Err(refusal),
        })
    }

    /// The same, by the caller's own name for the call. `None` if no call of that name awaits its outcome.
    pub async fn report_by_reference(
        &self,
        agent: &str,
        reference: &str,
        result: Result<Value, String>,
    ) -> Result<Option<Reported>, Failure> {
        match self {
            Self::Local(runtime) => match runtime.call_with_reference(agent, reference)? {
                // A command that ran in docket's sandbox has recorded its own outcome.
                Some(call) if !matches!(runtime.agent_of(&call), Err(Unreported::NotFound)) => {
                    self.report(&call, result).await.map(Some)
                }
                _ => Ok(None),
            },
            // The server looks it up, and has no sandbox that could have reported already.
            Self::Remote(_) => self.report(reference, result).await.map(Some),
            Self::Door(_) => match self.report(reference, result).await {
                Err(failure) if failure.message == NOT_OF_THIS_RUN => Ok(None),
                reported => reported.map(Some),
            },
        }
    }

    pub async fn pending(&self) -> Result<Vec<Request>, Failure> {
        match self {
            Self::Local(runtime) => Ok(runtime.approvals().pending().await?),
            Self::Remote(client) | Self::Door(client) => Ok(client.pending().await?),
        }
    }

    pub async fn request(&self, token: &str) -> Result<Request, Failure> {
        match self {
            Self::Local(runtime) => runtime.approvals().get(token)?.map_err(Failure::no),
            Self::Remote(client) | Self::Door(client) => Ok(client.request_named(token).await?),
        }
    }

    pub async fn answer(&self, token: &str, answer: Answer) -> Result<Answered, Failure> {
        match self {
            Self::Local(runtime) => runtime.approvals().answer(token, answer).await?.map_err(Failure::no),
            Self::Remote(client) | Self::Door(client) => Ok(client.answer(token, &answer).await?),
        }
    }

    pub async fn allow_always(&self, token: &str) -> Result<(Answered, std::path::PathBuf), Failure> {
        match self {
            Self::Local(runtime) => {
                runtime.approvals().allow_always(token, &self.person().await?).await?.map_err(Failure::no)
            }
            Self::Remote(_) | Self::Door(_) => Err(Failure::no(
                "a token cannot change the server's policies; save the rule on the server itself",
            )),
        }
    }

    /// With a server, the token decides.
    pub fn at_terminal(&self) -> Actor {
        Actor::Person(if let Self::Local(runtime) = self {
            runtime.config().approvers.at_terminal()
        } else {
            os_user()
        })
    }

    pub async fn act(&self, actor: &Actor, verb: Verb) -> Result<Reply, Failure> {
        match self {
            Self::Local(runtime) => Ok(runtime.board().act(actor, verb).await?),
            Self::Remote(client) | Self::Door(client) => Ok(client.act(&verb).await?),
        }
    }

    pub async fn tasks(&self, listing: &Listing) -> Result<Vec<Task>, Failure> {
        match self {
            Self::Local(runtime) => Ok(runtime.board().tasks(listing).await?),
            Self::Remote(client) | Self::Door(client) => Ok(client.tasks(listing).await?),
        }
    }

    pub async fn task(&self, id: TaskId) -> Result<Option<History>, Failure> {
        match self {
            Self::Local(runtime) => Ok(runtime.board().task(id).await?),
            Self::Remote(client) | Self::Door(client) => match client.task(id).await {
                Err(Failed::Rejected(_)) => Ok(None),
                found => Ok(Some(found?)),
            },
        }
    }

    pub async fn fleet(&self) -> Result<Fleet, Failure> {
        match self {
            Self::Local(runtime) => Ok(runtime.board().fleet().await?),
            Self::Remote(client) | Self::Door(client) => Ok(client.fleet().await?),
        }
    }

    pub async fn signals(&self) -> Result<Vec<Signal>, Failure> {
        match self {
            Self::Local(runtime) => Ok(runtime.board().signals()?),
            Self::Remote(client) | Self::Door(client) => Ok(client.signals().await?),
        }
    }

    /// Ends when another claim may be worth making.
    pub async fn wait_for_work(&self) {
        if !matches!(self, Self::Local(runtime) if runtime.board().wait_for_work().await.is_ok()) {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    }
}
