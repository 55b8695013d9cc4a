//! Runs Codex's commands in docket's sandbox, which cannot start inside Codex's.
//!
//! 1. The hook, which Codex does not confine, starts a *waiter* with the `docket exec` line. It rewrites the command
//!    to a *stand-in*, which carries a random *ticket*.
//! 2. Codex applies its prompts, and launches the stand-in in its sandbox. The stand-in calls the waiter (`channel`).
//! 3. The waiter checks that Codex launched it, and reads the permissions that Codex gave it (`launch`).
//! 4. The waiter runs the line with those as its ceiling, writing to the stand-in's outputs, and sends back the status.

mod channel;
mod launch;
mod waiter;

use std::io::{self, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::permissions::Permissions;
use super::rules;
use super::transcript::Transcript;
use crate::api::Backend;
use crate::base::handoff::remove_older;
use crate::base::home::Home;
use crate::base::keys::{hashed, random_secret};
use crate::base::platform::real_path;
use crate::exec::sandbox::Support;
use crate::hosts::hook::event::Event;
use crate::hosts::host_rules::HostCall;
use crate::hosts::tools::TranslatedCall;
use crate::hosts::{Fault, Host, HostHook, SandboxUse};
use crate::rules::shell::{AccessRequest, SandboxAccess};
use waiter::Job;

/// The stand-in holds the whole line, for Codex to show. Codex quotes it again, and passes it as one argument.
const LONGEST_LINE: usize = 80_000;
const QUOTED_MARK_BYTES: usize = 20;
/// For what a killed waiter has left, and for a session's mark.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

/// A command of Codex's that docket's sandbox will take over.
pub(in crate::hosts) struct Takeover {
    line: String,
    codex: u32,
    transcript: Transcript,
    /// The transcript only foretells the permissions. The waiter reads the real ones.
    expected: Permissions,
}

impl Takeover {
    /// Spares a person the request for access that Codex's settings would keep from the command anyway.
    pub(in crate::hosts) fn objection(&self, access: &SandboxAccess) -> Option<String> {
        let ceiling = self.expected.ceiling();
        let mut left = access.clone();
        ceiling.limit(&mut left);
        let may_write = |path: &String| {
            let in_home =
                path.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
            ceiling.allows_write(real_path(in_home.unwrap_or(path.into())).as_ref())
        };
        if left == *access && access.write.iter().all(may_write) {
            return None;
        }
        let asked = self.transcript.arguments()?["sandbox_permissions"].take();
        (asked.is_null() || asked == "use_default").then_some(ceiling.way_to_ask)
    }
}

impl HostHook {
    /// `None` if the call is not a command of Codex's, or must stay with Codex's sandbox.
    pub(in crate::hosts) fn takeover(
        &self,
        backend: &Backend,
        event: &Event,
        call: &TranslatedCall,
    ) -> Option<Takeover> {
        let Backend::Local(checkpoint) = backend else { return None };
        let is_wanted =
            self.host == Host::Codex && event.can_rewrite && self.options.sandbox != SandboxUse::Off;
        let fits = |line: &&str| line.len() + line.matches('\'').count() * QUOTED_MARK_BYTES < LONGEST_LINE;
        let line = call.line().filter(|_| is_wanted).filter(fits)?;
        let transcript = Transcript::of(event)?;
        let expected = Permissions::of_profile(&transcript.settings()?["permission_profile"])?;
        let host_call = HostCall::new(Host::Codex, event, call);
        let process = host_call.process().ok()?;
        // That program is Codex itself, in a folder that docket's sandbox hides.
        let applies_patch = host_call.commands().iter().any(|command| command.name() == "apply_patch");
        // The hook tries Codex's rules on the inner line of a request for access, but not this check.
        let forces_removal = AccessRequest::of(line).is_some_and(|request| {
            rules::forces_removal(&HostCall::new(Host::Codex, event, &TranslatedCall::command(&request.line)))
        });
        let settings = &checkpoint.config().sandbox;
        let can_take_over = rules::is_indifferent(&host_call, &process)
            && !applies_patch
            && !forces_removal
            && !given_up_mark(&self.home, &event.session).exists()
            && settings.enabled
            && Support::probe(settings).namespaces;
        can_take_over.then(|| Takeover { line: line.into(), codex: process.id, transcript, expected })
    }

    /// Starts a waiter that holds `exec_line`, and returns the stand-in's line.
    pub(in crate::hosts) fn stand_in(
        &self,
        event: &Event,
        Takeover { line, codex, transcript, expected }: Takeover,
        exec_line: String,
    ) -> Result<String, Fault> {
        remove_older(&folder(&self.home), KEPT_FOR);
        let job = Job {
            ticket: random_secret()?,
            session: event.session.clone(),
            exec_line,
            codex,
            transcript,
            expected,
        };
        let mut waiter = Command::new(&self.options.program)
            .args(["hook", "codex", "--wait"])
            .env("DOCKET_HOME", self.home.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        serde_json::to_writer(
            io::BufWriter::new(waiter.stdin.take().ok_or("the waiter has no input")?),
            &job,
        )?;
        let mut answer = String::new();
        waiter.stdout.take().ok_or("the waiter has no output")?.read_to_string(&mut answer)?;
        if answer != waiter::READY {
            return Err(format!("docket cannot wait for Codex to start the command: {answer}").into());
        }
        // The line comes early, since Codex shows the start of a command to the person.
        Ok(self
            .options
            .docket_line(&self.home, ["hook", "codex", "--sandboxed", &line, "--ticket", &job.ticket]))
    }
}

/// The two processes through which docket's sandbox takes over a command of Codex's. A hook starts both.
#[derive(Debug)]
pub struct CodexTakeover;

impl CodexTakeover {
    /// `docket hook codex --wait`: reads a job from standard input, and runs it once Codex launches its stand-in.
    pub fn wait(home: &Home) -> io::Result<()> {
        waiter::run(home)
    }

    /// `docket hook codex --ticket`: has the waiter run the command on this process's outputs, and returns its status.
    /// The error says why there is none. This replaces the process's standard input.
    pub fn stand_in(home: &Home, ticket: &str) -> Result<u8, String> {
        channel::call(home, ticket)
    }
}

fn folder(home: &Home) -> PathBuf {
    home.path().join("codex")
}

/// Exists once Codex has launched a command of this session in a way that the waiter could not read.
fn given_up_mark(home: &Home, session: &str) -> PathBuf {
    folder(home).join(format!("given-up-{}", hashed(session)))
}
