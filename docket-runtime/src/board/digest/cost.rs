//! What a period cost. A run that spans two periods counts in each for what it reported there, so digests add up.

use std::collections::BTreeMap;

use super::period::{Period, run_of};
use crate::audit::Entry;
use crate::base::error::Result;
use crate::board::usage::Usage;
use crate::board::view::MOST_IN_A_TIMELINE;
use crate::board::{BoardCore, Spent, StageKind, Task, TaskRun, Workflow};
use crate::store::Store;

fn spent_in(report: &Entry, price: u64) -> Spent {
    let usage = |field: &str| serde_json::from_value::<Usage>(report.detail[field].clone()).ok();
    Spent::of_run(usage("usage").unwrap_or_default(), price, false).at_least(usage("own_usage"), price)
}

impl BoardCore {
    pub(super) fn add_cost(
        &self,
        store: &Store,
        period: &Period,
        task: &Task,
        workflow: &Workflow,
        by_family: &mut BTreeMap<String, Spent>,
    ) -> Result<()> {
        let mut add = |family: &str, spent: Spent| {
            if !spent.is_nothing() {
                let total = by_family.entry(family.to_owned()).or_default();
                *total = total.plus(spent);
            }
        };
        for run in &task.runs {
            let (has_ended, is_new) = (period.saw_the_end_of(run), period.contains(run.started_at));
            let counts = has_ended || is_new || period.reports.contains_key(&(task.id, run.number));
            let Some(family) = run.family.as_deref().filter(|_| counts) else { continue };
            let is_due = has_ended
                && run.may_have_used_a_model()
                && workflow.stage(&run.stage).kind != StageKind::Integrate;
            let price = self.price_of(family);
            let before = if is_new { None } else { last_report_before(store, period, task, run)? };
            let before = before.map(|report| spent_in(&report, price)).unwrap_or_default();
            let reported = Spent::of_run(run.usage.unwrap_or_default(), price, is_due);
            // What the budgets were charged stands, if the run is recent enough to have that.
            let Spent { runs_without_tokens, runs_without_cost, .. } = reported;
            let charged = Spent { runs_without_tokens, runs_without_cost, ..run.spent };
            let spent = if run.spent.is_nothing() { reported } else { charged };
            add(family, spent.replacing(before, Spent::default()));
        }
        // A task keeps only its latest runs.
        let first_kept = task.runs.first().map_or(0, |run| run.number);
        for (_, report) in period.reports.range((task.id, 0)..(task.id, first_kept)) {
            let family = report.text("family");
            add(family, spent_in(report, self.price_of(family)));
        }
        Ok(())
    }
}

fn last_report_before(store: &Store, period: &Period, task: &Task, run: &TaskRun) -> Result<Option<Entry>> {
    let latest = store.timeline(task.id.0, MOST_IN_A_TIMELINE)?;
    let timeline: Vec<_> = latest.iter().map(|(seq, entry)| Entry::shown(*seq, entry)).collect();
    let is_meant = |entry: &Entry| {
        entry.action == "task.spent"
            && entry.ts < period.since
            && run_of(entry) == Some((task.id, run.number))
    };
    Ok(timeline.into_iter().find(is_meant))
}
