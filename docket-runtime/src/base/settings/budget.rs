//! An amount that a person lets agents spend.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// It is written `$5`, `$0.50` or, for tokens, `2000000`. In JSON and TOML it is that text, or a number of tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Budget {
    /// Input, output and cache writes.
    Tokens(u64),
    /// Millionths of a US dollar.
    MicroUsd(u64),
}

/// Dollars to the cent, in the one form that docket shows them. What is not nothing never shows as `$0.00`.
pub fn format_dollars(micro_usd: u64) -> String {
    match micro_usd.saturating_add(5_000) / 10_000 {
        0 if micro_usd > 0 => "<$0.01".into(),
        cents => format!("${}.{:02}", cents / 100, cents % 100),
    }
}

impl Budget {
    /// Another amount in the same unit.
    pub(crate) fn with_amount(self, amount: u64) -> Self {
        match self {
            Self::Tokens(_) => Self::Tokens(amount),
            Self::MicroUsd(_) => Self::MicroUsd(amount),
        }
    }
}

impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits =
            |text: &str| text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse::<u64>().ok())?;
        let written = text.trim().to_lowercase().replace('_', "");
        let budget = match written.strip_prefix('$') {
            Some(dollars) => {
                let (whole, fraction) = dollars.split_once('.').unwrap_or((dollars, ""));
                digits(&format!("{whole}{fraction:0<6}")).filter(|_| fraction.len() <= 6).map(Self::MicroUsd)
            }
            None => digits(written.trim_end_matches("tokens").trim_end()).map(Self::Tokens),
        };
        budget.filter(|budget| !matches!(budget, Self::Tokens(0) | Self::MicroUsd(0))).ok_or_else(|| {
            format!(
                "{text:.40?} is no budget; write dollars as '$5', in single quotes so that the shell leaves them alone, or tokens as 2000000"
            )
        })
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Tokens(tokens) => write!(f, "{tokens} tokens"),
            Self::MicroUsd(micro) if micro % 10_000 == 0 => f.write_str(&format_dollars(micro)),
            Self::MicroUsd(micro) => write!(f, "${}.{:06}", micro / 1_000_000, micro % 1_000_000),
        }
    }
}

impl Serialize for Budget {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if let Self::Tokens(tokens) = self { tokens.serialize(to) } else { to.collect_str(self) }
    }
}

impl<'de> Deserialize<'de> for Budget {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let written = serde_json::Value::deserialize(from)?;
        written
            .as_str()
            .map_or_else(|| written.to_string().parse(), str::parse)
            .map_err(serde::de::Error::custom)
    }
}

impl schemars::JsonSchema for Budget {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Budget".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"description": "Dollars, such as \"$5\", or a number of tokens.", "type": ["string", "integer"]})
    }
}
