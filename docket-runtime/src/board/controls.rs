//! What holds for the whole board: a pause, the daily budgets, the families that rest and the branches that are broken.
//! It is one row, which every claim reads.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::change::Change;
use super::{BoardCore, Budget, Code, Reply};
use crate::base::clock::{after, is_within};
use crate::base::error::Result;
use crate::rules::redact::Redacted;
use crate::store::Store;

/// The query for a claim names this key too.
const CONTROLS: &str = "controls";
/// For a family that is out of credit and does not say until when.
const USUAL_REST: Duration = Duration::from_secs(15 * 60);
/// A reset in the past would have a worker try again at once.
const SHORTEST_REST: Duration = Duration::from_secs(5);
/// Some plans reset once a month. A family that needs longer says so again.
const LONGEST_REST: Duration = Duration::from_secs(32 * 24 * 3600);

/// What holds for the whole board.
#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Controls {
    /// Who has stopped all workers' claims, if anyone has.
    pub paused_by: Option<String>,
    /// For all families together, in any 24 hours.
    pub daily_budget: Option<Budget>,
    /// For one family, in any 24 hours.
    pub family_budgets: BTreeMap<String, Budget>,
    /// The families that are out of credit.
    pub resting: BTreeMap<String, Rest>,
    /// The branches that fail a check by themselves.
    pub broken: Vec<BrokenBranch>,
}

/// A family's wait for its quota or rate limit to reset.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Rest {
    /// When it may claim again.
    #[serde(serialize_with = "crate::base::clock::serialize_time")]
    #[schemars(with = "String")]
    pub until: Timestamp,
    /// What its agent said.
    pub reason: Redacted,
}

/// A branch that fails a workflow's check without any task's work.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BrokenBranch {
    /// The repository, as its tasks name it.
    pub repository: Option<String>,
    /// The branch.
    pub branch: String,
    /// The git remote that has it, if the workflow names one.
    pub remote: Option<String>,
    /// The commit that failed.
    pub commit: String,
}

impl BrokenBranch {
    pub(super) fn subject(&self) -> String {
        json!(["branch", self.repository, self.branch]).to_string()
    }
}

impl Controls {
    /// Leaves out the rests that have ended.
    pub(super) fn parse(row: Option<&str>, now: Timestamp) -> Result<Self> {
        let mut controls: Self = row.map(serde_json::from_str).transpose()?.unwrap_or_default();
        controls.resting.retain(|_, rest| is_within(now, rest.until, LONGEST_REST));
        Ok(controls)
    }

    pub(super) fn read(store: &Store, now: Timestamp) -> Result<Self> {
        Self::parse(store.board_row(CONTROLS)?.as_deref(), now)
    }

    pub(super) fn load(change: &Change) -> Result<Self> {
        Self::read(change.store(), change.now())
    }

    pub(super) fn broken_in(&self, checkout: Option<&super::Checkout>) -> Vec<BrokenBranch> {
        let is_here = |broken: &&BrokenBranch| {
            checkout.is_some_and(|checkout| broken.repository.as_deref().is_none_or(|own| checkout.is(own)))
        };
        self.broken.iter().filter(is_here).cloned().collect()
    }

    /// Idle workers are woken, since any change here may let one of them claim.
    pub(super) fn save(&self, change: &mut Change) -> Result<()> {
        change.store().notify();
        change.put(CONTROLS.into(), self)
    }
}

impl BoardCore {
    pub(super) fn pause(&self, change: &mut Change, by: &str, is_paused: bool) -> Result<Reply> {
        let mut controls = Controls::load(change)?;
        if controls.paused_by.is_some() != is_paused {
            controls.paused_by = is_paused.then(|| by.to_owned());
            controls.save(change)?;
            change.log(None, by, if is_paused { "fleet.paused" } else { "fleet.resumed" }, json!({}))?;
        }
        Ok(Reply::of(Code::Ok))
    }

    pub(super) fn rest(
        &self,
        change: &mut Change,
        family: &str,
        until: Option<Timestamp>,
        reason: Redacted,
    ) -> Result<()> {
        let (mut controls, now) = (Controls::load(change)?, change.now());
        let until = until
            .unwrap_or(after(now, USUAL_REST))
            .clamp(after(now, SHORTEST_REST), after(now, LONGEST_REST));
        if controls.resting.get(family).is_some_and(|rest| rest.until >= until) {
            return Ok(());
        }
        let detail = json!({"family": family, "until": format!("{until:.3}"), "reason": reason});
        controls.resting.insert(family.to_owned(), Rest { until, reason: reason.excerpt(500) });
        controls.save(change)?;
        change.log(None, crate::audit::DOCKET, "family.resting", detail)
    }
}
