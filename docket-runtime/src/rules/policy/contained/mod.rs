//! The `contained` match: a command that the full sandbox and a snapshot keep from doing lasting harm.
//!
//! What a command is called plays no part. It matches unless it is known to cross the boundary, or could be
//! a way around a rule that restricts (`evasion`). What must be looked up on a disk comes as [`SandboxFacts`].

mod evasion;
mod judging;
mod mentions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::coverage::Coverage;
use super::hosts::HostRequest;
use super::matcher::Matcher;
use super::{PolicySet, RenderedInput, Rule};
use crate::rules::shell::{Access, Command, Crossing, Effects, File, PathScope, Surroundings, shown, within};
#[cfg(feature = "builtin")]
pub(crate) use evasion::{code_files, is_script_name};

/// The sandbox has its own of these, so writing to them changes nothing outside.
const OWN_DEVICES: &[&str] = &["/dev/shm", "/dev/fd", "/dev/tty", "/dev/tcp/localhost", "/dev/tcp/127.0.0.1"];

/// What the machine that will run a line has found out about it. All paths are absolute.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct SandboxFacts {
    /// Whether it runs in the full sandbox, with namespaces and a supervisor.
    pub(crate) is_full: bool,
    /// Why no command of it is contained, such as that it has no snapshot.
    pub(crate) shortfall: Option<String>,
    /// Of the files that it reads, those in the system's folders and in toolchains.
    pub(crate) shown: BTreeSet<String>,
    /// Of its arguments that may be paths, those that name a file which the sandbox would keep from it.
    pub(crate) absent: BTreeSet<String>,
    /// Of the folders that it deletes, those that hold nobody's work.
    pub(crate) disposable: BTreeSet<String>,
    /// For each script that it runs, the run's own code there: the script itself, and scripts that it names.
    pub(crate) new_code: BTreeMap<String, Vec<NewCode>>,
}

/// A file of code that the run has written or changed.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct NewCode {
    pub(crate) path: String,
    /// `None` if it is too large to search.
    pub(crate) text: Option<String>,
}

impl SandboxFacts {
    /// For a line that gets less than the full sandbox.
    pub(crate) fn lacking(why: &str) -> Self {
        Self { shortfall: Some(why.to_owned()), ..Self::default() }
    }
}

/// How a shell line will be run.
#[derive(Clone, Copy)]
pub(crate) struct Confinement<'a> {
    /// This looks at the disk, so it is called only if a rule needs it.
    pub(crate) facts: &'a dyn Fn() -> Arc<SandboxFacts>,
    /// The rules of the coding agent that sent the line.
    pub(crate) host_rules: Option<&'a PolicySet>,
    /// Whether the call asks for any access.
    pub(crate) asks_for_access: bool,
}

/// What the `contained` match and a `secret` match's `loopback` need to know of one line.
#[derive(Debug, Default)]
pub(super) struct Standing {
    /// The addresses of the commands that are contained. A command has no other identity.
    contained: BTreeSet<usize>,
    /// For each command, why it is not.
    obstacles: Vec<Option<String>>,
    /// Whether its secrets go only to the run's own loopback.
    pub(super) keeps_secrets_in: bool,
}

impl Standing {
    pub(super) fn contains(&self, command: &Command) -> bool {
        self.contained.contains(&std::ptr::from_ref(command).addr())
    }
}

impl Rule {
    pub(super) fn asks_if_contained(&self) -> bool {
        self.matcher.contains(|leaf| matches!(leaf, Matcher::Contained))
    }

    /// Such a rule is run last, since what it matches depends on what the other rules allow.
    pub(super) fn needs_standing(&self) -> bool {
        self.matcher.contains(|leaf| matches!(leaf, Matcher::Contained | Matcher::OwnLoopback))
    }
}

/// A shell line, with what the other rules have covered of it.
struct Line<'l, 'a> {
    policies: &'l PolicySet,
    rendered: &'l RenderedInput<'a>,
    coverage: &'l Coverage,
}

impl Line<'_, '_> {
    /// Unless it `needs_commands`, it leaves open which of them are contained.
    fn standing(&self, needs_commands: bool) -> Standing {
        let input = &self.rendered.input;
        let Some(((effects, surroundings), confinement)) = input.effects.zip(input.confinement) else {
            return Standing::default();
        };
        let obstacles =
            if needs_commands { self.obstacles(effects, surroundings, confinement) } else { Vec::new() };
        let contained = effects.commands.iter().zip(&obstacles).filter(|(_, obstacle)| obstacle.is_none());
        Standing {
            contained: contained.map(|(command, _)| std::ptr::from_ref(command).addr()).collect(),
            keeps_secrets_in: self.keeps_secrets_in(effects, confinement),
            obstacles,
        }
    }

