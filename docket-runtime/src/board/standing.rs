//! Where a task stands among the rest of the board, for a person who looks at it. It reads only rows that the task names.

use schemars::JsonSchema;
use serde::Serialize;

use super::budgets::{TreeSpend, budget_subject};
use super::change::{load, parse_all};
use super::ladder::Claimant;
use super::record::FamilyRecord;
use super::workers::Job;
use super::{Blocker, Board, BoardCore, Budget, Controls, History, Signal, Status, Task, TaskId, Workflow};
use crate::base::error::Result;
use crate::rules::redact::Redacted;
use crate::store::Store;

const MOST_CHILDREN: usize = 100;

/// What a task waits for, and where it may go.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Standing {
    /// The names of its workflow's stages, in order.
    stages: Vec<String>,
    /// The stages that it may advance to, the usual one first.
    advances_to: Vec<String>,
    /// Where a rejection would send it. Absent if it cannot be rejected at this stage.
    rejects_to: Option<String>,
    /// The budget of the first task of its tree, which it shares.
    shared_budget: Option<Budget>,
    /// The tasks that must be done first, and are not yet.
    dependencies: Vec<RelatedTask>,
    /// The first 100 tasks that its agents have added.
    child_tasks: Vec<RelatedTask>,
    /// The capabilities that it needs, and that no family has.
    unmet_needs: Vec<String>,
    /// If it is ready, and no worker that is alive would take it: why not, and what can be done.
    unclaimed_because: Option<String>,
    /// Those that are open, and are about it or block it.
    signals: Vec<Signal>,
}

#[derive(Serialize, JsonSchema)]
struct RelatedTask {
    id: TaskId,
    title: Redacted,
    stage: String,
    status: Status,
}

impl Board {
    pub(crate) async fn standing(&self, history: &History) -> Result<Standing> {
        let raised = history.timeline.iter().filter(|entry| entry.action == "signal.raised");
        let raised: Vec<_> = raised.map(|entry| entry.text("signal").to_owned()).collect();
        let (core, task, now) = (self.core.clone(), history.task.clone(), self.approvals.clock.now());
        self.approvals.journal.read_async(move |store| core.standing(store, &task, &raised, now)).await
    }
}

impl BoardCore {
    fn standing(
        &self,
        store: &Store,
        task: &Task,
        raised: &[String],
        now: jiff::Timestamp,
    ) -> Result<Standing> {
        let workflow = store.board_row(&format!("workflow/{}", task.definition))?;
        let workflow: Option<Workflow> = workflow.and_then(|text| serde_json::from_str(&text).ok());
        let stages = workflow.map(|workflow| workflow.stages).unwrap_or_default();
        let stage = stages.iter().find(|stage| stage.name == task.stage).filter(|_| !task.has_ended());
        let jobs = Job::all_alive(store, &parse_all::<Task>(store.held_tasks()?)?, now)?;
        let families = || self.families.0.values().cloned().chain(jobs.iter().map(Job::settings));
        let is_unmet = |need: &&String| {
            !task.has_ended() && !families().any(|family| family.has_all(std::slice::from_ref(*need)))
        };
        let is_for_workers = task.status == Status::Ready && !task.terms.people;
        Ok(Standing {
            advances_to: stage.map(|stage| stage.next.clone()).unwrap_or_default(),
            rejects_to: stage.and_then(|stage| stage.reject.clone()),
            stages: stages.iter().map(|stage| stage.name.clone()).collect(),
            shared_budget: TreeSpend::read(store, task.root())?.budget,
            dependencies: related(store, task.waiting_for.iter())?,
            child_tasks: related(store, task.children.iter().take(MOST_CHILDREN))?,
            unmet_needs: task.terms.needs.iter().filter(is_unmet).cloned().collect(),
            unclaimed_because: if is_for_workers {
                self.why_unclaimed(store, task, &jobs, now)?
            } else {
                None
            },
            signals: open_signals(store, task, raised)?,
        })
    }

    fn why_unclaimed(
        &self,
        store: &Store,
        task: &Task,
        jobs: &[Job],
        now: jiff::Timestamp,
    ) -> Result<Option<String>> {
        let (role, controls) = (task.role.as_deref().unwrap_or_default(), Controls::read(store, now)?);
        let (overdrawn, nobody) = (controls.overdrawn(store, now)?, Default::default());
        let records: Vec<FamilyRecord> = parse_all(store.board_rows("family")?)?;
        let objection = |job: &Job| {
            let (settings, checkout) = (job.settings(), job.checkout.as_ref());
            let family = Some((job.family.as_str(), &settings));
            let claimant = Claimant { worker: &job.worker, role, family, checkout, absent: &nobody };
            let obstacle = super::claim::obstacle_to(&job.family, &controls, &overdrawn)
                .filter(|(_, stops_merging)| *stops_merging || task.terms.alone_in.is_none());
            let record = records.iter().find(|record| record.family == job.family);
            let why = obstacle
                .map(|(why, _)| why)
                .or_else(|| record?.objection(role, now))
                .or_else(|| task.terms.turns_before(&claimant, &self.families).err())?;
            Some(format!("no live worker may take it ({}: {why})", job.worker))
        };
        let objections: Option<Vec<_>> = jobs.iter().filter(|job| job.role == role).map(objection).collect();
        let nobody_alive = || format!("no worker is alive in the role {role}; start one with `docket work`");
        Ok(objections.map(|objections| objections.into_iter().next().unwrap_or_else(nobody_alive)))
    }
}

fn related<'t>(store: &Store, ids: impl Iterator<Item = &'t TaskId>) -> Result<Vec<RelatedTask>> {
    let mut tasks = Vec::new();
    for id in ids {
        if let Some((Task { id, title, stage, status, .. }, _)) = load(store, *id)? {
            tasks.push(RelatedTask { id, title, stage, status });
        }
    }
    Ok(tasks)
}

/// `raised` has the ids of the signals on its timeline.
fn open_signals(store: &Store, task: &Task, raised: &[String]) -> Result<Vec<Signal>> {
    let blocking = match &task.blocker {
        Some(Blocker::Signal(subject)) => Signal::latest_about(store, subject)?,
        Some(Blocker::Budget) => Signal::latest_about(store, &budget_subject(task.root()))?,
        Some(Blocker::Person) | None => None,
    };
    let mut signals: Vec<_> = blocking.into_iter().filter(|signal| !raised.contains(&signal.id)).collect();
    for id in raised {
        signals.extend(Signal::load(store, id)?);
    }
    signals.retain(|signal| signal.answer.is_none());
    Ok(signals)
}
