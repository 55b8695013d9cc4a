//! `docket audit`: read, verify, export, anchor, back up, archive and recover the log.

mod spreadsheet;

use std::path::{Path, PathBuf};

use docket_runtime::Home;
use docket_runtime::audit::{AuditLog, Entry, Filter, Head, Verification};
use docket_runtime::review::Runs;
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;

use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::input;
use crate::options::parse_time;
use crate::output::{BAD, FAINT, GOOD, HELD, Output, Paint, count, note, plain, shorten};
use crate::runs::{RunOptions, logged_workspace};

/// Show the last entries of the log; or verify, export, back up or archive it
#[derive(clap::Args)]
pub struct Audit {
    /// How many entries
    #[arg(value_name = "N", default_value_t = 20)]
    count: usize,
    /// Only from this time on: 2h (ago), 2026-01-05, or 2026-01-05T10:00Z; UTC unless it has an offset
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Only by this agent or person
    #[arg(long, visible_alias = "agent", value_name = "NAME")]
    actor: Option<String>,
    /// Only about this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only about this call
    #[arg(long, value_name = "ID")]
    call: Option<String>,
    /// Only about this task
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Only this action, such as approval.granted; either half, such as approval or refused, works too
    #[arg(long)]
    action: Option<String>,
    /// Only the calls of this run, with their outcomes and approvals; the start of its name is enough
    #[arg(long, value_name = "RUN")]
    run: Option<String>,
    /// Only the calls that the rule with this id matched, with their outcomes and approvals
    #[arg(long, value_name = "ID")]
    rule: Option<String>,
    #[command(flatten)]
    run_options: RunOptions,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check that the log is whole, and name the first bad entry if it is not
    Verify {
        /// An export, or the original docket's audit.log, to check in place of the store; - is standard input
        file: Option<PathBuf>,
        /// A signed head from `docket audit checkpoint`, which the log must still contain
        #[arg(long, value_name = "FILE")]
        anchor: Option<PathBuf>,
        /// Start after the archives, on a machine that does not have them
        #[arg(long, conflicts_with = "file")]
        live: bool,
    },
    /// Print every entry, exactly as stored
    Export {
        /// As a table that is safe to open in a spreadsheet
        #[arg(long)]
        csv: bool,
    },
    /// Copy the whole home, keys included, to a new folder and verify the copy; work can go on meanwhile
    Backup {
        /// It becomes a home of its own
        folder: PathBuf,
    },
    /// Move old entries out of the store, into sealed files in the home's archive folder
    Archive {
        /// Those from before this time: 90d (ago), or 2026-01-01
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        before: Timestamp,
    },
    /// Print the signed head; keep it somewhere else, for --anchor
    Checkpoint,
    /// After a restore from backup: record the break for good, and let work go on
    ///
    /// Stop every process that uses the home before you restore. Open requests are cancelled, and all tokens and Telegram pairings are revoked.
    Recover {
        /// Why, for the log
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        reason: String,
        /// Record a break even if none shows, as when the whole home was restored
        #[arg(long)]
        force: bool,
    },
}

impl Audit {
    pub fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let log = AuditLog::of(home);
        let is_filtered = self.since.or(self.until).is_some()
            || self.run_options.workspace.is_some()
            || [&self.actor, &self.tool, &self.call, &self.task, &self.action, &self.run, &self.rule]
                .iter()
                .any(|filter| filter.is_some());
        if is_filtered && self.command.is_some() {
            return Err(Failure::trouble(
                "that command takes the whole log; for a part, use `docket audit N --json` with the filters",
            ));
        }
        if self.run_options.owner.is_some() && self.run.is_none() {
            return Err(Failure::trouble("--owner goes with --run; for all that a token did, use --agent"));
        }
        match self.command {
            None => self.show(home, output)?,
            Some(Command::Verify { file, anchor, live }) => {
                return verify(&log, file.as_deref(), anchor.as_deref(), live, output);
            }
            Some(Command::Export { csv: true }) if output.json => {
                return Err(Failure::trouble("give either --csv or --json"));
            }
            Some(Command::Export { csv }) => {
                let (to, progress) = (output.stream(), &mut progress_bar(None));
                let written =
                    if csv { spreadsheet::export(&log, to, progress) } else { log.export(to, progress) }?;
                output.write(|_| written);
            }
            Some(Command::Backup { folder }) => {
                let Verification { entries, notes, .. } = home.back_up(&folder)?;
                output.result(&json!({"folder": folder, "entries": entries, "notes": notes}), || {
                    let state = if notes.is_empty() { "and it verifies".into() } else { format!("but only in part, as in this home: {}", notes.join("; ")) };
                    format!("{} holds the log up to entry {entries}, {state}. It also holds the keys, so keep it private. It holds no tokens or Telegram pairings; make those again after a restore.", plain(folder.display()))
                });
            }
            Some(Command::Archive { before }) => return crate::block_on(archive(home, before, output)),
            Some(Command::Checkpoint) => {
                let head = log
                    .checkpoint()?
                    .ok_or_else(|| Failure::no("the log is empty, so there is no head to print"))?;
                output.result(&head, || &head);
            }
            Some(Command::Recover { reason, force }) => {
                let found = home.recover(&home.config()?.approvers.at_terminal(), &reason, force)?;
                output.result(&json!({"recovered": found.is_some(), "found": found}), || match &found {
                    Some(found) => format!("Work can go on. The log now records this break: {}. Tokens and Telegram pairings are revoked, so make again those that you still need.", plain(found)),
                    None => "The end of the log is sound, so nothing was done. If the whole home was restored, add --force.".into(),
                });
            }
        }
        Ok(Exit::Done)
    }

    fn show(self, home: &Home, output: &mut Output) -> Result<(), Failure> {
        let mut filter = Filter::default();
        (filter.since, filter.until, filter.actor, filter.action) =
            (self.since, self.until, self.actor, self.action);
        let fields = [("tool", self.tool), ("call", self.call), ("task", self.task)];
        filter.detail =
            fields.into_iter().filter_map(|(field, wanted)| Some((field.to_owned(), wanted?))).collect();
        filter.rule = self.rule;
        filter.workspace = self.run_options.workspace.as_deref().map(logged_workspace).transpose()?;
        if self.run.is_some() {
            let runs = Runs::of(AuditLog::of(home));
            let run = self.run_options.find(&runs, self.run)?;
            for other in runs.namesakes(&run)? {
                note(format_args!("docket: another run has this name; to see it, use {}", other.options()));
            }
            filter.run = Some(run);
        }
        let entries = AuditLog::of(home).last(self.count, &filter)?;
        for entry in &entries {
            output.result(entry, || describe(entry));
        }
        if entries.is_empty() {
            output.text("No entries.");
        }
        Ok(())
    }
}

