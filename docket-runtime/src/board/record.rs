//! Each family's track record in each role, and the roles that it has lost.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::change::Change;
use super::spend::RecentSpend;
use super::{Code, Outcome, Reply, TaskRun};
use crate::audit::DOCKET;
use crate::base::clock::{after, format_duration, is_within};
use crate::base::error::Result;
use crate::board::usage::Usage;

const REJECTIONS_IN_A_ROW: u32 = 3;
const FIRST_REVOCATION: Duration = Duration::from_secs(3600);
const LONGEST_REVOCATION: Duration = Duration::from_secs(24 * 3600);

/// Each revocation lasts twice as long as the one before.
fn revocation_length(earlier_revocations: u32) -> Duration {
    (FIRST_REVOCATION * (1 << earlier_revocations.min(5))).min(LONGEST_REVOCATION)
}

/// How one family has done in one role. Quality and cost are kept apart, and never made one score.
#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct TrackRecord {
    /// Whose.
    pub family: String,
    /// In which role.
    pub role: String,
    /// The runs that have ended.
    pub runs: u64,
    /// Those that moved a task on, or gave a verdict.
    pub delivered: u64,
    /// Those that failed: they were released, ran out or were taken back.
    pub dropped: u64,
    /// Deliveries that a review accepted.
    pub accepted: u64,
    /// Deliveries that a review rejected.
    pub rejected: u64,
    /// See [`Usage::tokens`].
    pub tokens: Sum,
    /// See [`Usage`].
    pub input: Sum,
    /// See [`Usage`].
    pub output: Sum,
    /// See [`Usage`].
    pub cache_read: Sum,
    /// See [`Usage`].
    pub cache_write: Sum,
    /// See [`Usage`].
    pub micro_usd: Sum,
    /// Whether, and for how long, it has lost the role.
    pub revoked: Option<Revocation>,
    /// The ways in which `docket work` has gated it.
    pub gated_by: std::collections::BTreeSet<String>,
    rejected_in_a_row: u32,
    revocations: u32,
}

/// A total over the runs that reported it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Sum {
    /// `None` if no run did.
    pub total: Option<u64>,
    /// How many runs did.
    pub measured: u64,
    /// How many did not. They are in neither the total nor the mean.
    pub unmeasured: u64,
}

impl Sum {
    /// For each measured run.
    pub fn mean(&self) -> Option<u64> {
        self.total?.checked_div(self.measured)
    }
}

/// How long a family has lost a role for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Revocation {
    /// After too many rejections.
    Until(#[schemars(with = "String")] Timestamp),
    /// By a person's order.
    ForGood,
}

impl TrackRecord {
    pub(super) fn revocation_at(&self, now: Timestamp) -> Option<Revocation> {
        let length = revocation_length(self.revocations.saturating_sub(1));
        self.revoked
            .filter(|revoked| !matches!(revoked, Revocation::Until(end) if !is_within(now, *end, length)))
    }

    fn sums(&mut self) -> [&mut Sum; 6] {
        [
            &mut self.tokens,
            &mut self.input,
            &mut self.output,
            &mut self.cache_read,
            &mut self.cache_write,
            &mut self.micro_usd,
        ]
    }

    /// Counts a run that has just ended, as unmeasured.
    pub(super) fn add_run(&mut self, run: &TaskRun) {
        self.runs += 1;
        self.delivered += u64::from(run.has_delivered());
        self.dropped += u64::from(run.failed);
        self.gated_by.extend(run.gated_by.clone());
        for sum in self.sums() {
            sum.unmeasured += 1;
        }
    }

    /// For a run that has been counted, with what was known of it `before`.
    pub(super) fn add_usage(&mut self, before: Usage, now: Usage) {
        let counts = |usage: Usage| [usage.tokens()].into_iter().chain(usage.counts());
        for (sum, (before, now)) in self.sums().into_iter().zip(counts(before).zip(counts(now))) {
            let Some(now) = now else { continue };
            sum.total = Some(sum.total.unwrap_or(0).saturating_add(now.saturating_sub(before.unwrap_or(0))));
            if before.is_none() {
                (sum.measured, sum.unmeasured) = (sum.measured + 1, sum.unmeasured.saturating_sub(1));
            }
        }
    }
}

impl TaskRun {
    pub(super) fn has_delivered(&self) -> bool {
        matches!(self.outcome, Some(Outcome::Advanced | Outcome::Rejected))
    }
}

/// All that the board stores about one family: its track records, and whether it is suspended.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct FamilyRecord {
    pub(super) family: String,
    pub(super) suspended: bool,
    pub(super) roles: BTreeMap<String, TrackRecord>,
    pub(super) spending: BTreeMap<String, RecentSpend>,
    /// What its agent said each time that it has crashed since it last delivered; only the latest few.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) crashes: Vec<String>,
    /// By role: the delivery that was last accepted, and how many rejections in a row came before it.
    #[serde(default)]
    last_accepted: BTreeMap<String, ((super::TaskId, u32), u32)>,
}

