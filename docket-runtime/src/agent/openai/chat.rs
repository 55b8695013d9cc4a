//! The requests and replies of the Chat Completions API.

use serde_json::{Value, json};

use super::Form;
use crate::agent::{Call, Message, Prompt, Reply, Usage};
use crate::exec::tool::ToolCall;

const API: &str = "openai-chat";
/// What Google's documentation says to send for a call that Gemini did not make.
const UNSIGNED: &str = "skip_thought_signature_validator";

pub(super) fn request(model: &str, prompt: Prompt<'_>, effort: Option<&str>, form: Form) -> Value {
    let system = json!({"role": "system", "content": prompt.instructions});
    let history =
        prompt.history(API, model).into_iter().flat_map(|(message, original)| write(message, original, form));
    let mut body =
        json!({"model": model, "messages": std::iter::once(system).chain(history).collect::<Value>()});
    let define = |tool: &Value| json!({"type": "function", "function": {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}});
    if !prompt.tools.is_empty() {
        body["tools"] = prompt.tools.iter().map(define).collect();
    }
    if let Some(effort) = effort.or(form.turns_reasoning_off.then_some("none")) {
        body["reasoning_effort"] = effort.into();
    }
    if let Some(most) = prompt.settings.max_tokens {
        body[form.limit_name] = most.get().into();
    }
    body
}

fn write(message: &Message, original: Option<&Value>, form: Form) -> Vec<Value> {
    let (text, calls) = match message {
        Message::User { text } => return vec![json!({"role": "user", "content": text})],
        Message::Assistant { text, calls } => (text, calls),
    };
    let mut said = original.and_then(Value::as_object).cloned().unwrap_or_default();
    let originals = said.remove("tool_calls").unwrap_or_default();
    // Servers send empty fields that they do not take back.
    said.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()));
    said.insert("role".into(), "assistant".into());
    said.entry("content").or_insert(json!(text));
    let write_call = |(at, call): (usize, &Call)| {
        let mut made = Value::from(originals[at].as_object().cloned().unwrap_or_default());
        (made["id"], made["type"]) = (json!(call.id), json!("function"));
        made["function"] = json!({"name": call.name, "arguments": call.input_text()});
        if form.marks_unsigned_calls && at == 0 && made.get("extra_content").is_none() {
            made["extra_content"] = json!({"google": {"thought_signature": UNSIGNED}});
        }
        made
    };
    if !calls.is_empty() {
        said.insert("tool_calls".into(), calls.iter().enumerate().map(write_call).collect());
    }
    let results =
        calls.iter().map(|call| json!({"role": "tool", "tool_call_id": call.id, "content": call.told.text}));
    std::iter::once(said.into()).chain(results).collect()
}

/// A server with no parser for reasoning leaves it at the start of the text.
fn without_thinking(text: &str) -> &str {
    if text.trim_start().starts_with("<think>") {
        return text.split_once("</think>").map_or("", |(_, answer)| answer.trim_start());
    }
    // Some chat templates put the opening tag in the prompt.
    let split = text.split_once("\n</think>\n").filter(|(before, _)| !before.contains("<think>"));
    split.map_or(text, |(_, answer)| answer.trim_start())
}

pub(super) fn read(model: &str, prompt: Prompt<'_>, reply: &Value) -> Result<Reply, String> {
    let (choice, usage) = (&reply["choices"][0], &reply["usage"]);
    let message = Some(&choice["message"]).filter(|message| message.is_object());
    let message = message.ok_or("the answer is not a chat completion; check the address")?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let parts = || list(&message["content"]).iter().filter_map(|part| part["text"].as_str()).collect();
    let count = |(input, output): (u64, u64)| Usage {
        input,
        cached: usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap_or(0),
        // Gemini counts its thinking only in the total.
        output: output.max(usage["total_tokens"].as_u64().unwrap_or(0).saturating_sub(input)),
    };
    let text = message["content"].as_str().or(message["refusal"].as_str()).map_or_else(parts, str::to_owned);
    Ok(Reply {
        text: without_thinking(&text).into(),
        calls: list(&message["tool_calls"]).iter().map(ToolCall::from_openai).map(Call::new).collect(),
        is_cut_off: matches!(choice["finish_reason"].as_str(), Some("length" | "content_filter")),
        usage: usage["prompt_tokens"].as_u64().zip(usage["completion_tokens"].as_u64()).map(count),
        citations: list(&reply["citations"]),
        original: prompt.original_of_reply(API, model, message.clone()),
    })
}
