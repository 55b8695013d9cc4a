//! OpenAI's two APIs. Servers and models differ in what they take, so the client follows their objections.

mod chat;
mod embeddings;
mod responses;

use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use super::endpoint::{Endpoint, Failure};
use super::{Completion, Model, Prompt, Reply};
use crate::base::settings::{ModelSettings, Thinking};

/// A model behind an OpenAI-compatible API.
pub struct OpenAi {
    endpoint: Endpoint,
    model: String,
    chosen: Option<OpenAiApi>,
    /// The form of the last request that succeeded.
    known_form: Mutex<Option<Form>>,
}

/// One of OpenAI's APIs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OpenAiApi {
    /// Chat Completions, which most other servers also speak.
    Chat,
    /// Responses, which keeps a model's reasoning from one call of a tool to the next.
    Responses,
}

/// How a request is written for this server and model.
#[derive(Clone, Copy, PartialEq)]
struct Form {
    api: OpenAiApi,
    /// The server has been found to have no Responses API.
    lacks_responses: bool,
    /// Through Chat Completions, the model takes tools only with its reasoning off.
    turns_reasoning_off: bool,
    /// OpenAI's models refuse `max_tokens`, and other servers ignore `max_completion_tokens`.
    limit_name: &'static str,
    /// Gemini refuses a call without a signature, also one that another model made.
    marks_unsigned_calls: bool,
    /// A model that does not reason may refuse to be asked for its reasoning.
    asks_for_reasoning: bool,
}

impl OpenAi {
    /// `base` is such as `https://api.openai.com/v1`. A local server's `key` may be empty.
    ///
    /// OpenAI itself is asked through Responses. Another server is asked through Chat Completions,
    /// until it says that the model needs Responses.
    pub fn new(base: &str, key: &str, model: &str) -> crate::base::error::Result<Self> {
        let (key, bearer) = (key.trim(), format!("Bearer {}", key.trim()));
        let headers: &[_] = if key.is_empty() { &[] } else { &[("authorization", bearer.as_str())] };
        let endpoint = Endpoint::new(base, key, headers)?;
        Ok(Self { endpoint, model: model.into(), chosen: None, known_form: Mutex::default() })
    }

    /// Uses only this API.
    #[must_use]
    pub fn api(self, api: OpenAiApi) -> Self {
        Self { chosen: Some(api), known_form: Mutex::default(), ..self }
    }

    /// Sends a request of your own to a `route` such as `chat/completions`, with the usual retries. No rule
    /// sees it or its answer. `timeout` is for each try, and an error never shows the key.
    pub async fn post(&self, route: &str, body: &Value, timeout: Duration) -> Result<Value, String> {
        match self.endpoint.post(route, body, timeout).await {
            Ok(answer) => Ok(answer.json),
            Err(failure) => Err(failure.text),
        }
    }

    fn first_form(&self, prompt: Prompt<'_>) -> Form {
        let is_openai =
            self.endpoint.host().is_some_and(|host| format!(".{host}").ends_with(".api.openai.com"));
        let has_responses = is_openai || prompt.has_originals(responses::API, &self.model);
        Form {
            api: self.chosen.unwrap_or(if has_responses { OpenAiApi::Responses } else { OpenAiApi::Chat }),
            lacks_responses: false,
            turns_reasoning_off: false,
            limit_name: "max_tokens",
            marks_unsigned_calls: false,
            asks_for_reasoning: true,
        }
    }

    async fn ask(&self, mut prompt: Prompt<'_>) -> Result<Reply, String> {
        let (model, effort) = (self.model.as_str(), effort(prompt.settings)?);
        let mut form = self.known_form.lock().unwrap_or_else(|| self.first_form(prompt));
        loop {
            let (path, body) = match form.api {
                OpenAiApi::Chat => ("chat/completions", chat::request(model, prompt, effort, form)),
                OpenAiApi::Responses => ("responses", responses::request(model, prompt, effort, form)),
            };
            let failure = match self.endpoint.post(path, &body, prompt.settings.timeout).await {
                Ok(answer) => {
                    *self.known_form.lock() = Some(form);
                    return match form.api {
                        OpenAiApi::Chat => chat::read(model, prompt, &answer.json),
                        OpenAiApi::Responses => responses::read(model, prompt, &answer.json),
                    };
                }
                Err(failure) => failure,
            };
            let is_reasoning_refused =
                ["encrypted", "not persisted"].iter().any(|words| failure.objects_to(words));
            match self.next_form(form, &failure, effort) {
                _ if is_reasoning_refused && prompt.has_originals(responses::API, model) => {
                    prompt = prompt.without_originals();
                }
                next if next != form => form = next,
                _ => return Err(failure.text),
            }
        }
    }

    /// The form that meets the server's objection, or else the same one. No change is ever taken back but
    /// the move to Responses, and that only once, so the tries come to an end.
    fn next_form(&self, mut form: Form, failure: &Failure, effort: Option<&str>) -> Form {
        let may_switch = self.chosen.is_none() && !form.lacks_responses;
        match form.api {
            OpenAiApi::Chat if may_switch && failure.objects_to("v1/responses") => {
                form.api = OpenAiApi::Responses
            }
            OpenAiApi::Chat => {
                form.turns_reasoning_off |= effort.is_none() && failure.objects_to("reasoning_effort");
                form.marks_unsigned_calls |= failure.objects_to("thought_signature");
                if failure.objects_to("max_completion_tokens") {
                    form.limit_name = "max_completion_tokens";
                }
            }
            OpenAiApi::Responses if may_switch && failure.is_not_found() => {
                (form.api, form.lacks_responses) = (OpenAiApi::Chat, true);
            }
            OpenAiApi::Responses => form.asks_for_reasoning &= !failure.objects_to("encrypted"),
        }
        form
    }
}

impl Model for OpenAi {
    fn names(&self) -> (&str, &str) {
        ("openai", &self.model)
    }

    fn complete<'a>(&'a self, prompt: Prompt<'a>) -> Completion<'a> {
        Box::pin(self.ask(prompt))
    }
}

/// These APIs have one setting for both thinking and effort.
fn effort(settings: &ModelSettings) -> Result<Option<&str>, String> {
    match (settings.thinking, settings.reasoning_effort.as_deref()) {
        (None | Some(Thinking::Adaptive), effort) => Ok(effort),
        (Some(Thinking::Off), None | Some("none")) => Ok(Some("none")),
        (Some(Thinking::Off), Some(_)) => {
            Err("`thinking` is off, but `reasoning_effort` is set; with this API, set only one of them"
                .into())
        }
        (Some(Thinking::Budget(_)), _) => {
            Err("this API takes no budget for `thinking`; set `reasoning_effort` in its place".into())
        }
    }
}
