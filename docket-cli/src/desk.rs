//! Where a command's calls and answers go: this home's store, or a `docket serve`.

use docket_runtime::channel::{Client, Failed};
use docket_runtime::{
    Answer, Answered, CallError, Caller, Clearance, Home, Limits, Refusal, Request, Runtime, Sample,
    Unreported,
};
use serde_json::Value;

use crate::failure::Failure;
use crate::input;

#[derive(clap::Args, Default)]
pub struct ServerOption {
    /// Talk to this `docket serve` in place of the store, with the token in DOCKET_TOKEN
    #[arg(long, value_name = "URL", env = "DOCKET_SERVER", hide_env_values = true)]
    pub server: Option<String>,
}

/// A screened result or error, unless it is withheld.
pub type Reported = Result<Result<Value, String>, Refusal>;

pub enum Desk {
    Local(Runtime),
    Remote(Client),
}

impl ServerOption {
    pub fn open(&self, home: &Home) -> docket_runtime::Result<Desk> {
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

/// For a command that works only on this home, and must not seem to be under a server's policies.
pub fn refuse_server() -> docket_runtime::Result<()> {
    let fault = "this runs tools under this home's policies, not a server's; unset DOCKET_SERVER to do that";
    let is_local = std::env::var_os("DOCKET_SERVER").is_none_or(|url| url.is_empty());
    is_local.then_some(()).ok_or_else(|| docket_runtime::Error::Setup(fault.into()))
}

impl From<Failed> for Failure {
    fn from(failed: Failed) -> Self {
        if matches!(failed, Failed::Trouble(_)) { Self::trouble(failed) } else { Self::no(failed) }
    }
}

/// Tells a refusal, which is an answer, from a failure to get one.
fn answer_of<T>(result: Result<T, Failed>) -> Result<Result<T, Refusal>, Failure> {
    match result {
        Err(Failed::Refused(refusal)) => Ok(Err(refusal)),
        other => Ok(Ok(other?)),
    }
}

impl Desk {
    pub fn limits(&self) -> Limits {
        if let Self::Local(runtime) = self { runtime.config().limits } else { Limits::default() }
    }

    /// The person who answers through this desk.
    pub async fn person(&self) -> Result<String, Failure> {
        match self {
            Self::Local(runtime) => Ok(runtime.config().approvers.at_terminal()),
            Self::Remote(client) => Ok(client.name().await?),
        }
    }

    pub async fn gate(&self, caller: &Caller, call: Sample) -> Result<Result<Clearance, Refusal>, Failure> {
        match self {
            Self::Local(runtime) => Ok(runtime.gate(caller, &call.tool, call.arguments).await),
            Self::Remote(client) => answer_of(client.gate(caller, call).await),
        }
    }

    /// Records how a gated call ended.
    pub async fn report(&self, call: &str, result: Result<Value, String>) -> Result<Reported, Failure> {
        let runtime = match self {
            Self::Local(runtime) => runtime,
            Self::Remote(client) => return answer_of(client.report(call, result).await),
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
                Some(call) => self.report(&call, result).await.map(Some),
                None => Ok(None),
            },
            // The server looks it up, and has no sandbox that could have reported already.
            Self::Remote(_) => self.report(reference, result).await.map(Some),
        }
    }

    pub async fn pending(&self) -> Result<Vec<Request>, Failure> {
        match self {
            Self::Local(runtime) => Ok(runtime.approvals().pending().await?),
            Self::Remote(client) => Ok(client.pending().await?),
        }
    }

    pub async fn request(&self, token: &str) -> Result<Request, Failure> {
        match self {
            Self::Local(runtime) => runtime.approvals().get(token)?.map_err(Failure::no),
            Self::Remote(client) => Ok(client.request_named(token).await?),
        }
    }

    pub async fn answer(&self, token: &str, answer: Answer) -> Result<Answered, Failure> {
        match self {
            Self::Local(runtime) => runtime.approvals().answer(token, answer).await?.map_err(Failure::no),
            Self::Remote(client) => Ok(client.answer(token, &answer).await?),
        }
    }

    pub async fn allow_always(&self, token: &str) -> Result<(Answered, std::path::PathBuf), Failure> {
        match self {
            Self::Local(runtime) => {
                runtime.approvals().allow_always(token, &self.person().await?).await?.map_err(Failure::no)
            }
            Self::Remote(_) => Err(Failure::no(
                "a token cannot change the server's policies; save the rule on the server itself",
            )),
        }
    }
}
