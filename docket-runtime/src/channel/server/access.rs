//! Who is asking, whether they may, and how often.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{ConnectInfo, FromRequestParts, Request};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header, request::Parts};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use super::connections::Place;
use super::problem::Problem;
use super::socket::{Connection, MAX_WAIT};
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
    /// An answer that is streamed keeps its place by keeping the bearer.
    place: Arc<Place>,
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

fn too_busy() -> Problem {
    Problem(
        StatusCode::SERVICE_UNAVAILABLE,
        "the server has too many requests in progress, so nothing was done; try again, park calls rather than \
         wait on them, or raise the server's limit on open files (`ulimit -n`)"
            .into(),
    )
}

impl State {
    pub(super) async fn holder_of(&self, hash: &str) -> crate::base::error::Result<Option<Token>> {
        match self.own_tokens.iter().find(|(own, _)| own == hash) {
            Some((_, token)) => Ok(Some(token.clone())),
            None => self.tokens.find(hash).await,
        }
    }
}

pub(super) async fn guard(
    state: Shared,
    connection: ConnectInfo<Connection>,
    mut request: Request,
    next: Next,
) -> Response {
    let mut response = match admit(&state, &connection, &mut request).await {
        Ok(()) => {
            let _place = request.extensions().get::<Bearer>().map(|bearer| bearer.place.clone());
            next.run(request.map(with_timeout)).await
        }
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

/// A body that fails if its sender stops halfway.
fn with_timeout(body: Body) -> Body {
    Body::from_stream(stream::try_unfold(body.into_data_stream(), |mut chunks| async move {
        let stalled = |_| axum::Error::new(format!("no more of it came for {} s", MAX_WAIT.as_secs()));
        let chunk = tokio::time::timeout(MAX_WAIT, chunks.next()).await.map_err(stalled)?.transpose()?;
        Ok::<_, axum::Error>(chunk.map(|chunk| (chunk, chunks)))
    }))
}

/// Lets an agent's token through to the gate, as the identity that it names.
pub(super) async fn as_agent(
    state: Shared,
    bearer: Bearer,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    bearer.require(&[Scope::Agent])?;
    let Token { name, role, workspace, .. } = bearer.token.clone();
    request.extensions_mut().insert(crate::api::Identity::Token { name, role, workspace });
    let stopped = Problem(
        StatusCode::SERVICE_UNAVAILABLE,
        "the server is shutting down, so the call must not run; try again".into(),
    );
    let may_wait = matches!(request.uri().path(), "/calls" | "/calls/board" | "/texts");
    let response = tokio::select! {
        response = next.run(request) => response,
        () = state.stopped(), if may_wait => return Err(stopped),
    };
    if let Some(crate::api::Verdict(refusal)) = response.extensions().get() {
        state.counters.count_call(*refusal);
    }
    Ok(response)
}

async fn admit(state: &State, connection: &Connection, request: &mut Request) -> Result<(), Problem> {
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
    let holder = match &hash {
        Some(hash) => state.holder_of(hash).await?.map(|token| (token, hash.clone())),
        None => None,
    };
    let (key, rate) = match &holder {
        Some((_, hash)) => {
            (hash.as_str(), f64::from(state.checkpoint.config().server.requests_per_second.get()))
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
    let (token, hash) = match (holder, hash) {
        (Some(holder), _) => holder,
        (None, Some(hash)) => {
            return Err(Problem(StatusCode::UNAUTHORIZED, state.tokens.why_refused(&hash).await?));
        }
        (None, None) => return Err(unauthorised()),
    };
    let follows_a_request =
        path.starts_with("/approvals/") && request.method() == Method::GET && request.uri().query().is_some();
    let may_last = follows_a_request || matches!(path, "/calls" | "/texts" | "/events");
    let place =
        state.connections.take_place(connection, &hash, token.scope, may_last).ok_or_else(too_busy)?;
    request.extensions_mut().insert(Bearer { token, hash, place: Arc::new(place) });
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
