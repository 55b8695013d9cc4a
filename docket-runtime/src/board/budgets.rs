//! Counts spend as it is reported, and stops work when a budget that a person set is spent.
//!
//! A run's spend is in three totals: its task's, that of the first task of its tree, and that of the hour in which it began.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::change::{Change, load, parse_all};
use super::signal::Draft;
use super::spent::ASSUMED_PRICE;
use super::{
    Blocker, BoardCore, Budget, Code, Controls, Execution, Outcome, Reply, Signal, SignalKind, Spent,
    StageKind, Task, TaskId, TaskRun,
};
use crate::audit::DOCKET;
use crate::base::error::Result;
use crate::base::plural::count;
use crate::store::Store;

pub(super) const DAY: Duration = Duration::from_secs(24 * 3600);
/// Against a daily budget, a run that was not measured counts as one part in so many.
const UNMEASURED_PARTS: u64 = 10;
/// It counts as no more than these tokens, or their cost, so that a large enough budget lets work go on.
const MOST_UNMEASURED_TOKENS: u64 = 5_000_000;

/// What a task and all the tasks under it have spent.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct TreeSpend {
    pub(super) spent: Spent,
    pub(super) budget: Option<Budget>,
    /// How many unmeasured runs a person has let pass.
    accepted: u64,
}

/// What the runs that began in one hour have spent.
#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct HourSpend {
    /// The start of the hour.
    #[serde(serialize_with = "crate::base::clock::serialize_time")]
    #[schemars(with = "String")]
    pub hour: Timestamp,
    /// By family.
    pub families: BTreeMap<String, Spent>,
}

/// A daily budget that is spent.
pub(super) struct Overdrawn {
    /// `None` for the budget of all families.
    family: Option<String>,
    pub(super) summary: String,
}

impl TreeSpend {
    pub(super) fn key(root: TaskId) -> String {
        format!("spent/{root}")
    }

    pub(super) fn with_budget(budget: Option<Budget>) -> Self {
        Self { budget, ..Self::default() }
    }

    pub(super) fn read(store: &Store, root: TaskId) -> Result<Self> {
        Ok(store
            .board_row(&Self::key(root))?
            .as_deref()
            .map(serde_json::from_str)
            .transpose()?
            .unwrap_or_default())
    }

    pub(super) fn save(&self, change: &mut Change, root: TaskId) -> Result<()> {
        change.put(Self::key(root), self)
    }

    pub(super) fn accept_unmeasured(&mut self) {
        self.accepted = self.budget.map_or(0, |budget| self.spent.against(budget).1);
    }

    /// Why no agent may work in this tree.
    pub(super) fn objection(&self, root: TaskId) -> Option<String> {
        let budget = self.budget?;
        let (used, unmeasured, most) = self.spent.against(budget);
        if used >= most {
            let used = self.spent.in_unit_of(budget);
            return Some(format!(
                "{root} has used {used} of its budget of {budget}; `docket task unblock {root} --budget AMOUNT` gives it more"
            ));
        }
        (unmeasured > self.accepted).then(|| {
            format!(
                "{} reported no usage, so the budget of {root} cannot be checked; have its agent print usage in the family's `dialect`, or go on with `docket task unblock {root}`",
                count(unmeasured - self.accepted, "run", "runs")
            )
        })
    }
}

impl HourSpend {
    pub(super) fn key(time: Timestamp) -> String {
        format!("hour/{:08}", time.as_second().div_euclid(3600))
    }

    /// The hours that lie partly or wholly between the two times, oldest first. The next hour is among them, since
    /// a run may have been started by a clock that is a little ahead of this one.
    pub(super) fn between(store: &Store, start: Timestamp, end: Timestamp) -> Result<Vec<Self>> {
        let next_hour = crate::base::clock::after(end, std::time::Duration::from_secs(3600));
        parse_all(store.board_rows_between(&Self::key(start), &Self::key(next_hour))?)
    }
}

