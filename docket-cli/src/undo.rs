//! `docket undo`: show what taking back a run would do, ask, and do it.

use std::io::IsTerminal;
use std::path::PathBuf;

use docket_runtime::snapshots::{UndoAction, UndoItem, UndoPlan};
use docket_runtime::{Home, Selection, UndoError};
use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::output::{BAD, FAINT, GOOD, HELD, Output, Paint, STRONG, note, plain};
use crate::runs::{RunOptions, refuse_workers_agent};

/// Take back what a run or one call changed in its workspace; 1 if a file had to be left
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  docket undo                  the latest run in this workspace
  docket undo 7f3a src/app.js  one file of the run whose name starts with 7f3a")]
pub struct Undo {
    /// The start of a run's name or a call's id [default: the latest run in this workspace]
    #[arg(value_name = "RUN|CALL")]
    name: Option<String>,
    /// Only these files and folders
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    options: RunOptions,
}

impl From<UndoError> for Failure {
    fn from(error: UndoError) -> Self {
        if let UndoError::Failed(error) = error { error.into() } else { Self::no(error) }
    }
}

impl Undo {
    pub fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        refuse_workers_agent("undo")?;
        let runtime = crate::input::runtime(home)?;
        let selection = Selection::find(&runtime, &self.options.wanted(self.name)?, self.paths)?;
        let person = runtime.config().approvers.at_terminal();
        let can_ask = std::io::stdin().is_terminal() && !output.json;
        // While its processes write, no plan stays right for long.
        if runtime.is_running(selection.run()) {
            let name = Paint(STRONG, &selection.run().name);
            output.text(format_args!("{name} still has processes, which an undo ends first."));
            output.flush();
            if self.yes || can_ask && crate::input::says_yes("End them?")? {
                runtime.end_before_undo(&selection, &person)?;
            } else if can_ask {
                note("Nothing was changed.");
                return Ok(Exit::No);
            }
        }
        let plan = runtime.plan_undo(&selection)?;
        show(&plan, output);
        let mut result = json!(plan);
        if !plan.has_work() {
            output.result(&result, || "Nothing was changed.");
            return Ok(Exit::done_if(plan.is_complete()));
        }
        output.flush();
        if !(self.yes || can_ask && crate::input::says_yes("Undo this?")?) {
            output.data(&result);
            note(if can_ask {
                "Nothing was changed."
            } else {
                "Nothing was changed. Add --yes to go ahead."
            });
            return Ok(Exit::No);
        }
        let undone = runtime.undo(&selection, &plan, &person)?;
        for item in &undone.failed {
            output.text(line(item));
        }
        let is_complete = plan.is_complete() && undone.failed.is_empty();
        (result["undo"], result["failed"]) = (json!(undone.undo), json!(undone.failed));
        let how = if is_complete { "Undone" } else { "Partly undone" };
        output.result(&result, || format!("{how}. To take this back: docket undo {}", undone.undo));
        Ok(Exit::done_if(is_complete))
    }
}

fn show(plan: &UndoPlan, output: &mut Output) {
    let run = Paint(STRONG, &plan.run);
    if plan.resumes {
        output.text(format_args!("An earlier undo of {run} was cut short, and this one finishes it."));
    }
    if plan.items.is_empty() {
        output.text(format_args!("There is nothing to take back of {run}."));
    } else {
        output.text(format_args!("Undo {run}, in {}:", plain(&plan.workspace)));
    }
    for item in &plan.items {
        output.text(line(item));
    }
    if !plan.cannot_undo.is_empty() {
        output.text(Paint(HELD, "Undo cannot take back:"));
    }
    for effect in &plan.cannot_undo {
        output.text(format_args!("  {}", plain(effect)));
    }
}

fn line(item: &UndoItem) -> String {
    let verb = match item.action {
        UndoAction::Restore => Paint(GOOD, "restore"),
        UndoAction::Remove => Paint(HELD, "remove"),
        UndoAction::Keep => Paint(FAINT, "keep"),
        UndoAction::Leave => Paint(BAD, "leave"),
    };
    let detail = item.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
    let doubt = if item.uncertain { " (uncertain: someone else may have changed it)" } else { "" };
    format!("  {verb:8} {}{}{}", plain(&item.path), plain(detail), Paint(HELD, doubt))
}
