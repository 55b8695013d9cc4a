//! Runs a command of Codex's with its output screened on the way.
//!
//! Codex tells no hook of a command's output before it ends, or of what the model types into it, and some
//! versions do not tell its working folder. So the hook rewrites the line to run through here, inside Codex's
//! own sandbox, where docket's home can be read but not written.

use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use docket_runtime::policy::{Action, SHELL_TOOL};
use docket_runtime::{Caller, DescribedCall, Home, OutputScreen, Rehearsal, shell_word};
use serde_json::Value;

use super::event::Event;
use super::gate::Gate;
use super::reply::Decision;
use super::rules::Inquiry;
use super::tools::Call;
use super::{Host, Options, own_command};
use crate::failure::{Exit, Failure};
use crate::output::note;

/// How long a process that the command left behind may keep the output open.
const LINGER: Duration = Duration::from_millis(300);
/// More pieces than the pipe and the queue can hold when the command ends.
const PIECES_AFTER_THE_END: usize = 256;
/// As a shell says "found, but not run".
const NOT_RUN: Exit = Exit::Of(126);

#[derive(clap::Args)]
pub(super) struct Relay {
    /// From a hook that has gated this line already
    #[arg(long, hide = true, allow_hyphen_values = true, requires_all = ["judged_in", "shell"])]
    relay: Option<String>,
    #[arg(long, hide = true)]
    judged_in: Option<PathBuf>,
    #[arg(long, hide = true)]
    shell: Option<PathBuf>,
}

impl Gate {
    /// The answer that sends an allowed call through the relay, if it needs that.
    pub(super) fn relayed(&self, event: &Event, call: &Call) -> Result<Option<Value>, Failure> {
        let is_wanted = self.host == Host::Codex
            && call.tool == SHELL_TOOL
            && event.can_rewrite
            && self.options.sandbox != "off"
            && self.uses_own_home()
            && Inquiry::new(event, call).codex_is_indifferent();
        let Some(line) = call.arguments["command"].as_str().filter(|_| is_wanted) else { return Ok(None) };
        let workspace = std::path::absolute(self.options.workspace.as_ref().unwrap_or(&event.project))?;
        let folder = std::path::absolute(Path::new(".").join(&event.folder).join(&call.folder))?;
        let (workspace, folder) = (workspace.to_string_lossy(), folder.to_string_lossy());
        // The line comes early, since Codex shows the start of a command to the person.
        let words = ["hook", "codex", "--relay", line, "--role", &self.options.role];
        let places = ["--workspace", &workspace, "--judged-in", &folder];
        let mut input = event.input.clone();
        input["command"] =
            (own_command(&self.home, words.into_iter().chain(places))? + r#" --shell "$0""#).into();
        Ok(self.host.decision(Decision::Abstain, Some(input)))
    }
}

impl Relay {
    pub(super) fn is_asked_for(&self) -> bool {
        self.relay.is_some()
    }

    pub(super) fn run(self, home: &Home, options: &Options) -> Result<Exit, Failure> {
        self.check_and_run(home, options).map_err(|failure| Failure { exit: NOT_RUN, ..failure })
    }

    fn check_and_run(self, home: &Home, options: &Options) -> Result<Exit, Failure> {
        let (line, judged_in) = (self.relay.unwrap_or_default(), self.judged_in.unwrap_or_default());
        home.check_exists()?;
        let rehearsal = Rehearsal::new(home.load_policies()?, home.config()?, Some(home));
        let folder = std::env::current_dir()?;
        let workspace = options.workspace.as_ref().unwrap_or(&judged_in);
        let caller =
            Caller::new(Host::Codex.to_string()).role(&options.role).workspace(workspace).folder(&folder);
        if judged_in.canonicalize()? != folder {
            // The line was judged for another folder, so no grant covers it, and nobody can be asked from here.
            let verdict = rehearsal.call(&caller, DescribedCall::command(&line)).verdict;
            if verdict.action >= Action::RequireApproval {
                return Err(Failure::no(format!(
                    "REFUSED [gate_denied]: {}. This Codex does not tell docket a command's `workdir`; leave that \
                     out, and start the line with `cd {} && `",
                    verdict.reason.trim_end_matches('.'),
                    shell_word(&folder.to_string_lossy())
                )));
            }
        }
        if io::stdin().is_terminal() {
            note(
                "docket: this command gets no typed input, since that cannot be judged; put its input in the line",
            );
        }
        let screen = OutputScreen::new(&rehearsal, &caller, &line);
        let status = run_screened(&self.shell.unwrap_or_default(), &line, screen)?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(Exit::Of(code.and_then(|code| code.try_into().ok()).unwrap_or(1)))
    }
}

enum Progress {
    Output(Vec<u8>),
    Ended(io::Result<ExitStatus>),
}

fn run_screened(shell: &Path, line: &str, mut screen: OutputScreen) -> io::Result<ExitStatus> {
    let (mut reader, writer) = io::pipe()?;
    let mut child = Command::new(shell)
        .args(["-c", "--", line])
        .env_remove("DOCKET_HOME")
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    let (of_output, progress) = mpsc::sync_channel(16);
    let of_end = of_output.clone();
    std::thread::spawn(move || of_end.send(Progress::Ended(child.wait())).is_ok());
    std::thread::spawn(move || {
        let mut piece = vec![0; 64 << 10];
        while let Ok(length @ 1..) = reader.read(&mut piece)
            && of_output.send(Progress::Output(piece[..length].to_vec())).is_ok()
        {}
    });
    let show = |bytes: Vec<u8>| io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush());
    let status = loop {
        match progress.recv().map_err(io::Error::other)? {
            Progress::Output(piece) => show(screen.push(&piece))?,
            Progress::Ended(status) => break status?,
        }
    };
    for _ in 0..PIECES_AFTER_THE_END {
        let Ok(Progress::Output(piece)) = progress.recv_timeout(LINGER) else { break };
        show(screen.push(&piece))?;
    }
    show(screen.finish()).map(|()| status)
}
