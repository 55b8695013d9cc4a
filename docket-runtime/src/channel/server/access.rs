//! Who is asking, whether they may, and how often.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{FromRequestParts, Request};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header, request::Parts};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;

use super::problem::Problem;
use super::{Shared, State};
use crate::channel::{Scope, Token, hashed};

const BURST_SECONDS: f64 = 5.0;
/// Requests without a valid token share one allowance, so that they never use up anyone else's.
const STRANGERS_PER_SECOND: f64 = 20.0;

/// The holder of the request's token.
#[derive(Clone)]
pub(super) struct Bearer {
    pub(super) token: Token,
    pub(super) hash: String,
}

impl Bearer {
    pub(super) fn require(&self, scopes: &[Scope]) -> Result<(), Problem> {
        let refusal = || {
            Problem(
                StatusCode::FORBIDDEN,
                format!(
                    "this needs a token with the scope {}, and this one's is {}",
                    scopes[0], self.token.scope
                ),
            )
        };
        scopes.contains(&self.token.scope).then_some(()).ok_or_else(refusal)
    }

    pub(super) fn may_look(&self) -> Result<(), Problem> {
        self.require(&[Scope::Approver, Scope::Viewer])
    }
}

impl FromRequestParts<Arc<State>> for Bearer {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<State>) -> Result<Self, Problem> {
        parts.extensions.get().cloned().ok_or_else(unauthorised)
    }
}

pub(super) fn unauthorised() -> Problem {
    Problem(
        StatusCode::UNAUTHORIZED,
        "send a valid token as `Authorization: Bearer …`; `docket token create` makes one".into(),
    )
}

impl State {
    pub(super) fn holder_of(&self, hash: &str) -> crate::Result<Option<Token>> {
        match self.own_tokens.iter().find(|(own, _)| own == hash) {
            Some((_, token)) => Ok(Some(token.clone())),
            None => self.tokens.find(hash),
        }
    }
}

pub(super) async fn guard(state: Shared, mut request: Request, next: Next) -> Response {
    let mut response = match admit(&state, &mut request) {
        Ok(()) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };
    state.counters.count_response(response.status());
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn admit(state: &State, request: &mut Request) -> Result<(), Problem> {
    let path = request.uri().path();
    if path == "/health" {
        return Ok(());
    }
    let is_page = path == "/" && request.method() == Method::GET;
    if !is_page && is_from_another_site(request.headers()) {
        return Err(Problem(StatusCode::FORBIDDEN, "requests from other sites are refused".into()));
    }
    let is_open = is_page || (path == "/session" && request.method() == Method::POST);
    let given =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let hash = given
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, secret)| hashed(secret.trim()));
    let bearer = hash
        .map(|hash| state.holder_of(&hash).map(|token| Some(Bearer { token: token?, hash })))
        .transpose()?
        .flatten();
    let (key, rate) = match &bearer {
        Some(bearer) => {
            (bearer.hash.as_str(), f64::from(state.runtime.config().server.requests_per_second.get()))
        }
        // Neither costs much, and a flood must not keep a person from signing in.
        None if is_open => return Ok(()),
        None => ("", STRANGERS_PER_SECOND),
    };
    if !state.rates.take(key, rate) {
        return Err(Problem(
            StatusCode::TOO_MANY_REQUESTS,
            "too many requests; slow down, or raise `requests_per_second` in config.toml".into(),
        ));
    }
    request.extensions_mut().insert(bearer.ok_or_else(unauthorised)?);
    Ok(())
}

/// No cookie is used, so another site has no token to send. This is a second lock.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != text("host"),
        (None, None) => false,
    }
}

/// A bucket for each token.
#[derive(Default)]
pub(super) struct Rates(Mutex<HashMap<String, (f64, Instant)>>);

impl Rates {
    fn take(&self, key: &str, per_second: f64) -> bool {
        let (mut buckets, now, full) = (self.0.lock(), Instant::now(), per_second * BURST_SECONDS);
        let (left, at) = buckets.entry(key.to_owned()).or_insert((full, now));
        *left = full.min(*left + now.duration_since(std::mem::replace(at, now)).as_secs_f64() * per_second);
        let allowed = *left >= 1.0;
        *left -= f64::from(allowed);
        allowed
    }
}
