//! What a coding agent's hook says of a command that it has sent to the sandbox.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::rules::policy::{PolicySet, Source};

/// The terms of a command that a host runs. It has no time limit of docket's, since the host has its own.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HostedCommand {
    /// The host's own restrictions, which shape the sandbox.
    pub rules: Option<HostRules>,
    /// Whether the result names the folder that the line ended in, since the host's shell would stay there.
    pub keeps_folder: bool,
}

/// A host's rules on files and programs. They are made from the text of a policy file, and travel as that.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostRules {
    text: String,
    pub(crate) policies: Arc<PolicySet>,
}

impl TryFrom<String> for HostRules {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let source = Source { name: "the host's rules".into(), text: text.clone() };
        let policies = PolicySet::parse(&[source]).map_err(|problems| problems.to_string())?;
        Ok(Self { text, policies: Arc::new(policies) })
    }
}

impl From<HostRules> for String {
    fn from(rules: HostRules) -> Self {
        rules.text
    }
}
