//! Takes writes from any number of tasks and commits them in batches, so that they share one sync.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::Transaction;
use super::reader::Reader;
use super::writer::Writer;
use crate::base::clock::Clock;
use crate::base::error::{Error, Result};
use crate::base::home::Home;
use crate::base::keys::Keys;
use crate::store::{Durability, Expected, start_thread};

/// While commits are this quick, a lone caller makes its own: waking a thread and being woken by it
/// would add much to the wait, and no other task is held up for long.
const QUICK: Duration = Duration::from_millis(1);

/// How many closed journals of this process are still committing their queues.
static CLOSING: Mutex<usize> = Mutex::new(0);
static CLOSED: Condvar = Condvar::new();

pub(crate) struct Journal {
    pub(crate) keys: Arc<Keys>,
    pub(super) home: Option<Home>,
    pub(crate) max_wait: Duration,
    /// With the usual length of its commits.
    pub(super) writer: Mutex<(Writer, Duration)>,
    pub(super) reader: Reader,
    queue: Mutex<Queue>,
    queued: Condvar,
    writes: AtomicUsize,
    writes_in_flight: AtomicUsize,
}

#[derive(Default)]
struct Queue {
    jobs: Vec<Box<dyn Job>>,
    thread: Option<JoinHandle<()>>,
    is_served: bool,
    /// The runtime is gone, so the thread ends whenever it has nothing to do.
    closed: bool,
}

trait Job: Send {
    fn durability(&self) -> Durability;
    fn expected(&self) -> &[Expected];
    fn run(&mut self, transaction: &mut Transaction) -> Result<()>;
    /// Called with no lock held, because dropping a result may write again.
    fn finish(self: Box<Self>, committed: Result<()>);
}

struct Write<F, T> {
    durability: Durability,
    expected: Vec<Expected>,
    work: Option<F>,
    result: Option<T>,
    reply: oneshot::Sender<Result<T>>,
}

impl<T: Send, F: FnOnce(&mut Transaction) -> Result<T> + Send> Job for Write<F, T> {
    fn durability(&self) -> Durability {
        self.durability
    }

    fn expected(&self) -> &[Expected] {
        &self.expected
    }

    fn run(&mut self, transaction: &mut Transaction) -> Result<()> {
        self.result = self.work.take().map(|work| work(transaction)).transpose()?;
        Ok(())
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let Self { reply, result, .. } = *self;
        let _ = reply.send(committed.and_then(|()| result.ok_or_else(lost)));
    }
}

fn lost() -> Error {
    Error::Internal("a write to the store was cut short".into())
}

impl Journal {
    /// Without a home, the store is in memory.
    pub(crate) fn open(home: Option<Home>, clock: Clock, max_wait: Duration) -> Result<Arc<Self>> {
        let max_wait = max_wait.max(Duration::from_millis(1));
        let writer = match &home {
            Some(home) => Writer::open(home, clock, max_wait)?,
            None => Writer::in_memory(clock)?,
        };
        Ok(Arc::new(Self {
            keys: writer.keys.clone(),
            home,
            max_wait,
            writer: Mutex::new((writer, Duration::ZERO)),
            reader: Reader::default(),
            queue: Mutex::default(),
            queued: Condvar::new(),
            writes: AtomicUsize::new(0),
            writes_in_flight: AtomicUsize::new(0),
        }))
    }

