//! Applies `command` and `path` rules to what a call would do.
//!
//! A rule is tried on each command with each of its files. One that restricts applies if it
//! matches once. Those that allow must between them cover every command and every file.

use std::collections::HashSet;
use std::sync::Arc;

use super::hosts::HostRequest;
use super::matcher::{Evaluation, MatchMode, Matcher, Target, TargetKind};
use super::{Action, Defaults, Rule};
use crate::rules::shell::{Access, Command, Effects, File, PathScope, Surroundings, shown, within};

/// What the `allow` rules have covered so far.
#[derive(Debug, Clone, Default)]
pub(crate) struct Coverage {
    /// Whether a rule allows the call as a whole. Never true of a shell line, whose commands each need
    /// a rule.
    pub(crate) call: bool,
    /// Whether some part of the call is unknown, which an approver should hear of whatever else holds it.
    pub(super) has_unknown_part: bool,
    /// For each command, the rules that cover it, and which of its files are covered.
    pub(crate) commands: Vec<(Vec<Arc<Rule>>, Vec<bool>)>,
    /// For each command, whether a rule allows it as contained. It then does not matter that it is unknown.
    contained: Vec<bool>,
    /// Whether some part of the line would be held without such a rule.
    pub(crate) relies_on_contained: bool,
}

pub(super) fn targets(command: &Command, mode: MatchMode) -> impl Iterator<Item = Target<'_>> {
    let broad = mode == MatchMode::Broad;
    let files = command.files.iter().filter(move |file| broad || file.scope != PathScope::Guess);
    let named = files.flat_map(move |file| {
        std::iter::once(&file.path)
            .chain(file.link.iter().filter(move |_| broad))
            .map(move |path| (file, path.as_str()))
    });
    let mut named = named.map(Some).peekable();
    let alone = named.peek().is_none().then_some(None);
    named.chain(alone).map(move |file| Target { command: Some(command), file, request: None })
}

impl Rule {
    /// Why the rule matches some part of the call. For a rule that allows, only `examples` ask this.
    pub(super) fn find_in(
        &self,
        evaluation: &Evaluation,
        effects: Option<&Effects>,
    ) -> Result<Option<String>, String> {
        let commands =
            effects.filter(|_| self.matcher.is_about_effects()).map_or(&[][..], |effects| &effects.commands);
        let mut all = commands
            .iter()
            .flat_map(|command| targets(command, self.mode()))
            .chain(commands.is_empty().then(Target::default));
        let find = |target: Target| self.matcher.find(evaluation, target, self.mode()).transpose();
        let for_named_hosts = || {
            let restricts_hosts =
                self.action > Action::Allow && self.matcher.contains(|leaf| matches!(leaf, Matcher::Host(_)));
            effects.filter(|_| restricts_hosts)?.commands.iter().find_map(|command| {
                let mut requests = command.hosts.iter().filter_map(HostRequest::of_named);
                requests.find_map(|request| {
                    find(Target { command: Some(command), file: None, request: Some(&request) })
                })
            })
        };
        all.find_map(find).or_else(for_named_hosts).transpose()
    }
}

impl Coverage {
    pub(super) fn new(effects: Option<&Effects>) -> Self {
        let commands = effects.iter().flat_map(|effects| &effects.commands);
        Self {
            call: false,
            contained: vec![false; commands.clone().count()],
            relies_on_contained: false,
            has_unknown_part: effects.is_some_and(|effects| effects.unknown().is_some()),
            commands: commands.map(|command| (Vec::new(), vec![false; command.files.len()])).collect(),
        }
    }

    /// Adds what an `allow` rule covers, and says why if that is anything.
    pub(super) fn add(
        &mut self,
        rule: &Arc<Rule>,
        evaluation: &Evaluation,
        effects: Option<&Effects>,
        is_shell: bool,
    ) -> Result<Option<String>, String> {
        let holds_for = |target: Target, covers| rule.matcher.covers(evaluation, target, covers);
        let holds_for_all =
            |targets: &mut dyn Iterator<Item = Target>, covers| -> Result<Option<String>, String> {
                let mut why = None;
                for target in targets {
                    let Some(found) = holds_for(target, covers)? else { return Ok(None) };
                    why = Some(found);
                }
                Ok(why)
            };
        let commands = effects.map_or(&[][..], |effects| &effects.commands);
        let mut why = None;
        if !is_shell {
            let mut all = commands
                .iter()
                .flat_map(|command| targets(command, MatchMode::Narrow))
                .chain(commands.is_empty().then(Target::default));
            why = holds_for_all(&mut all, TargetKind::Call)?;
            self.call |= why.is_some();
        }
        for (command, (rules, files)) in commands.iter().zip(&mut self.commands) {
            if command.needs_rule
                && rule.matcher.has(TargetKind::Command)
                && let Some(found) =
                    holds_for_all(&mut targets(command, MatchMode::Narrow), TargetKind::Command)?
            {
                rules.push(rule.clone());
                why = Some(found);
            }
            for (file, covered) in command
                .files
                .iter()
                .zip(files)
                .filter(|(file, _)| file.scope != PathScope::Guess && rule.matcher.has(TargetKind::File))
            {
                if let Some(found) = holds_for(
                    Target { command: Some(command), file: Some((file, &file.path)), request: None },
                    TargetKind::File,
                )? {
                    *covered = true;
                    why.get_or_insert(found);
                }
            }
        }
        Ok(why)
    }

