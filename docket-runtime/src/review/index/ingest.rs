//! Takes entries into the index.

use std::collections::{BTreeSet, HashMap};

use serde_json::json;

use super::{Field, RunSummary};
use crate::audit::{CALL_FINISHED, CALL_REFUSED, Entry, MALFORMED, Run};
use crate::base::error::Result;
use crate::base::ids::TaskId;
use crate::review::runs::call_line;
use crate::store::index::IndexFile;

/// Of a call or a prompt, in a list of runs.
const SHOWN_BYTES: usize = 300;

pub(super) struct Batch<'f> {
    file: &'f IndexFile,
    latest_time: i64,
    runs: HashMap<u64, RunSummary>,
    changed_tasks: BTreeSet<TaskId>,
}

fn start_of(text: &str) -> String {
    text[..text.floor_char_boundary(SHOWN_BYTES)].to_owned()
}

fn identity(run: &Run) -> String {
    json!([run.name, run.workspace, run.owner]).to_string()
}

impl<'f> Batch<'f> {
    pub(super) fn new(file: &'f IndexFile) -> Result<Self> {
        let latest_time = file.latest_time()?.unwrap_or(i64::MIN);
        Ok(Self { file, latest_time, runs: HashMap::new(), changed_tasks: BTreeSet::new() })
    }

    /// It gives the tasks that the entries have changed.
    pub(super) fn finish(self) -> Result<BTreeSet<TaskId>> {
        for (id, run) in &self.runs {
            self.file.put_run(*id, run.last_seq, run.files_changed > 0, &serde_json::to_string(run)?)?;
        }
        Ok(self.changed_tasks)
    }

    pub(super) fn add(&mut self, seq: u64, bytes: &[u8]) -> Result<()> {
        let entry = Entry::shown(seq, bytes);
        self.post(Field::Action, &entry.action, seq)?;
        if entry.action == MALFORMED {
            return Ok(());
        }
        let at = entry.ts.as_millisecond();
        if at != self.latest_time {
            self.file.add_time(at, seq, at < self.latest_time)?;
            self.latest_time = self.latest_time.max(at);
        }
        if is_final_refusal(&entry) {
            self.post(Field::Action, "refusal", seq)?;
        }
        self.post(Field::Agent, &entry.actor, seq)?;
        let named = [
            (Field::Tool, "tool"),
            (Field::Verdict, "verdict"),
            (Field::Task, "task"),
            (Field::Request, "approval"),
        ];
        named.into_iter().try_for_each(|(field, name)| self.post(field, entry.text(name), seq))?;
        let in_shadow =
            entry.detail["shadow"]["rules"].as_array().into_iter().flatten().map(|rule| &rule["id"]);
        // The entry for a new set of policies lists every rule, though none has matched.
        let matched = if entry.action == "policies.loaded" { &[] } else { entry.list("rules") };
        let mut rules = matched.iter().chain(in_shadow).filter_map(|id| id.as_str());
        rules.try_for_each(|id| self.post(Field::Rule, id, seq))?;
        if entry.action.starts_with("task.") {
            self.changed_tasks.extend(entry.text("task").parse::<TaskId>().ok());
        }
        super::overview::events_of(&entry)
            .try_for_each(|event| self.file.tally(at.div_euclid(60_000), event))?;
        let run = if entry.is_call_decision() {
            Some(self.add_decision(&entry)?)
        } else {
            run_of(self.file, &entry)?
        };
        run.map_or(Ok(()), |run| self.add_to_run(run, &entry))
    }

    fn post(&self, field: Field, value: &str, seq: u64) -> Result<()> {
        if value.is_empty() { Ok(()) } else { self.file.post(field.term(value), seq) }
    }

    fn summary(&mut self, id: u64) -> Result<Option<&mut RunSummary>> {
        if !self.runs.contains_key(&id) {
            self.runs.extend(RunSummary::load(self.file, id)?.map(|run| (id, run)));
        }
        Ok(self.runs.get_mut(&id))
    }

