//! Whether a run has processes left, and how they end.

use std::io;
use std::path::Path;
use std::time::SystemTime;

use crate::base::home::Home;

/// Ends all that a run's commands have left running. It returns whether there was anything.
pub fn end_run(_home: Option<&Home>, _workspace: &Path, _run: &str) -> io::Result<bool> {
    Ok(false)
}

/// Whether a run has processes left.
pub fn is_running(_home: Option<&Home>, _workspace: &Path, _run: &str) -> bool {
    false
}

/// When the last of a run's processes ended, if that is known.
pub fn stopped_at(_home: Option<&Home>, _workspace: &Path, _run: &str) -> Option<SystemTime> {
    None
}
