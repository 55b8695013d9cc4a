//! Tells what one run did, from its entries in the log.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use serde::Serialize;

use super::Runs;
use super::effects::RunEffects;
use super::runs::{call_key, call_line};
use super::undos::{Undo, Undone, undos};
use crate::audit::{CALL_DELEGATED, CALL_FINISHED, CALL_REFUSED, Entry, RUN_ENDED, Run};
use crate::base::error::Result;
use crate::base::ids::CallId;

/// What a run, or one call, did. Its text is masked, but comes from a model: escape it before you show it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Which run it is.
    #[serde(flatten)]
    pub run: Run,
    /// Who made its latest call.
    pub agent: String,
    /// All who made calls in it.
    pub agents: BTreeSet<String>,
    /// When its first call was made.
    pub first_at: Timestamp,
    /// When its latest call was decided or ended.
    pub last_at: Timestamp,
    /// What the user asked for, oldest first, as far as the log has it.
    pub requests: Vec<String>,
    /// How many calls it made.
    pub calls: usize,
    /// How many of them were refused.
    pub refused: usize,
    /// How many of them ran and failed.
    pub failed: usize,
    /// What it changed.
    #[serde(flatten)]
    pub effects: RunEffects,
    /// Every call, with how it ended and what it changed.
    pub all_calls: Vec<ReportedCall>,
    /// The calls that were refused, with the reason.
    pub refusals: Vec<ReportedCall>,
    /// The calls that failed, with their status.
    pub failures: Vec<ReportedCall>,
    /// The results, inputs and replies that were kept from their reader, with the reason.
    pub withheld: Vec<ReportedCall>,
    /// The calls that a person approved.
    pub approved: Vec<Approved>,
    /// The calls that may have run, but whose outcome is not in the log. Neither is what they changed.
    pub unknown: Vec<ReportedCall>,
    /// The calls that ran without a snapshot, so that what they changed is not known.
    pub without_snapshot: Vec<ReportedCall>,
    /// How much of it has been taken back.
    pub undone: Undone,
    /// Each undo of it or of one of its calls, oldest first.
    pub undos: Vec<Undo>,
    /// The other runs that have its name. Nothing that they did is in this report.
    pub same_name: Vec<Run>,
    /// Set if this machine lacks an archive: the entries before this one could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_before: Option<u64>,
}

/// A call in one of a report's lists.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ReportedCall {
    /// Its id.
    pub call: CallId,
    /// The command, or the tool and its arguments.
    pub line: String,
    /// Why it is in the list.
    pub reason: String,
    /// The status of a command that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i64>,
}

/// A call that a person approved.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Approved {
    /// Its id.
    pub call: CallId,
    /// The command, or the tool and its arguments.
    pub line: String,
    /// Who said yes. It is empty if the host's own prompt asked, since the host does not tell who answered.
    pub by: Vec<String>,
}

impl Runs {
    /// The report on a run that [`Self::find`] or [`Self::list`] gave.
    pub fn report(&self, run: &Run) -> Result<Report> {
        let (entries, oldest) = self.gather(run)?;
        let (same_name, missing_before) = (self.namesakes(run)?, (oldest > 1).then_some(oldest));
        Ok(Report { same_name, missing_before, ..Report::of(run, &entries) })
    }
}

impl Report {
    /// All that a run's own entries tell, which are given oldest first.
    pub(crate) fn of(run: &Run, entries: &[Entry]) -> Self {
        let with_action = |action: &'static str| entries.iter().filter(move |entry| entry.action == action);
        let decisions: Vec<_> = entries.iter().filter(|entry| entry.is_call_decision()).collect();
        let outcomes: HashMap<_, _> = with_action(CALL_FINISHED).map(|end| (end.text("call"), end)).collect();
        let first = decisions.first().copied().or(entries.first());
        let last = entries.iter().rfind(|entry| entry.action.starts_with("call.")).or(first);
        let (undos, undone) = undos(run, entries);
        let mut report = Self {
            run: run.clone(),
            agent: decisions.last().copied().or(first).map(|entry| entry.actor.clone()).unwrap_or_default(),
            agents: decisions.iter().copied().chain(first).map(|entry| entry.actor.clone()).collect(),
            first_at: first.map(|entry| entry.ts).unwrap_or_default(),
            last_at: last.map(|entry| entry.ts).unwrap_or_default(),
            requests: decisions
                .iter()
                .filter_map(|entry| entry.detail["prompt"].as_str())
                .map(Into::into)
                .collect(),
            calls: 0,
            refused: 0,
            failed: 0,
            effects: RunEffects::of(
                entries.iter().filter(|entry| [CALL_FINISHED, RUN_ENDED].contains(&&*entry.action)),
            ),
            all_calls: Vec::new(),
            refusals: Vec::new(),
            failures: Vec::new(),
            withheld: with_action("text.refused").map(|text| withheld(text, &decisions)).collect(),
            approved: Vec::new(),
            unknown: Vec::new(),
            without_snapshot: Vec::new(),
            undone,
            undos,
            same_name: Vec::new(),
            missing_before: None,
        };
        report.requests.dedup();
        let approvers = approvers(entries);
        for decision in final_decisions(&decisions) {
            let by = approvers.get(decision.text("approval")).cloned();
            report.add_call(decision, outcomes.get(decision.text("call")).copied(), by);
        }
        (report.refused, report.failed) = (report.refusals.len(), report.failures.len());
        report
    }

