//! SIGINT and SIGTERM.

use std::io::{self};

use tokio::signal::unix::{SignalKind, signal};

use crate::failure::Failure;

/// Ends at SIGINT or SIGTERM, which from now on no longer end the process by themselves.
pub fn interrupted() -> io::Result<impl Future<Output = ()> + Send + 'static> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// A signal drops the future, which withdraws its request and ends its command.
pub async fn unless_interrupted<T>(work: impl Future<Output = T>) -> Result<T, Failure> {
    tokio::select! {
        () = interrupted()? => Err(Failure::no("REFUSED [run_cancelled]: interrupted, so the call is withdrawn")),
        done = work => Ok(done),
    }
}
