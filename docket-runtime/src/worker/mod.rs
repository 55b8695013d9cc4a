//! A worker claims tasks from the board, and runs an agent on each behind the checkpoint. `docket work` is one.
//!
//! ```no_run
//! use docket_runtime::worker::{Event, Options, Worker};
//! use docket_runtime::{Home, Runtime, board::Preset};
//!
//! # async fn embed() -> Result<(), Box<dyn std::error::Error>> {
//! let home = Home::from_env()?;
//! let runtime = Runtime::builder().home(home.clone()).build()?;
//! let mut options = Options::new(home, "sonnet", "/usr/local/bin/docket");
//! options.roles = vec!["implementer".into()];
//! options.preset = Some(Preset::ClaudeCode);
//!
//! let worker = Worker::new(&runtime, options).await?;
//! let running = tokio::spawn(worker.clone().run(|event| match event {
//!     Event::Report(report) => println!("{}: {}", report.id, report.outcome),
//!     Event::Notice(notice) => eprintln!("{notice}"),
//! }));
//! // Later, let the running tasks finish.
//! worker.drain();
//! running.await??;
//! # Ok(())
//! # }
//! ```
//!
//! To read it, start at `jobs`, which claims a task, and go on to `attempt`, which sees the task through.

mod agent;
mod attempt;
mod blame;
mod credit;
mod deliver;
mod endpoint;
mod events;
mod gemini_home;
mod git;
mod integrate;
mod jobs;
mod lease;
mod options;
mod output;
mod presets;
mod prompt;
mod pull_request;
mod report;
mod reset_time;
mod shell;
mod spinning;
mod startup;
mod text;
mod trailers;
mod transcript;

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::api::{Backend, Failed};
use crate::board::{Actor, Checkout, Claim, Family};
use crate::checkpoint::Checkpoint;
use blame::Trials;
pub use events::{AttemptOutcome, Event, Notice, Report};
use git::Repository;
use jobs::Activity;
pub use options::{Options, Server};
pub use startup::sees_only_some_calls;
pub use transcript::Transcript;

/// Claims tasks and works on them. It needs a Tokio runtime with timers and I/O on.
pub struct Worker {
    options: Options,
    actor: Actor,
    /// The family's settings, with the options applied.
    family: Family,
    /// One for each role, in the order in which they are tried.
    claims: Vec<Claim>,
    /// The server's address, or the home's path. It keeps apart the files of two boards, whose tasks have the same ids.
    board_name: String,
    /// Where the board is.
    backend: Backend,
    /// Takes the agent's calls, and has the built-in tools. Under a server, it stores nothing.
    checkpoint: Checkpoint,
    /// Where the work is done if there is no repository.
    folder: PathBuf,
    repository: Option<Repository>,
    /// The repository, as the board knows it.
    checkout: Checkout,
    /// The first of its slots, which keep it apart from other workers of the same name.
    first_slot: u32,
    trials: Trials,
    /// When it last asked a remote whether a broken branch has moved.
    asked_remote_at: Mutex<Option<std::time::Instant>>,
    startup_notices: Vec<Notice>,
    phase: watch::Sender<Phase>,
    activity: Mutex<Activity>,
}

/// A worker only moves forward through these.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Working,
    Draining,
    Stopping,
}

impl Worker {
    /// Works until it is drained or stopped, or has been idle for [`Options::until_empty_for`].
    ///
    /// A task that fails is a [`Report`]. An error means that this worker would fail every task. `on_event`
    /// runs on the executor, so it should not block. Dropping the future ends the agents, and leaves their
    /// leases to run out.
    pub async fn run(self: Arc<Self>, mut on_event: impl FnMut(Event) + Send) -> Result<(), Failed> {
        for notice in &self.startup_notices {
            on_event(Event::Notice(notice.clone()));
        }
        let on_event = Mutex::new(on_event);
        let emit = |event| (*on_event.lock())(event);
        self.remove_leftovers().await;
        let (worker, emit) = (&self, &emit);
        let job = |slot| async move { worker.run_job(slot, emit).await.inspect_err(|_| worker.drain()) };
        let ended = tokio::select! {
            ended = join_all((0..self.options.jobs).map(job)) => ended,
            never = self.patrol() => never,
        };
        self.leave().await;
        ended.into_iter().collect()
    }

    /// Claims no more tasks, and lets the running ones finish.
    pub fn drain(&self) {
        self.phase.send_modify(|phase| *phase = Phase::Draining.max(*phase));
    }

    /// Claims no more tasks, ends the running agents, and gives their tasks back.
    pub fn stop(&self) {
        self.phase.send_replace(Phase::Stopping);
    }

    async fn until(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|now| *now >= phase).await;
    }
}

/// Runs work that reads or writes files on a thread where it may block.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Failed> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Failed::Trouble(error.to_string()))
}
