//! One client's socket, which notes when it was last used and which the server can close from outside.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::extract::connect_info::Connected;
use axum::serve::IncomingStream;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::connections::{Connections, Listener};

/// How long a client may send no request, pause in a body, or read nothing of an answer.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(20);
/// Even on a full server, a client has this long to send its request.
const TIME_TO_SPEAK: Duration = Duration::from_secs(1);
const PARTING_ERROR: &str =
    r#"{"ok":false,"error":"no whole request came in time, so the server closed the connection; try again"}"#;

/// What the server knows of a socket that a task of its own is serving.
#[derive(Clone)]
pub(super) struct Connection(Arc<(Mutex<Activity>, AtomicWaker)>);

struct Activity {
    /// Only those with a valid token count.
    requests_in_progress: usize,
    idle_since: Instant,
    last_written: Option<Instant>,
    /// Set while the client reads nothing of what is waiting for it.
    stalled_since: Option<Instant>,
    must_close: bool,
}

impl Connection {
    fn activity(&self) -> parking_lot::MutexGuard<'_, Activity> {
        self.0.0.lock()
    }

    fn waker(&self) -> &AtomicWaker {
        &self.0.1
    }

    pub(super) fn begin_request(&self) {
        let mut activity = self.activity();
        activity.requests_in_progress += 1;
        activity.must_close = false;
    }

    pub(super) fn end_request(&self) {
        let mut activity = self.activity();
        activity.requests_in_progress -= 1;
        activity.idle_since = Instant::now();
    }

    /// Since when it has been idle, if it may be closed to make room.
    pub(super) fn spare_since(&self) -> Option<Instant> {
        let Activity { requests_in_progress, idle_since, must_close, .. } = *self.activity();
        (requests_in_progress == 0 && !must_close && idle_since.elapsed() >= TIME_TO_SPEAK)
            .then_some(idle_since)
    }

    pub(super) fn has_timed_out(&self) -> bool {
        let Activity { requests_in_progress, idle_since, last_written, stalled_since, .. } = *self.activity();
        let quiet_since = last_written.map_or(idle_since, |written| written.max(idle_since));
        stalled_since.is_some_and(|since| since.elapsed() >= MAX_WAIT)
            || (requests_in_progress == 0 && quiet_since.elapsed() >= MAX_WAIT)
    }

    /// Its next read or write fails, which ends the task that serves it.
    pub(super) fn close(&self) {
        self.activity().must_close = true;
        self.waker().wake();
    }
}

impl Connected<IncomingStream<'_, Listener>> for Connection {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        stream.io().connection()
    }
}

pub(super) struct Socket {
    stream: TcpStream,
    id: u64,
    connection: Connection,
    connections: Arc<Connections>,
    has_spoken: bool,
}

impl Socket {
    pub(super) fn new(stream: TcpStream, id: u64, connections: Arc<Connections>) -> Self {
        let activity = Activity {
            requests_in_progress: 0,
            idle_since: Instant::now(),
            last_written: None,
            stalled_since: None,
            must_close: false,
        };
        let connection = Connection(Arc::new((Mutex::new(activity), AtomicWaker::new())));
        Self { stream, id, connection, connections, has_spoken: false }
    }

    pub(super) fn connection(&self) -> Connection {
        self.connection.clone()
    }

    /// Fails once the connection must close, and has the task woken when that time comes.
    fn check_open(&self, context: &Context) -> io::Result<()> {
        self.connection.waker().register(context.waker());
        let mut activity = self.connection.activity();
        if !activity.must_close {
            return Ok(());
        }
        // A client that has had no answer at all is told why, if that takes no waiting.
        if activity.last_written.replace(Instant::now()).is_none() {
            let answer = format!(
                "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\n\
                 content-type: application/json\r\ncontent-length: {}\r\n\r\n{PARTING_ERROR}",
                PARTING_ERROR.len()
            );
            let _ = self.stream.try_write(answer.as_bytes());
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        if read.is_ready() && !self.has_spoken {
            // A busy server may come late to a request that was sent at once, so the client's time starts here.
            self.has_spoken = true;
            let mut activity = self.connection.activity();
            (activity.idle_since, activity.must_close) = (Instant::now(), false);
        }
        self.check_open(context)?;
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.check_open(context)?;
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        let mut activity = self.connection.activity();
        if written.is_ready() {
            (activity.last_written, activity.stalled_since) = (Some(Instant::now()), None);
        } else {
            activity.stalled_since.get_or_insert_with(Instant::now);
        }
        written
    }

    /// Without this, hyper would copy each answer into a buffer of the connection's own.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.connections.forget(self.id);
    }
}
