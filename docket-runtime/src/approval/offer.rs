//! What an approver may allow beyond the one call, as they are shown it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Request;
use crate::rules::redact::Redacted;

/// How long an answer lasts, if it is for more than the one call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Lasts {
    /// Until the call's run ends.
    Run,
    /// In the call's project, until it is revoked.
    Project,
    /// Everywhere, as a policy file for that exact call.
    Always,
}

impl fmt::Display for Lasts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Run => "for this run",
            Self::Project => "for this project",
            Self::Always => "always",
        })
    }
}

/// The rules that an answer for the run or the project would save.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Offer {
    /// A hash of the rest. An answer repeats it, so that it saves only what was shown.
    pub id: String,
    /// What the rules allow, in words.
    pub allows: Vec<Redacted>,
    /// The rules, as the text of a policy file.
    pub rules: Redacted,
    /// Where they would hold if saved for the run, in words. Absent if the call belongs to no run.
    pub run: Option<Redacted>,
    /// Where they would hold if saved for the project.
    pub project: Redacted,
}

impl Offer {
    pub(crate) fn new(
        allows: Vec<Redacted>,
        rules: Redacted,
        run: Option<Redacted>,
        project: Redacted,
    ) -> Self {
        let id = crate::base::keys::hashed(&serde_json::json!([allows, rules, run, project]).to_string());
        Self { id: id[..16].into(), allows, rules, run, project }
    }

    pub(super) fn place(&self, lasts: Lasts) -> Option<&Redacted> {
        if lasts == Lasts::Run { self.run.as_ref() } else { Some(&self.project) }
    }
}

impl Request {
    /// What an answer that `lasts` so long would save, in lines for a person. The error says why there can be none.
    pub fn describe_rule(&self, lasts: Lasts) -> Result<Vec<String>, String> {
        if lasts == Lasts::Always {
            let text = self.details.always.as_ref().ok_or_else(|| self.why_no_rule())?;
            return Ok(text.lines().map(str::to_owned).collect());
        }
        let offer = self.details.offer.as_ref().ok_or_else(|| self.why_no_rule())?;
        let place =
            offer.place(lasts).ok_or("this call belongs to no run; answer once, or for the project")?;
        let allows = offer.allows.iter().map(|words| format!("- {words}"));
        Ok([format!("{place}, this allows:")]
            .into_iter()
            .chain(allows)
            .chain(offer.rules.lines().map(str::to_owned))
            .collect())
    }

    /// Why no rule is on offer.
    pub fn why_no_rule(&self) -> String {
        let why = self.details.only_once.as_ref();
        let why = why.map_or("a part of it is unknown, secret or very long, or it asks for access", |why| {
            why.as_str()
        });
        format!("no rule can allow this, because {why}")
    }
}
