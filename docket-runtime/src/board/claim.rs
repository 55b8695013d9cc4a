//! Claiming a task.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use super::budgets::{Overdrawn, absent_families};
use super::change::{Change, holder_key, load, parse_all};
use super::ladder::Claimant;
use super::record::FamilyRecord;
use super::{
    Actor, BoardCore, Claim, Code, Controls, Execution, Outcome, Reply, Status, Task, TaskId, TaskRun, Terms,
    Workflow, lease,
};
use crate::base::clock::{SLACK, after, format_duration, parse_duration};
use crate::base::error::Result;
use crate::store::QueueHead;

/// A person's lease is long, because a person sends no heartbeats.
const PERSONS_LEASE: Duration = Duration::from_secs(3600);
const MOST_RUNS_KEPT: usize = 100;

impl BoardCore {
    pub(super) fn claim(&self, change: &mut Change, actor: &Actor, claim: Claim) -> Result<Reply> {
        let worker = actor.name();
        let name = matches!(actor, Actor::Worker(_))
            .then(|| claim.family.clone().unwrap_or_else(|| worker.to_lowercase()));
        if let Some(family) = &name {
            self.note_worker(change, worker, family, &claim)?;
        }
        let (holder, standing_key) =
            (holder_key(worker, claim.slot), FamilyRecord::key(name.as_deref().unwrap_or_default()));
        let look = |change: &Change| {
            change.store().claim_options(change.now().as_millisecond(), &claim.role, &holder, &standing_key)
        };
        let mut claim_options = look(change)?;
        if claim_options.has_due_tasks {
            self.settle_all(change)?;
            claim_options = look(change)?;
        }
        if let Some(held) = claim_options.held {
            return self.already_holding(change, serde_json::from_str(&held)?);
        }
        let family = name.as_deref().map(|name| self.families.get(name));
        let family_record: FamilyRecord =
            claim_options.family.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default();
        if family.as_ref().is_some_and(|family| !family.may_take(&claim.role)) {
            return Ok(Reply::no(
                Code::NotEligible,
                format!("config.toml does not give this family the role {}", claim.role),
            ));
        }
        if let Some(why) = family_record.objection(&claim.role, change.now()) {
            return Ok(Reply::no(Code::NotEligible, why));
        }
        let controls = Controls::parse(claim_options.controls.as_deref(), change.now())?;
        let overdrawn = controls.overdrawn(change.store(), change.now())?;
        let obstacle = name.as_deref().and_then(|family| obstacle_to(family, &controls, &overdrawn));
        if let Some((why, stops_merging)) = &obstacle
            && *stops_merging
        {
            return Ok(Reply::no(Code::Empty, why));
        }
        let absent = absent_families(&controls, &overdrawn);
        let (claimed_as, checkout) = (name.as_deref().zip(family.as_ref()), claim.checkout.as_ref());
        let claimant = Claimant { worker, role: &claim.role, family: claimed_as, checkout, absent: &absent };
        let mut heads = claim_options.queue_heads;
        let mut task = loop {
            let found = match claim.task {
                Some(id) => self.this_task(change, &claimant, id)?,
                None => self
                    .next_task(change, &claimant, heads, obstacle.is_some())?
                    .ok_or_else(|| Reply::of(Code::Empty)),
            };
            let task = match (found, &obstacle) {
                (Ok(task), None) => task,
                (Ok(task), Some(_)) if task.terms.alone_in.is_some() => task,
                (_, Some((why, _))) => return Ok(Reply::no(Code::Empty, why)),
                (Err(no), None) => return Ok(Reply { broken: controls.broken_in(checkout), ..no }),
            };
            match family.as_ref().map(|_| self.refuse_over_budget(change, &task)).transpose()?.flatten() {
                None => break task,
                Some(why) if claim.task.is_some() => return Ok(Reply::no(Code::Blocked, why)),
                Some(_) => heads = look(change)?.queue_heads,
            }
        };
        let workflow = self.workflow_of(change, &task)?;
        let usual = if family.is_some() { self.settings.lease } else { PERSONS_LEASE };
        let length = claim.lease.and_then(|lease| parse_duration(&lease).ok()).unwrap_or(usual);
        let number = task.runs.last().map_or(1, |run| run.number + 1);
        let mut parked = task.runs.last().filter(|run| run.outcome == Some(Outcome::Parked));
        // Its approver said yes to that family, so another starts afresh, and asks again.
        if parked.take_if(|run| run.family != name).is_some()
            && let Some((_, mut recent)) = load(change.store(), task.id)?
        {
            self.end_attempt(change, task.id, &mut recent)?;
        }
        let earlier = task.runs.iter().rfind(|run| run.stage == task.stage).map_or(0, |run| run.attempt);
        let mut run = TaskRun {
            number,
            attempt: earlier + u32::from(parked.is_none()),
            began_with: parked.map_or(number, |run| run.began_with),
            stage: task.stage.clone(),
            role: claim.role.clone(),
            worker: worker.to_owned(),
            slot: claim.slot,
            family: name,
            tier: family.as_ref().map(|family| family.tier),
            is_before_agent: claim.gated_by.is_some(),
            gated_by: claim.gated_by,
            started_at: change.now(),
            until: after(change.now(), length),
            lease_ms: length.as_millis() as u64,
            lease_hash: String::new(),
            execution: Execution::Claimed,
            note: None,
            outcome: None,
            failed: false,
            usage: None,
            own_usage: None,
            spent: Default::default(),
            repository: claim.checkout.as_ref().and_then(|checkout| checkout.name_under(&workflow)),
            has_left_work: false,
            needs_no_agent: task.terms.alone_in.is_some(),
        };
        let lease = lease::secret_of(&self.keys, task.id, &run);
        run.lease_hash = lease::hash_of(&lease);
        let detail = json!({
            "run": run.number, "attempt": run.attempt, "role": run.role, "family": run.family, "gated_by": run.gated_by,
            "until": format!("{:.3}", run.until),
        });
        task.runs.drain(..task.runs.len().saturating_sub(MOST_RUNS_KEPT - 1));
        task.runs.push(run);
        task.status = Status::Held;
        change.record(&task, worker, "task.claimed", detail)?;
        Ok(Reply { lease: Some(lease), workflow: Some(Workflow::clone(&workflow)), ..Reply::ok(task) })
    }

