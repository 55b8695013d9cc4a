//! `docket runs`, and the options by which other commands name a run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use docket_runtime::audit::AuditLog;
use docket_runtime::review::{ListedRun, Run, Runs, Wanted};
use docket_runtime::{Home, Redactor, Selection};
use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::output::{FAINT, Output, Paint, STRONG, count, plain};
use crate::report::clip;

/// List the latest runs, newest first, or end one
///
/// A run is a coding agent's conversation, a worker's attempt at a task, or what --run names. A call with no run is listed by its id.
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct ListRuns {
    #[command(subcommand)]
    command: Option<Command>,
    /// How many runs
    #[arg(value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// Only those in this workspace
    #[arg(long, value_name = "FOLDER")]
    workspace: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// End all that a run's commands have left running, such as a dev server
    End {
        /// The start of its name
        #[arg(value_name = "RUN")]
        name: String,
        #[command(flatten)]
        options: RunOptions,
    },
}

impl ListRuns {
    pub fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        if let Some(Command::End { name, options }) = self.command {
            return end(name, &options, home, output);
        }
        let workspace = self.workspace.as_deref().map(logged_workspace).transpose()?;
        let list = Runs::of(AuditLog::of(home)).list(self.count as usize, workspace.as_deref())?;
        for listed in &list.runs {
            output.result(listed, || describe(listed));
        }
        if list.runs.is_empty() {
            output.text("No runs.");
        }
        if let Some(since) = list.counted_since {
            output.text(Paint(
                FAINT,
                format_args!("Counted back to {since:.0}; `docket report RUN` counts all of a run."),
            ));
        }
        if list.has_more {
            output.text(Paint(
                FAINT,
                format_args!("For older runs: docket runs {}", u64::from(self.count) * 5),
            ));
        }
        Ok(Exit::Done)
    }
}

fn end(name: String, options: &RunOptions, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
    refuse_workers_agent("end a run")?;
    let runtime = crate::input::runtime(home)?;
    // Like an undo, this also finds a run that a server decided on, by its snapshots.
    let selection = Selection::find(&runtime, &options.wanted(Some(name))?, Vec::new())?;
    let run = selection.run();
    let was_running = runtime.end_logged_run(run, &runtime.config().approvers.at_terminal())?;
    output.result(&json!({"run": run.name, "workspace": run.workspace, "was_running": was_running}), || {
        let name = Paint(STRONG, &run.name);
        if was_running {
            format!(
                "Ended {name} in {}, with all that it had started.",
                docket_runtime::visible(&run.workspace)
            )
        } else {
            format!("Ended {name}. Nothing of it was running.")
        }
    });
    Ok(Exit::Done)
}

/// Under `docket work`, no hook stands between an agent's own program and this one.
pub fn refuse_workers_agent(deed: &str) -> Result<(), Failure> {
    if std::env::var_os("DOCKET_DOOR").is_some_and(|url| !url.is_empty()) {
        return Err(Failure::no(format!(
            "only a person may {deed}, and DOCKET_DOOR says that this is a worker's agent"
        )));
    }
    Ok(())
}

fn describe(listed: &ListedRun) -> String {
    let ListedRun { run, agents, last_at, calls, files_changed, request, last_call, .. } = listed;
    let mut counts = count(*calls, "call", "calls");
    if *files_changed > 0 {
        counts += &format!(", {} changed", count(*files_changed, "file", "files"));
    }
    format!(
        "{}  {}  {}  {}\n  {counts}: {}",
        Paint(FAINT, format_args!("{last_at:.0}")),
        Paint(STRONG, &run.name),
        plain(who(agents, run)),
        plain(&run.workspace),
        plain(clip(request.as_ref().unwrap_or(last_call), 70)),
    )
}

/// A run's agents, and its owner if that is someone else.
pub fn who(agents: &BTreeSet<String>, run: &Run) -> String {
    let names = clip(&agents.iter().map(String::as_str).collect::<Vec<_>>().join(" and "), 60);
    match &run.owner {
        Some(owner) if !agents.contains(owner) => format!("{names} for {owner}"),
        _ => names,
    }
}

/// Tells runs with one name apart.
#[derive(clap::Args)]
pub struct RunOptions {
    /// Only in this workspace
    #[arg(long, value_name = "FOLDER")]
    pub workspace: Option<PathBuf>,
    /// If several tokens have used the run's name: which one
    #[arg(long, value_name = "TOKEN_NAME")]
    pub owner: Option<String>,
}

impl RunOptions {
    /// The run or call whose name starts with `name`, or the latest run in this workspace.
    pub fn find(&self, runs: &Runs, name: Option<String>) -> Result<Run, Failure> {
        runs.find(&self.wanted(name)?)?.map_err(Failure::no)
    }

    pub fn wanted(&self, name: Option<String>) -> Result<Wanted, Failure> {
        let folder = real_folder(self.workspace.as_deref().unwrap_or(".".as_ref()))?;
        Ok(Wanted { name, folder, only_here: self.workspace.is_some(), owner: self.owner.clone() })
    }
}

/// A workspace as the log spells it.
pub fn logged_workspace(folder: &Path) -> Result<String, Failure> {
    Ok(Redactor::default().text(&real_folder(folder)?.to_string_lossy()).as_str().to_owned())
}

/// The folder may be gone, or on another machine.
fn real_folder(folder: &Path) -> std::io::Result<PathBuf> {
    folder.canonicalize().or_else(|_| Ok(std::path::absolute(folder)?.components().collect()))
}
