//! Tells a person at a terminal why a call is slow to start.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::exec::snapshots::Progress;

/// A snapshot that is quicker than this shows no progress.
const QUIET_FOR: Duration = Duration::from_secs(1);

/// Shows on a terminal how far a long snapshot has come, and clears that when it is dropped.
pub(super) struct ProgressLine {
    /// When it is next drawn, and whether it has been.
    state: Mutex<(Instant, bool)>,
}

impl ProgressLine {
    pub(super) fn new() -> Self {
        Self { state: Mutex::new((Instant::now() + QUIET_FOR, false)) }
    }

    pub(super) fn show(&self, Progress { files, of_files, .. }: Progress) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        if now >= state.0 && std::io::stderr().is_terminal() {
            *state = (now + QUIET_FOR / 10, true);
            let _ = write!(
                std::io::stderr(),
                "\rdocket: taking a snapshot for undo, {files} of {of_files} files"
            );
        }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if self.state.get_mut().1 {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        }
    }
}
