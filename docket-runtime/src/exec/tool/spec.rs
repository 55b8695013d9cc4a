//! What the checkpoint knows about a tool, and the check of arguments against it.

use std::sync::{Arc, OnceLock};

use jsonschema::error::ValidationErrorKind;
use jsonschema::{ValidationError, Validator};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::base::json::kind_of;
use crate::rules::policy::ToolKind;
use crate::rules::redact::{each_leaf, find_mask};
use crate::rules::render::KeyOrder;
use crate::rules::shell::Access;

const LONGEST_NAME: usize = 128;
const MOST_FAULTS_SHOWN: usize = 5;

/// Whether a tool changes anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// It only reads, so it is allowed unless a rule restricts it.
    Reads,
    /// It writes, or nobody knows. It needs approval until a rule allows it.
    Writes,
}

/// What one of the board's own tools does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BoardUse {
    AddsTask,
    /// It acts on the task that its caller holds, so it is allowed unless a rule restricts it.
    OwnTask,
}

/// A tool without its code: all that is needed to judge a call to it.
#[derive(Debug, Clone)]
pub struct ToolSpec {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) effect: Effect,
    pub(crate) schema: Option<Arc<Schema>>,
    /// The order of the schema's properties.
    pub(crate) key_order: Arc<KeyOrder>,
    /// The arguments that are paths, by JSON Pointer.
    pub(crate) paths: Vec<(String, Access)>,
    /// The argument that is a bash line.
    pub(crate) shell_line: Option<String>,
    /// Set for docket's own tools. They keep to the paths and the sandbox access that were judged,
    /// which docket cannot know of other tools.
    pub(crate) is_builtin: bool,
    pub(crate) board_use: Option<BoardUse>,
    /// A Rust type can reject what its schema accepts, such as 300 for a `u8`.
    fits_type: Option<FitsType>,
}

type FitsType = fn(&Value) -> Result<(), String>;

#[derive(Debug)]
pub(crate) struct Schema {
    pub(crate) written: Value,
    validator: OnceLock<Result<Validator, String>>,
}

impl ToolSpec {
    /// A tool that takes any arguments. One named `bash` is taken to run its `command` argument.
    pub fn new(name: impl Into<String>, effect: Effect) -> Self {
        let name = name.into();
        let shell_line =
            name.eq_ignore_ascii_case(crate::rules::policy::SHELL_TOOL).then(|| "/command".into());
        Self {
            name,
            description: String::new(),
            effect,
            schema: None,
            key_order: Arc::default(),
            paths: Vec::new(),
            shell_line,
            is_builtin: false,
            board_use: None,
            fits_type: None,
        }
    }

    /// A tool that something else runs, known only by its name. One with the name of a built-in file
    /// tool is taken to do the same with its `path` or `file_path`.
    pub fn named(name: &str, read_only: bool) -> Self {
        let access = match name {
            "read" | "glob" | "grep" => Access::Read,
            "write" | "edit" => Access::Write,
            _ => return Self::new(name, if read_only { Effect::Reads } else { Effect::Writes }),
        };
        let spec = Self::new(name, if access == Access::Read { Effect::Reads } else { Effect::Writes });
        spec.path("/path", access).path("/file_path", access)
    }

    /// Declares that an argument, given by JSON Pointer, is a path or a list of paths, for `path` rules.
    #[must_use]
    pub fn path(mut self, pointer: impl Into<String>, access: Access) -> Self {
        self.paths.push((pointer.into(), access));
        self
    }

    /// Declares that an argument, given by JSON Pointer, is a bash line, for `command` and `path` rules.
    #[must_use]
    pub fn shell_line(mut self, pointer: impl Into<String>) -> Self {
        self.shell_line = Some(pointer.into());
        self
    }

    pub(crate) fn tool_kind(&self) -> ToolKind {
        match self.effect {
            _ if self.shell_line.is_some() => ToolKind::Shell,
            _ if self.board_use == Some(BoardUse::OwnTask) => ToolKind::OwnTask,
            Effect::Reads => ToolKind::Reads,
            Effect::Writes => ToolKind::Writes,
        }
    }

