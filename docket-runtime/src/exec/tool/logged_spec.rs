//! What the log keeps of a tool: enough to judge one call to it again.

use std::ops::Not;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BoardUse, Effect, ToolSpec};
use crate::rules::render::KeyOrder;
use crate::rules::shell::Access;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LoggedSpec {
    #[serde(skip_serializing_if = "Not::not")]
    reads: bool,
    #[serde(skip_serializing_if = "Not::not")]
    builtin: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    paths: Vec<(String, Access)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    board: Option<BoardUse>,
    /// The order of its schema's properties, if the arguments came in another. Patterns see both.
    #[serde(skip_serializing_if = "Option::is_none")]
    order: Option<KeyOrder>,
}

impl ToolSpec {
    pub(crate) fn logged_spec(&self, arguments: &Value, arrival: &KeyOrder) -> LoggedSpec {
        let differs = self.key_order.rearranges(arguments)
            || (!self.key_order.is_none() && arrival.rearranges(arguments));
        LoggedSpec {
            reads: self.effect == Effect::Reads,
            builtin: self.is_builtin,
            paths: self.paths.clone(),
            line: self.shell_line.clone(),
            board: self.board_use,
            order: differs.then(|| KeyOrder::clone(&self.key_order)),
        }
    }
}

impl LoggedSpec {
    pub(crate) fn into_spec(self, name: &str) -> ToolSpec {
        let mut spec = ToolSpec::new(name, if self.reads { Effect::Reads } else { Effect::Writes });
        (spec.is_builtin, spec.paths, spec.shell_line) = (self.builtin, self.paths, self.line);
        spec.board_use = self.board;
        spec.key_order = self.order.unwrap_or_default().into();
        spec
    }
}
