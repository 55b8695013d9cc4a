//! `docket policies replay` and `suggest`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use docket_runtime::audit::AuditLog;
use docket_runtime::review::{Change, History, Replayed, Said, Suggestion, Summary};
use docket_runtime::{Home, Rehearsal};
use jiff::Timestamp;
use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::output::{BAD, FAINT, GOOD, HELD, Output, Paint, STRONG, count, plain, shorten};

/// Of each kind of change, for people. JSON has them all.
const MOST_SHOWN: usize = 10;

#[derive(clap::Args)]
pub(super) struct Record {
    /// Read this file from `docket audit export` in place of the home's log
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Only calls from this time on: 30d (ago), or 2026-01-05. `suggest` still heeds every denial
    #[arg(long, value_name = "TIME", value_parser = crate::options::parse_time)]
    since: Option<Timestamp>,
}

impl Record {
    pub(super) fn history(self, home: &Home) -> History {
        let history = self.log.map_or_else(|| History::of_log(AuditLog::of(home)), History::of_export);
        match self.since {
            Some(since) => history.since(since),
            None => history,
        }
    }
}

/// Show what other policies would have done to the recorded calls
///
/// The status is 1 if a call that a person denied would now be allowed. Nothing runs and nothing is stored.
#[derive(clap::Args)]
pub struct Replay {
    /// The whole candidate set, as folders or files [default: the home's policies]
    #[arg(value_name = "DIR")]
    policies: Vec<PathBuf>,
    #[command(flatten)]
    record: Record,
}

impl Replay {
    pub fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let rehearsal = Rehearsal::new(super::load(home, &self.policies)?, home.config()?, Some(home));
        let rehearsal = super::with_answers(rehearsal, home);
        let mut changes = BTreeMap::<Change, (usize, Vec<Replayed>)>::new();
        let summary = rehearsal.replay(&self.record.history(home), |call| {
            output.data(&call);
            let (number, shown) = changes.entry(call.change).or_default();
            *number += 1;
            if shown.len() < MOST_SHOWN {
                shown.push(call);
            }
        })?;
        changes.iter().for_each(|(change, (number, shown))| show(*change, *number, shown, output));
        let is_ok = summary.is_safe();
        let mut fields = json!(summary);
        fields["ok"] = is_ok.into();
        output.result(&fields, || sum_up(&summary));
        if summary.calls == 0 {
            crate::output::note(
                "docket: no recorded call was found, so this shows nothing; check DOCKET_HOME and --since",
            );
        }
        Ok(Exit::done_if(is_ok))
    }
}

fn show(change: Change, number: usize, shown: &[Replayed], output: &mut Output) {
    let heading = match change {
        Change::DeniedNowAllowed => Paint(BAD, "Denied by a person, and now allowed"),
        Change::NewlyAllowed => Paint(GOOD, "Newly allowed"),
        Change::NewlyHeld => Paint(HELD, "Newly held"),
        Change::NewlyBlocked => Paint(HELD, "Newly blocked"),
        Change::Unjudged => Paint(STRONG, "Cannot be judged"),
    };
    output.text(format_args!("{heading}: {number}"));
    for Replayed { seq, rendered, reason, answer, .. } in shown {
        let denied = if change == Change::Unjudged && *answer == Some(Said::Denied) {
            "denied by a person; "
        } else {
            ""
        };
        output.text(format_args!(
            "{seq:>6}  {}\n        {}",
            plain(shorten(rendered, 120)),
            Paint(FAINT, format_args!("{denied}{}", shorten(reason, 160)))
        ));
    }
    if number > shown.len() {
        output.text(format_args!("        and {} more; --json lists them all", number - shown.len()));
    }
    output.text("");
}

fn sum_up(summary: &Summary) -> String {
    let Summary { calls, unchanged, newly_allowed, newly_held, newly_blocked, unjudged, .. } = *summary;
    let mut text = format!(
        "{}: {unchanged} unchanged, {newly_allowed} newly allowed, {newly_held} newly held, {newly_blocked} newly blocked, {unjudged} that cannot be judged.\n{} saved.",
        count(calls, "call", "calls"),
        count(summary.prompts_saved, "prompt", "prompts"),
    );
    for (number, what) in [
        (summary.denied_unjudged, "cannot be judged; check by eye"),
        (summary.denied_now_allowed, "would now be allowed, among the newly allowed"),
    ] {
        text.extend((number > 0).then(|| {
            format!(
                "\n{}",
                Paint(BAD, format_args!("{} that a person denied {what}.", count(number, "call", "calls")))
            )
        }));
    }
    text
}

/// Propose narrow allow rules from what people keep approving; it applies none
#[derive(clap::Args)]
pub struct Suggest {
    /// How many approvals a rule needs
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    min: u16,
    /// Also write the rules to this new file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    record: Record,
}

impl Suggest {
    pub fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let rehearsal = Rehearsal::new(home.load_policies()?, home.config()?, Some(home));
        let found =
            super::with_answers(rehearsal, home).suggest(&self.record.history(home), self.min.into())?;
        let policies: Vec<_> = found.rules.iter().map(|rule| &rule.policy).collect();
        let out = self.out.filter(|_| !policies.is_empty());
        if let Some(file) = &out {
            super::save_new(file, &policies)?;
        }
        found.rules.iter().for_each(|rule| output.result(rule, || describe(rule)));
        output.text(format_args!(
            "{}, from {} that would still be asked for.",
            count(policies.len(), "rule", "rules"),
            count(found.approvals, "approval", "approvals")
        ));
        if found.dropped > 0 {
            output
                .text(format_args!("Dropped, for covering a call that a person denied: {}.", found.dropped));
        }
        match out {
            Some(file) => output.text(format_args!(
                "Written to {}. They apply once it is in {}.",
                plain(file.display()),
                plain(home.policies().display())
            )),
            None if policies.is_empty() => {}
            None => output.text("Nothing was applied. --out FILE saves them."),
        }
        Ok(Exit::Done)
    }
}

fn describe(rule: &Suggestion) -> String {
    let later = match rule.saved_later {
        0 => "none of them in the later history, which therefore does not confirm it".to_owned(),
        later => format!("{later} of them in later history that it did not learn from"),
    };
    let saved = count(rule.prompts_saved, "prompt", "prompts");
    let mut lines = vec![
        Paint(STRONG, rule.policy["id"].as_str().unwrap_or_default()).to_string(),
        format!(
            "  Made from {}. It would have saved {saved}, {later}.",
            count(rule.learnt_from, "approval", "approvals")
        ),
    ];
    lines.extend(rule.examples.iter().map(|example| format!("    {}", Paint(FAINT, shorten(example, 160)))));
    lines.push(format!("  {}\n", plain(&rule.policy)));
    lines.join("\n")
}
