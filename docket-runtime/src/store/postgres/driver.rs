//! The small Tokio runtime that does one connection's network work, apart from the app's own.

use std::cell::OnceCell;
use std::sync::Arc;

use tokio::runtime::{Handle, Runtime};
use tokio::sync::oneshot;

use crate::base::error::{Error, Result};
use crate::store::threads::{block_on, start_thread};

pub(super) struct Driver {
    runtime: Arc<OwnRuntime>,
    /// Dropping this ends the thread that runs the runtime, if one was needed.
    stop_thread: OnceCell<oneshot::Sender<()>>,
}

/// A runtime that may be dropped anywhere. A bare one panics if it is dropped inside a task.
struct OwnRuntime(Option<Runtime>);

impl OwnRuntime {
    fn block_on<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.0.as_ref().map(|runtime| runtime.block_on(work))
    }
}

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl Driver {
    pub(super) fn new() -> Result<Self> {
        let built = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime =
            built.map_err(|error| Error::Internal(format!("cannot start the database's driver: {error}")))?;
        Ok(Self { runtime: Arc::new(OwnRuntime(Some(runtime))), stop_thread: OnceCell::new() })
    }

    /// Blocks until `work` ends. `None` if it could not be started.
    pub(super) fn block_on<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        if Handle::try_current().is_err() {
            return self.runtime.block_on(work);
        }
        // The app has called a blocking method from its own runtime, whose threads cannot run a second one.
        self.keep_running().ok()?;
        let _entered = self.runtime.0.as_ref()?.enter();
        Some(block_on(work))
    }

    fn keep_running(&self) -> Result<()> {
        if self.stop_thread.get().is_none() {
            let (runtime, (stop, stopped)) = (self.runtime.clone(), oneshot::channel());
            start_thread("docket-postgres", move || {
                runtime.block_on(async {
                    let _ = stopped.await;
                    tokio::task::yield_now().await;
                });
            })?;
            let _ = self.stop_thread.set(stop);
        }
        Ok(())
    }
}

impl Drop for Driver {
    /// Gives the connection one more turn to say goodbye, or the server would log an error. It waits for no answer.
    fn drop(&mut self) {
        if Handle::try_current().is_ok() {
            let _ = self.keep_running();
        } else {
            self.runtime.block_on(tokio::task::yield_now());
        }
    }
}