impl Controls {
    /// The daily budgets that are spent. It reads the store only if a person has set one.
    pub(super) fn overdrawn(&self, store: &Store, now: Timestamp) -> Result<Vec<Overdrawn>> {
        let of_families = self.family_budgets.iter().map(|(family, budget)| (Some(family), *budget));
        let budgets: Vec<_> =
            self.daily_budget.map(|budget| (None, budget)).into_iter().chain(of_families).collect();
        if budgets.is_empty() {
            return Ok(Vec::new());
        }
        let hours = HourSpend::between(store, now.checked_sub(DAY).unwrap_or(now), now)?;
        let check = |(family, budget): (Option<&String>, Budget)| {
            let counted = hours
                .iter()
                .flat_map(|hour| &hour.families)
                .filter(|(name, _)| family.is_none_or(|family| family == *name));
            let spent = counted.fold(Spent::default(), |all, (_, spent)| all.plus(*spent));
            let (used, unmeasured, most) = spent.against(budget);
            let most_for_each = match budget {
                Budget::Tokens(_) => MOST_UNMEASURED_TOKENS,
                Budget::MicroUsd(_) => MOST_UNMEASURED_TOKENS / 1_000_000 * ASSUMED_PRICE,
            };
            let for_each = most.div_ceil(UNMEASURED_PARTS).min(most_for_each);
            let assumed = unmeasured.saturating_mul(for_each);
            (used.saturating_add(assumed) >= most).then(|| {
                let whose = family.map_or("the swarm".into(), |family| format!("the family {family}"));
                let unknown = (unmeasured > 0).then(|| {
                    format!(
                        " and {}, taken as {} each,",
                        count(unmeasured, "unmeasured run", "unmeasured runs"),
                        budget.with_amount(for_each)
                    )
                });
                let enough =
                    budget.with_amount(used.saturating_add(unmeasured.saturating_mul(most_for_each)));
                let remedy = match unmeasured {
                    ..UNMEASURED_PARTS => "`docket fleet budget` changes it".into(),
                    _ => format!("have the agents report usage, and set a budget above {enough} or `none`"),
                };
                let summary = format!(
                    "{whose} has used {}{} of its daily budget of {budget}; {remedy}",
                    spent.in_unit_of(budget),
                    unknown.unwrap_or_default()
                );
                Overdrawn { family: family.cloned(), summary }
            })
        };
        Ok(budgets.into_iter().filter_map(check).collect())
    }
}

impl Overdrawn {
    pub(super) fn stops(&self, family: &str) -> bool {
        self.family.as_deref().is_none_or(|own| own == family)
    }

    pub(super) fn signal(&self) -> Draft {
        let subject = daily_subject(self.family.as_deref());
        Draft {
            family: self.family.clone(),
            ..Draft::new(SignalKind::BudgetSpent, subject, self.summary.clone())
        }
    }
}

pub(super) fn daily_subject(family: Option<&str>) -> String {
    json!(["daily budget", family]).to_string()
}

pub(super) fn budget_subject(root: TaskId) -> String {
    format!("budget {root}")
}

impl TaskRun {
    /// `docket work` says when its agent has ended. Such a run spends no more, and may still deliver.
    fn may_spend_more(&self) -> bool {
        self.family.is_some()
            && !self.needs_no_agent
            && !matches!(self.execution, Execution::Checking | Execution::Publishing)
    }
}

impl BoardCore {
    pub(super) fn price_of(&self, family: &str) -> u64 {
        self.families.0.get(family).and_then(|family| family.price).unwrap_or(ASSUMED_PRICE)
    }

    /// Brings the totals up to date with what is known of one run. The caller records the task.
    pub(super) fn charge(&self, change: &mut Change, task: &mut Task, at: usize) -> Result<()> {
        let root = task.root();
        let Some(run) = task.runs.get_mut(at) else { return Ok(()) };
        let Some(family) = run.family.clone() else { return Ok(()) };
        let price = self.price_of(&family);
        let now = Spent::of_run(
            run.usage.unwrap_or_default(),
            price,
            run.outcome.is_some() && run.may_have_used_a_model(),
        )
        .at_least(run.own_usage, price);
        let before = std::mem::replace(&mut run.spent, now);
        if before == now {
            return Ok(());
        }
        let key = HourSpend::key(run.started_at);
        let start = Timestamp::from_second(run.started_at.as_second().div_euclid(3600) * 3600)
            .unwrap_or(run.started_at);
        let mut hour = change.get(&key)?.unwrap_or(HourSpend { hour: start, families: BTreeMap::new() });
        let of_family = hour.families.entry(family).or_default();
        *of_family = of_family.replacing(before, now);
        change.put(key, &hour)?;
        task.spent = task.spent.replacing(before, now);
        let mut tree = TreeSpend::read(change.store(), root)?;
        tree.spent = tree.spent.replacing(before, now);
        tree.save(change, root)
    }