async fn archive(home: &Home, before: Timestamp, output: &mut Output) -> Result<Exit, Failure> {
    let mut is_empty = true;
    let tell = |archive: &docket_runtime::audit::Archive| {
        let (first, last, file) = (archive.first, archive.last(), archive.path(home));
        output.result(&json!({"first": first, "last": last, "file": file}), || {
            format!("Entries {first} to {last} are now in {}", plain(file.display()))
        });
        output.flush();
        is_empty = false;
    };
    input::runtime(home)?.archive(before, tell).await?;
    if is_empty {
        output.text("Nothing to archive. The newest entry always stays in the store.");
    }
    Ok(Exit::Done)
}

pub fn describe(entry: &Entry) -> String {
    let Entry { seq, ts, actor, action, .. } = entry;
    let (subject, remarks) = (entry.subject(), shorten(&entry.remarks(), 200));
    let style = match action.rsplit('.').next() {
        Some("allowed" | "granted" | "advanced") => GOOD,
        Some("refused" | "denied" | "break" | "unauthorised") => BAD,
        Some("finished") if entry.detail["status"] != "ok" => BAD,
        Some("finished" | "loaded") => FAINT,
        _ => HELD,
    };
    let gap = if subject.is_empty() || remarks.is_empty() { "" } else { "  " };
    format!(
        "{seq:>4}  {}  {:18}  {}  {}{gap}{}",
        Paint(FAINT, format_args!("{ts:.0}")),
        Paint(style, action),
        plain(actor),
        plain(shorten(&subject, 160)),
        Paint(FAINT, remarks)
    )
}

fn verify(
    log: &AuditLog,
    file: Option<&Path>,
    anchor: Option<&Path>,
    live: bool,
    output: &mut Output,
) -> Result<Exit, Failure> {
    let read_anchor = |path: &Path| {
        Head::parse(&input::read_text(path, 1 << 16)?)
            .map_err(|fault| Failure::no(format_args!("the anchor {} {fault}", path.display())))
    };
    let anchor = anchor.map(read_anchor).transpose()?;
    let progress = &mut progress_bar(file.and_then(|file| file.metadata().ok()).map(|found| found.len()));
    let verification = match file {
        None if live => log.verify_live(anchor.as_ref(), progress),
        None => log.verify(anchor.as_ref(), progress),
        Some(file) if file == "-" => log.verify_export(std::io::stdin().lock(), anchor.as_ref(), progress),
        Some(file) => log.verify_file(file, anchor.as_ref(), progress),
    }?;
    let Verification { entries, fault, breaks, notes, .. } = &verification;
    let (first_bad, reason) =
        (fault.as_ref().and_then(|fault| fault.seq), fault.as_ref().map(|fault| &fault.reason));
    let fields = json!({"ok": fault.is_none(), "entries": entries, "first_bad": first_bad, "reason": reason, "breaks": breaks, "notes": notes});
    output.result(&fields, || match reason {
        None => format!("{} {}", Paint(GOOD, "The log verifies:"), count(*entries, "entry.", "entries.")),
        Some(reason) => format!("{} {}.", Paint(BAD, "The log does NOT verify:"), plain(reason)),
    });
    for found in breaks {
        output.text(format_args!(
            "{} at entry {} ({:.0}): {}.",
            Paint(HELD, "Recorded break"),
            found.seq,
            found.ts,
            plain(&found.reason)
        ));
        if !found.note.is_empty() {
            output.text(format_args!("  The reason given: {}", plain(&found.note)));
        }
    }
    notes.iter().for_each(|note| output.text(format_args!("Note: {note}.")));
    Ok(Exit::done_if(fault.is_none()))
}

/// Appears on a terminal once a run has taken half a second, and is cleared when it is dropped.
fn progress_bar(length: Option<u64>) -> impl FnMut(u64, Option<u64>) {
    let start = std::time::Instant::now();
    let mut bar = None;
    move |done, total| {
        if let Some(total) = total.or(length).filter(|_| start.elapsed().as_millis() > 500) {
            let style = || {
                ProgressStyle::with_template("{bar:40} {percent}%, {eta} left")
                    .unwrap_or_else(|_| ProgressStyle::default_bar())
            };
            bar.get_or_insert_with(|| ProgressBar::new(total).with_style(style())).set_position(done);
        }
    }
}
