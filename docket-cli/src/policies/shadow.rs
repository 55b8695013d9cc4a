//! `docket policies shadow`.

use docket_runtime::Home;
use docket_runtime::review::ShadowSummary;

use super::review::Record;
use crate::failure::{Exit, Failure};
use crate::output::{self, BAD, FAINT, Output, Paint, STRONG, count, plain, shorten};

/// Show what the rules with "shadow": true would have done to the recorded calls and texts
#[derive(clap::Args)]
pub struct Shadow {
    #[command(flatten)]
    record: Record,
}

impl Shadow {
    pub fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let rules = self.record.history(home).shadows(&home.load_policies()?)?;
        rules.iter().for_each(|rule| output.result(rule, || describe(rule)));
        if rules.is_empty() {
            output.text("No rule is in shadow, and the log tells of none. Add \"shadow\": true to a rule to try it out.");
        }
        Ok(Exit::Done)
    }
}

fn describe(rule: &ShadowSummary) -> String {
    let since = if rule.is_in_shadow { "" } else { ", no longer in shadow" };
    let mut lines = vec![format!(
        "{} ({}{since}) applied {}.",
        Paint(STRONG, &rule.id),
        output::action(rule.action),
        count(rule.applied, "time", "times")
    )];
    let changes =
        [(rule.would_block, "blocked"), (rule.would_hold, "held"), (rule.would_allow, "let through unasked")];
    let changes: Vec<_> = changes
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, what)| format!("{what} {number}"))
        .collect();
    match changes.is_empty() {
        true => lines.push("  It would have changed no verdict.".into()),
        false => lines.push(format!("  It would have {}.", changes.join(" and "))),
    }
    for (number, what) in [(rule.overrules_approvals, "approved"), (rule.overrules_denials, "denied")] {
        let warning = format!("A person {what} {number} of those.");
        lines.extend((number > 0).then(|| format!("  {}", Paint(BAD, warning))));
    }
    for example in &rule.examples {
        let (what, why) =
            (plain(shorten(&example.rendered, 120)), Paint(FAINT, shorten(&example.reason, 160)));
        lines.push(format!("{:>6}  {what}\n        {why}", example.seq));
    }
    lines.join("\n")
}
