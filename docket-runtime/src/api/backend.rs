//! Where a front end's calls and answers go, so that it is written once for a local store and a remote one.

use std::time::Duration;

use super::texts::{TextHook, not_for_agents};
use super::wire::{CallRequest, ToolDescription};
use super::{Client, Failed};
use crate::approval::{Answer, Answered, LastingAnswer, Request};
use crate::base::error::{Error, Result};
use crate::base::home::Home;
use crate::base::settings::Limits;
use crate::board::{Actor, Digest, Fleet, History, Listing, Reply, Signal, Task, TaskId, Verb};
use crate::checkpoint::{Acted, Caller, Checkpoint, Clearance, Outcome, Screened, Timing, ToolResult};
use crate::exec::tool::{DescribedCall, ToolCall};

const RUNS_NO_TOOLS: &str =
    "this runs tools under this home's policies, not a server's; unset DOCKET_SERVER to do that";

/// A checkpoint with its board and its requests, in this process or behind an HTTP address.
#[derive(Clone)]
pub enum Backend {
    /// This home's store.
    Local(Checkpoint),
    /// A `docket serve`.
    Server(Client),
    /// The endpoint of the `docket work` that started this process. It fixes who the caller is, and runs the built-in tools.
    Worker(Client),
}

impl Backend {
    /// The worker's endpoint, if `docket work` has started this process. It goes before whatever else the environment names.
    pub fn of_worker() -> Option<Result<Self>> {
        let url = std::env::var("DOCKET_DOOR").ok().filter(|url| !url.is_empty())?;
        Some(Client::new(&url, &std::env::var("DOCKET_LEASE").unwrap_or_default()).map(Self::Worker))
    }

    /// The worker's endpoint if there is one; or else `server`, with the token in `DOCKET_TOKEN`; or else what `open` gives.
    pub fn choose(server: Option<&str>, open: impl FnOnce() -> Result<Checkpoint>) -> Result<Self> {
        if let Some(worker) = Self::of_worker() {
            return worker;
        }
        let Some(url) = server.filter(|url| !url.is_empty()) else { return open().map(Self::Local) };
        let missing = |_| {
            Error::Setup(
                "set DOCKET_TOKEN to a token for the server; `docket token create` there makes one".into(),
            )
        };
        Client::new(url, &std::env::var("DOCKET_TOKEN").map_err(missing)?).map(Self::Server)
    }

    /// For a front end that gates calls. If a server decides on them, their snapshots are kept in this home.
    pub fn keeping_snapshots(self, home: &Home) -> Result<Self> {
        match self {
            Self::Server(client) => client.keeping_snapshots(home).map(Self::Server),
            Self::Local(_) | Self::Worker(_) => Ok(self),
        }
    }

    /// Like [`Self::choose`], for a front end that runs tools. It must not seem to be under a server's policies.
    pub fn for_running_tools(open: impl FnOnce() -> Result<Checkpoint>) -> Result<Self> {
        Self::of_worker().unwrap_or_else(|| Self::refuse_server().and_then(|()| open()).map(Self::Local))
    }

    /// Fails if `DOCKET_SERVER` names a server.
    pub fn refuse_server() -> Result<()> {
        let is_local = std::env::var_os("DOCKET_SERVER").is_none_or(|url| url.is_empty());
        if is_local { Ok(()) } else { Err(Error::Setup(RUNS_NO_TOOLS.into())) }
    }

    /// The bounds on size and time. A server's are not known, so they are the defaults.
    pub fn limits(&self) -> Limits {
        if let Self::Local(checkpoint) = self { checkpoint.config().limits } else { Limits::default() }
    }

    /// Like [`Checkpoint::gate`].
    pub async fn gate(&self, caller: &Caller, call: DescribedCall) -> Result<Clearance, Failed> {
        match self {
            Self::Local(checkpoint) => {
                checkpoint.gate(caller, &call.tool, call.arguments).await.map_err(Failed::Refused)
            }
            Self::Server(client) => client.gate(caller, call).await,
            Self::Worker(client) => client.decide(caller, CallRequest::of_call(caller, call)).await,
        }
    }

