//! Notices what no verb would: tasks that nobody is there to take, and daily budgets that are spent or free again.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::json;

use super::change::{Change, parse_all};
use super::ladder::Claimant;
use super::record::FamilyRecord;
use super::signal::Draft;
use super::workers::Job;
use super::{Board, BoardCore, Controls, Signal, SignalKind, Task, TaskId, Terms, repository_name};
use crate::base::clock::after;
use crate::base::error::Result;
use crate::base::plural::count;
use crate::store::{Durability, ReadyQueue, Store};

const MOST_EVIDENCE: usize = 10;

/// What a patrol would change.
#[derive(Default)]
struct Findings {
    new: Vec<Draft>,
    /// The subjects of the open signals whose cause has gone.
    mended: Vec<String>,
}

impl Board {
    /// Ends the leases that have run out, raises a signal for each way in which the swarm is stuck, and clears those
    /// whose cause has gone. Whatever lists signals does this first, and a server and the workers do it every few seconds.
    pub async fn patrol(&self) -> Result<()> {
        self.approvals.end_due_leases().await?;
        let (core, now, journal) = (self.core.clone(), self.approvals.clock.now(), &self.approvals.journal);
        let found = journal.read_async(move |store| core.look_around(store, now)).await?;
        if found.new.is_empty() && found.mended.is_empty() {
            return Ok(());
        }
        let core = self.core.clone();
        let write = move |transaction: &mut crate::audit::Transaction| {
            let change = &mut Change::new(transaction);
            let Findings { new, mended } = core.look_around(change.store(), change.now())?;
            mended.iter().try_for_each(|subject| Signal::clear(change, subject))?;
            new.into_iter().try_for_each(|draft| Signal::raise_lasting(change, draft))?;
            core.leave(change, "", &[]).map(drop)
        };
        journal.write(Durability::Unsynced, write).await
    }
}

impl BoardCore {
    fn look_around(&self, store: &Store, now: Timestamp) -> Result<Findings> {
        let controls = Controls::read(store, now)?;
        let open = Signal::all_open(store)?;
        let is_raised = |subject: &str| open.iter().any(|signal| signal.subject == subject);
        let mut faults: Vec<_> =
            controls.overdrawn(store, now)?.iter().map(|overdrawn| overdrawn.signal()).collect();
        // While a person has paused the swarm, it is no fault that nothing moves.
        if controls.paused_by.is_none() {
            faults.extend(self.unclaimable(store, now, &is_raised)?);
        }
        let is_patrolled = |signal: &&Signal| {
            matches!(
                (signal.kind, signal.task),
                (SignalKind::NoWorker | SignalKind::NoFamily, _) | (SignalKind::BudgetSpent, None)
            )
        };
        let is_gone = |signal: &&Signal| faults.iter().all(|fault| fault.subject != signal.subject);
        let mended =
            open.iter().filter(is_patrolled).filter(is_gone).map(|signal| signal.subject.clone()).collect();
        let mut findings = Findings { mended, ..Findings::default() };
        for fault in faults {
            if Signal::is_news(store, &fault.subject, now)? {
                findings.new.push(fault);
            }
        }
        Ok(findings)
    }

    /// One signal for each repository that lacks a worker, and one for each kind of task that no family could take.
    fn unclaimable(
        &self,
        store: &Store,
        now: Timestamp,
        is_raised: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<Draft>> {
        let queues = store.ready_queues()?;
        if queues.is_empty() {
            return Ok(Vec::new());
        }
        let jobs = Job::all_alive(store, &parse_all::<Task>(store.held_tasks()?)?, now)?;
        let records: Vec<FamilyRecord> = parse_all(store.board_rows("family")?)?;
        let mut faults = BTreeMap::<String, Draft>::new();
        for queue in &queues {
            let terms: Terms = serde_json::from_str(&queue.claim_queue)?;
            let Some((draft, is_certain)) = self.fault_of(queue, &terms, &jobs, &records, now) else {
                continue;
            };
            let since = Timestamp::from_millisecond(queue.since).unwrap_or(now);
            if !is_certain && now < after(since, self.settings.stuck_after) && !is_raised(&draft.subject) {
                continue;
            }
            let (first, role) = (TaskId(queue.first_id), &queue.role);
            let fault = faults.entry(draft.subject.clone()).or_insert(Draft {
                task: Some(first),
                role: Some(role.clone()),
                ..draft
            });
            if fault.evidence.len() < MOST_EVIDENCE {
                fault.evidence.push(format!(
                    "{} ready for the role {role}, from {first}",
                    count(queue.length, "task is", "tasks are")
                ));
            }
        }
        Ok(faults.into_values().collect())
    }

    /// Why no worker will take a queue's tasks, and whether no worker that starts later could either.
    fn fault_of(
        &self,
        queue: &ReadyQueue,
        terms: &Terms,
        jobs: &[Job],
        records: &[FamilyRecord],
        now: Timestamp,
    ) -> Option<(Draft, bool)> {
        let (role, nobody) = (&queue.role, BTreeSet::new());
        let objection = |job: &Job| {
            let (settings, checkout) = (job.settings(), job.checkout.as_ref());
            let claimant = Claimant {
                worker: &job.worker,
                role,
                family: Some((&job.family, &settings)),
                checkout,
                absent: &nobody,
            };
            let record = records.iter().find(|record| record.family == job.family);
            record
                .and_then(|record| record.objection(role, now))
                .or(terms.turns_before(&claimant, &self.families).err())
        };
        let here: Vec<_> = jobs
            .iter()
            .filter(|job| job.role == *role && terms.can_be_worked_in(job.checkout.as_ref()))
            .collect();
        if terms.people || here.iter().any(|job| objection(job).is_none()) {
            return None;
        }
        let place = terms
            .repository
            .as_deref()
            .map(|repository| format!(" in {}", repository_name(repository)))
            .unwrap_or_default();
        let mut known = self.families.0.values().cloned().chain(jobs.iter().map(Job::settings));
        let is_impossible = terms.alone_in.is_none()
            && !terms.needs.is_empty()
            && !known.any(|family| terms.are_met_by(&family));
        let (kind, subject, summary) = match here.first() {
            _ if is_impossible => (
                SignalKind::NoFamily,
                json!(["needs", terms.needs]),
                format!(
                    "no family has {}; add that to one's `capabilities`, or change what the task needs with `docket task edit`",
                    terms.needs.join(" and ")
                ),
            ),
            Some(job) => (
                SignalKind::NoFamily,
                json!(["eligible", terms.repository, role]),
                format!(
                    "no live {role}{place} may take a task that is ready ({}: {})",
                    job.worker,
                    objection(job).unwrap_or_default()
                ),
            ),
            None => (
                SignalKind::NoWorker,
                json!(["worker", terms.repository]),
                format!(
                    "tasks are ready{place}, and no worker is alive to take them; start one with `docket work`"
                ),
            ),
        };
        Some((Draft::new(kind, subject.to_string(), summary), is_impossible))
    }
}
