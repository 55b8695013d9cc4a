//! How a stand-in reaches its waiter. Codex's sandbox refuses sockets, but it can open a FIFO on a read-only disk.
//!
//! Other code in Codex's sandbox can open that FIFO too, so no data goes through it. The stand-in locks it, which
//! makes the kernel tell the waiter which process calls. The waiter then opens that process's own pipes, in `/proc`.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::sys::stat::Mode;

use crate::base::home::Home;
use crate::base::keys::hashed;
use crate::base::platform::create_private_folder;

const BETWEEN_KNOCKS: Duration = Duration::from_millis(500);

/// The command's status, or why there is none.
pub(super) type Answer = Result<u8, String>;

/// The stand-in's side.
pub(super) fn call(home: &Home, ticket: &str) -> Answer {
    let mut fifo = open_to_write(&fifo_path(home, ticket)).map_err(|error| {
        format!("this command has run already, or has waited too long ({error}); send it again")
    })?;
    let prepare = || -> io::Result<_> {
        // The waiter finds the pipe for its answer in the place of the standard input.
        let (reader, writer) = io::pipe()?;
        nix::unistd::dup2_stdin(reader)?;
        fcntl(&fifo, FcntlArg::F_SETLK(&whole_file()))?;
        Ok(writer)
    };
    let writer =
        prepare().map_err(|error| format!("cannot reach docket's sandbox ({error}); send it again"))?;
    // A knock fails once the waiter is gone. Closing the pipe then ends the wait for its answer.
    std::thread::spawn(move || {
        while fifo.write(&[0]).err().is_none_or(|error| error.kind() == io::ErrorKind::WouldBlock) {
            std::thread::sleep(BETWEEN_KNOCKS);
        }
        drop(writer);
    });
    let line = BufReader::new(io::stdin()).lines().next().and_then(Result::ok).unwrap_or_default();
    serde_json::from_str(&line).unwrap_or_else(|_| {
        Err("docket gave no answer; check whether this command ran, and if not, send it again".into())
    })
}

/// The waiter's side.
pub(super) struct Listener {
    path: PathBuf,
    fifo: File,
    knocks: mpsc::Receiver<()>,
}

impl Listener {
    pub fn new(home: &Home, ticket: &str) -> io::Result<Self> {
        let path = fifo_path(home, ticket);
        create_private_folder(&super::folder(home))?;
        nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        let fifo = OpenOptions::new().read(true).write(true).open(&path)?;
        let (mut reader, (knocked, knocks)) = (fifo.try_clone()?, mpsc::sync_channel(1));
        std::thread::spawn(move || {
            while matches!(reader.read(&mut [0; 512]), Ok(1..)) {
                let _ = knocked.try_send(());
            }
        });
        Ok(Self { path, fifo, knocks })
    }

    pub fn wait_for_knock(&self, limit: Duration) {
        let _ = self.knocks.recv_timeout(limit);
    }

    /// The id of the process that is calling. It calls until it ends.
    pub fn caller(&self) -> Option<u32> {
        let mut lock = whole_file();
        fcntl(&self.fifo, FcntlArg::F_GETLK(&mut lock)).ok()?;
        u32::try_from(lock.l_pid).ok().filter(|id| *id > 0)
    }

    pub fn stop_taking_calls(&self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop_taking_calls();
    }
}

/// The pipe on which a stand-in waits for its answer.
pub(super) struct AnswerPipe(File);

impl AnswerPipe {
    pub fn of(process: u32) -> io::Result<Self> {
        open_stream(process, 0).map(Self)
    }

    /// A stand-in that is gone needs no answer.
    pub fn send(mut self, answer: &Answer) {
        let _ = self.0.write_all(format!("{}\n", serde_json::json!(answer)).as_bytes());
    }
}

/// A process's standard output and standard error.
pub(super) fn outputs_of(process: u32) -> io::Result<[File; 2]> {
    let outputs = [open_stream(process, 1)?, open_stream(process, 2)?];
    for output in &outputs {
        fcntl(output, FcntlArg::F_SETFL(OFlag::empty()))?;
    }
    Ok(outputs)
}

fn open_stream(process: u32, number: u8) -> io::Result<File> {
    let stream = open_to_write(format!("/proc/{process}/fd/{number}").as_ref())?;
    // Or the caller could have the waiter write a file that it may only read.
    match stream.metadata()?.file_type().is_fifo() || stream.is_terminal() {
        true => Ok(stream),
        false => Err(io::Error::other("its output is neither a pipe nor a terminal")),
    }
}

/// This fails at once for a FIFO that nobody reads.
fn open_to_write(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

/// Whoever lists the folder learns no ticket.
fn fifo_path(home: &Home, ticket: &str) -> PathBuf {
    super::folder(home).join(hashed(ticket))
}

fn whole_file() -> libc::flock {
    libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 }
}