    fn post_in_run(&mut self, id: u64, seq: u64) -> Result<()> {
        let name = self.summary(id)?.map(|run| run.run.clone()).unwrap_or_default();
        self.post(Field::Run, &id.to_string(), seq)?;
        self.post(Field::RunName, &name, seq)
    }

    /// It gives the id of the decision's run.
    fn add_decision(&mut self, decision: &Entry) -> Result<u64> {
        let (file, run) = (self.file, Run::of(decision));
        let (identity, call, token) =
            (Field::RunIdentity.term(&identity(&run)), decision.text("call"), decision.text("approval"));
        let is_alone = run.name == call;
        let known = if is_alone { None } else { file.linked(identity)?.map(|(id, _)| id) };
        let id = known.unwrap_or(decision.seq);
        if known.is_none() {
            if !is_alone {
                file.link(identity, id)?;
                file.link(Field::RunInWorkspace.term(&json!([run.name, run.workspace]).to_string()), id)?;
            }
            self.runs.insert(id, RunSummary::starting_with(run, decision));
        }
        file.link(Field::Call.term(call), id)?;
        // A parked call is decided anew each time that it comes back, and a request's entries come before its decision.
        let mut is_repeat = false;
        if !token.is_empty() {
            is_repeat = file.linked(Field::Request.term(token))?.is_some_and(|(earlier, _)| earlier == id);
            file.link(Field::Request.term(token), id)?;
            file.all_with(Field::Request.term(token))?
                .into_iter()
                .try_for_each(|seq| self.post_in_run(id, seq))?;
        }
        let Some(run) = self.summary(id)? else { return Ok(id) };
        (run.agent, run.last_seq, run.last_at) = (decision.actor.clone(), decision.seq, decision.ts);
        run.last_call = start_of(&call_line(decision));
        run.request = decision.detail["prompt"].as_str().map(start_of).or(run.request.take());
        run.calls += u64::from(!is_repeat);
        run.refused += u64::from(is_final_refusal(decision));
        Ok(id)
    }

    fn add_to_run(&mut self, id: u64, entry: &Entry) -> Result<()> {
        self.post_in_run(id, entry.seq)?;
        let (file, is_outcome) = (self.file, entry.action == CALL_FINISHED);
        if entry.is_of_undo() {
            // An undo can be undone in its turn.
            return file.link(Field::Call.term(entry.text("call")), id);
        }
        if is_outcome {
            file.set_outcome(Field::Call.term(entry.text("call")), entry.text("status"))?;
        }
        let Some(run) = self.summary(id)? else { return Ok(()) };
        run.failed += u64::from(is_outcome && !["ok", "cancelled"].contains(&entry.text("status")));
        run.files_changed += entry.unlisted_changes() as u64;
        for path in entry.list("changed").iter().filter_map(|file| file["path"].as_str()) {
            run.files_changed += u64::from(file.add_changed_file(id, Field::Path.term(path))?);
        }
        Ok(())
    }
}

pub(super) fn is_final_refusal(entry: &Entry) -> bool {
    entry.action == CALL_REFUSED && entry.text("kind") != "approval_parked"
}

/// The id of the run that an entry belongs to, if any of that run's decisions has been taken in.
pub(super) fn run_of(file: &IndexFile, entry: &Entry) -> Result<Option<u64>> {
    let text = |name| Some(entry.text(name)).filter(|text| !text.is_empty());
    let in_workspace = |name| Field::RunInWorkspace.term(&json!([name, entry.text("workspace")]).to_string());
    let leads = [
        text("undoes").map(|call| Field::Call.term(call)),
        text("undoes").map(in_workspace),
        text("call").map(|call| Field::Call.term(call)),
        text("approval").map(|token| Field::Request.term(token)),
        text("run_name").map(|_| Field::RunIdentity.term(&identity(&Run::of(entry)))),
    ];
    leads
        .into_iter()
        .flatten()
        .find_map(|lead| file.linked(lead).transpose())
        .transpose()
        .map(|found| found.map(|(id, _)| id))
}