    /// Like [`Checkpoint::reserve`].
    pub async fn reserve(&self, caller: &Caller, call: ToolCall) -> Result<Clearance, Failed> {
        match self {
            Self::Local(checkpoint) => checkpoint.reserve(caller, call).await.map_err(Failed::Refused),
            Self::Server(_) => Err(Failed::Trouble(RUNS_NO_TOOLS.into())),
            Self::Worker(client) => {
                client.decide(caller, CallRequest { reserve: true, ..by_name(caller, call) }).await
            }
        }
    }

    /// Like [`Checkpoint::dispatch_tool`].
    pub async fn dispatch_tool(&self, caller: &Caller, call: ToolCall) -> Result<ToolResult, Failed> {
        match self {
            Self::Local(checkpoint) => Ok(checkpoint.dispatch_tool(caller, call).await),
            Self::Server(_) => Err(Failed::Trouble(RUNS_NO_TOOLS.into())),
            Self::Worker(client) => client.send_call(&["tools", "run"], caller, &by_name(caller, call)).await,
        }
    }

    /// Records how a gated call ended, and gives what the model may read. With a `caller`, `call` may be its reference.
    pub async fn report(
        &self,
        caller: Option<&Caller>,
        call: &str,
        outcome: Outcome,
    ) -> Result<ToolResult, Failed> {
        match self {
            Self::Local(checkpoint) => Ok(checkpoint.report_outcome(caller, call, outcome).await?),
            Self::Server(client) | Self::Worker(client) => client.report_outcome(caller, call, outcome).await,
        }
    }

    /// Like [`TextHook::screen`].
    pub async fn screen(&self, caller: &Caller, hook: TextHook, text: &str) -> Result<Screened, Failed> {
        match self {
            Self::Local(checkpoint) => hook.screen(checkpoint, caller, text).await.map_err(Failed::Refused),
            Self::Server(client) => client.screen(caller, hook, text).await,
            Self::Worker(_) => Err(Failed::Refused(not_for_agents())),
        }
    }

    /// Passes on a prompt that goes to the model whatever docket says. A worker's agent has no user.
    #[cfg(feature = "hosts")]
    pub(crate) async fn note_user_message(&self, caller: &Caller, message: &str) -> Result<(), Failed> {
        match self {
            Self::Local(checkpoint) => Ok(checkpoint.note_user_message(caller, message).await?),
            Self::Server(client) => client.screen(caller, TextHook::Input, message).await.map(drop),
            Self::Worker(_) => Ok(()),
        }
    }

    /// The person who answers requests through this backend: the OS user, or the token's holder.
    pub async fn person(&self) -> Result<String, Failed> {
        match self {
            Self::Local(checkpoint) => Ok(checkpoint.config().approvers.at_terminal()),
            Self::Server(client) | Self::Worker(client) => client.name().await,
        }
    }

    /// The same person, as an actor on the board. A server goes by the token instead.
    pub fn at_terminal(&self) -> Actor {
        Actor::Person(match self {
            Self::Local(checkpoint) => checkpoint.config().approvers.at_terminal(),
            _ => crate::base::platform::os_user(),
        })
    }

    /// The requests that wait for a person.
    pub async fn pending(&self) -> Result<Vec<Request>, Failed> {
        match self {
            Self::Local(checkpoint) => Ok(checkpoint.approvals().pending().await?),
            Self::Server(client) | Self::Worker(client) => client.pending().await,
        }
    }

    /// One request, in any state, by any unique start of its token.
    pub async fn request(&self, token: &str) -> Result<Request, Failed> {
        match self {
            Self::Local(checkpoint) => Ok(checkpoint.approvals().get_async(token).await??),
            Self::Server(client) | Self::Worker(client) => client.request_named(token).await,
        }
    }

    /// Answers a request.
    pub async fn answer(&self, token: &str, answer: Answer) -> Result<Answered, Failed> {
        match self {
            Self::Local(checkpoint) => Ok(checkpoint.approvals().answer(token, answer).await??),
            Self::Server(client) | Self::Worker(client) => client.answer(token, &answer).await,
        }
    }

