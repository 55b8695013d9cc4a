//! Where each agent program reports its usage and its answer.

use serde_json::Value;

use super::{Dialect, LONGEST, Usage};

impl Dialect {
    /// With the name of what it is the total of, or `None` if it is a part by itself.
    pub(super) fn usage_in(self, event: &Value) -> Option<(Option<String>, Usage)> {
        let whole_run = Some(String::new());
        let (part, mut usage) = match (self, event["type"].as_str()) {
            (Self::Claude, Some("result")) => {
                // `usage` leaves out subagents.
                let of_model = |model| {
                    fields(
                        model,
                        ["inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"],
                    )
                };
                let names = [
                    "input_tokens",
                    "output_tokens",
                    "cache_read_input_tokens",
                    "cache_creation_input_tokens",
                ];
                (
                    whole_run,
                    sum(&event["modelUsage"], of_model)
                        .or_else(|| Some(fields(object(&event["usage"])?, names)))?,
                )
            }
            (Self::Opencode, Some("step_finish")) => {
                let (part, tokens) = (&event["part"], &event["part"]["tokens"]);
                let mut usage = fields(tokens, ["input", "output", "cache/read", "cache/write"]);
                usage.output = with_extra(usage.output, &tokens["reasoning"]);
                (part["id"].as_str().map(str::to_owned), usage)
            }
            (Self::Cursor, Some("result")) => (
                whole_run,
                fields(
                    object(&event["usage"])?,
                    ["inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens"],
                ),
            ),
            (Self::Grok, _) => {
                let meta = [&event["_meta"], &event["result"]["_meta"]]
                    .into_iter()
                    .find(|meta| meta.get("inputTokens").is_some())?;
                (whole_run, less_cache(meta, ["inputTokens", "outputTokens", "cachedReadTokens"]))
            }
            (Self::Codex, Some("turn.completed")) => (
                whole_run,
                less_cache(
                    object(&event["usage"])?,
                    ["input_tokens", "output_tokens", "cached_input_tokens"],
                ),
            ),
            (Self::Gemini, Some("result")) => {
                (whole_run, less_cache(object(&event["stats"])?, ["input_tokens", "output_tokens", "cached"]))
            }
            (Self::Gemini, None) => {
                let of_model = |model: &Value| {
                    let tokens = &model["tokens"];
                    let usage = less_cache(tokens, ["prompt", "candidates", "cached"]);
                    let (input, output) = (
                        with_extra(usage.input, &tokens["tool"]),
                        with_extra(usage.output, &tokens["thoughts"]),
                    );
                    Usage { input, output, ..usage }
                };
                (whole_run, sum(&event["stats"]["models"], of_model)?)
            }
            (Self::Docket, None) => {
                (whole_run, less_cache(object(&event["usage"])?, ["input", "output", "cached"]))
            }
            _ => return None,
        };
        let dollars = event["total_cost_usd"].as_f64().or(event["part"]["cost"].as_f64());
        usage.micro_usd =
            dollars.filter(|dollars| *dollars >= 0.0).map(|dollars| (dollars * 1e6).round() as u64);
        Some((part, usage))
    }

    pub(super) fn follow_answer(self, event: &Value, answer: &mut String) {
        let said = match (self, event["type"].as_str()) {
            (Self::Claude | Self::Cursor, Some("result")) => &event["result"],
            (Self::Opencode, Some("text")) => &event["part"]["text"],
            (Self::Codex, Some("item.completed")) if event["item"]["type"] == "agent_message" => {
                &event["item"]["text"]
            }
            (Self::Gemini, Some("message")) if event["role"] == "assistant" && answer.len() < LONGEST => {
                return answer.extend(event["content"].as_str());
            }
            (Self::Gemini, Some("tool_use")) => return answer.clear(),
            (Self::Gemini, None) => &event["response"],
            (Self::Docket | Self::Grok, None) => &event["text"],
            _ => return,
        };
        said.as_str().into_iter().for_each(|text| text.clone_into(answer));
    }
}

fn object(value: &Value) -> Option<&Value> {
    value.is_object().then_some(value)
}

fn fields(from: &Value, names: [&str; 4]) -> Usage {
    let [input, output, cache_read, cache_write] =
        names.map(|name| from.pointer(&format!("/{name}"))?.as_u64());
    Usage { input, output, cache_read, cache_write, micro_usd: None }
}

/// For a dialect whose input includes what was read from the cache.
fn less_cache(from: &Value, names: [&str; 3]) -> Usage {
    let [input, output, cache_read] = names.map(|name| from[name].as_u64());
    let input = input.and_then(|input| input.checked_sub(cache_read.unwrap_or(0)));
    Usage { input, output, cache_read, ..Usage::default() }
}

/// `extra` is left out when there is none.
fn with_extra(count: Option<u64>, extra: &Value) -> Option<u64> {
    count?.checked_add(if extra.is_null() { 0 } else { extra.as_u64()? })
}

fn sum<'a>(by_model: &'a Value, read: impl Fn(&'a Value) -> Usage) -> Option<Usage> {
    by_model.as_object()?.values().map(read).reduce(Usage::plus)
}
