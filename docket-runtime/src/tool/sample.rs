//! A call together with its tool's description, as a line of JSON gives it.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::policy::SHELL_TOOL;
use crate::tool::{Arguments, Effect, ToolSpec};

/// A call with all that is known about its tool.
#[derive(Clone)]
#[non_exhaustive]
pub struct Sample {
    /// The tool.
    pub tool: ToolSpec,
    /// The arguments.
    pub arguments: Arguments,
}

impl Sample {
    /// A call to a tool.
    pub fn new(tool: ToolSpec, arguments: impl Into<Arguments>) -> Self {
        Self { tool, arguments: arguments.into() }
    }

    /// A call to the `bash` tool.
    pub fn command(line: &str) -> Self {
        Self::new(ToolSpec::new(SHELL_TOOL, Effect::Writes), json!({"command": line}))
    }

    /// Reads `{"command": …}`, or `{"tool": …, "arguments": …, "read_only": …}`. Other fields are ignored.
    pub fn parse(line: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Row<'a> {
            command: Option<String>,
            tool: Option<Value>,
            // Left as text, so that a repeated key is still there to be refused.
            #[serde(borrow)]
            arguments: Option<&'a RawValue>,
            read_only: Option<bool>,
        }
        const FORM: &str = r#"write {"tool": NAME, "arguments": {…}} or {"command": LINE} on one line"#;
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.starts_with('{') {
            return Err(format!("not a JSON object; {FORM}"));
        }
        let row: Row = serde_json::from_str(line).map_err(|error| format!("not a call ({error}); {FORM}"))?;
        let Some(tool) = row.tool else {
            return row.command.as_deref().map(Self::command).ok_or_else(|| format!("not a call; {FORM}"));
        };
        let name = tool
            .as_str()
            .or_else(|| tool["name"].as_str())
            .ok_or_else(|| format!("the tool has no name; {FORM}"))?;
        let mut spec = ToolSpec::named(name, row.read_only == Some(true));
        if let Some(schema) = tool.get("parameters").filter(|schema| !schema.is_null()) {
            spec = spec.schema(schema.clone());
        }
        let written = row.arguments.map_or("", RawValue::get);
        Ok(Self::new(spec, serde_json::from_str::<String>(written).unwrap_or_else(|_| written.to_owned())))
    }
}
