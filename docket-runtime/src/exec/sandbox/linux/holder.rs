//! Joins, starts and ends the *holder*: the first process of a run's sandbox, which keeps its namespaces.
//!
//! Each command of the run stays connected to the holder for as long as it has processes. Once the last has
//! gone, or docket has been killed, the holder ends, and the kernel then ends every process in the sandbox.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::net::SendFlags;

use super::descriptors;
use super::holder_process::{HolderSetup, Message};
use crate::base::keys::random_name;
use crate::base::settings::SandboxSettings;
use crate::exec::sandbox::run_folder::{RunFolder, entries};

const SOCKET: &str = "holder";

/// Which holder a command joins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    /// The run's.
    Shared,
    /// One of its own, which still ends with the run.
    Apart,
    /// One of its own, since it has no run.
    Alone,
}

/// One command's connection to its holder.
pub(super) struct Holder {
    connection: UnixStream,
    /// To be joined in this order.
    pub(super) namespaces: Vec<OwnedFd>,
    /// A request for a socket and its answer must not be mixed up with another's.
    asking: Mutex<()>,
}

impl Holder {
    pub(super) fn join(
        run: &RunFolder,
        sharing: Sharing,
        has_network: bool,
        settings: &SandboxSettings,
    ) -> io::Result<Self> {
        let folder = File::open(run.path())?;
        let name = match sharing {
            Sharing::Shared => {
                // Or two commands could each start a holder.
                folder.lock()?;
                if let Ok(holder) = UnixStream::connect(short_path(&folder, SOCKET)).and_then(Self::greeted) {
                    return Ok(holder);
                }
                Some(SOCKET.to_owned())
            }
            Sharing::Apart => Some(random_name(SOCKET).map_err(io::Error::other)?),
            Sharing::Alone => None,
        };
        let listen = |name: String| {
            let _ = std::fs::remove_file(run.path().join(&name));
            UnixListener::bind(short_path(&folder, &name))
        };
        let listener = name.map(listen).transpose()?;
        let stopped = File::options().create(true).append(true).open(run.stopped_file())?;
        let (connection, theirs) = UnixStream::pair()?;
        HolderSetup::new(settings, has_network).start(theirs, listener, stopped)?;
        let holder = Self::greeted(connection);
        // A process that another thread has forked meanwhile would otherwise keep the lock.
        folder.unlock()?;
        holder
    }

    fn greeted(connection: UnixStream) -> io::Result<Self> {
        Ok(Self { namespaces: descriptors::receive(&connection)?, connection, asking: Mutex::default() })
    }

    /// This makes one system call, so it is safe between fork and exec.
    pub(super) fn tell(&self, message: Message) {
        let _ = rustix::net::send(&self.connection, &message.to_bytes(), SendFlags::NOSIGNAL);
    }

    /// A new socket in the sandbox's network.
    pub(super) fn socket(&self, kind: Message) -> io::Result<OwnedFd> {
        let _turn = self.asking.lock();
        self.tell(kind);
        descriptors::receive(&self.connection)?
            .pop()
            .ok_or_else(|| io::Error::other("the sandbox made no socket"))
    }

    pub(super) fn connection(&self) -> BorrowedFd<'_> {
        self.connection.as_fd()
    }
}

/// A socket's path may be only 108 bytes long.
fn short_path(folder: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into()
}

/// Connects to each holder that a run has.
fn all_of(run: &Path) -> Vec<Holder> {
    let Ok(folder) = File::open(run) else { return Vec::new() };
    let names = entries(run).filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
    let connect =
        |name: String| UnixStream::connect(short_path(&folder, &name)).and_then(Holder::greeted).ok();
    names.filter(|name| name.starts_with(SOCKET)).filter_map(connect).collect()
}

pub(in crate::exec::sandbox) fn is_running(run: &Path) -> bool {
    !all_of(run).is_empty()
}

/// Returns once the run's processes are gone, and says whether it had any.
pub(in crate::exec::sandbox) fn end_all(run: &Path) -> bool {
    let holders = all_of(run);
    for holder in &holders {
        holder.tell(Message::EndRun);
        let _ = (&holder.connection).read(&mut [0]);
    }
    !holders.is_empty()
}
