//! One command's sandbox, from before it starts until after it ends.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::kept::{self, Kept, Why};
#[cfg(target_os = "linux")]
use super::linux::{self, supervisor::Supervision};
use super::plan::Plan;
use super::{Support, environment};
use crate::exec::tool::{Context, ReachedHosts};
use crate::rules::shell::tidy;

/// How programs say that a file is not there.
const SIGNS_OF_ABSENCE: &[&str] = &[
    "No such file",
    "ENOENT",
    "not found",
    "not exist",
    "annot find",
    "ould not find",
    "does not appear",
    "can't cd",
];
/// How they fail where no supervisor can tell what was kept from them. The network's signs are common words.
const SIGNS_OF_REFUSAL: &[&str] = &["denied", "not permitted", "Read-only", "cross-device"];
const SIGNS_OF_NO_NETWORK: &[&str] = &["resolve", "resolution", "nreachable", "onnect"];
const WITHOUT_SUPERVISOR: &str = "this ran in a sandbox that keeps the network, your other files and secrets from it. \
    If that was in its way, run it again as `docket exec --read PATH -c 'THE LINE'`, or with `--write PATH`, \
    `--port N`, `--network`, `--sockets` or `--env NAME`, and a person is asked";
const MOST_PATHS_LOOKED_UP: usize = 50;

pub(crate) struct Sandbox {
    /// The command's environment. Add to it before [`Self::confine`].
    pub(crate) variables: Vec<(OsString, OsString)>,
    /// The names of the secret variables that it does not get.
    withheld: Vec<String>,
    folder: PathBuf,
    reached: ReachedHosts,
    /// `None` if there is no sandbox.
    plan: Option<Arc<Plan>>,
    #[cfg(target_os = "linux")]
    supervision: Option<Supervision>,
    /// Whether the command has left processes that are to go on.
    has_background: bool,
}

impl Sandbox {
    pub(crate) fn prepare(context: &Context) -> io::Result<Self> {
        let settings = &context.sandbox;
        let support = if settings.enabled { Support::probe(settings) } else { Support::default() };
        if context.ceiling.is_some() && !support.namespaces {
            return Err(io::Error::other("only the full sandbox can keep to the limits of the agent's own"));
        }
        let plan = support.exists().then(|| Plan::new(context, support)).transpose()?;
        let given = match &context.ceiling {
            Some(ceiling) => ceiling.variables(&context.access),
            None => std::env::vars_os().collect(),
        };
        let kept = [&settings.env[..], &context.access.env].concat();
        let (mut variables, withheld) = environment::without_secrets(given, &context.redactor, &kept);
        variables.extend(
            plan.iter().map(|plan| ("TMPDIR".into(), plan.shields.temporary.own.path.clone().into())),
        );
        if let Some(proxy) = plan.as_ref().and_then(|plan| plan.proxy.as_ref()) {
            proxy.set_variables(&mut variables);
        }
        Ok(Self {
            reached: context.reached.clone(),
            variables,
            withheld,
            folder: context.resolved.folder.clone().into(),
            plan: plan.map(Arc::new),
            #[cfg(target_os = "linux")]
            supervision: None,
            has_background: false,
        })
    }

    /// The command's `$TMPDIR`, which has the same path inside and outside.
    pub(crate) fn temporary_folder(&self) -> Option<&Path> {
        self.plan.as_ref().map(|plan| plan.shields.temporary.own.path.as_path())
    }

    /// Makes `command` start inside the sandbox, as the leader of a new session. Call this where it may block.
    pub(crate) fn confine(&mut self, command: &mut Command) -> io::Result<()> {
        command.env_clear().envs(self.variables.iter().cloned()).current_dir(&self.folder);
        #[cfg(target_os = "linux")]
        match &self.plan {
            Some(plan) if plan.support.namespaces => {
                self.supervision = Some(linux::full::confine(plan, command)?)
            }
            Some(plan) => linux::reduced::confine(plan, command)?,
            None => linux::start_unconfined(command),
        }
        #[cfg(not(target_os = "linux"))]
        std::os::unix::process::CommandExt::process_group(command, 0);
        Ok(())
    }

