//! What an approver is shown besides the call: its parts, its diff, its access, and a rule that would allow it.

use std::time::Duration;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::assess::{Assessment, Call, Judge};
use crate::approval::{Briefing, Part};
use crate::policy::{Action, Judgement, LONGEST_RULE, Nature, is_plain_role};
use crate::redact::{Redacted, Redactor};
use crate::render::{render_call, shell_word};
use crate::shell::{Access, Command, File, has_marks, shown, within};
use crate::survey::Survey;

const MOST_PARTS: usize = 200;
const LARGEST_DIFFED_FILE: u64 = 8 << 20;

impl Call<'_> {
    pub(super) fn briefing(&self, judge: &Judge, assessed: &Assessment) -> Briefing {
        let Assessment { judgement, redactor, .. } = assessed;
        let access = self.access(judgement, true);
        let always = self
            .allowing_policies(judge, judgement)
            .filter(|text| text.len() <= LONGEST_RULE && *assessed.shown == *self.arguments);
        Briefing {
            parts: self.survey.map(|survey| parts(survey, judge, judgement, redactor)).unwrap_or_default(),
            diff: self.diff(redactor),
            replaces: None,
            access: match judge.has_sandbox() {
                _ if !self.spec.is_builtin || self.spec.shell_line.is_none() => None,
                true => (!access.is_empty()).then(|| redactor.text(&access.to_string())),
                false => {
                    Some(redactor.text("everything that your user can reach, since there is no sandbox"))
                }
            },
            always: always.and_then(|text| Some(redactor.text(&text)).filter(|masked| **masked == text)),
        }
    }

    fn diff(&self, redactor: &Redactor) -> Option<Redacted> {
        let survey = self.survey.filter(|_| matches!(self.spec.name.as_str(), "write" | "edit"))?;
        let file = survey.effects.files().find(|file| file.access == Access::Write)?;
        let text = |name: &str| self.arguments[name].as_str();
        // What a secret file holds now must not reach the store or a chat.
        let read = File { access: Access::Read, ..file.clone() };
        let may_show = within(&file.path, &survey.workspace).is_some()
            && !crate::sandbox::shields(
                self.policies,
                &self.caller.role,
                "read",
                &read,
                &survey.surroundings(),
            );
        let is_small = std::fs::metadata(&file.path)
            .is_ok_and(|found| found.is_file() && found.len() <= LARGEST_DIFFED_FILE);
        let current = (may_show && is_small).then(|| std::fs::read_to_string(&file.path).ok()).flatten();
        let (old, new) = match (text("content"), text("old_string").zip(text("new_string"))) {
            (Some(content), _) => (current.unwrap_or_default(), content.to_owned()),
            (None, Some((old, new))) => match current.and_then(|current| {
                Some((replaced(&current, old, new, self.arguments["replace_all"] == true).ok()?, current))
            }) {
                Some((edited, current)) => (current, edited),
                None => (old.to_owned(), new.to_owned()),
            },
            (None, None) => return None,
        };
        let [old, new] = [old, new].map(|side| redactor.text(&side));
        let name = within(&file.path, &survey.workspace).unwrap_or(&file.path);
        let diff = similar::TextDiff::configure()
            .timeout(Duration::from_millis(300))
            .diff_lines(old.as_str(), new.as_str());
        Some(redactor.text(&diff.unified_diff().header(name, name).to_string()))
    }

    /// The narrowest policies that would let this call through, unless a restricting rule or something unknown holds it.
    fn allowing_policies(&self, judge: &Judge, judgement: &Judgement) -> Option<String> {
        let is_restricted =
            judgement.matches().iter().any(|found| found.rule.action >= Action::RequireApproval);
        if is_restricted
            || self.survey.is_some_and(|survey| survey.effects.unknown().is_some())
            || !self.asked_access().is_empty()
        {
            return None;
        }
        let tool = json!({"type": "tool", "names": [self.spec.name]});
        let mut rules = Vec::new();
        if let Some(survey) = self.survey {
            for command in judgement.coverage.bare_commands(&survey.effects) {
                let mut rule = json!({"match": {"type": "command", "commands": [exact_command(command, survey)?], "exact": true}});
                if !command.needs.is_empty() {
                    rule["sandbox"] = command.needs.as_policy_field();
                }
                rules.push(rule);
            }
            for (_, file, _) in
                judgement.coverage.bare_files(&survey.effects, &survey.workspace, judge.defaults)
            {
                let path = Some(&file.path).filter(|path| {
                    !has_marks(path) && !path.contains(['*', '?', '[', ']', '{', '}', '\\'])
                })?;
                let access = if file.access == Access::Read { "read" } else { "write" };
                rules.push(json!({"match": {"type": "all", "of": [tool, {"type": "path", "globs": [path], "access": access}]}}));
            }
        }
        if rules.is_empty() && self.spec.nature() != Nature::Shell {
            let exactly = format!("(?-i)^{}$", regex::escape(&render_call(&self.spec.name, self.arguments)));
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

fn exact_command(command: &Command, survey: &Survey) -> Option<String> {
    let program = command.program_from(&survey.workspace);
    let words = std::iter::once(&program).chain(&command.arguments);
    Some(
        words.map(|word| (!has_marks(word)).then(|| shell_word(word))).collect::<Option<Vec<_>>>()?.join(" "),
    )
}

fn parts(survey: &Survey, judge: &Judge, judgement: &Judgement, redactor: &Redactor) -> Vec<Part> {
    let effects = &survey.effects;
    let bare_files = judgement
        .coverage
        .bare_files(effects, &survey.workspace, judge.defaults)
        .map(|(command, ..)| command);
    let bare: std::collections::HashSet<_> =
        judgement.coverage.bare_commands(effects).chain(bare_files).map(std::ptr::from_ref).collect();
    let part = |command: &Command| {
        let words: Vec<_> = std::iter::once(&command.program)
            .chain(&command.arguments)
            .map(|word| shell_word(&shown(word)).into_owned())
            .collect();
        let text = if command.program.is_empty() { command.source.to_string() } else { words.join(" ") };
        Part {
            command: redactor.text(&text).excerpt(1000),
            covered: command.unknown.is_none() && !bare.contains(&std::ptr::from_ref(command)),
        }
    };
    let mut parts: Vec<_> = effects
        .commands
        .iter()
        .filter(|command| !command.source.is_empty())
        .take(MOST_PARTS)
        .map(part)
        .collect();
    parts.dedup();
    parts
}

/// The text after an edit. The error tells the model how to repair the call.
pub(crate) fn replaced(text: &str, old: &str, new: &str, all: bool) -> Result<String, String> {
    // A model writes plain newlines, whatever the file has.
    let in_crlf = |text: &str| text.replace("\r\n", "\n").replace('\n', "\r\n");
    let (old, new) = if text.contains("\r\n") && text.contains(&in_crlf(old)) {
        (in_crlf(old), in_crlf(new))
    } else {
        (old.to_owned(), new.to_owned())
    };
    match text.matches(&old).count() {
        _ if old.is_empty() => Err("old_string is empty; use the write tool to make a file".into()),
        0 => Err("old_string is not in the file; read the file, and copy the text exactly".into()),
        count if count > 1 && !all => {
            Err(format!("old_string occurs {count} times; add surrounding lines to it, or set replace_all"))
        }
        count if count.saturating_mul(new.len()) > 64 << 20 => {
            Err("the file would grow by more than 64 MiB; make a smaller edit".into())
        }
        _ => Ok(text.replace(&old, &new)),
    }
}
