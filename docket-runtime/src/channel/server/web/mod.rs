//! Serves the web pages: one document, and the modules and styles in this folder. They hold no data, so they need no
//! token. `main.js` says how a screen is written.

mod files;

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use axum::{Extension, Router};

use self::files::FILES;
use super::access::Bearer;
use super::problem::Problem;

/// Without a token the page is the body of the 401, and signs in by itself.
pub(super) async fn page(bearer: Option<Extension<Bearer>>) -> Result<impl IntoResponse, Problem> {
    let nonce = crate::base::keys::random_secret()?;
    // The addresses are relative, for a proxy that serves docket under a path.
    let tag = |name: &str| match name {
        "main.js" => format!("<script type=\"module\" nonce=\"{nonce}\" src=\"web/{name}\"></script>\n"),
        _ if is_style(name) => format!("<link rel=\"stylesheet\" nonce=\"{nonce}\" href=\"web/{name}\">\n"),
        _ => format!("<link rel=\"modulepreload\" nonce=\"{nonce}\" href=\"web/{name}\">\n"),
    };
    let tags: String = FILES.iter().map(|(name, _)| tag(name)).collect();
    let page = include_str!("index.html").replace("<!-- files -->", &tags);
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    let headers = [(header::CONTENT_SECURITY_POLICY, policy), (header::WWW_AUTHENTICATE, "Bearer".into())];
    let status = if bearer.is_some() { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
    Ok((status, headers, [("cross-origin-opener-policy", "same-origin")], Html(page)))
}

/// It is no part of the API, and stands outside its guard: a browser sends no token for a script.
pub(super) fn file_route<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new().route("/web/{*name}", get(file))
}

async fn file(Path(asked): Path<String>) -> Result<impl IntoResponse, Problem> {
    let missing = || Problem(StatusCode::NOT_FOUND, "the web pages have no such file".into());
    let (name, text) = FILES.iter().find(|(name, _)| *name == asked).ok_or_else(missing)?;
    let kind = if is_style(name) { "text/css; charset=utf-8" } else { "text/javascript; charset=utf-8" };
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, *text))
}

fn is_style(name: &str) -> bool {
    name.ends_with(".css")
}
