//! What the host's own rules and mode say about a call, as the model made it.
//!
//! A host applies its rules to the line that docket hands back, and some let a hook's answer overrule them.
//! So docket reads those rules itself, on every call. Nothing here allows a call: it only holds docket back.

mod claude;
mod codex;
mod copilot;
mod gemini;
mod lists;

use std::cell::OnceCell;

use docket_runtime::policy::{PolicySet, SHELL_TOOL};
use docket_runtime::{Access, Caller, Command, Config, DescribedCall, Effects, Rehearsal, ToolSpec};

use super::Host;
use super::event::Event;
use super::launch::Launch;
use super::tools::Call;

/// In these modes a host runs or asks about whatever no rule denies. Any other mode restricts.
const OPEN_MODES: &[&str] = &["default", "manual", "acceptEdits", "auto", "bypassPermissions"];
/// Given a folder, these show no content of the secret files in it.
const LISTING_PROGRAMS: &[&str] = &["cd", "du", "find", "git", "ls", "stat", "test", "tree"];

/// What a host would do with a call. Where several apply, the last of these counts.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ruling {
    /// No rule and no mode restricts it.
    Free,
    /// A mode such as `plan` is on, which the host also applies to a rewritten line.
    RestrictingMode,
    /// A rule has the host ask a person, for this reason.
    Ask(String),
    /// Only the host can tell, for this reason, so it must see the call unchanged.
    Unknown(String),
    /// A rule denies it, for this reason.
    Deny(String),
}

/// One call, with what the hosts' rules look at.
pub(super) struct Inquiry<'a> {
    event: &'a Event,
    call: &'a Call,
    effects: OnceCell<Effects>,
}

impl<'a> Inquiry<'a> {
    pub(super) fn new(event: &'a Event, call: &'a Call) -> Self {
        Self { event, call, effects: OnceCell::new() }
    }

    pub(super) fn ruling(&self, host: Host) -> Ruling {
        let of_rules = match (host, Launch::of_host(&self.event.session)) {
            (Host::Cursor, _) => Err("Cursor keeps its rules where docket cannot read them".into()),
            (_, None) => Err(format!("docket cannot see the options that {host} was started with")),
            (Host::ClaudeCode, Some(launch)) => return claude::ruling(self, &launch),
            (Host::Codex, Some(launch)) => codex::ruling(self, &launch),
            (Host::Gemini, Some(launch)) => gemini::ruling(self, &launch),
            (Host::Copilot, Some(launch)) => copilot::ruling(self, &launch),
        };
        of_rules.unwrap_or_else(Ruling::Unknown).max(self.ruling_of_mode())
    }

    /// Whether Codex would treat the line just the same if it were wrapped in another command.
    pub(super) fn codex_is_indifferent(&self) -> bool {
        Launch::of_host(&self.event.session).is_some_and(|launch| codex::is_indifferent(self, &launch))
    }

    fn ruling_of_mode(&self) -> Ruling {
        match &self.event.mode {
            Some(mode) if !OPEN_MODES.contains(&mode.as_str()) => Ruling::RestrictingMode,
            _ => Ruling::Free,
        }
    }

    /// Whether the line could do or show more outside the sandbox than docket has judged.
    pub(super) fn relies_on_sandbox(&self) -> bool {
        let searches_a_folder = |command: &Command| {
            let mut read = command.files.iter().filter(|file| file.access == Access::Read);
            !LISTING_PROGRAMS.contains(&command.program.as_str())
                && read.any(|file| std::path::Path::new(&file.path).is_dir())
        };
        let mut commands = self.commands().iter();
        commands.any(|command| command.runs_code || command.unknown.is_some() || searches_a_folder(command))
    }

    fn line(&self) -> Option<&str> {
        self.call.arguments["command"].as_str().filter(|_| self.call.tool == SHELL_TOOL)
    }

    fn caller(&self) -> Caller {
        Caller::new("host").workspace(&self.event.project).folder(self.event.folder.join(&self.call.folder))
    }

    fn tool(&self) -> ToolSpec {
        ToolSpec::named(&self.call.tool, self.call.read_only)
    }

    /// A line that cannot be parsed has none, and the checkpoint refuses it.
    fn commands(&self) -> &[Command] {
        let analyse = || {
            let rehearsal = Rehearsal::new(PolicySet::parse(&[]).ok()?, Config::default(), None);
            rehearsal
                .effects(&self.caller(), DescribedCall::new(self.tool(), self.call.arguments.clone()))
                .ok()
        };
        &self.effects.get_or_init(|| analyse().unwrap_or_default()).commands
    }

    /// The words of each command in the line, both as they are written and as they expand.
    fn command_words(&self) -> Vec<Vec<String>> {
        let spellings = |command: &Command| {
            let program = command.program.rsplit('/').next().unwrap_or_default().to_owned();
            let expanded = std::iter::once(program).chain(command.arguments.iter().cloned()).collect();
            [shlex::split(&command.source).unwrap_or_default(), expanded]
        };
        self.commands().iter().flat_map(spellings).collect()
    }
}
