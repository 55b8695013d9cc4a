//! The routes. [`public`] is for anyone, [`openai`] for a client's key, and [`editor`] for an editor's.

mod editor;
mod openai;
mod public;
mod request;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::Response;
use axum::routing::{MethodRouter, get, post, put};
use serde_json::json;

use crate::options::Widget;
use crate::{Desk, Result, split};
use request::Problem;

type Shared = axum::extract::State<Arc<Desk>>;

pub fn routes(desk: Desk, widget: Option<Widget>) -> Result<Router> {
    let policy = content_policy(widget.as_ref())?;
    let add_headers = move |mut response: Response| {
        let headers = response.headers_mut();
        headers.insert(CONTENT_SECURITY_POLICY, policy.clone());
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        std::future::ready(response)
    };
    let up_to = DefaultBodyLimit::max;
    Ok(Router::new()
        .route("/", file("text/html", include_str!("../../page/index.html").into()))
        .route("/chat.css", file("text/css", include_str!("../../page/chat.css").into()))
        .route("/chat.js", file("text/javascript", include_str!("../../page/chat.js").into()))
        .route("/desk.js", file("text/javascript", include_str!("../../page/desk.js").into()))
        .route("/bot-check", file("application/json", json!(widget).to_string()))
        .route("/conversation", get(public::conversation))
        .route("/conversation/questions", post(public::ask))
        .route("/conversation/tickets", post(public::send_ticket))
        .route("/v1/models", get(openai::models))
        .route("/v1/chat/completions", post(openai::complete).layer(up_to(512 << 10)))
        .route("/documents", get(editor::documents))
        .route(
            "/documents/{*name}",
            put(editor::upload).delete(editor::remove).layer(up_to(split::LARGEST_DOCUMENT)),
        )
        .route("/tickets", get(editor::tickets))
        .route("/adapter", get(editor::adapter).put(editor::use_adapter).delete(editor::remove_adapter))
        .fallback(async || {
            Problem::new(StatusCode::NOT_FOUND, "not_found", "There is nothing at this address.")
        })
        .layer(up_to(32 << 10))
        .layer(axum::middleware::map_response(add_headers))
        .with_state(Arc::new(desk)))
}

fn file(kind: &str, content: String) -> MethodRouter<Arc<Desk>> {
    get(([(CONTENT_TYPE, format!("{kind}; charset=utf-8"))], content))
}

/// The page may load its own files and the bot check, and may send to nobody else.
fn content_policy(widget: Option<&Widget>) -> Result<HeaderValue> {
    let script = widget.map(|widget| widget.script.parse::<Uri>()).transpose()?;
    let bot_check = script.and_then(|script| Some(format!("{}://{}", script.scheme()?, script.authority()?)));
    let allowed = format!("'self' {}", bot_check.unwrap_or_default());
    let rest = "base-uri 'none'; form-action 'none'; frame-ancestors 'self'";
    Ok(format!("default-src 'self'; script-src {allowed}; frame-src {allowed}; img-src data:; {rest}")
        .try_into()?)
}
