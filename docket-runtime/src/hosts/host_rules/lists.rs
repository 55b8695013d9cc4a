//! Lists of rules in Claude Code's syntax, such as `Bash(rm:*)`. They are imported as policies, and judged as such.

use serde_json::{Value, json};

use super::{HostCall, HostVerdict};
use crate::base::settings::Config;
use crate::checkpoint::Rehearsal;
use crate::rules::policy::{Action, Fate, Import, PolicySet, Source, Verdict};
use crate::rules::shell::Command;

/// The rules from one file or option.
#[derive(Default)]
pub(crate) struct RuleLists {
    /// Where they come from, for messages.
    pub(crate) origin: String,
    /// Where a path with one leading slash starts, if not in the project.
    pub(crate) folder: Option<String>,
    pub(crate) deny: Vec<String>,
    pub(crate) ask: Vec<String>,
}

impl RuleLists {
    pub(crate) fn verdict(&self, call: &HostCall) -> HostVerdict {
        self.try_verdict(call).unwrap_or_else(|why| HostVerdict::Unknown(format!("{}: {why}", self.origin)))
    }

    fn try_verdict(&self, call: &HostCall) -> Result<HostVerdict, String> {
        // An exception, as in `Read(!.env.example)`, has no counterpart in a policy.
        let is_exception = |rule: &String| !rule.starts_with("Bash") && rule.contains("(!");
        let [deny, ask] = [&self.deny, &self.ask].map(|rules| {
            let rules = rules.iter().filter(|rule| !is_exception(rule));
            rules.filter_map(|rule| as_it_bears_on(call, rule)).collect::<Vec<_>>()
        });
        if deny.is_empty() && ask.is_empty() {
            return self.shape_sandbox(call, &[]).map(|()| HostVerdict::Free);
        }
        let mut import = Import::default();
        import.add(&json!({"permissions": {"deny": deny, "ask": ask}}), self.folder.as_deref())?;
        let verdict = judge(call, &import.policies)?;
        let matched = verdict.matches.iter().filter_map(|found| found.rule.written["description"].as_str());
        self.shape_sandbox(call, &matched.collect::<Vec<_>>())?;
        let found = match verdict.matches.first().map(|found| &found.rule) {
            Some(rule) => {
                let written = rule.written["description"].as_str().unwrap_or_default();
                let may_be_excepted =
                    !written.starts_with("Bash") && self.deny.iter().chain(&self.ask).any(is_exception);
                match rule.action {
                    _ if may_be_excepted => return Err(format!("an exception may apply to {written}")),
                    Action::Block => HostVerdict::Deny(format!("{written} is denied by {}", self.origin)),
                    _ => HostVerdict::Ask(format!("{written} is on the ask list of {}", self.origin)),
                }
            }
            None if verdict.action == Action::Block => return Err(verdict.reason),
            None => HostVerdict::Free,
        };
        match import.remarks.iter().find(|remark| remark.fate == Fate::Lost) {
            Some(lost) if !matches!(found, HostVerdict::Deny(_)) => {
                Err(format!("docket cannot read {}, since {}", lost.rule, lost.reason))
            }
            _ => Ok(found),
        }
    }
}

/// Whether these `allow` rules cover every command of the line.
pub(crate) fn cover_line(call: &HostCall, rules: &[String]) -> bool {
    let mut import = Import::default();
    if call.line().is_none() || import.add(&json!({"permissions": {"allow": rules}}), None).is_err() {
        return false;
    }
    // To Claude Code, a rule for a command also covers its files in the project.
    let files = json!({"id": "files", "match": {"type": "path", "globs": ["./**"]}, "action": "allow"});
    import.policies.push(files);
    judge(call, &import.policies).is_ok_and(|verdict| verdict.action == Action::Allow)
}

/// Splits an option's values at commas and spaces, except within a rule's brackets.
pub(crate) fn split_rules(values: &[&str]) -> Vec<String> {
    let mut is_within_brackets = false;
    let ends_a_rule = |letter: char| {
        is_within_brackets = letter == '(' || (is_within_brackets && letter != ')');
        !is_within_brackets && (letter == ',' || letter.is_whitespace())
    };
    values.join(" ").split(ends_a_rule).filter(|rule| !rule.is_empty()).map(str::to_owned).collect()
}

/// The rule as the importer should read it, or `None` if it cannot be about this call.
fn as_it_bears_on(call: &HostCall, rule: &str) -> Option<String> {
    let (name, brackets) = rule.split_at(rule.find('(').unwrap_or(rule.len()));
    let is_named = |tool: &str| name.trim().eq_ignore_ascii_case(tool);
    match call.line() {
        Some(line) if is_named("Bash") && is_about_another_program(call, line, brackets) => None,
        Some(_) if is_named("Bash") || is_named(&call.event.tool) => Some(format!("Bash{brackets}")),
        Some(_) => (is_named("Read") || is_named("Edit") || name.contains('*')).then(|| rule.to_owned()),
        None if brackets.is_empty() && is_named(&call.event.tool) => Some(call.translated.tool.clone()),
        None => (!is_named("Bash")).then(|| rule.to_owned()),
    }
}

/// Whether a `Bash` rule names a program that the line does not run. Most do, and passing over them saves converting them on every call.
fn is_about_another_program(call: &HostCall, line: &str, brackets: &str) -> bool {
    let pattern = brackets.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or_default();
    let program = pattern.split([' ', ':']).next().unwrap_or_default();
    let runs_it = |command: &Command| command.program.to_lowercase().contains(program);
    program.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
        && !line.contains(program)
        && !call.commands().iter().any(runs_it)
}

fn judge(call: &HostCall, policies: &[Value]) -> Result<Verdict, String> {
    let source = Source { name: String::new(), text: json!(policies).to_string() };
    let policies = PolicySet::parse(&[source]).map_err(|problems| problems.to_string())?;
    let rehearsal = Rehearsal::new(policies, Config::default(), None);
    Ok(rehearsal.verdict(&call.caller(), &call.tool(), &call.translated.arguments))
}
