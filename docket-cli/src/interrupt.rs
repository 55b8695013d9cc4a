//! SIGINT and SIGTERM.

use std::io;
use std::time::Duration;

use docket_runtime::builtin;
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::Failure;

/// How long a command has to clean up after it was interrupted.
const GRACE: Duration = Duration::from_secs(5);

/// Ends at SIGINT or SIGTERM, which from now on no longer end the process by themselves.
pub fn interrupted() -> io::Result<impl Future<Output = ()> + Send + 'static> {
    let signal = next_signal()?;
    Ok(async { _ = signal.await })
}

fn next_signal() -> io::Result<impl Future<Output = SignalKind> + Send + 'static> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt(),
            _ = terminate.recv() => SignalKind::terminate(),
        }
    })
}

/// A signal drops the future, which withdraws its request. A command that is running gets the signal first.
pub async fn unless_interrupted<T>(work: impl Future<Output = T>) -> Result<T, Failure> {
    let mut work = std::pin::pin!(work);
    let signal = tokio::select! {
        signal = next_signal()? => signal,
        done = &mut work => return Ok(done),
    };
    if !builtin::signal_command(signal.as_raw_value()) {
        return Err(Failure::no("REFUSED [run_cancelled]: interrupted, so the call is withdrawn"));
    }
    let stopped =
        |_| Failure::no("the command was interrupted, and was killed since it did not end by itself");
    tokio::time::timeout(GRACE, work).await.map_err(stopped)
}
