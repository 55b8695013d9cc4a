//! A relay in front of PostgreSQL that stalls each message until another task on the test's executor has run.
//!
//! An operation that blocks the executor while it waits for the store keeps that task from running, so
//! the message is never released. This checks every query of an operation, not only its first.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

#[derive(Clone)]
pub struct Relay {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Leads to the other task. Without it, messages pass freely.
    other_task: Option<UnboundedSender<mpsc::Sender<()>>>,
    /// When to give up on that task, so that a failing test ends.
    give_up_after: Duration,
    released: usize,
    was_blocked: bool,
}

impl Relay {
    pub fn to(url: &str) -> Self {
        let server = url.rsplit_once('@').unwrap().1.split('/').next().unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
        let relay = Self { url, state: Arc::default() };
        let serving = relay.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, relay) = (TcpStream::connect(&server).unwrap(), serving.clone());
                let (from, to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
                std::thread::spawn(move || forward(from, to, || {}));
                std::thread::spawn(move || forward(client, server, || relay.stall()));
            }
        });
        relay
    }

    fn stall(&self) {
        let (state, (release, released)) = (self.state.lock().unwrap(), mpsc::channel());
        let Some(Ok(())) = state.other_task.as_ref().map(|task| task.send(release)) else { return };
        let give_up_after = state.give_up_after;
        drop(state);
        let outcome = released.recv_timeout(give_up_after);
        let mut state = self.state.lock().unwrap();
        if outcome == Err(mpsc::RecvTimeoutError::Timeout) {
            (state.was_blocked, state.other_task) = (true, None);
        } else {
            state.released += 1;
        }
    }

    /// Starts the other task on the current executor, and the stalling.
    pub fn start_stalling(&self, give_up_after: Duration) {
        let (other_task, mut stalled) = unbounded_channel();
        *self.state.lock().unwrap() =
            State { other_task: Some(other_task), give_up_after, ..State::default() };
        tokio::spawn(async move {
            while let Some(release) = stalled.recv().await {
                let _ = release.send(());
            }
        });
    }

    pub fn was_blocked(&self) -> bool {
        self.state.lock().unwrap().was_blocked
    }

    /// Checks that the operation used the store, and that the other task ran during each of its waits.
    pub async fn check<T>(&self, name: &str, operation: impl Future<Output = T>) -> T {
        let before = self.state.lock().unwrap().released;
        let output = Box::pin(operation).await;
        assert!(!self.was_blocked(), "{name} blocked the executor");
        assert!(self.state.lock().unwrap().released > before, "{name} did not use the store");
        output
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream, before_each: impl Fn()) {
    let mut buffer = [0; 1 << 16];
    to.set_nodelay(true).unwrap();
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        before_each();
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
