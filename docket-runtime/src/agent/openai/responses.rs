//! The requests and replies of the Responses API. The provider stores nothing: each request holds it all.

use serde_json::{Value, json};

use super::Form;
use crate::agent::{Call, Message, Prompt, Reply, Usage};
use crate::exec::tool::ToolCall;

pub(super) const API: &str = "openai-responses";

pub(super) fn request(model: &str, prompt: Prompt<'_>, effort: Option<&str>, form: Form) -> Value {
    let input: Value = prompt
        .history(API, model)
        .into_iter()
        .flat_map(|(message, original)| write(message, original))
        .collect();
    let mut body =
        json!({"model": model, "instructions": prompt.instructions, "input": input, "store": false});
    // A strict schema would make every optional argument a required one.
    let define = |tool: &Value| json!({"type": "function", "name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"], "strict": false});
    if !prompt.tools.is_empty() {
        body["tools"] = prompt.tools.iter().map(define).collect();
    }
    if form.asks_for_reasoning {
        body["include"] = json!(["reasoning.encrypted_content"]);
    }
    if let Some(effort) = effort {
        body["reasoning"] = json!({"effort": effort});
    }
    if let Some(most) = prompt.settings.max_tokens {
        body["max_output_tokens"] = most.get().into();
    }
    body
}

fn is_call(item: &Value) -> bool {
    item["type"] == "function_call"
}

fn write(message: &Message, original: Option<&Value>) -> Vec<Value> {
    let (text, calls) = match message {
        Message::User { text } => return vec![json!({"role": "user", "content": text})],
        Message::Assistant { text, calls } => (text, calls),
    };
    let mut items = original.and_then(Value::as_array).cloned().unwrap_or_else(|| {
        let words = (!text.is_empty()).then(|| json!({"role": "assistant", "content": text}));
        let made = calls.iter().map(|call| json!({"type": "function_call", "name": call.name}));
        words.into_iter().chain(made).collect()
    });
    // OpenAI's SDKs also leave this out, since only a reply may have it.
    items.iter_mut().filter_map(Value::as_object_mut).for_each(|item| _ = item.remove("created_by"));
    for (item, call) in items.iter_mut().filter(|item| is_call(item)).zip(calls) {
        (item["call_id"], item["arguments"]) = (json!(call.id), json!(call.input_text()));
    }
    let result =
        |call: &Call| json!({"type": "function_call_output", "call_id": call.id, "output": call.told.text});
    items.into_iter().chain(calls.iter().map(result)).collect()
}

pub(super) fn read(model: &str, prompt: Prompt<'_>, reply: &Value) -> Result<Reply, String> {
    let items = reply["output"].as_array().ok_or("the answer is not a response; check the address")?;
    let messages = || items.iter().filter(|item| item["type"] == "message");
    // Commentary is what the model says on its way to the answer.
    let is_answer = |message: &Value| message["phase"] != "commentary";
    let has_answer = messages().any(is_answer);
    let parts = || {
        messages()
            .filter(|message| is_answer(message) || !has_answer)
            .filter_map(|message| message["content"].as_array())
            .flatten()
    };
    let usage = &reply["usage"];
    let cached = usage["input_tokens_details"]["cached_tokens"].as_u64().unwrap_or(0);
    Ok(Reply {
        text: parts().filter_map(|part| part["text"].as_str().or(part["refusal"].as_str())).collect(),
        calls: items.iter().filter(|item| is_call(item)).map(ToolCall::from_openai).map(Call::new).collect(),
        is_cut_off: reply["status"].as_str().is_some_and(|status| status != "completed"),
        usage: usage["input_tokens"]
            .as_u64()
            .zip(usage["output_tokens"].as_u64())
            .map(|(input, output)| Usage { input, cached, output }),
        citations: parts().filter_map(|part| part["annotations"].as_array()).flatten().cloned().collect(),
        original: prompt.original_of_reply(API, model, reply["output"].clone()),
    })
}
