//! What a hook tells its host. Each host's profile puts it into that host's JSON.

use serde_json::Value;

use crate::hosts::Host;

/// Whether the host may run a tool, with the reason.
pub(crate) enum Permission {
    /// Skips the host's own prompt.
    Allow(String),
    /// Leaves the choice to the host.
    Abstain,
    Ask(String),
    Deny(String),
}

impl Permission {
    /// The word that all hosts have for it, and the reason.
    pub fn into_words(self) -> (Option<&'static str>, Option<String>) {
        match self {
            Self::Allow(reason) => (Some("allow"), Some(reason)),
            Self::Abstain => (None, None),
            Self::Ask(reason) => (Some("ask"), Some(reason)),
            Self::Deny(reason) => (Some("deny"), Some(reason)),
        }
    }
}

impl Host {
    pub(crate) fn reply_before(self, permission: Permission, input: Option<Value>) -> Option<Value> {
        (self.profile().reply_before)(permission, input)
    }

    pub(crate) fn reply_after(self, original: &Value, screened: Result<Value, String>) -> Value {
        (self.profile().reply_after)(original, screened)
    }
}

/// The object without its null fields, or `None` if it has no others.
pub(crate) fn without_nulls(mut object: Value) -> Option<Value> {
    let fields = object.as_object_mut()?;
    fields.retain(|_, value| !value.is_null());
    (!fields.is_empty()).then_some(object)
}

/// For a host that takes only text in place of a result: this field of the result, or else all of it, or the reason.
pub(crate) fn as_text(screened: Result<Value, String>, field: &str) -> String {
    match screened.as_ref().map(|result| result.get(field).unwrap_or(result)) {
        Ok(Value::String(text)) | Err(text) => text.clone(),
        Ok(other) => other.to_string(),
    }
}
