//! Other products' rules, as policies.
//!
//! The result never lets through what its source stopped. A rule that allows is carried only as far as it
//! can be said here. One that restricts is made stricter where it cannot be said exactly.

mod claude;
mod claude_commands;
mod original;

use serde::Serialize;
use serde_json::{Value, json};

use super::{PolicySet, Source};

/// Policies that were converted, and what could not be.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Import {
    /// Each is valid, and has an id of its own.
    pub policies: Vec<Value>,
    /// All that was left out or changed.
    pub remarks: Vec<Remark>,
}

/// Something in the source that was not carried over as it was.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Remark {
    /// The rule or setting, as the source names it.
    pub rule: String,
    /// What became of it.
    pub fate: Fate,
    /// Why.
    pub reason: String,
}

/// What became of a rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// It restricts, and has no counterpart in the result.
    Lost,
    /// It is left out, which lets nothing more through.
    Skipped,
    /// It is carried over with a difference.
    Changed,
}

impl Import {
    /// Reads JSON for [`Self::add`] as strictly as a policy file: a repeated key, which would hide a list, is an error.
    pub fn read_json(source: &Source) -> Result<Value, super::Problem> {
        super::node::File::new(source).parse()
    }

    /// Adds Claude Code's settings, or one policy of the original docket or a list of them. `folder` is where
    /// Claude Code's paths with one leading slash start, if that is not the workspace.
    pub fn add(&mut self, document: &Value, folder: Option<&str>) -> Result<(), String> {
        let has = |names: &[&str]| names.iter().any(|name| document.get(name).is_some());
        match document {
            Value::Array(documents) => documents.iter().try_for_each(|document| self.add(document, folder)),
            _ if has(&["permissions"]) => self.add_settings(document, folder),
            _ if has(&["kind", "then", "when", "action"]) => {
                self.add_original(document);
                Ok(())
            }
            _ => {
                Err("it has neither Claude Code's \"permissions\" nor a policy of the original docket".into())
            }
        }
    }

    /// Whether every restriction of the sources holds in the result.
    pub fn is_safe(&self) -> bool {
        self.remarks.iter().all(|remark| remark.fate != Fate::Lost)
    }

    fn remark(&mut self, rule: &str, fate: Fate, reason: impl Into<String>) {
        self.remarks.push(Remark { rule: rule.into(), fate, reason: reason.into() });
    }

    /// Keeps a converted rule if it is a valid policy, and remarks on it otherwise.
    fn keep(&mut self, rule: &str, restricts: bool, converted: Result<(Value, Vec<String>), String>) {
        let check = |(policy, differences): (Value, _)| {
            let parsed = PolicySet::parse(&[Source { name: String::new(), text: policy.to_string() }]);
            parsed.map(|_| (policy, differences)).map_err(|problems| problems.0[0].message.clone())
        };
        match converted.and_then(check) {
            Ok((policy, _)) if self.policies.contains(&policy) => {}
            Ok((mut policy, differences)) => {
                if self.policies.iter().any(|other| other["id"] == policy["id"]) {
                    let id = policy["id"].as_str().unwrap_or_default();
                    policy["id"] = format!("{id}-{}", self.policies.len() + 1).into();
                }
                self.policies.push(policy);
                differences.into_iter().for_each(|difference| self.remark(rule, Fate::Changed, difference));
            }
            Err(why) => self.remark(rule, if restricts { Fate::Lost } else { Fate::Skipped }, why),
        }
    }
}

/// `kind` is `all` or `any`.
fn joined(kind: &str, parts: impl IntoIterator<Item = Value>) -> Value {
    <[Value; 1]>::try_from(parts.into_iter().collect::<Vec<_>>())
        .map_or_else(|parts| json!({"type": kind, "of": parts}), |[only]| only)
}

fn tools(names: &[impl Serialize]) -> Value {
    json!({"type": "tool", "names": names})
}

fn argument_like(name: &str, pattern: &str) -> Value {
    json!({"type": "argument", "path": format!("/{name}"), "pattern": pattern})
}

/// A pattern for text in which only `*` is special.
fn with_stars(text: &str, star: &str) -> String {
    text.split('*').map(regex::escape).collect::<Vec<_>>().join(star)
}
