//! Keeps the server within the process's limit on open files, so that an approver can always get in.
//!
//! A connection is idle unless a request with a valid token is in progress on it. Such requests may
//! fill only part of the room, so there is always an idle connection to close for a new one.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Notify;

use super::socket::{Connection, Socket};
use crate::channel::Scope;

/// For the store, the policies and the other channels.
const FILES_KEPT_BACK: usize = 128;
const USUAL_FILE_LIMIT: usize = 1024;
/// A token with fewer requests than this in progress is not the one that fills the server.
const FEW_REQUESTS: usize = 16;
const LOOK_FOR_TIMEOUTS: Duration = Duration::from_secs(1);
const LOOK_FOR_ROOM: Duration = Duration::from_millis(50);

/// The open connections, and the requests in progress on them.
pub(super) struct Connections {
    capacity: usize,
    open: Mutex<HashMap<u64, Connection>>,
    one_has_closed: Notify,
    in_progress: Mutex<InProgress>,
}

#[derive(Default)]
struct InProgress {
    total: usize,
    /// By the token's hash.
    by_token: HashMap<String, usize>,
}

/// One request's share of the room. Its connection stays open for as long as this is kept.
pub(super) struct Place {
    connections: Arc<Connections>,
    connection: Connection,
    token: String,
}

impl Connections {
    pub(super) fn within_file_limit() -> Arc<Self> {
        let files = getrlimit(Resource::RLIMIT_NOFILE)
            .map_or(USUAL_FILE_LIMIT, |(soft, _)| usize::try_from(soft).unwrap_or(usize::MAX));
        Arc::new(Self {
            capacity: files - FILES_KEPT_BACK.min(files / 2),
            open: Mutex::default(),
            one_has_closed: Notify::new(),
            in_progress: Mutex::default(),
        })
    }

    /// `None` if the server is too full for this request. A token that holds many long requests is
    /// turned away first, and an approver last.
    pub(super) fn take_place(
        self: &Arc<Self>,
        connection: &Connection,
        token: &str,
        scope: Scope,
        may_last: bool,
    ) -> Option<Place> {
        let mut in_progress = self.in_progress.lock();
        let holds_many = in_progress.by_token.get(token).is_some_and(|count| *count >= FEW_REQUESTS);
        let tenths = match scope {
            _ if may_last && holds_many => 7,
            Scope::Agent | Scope::Viewer => 8,
            Scope::Approver => 9,
        };
        if in_progress.total >= self.capacity / 10 * tenths {
            return None;
        }
        in_progress.total += 1;
        *in_progress.by_token.entry(token.to_owned()).or_default() += 1;
        connection.begin_request();
        Some(Place { connections: self.clone(), connection: connection.clone(), token: token.to_owned() })
    }

    pub(super) fn forget(&self, id: u64) {
        self.open.lock().remove(&id);
        self.one_has_closed.notify_one();
    }

    fn is_full(&self) -> bool {
        self.open.lock().len() >= self.capacity
    }

    /// Closes the connection that has been idle longest, and waits a moment for its file.
    async fn make_room(&self) {
        let longest_idle = {
            let open = self.open.lock();
            let idle = open.values().filter_map(|connection| Some((connection.spare_since()?, connection)));
            idle.min_by_key(|(since, _)| *since).map(|(_, connection)| connection.clone())
        };
        if let Some(connection) = longest_idle {
            connection.close();
        }
        let _ = tokio::time::timeout(LOOK_FOR_ROOM, self.one_has_closed.notified()).await;
    }

    /// Never ends.
    pub(super) async fn close_those_that_time_out(&self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(LOOK_FOR_TIMEOUTS).await;
            self.open.lock().values().filter(|open| open.has_timed_out()).for_each(Connection::close);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.connection.end_request();
        let mut in_progress = self.connections.in_progress.lock();
        in_progress.total -= 1;
        match in_progress.by_token.get_mut(&self.token) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = in_progress.by_token.remove(&self.token),
        }
    }
}

/// Accepts connections while there is room, and makes room when there is none.
pub(super) struct Listener {
    listener: TcpListener,
    connections: Arc<Connections>,
    accepted: u64,
}

impl Listener {
    pub(super) fn new(listener: TcpListener, connections: Arc<Connections>) -> Self {
        Self { listener, connections, accepted: 0 }
    }
}

impl axum::serve::Listener for Listener {
    type Io = Socket;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Socket, SocketAddr) {
        let (stream, address) = loop {
            match self.listener.accept().await {
                Ok(accepted) => break accepted,
                // The rest of the process may have used up the files.
                Err(_) => self.connections.make_room().await,
            }
        };
        while self.connections.is_full() {
            self.connections.make_room().await;
        }
        // A long answer is written in pieces, and none should wait for the client to confirm the last.
        let _ = stream.set_nodelay(true);
        self.accepted += 1;
        let socket = Socket::new(stream, self.accepted, self.connections.clone());
        self.connections.open.lock().insert(self.accepted, socket.connection());
        (socket, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}