    fn add_call(&mut self, decision: &Entry, outcome: Option<&Entry>, approvers: Option<Vec<String>>) {
        self.calls += 1;
        let with_reason = |reason: &str| ReportedCall::new(decision, reason);
        let ending = match decision.action.as_str() {
            CALL_REFUSED => "refused",
            CALL_DELEGATED => "not known to have run",
            _ => "no end was reported",
        };
        self.all_calls.push(with_reason(&outcome.map_or(ending.into(), Entry::remarks)));
        if decision.action == CALL_REFUSED {
            return self.refusals.push(with_reason(decision.text("reason")));
        }
        let host_asked = decision.action == CALL_DELEGATED;
        let has_run = outcome.is_some_and(|outcome| outcome.text("status") != "cancelled");
        if let Some(by) = approvers.or((host_asked && has_run).then(Vec::new)) {
            self.approved.push(Approved {
                call: decision.text("call").into(),
                line: call_line(decision),
                by,
            });
        }
        let Some(outcome) = outcome else {
            return self.unknown.push(with_reason(ending));
        };
        if let Some(why) = outcome.detail["no_snapshot"].as_str() {
            self.without_snapshot.push(with_reason(why));
        }
        let exit_code = outcome.detail["exit_code"].as_i64();
        let failure = match (outcome.text("status"), exit_code, outcome.detail["result"].as_str()) {
            ("ok", ..) => return,
            ("cancelled", ..) => return self.unknown.push(with_reason("its caller gave up on it")),
            ("timeout", ..) => "it ran out of time".into(),
            (_, Some(code), _) => format!("exit status {code}"),
            (status, None, message) => message.unwrap_or(status).to_owned(),
        };
        self.failures.push(ReportedCall { exit_code, ..with_reason(&failure) });
    }
}

impl ReportedCall {
    fn new(decision: &Entry, reason: &str) -> Self {
        let call = decision.text("call").into();
        Self { call, line: call_line(decision), reason: reason.into(), exit_code: None }
    }
}

/// One decision for each call. A parked call has several, of which the one that let it run counts, or else the last.
pub(super) fn final_decisions<'a>(decisions: &[&'a Entry]) -> Vec<&'a Entry> {
    let mut by_call = HashMap::<_, &Entry>::new();
    for decision in decisions {
        let kept = by_call.entry(call_key(decision)).or_insert(decision);
        if kept.action == CALL_REFUSED {
            *kept = decision;
        }
    }
    let mut finals: Vec<_> = by_call.into_values().collect();
    finals.sort_by_key(|decision| decision.seq);
    finals
}

/// Who said yes to each request, by its token.
fn approvers(entries: &[Entry]) -> HashMap<&str, Vec<String>> {
    let mut approvers = HashMap::<_, Vec<String>>::new();
    for entry in entries {
        if matches!(entry.action.as_str(), "approval.counted" | "approval.granted" | "approval.changed") {
            approvers.entry(entry.text("approval")).or_default().push(entry.actor.clone());
        }
    }
    approvers
}

fn withheld(text: &Entry, decisions: &[&Entry]) -> ReportedCall {
    let of_call = decisions.iter().find(|decision| decision.text("call") == text.text("call"));
    let mut reported = ReportedCall::new(text, text.text("reason"));
    if let Some(decision) = of_call {
        reported.line = format!("the result of {}", call_line(decision));
    }
    reported
}