    /// The answers for runs and projects that are in force.
    pub async fn lasting_answers(&self) -> Result<Vec<LastingAnswer>, Failed> {
        match self {
            Self::Local(checkpoint) => Ok(checkpoint.approvals().lasting().await?),
            Self::Server(client) | Self::Worker(client) => client.lasting_answers().await,
        }
    }

    /// Takes one of them back.
    pub async fn revoke_answer(&self, id: &str) -> Result<LastingAnswer, Failed> {
        match self {
            Self::Local(checkpoint) => Ok(checkpoint.approvals().revoke(id, &self.person().await?).await??),
            Self::Server(client) | Self::Worker(client) => client.revoke_answer(id).await,
        }
    }

    /// Like [`Checkpoint::act_for_agent`]. A worker's endpoint chooses the timing itself, and gives only its reply.
    pub async fn act_for_agent(&self, caller: &Caller, verb: Verb, timing: Timing) -> Result<Acted, Failed> {
        match self {
            Self::Local(checkpoint) => Ok(checkpoint.act_for_agent(caller, verb, timing).await?),
            Self::Server(client) => client.act_for_agent(caller, verb, timing).await,
            Self::Worker(client) => Ok(Acted { reply: client.act_within(&verb, None).await?, allowed: None }),
        }
    }

    /// Like [`Checkpoint::act`].
    pub async fn act(&self, actor: &Actor, verb: Verb) -> Result<Reply, Failed> {
        match self {
            Self::Local(checkpoint) => Ok(checkpoint.act(actor, &Caller::new(actor.name()), verb).await?),
            Self::Server(client) => client.act(&verb).await,
            Self::Worker(client) => client.act_within(&verb, None).await,
        }
    }

    /// One page of tasks.
    pub async fn tasks(&self, listing: &Listing) -> Result<Vec<Task>, Failed> {
        match self {
            Self::Local(checkpoint) => Ok(checkpoint.board().tasks(listing).await?),
            Self::Server(client) | Self::Worker(client) => client.tasks(listing).await,
        }
    }

    /// One task with its timeline, if there is such a task.
    pub async fn task(&self, id: TaskId) -> Result<Option<History>, Failed> {
        match self {
            Self::Local(checkpoint) => Ok(checkpoint.board().task(id).await?),
            Self::Server(client) | Self::Worker(client) => match client.task(id).await {
                Err(Failed::NotFound(_)) => Ok(None),
                found => found.map(Some),
            },
        }
    }

    /// The whole swarm.
    pub async fn fleet(&self) -> Result<Fleet, Failed> {
        match self {
            Self::Local(checkpoint) => Ok(checkpoint.board().fleet().await?),
            Self::Server(client) | Self::Worker(client) => client.fleet().await,
        }
    }

    /// What has happened on the board since this time.
    pub async fn digest(&self, since: jiff::Timestamp) -> Result<Digest, Failed> {
        match self {
            Self::Local(checkpoint) => Ok(checkpoint.board().digest(since).await?),
            Self::Server(client) | Self::Worker(client) => client.digest(since).await,
        }
    }

    /// One signal, open or closed.
    pub async fn signal(&self, id: &str) -> Result<Signal, Failed> {
        match self {
            Self::Local(checkpoint) => {
                checkpoint.board().signal(id).await?.ok_or(Failed::NotFound("there is no such signal".into()))
            }
            Self::Server(client) | Self::Worker(client) => client.signal(id).await,
        }
    }

    /// The open signals.
    pub async fn signals(&self) -> Result<Vec<Signal>, Failed> {
        match self {
            Self::Local(checkpoint) => Ok(checkpoint.board().signals_async().await?),
            Self::Server(client) | Self::Worker(client) => client.signals().await,
        }
    }

    /// Ends when another claim may be worth making.
    pub async fn wait_for_work(&self) {
        if !matches!(self, Self::Local(checkpoint) if checkpoint.board().wait_for_work().await.is_ok()) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

fn by_name(caller: &Caller, call: ToolCall) -> CallRequest {
    CallRequest::new(caller, ToolDescription::Name(call.name), false, call.arguments)
}