    /// The notes that a command which is still running has earned so far.
    pub(crate) fn notes_so_far(&self) -> Vec<String> {
        #[cfg(target_os = "linux")]
        self.supervision.iter().for_each(Supervision::note_unlisted_ports);
        self.plan.iter().flat_map(|plan| self.tell(plan, plan.kept.take(false))).collect()
    }

    /// Sends the hosts that were reached to the log, and makes notes of the rest.
    fn tell(&self, plan: &Plan, mut kept: Vec<Kept>) -> Vec<String> {
        self.reached
            .lock()
            .extend(kept.extract_if(.., |kept| kept.why == Why::Reached).map(|kept| kept.what));
        kept::notes(kept, plan.shields.ceiling.as_deref())
    }

    /// Call this once the command's own process has ended, or is to be ended. It returns whether background
    /// processes go on, and any notes on that. This may block.
    pub(crate) fn finish(&mut self, has_timed_out: bool) -> (bool, Option<&'static str>) {
        #[cfg(target_os = "linux")]
        if let Some((supervision, plan)) = self.supervision.as_ref().zip(self.plan.as_ref()) {
            let may_go_on = plan.has_run && !has_timed_out;
            let had_processes = supervision.finish(may_go_on);
            self.has_background = had_processes && may_go_on;
            let note = match had_processes {
                _ if supervision.was_ended() => Some("the command was stopped, since its run was ended"),
                true if !plan.has_run && !has_timed_out => Some(
                    "what the command left running was ended; with `--run NAME` it lasts until the run ends",
                ),
                true if self.has_background && (plan.access.network || plan.access.sockets) => Some(
                    "what the command left running has a sandbox of its own, which the run's other commands cannot see; it ends with the run",
                ),
                _ => None,
            };
            return (self.has_background, note);
        }
        self.plan.iter().for_each(|plan| plan.shields.git.finish());
        (false, None)
    }

    /// What the sandbox has kept from the command, and how to ask for it. `outputs` are what it printed.
    pub(crate) fn notes(&self, has_failed: bool, outputs: [&str; 2]) -> Vec<String> {
        let Some(plan) = &self.plan else { return Vec::new() };
        let says = |signs: &[&str], line: &str| signs.iter().any(|sign| line.contains(sign));
        if !plan.support.namespaces {
            let is_suspect = |output: &&str| {
                says(SIGNS_OF_REFUSAL, output) || has_failed && says(SIGNS_OF_NO_NETWORK, output)
            };
            return Vec::from_iter(outputs.iter().any(is_suspect).then(|| WITHOUT_SUPERVISOR.into()));
        }
        // A program that only looks whether a file is there makes no call that the supervisor sees.
        let complaints =
            outputs.iter().flat_map(|output| output.lines()).filter(|line| says(SIGNS_OF_ABSENCE, line));
        let complaints = complaints.chain(outputs[1].lines().filter(|_| has_failed));
        let words =
            complaints.flat_map(|line| line.split(|c: char| c.is_whitespace() || "'\"`‘’:,()[]".contains(c)));
        for word in
            words.filter(|word| word.starts_with('/') || word.starts_with("../")).take(MOST_PATHS_LOOKED_UP)
        {
            plan.note_if_missed(Path::new(&tidy(&self.folder.join(word).to_string_lossy())));
        }
        for name in self.withheld.iter().filter(|name| outputs.iter().any(|output| output.contains(*name))) {
            plan.kept.add(Kept::new(Why::Variable, name).incidental(true));
        }
        let earlier = self.tell(plan, plan.run.take_untold(&plan.scratch.0)).into_iter();
        let earlier =
            earlier.map(|note| format!("(of a process that an earlier command left running) {note}"));
        earlier.chain(self.tell(plan, plan.kept.take(has_failed))).collect()
    }
}

#[cfg(target_os = "linux")]
impl Drop for Sandbox {
    fn drop(&mut self) {
        if let Some(supervision) = self.supervision.take().filter(|_| self.has_background) {
            supervision.let_go_on();
        }
    }
}
