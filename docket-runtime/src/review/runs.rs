//! Lists the runs in a log, and gathers the entries of one.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::ControlFlow;

use jiff::Timestamp;
use serde::Serialize;

use super::effects::RunEffects;
use super::find_run::mentions;
use crate::audit::{AuditLog, CALL_FINISHED, CallEntries, Entry, Run};
use crate::base::error::Result;

/// Nothing marks a run's start, so a full list is finished once this many entries in a row belong to none of its runs.
const LOOK_BACK: u64 = 5_000;

/// The runs in a log and its archives. The methods block while they read, and do not verify the log.
pub struct Runs {
    pub(super) log: AuditLog,
}

/// One line of `docket runs`.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ListedRun {
    /// Which run it is.
    #[serde(flatten)]
    pub run: Run,
    /// Who made its latest call.
    pub agent: String,
    /// All who made calls in it.
    pub agents: BTreeSet<String>,
    /// When its latest call was made.
    pub last_at: Timestamp,
    /// How many calls it made, refused ones too.
    pub calls: usize,
    /// How many files it changed.
    pub files_changed: usize,
    /// The latest thing that the user asked for, if the log has it.
    pub request: Option<String>,
    /// Its latest call, on one line.
    pub last_call: String,
}

/// The latest runs.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RunList {
    /// By their latest call, newest first.
    pub runs: Vec<ListedRun>,
    /// Whether an older run was left out.
    pub has_more: bool,
    /// If the log was not read to its start: the time before which nothing was counted.
    pub counted_since: Option<Timestamp>,
}

/// What is gathered of a listed run until the reading ends.
struct Tally {
    listed: ListedRun,
    calls: HashSet<String>,
    /// Newest first.
    outcomes: Vec<Entry>,
}

impl Runs {
    /// The runs in this log.
    pub fn of(log: AuditLog) -> Self {
        Self { log }
    }

    /// The latest `count` runs, of one workspace or of all. It reads only the end of a long log.
    pub fn list(&self, count: usize, workspace: Option<&str>) -> Result<RunList> {
        let (mut list, mut tallies, mut places) = (RunList::default(), Vec::new(), HashMap::new());
        let (mut outcomes, mut oldest_counted) = (HashMap::new(), u64::MAX);
        self.log.each_parsed_backwards(
            None,
            |_| true,
            |mut entry| {
                if tallies.len() == count && oldest_counted.saturating_sub(entry.seq) > LOOK_BACK {
                    list.counted_since = Some(entry.ts);
                    return ControlFlow::Break(());
                }
                if entry.action == CALL_FINISHED && !entry.list("changed").is_empty() {
                    entry.detail["result"].take();
                    outcomes.insert(entry.text("call").to_owned(), entry);
                } else if entry.is_call_decision() {
                    let (run, outcome) = (Run::of(&entry), outcomes.remove(entry.text("call")));
                    if workspace.is_some_and(|workspace| workspace != run.workspace) {
                        return ControlFlow::Continue(());
                    }
                    if tallies.len() < count && !places.contains_key(&run) {
                        places.insert(run.clone(), tallies.len());
                        tallies.push(Tally::ending_with(run.clone(), &entry));
                    }
                    match places.get(&run) {
                        Some(place) => {
                            tallies[*place].add(&entry, outcome);
                            oldest_counted = entry.seq;
                        }
                        None => list.has_more = true,
                    }
                }
                ControlFlow::Continue(())
            },
        )?;
        list.runs = tallies.into_iter().map(Tally::finish).collect();
        Ok(list)
    }

    /// A run's decisions, outcomes, approvals and undos, oldest first.
    pub fn entries(&self, run: &Run) -> Result<Vec<Entry>> {
        Ok(self.gather(run)?.0)
    }

    /// The run's entries, and the number of the log's oldest entry that this machine has.
    pub(super) fn gather(&self, run: &Run) -> Result<(Vec<Entry>, u64)> {
        // A search for the name is far quicker than parsing, so it finds where the parsing can stop.
        let mut start = u64::MAX;
        let oldest = self.log.each_parsed_backwards(None, mentions(run.id()), |entry| {
            if run.covers(&entry) {
                start = entry.seq;
            }
            ControlFlow::Continue(())
        })?;
        let (mut calls, mut entries, mut undos) = (CallEntries::default(), Vec::new(), Vec::new());
        self.log.each_parsed_backwards(
            None,
            |_| true,
            |entry| {
                if entry.seq < start && !calls.awaits_request() {
                    return ControlFlow::Break(());
                }
                if !entry.is_of_undo() {
                    let is_wanted = run.covers(&entry);
                    entries.extend(calls.take(entry, is_wanted));
                } else if entry.text("workspace") == run.workspace {
                    undos.push(entry);
                }
                ControlFlow::Continue(())
            },
        )?;
        // An undo is about the run if it takes back the run, one of its calls, or such an undo.
        let mut ids: BTreeSet<_> = entries.iter().map(|entry| entry.text("call").to_owned()).collect();
        ids.insert(run.name.clone());
        for undo in undos.into_iter().rev() {
            if ids.contains(undo.text("undoes")) || run.covers(&undo) {
                ids.insert(undo.text("call").to_owned());
                entries.push(undo);
            }
        }
        entries.sort_by_key(|entry| entry.seq);
        Ok((entries, oldest))
    }
}

/// The same for each decision on one call. A parked call gets a new id whenever it comes back, but keeps its request.
pub(super) fn call_key(decision: &Entry) -> &str {
    decision.detail["approval"].as_str().unwrap_or(decision.text("call"))
}

/// A shell command as it was typed, and any other call as the log shows it.
pub(super) fn call_line(decision: &Entry) -> String {
    match decision.detail["arguments"]["command"].as_str() {
        Some(line) if decision.text("tool") == crate::rules::policy::SHELL_TOOL => line.to_owned(),
        _ => decision.subject(),
    }
}

impl Tally {
    fn ending_with(run: Run, decision: &Entry) -> Self {
        let listed = ListedRun {
            run,
            agent: decision.actor.clone(),
            agents: BTreeSet::new(),
            last_at: decision.ts,
            calls: 0,
            files_changed: 0,
            request: None,
            last_call: call_line(decision),
        };
        Self { listed, calls: HashSet::new(), outcomes: Vec::new() }
    }

    fn add(&mut self, decision: &Entry, outcome: Option<Entry>) {
        self.calls.insert(call_key(decision).to_owned());
        self.listed.agents.insert(decision.actor.clone());
        self.outcomes.extend(outcome);
        if self.listed.request.is_none() {
            self.listed.request = decision.detail["prompt"].as_str().map(Into::into);
        }
    }

    fn finish(mut self) -> ListedRun {
        self.outcomes.sort_by_key(|outcome| outcome.seq);
        let effects = RunEffects::of(self.outcomes.iter());
        let files_changed = effects.changed.len() + effects.unlisted_changes;
        ListedRun { calls: self.calls.len(), files_changed, ..self.listed }
    }
}
