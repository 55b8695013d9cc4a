//! Sends many requests to a reader: the pending list, and the stream of events.
//!
//! Requests can be large and readers slow. So a reader holds only a list of tokens, each request is
//! loaded when the reader can take it, and readers that wait on the same request share one copy.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;

use super::access::Bearer;
use super::problem::Problem;
use super::{Shared, State};
use crate::approval::{Follower, Request};
use crate::base::error::{Error, Result};
use crate::base::ids::RequestToken;

/// How often a quiet stream shows that it is alive.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// How often a stream tells that the log has grown, which makes a page read its data again.
const NEWS_EVERY: Duration = Duration::from_millis(500);
const LOOK_FOR_CHANGES: Duration = Duration::from_millis(100);

/// The JSON of each request that is on its way to some reader, by token.
#[derive(Default)]
pub(super) struct SharedJson(Mutex<HashMap<RequestToken, Weak<[u8]>>>);

impl SharedJson {
    fn share(&self, request: &Request) -> Result<Bytes> {
        let json = serde_json::to_vec(request)?;
        let mut copies = self.0.lock();
        copies.retain(|_, copy| copy.strong_count() > 0);
        let same = copies.get(&request.token).and_then(Weak::upgrade).filter(|copy| **copy == *json);
        let copy = same.unwrap_or_else(|| json.into());
        copies.insert(request.token.clone(), Arc::downgrade(&copy));
        Ok(Bytes::from_owner(copy))
    }
}

struct Reader {
    state: Arc<State>,
    bearer: Bearer,
    unsent: VecDeque<RequestToken>,
}

impl Reader {
    async fn of_pending(state: Arc<State>, bearer: Bearer) -> Result<Self> {
        let unsent = state.checkpoint.approvals().pending_as(|request| request.token).await?.into();
        Ok(Self { state, bearer, unsent })
    }

    /// The next unsent request, as it stands now.
    async fn next_request(&mut self) -> Result<Option<Request>> {
        while let Some(token) = self.unsent.pop_front() {
            if let Ok(request) = self.state.checkpoint.approvals().get_async(&token).await? {
                return Ok(Some(request));
            }
        }
        Ok(None)
    }
}

pub(super) async fn list(state: Shared, bearer: Bearer) -> Result<Response, Problem> {
    bearer.may_look()?;
    let reader = Reader::of_pending(state.0, bearer).await?;
    let requests = stream::try_unfold((reader, ""), |(mut reader, separator)| async move {
        while let Some(request) = reader.next_request().await? {
            if request.state == crate::approval::State::Pending {
                let pieces = [Bytes::from(separator), reader.state.copies.share(&request)?];
                return Ok::<_, Error>(Some((stream::iter(pieces.map(Ok::<_, Error>)), (reader, ","))));
            }
        }
        Ok(None)
    });
    let text = |text: &'static str| stream::iter([Ok(Bytes::from(text))]);
    let body = text(r#"{"pending":["#).chain(requests.try_flatten()).chain(text("]}"));
    Ok(([(header::CONTENT_TYPE, "application/json")], Body::from_stream(body)).into_response())
}

/// Each pending request, a `ready` event, and then each request as it changes.
pub(super) async fn events(state: Shared, bearer: Bearer) -> Result<Response, Problem> {
    bearer.may_look()?;
    let follower = state.checkpoint.approvals().follow_async().await?;
    let events =
        Events { reader: Reader::of_pending(state.0, bearer).await?, follower, is_ready: false, told: None };
    let pieces = stream::unfold(events, |mut events| async move {
        // After a failure the stream ends, and the reader connects again.
        let pieces = events.next().await.ok()??;
        Some((stream::iter(pieces).map(Ok::<_, Error>), events))
    });
    Ok(([(header::CONTENT_TYPE, "text/event-stream")], Body::from_stream(pieces.flatten())).into_response())
}

struct Events {
    reader: Reader,
    follower: Follower,
    is_ready: bool,
    /// The log's length as it was last told, and when it was last looked up.
    told: Option<(u64, Instant)>,
}

impl Events {
    /// The pieces of the next event. `None` once the server stops, or the reader's token is revoked.
    async fn next(&mut self) -> Result<Option<Vec<Bytes>>> {
        let (state, start) = (self.reader.state.clone(), Instant::now());
        let pieces = loop {
            if *state.stopping.borrow() {
                return Ok(None);
            } else if let Some(request) = self.reader.next_request().await? {
                break event("request", state.copies.share(&request)?);
            } else if !self.is_ready {
                self.is_ready = true;
                break event("ready", json!({"now": state.checkpoint.core.clock.now()}).to_string().into());
            } else if self.told.is_none_or(|(_, at)| at.elapsed() >= NEWS_EVERY) {
                let seq = state.checkpoint.core.journal.read_async(|store| store.last_seq()).await?;
                let before = self.told.replace((seq, Instant::now()));
                if before.is_none_or(|(before, _)| before != seq) || start.elapsed() >= HEARTBEAT {
                    let head = json!({"seq": seq, "indexed": state.index.indexed(), "now": state.checkpoint.core.clock.now()});
                    break event("head", head.to_string().into());
                }
            }
            self.reader.unsent = self.follower.changed_tokens().await?.into();
            if self.reader.unsent.is_empty() {
                tokio::time::sleep(LOOK_FOR_CHANGES).await;
            }
        };
        Ok(state.holder_of(&self.reader.bearer.hash).await?.map(|_| pieces))
    }
}

/// Compact JSON holds no line break, so it is always one `data` line.
fn event(name: &str, json: Bytes) -> Vec<Bytes> {
    vec![format!("event: {name}\ndata: ").into(), json, "\n\n".into()]
}
