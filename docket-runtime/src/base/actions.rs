//! What a rule can do, and where. Policies, settings and the log all use these names.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::base::nearest;

/// Gives an enum the names that policy files, flags and the log use for it.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident, $noun:literal { $($(#[$variant_doc:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub enum $type {
            $($(#[$variant_doc])* #[serde(rename = $name)] $variant,)*
        }

        impl $type {
            /// Every name, in order.
            pub const NAMES: &[&str] = &[$($name),*];
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "enum": Self::NAMES})
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(Self::NAMES[*self as usize])
            }
        }

        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(name: String) -> Result<Self, String> {
                name.parse()
            }
        }

        impl FromStr for $type {
            type Err = String;

            fn from_str(name: &str) -> Result<Self, String> {
                match name.to_ascii_lowercase().as_str() {
                    $($name => Ok(Self::$variant),)*
                    _ => Err(format!("unknown {} {name:?}; {}", $noun, nearest::instead_of(name, Self::NAMES))),
                }
            }
        }
    };
}

named! {
    /// What a rule does to what it matches, from the least to the most restrictive.
    Action, "action" {
        /// Lets it through.
        Allow = "allow",
        /// Lets it through, with a warning on record.
        Warn = "warn",
        /// Masks the match.
        Redact = "redact",
        /// Holds it for a person.
        RequireApproval = "require_approval",
        /// Refuses it.
        Block = "block",
    }
}

named! {
    /// The moment at which a rule applies.
    Hook, "hook" {
        /// Text on its way to the model.
        PreInput = "pre_input",
        /// A call, before the tool runs.
        PreToolCall = "pre_tool_call",
        /// A tool's result, before the model reads it.
        PostToolCall = "post_tool_call",
        /// The model's reply, before a person reads it.
        PreOutput = "pre_output",
    }
}
