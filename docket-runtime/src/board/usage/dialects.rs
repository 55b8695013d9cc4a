//! Where each agent program reports its usage and its answer.

use std::collections::HashMap;

use serde_json::Value;

use super::tally::Report;
use super::{Dialect, LONGEST, Usage};

const ANTHROPIC_NAMES: [&str; 4] =
    ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];

/// What earlier events have said about the ones that follow.
#[derive(Debug, Default)]
pub(super) struct Position {
    pub(super) session: String,
    /// The id of the message that each of Claude Code's agents is streaming.
    streaming: HashMap<String, String>,
}

impl Dialect {
    pub(super) fn report_in(self, event: &Value, position: &mut Position) -> Option<Report> {
        let mut report = match self {
            Self::Claude => claude(event, position)?,
            Self::Codex => codex(event, position)?,
            Self::Gemini => gemini(event)?,
            Self::Opencode if event["type"] == "step_finish" => {
                let (part, tokens) = (&event["part"], &event["part"]["tokens"]);
                let mut usage = fields(tokens, ["input", "output", "cache/read", "cache/write"]);
                usage.output = with_extra(usage.output, &tokens["reasoning"]);
                Report::Request(text(&part["id"]), usage)
            }
            Self::Cursor if event["type"] == "result" => Report::Total(fields(
                object(&event["usage"])?,
                ["inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens"],
            )),
            Self::Grok => {
                let meta = [&event["_meta"], &event["result"]["_meta"]]
                    .into_iter()
                    .find(|meta| meta.get("inputTokens").is_some())?;
                Report::Total(less_cache(meta, ["inputTokens", "outputTokens", "cachedReadTokens"]))
            }
            Self::Docket if event["type"].is_null() => {
                Report::Total(less_cache(object(&event["usage"])?, ["input", "output", "cached"]))
            }
            _ => return None,
        };
        let costs = [&event["total_cost_usd"], &event["totalCostUSD"], &event["part"]["cost"]];
        let dollars = costs.into_iter().find_map(Value::as_f64).filter(|dollars| *dollars >= 0.0);
        let (Report::Total(usage) | Report::Request(_, usage)) = &mut report;
        usage.micro_usd = dollars.map(|dollars| (dollars * 1e6).round() as u64);
        Some(report)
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
        if let Some(text) = said.as_str() {
            text.clone_into(answer);
        }
    }
}

/// A stream ends with a `result`, and a saved transcript may have a `cost-state`. Both repeat a
/// message, with its usage, for each of its blocks.
fn claude(event: &Value, position: &mut Position) -> Option<Report> {
    let request = |id, usage| Some(Report::Request(id, fields(object(usage)?, ANTHROPIC_NAMES)));
    match event["type"].as_str()? {
        "result" | "cost-state" => {
            position.session = text(&event["session_id"]).or(text(&event["sessionId"])).unwrap_or_default();
            let names = ["inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];
            // `usage` leaves out subagents.
            sum(&event["modelUsage"], |model| fields(model, names))
                .or_else(|| Some(fields(object(&event["usage"])?, ANTHROPIC_NAMES)))
                .map(Report::Total)
        }
        "assistant" => request(text(&event["message"]["id"]), &event["message"]["usage"]),
        "stream_event" => {
            let (inner, agent) = (&event["event"], text(&event["parent_tool_use_id"]).unwrap_or_default());
            if inner["type"] == "message_start" {
                position.streaming.insert(agent.clone(), text(&inner["message"]["id"])?);
            }
            let id = position.streaming.get(&agent)?.clone();
            request(Some(id), &inner.get("message").unwrap_or(inner)["usage"])
        }
        _ => None,
    }
}

/// `codex exec --json` reports when a turn ends. A saved session has each request, and a running total.
fn codex(event: &Value, position: &mut Position) -> Option<Report> {
    let read = |from: &Value| {
        let usage = less_cache(object(from)?, ["input_tokens", "output_tokens", "cached_input_tokens"]);
        let cache_write = from["cache_write_input_tokens"].as_u64();
        let input = usage.input.and_then(|input| input.checked_sub(cache_write.unwrap_or(0)));
        Some(Usage { input, cache_write, ..usage })
    };
    let payload = &event["payload"];
    match event["type"].as_str()? {
        "thread.started" | "session_meta" => {
            position.session = text(&event["thread_id"]).or(text(&payload["id"]))?;
            None
        }
        "turn.completed" => read(&event["usage"]).map(Report::Total),
        "event_msg" if payload["type"] == "token_count" => {
            read(&payload["info"]["total_token_usage"]).map(Report::Total)
        }
        "token_usage_record" => {
            Some(Report::Request(text(&payload["response_id"]), read(&payload["usage"])?))
        }
        _ => None,
    }
}

fn gemini(event: &Value) -> Option<Report> {
    let with_thoughts = |tokens: &Value, names| {
        let usage = less_cache(tokens, names);
        let (input, output) =
            (with_extra(usage.input, &tokens["tool"]), with_extra(usage.output, &tokens["thoughts"]));
        Usage { input, output, ..usage }
    };
    match event["type"].as_str() {
        // The end of `stream-json`, where thinking shows only in the total.
        Some("result") => {
            let stats = object(&event["stats"])?;
            let usage = less_cache(stats, ["input_tokens", "output_tokens", "cached"]);
            let all_out = || stats["total_tokens"].as_u64()?.checked_sub(stats["input_tokens"].as_u64()?);
            Some(Report::Total(Usage { output: usage.output.max(all_out()), ..usage }))
        }
        // A message of a saved chat.
        Some("gemini") => Some(Report::Request(
            text(&event["id"]),
            with_thoughts(object(&event["tokens"])?, ["input", "output", "cached"]),
        )),
        Some(_) => None,
        None => sum(&event["stats"]["models"], |model| {
            with_thoughts(&model["tokens"], ["prompt", "candidates", "cached"])
        })
        .map(Report::Total),
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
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
