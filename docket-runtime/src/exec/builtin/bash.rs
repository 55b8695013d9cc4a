//! Runs a shell line in the sandbox.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::output::Bounded;
use super::relay::Relay;
use crate::base::clock::format_duration;
use crate::base::platform;
use crate::exec::sandbox::{ProcessGroup, Sandbox};
use crate::exec::tool::{Context, Effect, Tool, ToolError, ToolSpec, on_own_thread};
use crate::rules::policy::SHELL_TOOL;
use crate::rules::redact::{bytes_as_text, text_as_bytes};
use crate::rules::shell::SandboxAccess;

const TIMED_OUT: i32 = 124;
const SIGNS_OF_THE_SANDBOX: &[&str] =
    &["denied", "not permitted", "Read-only", "resolve", "resolution", "nreachable", "onnect", "busy"];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    /// The bash line. Each call starts a new shell in the workspace.
    command: String,
    /// A time limit, if shorter than the usual one.
    timeout_seconds: Option<f64>,
    /// More than the sandbox gives. A person is asked.
    #[expect(dead_code, reason = "the checkpoint reads it, and tells the tool what was granted")]
    access: Option<SandboxAccess>,
    /// What the command is for, for whoever is asked.
    #[expect(dead_code, reason = "it is for the approver and the log")]
    description: Option<String>,
}

/// The result of the `bash` tool.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finished {
    /// The command's status; 124 if it ran out of time.
    pub exit_code: i32,
    /// Whether the time limit ended it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub timed_out: bool,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
    /// What docket has to add.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Whether the output has been passed on already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub streamed: bool,
}

impl Finished {
    /// One output as bytes. From [`bash_for_terminal`], those that are not text come back unchanged.
    pub fn bytes(&self, output: Output) -> Vec<u8> {
        text_as_bytes(if output == Output::Stdout { &self.stdout } else { &self.stderr })
    }
}

/// One of a command's two outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

pub(super) type Terminal = Arc<dyn Fn(Output, &[u8]) -> bool + Send + Sync>;

/// `bash`: runs a line in the sandbox, and returns a [`Finished`].
pub fn bash() -> Tool {
    tool(None)
}

/// `bash` for a command line: the command gets this process's standard input, and `show` gets its
/// masked output as it comes, unless a rule must see all of it first. `show` returns false once nobody reads.
pub fn bash_for_terminal(show: impl Fn(Output, &[u8]) -> bool + Send + Sync + 'static) -> Tool {
    tool(Some(Arc::new(show)))
}

fn tool(terminal: Option<Terminal>) -> Tool {
    let about = "Runs a bash line in a sandbox: it can write in the workspace and in /tmp, and has no network. What it starts ends with it.";
    let run = move |arguments, context| run(arguments, context, terminal.clone());
    // It keeps its own time, so that it can still return the output.
    Tool::builtin(ToolSpec::new(SHELL_TOOL, Effect::Writes).description(about), run).time_limit(Duration::MAX)
}

