//! The agent loop: a model, the checkpoint and the tools, with guards around the model.
//!
//! [`Runtime::run_agent_turn`](crate::Runtime::run_agent_turn) is the place to start. A chat that anyone can
//! reach puts [`Visitors`] before it, and one that answers from documents uses [`Passages`].

mod anthropic;
mod conversation;
mod endpoint;
mod guards;
mod model;
mod openai;
mod original;
mod passages;
mod round;
mod turn;
mod visitors;

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

pub use anthropic::Anthropic;
pub use conversation::{Call, Conversation, Message, Told};
pub use model::{Completion, Model, Prompt, Reply, Usage};
pub use openai::{OpenAi, OpenAiApi};
pub use original::Original;
pub use passages::{Citation, Passage, Passages, Unsupported};
pub use visitors::{Guard, TurnedAway, Turnstile, Visit, Visitor, VisitorLimits, Visitors};

use crate::base::settings::ModelSettings;
use crate::rules::redact::Redacted;

/// A model with its instructions. Its limits are the runtime's [`TurnLimits`](crate::TurnLimits).
#[derive(Clone)]
pub struct Agent {
    model: Arc<dyn Model>,
    instructions: String,
    fallback: String,
    settings: Option<ModelSettings>,
    on_event: Arc<dyn Fn(Event) + Send + Sync>,
}

impl Agent {
    /// `instructions` is the system prompt.
    pub fn new(model: Arc<dyn Model>, instructions: impl Into<String>) -> Self {
        let fallback = "Sorry, I cannot answer that.".into();
        Self {
            model,
            instructions: instructions.into(),
            fallback,
            settings: None,
            on_event: Arc::new(|_| {}),
        }
    }

    /// Sets the fixed message that the user gets when there is no reply that may be shown.
    #[must_use]
    pub fn fallback(mut self, message: impl Into<String>) -> Self {
        self.fallback = message.into();
        self
    }

    /// Uses these settings in place of the runtime's `[model]` table.
    #[must_use]
    pub fn settings(mut self, settings: ModelSettings) -> Self {
        self.settings = Some(settings);
        self
    }

    /// Tells `notify` how a turn goes.
    #[must_use]
    pub fn on_event(mut self, notify: impl Fn(Event) + Send + Sync + 'static) -> Self {
        self.on_event = Arc::new(notify);
        self
    }
}

/// A step of a turn. None holds the model's words, which nobody sees unchecked.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The model is being asked.
    Asking {
        /// From 1.
        round: u32,
    },
    /// A call goes to the checkpoint.
    Calling {
        /// The tool's name.
        tool: Redacted,
    },
    /// It has ended.
    Called {
        /// The tool's name.
        tool: Redacted,
        /// Why it did not run, if it did not.
        refusal: Option<crate::checkpoint::Refusal>,
    },
}

/// Why a turn ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// The model replied, and its reply passed.
    Answered,
    /// A call waits for a person. Store the conversation, and resume it later.
    Parked,
    /// The user's message is too long.
    InputSize,
    /// The conversation has had all its turns.
    TurnLimit,
    /// The agent starts turns too fast.
    RateLimit,
    /// The agent has used the day's tokens.
    DailyBudget,
    /// The user's message did not pass the `pre_input` rules.
    InputRefused,
    /// The reply did not pass, or was cut off.
    ReplyRefused,
    /// Too many calls to the model.
    ModelCallLimit,
    /// Too many calls to tools.
    ToolCallLimit,
    /// It took too long.
    TimeLimit,
    /// It used too many tokens.
    TokenLimit,
    /// Too many calls in a row were refused.
    RepeatedRefusals,
    /// The model only repeats itself.
    NoProgress,
    /// The model's API failed, also when it was tried again.
    ModelFailed,
    /// docket could not work, or there was no turn to resume.
    Failed,
}

/// How a turn ended.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Turn {
    /// Why.
    pub stop: Stop,
    /// For the user: the checked reply, or else the agent's fixed message.
    pub text: String,
    /// For the app: the cause of any other stop than `Answered`, and what to do about it.
    pub reason: Redacted,
    /// `None` if any call to the model did not report its own.
    pub usage: Option<Usage>,
    /// The endpoint's own citations for the reply.
    pub citations: Vec<Value>,
}

/// An end without a reply.
struct Halt(Stop, String);

impl Halt {
    fn limit(stop: Stop, what: &str, setting: &str) -> Self {
        Self(stop, format!("{what}; the limit is `{setting}` under [turn] in config.toml"))
    }
}

impl From<crate::base::error::Error> for Halt {
    fn from(error: crate::base::error::Error) -> Self {
        Self(Stop::Failed, error.to_string())
    }
}
