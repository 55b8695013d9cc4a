//! Lets a short-lived program, such as `docket exec`, go on supervising its command's background processes.
//!
//! The program splits in two as it starts. One half only waits for the other's status, and exits with it. The
//! other does the work, and then stays for as long as the command has processes.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;

use parking_lot::{Condvar, Mutex};

use super::checked;

static SUPERVISED: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());

/// Counts one command whose processes have outlived it, until this is dropped.
pub(super) struct Outliving(());

impl Outliving {
    pub(super) fn begin() -> Self {
        *SUPERVISED.0.lock() += 1;
        Self(())
    }
}

impl Drop for Outliving {
    fn drop(&mut self) {
        *SUPERVISED.0.lock() -= 1;
        SUPERVISED.1.notify_all();
    }
}

pub(in crate::exec::sandbox) struct WorkingHalf(PipeWriter);

impl WorkingHalf {
    /// Returns only in the working half. It fails if the process has more than one thread.
    pub(in crate::exec::sandbox) fn split() -> io::Result<Self> {
        if std::fs::read_dir("/proc/self/task")?.count() > 1 {
            return Err(io::Error::other("a process that has threads cannot be split"));
        }
        let (mut reader, writer) = io::pipe()?;
        // SAFETY: this process has one thread.
        unsafe {
            let child = libc::fork();
            checked(child)?;
            if child == 0 {
                checked(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))?;
                return Ok(Self(writer));
            }
            drop(writer);
            super::pass_signals_to(child);
            let (mut told, mut status) = ([0], 0);
            if reader.read_exact(&mut told).is_ok() {
                libc::_exit(told[0].into());
            }
            libc::waitpid(child, &raw mut status, 0);
            libc::_exit(if libc::WIFEXITED(status) {
                libc::WEXITSTATUS(status)
            } else {
                128 + libc::WTERMSIG(status)
            })
        }
    }

    pub(in crate::exec::sandbox) fn stay(mut self, status: u8) -> io::Result<()> {
        if *SUPERVISED.0.lock() == 0 {
            return Ok(());
        }
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        // SAFETY: these calls take plain numbers.
        unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, 0);
            libc::setsid();
            (0..3).for_each(|standard| _ = libc::dup2(nothing.as_raw_fd(), standard));
            [libc::SIGINT, libc::SIGTERM]
                .into_iter()
                .for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
        }
        std::env::set_current_dir("/")?;
        self.0.write_all(&[status])?;
        SUPERVISED.1.wait_while(&mut SUPERVISED.0.lock(), |count| *count > 0);
        Ok(())
    }
}
