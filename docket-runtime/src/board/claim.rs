//! Adding a task, and claiming one.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use super::change::{Change, holder_key, load, parse_all};
use super::ladder::Claimant;
use super::record::FamilyRecord;
use super::{
    Actor, BoardCore, Claim, Code, Execution, NewTask, Outcome, Reply, Status, Task, TaskId, TaskRun, Terms,
    Workflow, lease,
};
use crate::base::clock::{SLACK, after, format_duration, parse_duration};
use crate::base::error::Result;
use crate::store::QueueHead;

/// A person's lease is long, because a person sends no heartbeats.
const PERSONS_LEASE: Duration = Duration::from_secs(3600);
const MOST_RUNS_KEPT: usize = 100;

impl BoardCore {
    pub(super) fn add(
        &self,
        change: &mut Change,
        by: &str,
        new: NewTask,
        workflow: Workflow,
    ) -> Result<Reply> {
        let key = new.key.map(|key| format!("key/{}", crate::base::keys::hashed(&key)));
        if let Some(earlier) = key.as_deref().map(|key| change.get::<TaskId>(key)).transpose()?.flatten() {
            return Ok(
                load(change.store(), earlier)?.map_or_else(Reply::no_such_task, |(task, _)| Reply::ok(task))
            );
        }
        let mut waiting_for = BTreeSet::new();
        for id in &new.after {
            match load(change.store(), *id)?.map(|(task, _)| task.status) {
                None => return Ok(Reply::no(Code::NotFound, "a task that it is to wait for does not exist")),
                Some(Status::Cancelled) => {
                    return Ok(Reply::no(
                        Code::Blocked,
                        format!("{id} is cancelled, so it will never be done"),
                    ));
                }
                Some(Status::Done) => {}
                Some(_) => _ = waiting_for.insert(*id),
            }
        }
        let definition = super::definition_of(&serde_json::to_string(&workflow)?);
        if change.store().board_row(&format!("workflow/{definition}"))?.is_none() {
            change.put(format!("workflow/{definition}"), &workflow)?;
        }
        let mut task = Task {
            id: TaskId(change.store().last_task()? + 1),
            title: self.redactor.text(new.title.trim()),
            body: self.redactor.text(new.body.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim()),
            stage: workflow.stages[0].name.clone(),
            status: Status::Ready,
            role: None,
            priority: new.priority,
            workflow: workflow.name.clone(),
            definition,
            waiting_for,
            terms: Terms { needs: new.needs, ..Terms::default() },
            since: change.now(),
            commit: None,
            branch: None,
            reviewed: None,
            rejection: None,
            reason: None,
            parked_on: None,
            tries: Default::default(),
            runs: Vec::new(),
        };
        task.offer(&workflow, change.now());
        let dependencies = task.waiting_for.iter().map(|first| format!("after/{first}/{}", task.id));
        key.into_iter().chain(dependencies).try_for_each(|key| change.put(key, &task.id))?;
        let detail = json!({"title": task.title, "workflow": task.workflow, "priority": task.priority, "after": new.after, "needs": task.terms.needs});
        change.record(&task, by, "task.added", detail).map(|()| Reply::ok(task))
    }

    pub(super) fn claim(&self, change: &mut Change, actor: &Actor, claim: Claim) -> Result<Reply> {
        let worker = actor.name();
        let name = matches!(actor, Actor::Worker(_))
            .then(|| claim.family.clone().unwrap_or_else(|| worker.to_lowercase()));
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
        let claimant = Claimant { worker, role: &claim.role, family: family.as_ref() };
        let found = match claim.task {
            Some(id) => self.this_task(change, &claimant, id)?,
            None => self
                .next_task(change, &claimant, claim_options.queue_heads)?
                .ok_or_else(|| Reply::of(Code::Empty)),
        };
        let mut task = match found {
            Ok(task) => task,
            Err(no) => return Ok(no),
        };
        let usual = if family.is_some() { self.settings.lease } else { PERSONS_LEASE };
        let length = claim.lease.and_then(|lease| parse_duration(&lease).ok()).unwrap_or(usual);
        let (number, parked) = (
            task.runs.last().map_or(1, |run| run.number + 1),
            task.runs.last().filter(|run| run.outcome == Some(Outcome::Parked)),
        );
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
        let workflow = Some(Workflow::clone(&*self.workflow_of(change, &task)?));
        Ok(Reply { lease: Some(lease), workflow, ..Reply::ok(task) })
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
            if let Some(other) = held.iter().find(|other| other.terms.alone_in == terms.alone_in) {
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
    ) -> Result<Option<Task>> {
        let mut open = BTreeSet::new();
        for head in queue_heads {
            let latest =
                self.ready_by(change, claimant, &serde_json::from_str(&head.claim_queue)?, head.since)?;
            open.extend(latest.ok().map(|latest| (head, latest)));
        }
        while let Some((head, latest)) = open.pop_first() {
            if head.since <= latest
                && let Some(body) = change.store().take_task(claimant.role, &head, latest)?
            {
                return Ok(Some(serde_json::from_str(&body)?));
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
