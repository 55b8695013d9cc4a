//! `docket gate` and `docket outcome`, for a caller that runs the tool itself.

use std::path::PathBuf;

use docket_runtime::{CallError, Home, Refusal, Runtime, ToolSpec, Unreported};
use serde_json::{Value, json};

use crate::failure::{Exit, Failure};
use crate::input::{self, ApprovalOptions, CallerOptions, unless_interrupted};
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
    #[command(flatten)]
    approval: ApprovalOptions,
    #[command(flatten)]
    caller: CallerOptions,
}

impl Gate {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let runtime = match input::runtime(home) {
            Ok(runtime) => runtime,
            Err(error) => return Ok(refuse(&error.into(), output)),
        };
        let caller = self.approval.apply(self.caller.caller());
        let arguments = input::arguments(self.args, &runtime.config().limits)?;
        let tool = ToolSpec::named(&self.tool, self.read_only);
        Ok(match unless_interrupted(runtime.gate(&caller, &tool, arguments)).await? {
            Ok(clearance) => {
                clearance.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
                output
                    .result(&Answer { allowed: true, message: None, fields: &clearance }, || &clearance.call);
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
}

impl Outcome {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let runtime = input::runtime(home)?;
        let result =
            self.result_file.as_ref().map(|path| read_result(path, &runtime)).transpose()?.or(self.result);
        let reported =
            unless_interrupted(runtime.report(&self.call, self.error.map_or(Ok(result.into()), Err))).await?;
        let screened = reported.map_err(|unreported| match unreported {
            Unreported::Failed(error) => error.into(),
            other => Failure::no(other),
        })?;
        screened.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
        match &screened.output {
            Err(CallError::Refused(refusal) | CallError::Withheld(refusal)) => {
                return Ok(refuse(refusal, output));
            }
            Err(CallError::Failed(error)) => {
                output.data(&json!({"call": screened.call, "status": "error", "error": error}))
            }
            Ok(result) => output.data(&json!({"call": screened.call, "status": "ok", "result": result})),
        }
        if let Ok(Value::String(result)) = &screened.output {
            output.text(result.strip_suffix('\n').unwrap_or(result));
        }
        Ok(Exit::Done)
    }
}

fn read_result(path: &std::path::Path, runtime: &Runtime) -> Result<String, Failure> {
    let most = runtime.config().limits.argument_bytes;
    let result = input::read_text(path, most)?;
    if result.len() > most {
        return Err(Failure::trouble(format_args!(
            "the result is over the limit of {most} bytes (`argument_bytes`); report a part of it"
        )));
    }
    Ok(result)
}

#[derive(serde::Serialize)]
struct Answer<T> {
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(flatten)]
    fields: T,
}

pub fn refuse(refusal: &Refusal, output: &mut Output) -> Exit {
    output.data(&Answer { allowed: false, message: Some(refusal.to_string()), fields: refusal });
    note(refusal);
    Exit::of_refusal(refusal)
}
