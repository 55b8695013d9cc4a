//! The HTTP API and the web pages. [`openapi`] describes the routes.

mod access;
mod address;
mod board;
mod connections;
mod digest;
mod feed;
mod follow;
mod openapi;
mod pages;
mod requests;
mod run;
#[cfg(feature = "builtin")]
mod run_files;
mod session;
mod socket;
mod status;
mod task;
mod verification;
mod web;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::routing::{delete, get, post};
use axum::{Router, middleware};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::{Scope, Token, Tokens, hashed};
use crate::api::{agent_routes, problem, text_route};
use crate::base::error::{Error, Result};
use crate::checkpoint::Checkpoint;
use crate::review::index::LogIndex;

/// For every body but a call's, an outcome's and a text's.
const SMALL_BODY: usize = 128 << 10;
/// How long open connections get to finish, once told to stop.
const GRACE: Duration = Duration::from_secs(5);

/// A bound socket that is not yet served.
pub struct Server {
    listener: TcpListener,
    /// Tells `docket token link` where to lead, for as long as it is open.
    _announcement: Option<std::fs::File>,
    state: State,
}

struct State {
    checkpoint: Checkpoint,
    tokens: Tokens,
    /// By hash: tokens that last as long as this server.
    own_tokens: Vec<(String, Token)>,
    rates: access::Rates,
    connections: Arc<connections::Connections>,
    copies: feed::SharedJson,
    counters: status::Counters,
    checks: verification::Checks,
    index: LogIndex,
    stopping: watch::Sender<bool>,
}

type Shared = axum::extract::State<Arc<State>>;

impl State {
    async fn stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|stopping| *stopping).await;
    }
}

impl Server {
    /// Listens on `address`, such as `127.0.0.1:7331`. It speaks plain HTTP.
    pub async fn bind(checkpoint: &Checkpoint, address: &str) -> Result<Self> {
        let cannot = |error| {
            Error::Setup(format!("cannot listen on {address}: {error}; choose another address, as HOST:PORT"))
        };
        let state = State {
            checkpoint: checkpoint.clone(),
            tokens: Tokens::of(checkpoint),
            own_tokens: Vec::new(),
            rates: access::Rates::default(),
            connections: connections::Connections::within_file_limit(),
            copies: feed::SharedJson::default(),
            counters: status::Counters::default(),
            checks: Default::default(),
            index: LogIndex::new(checkpoint.core.journal.clone()),
            stopping: watch::Sender::new(false),
        };
        let listener = TcpListener::bind(address).await.map_err(cannot)?;
        // Without it, a link still works with `--url`.
        let home_and_address = checkpoint.core.journal.home().zip(listener.local_addr().ok());
        let _announcement = home_and_address.and_then(|(home, bound)| address::announce(home, bound).ok());
        Ok(Self { listener, _announcement, state })
    }

    /// Where it listens.
    pub fn address(&self) -> Result<SocketAddr> {
        self.listener.local_addr().map_err(|error| Error::Internal(error.to_string()))
    }

    /// Accepts `secret`, or else a new one, as this approver's token for as long as the server runs. Returns it.
    pub fn add_approver(&mut self, name: &str, secret: Option<String>) -> Result<String> {
        let secret = secret
            .map_or_else(|| crate::base::keys::random_secret().map(|digits| format!("dkt_{digits}")), Ok)?;
        self.state.own_tokens.push((hashed(&secret), Token::new(name, Scope::Approver)));
        Ok(secret)
    }

    /// A link that signs one browser in to the web pages, once: as one of this server's own approvers, or else
    /// with [that person's scope](Tokens::scope_of).
    pub async fn sign_in_link(&self, name: &str) -> Result<String> {
        let address = address::reachable(self.address()?);
        let State { tokens, own_tokens, .. } = &self.state;
        let code = match own_tokens.iter().find(|(_, token)| token.name == name) {
            Some((_, token)) => tokens.code_for(token.clone()).await?,
            None => tokens.sign_in_code(name).await?,
        };
        Ok(format!("http://{address}/#{code}"))
    }

    /// Serves until `shutdown` ends. Calls that still wait are then refused, and their requests withdrawn.
    pub async fn run(self, shutdown: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        let state = Arc::new(self.state);
        let gate = agent_routes(&state.checkpoint)
            .merge(text_route(&state.checkpoint))
            .route_layer(middleware::from_fn_with_state(state.clone(), access::as_agent));
        let routes = Router::new()
            .route("/", get(web::page))
            .route("/session", post(session::sign_in).get(session::who).delete(session::sign_out))
            .route("/approvals", get(feed::list))
            .route("/approvals/{token}", get(follow::show).post(requests::answer).delete(follow::withdraw))
            .route("/answers", get(requests::lasting))
            .route("/answers/{id}", delete(requests::revoke))
            .route("/events", get(feed::events))
            .route("/board/{verb}", post(board::act).layer(DefaultBodyLimit::max(4 * SMALL_BODY)))
            .route("/tasks", get(board::tasks))
            .route("/tasks/{id}", get(task::show))
            .route("/tasks/{id}/turn", post(task::take_turn))
            .route("/tasks/options", get(task::options))
            .route("/fleet", get(board::fleet))
            .route("/signals", get(board::signals))
            .route("/signals/{id}", get(digest::signal))
            .route("/digest", get(digest::digest))
            .route("/audit", get(pages::entries))
            .route("/audit/verify", get(verification::verify))
            .route("/audit/state", get(verification::state))
            .route("/overview", get(pages::overview))
            .route("/runs", get(pages::runs))
            .route("/runs/{id}", get(run::show))
            .route("/tasks/search", get(pages::tasks))
            .route("/health", get(status::health))
            .route("/metrics", get(status::metrics))
            .route("/openapi.json", get(openapi::document));
        #[cfg(feature = "builtin")]
        let routes = routes
            .route("/runs/{id}/diff", get(run_files::diff))
            .route("/runs/{id}/undo", get(run_files::preview_undo).post(run_files::undo));
        let routes = routes
            .fallback(problem::no_such_route)
            .layer(DefaultBodyLimit::max(SMALL_BODY))
            .merge(gate)
            .layer(middleware::from_fn_with_state(state.clone(), access::guard))
            .merge(web::file_route())
            .with_state(state.clone())
            .into_make_service_with_connect_info::<socket::Connection>();
        let listener = connections::Listener::new(self.listener, state.connections.clone());
        let stopping = state.clone();
        let serving = axum::serve(listener, routes).with_graceful_shutdown(async move {
            shutdown.await;
            stopping.stopping.send_replace(true);
        });
        tokio::select! {
            served = serving => served.map_err(|error| Error::Internal(error.to_string())),
            never = state.clone().keep_index() => match never {},
            never = state.connections.close_those_that_time_out() => match never {},
            () = async { state.stopped().await; tokio::time::sleep(GRACE).await } => Ok(()),
        }
    }
}
