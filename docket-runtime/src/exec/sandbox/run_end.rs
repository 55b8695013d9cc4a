//! Whether a run still has processes, and how they are ended.

use std::io;
use std::path::Path;
use std::time::SystemTime;

use super::RunFolder;
use super::kept::Why;
#[cfg(target_os = "linux")]
use super::linux::{background::WorkingHalf, holder};
use crate::base::home::Home;

/// Ends all that a run's commands have left running, and returns once that is gone. It says whether there was anything.
pub fn end_run(home: Option<&Home>, workspace: &Path, run: &str) -> io::Result<bool> {
    #[cfg(target_os = "linux")]
    return Ok(holder::end_all(RunFolder::of(home, workspace, run).path()));
    #[cfg(not(target_os = "linux"))]
    Ok(false)
}

/// Whether a run has processes left.
pub fn is_running(home: Option<&Home>, workspace: &Path, run: &str) -> bool {
    #[cfg(target_os = "linux")]
    return holder::is_running(RunFolder::of(home, workspace, run).path());
    #[cfg(not(target_os = "linux"))]
    false
}

/// The hosts that the run's background processes have reached since its last command.
pub(crate) fn take_reached_hosts(home: Option<&Home>, workspace: &Path, run: &str) -> Vec<String> {
    let run = RunFolder::of(home, workspace, run);
    let reached = run.take_untold(run.path()).into_iter().filter(|kept| kept.why == Why::Reached);
    reached.map(|kept| kept.what).collect()
}

/// When the run's last process ended.
pub fn stopped_at(home: Option<&Home>, workspace: &Path, run: &str) -> Option<SystemTime> {
    RunFolder::of(home, workspace, run).stopped_file().metadata().ok()?.modified().ok()
}

/// Lets a short-lived program go on supervising what its commands leave running. Without it, those end with the program.
pub struct Background {
    #[cfg(target_os = "linux")]
    half: WorkingHalf,
}

impl Background {
    /// Call this before the program starts a thread. From here on it runs in a child process, for which its first process waits.
    pub fn prepare() -> io::Result<Self> {
        Ok(Self {
            #[cfg(target_os = "linux")]
            half: WorkingHalf::split()?,
        })
    }

    /// Call this last. If processes are left, it makes the first process exit with `status`, and returns once they are gone.
    pub fn stay(self, status: u8) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        self.half.stay(status)?;
        Ok(())
    }
}
