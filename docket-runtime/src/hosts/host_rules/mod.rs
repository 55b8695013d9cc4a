//! What the host's own rules and mode say about a call, as the model made it.
//!
//! A host applies its rules to the line that docket hands back, and some let a hook's answer overrule them.
//! So docket reads those rules itself, on every call. Nothing here allows a call: it only holds docket back.

mod for_sandbox;
pub(super) mod lists;
pub(super) mod process;

use std::cell::{OnceCell, RefCell};

use super::Host;
use super::hook::event::Event;
use super::tools::TranslatedCall;
use super::unconfined::KeyFile;
use crate::base::settings::Config;
use crate::checkpoint::{Caller, Rehearsal};
use crate::exec::tool::ToolSpec;
use crate::rules::policy::PolicySet;
use crate::rules::shell::{Access, Command, Effects};
use process::HostProcess;

/// In these modes a host runs or asks about whatever no rule denies. Any other mode restricts.
const OPEN_MODES: &[&str] = &["default", "manual", "acceptEdits", "auto", "bypassPermissions"];
/// Given a folder, these show no content of the secret files in it.
const LISTING_PROGRAMS: &[&str] = &["cd", "du", "find", "git", "ls", "stat", "test", "tree"];

/// What a host would do with a call. Where several apply, the last of these counts.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HostVerdict {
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
pub(crate) struct HostCall<'a> {
    host: Host,
    pub event: &'a Event,
    pub translated: &'a TranslatedCall,
    effects: OnceCell<Effects>,
    for_sandbox: RefCell<Vec<serde_json::Value>>,
}

impl<'a> HostCall<'a> {
    pub fn new(host: Host, event: &'a Event, translated: &'a TranslatedCall) -> Self {
        Self { host, event, translated, effects: OnceCell::new(), for_sandbox: RefCell::default() }
    }

    pub fn verdict(&self) -> HostVerdict {
        let of_rules = (self.host.profile().verdict)(self).unwrap_or_else(HostVerdict::Unknown);
        // Claude Code's verdict has the mode in it already, since its rules can lift one of its modes.
        if self.host == Host::ClaudeCode { of_rules } else { of_rules.max(self.verdict_of_mode()) }
    }

    pub fn process(&self) -> Result<HostProcess, String> {
        HostProcess::find(&self.event.session)
            .ok_or_else(|| format!("docket cannot see the options that {} was started with", self.host))
    }

    pub fn verdict_of_mode(&self) -> HostVerdict {
        match &self.event.mode {
            Some(mode) if !OPEN_MODES.contains(&mode.as_str()) => HostVerdict::RestrictingMode,
            _ => HostVerdict::Free,
        }
    }

    /// Whether the line could do or show more outside the sandbox than docket has judged.
    pub fn relies_on_sandbox(&self) -> bool {
        let searches_a_folder = |command: &Command| {
            let mut read = command.files.iter().filter(|file| file.access == Access::Read);
            !LISTING_PROGRAMS.contains(&command.program.as_str())
                && read.any(|file| std::path::Path::new(&file.path).is_dir())
        };
        let mut commands = self.commands().iter();
        commands.any(|command| command.runs_code || command.unknown.is_some() || searches_a_folder(command))
    }

    /// Whether the line may leave its shell in another folder.
    pub fn may_change_folder(&self) -> bool {
        self.commands().iter().any(|command| {
            let is_sourced = command.source.starts_with("source ") || command.source.starts_with(". ");
            is_sourced || command.unknown.is_some() || ["cd", "pushd"].contains(&command.program.as_str())
        })
    }

    /// The files with private keys whose content the call may show.
    pub fn key_files(&self) -> Vec<KeyFile> {
        let shows_content = |command: &&Command| !LISTING_PROGRAMS.contains(&command.program.as_str());
        KeyFile::among(self.commands().iter().filter(shows_content).flat_map(|command| &command.files))
    }

    pub fn line(&self) -> Option<&str> {
        self.translated.line()
    }

    fn caller(&self) -> Caller {
        Caller::new("host")
            .workspace(&self.event.project)
            .folder(self.event.folder.join(&self.translated.folder))
    }

    fn tool(&self) -> ToolSpec {
        ToolSpec::named(&self.translated.tool, self.translated.read_only)
    }

    /// The commands in the line. A line that cannot be parsed has none, and the checkpoint refuses it.
    pub fn commands(&self) -> &[Command] {
        let analyse = || {
            let rehearsal = Rehearsal::new(PolicySet::parse(&[]).ok()?, Config::default(), None);
            rehearsal.effects(&self.caller(), self.translated.described()).ok()
        };
        &self.effects.get_or_init(|| analyse().unwrap_or_default()).commands
    }

    /// The words of each command in the line, both as they are written and as they expand.
    pub fn command_words(&self) -> Vec<Vec<String>> {
        let spellings = |command: &Command| {
            let program = command.program.rsplit('/').next().unwrap_or_default().to_owned();
            let expanded = std::iter::once(program).chain(command.arguments.iter().cloned()).collect();
            [shlex::split(&command.source).unwrap_or_default(), expanded]
        };
        self.commands().iter().flat_map(spellings).collect()
    }
}