    fn obstacles(
        &self,
        effects: &Effects,
        surroundings: &Surroundings,
        confinement: Confinement,
    ) -> Vec<Option<String>> {
        let facts = (confinement.facts)();
        if let Some(why) = &facts.shortfall {
            // Such a command would be held on any machine, so that is the more useful reason.
            let reason = |command: &Command| {
                command.crosses.as_ref().map_or(why.as_str(), Crossing::reason).to_owned()
            };
            return effects.commands.iter().map(reason).map(Some).collect();
        }
        let searches: Vec<_> = [self.policies]
            .into_iter()
            .chain(confinement.host_rules)
            .map(|policies| evasion::Search::new(policies, self.rendered, &facts))
            .collect();
        let own = |(command, (_, covered_files)): (&Command, &(_, Vec<bool>))| {
            let mut files = command.files.iter().zip(covered_files).filter(|(_, covered)| !**covered);
            crossing(command, &facts)
                .or_else(|| self.unlisted_host(command))
                .or_else(|| files.find_map(|(file, _)| outside_file(file, surroundings, &facts)))
                .or_else(|| searches.iter().find_map(|search| search.evasion_by(command)))
        };
        let own: Vec<_> = effects.commands.iter().zip(&self.coverage.commands).map(own).collect();
        // What `npx` or `uv run` starts needs no rule of its own, so the launcher answers for it.
        let launched: BTreeMap<_, _> = (effects.commands.iter().zip(&own))
            .filter(|(command, _)| !command.needs_rule)
            .filter_map(|(command, why)| Some((&*command.source, why.clone()?)))
            .collect();
        (effects.commands.iter().zip(own))
            .map(|(command, own)| own.or_else(|| launched.get(&*command.source).cloned()))
            .collect()
    }

    fn unlisted_host(&self, command: &Command) -> Option<String> {
        let is_allowed = |request: HostRequest| {
            let verdict = self.policies.judge_request(self.rendered.input.role, &request);
            verdict.is_allowed && verdict.restricted_by.is_none()
        };
        let host = command.hosts.iter().find(|host| !HostRequest::of_named(host).is_some_and(is_allowed))?;
        Some(format!("it reaches {}, which no `host` rule allows", shown(&host.authority)))
    }

    /// Whether every secret of the line goes to a command whose targets are all on the run's own loopback.
    fn keeps_secrets_in(&self, effects: &Effects, confinement: Confinement) -> bool {
        let (senders, others): (Vec<_>, Vec<_>) = effects
            .commands
            .iter()
            .partition(|command| command.only_loopback || code_names_only_loopback(command));
        if senders.is_empty() || self.rendered.secrets().kinds().next().is_none() {
            return false;
        }
        // With access, `localhost` may be the machine's own.
        let mut rules = self.coverage.commands.iter().flat_map(|(rules, _)| rules);
        let opens_ports = |name: &&str| {
            HostRequest::to(name, None)
                .is_some_and(|host| self.policies.judge_request(self.rendered.input.role, &host).is_named)
        };
        if confinement.asks_for_access
            || rules.any(|rule| !rule.sandbox.is_empty())
            || ["localhost", "127.0.0.1", "::1"].iter().any(opens_ports)
            || !(confinement.facts)().is_full
        {
            return false;
        }
        let only_looks = |command: &&Command| {
            (command.described || !command.needs_rule)
                && command.unknown.is_none()
                && !(command.runs_code || command.writes_here)
                && command.needs.is_empty()
                && command.files.iter().all(|file| file.access == Access::Read)
        };
        if others.iter().all(only_looks) {
            return true;
        }
        let mut rest = self.rendered.line().to_owned();
        for sender in &senders {
            rest = rest.replace(&*sender.source, "");
        }
        // A wrapper such as `timeout` has the source of the command that it starts.
        let is_wrapper = |command: &Command| {
            !command.needs_rule && senders.iter().any(|sender| sender.source == command.source)
        };
        let sources = others.iter().filter(|command| !is_wrapper(command)).map(|command| &*command.source);
        !sources.chain([rest.as_str()]).any(|text| self.rendered.would_mask(text))
    }
}

/// Whether it is inline code that has URLs, all of them on loopback.
fn code_names_only_loopback(command: &Command) -> bool {
    let after_schemes = command.inline_code.iter().flat_map(|code| code.split("://").skip(1));
    let ends_address = |letter: char| letter.is_whitespace() || "/'\"`".contains(letter);
    let addresses: Vec<_> =
        after_schemes.map(|rest| rest.split(ends_address).next().unwrap_or_default()).collect();
    !addresses.is_empty()
        && command.hosts.is_empty()
        && addresses.into_iter().all(crate::rules::shell::is_loopback)
}

/// Why the command is known to need a rule of its own or a person.
fn crossing(command: &Command, facts: &SandboxFacts) -> Option<String> {
    if let Some(reason) = command.crosses.as_ref().map(Crossing::reason) {
        return Some(reason.to_owned());
    }
    if command.is_docket_exec() {
        return Some("it asks for access".into());
    }
    // Unless it is approved, the sandbox would drop this part of git's work, such as a setting that names a program.
    if let Some(path) = command.needs.write.first().filter(|_| command.program == "git") {
        return Some(format!("it must write {}", shown(path)));
    }
    let tree = command.deletes_trees.iter().find(|tree| !facts.disposable.contains(*tree))?;
    Some(format!("it deletes all of {}, which is neither build output nor made by this run", shown(tree)))
}

fn outside_file(file: &File, surroundings: &Surroundings, facts: &SandboxFacts) -> Option<String> {
    let path = file.path.as_str();
    let is_inside = (file.scope == PathScope::Guess && !facts.absent.contains(path))
        || within(path, surroundings.workspace_of(path)).is_some()
        || surroundings.scratch_path(path).is_some()
        || OWN_DEVICES.iter().any(|device| within(path, device).is_some())
        || (file.access == Access::Read && facts.shown.contains(path));
    (!is_inside).then(|| format!("it names {}, outside the workspace", shown(path)))
}
