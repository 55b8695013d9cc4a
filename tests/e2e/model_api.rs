//! A scripted model behind a real HTTP server.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode, Uri};
use axum::{Json, Router};
use docket_tests::host;
use serde_json::{Value, json};

pub struct ModelApi {
    pub url: String,
    requests: Arc<Mutex<Vec<Value>>>,
}

impl ModelApi {
    /// `script` gets the number of earlier requests, and this one. A `status` or `headers` in its reply is the response's.
    pub fn start(script: impl Fn(usize, &Value) -> Value + Send + Sync + 'static) -> Self {
        Self::with_paths(move |number, _, request| script(number, request))
    }

    /// The same, with the request's path.
    pub fn with_paths(script: impl Fn(usize, &str, &Value) -> Value + Send + Sync + 'static) -> Self {
        let (requests, script) = (Arc::<Mutex<Vec<Value>>>::default(), Arc::new(script));
        let seen = requests.clone();
        let serve = move |uri: Uri, Json(request): Json<Value>| async move {
            let mut seen = seen.lock().unwrap();
            let reply = script(seen.len(), uri.path(), &request);
            seen.push(request);
            let headers = reply["headers"].as_object().into_iter().flatten();
            let headers: HeaderMap = headers
                .map(|(name, value)| (name.parse().unwrap(), value.as_str().unwrap().parse().unwrap()))
                .collect();
            (
                StatusCode::from_u16(reply["status"].as_u64().unwrap_or(200) as u16).unwrap(),
                headers,
                Json(reply),
            )
        };
        Self { url: host(Router::new().fallback(serve)), requests }
    }

    /// The last reply is repeated for ever.
    pub fn replying<const N: usize>(replies: [Value; N]) -> Self {
        Self::start(move |number, _| replies[number.min(N - 1)].clone())
    }

    pub fn requests(&self) -> Vec<Value> {
        self.requests.lock().unwrap().clone()
    }
}

fn completion(message: Value) -> Value {
    json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": {"prompt_tokens": 100, "completion_tokens": 10}})
}

pub fn says(text: &str) -> Value {
    completion(json!({"content": text}))
}

/// Each call is a tool's name and its arguments as text. All have one id, as some servers give.
pub fn calls(calls: &[(&str, &str)]) -> Value {
    let call = |(name, arguments): &(&str, &str)| json!({"id": "c", "function": {"name": name, "arguments": arguments}});
    completion(json!({"content": null, "tool_calls": calls.iter().map(call).collect::<Value>()}))
}
