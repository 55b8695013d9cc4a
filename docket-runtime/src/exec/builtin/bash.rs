//! Runs a shell line in the sandbox.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::foreground::InForeground;
use super::output::Bounded;
use super::relay::Relay;
use super::shell_state::LastFolder;
use crate::base::clock::format_duration;
use crate::base::platform;
use crate::exec::sandbox::{ProcessGroup, Sandbox};
use crate::exec::tool::{Context, Effect, Tool, ToolError, ToolSpec, on_own_thread};
use crate::rules::policy::SHELL_TOOL;
use crate::rules::redact::{bytes_as_text, text_as_bytes};
use crate::rules::shell::SandboxAccess;

const TIMED_OUT: i32 = 124;
const NOT_FOUND: i32 = 127;
/// The system limits one argument to 128 KiB.
const LONGEST_ARGUMENT: usize = 100_000;
/// How often a command that goes on running, such as a server, is told what the sandbox has kept from it.
const NOTES_EVERY: Duration = Duration::from_secs(5);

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
    /// The folder that the line ended in, if its host's shell must follow it there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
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
    let about = "Runs a bash line in a sandbox: it can write in the workspace and make files in /tmp, and has no network. What it leaves running in the background answers later calls.";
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
    let longest = if context.is_hosted { Duration::MAX } else { limits.command_timeout };
    let limit = asked.map_or(longest, |asked| asked.min(longest));
    let (planning, has_terminal) = (context.clone(), terminal.is_some());
    let prepare = move || {
        let mut sandbox = Sandbox::prepare(&planning)?;
        let temporary = sandbox.temporary_folder().map_or_else(std::env::temp_dir, Into::into);
        let last_folder = planning.keeps_folder.then(|| LastFolder::new(&temporary)).flatten();
        let line = last_folder.as_ref().map(|file| file.after(&arguments.command));
        let mut command = shell_for(&line.unwrap_or(arguments.command), has_terminal);
        sandbox.confine(&mut command).map(|()| (sandbox, command, last_folder))
    };
    let (mut sandbox, command, last_folder) =
        on_own_thread(move || Ok(prepare().map_err(|error| format!("cannot prepare the sandbox: {error}"))?))
            .await?;
    let started = tokio::process::Command::from(command).spawn();
    let mut child = started.map_err(|error| {
        format!(
            "cannot start bash in {}: {error}; `docket doctor` checks the sandbox",
            context.resolved.folder
        )
    })?;
    let group = child.id().map(ProcessGroup);
    let in_foreground = child.id().filter(|_| terminal.is_some()).map(InForeground::begin);

    let live = terminal.as_ref().filter(|_| context.policies.screens_results_by_line(&context.role));
    let room =
        if terminal.is_some() && live.is_none() { limits.argument_bytes } else { limits.output_bytes / 2 };
    let (mut stdout, mut stderr) = (Bounded::new(room), Bounded::new(room));
    let (mut out, mut err) = (child.stdout.take(), child.stderr.take());
    let (ended, has_ended) = tokio::sync::watch::channel(false);
    let waiting = async {
        let telling = async {
            while let Some(show) = live {
                tokio::time::sleep(NOTES_EVERY).await;
                for note in sandbox.notes_so_far() {
                    show(Output::Stderr, context.masked(SHELL_TOOL, &format!("docket: {note}\n")).as_bytes());
                }
            }
            std::future::pending().await
        };
        let status = tokio::select! { status = tokio::time::timeout(limit, child.wait()) => status, never = telling => never };
        drop((in_foreground, group));
        let has_timed_out = status.is_err();
        let finished = on_own_thread(move || Ok((sandbox.finish(has_timed_out), sandbox))).await;
        ended.send_replace(true);
        (status, finished)
    };
    let relay = |output| Relay { context: &context, output, live, has_ended: has_ended.clone() };
    let ((status, sandbox), out_masks, err_masks) = tokio::join!(
        waiting,
        relay(Output::Stdout).copy(out.as_mut(), &mut stdout),
        relay(Output::Stderr).copy(err.as_mut(), &mut stderr)
    );
    let ((has_background, last_note), sandbox) = sandbox?;
    if has_background {
        let pipes = [out.map(|pipe| pipe.into_owned_fd()), err.map(|pipe| pipe.into_owned_fd())];
        pipes.into_iter().flatten().flatten().for_each(discard_later_output);
    }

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
        folder: None,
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
    finished.notes.extend(last_note.map(Into::into));
    if context.is_hosted && finished.exit_code == NOT_FOUND {
        finished
            .notes
            .push("the sandbox has only programs, and none of your shell's aliases and functions".into());
    }
    on_own_thread(move || {
        finished.folder = last_folder.and_then(|file| file.read());
        finished.notes.extend(sandbox.notes(finished.exit_code != 0, [&finished.stdout, &finished.stderr]));
        drop(sandbox);
        Ok(serde_json::to_value(finished)?)
    })
    .await
}

fn shell_for(line: &str, has_terminal: bool) -> std::process::Command {
    let mut command = std::process::Command::new("bash");
    command.args(["--noprofile", "--norc", "-c", "--"]);
    if line.len() < LONGEST_ARGUMENT {
        command.arg(line);
    } else {
        let pieces = line.as_bytes().chunks(LONGEST_ARGUMENT);
        let joined: String = (1..=pieces.len()).map(|number| format!("${{{number}}}")).collect();
        command.args([&format!(r#"eval "set --;{joined}""#), "bash"]).args(pieces.map(OsStr::from_bytes));
    }
    let input = if has_terminal { Stdio::inherit() } else { Stdio::null() };
    command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// A background process would be killed by its next write if nobody read its output.
fn discard_later_output(pipe: std::os::fd::OwnedFd) {
    let _ = std::thread::Builder::new()
        .spawn(move || std::io::copy(&mut std::fs::File::from(pipe), &mut std::io::sink()));
}