    /// Sets what the model is told about the tool.
    #[must_use]
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.description = description.into();
        self
    }

    /// Sets the JSON Schema that arguments must fit.
    #[must_use]
    pub fn schema(mut self, schema: Value) -> Self {
        self.key_order = Arc::new(KeyOrder::of_schema(&schema));
        self.schema = Some(Arc::new(Schema { written: schema, validator: OnceLock::new() }));
        self
    }

    /// The name that rules know it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn read_as<A: DeserializeOwned>(mut self) -> Self {
        self.fits_type = Some(|arguments| {
            let name_field = |error: serde_path_to_error::Error<_>| {
                format!(
                    "/{} is out of range or in the wrong form ({})",
                    error.path().to_string().replace('.', "/"),
                    error.inner()
                )
            };
            serde_path_to_error::deserialize::<_, A>(arguments).map(drop).map_err(name_field)
        });
        self
    }

    pub(crate) fn written_schema(&self) -> Option<&Value> {
        self.schema.as_ref().map(|schema| &schema.written)
    }

    /// Checks the tool's own name and schema, and returns the schema compiled.
    pub(crate) fn validate(&self) -> Result<Option<&Validator>, String> {
        // A space or a quote in a name would let it pose as another tool with arguments.
        let is_plain = |b: u8| b.is_ascii_alphanumeric() || b"_-.:/@".contains(&b);
        if self.name.is_empty() || self.name.len() > LONGEST_NAME || !self.name.bytes().all(is_plain) {
            return Err(format!("a tool's name must be 1 to {LONGEST_NAME} ASCII letters, digits or _-.:/@"));
        }
        if let Some(pointer) = self
            .paths
            .iter()
            .map(|(pointer, _)| pointer)
            .chain(&self.shell_line)
            .find(|pointer| !pointer.starts_with('/'))
        {
            return Err(format!("an argument is named by a JSON Pointer; write \"/{pointer}\""));
        }
        let Some(schema) = &self.schema else { return Ok(None) };
        let compile = || {
            super::older_drafts::compile(&schema.written).map_err(|error| {
                format!(
                    "the schema of '{}' is not valid JSON Schema at '{}': {error}",
                    self.name,
                    error.instance_path()
                )
            })
        };
        schema.validator.get_or_init(compile).as_ref().map(Some).map_err(String::clone)
    }

    /// The error tells the model how to repair the call.
    pub(crate) fn check(&self, arguments: &Value) -> Result<(), String> {
        let unfit = |faults: String| {
            format!("the arguments do not fit '{}': {faults}. Correct them and call again", self.name)
        };
        // A built-in tool's schema says no more than its type, and takes milliseconds to compile.
        let fits_builtin = self.is_builtin && self.fits_type.is_some_and(|fits| fits(arguments).is_ok());
        let validator = if fits_builtin { None } else { self.validate()? };
        if let Some(validator) = validator.filter(|validator| !validator.is_valid(arguments)) {
            let faults: Vec<_> = validator
                .iter_errors(arguments)
                .take(MOST_FAULTS_SHOWN)
                .map(|fault| self.describe(&fault))
                .collect();
            return Err(unfit(faults.join("; ")));
        }
        self.fits_type.map_or(Ok(()), |fits| fits(arguments)).map_err(unfit)?;
        let mut mask = None;
        // The board stores only masked text, so there a mask replaces nothing.
        if self.effect == Effect::Writes && self.board_use.is_none() {
            each_leaf(arguments, &mut |leaf| {
                mask = mask.take().or_else(|| find_mask(&leaf.text()).map(str::to_owned))
            });
        }
        mask.map_or(Ok(()), |mask| {
            Err(format!("the arguments hold {mask}, a mask that stands for a hidden value. Writing it would replace the real value; leave that part out"))
        })
    }

    /// Names the field and the form expected. It never quotes the value, which may be a secret.
    fn describe(&self, fault: &ValidationError) -> String {
        let place = fault.instance_path().as_str();
        let subject = if place.is_empty() { "the arguments object" } else { place };
        let properties = || {
            self.written_schema()?
                .pointer(fault.schema_path().as_str().rsplit_once('/')?.0)?
                .get("properties")?
                .as_object()
        };
        let plain = fault.masked_with(subject).to_string();
        match fault.kind() {
            ValidationErrorKind::Type { .. } => format!("{plain} (it is {})", kind_of(fault.instance())),
            ValidationErrorKind::Enum { options } => format!("{subject} must be one of {options}"),
            ValidationErrorKind::Constant { expected_value } => format!("{subject} must be {expected_value}"),
            ValidationErrorKind::Required { property: Value::String(name) } => {
                let form = properties()
                    .and_then(|all| all.get(name)?.get("type"))
                    .map(|kind| format!(" (of type {kind})"));
                format!("{place}/{name} is required{}", form.unwrap_or_default())
            }
            ValidationErrorKind::AdditionalProperties { unexpected } => {
                let known: Vec<_> =
                    properties().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
                format!(
                    "{place}/{} is not a known field (the fields are: {})",
                    unexpected.first().map_or("", String::as_str),
                    known.join(", ")
                )
            }
            _ if plain.contains(subject) => plain,
            _ => format!("{subject}: {plain}"),
        }
    }
}
