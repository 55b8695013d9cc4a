//! Screening a user's message or a model's reply from another process.
//!
//! An input counts as the run's message from its user, which vouches for the values in it. So only an app may
//! send one: a worker's endpoint and MCP do not offer this, and whoever holds a lease is refused.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::wire::Mode;
use crate::base::ids::LeaseToken;
use crate::checkpoint::{Caller, Checkpoint, Refusal, RefusalKind, Screened};
use crate::rules::redact::Redactor;

/// Which way a text goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TextHook {
    /// A user's message, on its way to the model. `input` means the same.
    #[serde(rename = "pre_input", alias = "input")]
    Input,
    /// The model's reply, on its way to the user. `output` means the same.
    #[serde(rename = "pre_output", alias = "output")]
    Output,
}

impl TextHook {
    /// Like [`Checkpoint::screen_input`] and [`Checkpoint::screen_output`], for a front end that an agent could reach too.
    pub async fn screen(
        self,
        checkpoint: &Checkpoint,
        caller: &Caller,
        text: &str,
    ) -> Result<Screened, Refusal> {
        match self {
            _ if caller.lease.is_some() => Err(not_for_agents()),
            Self::Input => checkpoint.screen_input(caller, text).await,
            Self::Output => checkpoint.screen_output(caller, text).await,
        }
    }
}

pub(super) fn not_for_agents() -> Refusal {
    let why = "only an app screens texts, since an input counts as its user's words; an agent under a lease may not";
    Refusal::new(RefusalKind::GateDenied, Redactor::default().text(why))
}

/// The body of `POST /texts`. The token names the agent and its role, so fields for those are passed over.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TextRequest {
    /// Whose rules apply.
    pub hook: TextHook,
    /// The message or the reply.
    pub text: String,
    /// The run that it belongs to, such as a conversation.
    pub run: Option<String>,
    /// Facts from the app, as with a call.
    #[schemars(with = "Option<serde_json::Map<String, Value>>")]
    pub context: Option<Box<RawValue>>,
    /// What to do if the text needs a person.
    #[serde(default)]
    pub mode: Mode,
    /// How long a request stays open, such as `30s`.
    pub timeout: Option<String>,
    /// With the mode `wait`: park the text if there is no answer after this long.
    pub park_after: Option<String>,
    /// The agent's workspace, unless its token fixes one.
    pub workspace: Option<String>,
    /// Read only so that it can be refused.
    #[schemars(skip)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) lease: Option<LeaseToken>,
}
