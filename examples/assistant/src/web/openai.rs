//! OpenAI's Chat Completions API, with `citations` beside the choices.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use docket_runtime::Clock;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Shared;
use super::request::{Body, Client, Problem, screened};
use crate::answer::{Answer, EARLIER_TURNS};

const MODEL: &str = "assistant";
/// A longer exchange is left out of the history, so that the passages still fit.
const LONGEST_EXCHANGE: usize = 16_000;

/// Other fields, such as `model` and `tools`, are ignored: the desk chooses those.
#[derive(Deserialize)]
pub struct Request {
    messages: Vec<Message>,
    stream: Option<bool>,
    #[serde(default)]
    stream_options: Value,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    #[serde(default)]
    content: Value,
}

impl Message {
    /// The content is a text, or a list of parts.
    fn text(&self) -> String {
        let parts = self.content.as_array().into_iter().flatten().filter_map(|part| part["text"].as_str());
        self.content.as_str().into_iter().chain(parts).collect::<Vec<_>>().join("\n").trim().into()
    }
}

pub async fn models(_: Client) -> Json<Value> {
    Json(
        json!({"object": "list", "data": [{"id": MODEL, "object": "model", "created": 0, "owned_by": MODEL}]}),
    )
}

pub async fn complete(
    State(desk): Shared,
    Client(caller): Client,
    Body(request): Body<Request>,
) -> Result<Response, Problem> {
    // A client's system messages are dropped, so that it cannot replace the desk's instructions.
    let mut messages: Vec<_> =
        request.messages.iter().filter(|one| ["user", "assistant"].contains(&&*one.role)).collect();
    let last =
        messages.pop().filter(|last| last.role == "user").map(Message::text).filter(|text| !text.is_empty());
    let question =
        last.ok_or_else(|| Problem::invalid("The last message must be the user's, and have text."))?;

    let exchanges: Vec<_> =
        messages.windows(2).filter(|pair| pair[0].role == "user" && pair[1].role == "assistant").collect();
    let mut earlier = Vec::new();
    for pair in &exchanges[exchanges.len().saturating_sub(EARLIER_TURNS)..] {
        let (asked, answered) = (pair[0].text(), pair[1].text());
        // The client wrote this history, so the rules see it as they see the question.
        if asked.len() + answered.len() <= LONGEST_EXCHANGE {
            earlier.extend(
                screened(&desk, &caller, &asked).await.zip(screened(&desk, &caller, &answered).await),
            );
        }
    }
    Ok(respond(&request, &desk.answers.ask(caller, earlier, &question).await?))
}

fn respond(request: &Request, answer: &Answer) -> Response {
    let now = Clock::default().now();
    let completion = |object: &str, choices: Value| {
        let id = format!("chatcmpl-{}", now.as_nanosecond());
        json!({"id": id, "object": object, "created": now.as_second(), "model": MODEL, "choices": choices})
    };
    let message = json!({"role": "assistant", "content": answer.text});
    let finish_reason = if answer.is_withheld { "content_filter" } else { "stop" };
    let usage = answer.usage.map(|used| {
        json!({"prompt_tokens": used.input, "completion_tokens": used.output, "total_tokens": used.input.saturating_add(used.output)})
    });
    if request.stream != Some(true) {
        let mut whole = completion(
            "chat.completion",
            json!([{"index": 0, "message": message, "finish_reason": finish_reason}]),
        );
        (whole["citations"], whole["usage"]) = (json!(answer.citations), json!(usage));
        return Json(whole).into_response();
    }
    // The whole reply is checked before anyone sees it, so a stream has all of it in its first chunk.
    let mut chunks = vec![
        completion("chat.completion.chunk", json!([{"index": 0, "delta": message, "finish_reason": null}])),
        completion(
            "chat.completion.chunk",
            json!([{"index": 0, "delta": {}, "finish_reason": finish_reason}]),
        ),
    ];
    if request.stream_options["include_usage"] == true {
        chunks.push(completion("chat.completion.chunk", json!([])));
        chunks[2]["usage"] = json!(usage);
    }
    let mut events = String::new();
    for mut chunk in chunks {
        chunk["citations"] = json!(answer.citations);
        events += &format!("data: {chunk}\n\n");
    }
    ([(CONTENT_TYPE, "text/event-stream")], events + "data: [DONE]\n\n").into_response()
}
