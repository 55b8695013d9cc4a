//! OpenAI's Chat Completions API, which most other servers also speak.

use serde_json::{Value, json};

use super::endpoint::Endpoint;
use super::{Call, Completion, Message, Model, Prompt, Reply, Usage};
use crate::ToolCall;

/// A model behind an OpenAI-compatible API.
pub struct OpenAi {
    endpoint: Endpoint,
    model: String,
}

impl OpenAi {
    /// `base` is such as `https://api.openai.com/v1`. A local server's `key` may be empty.
    pub fn new(base: &str, key: &str, model: &str) -> crate::Result<Self> {
        let (key, bearer) = (key.trim(), format!("Bearer {}", key.trim()));
        let headers: &[_] = if key.is_empty() { &[] } else { &[("authorization", bearer.as_str())] };
        Ok(Self { endpoint: Endpoint::new(base, "chat/completions", key, headers)?, model: model.into() })
    }
}

impl Model for OpenAi {
    fn names(&self) -> (&str, &str) {
        ("openai", &self.model)
    }

    fn complete<'a>(&'a self, prompt: Prompt<'a>) -> Completion<'a> {
        let system = json!({"role": "system", "content": prompt.instructions});
        let messages: Vec<_> =
            std::iter::once(system).chain(prompt.messages.iter().flat_map(write)).collect();
        let mut body = json!({"model": self.model, "messages": messages});
        let define = |tool: &Value| json!({"type": "function", "function": {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}});
        if !prompt.tools.is_empty() {
            body["tools"] = prompt.tools.iter().map(define).collect();
        }
        Box::pin(async move { read(&self.endpoint.post(&body).await?) })
    }
}

fn write(message: &Message) -> Vec<Value> {
    match message {
        Message::User { text } => vec![json!({"role": "user", "content": text})],
        Message::Assistant { text, calls } if calls.is_empty() => {
            vec![json!({"role": "assistant", "content": text})]
        }
        Message::Assistant { text, calls } => {
            let made = |call: &Call| json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.input().to_string()}});
            let said = json!({"role": "assistant", "content": text, "tool_calls": calls.iter().map(made).collect::<Value>()});
            let results = calls
                .iter()
                .map(|call| json!({"role": "tool", "tool_call_id": call.id, "content": call.told.text}));
            std::iter::once(said).chain(results).collect()
        }
    }
}

fn read(reply: &Value) -> Result<Reply, String> {
    let (choice, usage) = (&reply["choices"][0], &reply["usage"]);
    let message = Some(&choice["message"]).filter(|message| message.is_object());
    let message = message.ok_or("the answer is not a chat completion; check the address")?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let parts = || list(&message["content"]).iter().filter_map(|part| part["text"].as_str()).collect();
    let cached = usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap_or(0);
    Ok(Reply {
        text: message["content"].as_str().or(message["refusal"].as_str()).map_or_else(parts, str::to_owned),
        calls: list(&message["tool_calls"]).iter().map(ToolCall::from_openai).map(Call::new).collect(),
        is_cut_off: matches!(choice["finish_reason"].as_str(), Some("length" | "content_filter")),
        usage: usage["prompt_tokens"]
            .as_u64()
            .zip(usage["completion_tokens"].as_u64())
            .map(|(input, output)| Usage { input, cached, output }),
        citations: list(&reply["citations"]),
    })
}
