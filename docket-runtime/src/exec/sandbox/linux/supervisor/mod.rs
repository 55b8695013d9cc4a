//! The *supervisor*: a thread outside the sandbox that opens, changes and connects things on a command's behalf.
//!
//! The kernel stops each such system call and sends it here (`request`). The supervisor works out which file is
//! meant (`root`), asks the shields, and then makes the call itself, so the command cannot swap the path after it
//! was judged. If the supervisor dies, all of those calls fail. It knows what it kept back, and the result says so.

mod dispatch;
mod entries;
mod git;
mod names;
mod network;
mod open;
mod processes;
mod request;
mod root;
mod sockets;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::Signal;

use super::background::Outliving;
use super::descriptors;
use super::holder::Holder;
use super::holder_process::Message;
use crate::exec::sandbox::kept::{Kept, Why};
use crate::exec::sandbox::plan::Plan;
use crate::exec::sandbox::shields::{Found, Writing};
use crate::rules::shell::Access;
use network::Network;
use request::Request;
use root::{Root, Target};

/// How often a command's processes, memory and disks are looked at.
const TICK: Duration = Duration::from_millis(250);
/// How long processes get to end by themselves, and to remove their lock files.
const GRACE: Duration = Duration::from_millis(100);

struct Supervisor {
    plan: Arc<Plan>,
    holder: Arc<Holder>,
    listener: Arc<OwnedFd>,
    root: Root,
    network: Network,
    staging: Mutex<git::Staging>,
}

/// One command's supervisor, as the thread that runs the command sees it. Dropping this ends the command's
/// processes, unless they have been let go on.
pub(in crate::exec::sandbox) struct Supervision {
    shared: Arc<Shared>,
    /// Closing it wakes the supervisor.
    stop: UnixStream,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    /// Set once the command has started.
    supervisor: OnceLock<Supervisor>,
    /// Set once the command has ended and left processes behind.
    outliving: OnceLock<Outliving>,
}

impl Supervision {
    /// The command sends its descriptors through `arrival` just before it starts.
    pub(super) fn start(plan: Arc<Plan>, holder: Arc<Holder>, arrival: UnixStream) -> io::Result<Self> {
        let network = Network::open(holder.clone(), &plan.access)?;
        let (shared, (stop, stopped)) = (Arc::<Shared>::default(), UnixStream::pair()?);
        let for_thread = shared.clone();
        let supervise = move || {
            let mut first = [PollFd::new(&arrival, PollFlags::IN), PollFd::new(&stopped, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut first, None)).ok()?;
            let sent = (!first[0].revents().is_empty()).then(|| descriptors::receive(&arrival))?.ok()?;
            let [listener, root, mount_namespace] = sent.try_into().ok()?;
            // SAFETY: this gives the thread its own umask, and takes a plain number.
            super::checked(unsafe { libc::unshare(libc::CLONE_FS) }).ok()?;
            let (root, listener) = (Root::new(root, mount_namespace).ok()?, Arc::new(listener));
            let supervisor = Supervisor { plan, holder, listener, root, network, staging: Mutex::default() };
            for_thread.supervisor.get_or_init(|| supervisor).serve(&stopped, &for_thread.outliving);
            Some(())
        };
        let thread =
            std::thread::Builder::new().name("docket-supervisor".into()).spawn(move || _ = supervise())?;
        Ok(Self { shared, stop, thread: Some(thread) })
    }

    /// Ends all of the command's processes.
    pub(in crate::exec::sandbox) fn kill(&self) {
        if let Some(supervisor) = self.shared.supervisor.get().filter(|supervisor| supervisor.has_processes())
        {
            supervisor.kill_all();
        }
    }

    /// Call this when the command's own process has ended. It returns whether others live on, which they do
    /// only if they `may`.
    pub(in crate::exec::sandbox) fn finish(&self, may: bool) -> bool {
        let Some(supervisor) = self.shared.supervisor.get() else { return false };
        supervisor.holder.tell(Message::Ended);
        // After a commit, git leaves a process behind to tidy up, which is seldom long about it.
        let had_processes = !hangs_up_within(&supervisor.listener, GRACE);
        if had_processes && !may {
            supervisor.signal_all(Signal::TERM);
            hangs_up_within(&supervisor.listener, GRACE);
            supervisor.kill_all();
        }
        supervisor.wrap_up();
        if had_processes && may {
            supervisor.note_unlisted_ports();
        }
        had_processes
    }

    /// Tells a long-running command's user of the ports that their browser cannot reach.
    pub(in crate::exec::sandbox) fn note_unlisted_ports(&self) {
        self.shared.supervisor.get().into_iter().for_each(Supervisor::note_unlisted_ports);
    }

    /// Whether the run was ended under the command.
    pub(in crate::exec::sandbox) fn was_ended(&self) -> bool {
        self.shared.supervisor.get().is_some_and(|supervisor| has_hung_up(supervisor.holder.connection()))
    }

