//! `docket report`: what one run did, on one screen.

use anstyle::Style;
use docket_runtime::audit::AuditLog;
use docket_runtime::review::{
    Approved, ChangedFile, FileChange, MovedRef, Report, ReportedCall, Runs, Undo, Undone,
};
use docket_runtime::{Home, shell_word, visible};

use crate::failure::{Exit, Failure};
use crate::output::{BAD, FAINT, GOOD, HELD, Output, Paint, STRONG, count, plain};
use crate::runs::{RunOptions, who};

/// How many files, and how many items of each other list, are shown without --all.
const FILES: usize = 12;
const ITEMS: usize = 4;
/// The characters of a line that are shown without --all.
const WIDTH: usize = 96;

/// Tell what a run did: what it changed, what failed, what was refused and what was approved
#[derive(clap::Args)]
pub struct ShowReport {
    /// A run's name or a call's id, or the start of one [default: the latest run in this workspace]
    run: Option<String>,
    /// Show every list and line in full, and each call with its id
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    options: RunOptions,
}

impl ShowReport {
    pub fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let runs = Runs::of(AuditLog::of(home));
        let report = runs.report(&self.options.find(&runs, self.run)?)?;
        output.data(&report);
        Page { output, shows_all: self.all }.show(&report);
        Ok(Exit::Done)
    }
}

struct Page<'a> {
    output: &'a mut Output,
    shows_all: bool,
}

/// An item of a list: its text, and a remark that goes after it or below it.
struct Item {
    style: Style,
    text: String,
    remark: String,
}

impl Item {
    fn new(text: impl Into<String>, remark: impl Into<String>) -> Self {
        Self { style: Style::new(), text: text.into(), remark: remark.into() }
    }
}

impl Page<'_> {
    fn show(mut self, report: &Report) {
        let Report { run, effects, .. } = report;
        let call = |call: &ReportedCall| Item::new(&call.line, &call.reason);
        self.heading(report);
        self.list("Asked", ITEMS, report.requests.iter().map(|request| Item::new(request, "")));
        self.list("Changed", FILES, effects.changed.iter().map(file));
        if effects.unlisted_changes > 0 {
            let more = count(effects.unlisted_changes, "more change", "more changes");
            self.output
                .text(format_args!("  and {more} that the log does not list; `docket diff` shows all"));
        }
        self.list(
            "Rebuildable folders that changed",
            ITEMS,
            effects.rebuilt.iter().map(|path| Item::new(path, "")),
        );
        self.list("Commits", ITEMS, effects.commits.iter().map(commit));
        self.list("Hosts reached", ITEMS, effects.hosts.iter().map(|host| Item::new(host, "")));
        self.list("Failed", ITEMS, report.failures.iter().map(call));
        self.list("Refused", ITEMS, report.refusals.iter().map(call));
        self.list("Withheld", ITEMS, report.withheld.iter().map(call));
        self.list("Approved", ITEMS, report.approved.iter().map(approval));
        self.list("Outcome unknown", ITEMS, report.unknown.iter().map(call));
        self.list("Ran without a snapshot", ITEMS, report.without_snapshot.iter().map(call));
        if self.shows_all {
            let with_id =
                |call: &ReportedCall| Item::new(format!("{}  {}", call.call, call.line), &call.reason);
            self.list("Calls", ITEMS, report.all_calls.iter().map(with_id));
        }
        let undone = match report.undone {
            Undone::Yes => "Undone",
            Undone::Partly => "Partly undone",
            Undone::No => "Not undone",
        };
        self.list(undone, ITEMS, report.undos.iter().map(undo));
        let others = report.same_name.iter().map(|other| Item::new(other.options(), ""));
        self.list("Other runs with this name, not counted here", ITEMS, others);
        self.output.text("");
        if let Some(seq) = report.missing_before {
            let text = format!(
                "The log before entry {seq} is in an archive that is not here, so this may not be the whole run."
            );
            self.output.text(Paint(HELD, text));
        }
        let has_changes =
            !effects.changed.is_empty() || effects.unlisted_changes > 0 || !effects.commits.is_empty();
        // A name that starts with a dash would be read as an option.
        let id = format!("{}{}", if run.id().starts_with('-') { "-- " } else { "" }, shell_word(run.id()));
        let next = match report.undos.iter().rfind(|undo| !undo.taken_back) {
            Some(undo) if report.undone == Undone::Yes => {
                format!("`docket undo {}` brings them back", undo.call)
            }
            _ => format!("`docket undo {id}` takes them back"),
        };
        // Snapshots stay with the files, and there the name may mean another run.
        if has_changes && (run.owner.is_some() || !report.same_name.is_empty()) {
            self.output.text(format_args!("In {}, on the machine that has it:", plain(&run.workspace)));
        }
        self.output.text(plain(match (has_changes, report.unknown.is_empty()) {
            (true, _) => format!("`docket diff {id}` shows the changes, and {next}."),
            (false, true) => "The log records no change to files.".into(),
            (false, false) => format!("The log records no change to files. `docket diff {id}` also checks the calls that did not end."),
        }));
    }

    fn heading(&mut self, report: &Report) {
        let Report { run, agents, first_at, last_at, calls, refused, failed, .. } = report;
        let title = match &run.call {
            Some(call) => format!("Call {call} of run {}", run.name),
            None => format!("Run {}", run.name),
        };
        self.output.text(format_args!(
            "{}, by {} in {}",
            Paint(STRONG, title),
            plain(who(agents, run)),
            plain(&run.workspace)
        ));
        let calls = count(*calls, "call", "calls");
        self.output.text(format_args!(
            "{calls}, {refused} refused, {failed} failed, from {first_at:.0} to {last_at:.0}"
        ));
    }

    fn list(&mut self, title: &str, most: usize, items: impl ExactSizeIterator<Item = Item>) {
        let all = items.len();
        if all == 0 {
            return;
        }
        // The line that counts the rest might as well show a single one.
        let shown = if self.shows_all || all <= most + 1 { all } else { most };
        let width = if self.shows_all { usize::MAX } else { WIDTH };
        self.output.text(format_args!("\n{}", Paint(STRONG, title)));
        for Item { style, text, remark } in items.take(shown) {
            let (text, remark) = (clip(&text, width), clip(&remark, width.saturating_mul(2)));
            let gap = match text.chars().count() + remark.chars().count() {
                _ if remark.is_empty() => "",
                ..=WIDTH => "  ",
                _ => "\n    ",
            };
            let remark = if remark.is_empty() { remark } else { format!("({remark})") };
            self.output.text(format_args!("  {}{gap}{}", Paint(style, text), Paint(FAINT, remark)));
        }
        if shown < all {
            self.output.text(format_args!("  and {} more, which --all shows", all - shown));
        }
    }
}

