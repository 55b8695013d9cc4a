//! The bodies that both the server and the client use, other than the gate's, which are in [`wire`](super::wire).

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::approval::{Changes, LastingAnswer, Request};
use crate::board::{Signal, Task};

/// The requests that wait for a person, oldest first.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct PendingRequests {
    pub(crate) pending: Vec<Request>,
}

/// The answers for runs and projects that are in force, oldest first.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct LastingAnswers {
    pub(crate) answers: Vec<LastingAnswer>,
}

/// One page of tasks, oldest first.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct TaskPage {
    pub(crate) tasks: Vec<Task>,
}

/// The signals that nobody has answered.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct OpenSignals {
    pub(crate) signals: Vec<Signal>,
}

/// A person's answer to a request. The token says who they are.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct AnswerBody {
    pub(crate) action: AnswerAction,
    /// Why. The reason for a denial reaches the model.
    pub(crate) reason: Option<String>,
    /// With a grant: new values for some arguments, by name.
    pub(crate) changes: Option<Changes>,
    /// With a grant: how long it lasts. For `run` and `project`, the request's `offer` is saved.
    #[serde(rename = "for", skip_serializing_if = "Option::is_none")]
    pub(crate) lasts: Option<AnswerSpan>,
    /// For `run` and `project`: the `id` of the offer that the person was shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) offer: Option<String>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub(crate) unknown_fields: serde_json::Map<String, serde_json::Value>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AnswerAction {
    Grant,
    Deny,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AnswerSpan {
    Once,
    Run,
    Project,
}
