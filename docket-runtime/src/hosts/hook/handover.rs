//! The files that pass between a hook, the `docket exec` that it has arranged, and the host's shell.
//!
//! They lie where no sandboxed command can reach, under a name that comes from the command's permit.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::handoff::{remove_older, write_new};
use crate::base::home::Home;
use crate::base::ids::PermitToken;
use crate::base::keys::hashed;
use crate::exec::tool::HostRules;
use crate::rules::render::shell_word;

/// One argument holds at most 128 KiB.
const LONGEST_ARGUMENT: usize = 100_000;
/// What a quotation mark grows to, once docket and then the host have quoted the line.
const QUOTED_MARK_BYTES: usize = 20;
/// A line that its host never ran may hold a secret, so it is not kept for longer.
const KEPT_FOR: Duration = Duration::from_secs(3600);

pub(super) fn is_long(line: &str) -> bool {
    line.len() + line.matches('\'').count() * QUOTED_MARK_BYTES > LONGEST_ARGUMENT
}

/// The files of one command that a hook has rewritten.
pub struct Handover {
    /// Each file has this name, with an ending of its own.
    stem: PathBuf,
}

impl Handover {
    /// Nothing is read or made.
    pub fn of(home: &Home, permit: &PermitToken) -> Self {
        // Under `docket work`, the agent knows only the folder of its attempt's script.
        let script = std::env::var_os("DOCKET_SCRIPT").map(PathBuf::from);
        let folder = script.as_deref().and_then(Path::parent).unwrap_or(home.path());
        Self { stem: folder.join("lines").join(hashed(permit.as_str())) }
    }

    pub(super) fn remove_unused(&self) {
        remove_older(self.stem.parent().unwrap_or(&self.stem), KEPT_FOR);
    }

    pub(super) fn leave_line(&self, line: &str) -> io::Result<()> {
        write_new(&self.stem, line)
    }

    /// The line, if it was too long for an argument. It can be taken once.
    pub fn take_line(&self) -> io::Result<String> {
        take(&self.stem)
    }

    pub(super) fn leave_rules(&self, policies: &str) -> io::Result<()> {
        write_new(&self.stem.with_extension("rules"), policies)
    }

    /// The host's own rules for the sandbox. They can be taken once.
    pub fn take_rules(&self) -> io::Result<HostRules> {
        take(&self.stem.with_extension("rules"))?.try_into().map_err(io::Error::other)
    }

    /// What the host's shell must run after the command, to go to the folder that it ended in.
    /// The folder is read as one word, so nothing in its name is run.
    pub(super) fn line_to_follow(&self) -> io::Result<String> {
        let file = self.stem.with_extension("folder");
        write_new(&file, ".")?;
        Ok(format!(r#"builtin cd -- "$(<{})""#, shell_word(&file.to_string_lossy())))
    }

    /// Tells the host's shell where to go. With `None` it stays where it is.
    pub fn leave_folder(&self, folder: Option<&str>) -> io::Result<()> {
        std::fs::write(self.stem.with_extension("folder"), folder.unwrap_or("."))
    }
}

fn take(file: &Path) -> io::Result<String> {
    let text = std::fs::read_to_string(file).map_err(|error| {
        io::Error::other(format!(
            "this command has run already, or has waited too long ({error}); send it again"
        ))
    })?;
    std::fs::remove_file(file).map(|()| text)
}