    fn already_holding(&self, change: &Change, task: Task) -> Result<Reply> {
        let lease = task.holder().map(|run| lease::secret_of(&self.keys, task.id, run));
        Ok(Reply {
            // The lease is derived from this host's key, so a host with another key cannot give it again.
            lease: lease.filter(|lease| lease::position(&task, lease).is_some()),
            workflow: Some(Workflow::clone(&*self.workflow_of(change, &task)?)),
            reason: Some(format!("this worker holds {}; finish or release it first", task.id)),
            task: Some(task),
            ..Reply::of(Code::AlreadyHolding)
        })
    }

    /// The latest time, in milliseconds, since which a task on these terms must have been ready.
    /// One that is ready `since` a time in the future was offered by a wrong clock, and waits no longer.
    fn ready_by(
        &self,
        change: &Change,
        claimant: &Claimant,
        terms: &Terms,
        since: i64,
    ) -> Result<Result<i64, String>> {
        if terms.alone_in.is_some() {
            let held: Vec<Task> = parse_all(change.store().held_tasks()?)?;
            if let Some(other) = held
                .iter()
                .find(|other| other.terms.alone_in == terms.alone_in && other.repository == terms.repository)
            {
                return Ok(Err(format!("{} is being integrated", other.id)));
            }
        }
        Ok(terms.wait_for(claimant, &self.families, self.settings.next_tier_after).map(|wait| {
            match wait.is_zero() || since > after(change.now(), SLACK).as_millisecond() {
                true => i64::MAX,
                false => change.now().as_millisecond().saturating_sub_unsigned(wait.as_millis() as u64),
            }
        }))
    }

    fn next_task(
        &self,
        change: &Change,
        claimant: &Claimant,
        queue_heads: Vec<QueueHead>,
        only_merges: bool,
    ) -> Result<Option<Task>> {
        let mut open = BTreeSet::new();
        for head in queue_heads {
            let terms: Terms = serde_json::from_str(&head.claim_queue)?;
            let latest = self.ready_by(change, claimant, &terms, head.since)?;
            open.extend(
                latest.ok().filter(|_| !only_merges || terms.alone_in.is_some()).map(|latest| (head, latest)),
            );
        }
        while let Some((head, latest)) = open.pop_first() {
            if head.since <= latest {
                return Ok(change.store().task_at(head)?.as_deref().map(serde_json::from_str).transpose()?);
            }
            open.extend(change.store().next_head(claimant.role, &head)?.map(|head| (head, latest)));
        }
        Ok(None)
    }

    fn this_task(&self, change: &Change, claimant: &Claimant, id: TaskId) -> Result<Result<Task, Reply>> {
        let Some((task, _)) = load(change.store(), id)? else { return Ok(Err(Reply::no_such_task())) };
        let no = |code, why: String| Ok(Err(Reply::no(code, why)));
        match task.status {
            Status::Waiting | Status::Parked | Status::Blocked => {
                return no(Code::Blocked, format!("{id} is {}", task.status));
            }
            Status::Done | Status::Cancelled => {
                return no(Code::IllegalTransition, format!("{id} is {}", task.status));
            }
            Status::Held => return no(Code::NotEligible, format!("another worker holds {id}")),
            Status::Ready if task.role.as_deref() != Some(claimant.role) => {
                return no(
                    Code::NotEligible,
                    format!("{id} needs the role {}", task.role.unwrap_or_default()),
                );
            }
            Status::Ready => {}
        }
        match self
            .ready_by(change, claimant, &task.terms, task.since.as_millisecond())?
            .map(|latest| task.since.as_millisecond().saturating_sub(latest))
        {
            Ok(..=0) => Ok(Ok(task)),
            Ok(left) => {
                let left = format_duration(Duration::from_millis(left.cast_unsigned()));
                no(Code::NotEligible, format!("a lower tier has {left} left to claim {id}"))
            }
            Err(why) => no(Code::NotEligible, why),
        }
    }
}

/// Why the family may start no agent now, and whether it may not merge either, which takes none.
pub(super) fn obstacle_to(
    family: &str,
    controls: &Controls,
    overdrawn: &[Overdrawn],
) -> Option<(String, bool)> {
    if let Some(person) = &controls.paused_by {
        return Some((format!("{person} has paused the swarm; `docket fleet resume` lets it go on"), true));
    }
    let resting = controls
        .resting
        .get(family)
        .map(|rest| format!("the family {family} is out of credit, and rests until {:.0}", rest.until));
    let over_budget = || {
        overdrawn.iter().find(|overdrawn| overdrawn.stops(family)).map(|overdrawn| overdrawn.summary.clone())
    };
    resting.or_else(over_budget).map(|why| (why, false))
}
