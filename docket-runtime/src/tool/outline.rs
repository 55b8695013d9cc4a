//! What the log keeps of a tool: enough to judge one call to it again.

use std::ops::Not;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Effect, ToolSpec};
use crate::shell::Access;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Outline {
    #[serde(skip_serializing_if = "Not::not")]
    reads: bool,
    #[serde(skip_serializing_if = "Not::not")]
    builtin: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    paths: Vec<(String, Access)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<String>,
    /// A schema that only orders the arguments, if they came in another order. Patterns see both.
    #[serde(skip_serializing_if = "Option::is_none")]
    order: Option<Value>,
}

impl ToolSpec {
    pub(crate) fn outline(&self, arguments: &Value) -> Outline {
        let schema =
            self.written_schema().filter(|schema| !crate::render::is_in_schema_order(arguments, schema));
        Outline {
            reads: self.effect == Effect::Reads,
            builtin: self.is_builtin,
            paths: self.paths.clone(),
            line: self.shell_line.clone(),
            order: schema.map(order_of),
        }
    }
}

impl Outline {
    pub(crate) fn into_spec(self, name: &str) -> ToolSpec {
        let mut spec = ToolSpec::new(name, if self.reads { Effect::Reads } else { Effect::Writes });
        (spec.is_builtin, spec.paths, spec.shell_line) = (self.builtin, self.paths, self.line);
        self.order.into_iter().fold(spec, ToolSpec::schema)
    }
}

fn order_of(schema: &Value) -> Value {
    match (schema["properties"].as_object(), schema.get("items")) {
        (Some(all), _) => {
            json!({"properties": all.iter().map(|(name, part)| (name.clone(), order_of(part))).collect::<Map<_, _>>()})
        }
        (_, Some(items)) => json!({"items": order_of(items)}),
        _ => json!({}),
    }
}
