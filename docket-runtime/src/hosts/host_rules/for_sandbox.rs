//! The host's rules that go with a line to the sandbox: those on files and on commands.
//!
//! A rule sees only what a line names. These keep a script from doing what the line may not.

use serde_json::{Value, json};

use super::HostCall;
use super::lists::RuleLists;
use crate::rules::policy::{Import, PolicySet, Source};

impl HostCall<'_> {
    /// The policies that [`Self::verdict`] has gathered from the host's rules.
    pub fn rules_for_sandbox(&self) -> Vec<Value> {
        self.for_sandbox.take()
    }

    /// Keeps a program from starting in the sandbox, if `program` is one plain name.
    pub fn deny_in_sandbox(&self, program: &str, origin: &str) {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-.+".contains(letter);
        if program.starts_with(char::is_alphanumeric) && program.chars().all(is_plain) {
            let matcher = json!({"type": "command", "commands": [program]});
            self.add_for_sandbox(&matcher, "block", format!("{program} is denied by {origin}"));
        }
    }

    /// Keeps code that names this command, given by its leading words, from passing as contained.
    pub fn restrict_in_code(&self, command: &str, origin: &str) {
        let matcher = json!({"type": "command", "commands": [command]});
        let text = json!({"id": "trial", "match": matcher, "action": "require_approval"}).to_string();
        if PolicySet::parse(&[Source { name: String::new(), text }]).is_ok() {
            self.add_for_sandbox(
                &matcher,
                "require_approval",
                format!("{command} is restricted by {origin}"),
            );
        }
    }

    fn add_for_sandbox(&self, matcher: &Value, action: &str, message: String) {
        let mut policies = self.for_sandbox.borrow_mut();
        let id = format!("host-{}", policies.len() + 1);
        policies.push(json!({"id": id, "match": matcher, "action": action, "message": message}));
    }
}

impl RuleLists {
    /// `answered` are the rules that the line itself matches. It runs only once a person has agreed to those.
    pub(crate) fn shape_sandbox(&self, call: &HostCall, answered: &[&str]) -> Result<(), String> {
        if call.line().is_none() {
            return Ok(());
        }
        for rule in &self.deny {
            let pattern = rule.trim().strip_prefix("Bash(").unwrap_or_default();
            if let Some(program) = pattern.strip_suffix(":*)").or(pattern.strip_suffix(" *)")) {
                call.deny_in_sandbox(program.trim(), &self.origin);
            }
        }
        for rule in self.deny.iter().chain(&self.ask) {
            if let Some(pattern) = rule.trim().strip_prefix("Bash(").and_then(|rest| rest.strip_suffix(')')) {
                let ending = pattern.strip_suffix(":*").or(pattern.strip_suffix(" *"));
                call.restrict_in_code(ending.unwrap_or(pattern).trim(), &self.origin);
            }
        }
        let [deny, ask] = [&self.deny, &self.ask].map(|rules| {
            let is_on_files = |rule: &&str| {
                let name = rule.split_once('(').map_or("", |(name, _)| name.trim());
                name.eq_ignore_ascii_case("Read") || name.eq_ignore_ascii_case("Edit")
            };
            let rules = rules.iter().map(|rule| rule.trim());
            rules.filter(is_on_files).filter(|rule| !answered.contains(rule)).collect::<Vec<_>>()
        });
        // The workspace may be a folder above the host's project.
        let project = call.event.project.to_string_lossy();
        let mut import = Import::default();
        import.add(
            &json!({"permissions": {"deny": deny, "ask": ask}}),
            self.folder.as_deref().or(Some(&project)),
        )?;
        for policy in import.policies.iter().filter(|policy| policy["match"]["type"] == "path") {
            let [rule, action] =
                ["description", "action"].map(|field| policy[field].as_str().unwrap_or_default());
            call.add_for_sandbox(
                &policy["match"],
                action,
                format!("{rule} is restricted by {}", self.origin),
            );
        }
        Ok(())
    }
}
