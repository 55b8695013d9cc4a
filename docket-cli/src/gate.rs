//! `docket gate` and `docket outcome`, for a caller that runs the tool itself.

use std::path::PathBuf;

use docket_runtime::api::Failed;
use docket_runtime::api::wire::Decision;
use docket_runtime::{CallError, Caller, DescribedCall, Home, Refusal, ToolSpec};
use serde_json::json;

use crate::options::ServerOption;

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
        let backend = match self.server.open(home).and_then(|backend| backend.keeping_snapshots(home)) {
            Ok(backend) => backend,
            Err(error) => return Ok(refuse(&error.into(), output)),
        };
        let caller = self.approval.apply(self.caller.caller());
        let caller = self.idempotency_key.into_iter().fold(
            if self.accept_changes { caller.accepting_changes() } else { caller },
            Caller::idempotency_key,
        );
        let call = DescribedCall::new(
            ToolSpec::named(&self.tool, self.read_only),
            input::arguments(self.args, &backend.limits())?,
        );
        Ok(match unless_interrupted(backend.gate(&caller, call)).await? {
            Ok(clearance) => {
                clearance.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
                output.result(&Decision::from(clearance.clone()), || &clearance.call);
                Exit::Done
            }
            Err(Failed::Refused(refusal)) => refuse(&refusal, output),
            Err(failed) => return Err(failed.into()),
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
    /// The tool may or may not have done its work, as when a connection broke
    #[arg(long, conflicts_with_all = ["result", "result_file"])]
    unknown: bool,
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
        let backend = self.server.open(home)?.keeping_snapshots(home)?;
        let result = self
            .result_file
            .as_ref()
            .map(|path| read_result(path, backend.limits().argument_bytes))
            .transpose()?
            .or(self.result);
        let mut outcome = docket_runtime::Outcome::from(self.error.map_or(Ok(result.into()), Err));
        outcome.unknown = self.unknown;
        let screened = unless_interrupted(backend.report(None, &self.call, outcome)).await??;
        screened.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
        match screened.output {
            Err(CallError::Refused(refusal) | CallError::Withheld(refusal)) => {
                return Ok(refuse(&refusal, output));
            }
            Err(CallError::Failed(error)) => {
                output.data(&json!({"call": self.call, "status": "error", "error": error}))
            }
            Ok(result) => {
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

pub fn refuse(refusal: &Refusal, output: &mut Output) -> Exit {
    output.data(&Decision::from(refusal.clone()));
    note(refusal);
    Exit::of_refusal(refusal)
}
