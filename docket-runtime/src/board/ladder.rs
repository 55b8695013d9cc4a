//! Who may claim a task, and from when. Pure: the terms are data on the task, and nothing assigns work.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Checkout, Families, Family};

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
    /// Families that may not: its authors' at a review that demands another, and those that it was taken from.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub barred_families: BTreeSet<String>,
    /// Whether only a person may.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub people: bool,
    /// The workflow, if only one of its tasks may be integrated at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alone_in: Option<String>,
    /// Where it must be worked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// For a task that names no repository: those that have been found not to hold its work.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub not_in: BTreeSet<String>,
}

pub(super) struct Claimant<'a> {
    pub(super) worker: &'a str,
    pub(super) role: &'a str,
    /// `None` for a person, who stands outside the ladder.
    pub(super) family: Option<(&'a str, &'a Family)>,
    /// `None` if it can work anywhere.
    pub(super) checkout: Option<&'a Checkout>,
    /// The families that get no turn for now, since they rest or have spent their budget.
    pub(super) absent: &'a BTreeSet<&'a str>,
}

impl Terms {
    /// How many tiers get their turn before the claimant's; or why it never gets one.
    pub(super) fn turns_before(&self, claimant: &Claimant, families: &Families) -> Result<u32, String> {
        if !self.can_be_worked_in(claimant.checkout) {
            return Err(format!(
                "it belongs to {}",
                self.repository.as_deref().unwrap_or("another repository")
            ));
        }
        if self.barred.contains(&claimant.worker.to_lowercase()) {
            return Err("this worker did that work, or had the task taken from it".into());
        }
        match claimant.family {
            None => Ok(0),
            Some(_) if self.people => Err("only a person may claim it at this stage".into()),
            Some((name, _)) if self.barred_families.contains(name) => {
                Err("it needs a worker of another family, since this one did that work or had the task taken from it".into())
            }
            Some((_, family)) if !self.are_met_by(family) => {
                Err(format!("it needs {}", self.needs.join(", ")))
            }
            Some((_, family)) if Some(family.tier) <= self.closed_to => {
                Err("this tier has used up its attempts".into())
            }
            Some((_, family)) => {
                let able = self.able_families(claimant.role, families);
                let tiers: BTreeSet<_> = able
                    .filter(|(name, _)| !claimant.absent.contains(name.as_str()))
                    .map(|(_, family)| family.tier)
                    .collect();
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

    pub(super) fn can_be_worked_in(&self, checkout: Option<&Checkout>) -> bool {
        checkout.is_none_or(|checkout| {
            self.repository.as_deref().is_none_or(|own| checkout.is(own))
                && !self.not_in.iter().any(|other| checkout.is(other))
        })
    }

    /// Merging takes no agent, and so no capability.
    pub(super) fn are_met_by(&self, family: &Family) -> bool {
        self.alone_in.is_some() || family.has_all(&self.needs)
    }

    pub(super) fn able_families<'f>(
        &self,
        role: &str,
        families: &'f Families,
    ) -> impl Iterator<Item = (&'f String, &'f Family)> {
        families.0.iter().filter(move |(name, family)| {
            family.may_take(role) && self.are_met_by(family) && !self.barred_families.contains(*name)
        })
    }
}