    /// Runs `work` in a transaction, and returns its result once that is committed. An error from
    /// `work` fails all that share the transaction, so it is only for failures of the store.
    pub(crate) async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        durability: Durability,
        work: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write_expecting(Vec::new(), durability, work).await
    }

    /// Like [`Self::write`], for work that will read these rows. A server sends them with its lock.
    pub(crate) async fn write_expecting<T: Send + 'static>(
        self: &Arc<Self>,
        expected: Vec<Expected>,
        durability: Durability,
        work: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _in_flight = InFlight::enter(&self.writes_in_flight);
        // Now and then, lets other tasks on this thread arrive, or each would seem alone for ever.
        if self.writes.fetch_add(1, Ordering::Relaxed).is_multiple_of(16) {
            tokio::task::yield_now().await;
        }
        let (reply, result) = oneshot::channel();
        let alone = self.writes_in_flight.load(Ordering::Relaxed) == 1;
        self.submit(Box::new(Write { durability, expected, work: Some(work), result: None, reply }), alone);
        result.await.map_err(|_| lost())?
    }

    pub(crate) fn home(&self) -> Option<&Home> {
        self.home.as_ref()
    }

    /// Whether the store is a server's, which may be slow or out of reach.
    pub(crate) fn is_shared(&self) -> bool {
        self.home().is_some_and(Home::is_shared)
    }

    /// Commits what is queued, and ends the thread. It returns before that is done if the wait for
    /// PostgreSQL would hold up a Tokio runtime; that runtime's shutdown then waits instead.
    pub(crate) fn close(&self) {
        let thread = {
            let mut queue = self.queue.lock();
            queue.closed = true;
            queue.thread.take()
        };
        self.queued.notify_one();
        let Some(thread) = thread.filter(|thread| thread.thread().id() != std::thread::current().id()) else {
            return;
        };
        *CLOSING.lock() += 1;
        let join = JoinOnDrop(Some(thread));
        match tokio::runtime::Handle::try_current() {
            Ok(executor) if self.is_shared() => drop(executor.spawn_blocking(move || drop(join))),
            _ => drop(join),
        }
    }

    fn submit(self: &Arc<Self>, job: Box<dyn Job>, alone: bool) {
        let mut jobs = vec![job];
        let idle_writer = alone.then(|| self.writer.try_lock()).flatten().filter(|writer| writer.1 < QUICK);
        if let Some(writer) = idle_writer.filter(|_| self.queue.lock().jobs.is_empty()) {
            jobs = commit(writer, jobs, Duration::ZERO);
        }
        if jobs.is_empty() {
            return;
        }
        let mut queue = self.queue.lock();
        if !queue.is_served {
            let journal = self.clone();
            queue.thread = start_thread("docket-journal", move || journal.serve()).ok();
            queue.is_served = queue.thread.is_some();
        }
        if queue.is_served {
            queue.jobs.append(&mut jobs);
            self.queued.notify_one();
        } else {
            drop(queue);
            self.commit_patiently(self.writer.lock(), jobs);
        }
    }

    fn serve(&self) {
        loop {
            let mut queue = self.queue.lock();
            self.queued.wait_while(&mut queue, |queue| queue.jobs.is_empty() && !queue.closed);
            if queue.jobs.is_empty() {
                queue.is_served = false;
                return;
            }
            drop(queue);
            // The writer is taken first, so that no later job can overtake these.
            let writer = self.writer.lock();
            let jobs = std::mem::take(&mut self.queue.lock().jobs);
            self.commit_patiently(writer, jobs);
        }
    }

    fn commit_patiently(&self, writer: MutexGuard<(Writer, Duration)>, jobs: Vec<Box<dyn Job>>) {
        for job in commit(writer, jobs, self.max_wait) {
            job.finish(Err(Error::locked()));
        }
    }

    /// Arranges for `work` to be written if the returned value is dropped after `transaction` commits.
    pub(crate) fn on_abandon(
        self: &Arc<Self>,
        transaction: &Transaction,
        work: impl FnOnce(&mut Transaction) -> Result<()> + Send + Sync + 'static,
    ) -> Abandon {
        Abandon {
            journal: self.clone(),
            committed: transaction.committed.clone(),
            work: Some(Box::new(work)),
        }
    }
}

/// Gives the jobs back, not yet run, if the store stayed locked.
fn commit(
    mut writer: MutexGuard<(Writer, Duration)>,
    mut jobs: Vec<Box<dyn Job>>,
    max_wait: Duration,
) -> Vec<Box<dyn Job>> {
    let durability = jobs.iter().map(|job| job.durability()).max().unwrap_or(Durability::Unsynced);
    let start = Instant::now();
    let expected = jobs.iter().flat_map(|job| job.expected()).cloned().collect();
    let mut run_all =
        |transaction: &mut Transaction| jobs.iter_mut().try_for_each(|job| job.run(transaction));
    let committed =
        catch_unwind(AssertUnwindSafe(|| writer.0.commit(durability, max_wait, expected, &mut run_all)))
            .unwrap_or_else(|_| {
                writer.0.store.roll_back();
                Err(lost())
            });
    // One slow commit, such as a WAL checkpoint, should not count as a slow disk.
    writer.1 = (writer.1 * 7 + start.elapsed().min(QUICK * 4)) / 8;
    drop(writer);
    if !matches!(committed, Ok(false)) {
        jobs.drain(..).for_each(|job| job.finish(committed.clone().map(drop)));
    }
    jobs
}

/// Waits for a thread, even if Tokio drops the task that was to do so.
struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            let _ = thread.join();
        }
        *CLOSING.lock() -= 1;
        CLOSED.notify_all();
    }
}

impl super::AuditLog {
    /// Blocks until every runtime that has been dropped has written its last entries, such as a cancelled call's.
    /// Tokio's ordinary shutdown waits for them too, so only a program that cuts that short needs this.
    pub fn wait_for_last_entries() {
        CLOSED.wait_while(&mut CLOSING.lock(), |count| *count > 0);
    }
}

struct InFlight<'a>(&'a AtomicUsize);

impl<'a> InFlight<'a> {
    fn enter(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

type Cleanup = Box<dyn FnOnce(&mut Transaction) -> Result<()> + Send + Sync>;

/// Keeps the log true when a future is dropped halfway.
pub(crate) struct Abandon {
    journal: Arc<Journal>,
    committed: Arc<AtomicBool>,
    work: Option<Cleanup>,
}

impl Abandon {
    pub(crate) fn disarm(mut self) {
        self.work = None;
    }
}

impl Drop for Abandon {
    fn drop(&mut self) {
        if self.work.is_some() && self.committed.load(Ordering::Acquire) {
            let job = Write {
                durability: Durability::Unsynced,
                expected: Vec::new(),
                work: self.work.take(),
                result: None,
                reply: oneshot::channel().0,
            };
            self.journal.submit(Box::new(job), true);
            // With the runtime gone, nobody else will see this write through.
            let is_closed = self.journal.queue.lock().closed;
            if is_closed {
                self.journal.close();
            }
        }
    }
}
