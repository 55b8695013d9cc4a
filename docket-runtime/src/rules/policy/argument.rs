//! The `argument` match: tests of the values at one path in a call's arguments.

use serde_json::Value;

use super::comparison::Comparison;
use super::input::{RenderedInput, text_lines};
use super::matcher::{Finding, MatchMode, matches_lines};
use super::pattern::Pattern;
use super::pointer::Pointer;
use crate::base::json::kind_of;

#[derive(Debug)]
pub(super) struct Argument {
    pub(super) path: Pointer,
    pub(super) comparisons: Vec<Comparison>,
    pub(super) pattern: Option<Pattern>,
}

impl Argument {
    /// Of several values, one is enough to restrict, and all must pass to allow.
    pub(super) fn find(&self, rendered: &RenderedInput, mode: MatchMode) -> Finding {
        let path = &self.path.written;
        let Some(arguments) = rendered.input.arguments else {
            // When a result is screened, its call's arguments may be missing: they are not kept if they
            // are big or hold a secret.
            let unknown = rendered.input.hook == super::Hook::PostToolCall && rendered.input.tool.is_some();
            return Ok((unknown && mode == MatchMode::Broad).then(|| format!("{path} is not known")));
        };
        let mut reason = None;
        for value in self.path.values(rendered.input.tool, arguments, mode) {
            match (self.test(value, rendered, mode)?, mode) {
                (Some(true), _) => reason = Some(format!("{path} matches")),
                (None, MatchMode::Broad) => {
                    let what = value.map_or("missing", kind_of);
                    reason = reason.or_else(|| Some(format!("{path} is {what} and cannot be ruled out")));
                }
                (Some(false), MatchMode::Broad) => {}
                (_, MatchMode::Narrow) => return Ok(None),
            }
        }
        Ok(reason)
    }

    fn test(
        &self,
        value: Option<&Value>,
        rendered: &RenderedInput,
        mode: MatchMode,
    ) -> Result<Option<bool>, String> {
        let is_broad = mode == MatchMode::Broad;
        let compare = |comparison: &Comparison| {
            if is_broad && comparison.matches_as_glob(value) { Some(true) } else { comparison.test(value) }
        };
        let mut answers: Vec<_> = self.comparisons.iter().map(compare).collect();
        if let Some(pattern) = &self.pattern {
            answers.push(match value {
                None | Some(Value::Null) => Some(false),
                Some(Value::Array(_) | Value::Object(_)) => None,
                // `^` and `$` bound the whole value, so a second line cannot earn an allow.
                Some(value) => Some(
                    matches_lines(pattern, &text_lines(value), mode)?
                        || (is_broad && super::anchors::matches_another_form(pattern, value, rendered)?),
                ),
            });
        }
        Ok(if answers.contains(&Some(false)) {
            Some(false)
        } else {
            (!answers.contains(&None)).then_some(true)
        })
    }
}
