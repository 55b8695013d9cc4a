//! Who may claim a task, and from when. Pure: the terms are data on the task, and nothing assigns work.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Families, Family};

/// The terms on which a task can be claimed. Tasks with the same terms queue together.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Terms {
    /// The capabilities that a family needs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
    /// The highest tier that has dropped it. The tier above need not wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped_by: Option<u32>,
    /// The highest tier that has used up its attempts, and may not try again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed_to: Option<u32>,
    /// Workers who may not claim it: its authors at a review, and those that it was taken from.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub barred: BTreeSet<String>,
    /// Whether only a person may.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub people: bool,
    /// The workflow, if only one of its tasks may be integrated at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alone_in: Option<String>,
}

pub(super) struct Claimant<'a> {
    pub(super) worker: &'a str,
    pub(super) role: &'a str,
    /// `None` for a person, who stands outside the ladder.
    pub(super) family: Option<&'a Family>,
}

impl Terms {
    /// How many tiers get their turn before the claimant's; or why it never gets one.
    fn turns_before(&self, claimant: &Claimant, families: &Families) -> Result<u32, String> {
        if self.barred.contains(&claimant.worker.to_lowercase()) {
            return Err("this worker did that work, or had the task taken from it".into());
        }
        match claimant.family {
            None => Ok(0),
            Some(_) if self.people => Err("only a person may claim it at this stage".into()),
            Some(family) if !self.are_met_by(family) => Err(format!("it needs {}", self.needs.join(", "))),
            Some(family) if Some(family.tier) <= self.closed_to => {
                Err("this tier has used up its attempts".into())
            }
            Some(family) => {
                let tiers: BTreeSet<_> =
                    self.able_families(claimant.role, families).map(|(_, family)| family.tier).collect();
                Ok(tiers
                    .into_iter()
                    .filter(|tier| Some(*tier) > self.dropped_by && *tier < family.tier)
                    .count() as u32)
            }
        }
    }

    /// How long the task must have lain unclaimed.
    pub(super) fn wait_for(
        &self,
        claimant: &Claimant,
        families: &Families,
        turn: Duration,
    ) -> Result<Duration, String> {
        self.turns_before(claimant, families).map(|turns| turn.saturating_mul(turns))
    }

    /// Merging takes no agent, and so no capability.
    fn are_met_by(&self, family: &Family) -> bool {
        self.alone_in.is_some() || family.has_all(&self.needs)
    }

    pub(super) fn able_families<'f>(
        &self,
        role: &str,
        families: &'f Families,
    ) -> impl Iterator<Item = (&'f String, &'f Family)> {
        families.0.iter().filter(move |(_, family)| family.may_take(role) && self.are_met_by(family))
    }
}
