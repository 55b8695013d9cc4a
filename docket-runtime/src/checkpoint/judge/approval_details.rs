//! What an approver is shown besides the call: its parts, its diff, its access, and a rule that would allow it.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Assessment, Judge, ResolvedCall};
use crate::approval::ApprovalDetails;
use crate::exec::effects::ResolvedEffects;
use crate::rules::policy::{Action, Judgement, LONGEST_RULE, ToolKind, is_plain_role};
use crate::rules::render::{render_in_order, shell_word};
use crate::rules::shell::{Access, Command, has_placeholders};

impl ResolvedCall<'_> {
    pub(in crate::checkpoint) fn approval_details(
        &self,
        judge: &Judge,
        assessed: &Assessment,
    ) -> ApprovalDetails {
        let Assessment { judgement, redactor, .. } = assessed;
        let access = self.access(judgement, true);
        let always = self
            .allowing_policies(judge, judgement)
            .filter(|text| text.len() <= LONGEST_RULE && *assessed.shown == *self.arguments);
        let change = self.file_change();
        ApprovalDetails {
            parts: self.resolved.map(|resolved| self.parts(resolved, judge, assessed)).unwrap_or_default(),
            diff: change.as_ref().and_then(|change| change.diff(assessed)),
            replaces: change.as_ref().and_then(|change| change.replacement(redactor)),
            access: match judge.sandbox_on(self.machine) == crate::exec::disk::SandboxState::On {
                _ if !self.spec.is_builtin || self.spec.shell_line.is_none() => None,
                true => (!access.is_empty()).then(|| redactor.text(&access.to_string())),
                false => {
                    Some(redactor.text("everything that your user can reach, since there is no sandbox"))
                }
            },
            always: always.and_then(|text| Some(redactor.text(&text)).filter(|masked| **masked == text)),
        }
    }

    /// The narrowest policies that would let this call through, unless a restricting rule or something unknown holds it.
    fn allowing_policies(&self, judge: &Judge, judgement: &Judgement) -> Option<String> {
        let is_restricted =
            judgement.matches().iter().any(|found| found.rule.action >= Action::RequireApproval);
        if is_restricted
            || self.resolved.is_some_and(|resolved| resolved.effects.unknown().is_some())
            || !self.asked_access().is_empty()
        {
            return None;
        }
        let tool = json!({"type": "tool", "names": [self.spec.name]});
        let mut rules = Vec::new();
        if let Some(resolved) = self.resolved {
            for command in judgement.coverage.uncovered_commands(&resolved.effects) {
                let mut rule = json!({"match": {"type": "command", "commands": [exact_command(command, resolved)?], "exact": true}});
                if !command.needs.is_empty() {
                    rule["sandbox"] = command.needs.as_policy_field();
                }
                rules.push(rule);
            }
            for (_, file, _) in judgement.coverage.uncovered_files(
                &resolved.effects,
                &resolved.surroundings(),
                judge.defaults,
            ) {
                let path = Some(&file.path).filter(|path| {
                    !has_placeholders(path) && !path.contains(['*', '?', '[', ']', '{', '}', '\\'])
                })?;
                let access = if file.access == Access::Read { "read" } else { "write" };
                rules.push(json!({"match": {"type": "all", "of": [tool, {"type": "path", "globs": [path], "access": access}]}}));
            }
        }
        if rules.is_empty() && self.spec.tool_kind() != ToolKind::Shell {
            let exactly = format!(
                "(?-i)^{}$",
                regex::escape(&render_in_order(&self.spec.name, self.arguments, self.key_order()))
            );
            rules.push(json!({"match": {"type": "regex", "pattern": exactly}}));
        }
        rules.dedup();
        let stem = hex::encode(&Sha256::digest(json!([self.caller.role, rules]).to_string())[..5]);
        let complete = |(number, rule): (usize, &Value)| {
            let mut policy = json!({"id": format!("always-{stem}-{}", number + 1), "applies_to": [self.caller.role], "action": "allow"});
            policy
                .as_object_mut()
                .into_iter()
                .for_each(|fields| fields.extend(rule.as_object().cloned().unwrap_or_default()));
            format!("  {policy}")
        };
        (is_plain_role(&self.caller.role) && !rules.is_empty()).then(|| {
            format!("[\n{}\n]\n", rules.iter().enumerate().map(complete).collect::<Vec<_>>().join(",\n"))
        })
    }
}

fn exact_command(command: &Command, resolved: &ResolvedEffects) -> Option<String> {
    let program = command.program_from(&resolved.workspace);
    let words = std::iter::once(&program).chain(&command.arguments);
    Some(
        words
            .map(|word| (!has_placeholders(word)).then(|| shell_word(word)))
            .collect::<Option<Vec<_>>>()?
            .join(" "),
    )
}