async fn run(arguments: Arguments, context: Context, terminal: Option<Terminal>) -> Result<Value, ToolError> {
    let context = Arc::new(context);
    let limits = context.limits;
    let asked = arguments
        .timeout_seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|limit| !limit.is_zero());
    let limit = asked.map_or(limits.command_timeout, |asked| asked.min(limits.command_timeout));
    let planning = context.clone();
    let mut sandbox = on_own_thread(move || {
        Ok(Sandbox::prepare(&planning).map_err(|error| format!("cannot prepare the sandbox: {error}"))?)
    })
    .await?;

    let mut command = std::process::Command::new("bash");
    command.args(["--noprofile", "--norc", "-c", "--"]);
    // The system limits one argument to 128 KiB, so a longer line is passed in pieces.
    match arguments.command.as_str() {
        short if short.len() < 100_000 => command.arg(short),
        long => command.args([r#"eval "set --;$1$2$3""#, "bash"]).args(
            long.as_bytes()
                .chunks(100_000)
                .map(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes),
        ),
    };
    command
        .stdin(if terminal.is_some() { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    sandbox.confine(&mut command)?;
    let started = tokio::process::Command::from(command).spawn();
    let mut child = started.map_err(|error| {
        format!(
            "cannot start bash in {}: {error}; `docket doctor` checks the sandbox",
            context.resolved.folder
        )
    })?;
    let group = child.id().map(ProcessGroup);

    let live = terminal.as_ref().filter(|_| context.policies.screens_results_by_line(&context.role));
    let room =
        if terminal.is_some() && live.is_none() { limits.argument_bytes } else { limits.output_bytes / 2 };
    let (mut stdout, mut stderr) = (Bounded::new(room), Bounded::new(room));
    let (out, err) = (child.stdout.take(), child.stderr.take());
    let (ended, has_ended) = tokio::sync::watch::channel(false);
    let waiting = async {
        let status = tokio::time::timeout(limit, child.wait()).await;
        drop(group);
        ended.send_replace(true);
        status
    };
    let relay = |output| Relay { context: &context, output, live, has_ended: has_ended.clone() };
    let (status, out_masks, err_masks) = tokio::join!(
        waiting,
        relay(Output::Stdout).copy(out, &mut stdout),
        relay(Output::Stderr).copy(err, &mut stderr)
    );

    // `docket exec` prints the bytes that it did not stream, so they must all survive.
    let is_exact = terminal.is_some() && live.is_none();
    let loses_bytes = terminal.is_none() && !(stdout.is_text && stderr.is_text);
    let as_text = |kept: Bounded| match kept.into_bytes() {
        bytes if is_exact => bytes_as_text(&bytes),
        bytes => String::from_utf8_lossy(&bytes).into_owned(),
    };
    let mut finished = Finished {
        exit_code: TIMED_OUT,
        timed_out: status.is_err(),
        stdout: as_text(stdout),
        stderr: as_text(stderr),
        notes: Vec::new(),
        streamed: live.is_some(),
    };
    match status {
        Ok(status) => finished.exit_code = platform::exit_code(status?),
        Err(_) => finished.notes.push(format!(
            "the command timed out after {}, and all that it started was ended",
            format_duration(limit)
        )),
    }
    let _ = child.wait().await;
    if loses_bytes {
        finished.notes.push("the output is not text, so some of its bytes were replaced".into());
    }
    let masks = out_masks + err_masks;
    if masks > 0 {
        let places = if masks == 1 { "1 place".to_owned() } else { format!("{masks} places") };
        finished.notes.push(format!(
            "the output was masked in {places}, so it differs from what the command wrote; for an exact copy, have the command itself write the file"
        ));
    }
    finished.notes.extend(sandbox.sweep().iter().map(|path| {
        format!("the command made {}, which is protected, so that was moved aside", path.display())
    }));
    let runs_code = context
        .resolved
        .effects
        .commands
        .iter()
        .any(|command| command.runs_code || !command.needs.is_empty());
    // Code may swallow the error, so it is told even if all seems well.
    let may_have_tried = finished.exit_code != 0
        || runs_code
        || context
            .resolved
            .effects
            .commands
            .iter()
            .any(|command| command.unknown.is_some() || (command.needs_rule && !command.described))
        || ["Read-only", "busy"]
            .iter()
            .any(|sign| finished.stderr.contains(sign) || finished.stdout.contains(sign));
    if may_have_tried {
        finished.notes.extend(note_on_large_files(&sandbox.too_large, terminal.is_some()));
    }
    if sandbox.is_on()
        && finished.exit_code != 0
        && (runs_code || SIGNS_OF_THE_SANDBOX.iter().any(|sign| finished.stderr.contains(sign)))
    {
        finished.notes.push(how_to_ask(&context.access, terminal.is_some()));
    }
    Ok(serde_json::to_value(finished)?)
}

fn note_on_large_files(files: &[std::path::PathBuf], on_command_line: bool) -> Option<String> {
    let which = match files {
        [] => return None,
        [only] => format!("{} is too large for a snapshot, so it was", only.display()),
        [first, rest @ ..] => {
            format!("{} and {} more are too large for a snapshot, so they were", first.display(), rest.len())
        }
    };
    let how = if on_command_line { "`docket exec --write PATH`" } else { r#""access": {"write": [PATH]}"# };
    Some(format!("{which} read-only here. To change such a file, ask with {how}"))
}

fn how_to_ask(access: &SandboxAccess, on_command_line: bool) -> String {
    let how = match on_command_line {
        true => {
            "run it again with `docket exec --network`, `--sockets`, `--read PATH`, `--write PATH` or `--env NAME`"
        }
        false => {
            r#"call again with "access": {"network": true}, or "sockets": true, "read": [PATH], "write": [PATH] or "env": [NAME]"#
        }
    };
    let network = if access.network { "" } else { "no network, " };
    format!(
        "this ran in a sandbox with {network}no secrets, and no writing outside the workspace. If that is why it failed, {how}, and a person is asked for approval"
    )
}
