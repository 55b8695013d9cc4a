//! `docket gate` and `docket outcome`, for a caller that runs the tool itself.

use std::path::PathBuf;

use docket_runtime::{Caller, Home, Refusal, Sample, ToolSpec};
use serde_json::json;

use crate::desk::ServerOption;

use crate::failure::{Exit, Failure};
use crate::input;
use crate::interrupt::unless_interrupted;
use crate::options::{ApprovalOptions, CallerOptions};
use crate::output::{Output, note};

/// Decide on a call, wait for approval if it needs one, and record it; status 0 means go ahead
///
/// On a yes it prints the call's id, for `docket outcome`. Run the tool once, with exactly these arguments.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  call=$(docket gate --tool deploy --args '{\"service\": \"api\"}') && ./deploy api && docket outcome \"$call\"")]
pub struct Gate {
    /// The tool's name
    #[arg(long, value_name = "NAME")]
    tool: String,
    /// A JSON object, @FILE, or - for standard input
    #[arg(long, value_name = "JSON", default_value = "{}", allow_hyphen_values = true)]
    args: String,
    /// The tool only reads, so it needs no rule to allow it
    #[arg(long)]
    read_only: bool,
    /// Promise to apply the "changes" in the JSON answer, if an approver makes any
    #[arg(long)]
    accept_changes: bool,
    /// Makes this safe to repeat: the same key gives the same request, then the same answer
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    server: ServerOption,
    #[command(flatten)]
    approval: ApprovalOptions,
    #[command(flatten)]
    caller: CallerOptions,
}

impl Gate {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        if self.accept_changes && !output.json {
            return Err(Failure::trouble(
                "--accept-changes needs --json, since only that prints the changes",
            ));
        }
        let desk = match self.server.open(home) {
            Ok(desk) => desk,
            Err(error) => return Ok(refuse(&error.into(), output)),
        };
        let caller = self.approval.apply(self.caller.caller());
        let caller = self.idempotency_key.into_iter().fold(
            if self.accept_changes { caller.accepting_changes() } else { caller },
            Caller::idempotency_key,
        );
        let call = Sample::new(
            ToolSpec::named(&self.tool, self.read_only),
            input::arguments(self.args, &desk.limits())?,
        );
        Ok(match unless_interrupted(desk.gate(&caller, call)).await?? {
            Ok(clearance) => {
                clearance.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
                output.result(&Answer::yes(&clearance), || &clearance.call);
                Exit::Done
            }
            Err(refusal) => refuse(&refusal, output),
        })
    }
}

/// Record how a gated call ended
///
/// With --result, the result passes the post_tool_call rules, and what the model may read is printed.
#[derive(clap::Args)]
pub struct Outcome {
    /// The id that `docket gate` printed
    call: String,
    /// The tool failed, with this message
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["result", "result_file"], allow_hyphen_values = true)]
    error: Option<String>,
    /// The tool's result
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    result: Option<String>,
    /// The tool's result, from a file; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "result")]
    result_file: Option<PathBuf>,
    #[command(flatten)]
    server: ServerOption,
}

impl Outcome {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let desk = self.server.open(home)?;
        let result = self
            .result_file
            .as_ref()
            .map(|path| read_result(path, desk.limits().argument_bytes))
            .transpose()?
            .or(self.result);
        match unless_interrupted(desk.report(&self.call, self.error.map_or(Ok(result.into()), Err))).await?? {
            Err(refusal) => return Ok(refuse(&refusal, output)),
            Ok(Err(error)) => output.data(&json!({"call": self.call, "status": "error", "error": error})),
            Ok(Ok(result)) => {
                output.data(&json!({"call": self.call, "status": "ok", "result": result}));
                result
                    .as_str()
                    .into_iter()
                    .for_each(|text| output.text(text.strip_suffix('\n').unwrap_or(text)));
            }
        }
        Ok(Exit::Done)
    }
}

fn read_result(path: &std::path::Path, most: usize) -> Result<String, Failure> {
    let result = input::read_text(path, most)?;
    if result.len() > most {
        return Err(Failure::trouble(format_args!(
            "the result is over the limit of {most} bytes (`argument_bytes`); report a part of it"
        )));
    }
    Ok(result)
}

#[derive(serde::Serialize)]
pub struct Answer<T> {
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(flatten)]
    fields: T,
}

impl<T> Answer<T> {
    pub fn yes(clearance: T) -> Self {
        Self { allowed: true, message: None, fields: clearance }
    }

    pub fn no(refusal: T) -> Self
    where
        T: ToString,
    {
        let message = refusal.to_string();
        Self::no_because(refusal, message)
    }

    pub fn no_because(refusal: T, message: String) -> Self {
        Self { allowed: false, message: Some(message), fields: refusal }
    }
}

pub fn refuse(refusal: &Refusal, output: &mut Output) -> Exit {
    output.data(&Answer::no(refusal));
    note(refusal);
    Exit::of_refusal(refusal)
}
