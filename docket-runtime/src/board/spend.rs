//! Puts spend on the run that burned it, and notices spend that a person should see. It bans nobody.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::change::{Change, load, parse_all};
use super::record::FamilyRecord;
use super::signal::Draft;
use super::{BoardCore, LeaseToken, Outcome, Reply, Signal, SignalKind, Task, TaskId, TaskRun, lease};
use crate::base::error::Result;
use crate::board::usage::Usage;

/// How many runs make a pattern.
const ENOUGH: usize = 3;
const MOST_SAMPLES: usize = 15;
/// How many times the peers' median is far above it: for a median, and for one run alone.
const FAR_ABOVE: u64 = 3;
const FAR_ABOVE_ALONE: u64 = 10;

/// A family's latest measured runs in one role.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct RecentSpend {
    delivered: Vec<MeasuredRun>,
    /// Since it last delivered.
    fruitless: Vec<MeasuredRun>,
    pub(super) last_delivery: Option<jiff::Timestamp>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct MeasuredRun {
    task: TaskId,
    tokens: u64,
    /// Like work has the same workflow, stage and needs.
    work: String,
    /// Whether a signal has shown it already.
    shown: bool,
}

fn median(samples: &[&MeasuredRun]) -> Option<u64> {
    let mut tokens: Vec<_> = samples.iter().map(|sample| sample.tokens).collect();
    tokens.sort_unstable();
    (tokens.len() >= ENOUGH).then(|| tokens[(tokens.len() - 1) / 2])
}

fn line(family: &str, sample: &MeasuredRun) -> String {
    format!("{family} used {} tokens on {}", sample.tokens, sample.task)
}

/// A run that started no agent has used nothing, which is a measurement too.
fn counted_usage(run: &TaskRun) -> Usage {
    let nothing = Usage {
        input: Some(0),
        output: Some(0),
        cache_read: Some(0),
        cache_write: Some(0),
        micro_usd: Some(0),
    };
    run.usage.unwrap_or(if run.may_have_used_a_model() { Usage::default() } else { nothing })
}

impl BoardCore {
    pub(super) fn spend(
        &self,
        change: &mut Change,
        id: TaskId,
        lease: &LeaseToken,
        usage: Usage,
    ) -> Result<Reply> {
        let Some((mut task, _)) = self.settled(change, id)? else { return Ok(Reply::no_such_task()) };
        let Some(at) = lease::position(&task, lease) else { return Ok(lease::lost(&task, lease)) };
        let before = task.runs[at].usage;
        // Each report is the run's total so far, so a repeated or a late one takes nothing back.
        let usage = usage.or_larger(before.unwrap_or_default());
        if usage == before.unwrap_or_default() {
            return Ok(Reply::ok(task));
        }
        task.runs[at].usage = Some(usage);
        self.charge(change, &mut task, at)?;
        let run = task.runs[at].clone();
        if let Some(family) = run.family.as_deref().filter(|_| run.outcome.is_some()) {
            let mut family_record = FamilyRecord::load(change, family)?;
            let last_delivery =
                family_record.spending.get(&run.role).and_then(|watched| watched.last_delivery);
            // It has been looked at already; or it was fruitless, but the family has delivered since.
            if before.is_some()
                || !run.may_have_used_a_model()
                || (!run.has_delivered() && last_delivery > Some(run.started_at))
            {
                family_record
                    .in_role(&run.role)
                    .add_usage(counted_usage(&TaskRun { usage: before, ..run.clone() }), usage);
                family_record.save(change)?;
            } else {
                self.count_usage(change, family_record, &task, &run)?;
            }
        }
        let detail = json!({"run": run.number, "attempt": run.attempt, "role": run.role, "family": run.family, "usage": usage, "own_usage": run.own_usage});
        change.record(&task, &run.worker, "task.spent", detail)?;
        self.enforce_budgets(change, &task)?;
        Ok(load(change.store(), id)?.map_or_else(Reply::no_such_task, |(task, _)| Reply::ok(task)))
    }

    /// An agent may say anything, so its word can only add to what its run counts for.
    pub(super) fn own_spend(
        &self,
        change: &mut Change,
        id: TaskId,
        lease: &LeaseToken,
        usage: Usage,
    ) -> Result<Reply> {
        let (mut task, _) = super::moves::held!(self, change, id, lease, None);
        let at = task.runs.len() - 1;
        let before = task.runs[at].own_usage.unwrap_or_default();
        let usage = usage.or_larger(before);
        if usage == before {
            return Ok(Reply::ok(task));
        }
        task.runs[at].own_usage = Some(usage);
        self.charge(change, &mut task, at)?;
        let run = &task.runs[at];
        let detail = json!({"run": run.number, "attempt": run.attempt, "role": run.role, "family": run.family, "usage": run.usage, "own_usage": usage});
        change.record(&task, &run.worker, "task.spent", detail)?;
        self.enforce_budgets(change, &task)?;
        Ok(load(change.store(), id)?.map_or_else(Reply::no_such_task, |(task, _)| Reply::ok(task)))
    }