    /// Like [`Self::add`], for a rule with a `contained` match. It counts only if it covers something more.
    pub(super) fn add_contained(
        &mut self,
        rule: &Arc<Rule>,
        evaluation: &Evaluation,
        effects: &Effects,
        is_open: impl Fn(&Self) -> Vec<bool>,
    ) -> Result<Option<String>, String> {
        let before = is_open(self);
        let mut why = self.add(rule, evaluation, Some(effects), true)?;
        for (command, contained) in effects.commands.iter().zip(&mut self.contained) {
            let target = Target { command: Some(command), ..Target::default() };
            if evaluation.standing.is_some_and(|standing| standing.contains(command))
                && let Some(found) = rule.matcher.covers(evaluation, target, TargetKind::Command)?
            {
                *contained = true;
                why.get_or_insert(found);
            }
        }
        self.has_unknown_part = self.unknown(effects).is_some();
        let has_covered_more = is_open(self) != before;
        self.relies_on_contained |= has_covered_more;
        Ok(why.filter(|_| has_covered_more))
    }

    /// For each command, whether it is held for want of a rule.
    pub(crate) fn open_commands(
        &self,
        effects: &Effects,
        surroundings: &Surroundings,
        defaults: Defaults,
    ) -> Vec<bool> {
        let files =
            self.uncovered_files(effects, surroundings, defaults).into_iter().map(|(command, ..)| command);
        let bare: HashSet<_> =
            self.uncovered_commands(effects).chain(files).map(std::ptr::from_ref).collect();
        let is_open = |(command, contained): (&Command, &bool)| {
            (command.unknown.is_some() && !contained) || bare.contains(&std::ptr::from_ref(command))
        };
        effects.commands.iter().zip(&self.contained).map(is_open).collect()
    }

    /// The first command that could do more than is known, and is not allowed as contained.
    pub(crate) fn unknown<'e>(&self, effects: &'e Effects) -> Option<(&'e Command, &'e str)> {
        let mut open = effects.commands.iter().zip(&self.contained).filter(|(_, contained)| !**contained);
        open.find_map(|(command, _)| Some((command, command.unknown.as_deref()?)))
    }

    /// The commands that need a rule and have none.
    pub(crate) fn uncovered_commands<'e>(&self, effects: &'e Effects) -> impl Iterator<Item = &'e Command> {
        effects
            .commands
            .iter()
            .zip(&self.commands)
            .filter(|(command, (rules, _))| command.needs_rule && rules.is_empty())
            .map(|(command, _)| command)
    }

    /// The files that no rule covers, with the default that applies to each.
    pub(crate) fn uncovered_files<'e>(
        &self,
        effects: &'e Effects,
        surroundings: &Surroundings,
        defaults: Defaults,
    ) -> Vec<(&'e Command, &'e File, Action)> {
        let all = effects.commands.iter().zip(&self.commands).flat_map(|(command, (_, covered))| {
            command.files.iter().zip(covered).map(move |(file, covered)| (command, file, *covered))
        });
        let with_default = move |(command, file, _): (_, &'e File, _)| match file.access {
            Access::Read if within(&file.path, surroundings.workspace_of(&file.path)).is_some() => {
                (command, file, defaults.read)
            }
            Access::Read => (command, file, defaults.read.max(defaults.write)),
            Access::Write => (command, file, defaults.write),
        };
        all.filter(|(_, file, covered)| !covered && file.scope != PathScope::Guess)
            .map(with_default)
            .filter(|(.., action)| *action > Action::Allow)
            .collect()
    }

    /// The strictest default that applies to what is not covered, and the part of the call that it applies to.
    pub(super) fn strictest_uncovered(
        &self,
        effects: &Effects,
        surroundings: &Surroundings,
        defaults: Defaults,
    ) -> Option<(Action, String)> {
        let place = |command: &Command| {
            if command.source.is_empty() { String::new() } else { format!(" in `{}`", command.source) }
        };
        let unknown = self.unknown(effects).map(|(command, why)| {
            (
                defaults.write.max(Action::RequireApproval),
                format!("{why}{}", place(command).replacen(" in", ", in", 1)),
            )
        });
        let command = self.uncovered_commands(effects).next().map(|command| {
            let is_whole = command.source.starts_with(command.name()) || command.source.starts_with("./");
            (
                defaults.write,
                if is_whole {
                    format!("no rule allows `{}`", command.source)
                } else {
                    format!("no rule allows {}{}", command.program, place(command))
                },
            )
        });
        let file = self
            .uncovered_files(effects, surroundings, defaults)
            .into_iter()
            .min_by_key(|(_, file, action)| std::cmp::Reverse((*action, file.access == Access::Write)))
            .map(|(command, file, action)| {
                let outside = if within(&file.path, surroundings.workspace).is_some() {
                    ""
                } else {
                    ", outside the workspace,"
                };
                (
                    action,
                    format!(
                        "no rule allows {} {}{outside}{}",
                        file.access,
                        shown(&file.path),
                        place(command)
                    )
                    .trim_end_matches(',')
                    .to_owned(),
                )
            });
        [unknown, command, file].into_iter().flatten().min_by_key(|(action, _)| std::cmp::Reverse(*action))
    }
}
