//! Splits a shell line into its commands for an approver, and marks those that hold it.

use std::collections::HashSet;

use serde_json::json;

use super::{Assessment, Judge, ResolvedCall};
use crate::approval::Part;
use crate::exec::effects::ResolvedEffects;
use crate::rules::policy::{Action, Judgement};
use crate::rules::render::shell_word;
use crate::rules::shell::{Command, Effects, shown};

/// Of each kind: those that are allowed, and those that are not.
const MOST_PARTS: usize = 200;
/// In a line with more commands than this, the rest count as held if any rule restricts the line.
const MOST_JUDGED_ALONE: usize = 1000;

impl ResolvedCall<'_> {
    pub(in crate::checkpoint) fn parts(
        &self,
        resolved: &ResolvedEffects,
        judge: &Judge,
        assessed: &Assessment,
    ) -> Vec<Part> {
        let (effects, coverage) = (&resolved.effects, &assessed.judgement.coverage);
        let open = coverage.open_commands(effects, &resolved.surroundings(), judge.defaults);
        let restricting = restricting_rules(&assessed.judgement);
        let mut alone = ResolvedEffects { effects: Effects::default(), ..resolved.clone() };
        let mut is_restricted = |command: &Command| {
            alone.effects.commands = vec![command.clone()];
            let arguments = json!({"command": &*command.source});
            let call = ResolvedCall { resolved: Some(&alone), arguments: &arguments, ..*self };
            let judged = call.judgement(&assessed.redactor, judge.defaults);
            judged.map_or(true, |judged| !restricting_rules(&judged).is_disjoint(&restricting))
        };
        let (mut parts, mut counts) = (Vec::<Part>::new(), [0, 0]);
        for (number, (command, is_open)) in
            effects.commands.iter().zip(open).filter(|(command, _)| !command.source.is_empty()).enumerate()
        {
            let covered = !is_open
                && (restricting.is_empty() || (number < MOST_JUDGED_ALONE && !is_restricted(command)));
            counts[usize::from(covered)] += 1;
            if counts[usize::from(covered)] > MOST_PARTS {
                continue;
            }
            let command = assessed.redactor.text(&written_out(command)).excerpt(1000);
            match parts.last_mut().filter(|last| last.command == command) {
                Some(last) => last.covered &= covered,
                None => parts.push(Part { command, covered }),
            }
        }
        parts
    }
}

fn restricting_rules(judgement: &Judgement) -> HashSet<String> {
    let rules = judgement.matches().iter().map(|found| &found.rule);
    rules
        .filter(|rule| rule.action >= Action::RequireApproval && !rule.depends_on_history())
        .map(|rule| rule.id.clone())
        .collect()
}

/// The command with its words expanded, unless that would leave out a redirection or what makes it unknown.
fn written_out(command: &Command) -> String {
    if command.program.is_empty() || command.unknown.is_some() || command.source.contains(['<', '>']) {
        return command.source.to_string();
    }
    let words = std::iter::once(&command.program).chain(&command.arguments);
    words.map(|word| shell_word(&shown(word)).into_owned()).collect::<Vec<_>>().join(" ")
}
