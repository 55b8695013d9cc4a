//! Runs a command that stays in Codex's sandbox, since docket's cannot take it over, and screens its output on the way.
//!
//! Codex tells no hook of a command's output before it ends, or of what the model types into it, and some
//! versions do not tell its working folder. So the hook rewrites the line to run through here, inside Codex's
//! own sandbox, where docket's home can be read but not written.

use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::Value;

use super::rules;
use crate::base::home::Home;
use crate::checkpoint::{Caller, Rehearsal};
use crate::exec::tool::DescribedCall;
use crate::hosts::hook::event::Event;
use crate::hosts::hook::reply::Permission;
use crate::hosts::host_rules::HostCall;
use crate::hosts::tools::TranslatedCall;
use crate::hosts::unconfined::OutputScreen;
use crate::hosts::{Fault, HookOptions, Host, HostHook, SandboxUse};
use crate::rules::policy::Action;
use crate::rules::render::shell_word;

/// How long a process that the command left behind may keep the output open.
const LINGER: Duration = Duration::from_millis(300);
/// More pieces than the pipe and the queue can hold when the command ends.
const PIECES_AFTER_THE_END: usize = 256;

/// A command of Codex's that its hook has gated already, and has rewritten to run as `docket hook codex --relay`.
#[derive(Debug)]
pub struct RelayedCommand {
    /// The shell line.
    pub line: String,
    /// The folder that the hook took it to run in.
    pub judged_in: PathBuf,
    /// The shell that Codex chose for it.
    pub shell: PathBuf,
}

impl HostHook {
    /// The reply that sends an allowed call through the relay, if it needs that.
    pub(crate) fn relayed(&self, event: &Event, call: &TranslatedCall) -> Result<Option<Value>, Fault> {
        let is_wanted = self.host == Host::Codex
            && event.can_rewrite
            && self.options.sandbox != SandboxUse::Off
            && self.uses_own_home();
        let Some(line) = call.line().filter(|_| is_wanted) else { return Ok(None) };
        let host_call = HostCall::new(Host::Codex, event, call);
        // Codex's own rules would not recognise the rewritten line, so a line that they are about is left alone.
        if !host_call.process().is_ok_and(|process| rules::is_indifferent(&host_call, &process)) {
            return Ok(None);
        }
        let workspace = std::path::absolute(self.workspace(event))?;
        let folder = std::path::absolute(Path::new(".").join(&event.folder).join(&call.folder))?;
        let (workspace, folder) = (workspace.to_string_lossy(), folder.to_string_lossy());
        // The line comes early, since Codex shows the start of a command to the person.
        let words = ["hook", "codex", "--relay", line, "--role", &self.options.role];
        let places = ["--workspace", &workspace, "--judged-in", &folder];
        let mut input = event.input.clone();
        input["command"] = (self.options.docket_line(&self.home, words.into_iter().chain(places))
            + r#" --shell "$0""#)
            .into();
        Ok(self.host.reply_before(Permission::Abstain, Some(input)))
    }
}

impl RelayedCommand {
    /// Runs it in the current folder with no input, writes its screened output, and returns its exit status.
    pub fn run(
        self,
        home: &Home,
        options: &HookOptions,
        output: &mut dyn Write,
    ) -> Result<u8, Box<dyn std::error::Error + Send + Sync>> {
        let (Self { line, judged_in, shell }, home) = (self, &home.clone().existing());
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
                return Err(format!(
                    "REFUSED [gate_denied]: {}. This Codex does not tell docket a command's `workdir`; leave that \
                     out, and start the line with `cd {} && `",
                    verdict.reason.trim_end_matches('.'),
                    shell_word(&folder.to_string_lossy())
                ).into());
            }
        }
        let screen = OutputScreen::new(&rehearsal, &caller, &line);
        let status = run_screened(&shell, &line, screen, output)?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(1))
    }
}

enum Progress {
    Output(Vec<u8>),
    Ended(io::Result<ExitStatus>),
}

fn run_screened(
    shell: &Path,
    line: &str,
    mut screen: OutputScreen,
    output: &mut dyn Write,
) -> io::Result<ExitStatus> {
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
    let mut show = |bytes: Vec<u8>| output.write_all(&bytes).and_then(|()| output.flush());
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
