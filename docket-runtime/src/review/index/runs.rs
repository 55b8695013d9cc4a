//! Lists the runs, and gives the entries of one.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::words::Words;
use super::{Current, Field};
use crate::audit::{Entry, Run};
use crate::base::error::Result;
use crate::base::ids::TaskId;
use crate::store::index::IndexFile;

const MOST_LISTED: usize = 200;
/// A search looks at no more runs than this for one answer.
const MOST_SEARCHED: usize = 5000;

/// A run, in a line.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RunSummary {
    /// The number of its first decision in the log. Two runs may share a name, but not this.
    pub(crate) id: u64,
    /// Its name.
    pub(crate) run: String,
    pub(crate) workspace: String,
    /// The API token that it was made with.
    pub(crate) owner: Option<String>,
    /// The task that it is an attempt at.
    pub(crate) task: Option<TaskId>,
    /// Who made its latest call.
    pub(crate) agent: String,
    #[schemars(with = "String")]
    pub(crate) first_at: Timestamp,
    #[schemars(with = "String")]
    pub(crate) last_at: Timestamp,
    /// The number of its latest decision.
    pub(crate) last_seq: u64,
    pub(crate) calls: u64,
    pub(crate) refused: u64,
    pub(crate) failed: u64,
    /// How many files it has changed at some point.
    pub(crate) files_changed: u64,
    /// The start of the latest thing that the user asked for.
    pub(crate) request: Option<String>,
    /// The start of its latest call.
    pub(crate) last_call: String,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct RunQuery {
    /// Words to look for in a run's name, agent, workspace, task, request and latest call.
    q: Option<String>,
    /// Only the runs that changed files.
    #[serde(default)]
    changed: bool,
    /// The `next` of an earlier answer.
    before: Option<u64>,
    /// How many to give: 50 by default, and at most 200.
    limit: Option<usize>,
}

/// Runs, by their latest call, newest first.
#[derive(Serialize, JsonSchema)]
pub(crate) struct FoundRuns {
    runs: Vec<RunSummary>,
    /// The `before` that gives the next ones. Absent if there are no more. A search may give it with few runs, or none.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<u64>,
}

impl RunSummary {
    pub(super) fn starting_with(run: Run, decision: &Entry) -> Self {
        Self {
            id: decision.seq,
            run: run.name,
            workspace: run.workspace,
            owner: run.owner,
            task: decision.detail["task"].as_str().and_then(|task| task.parse().ok()),
            agent: String::new(),
            first_at: decision.ts,
            last_at: decision.ts,
            last_seq: decision.seq,
            calls: 0,
            refused: 0,
            failed: 0,
            files_changed: 0,
            request: None,
            last_call: String::new(),
        }
    }

    pub(super) fn load(file: &IndexFile, id: u64) -> Result<Option<Self>> {
        Ok(file.run(id)?.as_deref().map(serde_json::from_str).transpose()?)
    }

    pub(crate) fn as_run(&self) -> Run {
        Run {
            name: self.run.clone(),
            workspace: self.workspace.clone(),
            owner: self.owner.clone(),
            call: None,
        }
    }

    fn text(&self) -> String {
        let Self { run, workspace, agent, last_call, .. } = self;
        let (task, request) = (
            self.task.map(|task| task.to_string()).unwrap_or_default(),
            self.request.as_deref().unwrap_or_default(),
        );
        format!("{run} {workspace} {agent} {task} {request} {last_call}").to_lowercase()
    }
}

impl Current<'_> {
    pub(crate) fn runs(&self, query: &RunQuery) -> Result<FoundRuns> {
        let (words, count) = (Words::of(query.q.as_deref()), query.limit.unwrap_or(50).clamp(1, MOST_LISTED));
        let most = if words.is_empty() { count } else { MOST_SEARCHED };
        let bodies = self.file.runs_before(query.before.unwrap_or(u64::MAX), query.changed, most + 1)?;
        let (mut runs, mut looked_at) = (Vec::new(), None);
        for (place, body) in bodies.iter().enumerate() {
            if runs.len() == count || place == most {
                return Ok(FoundRuns { runs, next: looked_at });
            }
            let run: RunSummary = serde_json::from_str(body)?;
            looked_at = Some(run.last_seq);
            runs.extend((words.is_empty() || words.are_in(&run.text())).then_some(run));
        }
        Ok(FoundRuns { runs, next: None })
    }

    /// The id of the run that a call was made in.
    pub(crate) fn run_of_call(&self, call: &str) -> Result<Option<u64>> {
        Ok(self.file.linked(Field::Call.term(call))?.map(|(id, _)| id))
    }

    /// A run with its decisions, outcomes, approvals and undos, oldest first.
    pub(crate) fn run(&mut self, id: u64) -> Result<Option<(RunSummary, Vec<Entry>)>> {
        let Some(run) = RunSummary::load(&self.file, id)? else { return Ok(None) };
        let (numbers, mut entries) = (self.file.all_with(Field::Run.term(&id.to_string()))?, Vec::new());
        // One read takes in the entries that lie close together, with the few of other runs between them.
        for near in numbers.chunk_by(|one, next| next - one <= 8).flat_map(|near| near.chunks(100)) {
            let stored = self.entries.between(near[0], near[near.len() - 1])?;
            let own = stored.iter().filter(|(seq, _)| near.binary_search(seq).is_ok());
            entries.extend(own.map(|(seq, entry)| Entry::shown(*seq, entry)));
        }
        Ok(Some((run, entries)))
    }
}