impl FamilyRecord {
    pub(super) fn key(family: &str) -> String {
        format!("family/{family}")
    }

    pub(super) fn of(family: &str) -> Self {
        Self { family: family.to_owned(), ..Self::default() }
    }

    pub(super) fn load(change: &Change, family: &str) -> Result<Self> {
        Ok(change.get(&Self::key(family))?.unwrap_or_else(|| Self::of(family)))
    }

    pub(super) fn save(&self, change: &mut Change) -> Result<()> {
        change.put(Self::key(&self.family), self)
    }

    pub(super) fn in_role(&mut self, role: &str) -> &mut TrackRecord {
        let new =
            || TrackRecord { family: self.family.clone(), role: role.to_owned(), ..TrackRecord::default() };
        self.roles.entry(role.to_owned()).or_insert_with(new)
    }

    /// Whether only a person can let it take this role again.
    pub(super) fn is_stopped(&self, role: &str) -> bool {
        self.suspended
            || self.roles.get(role).is_some_and(|record| record.revoked == Some(Revocation::ForGood))
    }

    /// Why it may not claim in this role.
    pub(super) fn objection(&self, role: &str, now: Timestamp) -> Option<String> {
        let why = match self.roles.get(role).and_then(|record| record.revocation_at(now)) {
            _ if self.suspended => "is suspended".into(),
            Some(Revocation::ForGood) => format!("has lost the role {role}"),
            Some(Revocation::Until(end)) => {
                format!("has lost the role {role} until {end:.0}, after three rejections running")
            }
            None => return None,
        };
        Some(format!("the family {0} {why}; `docket fleet restore {0}` ends that", self.family))
    }
}

/// Counts a review's verdict on the run that delivered the work.
pub(super) fn count_verdict(
    change: &mut Change,
    task: super::TaskId,
    judged: &TaskRun,
    is_accepted: bool,
) -> Result<()> {
    let Some(family) = &judged.family else { return Ok(()) };
    let mut family_record = FamilyRecord::load(change, family)?;
    // A later review can overturn an accept, which then has ended no series of rejections.
    let (delivery, running) = ((task, judged.number), family_record.in_role(&judged.role).rejected_in_a_row);
    let ended = family_record
        .last_accepted
        .remove(&judged.role)
        .filter(|(last, _)| *last == delivery)
        .map_or(0, |(_, ended)| ended);
    family_record
        .last_accepted
        .extend(is_accepted.then(|| (judged.role.clone(), (delivery, running + ended))));
    let record = family_record.in_role(&judged.role);
    *if is_accepted { &mut record.accepted } else { &mut record.rejected } += 1;
    // Work from before a revocation does not count towards the next.
    let counts = !is_accepted && record.revocation_at(change.now()).is_none();
    record.rejected_in_a_row = if counts { running + ended + 1 } else { 0 };
    if record.rejected_in_a_row < REJECTIONS_IN_A_ROW {
        return family_record.save(change);
    }
    let length = revocation_length(record.revocations);
    let until = after(change.now(), length);
    (record.revoked, record.rejected_in_a_row, record.revocations) =
        (Some(Revocation::Until(until)), 0, record.revocations + 1);
    family_record.save(change)?;
    let reason = format!("three rejections running cost it the role for {}", format_duration(length));
    change.log(
        None,
        DOCKET,
        "family.revoked",
        json!({"family": family, "role": judged.role, "until": format!("{until:.3}"), "reason": reason}),
    )
}

pub(super) fn restore(change: &mut Change, by: &str, family: &str, role: Option<&str>) -> Result<Reply> {
    let Some(mut family_record) = change.get::<FamilyRecord>(&FamilyRecord::key(family))? else {
        return Ok(Reply::no(
            Code::NotFound,
            "no family of that name has a record; `docket fleet` lists them",
        ));
    };
    if role.is_some_and(|role| !family_record.roles.contains_key(role)) {
        return Ok(Reply::no(
            Code::NotFound,
            "that family has no record in that role; `docket fleet` lists them",
        ));
    }
    // Ending a suspension gives back no role that was taken apart from it.
    let was_suspended = role.is_none() && std::mem::take(&mut family_record.suspended);
    let mut has_changed = was_suspended;
    let mut controls = super::Controls::load(change)?;
    if role.is_none() && controls.resting.remove(family).is_some() {
        controls.save(change)?;
        has_changed = true;
    }
    for record in family_record
        .roles
        .values_mut()
        .filter(|record| !was_suspended && role.is_none_or(|role| role == record.role))
    {
        has_changed |= record.revoked.take().is_some();
        (record.rejected_in_a_row, record.revocations) = (0, 0);
    }
    if has_changed {
        family_record.save(change)?;
        change.log(None, by, "family.restored", json!({"family": family, "role": role}))?;
    }
    Ok(Reply::of(Code::Ok))
}
