//! `docket diff`: what a run changed.

use anstyle::Style;
use docket_runtime::{Home, Selection};

use crate::failure::{Exit, Failure};
use crate::output::{BAD, FAINT, GOOD, HELD, Output, Paint, note};
use crate::runs::RunOptions;

/// Show what a run or one call changed, as a unified diff with secrets masked
#[derive(clap::Args)]
pub struct Diff {
    /// The start of a run's name or a call's id [default: the latest run in this workspace]
    #[arg(value_name = "RUN|CALL")]
    name: Option<String>,
    #[command(flatten)]
    options: RunOptions,
}

impl Diff {
    pub fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let runtime = crate::input::runtime(home)?;
        let diff = runtime.diff(&Selection::find(&runtime, &self.options.wanted(self.name)?, Vec::new())?)?;
        for file in &diff.files {
            output.data(file);
            let doubt = file.uncertain.then_some("uncertain: someone else may have made this change");
            for remark in file.notes.iter().map(String::as_str).chain(doubt) {
                output.text(Paint(HELD, format_args!("# {}: {remark}", file.path)));
            }
            for line in file.diff.split_terminator('\n') {
                output.text(painted(line));
            }
        }
        output.flush();
        for remark in &diff.not_shown {
            note(format_args!("Not shown: {remark}."));
        }
        if diff.files.is_empty() && diff.not_shown.is_empty() {
            note("It changed nothing in its workspace.");
        }
        Ok(Exit::Done)
    }
}

/// Tabs stay, since they indent code. Every other control character is escaped.
fn painted(line: &str) -> String {
    let style = match line.chars().next() {
        Some('+') => GOOD,
        Some('-') => BAD,
        Some('@') => FAINT,
        _ => Style::new(),
    };
    line.split('\t').map(|part| Paint(style, part).to_string()).collect::<Vec<_>>().join("\t")
}
