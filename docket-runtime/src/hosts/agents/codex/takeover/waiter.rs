//! Waits outside Codex's sandbox for one stand-in, and runs its command.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::channel::{AnswerPipe, Listener, outputs_of};
use super::launch::{self, Process};
use crate::base::handoff::write_new;
use crate::base::home::Home;
use crate::base::platform::{exit_code, kill_group};
use crate::exec::ceiling::Ceiling;
use crate::hosts::agents::codex::permissions::Permissions;
use crate::hosts::agents::codex::transcript::Transcript;

/// What a waiter tells the hook once a stand-in can call it.
pub(super) const READY: &str = "ready";
/// Codex may ask the person first. A permit lasts no longer by default.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// How long `docket exec` gets to end its command and log that.
const TIME_TO_END: Duration = Duration::from_secs(30);

/// What the hook leaves with a waiter.
#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub ticket: String,
    pub session: String,
    /// The shell line that runs `docket exec` with the call's permit.
    pub exec_line: String,
    /// The id of Codex's process.
    pub codex: u32,
    pub transcript: Transcript,
    /// What Codex gives a command that has no escalation.
    pub expected: Permissions,
}

pub(super) fn run(home: &Home) -> io::Result<()> {
    let prepared = prepare(home);
    let told = prepared.as_ref().map_or_else(ToString::to_string, |_| READY.into());
    io::stdout().write_all(told.as_bytes()).and_then(|()| io::stdout().flush())?;
    // The hook reads to the end of the output.
    nix::unistd::dup2_stdout(std::fs::OpenOptions::new().write(true).open("/dev/null")?)?;
    let (mut job, listener) = prepared?;
    let Some((caller, permissions, pipe)) = job.wait_for_stand_in(home, &listener) else { return Ok(()) };
    listener.stop_taking_calls();
    let status =
        job.start(caller, permissions, &listener).and_then(|child| see_through(child, caller, &listener));
    pipe.send(&status.map_err(|error| format!("cannot run it in docket's sandbox: {error}")));
    Ok(())
}

fn prepare(home: &Home) -> io::Result<(Job, Listener)> {
    // Codex may end the hook's whole process group.
    nix::unistd::setsid()?;
    let job: Job = serde_json::from_reader(io::stdin().lock())?;
    let listener = Listener::new(home, &job.ticket)?;
    Ok((job, listener))
}

impl Job {
    /// `None` once it is clear that Codex will not launch one.
    fn wait_for_stand_in(
        &mut self,
        home: &Home,
        listener: &Listener,
    ) -> Option<(u32, Permissions, AnswerPipe)> {
        let (started, mut is_answered) = (Instant::now(), false);
        while started.elapsed() < LONGEST_WAIT && Process::with_id(self.codex).is_alive() {
            listener.wait_for_knock(BETWEEN_LOOKS);
            if let Some(caller) = listener.caller() {
                match (launch::permissions(caller, self.codex, &self.ticket), AnswerPipe::of(caller)) {
                    (Ok(permissions), Ok(pipe)) => return Some((caller, permissions, pipe)),
                    (Err(why), Ok(pipe)) => pipe.send(&Err(self.give_up(home, caller, why))),
                    // Only the waiter's end can tell this stand-in that no answer will come.
                    (Ok(_), Err(_)) => {
                        self.give_up(home, caller, "it cannot open its pipes");
                        break;
                    }
                    (Err(_), Err(_)) => {}
                }
            }
            // Codex answers the model early if a command is slow, so the stand-in's shell may still be starting.
            is_answered = is_answered || self.transcript.shows_answer();
            if is_answered && !Process::all().any(|process| process.has_in_command_line(&self.ticket)) {
                break;
            }
        }
        None
    }

    /// The call was judged as one that runs in docket's sandbox, so it must not run elsewhere. Later calls can.
    fn give_up(&self, home: &Home, caller: u32, why: &str) -> String {
        let refusal =
            format!("REFUSED [gate_failed]: docket's sandbox cannot take this command, since {why}");
        let is_marked = Process::with_id(caller).has_in_command_line(&self.ticket)
            && write_new(&super::given_up_mark(home, &self.session), why)
                .err()
                .is_none_or(|error| error.kind() == io::ErrorKind::AlreadyExists);
        match is_marked {
            true => format!(
                "{refusal}. Send it again; from now on this session's commands stay in Codex's sandbox"
            ),
            false => refusal,
        }
    }

    fn start(&self, caller: u32, permissions: Permissions, listener: &Listener) -> io::Result<Child> {
        let (stand_in, [stdout, mut stderr]) = (Process::with_id(caller), outputs_of(caller)?);
        let ceiling = Ceiling {
            is_escalated: permissions.exceed(&self.expected),
            environment: variables(stand_in.environment()?, &mut stderr)?,
            ..permissions.ceiling()
        };
        let folder = stand_in.folder()?;
        // Otherwise its id may have passed to another process while these were read.
        if listener.caller() != Some(caller) {
            return Err(io::Error::other("Codex has ended it"));
        }
        // This runs outside every sandbox, so it has the hook's environment. The stand-in's is only for the command.
        Command::new("/bin/sh")
            .args(["-c", &self.exec_line])
            .env(Ceiling::VARIABLE, serde_json::to_string(&ceiling)?)
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(stdout)
            .stderr(stderr)
            .process_group(0)
            .spawn()
    }
}

fn variables(environment: Vec<Vec<u8>>, notes: &mut dyn Write) -> io::Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    for variable in environment {
        let text = String::from_utf8_lossy(&variable);
        match text.split_once('=') {
            // The stand-in's line has set this for docket.
            Some(("DOCKET_HOME", _)) | None => {}
            Some((name, value)) if text.as_bytes() == variable => {
                _ = variables.insert(name.into(), value.into())
            }
            Some((name, _)) => {
                writeln!(notes, "docket: the variable {name:?} is left out, since it is not UTF-8")?
            }
        }
    }
    Ok(variables)
}

/// Returns the status of `docket exec`, and ends it if the stand-in ends first.
fn see_through(mut child: Child, caller: u32, listener: &Listener) -> io::Result<u8> {
    let (group, (ended, status)) = (child.id(), mpsc::channel());
    std::thread::spawn(move || ended.send(child.wait()).is_ok());
    while listener.caller() == Some(caller) {
        match status.recv_timeout(BETWEEN_LOOKS) {
            Ok(status) => return Ok(exit_code(status?).try_into().unwrap_or(1)),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    let _ = killpg(Pid::from_raw(group.cast_signed()), Signal::SIGTERM);
    if status.recv_timeout(TIME_TO_END).is_err() {
        kill_group(group);
    }
    Err(io::Error::other("Codex has ended it"))
}