    /// The supervisor goes on until the command's last process has gone.
    pub(in crate::exec::sandbox) fn let_go_on(mut self) {
        self.shared.outliving.get_or_init(Outliving::begin);
        self.thread = None;
    }
}

impl Drop for Supervision {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.kill();
            let _ = self.stop.shutdown(std::net::Shutdown::Both);
            let _ = thread.join();
        }
    }
}

impl Supervisor {
    fn serve(&self, stopped: &UnixStream, outliving: &OnceLock<Outliving>) {
        let sockets = [self.listener.as_fd(), stopped.as_fd()].into_iter().chain(self.network.sockets());
        let mut watched: Vec<_> =
            sockets.map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)).collect();
        let (mut last_tick, mut free_space) = (Instant::now(), Vec::new());
        let tick = Timespec::try_from(TICK).ok();
        loop {
            watched.iter_mut().for_each(PollFd::clear_revents);
            let _ = rustix::event::poll(&mut watched, tick.as_ref());
            if watched[0].revents().contains(PollFlags::IN) {
                self.answer_next();
            } else if !watched[0].revents().is_empty() {
                break;
            }
            if !watched[1].revents().is_empty() {
                if outliving.get().is_none() {
                    break;
                }
                // A closed socket is always ready, so the listener takes its place and asks for nothing.
                watched[1] = PollFd::new(&self.listener, PollFlags::empty());
            }
            let ready = watched[2..].iter().enumerate().filter(|(_, socket)| !socket.revents().is_empty());
            ready.for_each(|(place, _)| self.network.serve(place, &self.plan));
            if last_tick.elapsed() >= TICK {
                self.enforce_limits(&mut free_space);
                if outliving.get().is_some() {
                    self.plan.run.leave_for_next_command(&self.plan.kept.take(false));
                }
                last_tick = Instant::now();
            }
        }
        self.holder.tell(Message::Gone);
        if outliving.get().is_some() {
            self.wrap_up();
            self.plan.run.leave_for_next_command(&self.plan.kept.take(false));
        }
    }

    fn answer_next(&self) {
        let Some(request) = Request::receive(&self.listener) else { return };
        let answer = || {
            self.settle_staged(false);
            self.dispatch(&request)
        };
        let reply = catch_unwind(AssertUnwindSafe(answer)).unwrap_or(Err(Errno::IO));
        request.answer(&self.listener, reply);
    }

    fn has_processes(&self) -> bool {
        !has_hung_up(&self.listener)
    }

    fn wrap_up(&self) {
        self.settle_staged(true);
        let left = self.plan.shields.hand_over(|path| self.root.at(path).ok()?.content());
        left.into_iter().for_each(|kept| self.plan.kept.add(kept));
        self.plan.shields.git.finish();
    }

    fn note_unlisted_ports(&self) {
        let ports = self.network.unlisted_ports();
        if !ports.is_empty() {
            let open = self.ports_of_run();
            ports.intersection(&open).for_each(|port| self.plan.kept.add(Kept::new(Why::Unlisted, port)));
        }
    }

    fn refuse(&self, kept: Kept) -> Errno {
        if kept.why != Why::ReadOnly {
            self.plan.kept.add(kept);
            return Errno::ACCESS;
        }
        // If the user could not write there either, the command gets what it would get outside.
        let nearest = Path::new(&kept.what).ancestors().find(|path| path.exists());
        if nearest.is_some_and(crate::base::platform::is_read_only) {
            return Errno::ACCESS;
        }
        self.plan.kept.add(kept);
        Errno::ROFS
    }

    fn refuse_writing(&self, path: &Path, writing: Writing) -> Errno {
        self.refuse(if let Writing::Refused(kept) = writing {
            kept
        } else {
            Kept::path(Why::Protected, path)
        })
    }

    fn check_writing(&self, target: &Target) -> Result<(), Errno> {
        match self.plan.shields.writing(&target.path, target) {
            Writing::Open => Ok(()),
            other => Err(self.refuse_writing(&target.path, other)),
        }
    }

    /// A missing folder is the command's own mistake, unless it is missing only in the sandbox.
    fn check_folder_of(&self, target: &Target) -> Result<(), Errno> {
        match self.root.folder(&target.path.with_file_name("")) {
            Err(Errno::NOENT) => Err(self.missing(&target.path, Access::Write)),
            found => found.map(drop),
        }
    }

    fn missing(&self, path: &Path, access: Access) -> Errno {
        if let Some(kept) = self.plan.shields.missed(path, access) {
            self.plan.kept.add(kept);
        }
        Errno::NOENT
    }
}

fn has_hung_up(socket: impl AsFd) -> bool {
    hangs_up_within(socket, Duration::ZERO)
}

fn hangs_up_within(socket: impl AsFd, wait: Duration) -> bool {
    let mut state = [PollFd::new(&socket, PollFlags::empty())];
    rustix::event::poll(&mut state, Some(&Timespec::try_from(wait).unwrap_or_default())).is_ok()
        && state[0].revents().contains(PollFlags::HUP)
}
