//! Finds the folder that a line ends in, which is all that any host's shell keeps between commands.
//!
//! The sandboxed shell writes it to a file, so it is as untrusted as the command's output.

use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::base::keys::random_name;
use crate::rules::render::shell_word;

const LONGEST_PATH: u64 = 4096;

/// The file in which a shell leaves its last folder. Dropping this removes the file.
pub(super) struct LastFolder(PathBuf);

impl LastFolder {
    /// `temporary` must have the same path inside the sandbox and outside.
    pub(super) fn new(temporary: &Path) -> Option<Self> {
        Some(Self(temporary.join(random_name(".docket-folder").ok()?)))
    }

    /// The line, followed by the note of its folder. As in Claude Code, one that fails or calls `exit` leaves none.
    pub(super) fn after(&self, line: &str) -> String {
        let file = self.0.to_string_lossy();
        let note = format!("builtin pwd -P >| {} || :", shell_word(&file));
        // After `eval … &&`, a `set -e` in the line would have no effect.
        format!("eval -- {}; {{ case $? in 0) {note};; *) (exit $?);; esac; }} 2>/dev/null", shell_word(line))
    }

    /// `None` unless the file holds the path of a folder that is also there outside the sandbox.
    pub(super) fn read(&self) -> Option<String> {
        // The command may have put a link or a pipe there.
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
        let file = std::fs::File::options().read(true).custom_flags(flags).open(&self.0).ok()?;
        let mut text = String::new();
        file.take(LONGEST_PATH).read_to_string(&mut text).ok()?;
        let folder = text.strip_suffix('\n')?;
        let is_plain = folder.starts_with('/') && !folder.contains(char::is_control);
        (is_plain && Path::new(folder).is_dir()).then(|| folder.to_owned())
    }
}

impl Drop for LastFolder {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
