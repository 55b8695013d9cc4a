//! Anthropic's Messages API.

use std::num::NonZeroU32;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::endpoint::{Answer, Endpoint};
use super::{Call, Completion, Message, Model, Prompt, Reply, Usage};
use crate::base::settings::Thinking;
use crate::exec::tool::ToolCall;

const API: &str = "anthropic";
/// The API requires a limit. This is about the most that its SDKs ask for in a reply that is not streamed.
const USUAL_MAX_TOKENS: u32 = 21_000;
/// Room for an answer without thinking, and all that older models can give.
const ANSWER_TOKENS: u32 = 8192;

/// A model behind Anthropic's API.
pub struct Anthropic {
    endpoint: Endpoint,
    model: String,
}

impl Anthropic {
    /// `base` is such as `https://api.anthropic.com`.
    pub fn new(base: &str, key: &str, model: &str) -> crate::base::error::Result<Self> {
        let headers = [("x-api-key", key.trim()), ("anthropic-version", "2023-06-01")];
        Ok(Self { endpoint: Endpoint::new(base, key.trim(), &headers)?, model: model.into() })
    }

    async fn ask(&self, mut prompt: Prompt<'_>) -> Result<Reply, String> {
        let settings = prompt.settings;
        let usual = match settings.thinking {
            Some(Thinking::Budget(budget)) => USUAL_MAX_TOKENS.max(budget.saturating_add(ANSWER_TOKENS)),
            _ => USUAL_MAX_TOKENS,
        };
        let mut max_tokens = settings.max_tokens.map_or(usual, NonZeroU32::get);
        loop {
            let body = self.request(prompt, max_tokens);
            let failure = match self.endpoint.post("v1/messages", &body, settings.timeout).await {
                Ok(answer) => return self.read(prompt, &answer),
                Err(failure) => failure,
            };
            if failure.objects_to("signature") && prompt.has_originals(API, &self.model) {
                prompt = prompt.without_originals();
            } else if failure.objects_to("max_tokens")
                && settings.max_tokens.is_none()
                && max_tokens > ANSWER_TOKENS
            {
                max_tokens = ANSWER_TOKENS;
            } else {
                return Err(failure.text);
            }
        }
    }

    fn request(&self, prompt: Prompt<'_>, max_tokens: u32) -> Value {
        let (settings, history) = (prompt.settings, prompt.history(API, &self.model));
        let mut messages: Vec<_> =
            history.into_iter().flat_map(|(message, original)| write(message, original)).collect();
        let mut tools = prompt.tools.to_vec();
        if settings.cache {
            mark_for_cache(&mut tools, &mut messages);
        }
        let mut body = json!({"model": self.model, "max_tokens": max_tokens, "system": prompt.instructions, "messages": messages, "tools": tools});
        if let Some(thinking) = settings.thinking {
            body["thinking"] = match thinking {
                Thinking::Adaptive => json!({"type": "adaptive"}),
                Thinking::Off => json!({"type": "disabled"}),
                Thinking::Budget(tokens) => json!({"type": "enabled", "budget_tokens": tokens}),
            };
        }
        if let Some(effort) = &settings.reasoning_effort {
            body["output_config"] = json!({"effort": effort});
        }
        body
    }

    fn read(&self, prompt: Prompt<'_>, answer: &Answer) -> Result<Reply, String> {
        let (reply, written) = (&answer.json, serde_json::from_slice::<Written>(&answer.bytes).ok());
        let (blocks, written) = reply["content"]
            .as_array()
            .zip(written)
            .ok_or("the answer is not a message; check the address")?;
        let texts = || blocks.iter().filter(|block| block["type"] == "text");
        let call = |(block, written): (&Value, WrittenBlock)| {
            let mut call = ToolCall::from_anthropic(block);
            if let Some(input) = written.input.filter(|_| block["input"].is_object()) {
                call.arguments = input.get().into();
            }
            Call::new(call)
        };
        let count = |name: &str| reply["usage"][name].as_u64();
        let [cached, stored] =
            ["cache_read_input_tokens", "cache_creation_input_tokens"].map(|name| count(name).unwrap_or(0));
        let usage = |(fresh, output): (u64, u64)| Usage {
            input: fresh.saturating_add(cached).saturating_add(stored),
            cached,
            output,
        };
        Ok(Reply {
            text: texts().filter_map(|block| block["text"].as_str()).collect(),
            calls: blocks.iter().zip(written.content).filter(|(block, _)| is_call(block)).map(call).collect(),
            is_cut_off: matches!(
                reply["stop_reason"].as_str(),
                Some("max_tokens" | "model_context_window_exceeded" | "refusal")
            ),
            usage: count("input_tokens").zip(count("output_tokens")).map(usage),
            citations: texts().filter_map(|block| block["citations"].as_array()).flatten().cloned().collect(),
            original: prompt.original_of_reply(API, &self.model, reply["content"].clone()),
        })
    }
}

impl Model for Anthropic {
    fn names(&self) -> (&str, &str) {
        (API, &self.model)
    }

    fn complete<'a>(&'a self, prompt: Prompt<'a>) -> Completion<'a> {
        Box::pin(self.ask(prompt))
    }
}

/// A reply with each call's arguments still as text, which keeps their order and their digits.
#[derive(Deserialize)]
struct Written {
    content: Vec<WrittenBlock>,
}

#[derive(Deserialize)]
struct WrittenBlock {
    input: Option<Box<RawValue>>,
}

fn is_call(block: &Value) -> bool {
    block["type"] == "tool_use"
}

/// The API rejects empty text and empty messages, and joins neighbours that have one role.
fn write(message: &Message, original: Option<&Value>) -> Vec<Value> {
    let (role, text, calls) = match message {
        Message::User { text } => ("user", text, &[][..]),
        Message::Assistant { text, calls } => ("assistant", text, &calls[..]),
    };
    let mut said = original.and_then(Value::as_array).cloned().unwrap_or_else(|| {
        let made = calls.iter().map(|call| json!({"type": "tool_use", "name": call.name}));
        std::iter::once(json!({"type": "text", "text": text})).chain(made).collect()
    });
    said.retain(|block| block["text"].as_str().is_none_or(|text| !text.trim().is_empty()));
    for (block, call) in said.iter_mut().filter(|block| is_call(block)).zip(calls) {
        (block["id"], block["input"]) = (json!(call.id), call.input());
    }
    let result = |call: &Call| json!({"type": "tool_result", "tool_use_id": call.id, "content": call.told.text, "is_error": call.told.is_error});
    [(role, said), ("user", calls.iter().map(result).collect())]
        .iter()
        .filter(|(_, blocks)| !blocks.is_empty())
        .map(|(role, blocks)| json!({"role": role, "content": blocks}))
        .collect()
}

/// All that comes before a mark is cached. The marks are after the tools, which conversations share, at
/// the end of this request, and at the end of the last one, since the API looks back only 20 blocks for it.
fn mark_for_cache(tools: &mut [Value], messages: &mut [Value]) {
    let ends_of_requests = messages
        .iter_mut()
        .rev()
        .filter(|message| message["role"] == "user")
        .take(2)
        .filter_map(|message| message["content"].as_array_mut()?.last_mut());
    for block in tools.last_mut().into_iter().chain(ends_of_requests) {
        block["cache_control"] = json!({"type": "ephemeral"});
    }
}
