//! Finds the run or the call that a person means.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use super::Runs;
use crate::audit::{Entry, Run};
use crate::base::error::Result;
use crate::rules::redact::Redactor;
use crate::rules::render::shell_word;

/// How many runs a message offers to choose from.
const MOST_OFFERED: usize = 5;

/// What a person said of the run that they mean.
#[derive(Debug, Clone, Default)]
pub struct Wanted {
    /// A run's name or a call's id, or a start of one that no other has. `None` means the latest run in `folder`.
    pub name: Option<String>,
    /// Where the person is: a workspace or a folder in one, absolute and with links followed.
    /// Of several runs with one name, the one that worked here is meant.
    pub folder: PathBuf,
    /// Whether only a run whose workspace is `folder` itself will do.
    pub only_here: bool,
    /// Only a run with this [owner](Run::owner) will do.
    pub owner: Option<String>,
}

/// Why no run was found, in words that include the fix.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct NoRun(String);

impl Wanted {
    fn admits(&self, run: &Run) -> bool {
        (self.owner.is_none() || self.owner == run.owner)
            && (!self.only_here || self.steps_up_to(&run.workspace) == Some(0))
    }

    /// How many folders lie between the person and this workspace, if they are in it.
    fn steps_up_to(&self, workspace: &str) -> Option<usize> {
        self.folder.ancestors().position(|folder| match workspace.contains("[REDACTED") {
            true => Redactor::default().text(&folder.to_string_lossy()).as_str() == workspace,
            false => folder == Path::new(workspace),
        })
    }
}

/// A quick test of an entry's bytes: whether one of its texts starts with `start`.
pub(super) fn mentions(start: &str) -> impl Fn(&[u8]) -> bool + use<> {
    let quoted = serde_json::Value::from(start).to_string();
    let finder = memchr::memmem::Finder::new(&quoted[..quoted.len() - 1]).into_owned();
    move |bytes| finder.find(bytes).is_some()
}

impl Runs {
    /// The one run, or call, that fits.
    pub fn find(&self, wanted: &Wanted) -> Result<Result<Run, NoRun>> {
        match wanted.name.as_deref().map(str::trim) {
            None => self.latest(wanted),
            // A script's unset variable must not stand for whichever run there is.
            Some("") => Ok(Err(NoRun("the run's name is empty; `docket runs` lists the runs".into()))),
            Some(name) => Ok(choose(name, self.starting_with(name, wanted)?, wanted)),
        }
    }

    /// The other runs that have this one's name.
    pub fn namesakes(&self, run: &Run) -> Result<Vec<Run>> {
        let mut found = self.starting_with(&run.name, &Wanted::default())?;
        found.retain(|other| other.id() == run.id() && other != run);
        Ok(found)
    }

    /// The latest run of the innermost workspace that the person is in.
    fn latest(&self, wanted: &Wanted) -> Result<Result<Run, NoRun>> {
        let mut nearest: Option<(usize, Run)> = None;
        self.log.each_parsed_backwards(None, mentions("call."), |entry| {
            let run = Run::of(&entry);
            if entry.is_call_decision()
                && wanted.admits(&run)
                && let Some(steps) = wanted.steps_up_to(&run.workspace)
                && nearest.as_ref().is_none_or(|(fewest, _)| steps < *fewest)
            {
                nearest = Some((steps, run));
            }
            if matches!(nearest, Some((0, _))) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(nearest.map(|(_, run)| run).ok_or_else(|| {
            let folder = wanted.folder.display();
            NoRun(format!("no run has worked in {folder}; name one of those that `docket runs` lists"))
        }))
    }

    /// Newest first: all runs and calls with just this name, and some of those with a longer one.
    fn starting_with(&self, start: &str, wanted: &Wanted) -> Result<Vec<Run>> {
        let mut found = Vec::new();
        self.log.each_parsed_backwards(None, mentions(start), |entry| {
            if let Some(run) = named_by(start, &entry)
                && wanted.admits(&run)
                && (run.id() == start || found.len() <= MOST_OFFERED)
                && !found.contains(&run)
            {
                found.push(run);
            }
            ControlFlow::Continue(())
        })?;
        Ok(found)
    }
}

/// The entry's run or its call, if the name of either has this start.
fn named_by(start: &str, entry: &Entry) -> Option<Run> {
    if !entry.is_call_decision() && !entry.is_of_undo() {
        return None;
    }
    let (run, call) = (Run::of(entry), entry.text("call"));
    // Every id starts with "call-", which must not make a run named "c…" hard to pick.
    if call.starts_with(start) && (start.len() > "call-".len() || run.name == call) {
        return Some(Run { call: (run.name != call).then(|| call.into()), ..run });
    }
    run.name.starts_with(start).then_some(run)
}

fn choose(name: &str, mut found: Vec<Run>, wanted: &Wanted) -> Result<Run, NoRun> {
    if found.iter().any(|run| run.id() == name) {
        found.retain(|run| run.id() == name);
    }
    let Some(first) = found.first().cloned() else {
        let place = if wanted.only_here { format!(" in {}", wanted.folder.display()) } else { String::new() };
        return Err(NoRun(format!(
            "no run or call{place} starts with {name:?}; `docket runs` lists the runs"
        )));
    };
    if found.iter().any(|run| run.id() != first.id()) {
        let ids = offer(&found, |run| run.id().to_owned());
        return Err(NoRun(format!("several runs or calls start with {name:?}; give more of one: {ids}")));
    }
    if let Some(fewest) = found.iter().filter_map(|run| wanted.steps_up_to(&run.workspace)).min() {
        found.retain(|run| wanted.steps_up_to(&run.workspace) == Some(fewest));
        // No option can ask for the run that has no owner, so it is the one meant by default.
        if found.iter().any(|run| run.owner.is_none()) {
            found.retain(|run| run.owner.is_none());
        }
    }
    match <[Run; 1]>::try_from(found) {
        Ok([run]) => Ok(run),
        Err(found) => {
            let options = offer(&found, Run::options);
            Err(NoRun(format!("{} runs are named {:?}; add one of: {options}", found.len(), first.name)))
        }
    }
}

fn offer(runs: &[Run], describe: impl Fn(&Run) -> String) -> String {
    let mut choices: Vec<_> = runs.iter().take(MOST_OFFERED).map(describe).collect();
    if runs.len() > MOST_OFFERED {
        choices.push("…".into());
    }
    choices.join(", ")
}

impl Run {
    /// The command-line options that tell it from other runs with its name.
    pub fn options(&self) -> String {
        let owner = self.owner.as_ref().map(|owner| format!(" --owner {}", shell_word(owner)));
        format!("--workspace {}{}", shell_word(&self.workspace), owner.unwrap_or_default())
    }
}
