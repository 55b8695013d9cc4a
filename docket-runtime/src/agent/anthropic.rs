//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::endpoint::Endpoint;
use super::{Call, Completion, Message, Model, Prompt, Reply, Usage};
use crate::ToolCall;

/// The API requires a limit on the reply.
const MAX_TOKENS: u32 = 8192;

/// A model behind Anthropic's API.
pub struct Anthropic {
    endpoint: Endpoint,
    model: String,
}

impl Anthropic {
    /// `base` is such as `https://api.anthropic.com`.
    pub fn new(base: &str, key: &str, model: &str) -> crate::Result<Self> {
        let headers = [("x-api-key", key.trim()), ("anthropic-version", "2023-06-01")];
        Ok(Self { endpoint: Endpoint::new(base, "v1/messages", key.trim(), &headers)?, model: model.into() })
    }
}

impl Model for Anthropic {
    fn names(&self) -> (&str, &str) {
        ("anthropic", &self.model)
    }

    fn complete<'a>(&'a self, prompt: Prompt<'a>) -> Completion<'a> {
        let messages: Vec<_> = prompt.messages.iter().flat_map(write).collect();
        let body = json!({"model": self.model, "max_tokens": MAX_TOKENS, "system": prompt.instructions, "messages": messages, "tools": prompt.tools});
        Box::pin(async move { read(&self.endpoint.post(&body).await?) })
    }
}

/// The API rejects empty text and empty messages, and joins neighbours that have one role.
fn write(message: &Message) -> Vec<Value> {
    let (role, text, calls) = match message {
        Message::User { text } => ("user", text, &[][..]),
        Message::Assistant { text, calls } => ("assistant", text, &calls[..]),
    };
    let words = (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}));
    let made = calls
        .iter()
        .map(|call| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.input()}));
    let result = |call: &Call| json!({"type": "tool_result", "tool_use_id": call.id, "content": call.told.text, "is_error": call.told.is_error});
    let both: [(_, Vec<_>); 2] =
        [(role, words.into_iter().chain(made).collect()), ("user", calls.iter().map(result).collect())];
    both.iter()
        .filter(|(_, blocks)| !blocks.is_empty())
        .map(|(role, blocks)| json!({"role": role, "content": blocks}))
        .collect()
}

fn read(reply: &Value) -> Result<Reply, String> {
    let blocks = reply["content"].as_array().ok_or("the answer is not a message; check the address")?;
    let of_type = |kind: &'static str| blocks.iter().filter(move |block| block["type"] == kind);
    let count = |name: &str| reply["usage"][name].as_u64();
    let [cached, stored] =
        ["cache_read_input_tokens", "cache_creation_input_tokens"].map(|name| count(name).unwrap_or(0));
    let usage = |(fresh, output): (u64, u64)| Usage {
        input: fresh.saturating_add(cached).saturating_add(stored),
        cached,
        output,
    };
    Ok(Reply {
        text: of_type("text").filter_map(|block| block["text"].as_str()).collect(),
        calls: of_type("tool_use").map(ToolCall::from_anthropic).map(Call::new).collect(),
        is_cut_off: matches!(
            reply["stop_reason"].as_str(),
            Some("max_tokens" | "model_context_window_exceeded" | "refusal")
        ),
        usage: count("input_tokens").zip(count("output_tokens")).map(usage),
        citations: of_type("text")
            .filter_map(|block| block["citations"].as_array())
            .flatten()
            .cloned()
            .collect(),
    })
}
