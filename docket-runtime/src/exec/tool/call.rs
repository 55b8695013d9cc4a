//! A call as a model sends it.

use serde_json::Value;

/// A model's request to run a tool. Nothing in it is trusted yet.
#[derive(Clone)]
#[non_exhaustive]
pub struct ToolCall {
    /// The provider's id for the call, which its result must repeat.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The arguments.
    pub arguments: Arguments,
}

/// Arguments, parsed or still as the text that the model wrote.
#[derive(Clone)]
pub struct Arguments(pub(super) Value);

impl Arguments {
    #[cfg(any(feature = "agent", feature = "client"))]
    pub(crate) fn into_value(self) -> Value {
        self.0
    }
}

impl From<Value> for Arguments {
    fn from(value: Value) -> Self {
        Self(value)
    }
}

impl From<String> for Arguments {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<&str> for Arguments {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl ToolCall {
    /// A call with arguments given as JSON, or as JSON text.
    pub fn new(name: impl Into<String>, arguments: impl Into<Arguments>) -> Self {
        Self { id: String::new(), name: name.into(), arguments: arguments.into() }
    }

    /// From an item of `message.tool_calls` (Chat Completions), or a `function_call` item (Responses).
    ///
    /// A malformed item becomes a call that is refused, so the model still gets its answer.
    pub fn from_openai(item: &Value) -> Self {
        let function = item.get("function").unwrap_or(item);
        Self::from_parts(
            item.get("call_id").unwrap_or(&item["id"]),
            &function["name"],
            &function["arguments"],
        )
    }

    /// From a `tool_use` block of Anthropic's Messages API.
    pub fn from_anthropic(block: &Value) -> Self {
        Self::from_parts(&block["id"], &block["name"], &block["input"])
    }

    fn from_parts(id: &Value, name: &Value, arguments: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Self { id: text(id), name: text(name), arguments: arguments.clone().into() }
    }
}

/// Leaves out the arguments, so that logging a call cannot leak a secret.
impl std::fmt::Debug for ToolCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ToolCall").field("id", &self.id).field("name", &self.name).finish_non_exhaustive()
    }
}