    /// Adds a run that has just ended to its family's record.
    pub(super) fn count_run(&self, change: &mut Change, task: &Task, run: &TaskRun) -> Result<()> {
        let Some(family) = &run.family else { return Ok(()) };
        let mut family_record = FamilyRecord::load(change, family)?;
        family_record.in_role(&run.role).add_run(run);
        if run.has_delivered() {
            family_record.crashes.clear();
            let watched = family_record.spending.entry(run.role.clone()).or_default();
            watched.last_delivery = Some(change.now());
            watched.fruitless.clear();
        }
        self.count_usage(change, family_record, task, run)
    }

    fn count_usage(
        &self,
        change: &mut Change,
        mut family_record: FamilyRecord,
        task: &Task,
        run: &TaskRun,
    ) -> Result<()> {
        family_record.in_role(&run.role).add_usage(Usage::default(), counted_usage(run));
        // A run that was stopped, or that asked a person, has not had its chance to deliver.
        let was_stopped = matches!(
            run.outcome,
            Some(Outcome::Parked | Outcome::Cancelled | Outcome::Interrupted | Outcome::Blocked)
        );
        let Some(tokens) =
            run.usage.and_then(|usage| usage.tokens()).filter(|tokens| *tokens > 0 && !was_stopped)
        else {
            return family_record.save(change);
        };
        let work = [&task.workflow, &run.stage]
            .into_iter()
            .chain(&task.terms.needs)
            .cloned()
            .collect::<Vec<_>>()
            .join(" ");
        let sample = MeasuredRun { task: task.id, tokens, work: work.clone(), shown: false };
        let watched = family_record.spending.entry(run.role.clone()).or_default();
        if run.has_delivered() {
            watched.delivered.drain(..watched.delivered.len().saturating_sub(MOST_SAMPLES - 1));
            watched.delivered.push(sample);
            family_record.save(change)?;
            return compare_with_peers(change, &run.role, &work);
        }
        watched.fruitless.push(sample);
        let total = watched.fruitless.iter().map(|sample| sample.tokens).sum::<u64>();
        let is_much = watched.fruitless.len() >= ENOUGH || total >= self.settings.tokens_without_delivery;
        let shown = if is_much { std::mem::take(&mut watched.fruitless) } else { Vec::new() };
        family_record.save(change)?;
        if shown.is_empty() {
            return Ok(());
        }
        let summary = format!(
            "{} has used {total} tokens as {} since it last delivered",
            family_record.family, run.role
        );
        let evidence = shown.iter().map(|sample| line(&family_record.family, sample)).collect();
        let draft = about_family(SignalKind::NoDelivery, &family_record.family, &run.role, task.id, summary);
        Signal::raise(change, Draft { evidence, ..draft })
    }
}

fn about_family(kind: SignalKind, family: &str, role: &str, task: TaskId, summary: String) -> Draft {
    let draft = Draft::new(kind, json!([kind, family, role]).to_string(), summary);
    Draft { family: Some(family.to_owned()), role: Some(role.to_owned()), task: Some(task), ..draft }
}

/// A family is left out of its own peers, so two are enough. Each is looked at, since a new cheap run can expose another.
fn compare_with_peers(change: &mut Change, role: &str, work: &str) -> Result<()> {
    let mut all: Vec<FamilyRecord> = parse_all(change.store().board_rows("family")?)?;
    for at in 0..all.len() {
        let like_work = |family_record: &'_ FamilyRecord| -> Vec<MeasuredRun> {
            let samples = family_record.spending.get(role).into_iter().flat_map(|watched| &watched.delivered);
            samples.filter(|sample| sample.work == work).cloned().collect()
        };
        let others = all.iter().enumerate().filter(|(other, _)| *other != at);
        let peers: Vec<_> = others
            .flat_map(|(_, peer)| like_work(peer).into_iter().map(|sample| (&peer.family, sample)))
            .collect();
        let Some(usual) = median(&peers.iter().map(|(_, sample)| sample).collect::<Vec<_>>()) else {
            continue;
        };
        let own = like_work(&all[at]);
        let fresh: Vec<_> = own.iter().filter(|sample| !sample.shown).collect();
        let Some(dearest) = fresh.iter().max_by_key(|sample| sample.tokens) else { continue };
        let far_above = median(&fresh)
            .filter(|own| *own >= usual * FAR_ABOVE)
            .or(Some(dearest.tokens).filter(|own| *own >= usual * FAR_ABOVE_ALONE));
        let Some(used) = far_above else { continue };
        let family = all[at].family.clone();
        let summary = format!(
            "{family} uses {} times as many tokens as its peers as {role}: {used} against a median of {usual}",
            used / usual
        );
        let evidence = fresh
            .iter()
            .map(|sample| line(&family, sample))
            .chain(peers.iter().rev().take(5).map(|(peer, sample)| line(peer, sample)));
        let (evidence, task) = (evidence.collect(), dearest.task);
        let samples = all[at].spending.get_mut(role).into_iter().flat_map(|watched| &mut watched.delivered);
        samples.filter(|sample| sample.work == work).for_each(|sample| sample.shown = true);
        all[at].save(change)?;
        Signal::raise(
            change,
            Draft { evidence, ..about_family(SignalKind::AbovePeers, &family, role, task, summary) },
        )?;
    }
    Ok(())
}
