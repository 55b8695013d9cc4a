//! How Codex launched a stand-in, as `/proc` tells it.
//!
//! Nothing that a stand-in says is believed, since the model chooses the shell that starts it. The *launcher* is the
//! stand-in's ancestor that is Codex's own child. Codex wrote its command line, and confined code cannot change that.

use std::path::PathBuf;

use crate::hosts::agents::codex::permissions::Permissions;

const FIRST_OPTION: &str = "--sandbox-policy-cwd";

/// A process, by its folder in `/proc`.
pub(super) struct Process(PathBuf);

impl Process {
    pub fn with_id(id: u32) -> Self {
        Self(format!("/proc/{id}").into())
    }

    fn own() -> Self {
        Self::with_id(std::process::id())
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Self::with_id)
    }

    pub fn is_alive(&self) -> bool {
        self.status("State:").is_some_and(|state| !state.starts_with('Z'))
    }

    pub fn has_in_command_line(&self, text: &str) -> bool {
        self.words().iter().any(|word| word.contains(text))
    }

    pub fn folder(&self) -> std::io::Result<PathBuf> {
        self.0.join("cwd").read_link()
    }

    /// Each variable, as `NAME=value`.
    pub fn environment(&self) -> std::io::Result<Vec<Vec<u8>>> {
        Ok(std::fs::read(self.0.join("environ"))?.split(|byte| *byte == 0).map(Vec::from).collect())
    }

    fn words(&self) -> Vec<String> {
        let line = std::fs::read(self.0.join("cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&line).split_terminator('\0').map(str::to_owned).collect()
    }

    fn status(&self, field: &str) -> Option<String> {
        let status = std::fs::read(self.0.join("status")).ok()?;
        String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| Some(line.strip_prefix(field)?.trim().into()))
    }

    /// This process, or the ancestor of it, whose parent is `codex`.
    fn launcher(self, codex: u32) -> Option<Self> {
        let mut process = self;
        loop {
            match process.status("PPid:")?.parse().ok()? {
                parent if parent == codex => return Some(process),
                parent => process = Self::with_id(parent),
            }
        }
    }

    fn has_our_filters(&self) -> bool {
        ["Seccomp:", "Seccomp_filters:"].iter().all(|field| self.status(field) == Self::own().status(field))
    }

    fn is_unconfined(&self) -> bool {
        let (own, mounts) = (Self::own(), |process: &Self| process.0.join("ns/mnt").read_link().ok());
        self.has_our_filters()
            && self.status("NoNewPrivs:") == own.status("NoNewPrivs:")
            && mounts(self).is_some_and(|theirs| Some(theirs) == mounts(&own))
    }
}

/// What Codex allows the caller. The error says why that is not known.
pub(super) fn permissions(caller: u32, codex: u32, ticket: &str) -> Result<Permissions, &'static str> {
    let launcher = Process::with_id(caller)
        .launcher(codex)
        .filter(|launcher| launcher.has_in_command_line(ticket) && launcher.has_our_filters())
        .ok_or("it cannot see that Codex launched it")?;
    let words = launcher.words();
    match words.iter().position(|word| word == FIRST_OPTION) {
        Some(start) => in_options(&words[start..]).ok_or("Codex gave it limits that docket cannot keep"),
        // Codex's sandbox is off, or the person has let this command leave it.
        None if Process::with_id(caller).is_unconfined() => Ok(Permissions::unlimited()),
        None => Err("Codex confined it in a way that docket does not know"),
    }
}

/// Reads the options of `codex-linux-sandbox`. One that docket does not know may be a limit, such as a network proxy.
fn in_options(words: &[String]) -> Option<Permissions> {
    let (mut words, mut profile) = (words.iter().map(String::as_str), None);
    loop {
        match words.next()? {
            FIRST_OPTION | "--command-cwd" => _ = words.next()?,
            "--permission-profile" => profile = words.next(),
            "--apply-seccomp-then-exec" | "--no-proc" => {}
            "--" => return Permissions::of_profile(&serde_json::from_str(profile?).ok()?),
            _ => return None,
        }
    }
}
