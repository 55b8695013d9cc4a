//! The `argument` match: tests of the values at one path in a call's arguments.

use serde_json::Value;

use super::comparison::Comparison;
use super::matcher::{Finding, Stance, matches_lines};
use super::pattern::Pattern;
use super::pointer::Pointer;
use super::subject::{Subject, text_lines};
use crate::base::json::kind_of;

#[derive(Debug)]
pub(super) struct Argument {
    pub(super) path: Pointer,
    pub(super) comparisons: Vec<Comparison>,
    pub(super) pattern: Option<Pattern>,
}

impl Argument {
    /// Of several values, one is enough to restrict, and all must pass to allow.
    pub(super) fn find(&self, subject: &Subject, stance: Stance) -> Finding {
        let path = &self.path.written;
        let Some(arguments) = subject.topic.arguments else {
            // A gated call's arguments are not kept if they are big or hold a secret.
            let unknown = subject.topic.hook == super::Hook::PostToolCall && subject.topic.tool.is_some();
            return Ok((unknown && stance == Stance::Broad).then(|| format!("{path} is not known")));
        };
        let mut reason = None;
        for value in self.path.values(subject.topic.tool, arguments, stance) {
            match (self.test(value, stance)?, stance) {
                (Some(true), _) => reason = Some(format!("{path} matches")),
                (None, Stance::Broad) => {
                    let what = value.map_or("missing", kind_of);
                    reason = reason.or_else(|| Some(format!("{path} is {what} and cannot be ruled out")));
                }
                (Some(false), Stance::Broad) => {}
                (_, Stance::Narrow) => return Ok(None),
            }
        }
        Ok(reason)
    }

    fn test(&self, value: Option<&Value>, stance: Stance) -> Result<Option<bool>, String> {
        let mut answers: Vec<_> = self.comparisons.iter().map(|comparison| comparison.test(value)).collect();
        if let Some(pattern) = &self.pattern {
            answers.push(match value {
                None | Some(Value::Null) => Some(false),
                Some(Value::Array(_) | Value::Object(_)) => None,
                // `^` and `$` bound the whole value, so a second line cannot earn an allow.
                Some(value) => Some(matches_lines(pattern, &text_lines(value), stance)?),
            });
        }
        Ok(if answers.contains(&Some(false)) {
            Some(false)
        } else {
            (!answers.contains(&None)).then_some(true)
        })
    }
}