    /// Stops each running agent that this task's spend has taken past a budget.
    pub(super) fn enforce_budgets(&self, change: &mut Change, task: &Task) -> Result<()> {
        let root = task.root();
        let of_tree = TreeSpend::read(change.store(), root)?;
        // An unmeasured run stops the next one, but not those that are measured as they go.
        let is_spent = of_tree
            .budget
            .map(|budget| of_tree.spent.against(budget))
            .is_some_and(|(used, _, most)| used >= most);
        if let Some(why) = of_tree.objection(root).filter(|_| is_spent) {
            for held in self.spending_tasks(change)?.into_iter().filter(|held| held.root() == root) {
                self.block_for_budget(change, held.id, &why)?;
            }
        }
        self.enforce_daily_budgets(change)
    }

    fn enforce_daily_budgets(&self, change: &mut Change) -> Result<()> {
        for overdrawn in Controls::load(change)?.overdrawn(change.store(), change.now())? {
            Signal::raise_lasting(change, overdrawn.signal())?;
            let is_stopped = |task: &Task| {
                task.holder()
                    .and_then(|run| run.family.as_deref())
                    .is_some_and(|family| overdrawn.stops(family))
            };
            for held in self.spending_tasks(change)?.into_iter().filter(is_stopped) {
                let Some((mut task, mut recent)) = load(change.store(), held.id)? else { continue };
                let why = self.masked(overdrawn.summary.clone());
                self.drop_run(change, &mut task, &mut recent, (DOCKET, Outcome::Interrupted), why, false)?;
            }
        }
        Ok(())
    }

    fn spending_tasks(&self, change: &Change) -> Result<Vec<Task>> {
        let mut held: Vec<Task> = parse_all(change.store().held_tasks()?)?;
        held.retain(|task| task.holder().is_some_and(TaskRun::may_spend_more));
        Ok(held)
    }

    /// Blocks a task that an agent is about to take, if its budget does not allow that. It says why, if so.
    pub(super) fn refuse_over_budget(&self, change: &mut Change, task: &Task) -> Result<Option<String>> {
        let root = task.root();
        // A task that stands alone and has no budget needs no look at the store.
        if (task.budget.is_none() && task.parent.is_none())
            || self.workflow_of(change, task)?.stage(&task.stage).kind == StageKind::Integrate
        {
            return Ok(None);
        }
        let why = TreeSpend::read(change.store(), root)?.objection(root);
        why.iter().try_for_each(|why| self.block_for_budget(change, task.id, why)).map(|()| why)
    }

    fn block_for_budget(&self, change: &mut Change, id: TaskId, why: &str) -> Result<()> {
        let Some((task, _)) = load(change.store(), id)? else { return Ok(()) };
        self.block(change, DOCKET, id, Some(Blocker::Budget), self.masked(why.to_owned()))?;
        let draft = Draft::new(SignalKind::BudgetSpent, budget_subject(task.root()), why.to_owned());
        Signal::raise(change, Draft { task: Some(task.root()), ..draft })
    }

    pub(super) fn set_daily_budget(
        &self,
        change: &mut Change,
        by: &str,
        family: Option<String>,
        budget: Option<Budget>,
    ) -> Result<Reply> {
        if let Some(family) = family.as_deref().filter(|_| budget.is_some())
            && !self.knows_family(change, family)?
        {
            return Ok(Reply::no_such_family());
        }
        let mut controls = Controls::load(change)?;
        let before = match (&family, budget) {
            (None, _) => std::mem::replace(&mut controls.daily_budget, budget),
            (Some(family), Some(budget)) => controls.family_budgets.insert(family.clone(), budget),
            (Some(family), None) => controls.family_budgets.remove(family),
        };
        if before != budget {
            controls.save(change)?;
            change.log(None, by, "fleet.budget", json!({"family": family, "budget": budget}))?;
            Signal::clear(change, &daily_subject(family.as_deref()))?;
            self.enforce_daily_budgets(change)?;
        }
        Ok(Reply::of(Code::Ok))
    }
}

/// The families that cannot claim for now, so that the next tier need not wait for them.
pub(super) fn absent_families<'c>(controls: &'c Controls, overdrawn: &'c [Overdrawn]) -> BTreeSet<&'c str> {
    let over_budget = overdrawn.iter().filter_map(|overdrawn| overdrawn.family.as_ref());
    controls.resting.keys().chain(over_budget).map(String::as_str).collect()
}
