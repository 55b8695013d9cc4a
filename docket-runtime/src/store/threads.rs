//! Bridges between async code and the store, whose methods block.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{JoinHandle, Thread};

use crate::base::error::{Error, Result};

pub(crate) fn start_thread(name: &str, run: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let started = std::thread::Builder::new().name(name.into()).spawn(run);
    started.map_err(|error| Error::Internal(format!("cannot start a thread: {error}")))
}

/// Runs a long job on a thread of its own. Unlike Tokio's blocking pool, that never delays the app's shutdown.
pub(crate) async fn off_thread<T: Send + 'static>(
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (reply, result) = tokio::sync::oneshot::channel();
    start_thread("docket-job", move || drop(reply.send(job())))?;
    result.await.map_err(|_| Error::Internal("a job on the store was cut short".into()))?
}

/// Blocks until the future ends. Tokio's own `block_on` panics inside a task, and this does not.
/// Only another thread can wake the future, so it must not use the calling task's timers or sockets.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    // Tokio would otherwise pause the future to let other tasks run, which none can while this thread is parked.
    let mut future = std::pin::pin!(tokio::task::coop::unconstrained(future));
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::park(),
        }
    }
}