fn file(file: &ChangedFile) -> Item {
    let (style, change) = match file.change {
        FileChange::Added => (GOOD, "added"),
        FileChange::Modified => (HELD, "modified"),
        FileChange::Deleted => (BAD, "deleted"),
    };
    let remark = if file.uncertain { "perhaps by someone else" } else { "" };
    Item { style, ..Item::new(format!("{change:8}  {}", file.path), remark) }
}

fn commit(moved: &MovedRef) -> Item {
    let short = |id: &str| id.chars().take(8).collect::<String>();
    let name =
        moved.name.strip_prefix("refs/heads/").or(moved.name.strip_prefix("refs/")).unwrap_or(&moved.name);
    let (before, after) = (moved.before.as_deref().map(short), moved.after.as_deref().map(short));
    let text = match (before, after, &moved.subject) {
        (_, Some(after), Some(subject)) => format!("{name} {after}  {subject}"),
        (Some(before), Some(after), None) => format!("{name} moved from {before} to {after}"),
        (None, Some(after), None) => format!("{name} made at {after}"),
        (before, None, _) => format!("{name} deleted from {}", before.unwrap_or_default()),
    };
    Item::new(text, "")
}

fn approval(approved: &Approved) -> Item {
    let by = if approved.by.is_empty() {
        "at the host's prompt".into()
    } else {
        format!("by {}", approved.by.join(" and "))
    };
    Item::new(&approved.line, by)
}

fn undo(undo: &Undo) -> Item {
    let restored = count(undo.restored, "path", "paths");
    let result = match undo.left {
        _ if !undo.finished => "did not finish; run it again".into(),
        0 => format!("put back {restored}"),
        left => format!("put back {restored}, and left {left}"),
    };
    let remark = if undo.taken_back { "this undo was itself undone" } else { "" };
    Item::new(format!("{:.0}  {}  {result}", undo.at, undo.by), remark)
}

/// The start of a text as a terminal will show it, on one line.
pub fn clip(text: &str, characters: usize) -> String {
    let text = visible(text.trim());
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into_owned(),
    }
}
