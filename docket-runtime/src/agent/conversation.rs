//! A conversation, in a form that can be stored and that any API can be sent.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Original, Usage};

/// All that has been said, and any turn that is parked. Store it with serde. It is not masked.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Conversation {
    pub(super) id: String,
    /// A random word that is put in the model's instructions. A reply that holds it has leaked them.
    pub(super) canary: String,
    pub(super) turns: u32,
    pub(super) messages: Vec<Message>,
    /// Each is at the place of its message.
    #[serde(default)]
    pub(super) originals: Vec<Option<Original>>,
    pub(super) progress: Progress,
}

/// What the latest turn has used.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) is_parked: bool,
    pub(super) model_calls: u32,
    pub(super) tool_calls: usize,
    pub(super) time: Duration,
    pub(super) usage: Usage,
    pub(super) is_usage_unknown: bool,
    /// As reported, or else estimated.
    pub(super) tokens: u64,
    pub(super) refusals: u32,
    pub(super) idle_rounds: u32,
    /// Digests of each call with its result.
    pub(super) seen: BTreeSet<String>,
}

/// One side's part.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    /// The user's.
    User {
        /// As the `pre_input` rules left it.
        text: String,
    },
    /// The model's.
    Assistant {
        /// What the model said. If the reply also has calls, no rule has checked this text, so do not
        /// show it.
        text: String,
        /// Its calls, with their results.
        calls: Vec<Call>,
    },
}

/// A call that the model made.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Call {
    /// The provider's id for it.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// JSON, or the text that the model wrote.
    pub arguments: Value,
    /// What the model is told.
    pub told: Told,
    /// It is known not to have run, so a resumed turn presents it.
    pub(super) is_due: bool,
}

/// A call's result, as the model reads it.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Told {
    /// The result, error or refusal.
    pub text: String,
    /// Whether it is not a result.
    pub is_error: bool,
}

impl Told {
    pub(super) fn error(text: &str) -> Self {
        Self { text: text.into(), is_error: true }
    }
}

impl Call {
    /// For a [`Model`](super::Model) of your own.
    pub fn new(call: crate::exec::tool::ToolCall) -> Self {
        let told = Told::error("REFUSED [run_cancelled]: the turn ended before this call ran");
        Self { id: call.id, name: call.name, arguments: call.arguments.into_value(), told, is_due: true }
    }

    /// The arguments as an object. APIs reject a history that holds anything else.
    pub(super) fn input(&self) -> Value {
        let parsed = self
            .arguments
            .as_str()
            .map_or(Some(self.arguments.clone()), |text| serde_json::from_str(text).ok());
        parsed.filter(Value::is_object).unwrap_or_else(|| serde_json::json!({}))
    }

    /// The same as text: as the model wrote it, if that is an object.
    pub(super) fn input_text(&self) -> String {
        let is_object =
            |text: &&str| serde_json::from_str::<Value>(text).is_ok_and(|value| value.is_object());
        self.arguments.as_str().filter(is_object).map_or_else(|| self.input().to_string(), str::to_owned)
    }
}

impl Conversation {
    /// Goes on from earlier questions and their answers, oldest first, for an app that keeps its own
    /// history. No rule sees them here, so screen any that a client has sent you.
    pub fn from_exchanges(exchanges: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut conversation = Self::default();
        for (question, answer) in exchanges {
            conversation.messages.push(Message::User { text: question });
            conversation.add_reply(answer, Vec::new(), None);
            conversation.turns += 1;
        }
        conversation
    }

    pub(super) fn add_reply(&mut self, text: String, calls: Vec<Call>, original: Option<Original>) {
        self.originals.resize(self.messages.len(), None);
        self.originals.push(original);
        self.messages.push(Message::Assistant { text, calls });
    }

    /// What has been said.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// Whether its latest turn waits to be resumed.
    pub fn is_parked(&self) -> bool {
        self.progress.is_parked
    }
}
