//! A call together with its tool's description, as a line of JSON gives it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::exec::tool::{Arguments, Effect, ToolSpec};
use crate::rules::policy::SHELL_TOOL;
use crate::rules::shell::Access;

/// A call with all that is known about its tool.
#[derive(Clone)]
#[non_exhaustive]
pub struct DescribedCall {
    /// The tool.
    pub tool: ToolSpec,
    /// The arguments.
    pub arguments: Arguments,
}

impl DescribedCall {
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
            tool: Option<ToolDescription>,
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
        Ok(Self::new(tool.into_spec(row.read_only == Some(true)), Arguments::written(row.arguments)))
    }
}

impl Arguments {
    /// From a field that holds the arguments as an object, or as the text of one.
    pub(crate) fn written(field: Option<&RawValue>) -> Self {
        let written = field.map_or("", RawValue::get);
        serde_json::from_str::<String>(written).unwrap_or_else(|_| written.to_owned()).into()
    }
}

/// A tool as JSON gives it: its bare name, or all that is known about it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "the tool's name, or an object with its \"name\"")]
#[non_exhaustive]
pub enum ToolDescription {
    /// A tool that takes any arguments.
    Name(String),
    /// A tool with its schema and what its arguments mean.
    #[non_exhaustive]
    Whole {
        /// The name that rules know it by.
        name: String,
        /// The JSON Schema that its arguments must fit.
        #[serde(default, skip_serializing_if = "Value::is_null")]
        parameters: Value,
        /// Its arguments that are paths: each a JSON Pointer, and whether it is read or written.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        paths: Vec<(String, Access)>,
        /// The JSON Pointer of its argument that is a bash line.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        shell_line: Option<String>,
        /// Whether it is one of docket's own tools, which the caller runs with the access that the decision grants.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        builtin: bool,
    },
}

impl ToolDescription {
    pub(crate) fn name(&self) -> &str {
        let (Self::Name(name) | Self::Whole { name, .. }) = self;
        name
    }

    /// A description adds to what the name alone implies, and never takes any of that away.
    pub(crate) fn into_spec(self, read_only: bool) -> ToolSpec {
        let mut spec = ToolSpec::named(self.name(), read_only);
        let Self::Whole { parameters, paths, shell_line, builtin, .. } = self else { return spec };
        spec.paths.retain(|implied| !paths.contains(implied));
        spec.paths.extend(paths);
        (spec.shell_line, spec.is_builtin) = (spec.shell_line.take().or(shell_line), builtin);
        if parameters.is_null() { spec } else { spec.schema(parameters) }
    }
}

impl From<&ToolSpec> for ToolDescription {
    fn from(spec: &ToolSpec) -> Self {
        Self::Whole {
            name: spec.name.clone(),
            parameters: spec.written_schema().cloned().unwrap_or_default(),
            paths: spec.paths.clone(),
            shell_line: spec.shell_line.clone(),
            builtin: spec.is_builtin,
        }
    }
}
