//! `docket work`: claims tasks, and runs an agent on each behind the gate.

mod agent;
mod attempt;
mod door;
mod git;
mod presets;
mod prompt;
mod shell;

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use docket_runtime::board::{Actor, Claim, Code, Family, Preset, Verb};
use docket_runtime::usage::Dialect;
use docket_runtime::{Home, Runtime, builtin, host_name, parse_duration};
use futures_util::future::join_all;
use tokio::sync::watch;

use crate::desk::{Desk, ServerOption};
use crate::failure::{Exit, Failure};
use crate::input::interrupted;
use crate::output::{Output, note};
use attempt::Attempt;
use git::Repository;

const IN_SANDBOX: &str = "sandbox only";
const UNCONFINED: &str = "unconfined";
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Whether the fleet view points out this way of gating: docket sees only the calls that such a program chooses to bring.
pub fn is_marked(gated_by: &str) -> bool {
    [IN_SANDBOX, UNCONFINED].contains(&gated_by)
}

/// Claim tasks, and run an agent on each in a git worktree of its own
///
/// The agent is the family's preset or command in config.toml, or the program after --. Any program but a
/// preset runs wholly inside the sandbox. SIGTERM lets the running tasks finish; a second one gives them back.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  docket work --family sonnet --preset claude-code --role implementer --jobs 2
  docket work --family script --role reviewer --until-empty -- ./review.sh
  docket work --family git --role integrator")]
pub struct Work {
    /// The agent's model and harness
    #[arg(long, value_name = "NAME")]
    family: String,
    /// A role to work in; the first that has a task wins [default: the family's roles]
    #[arg(long, value_delimiter = ',')]
    role: Vec<String>,
    /// This worker's name. It never reviews its own work [default: FAMILY/ROLES@HOST]
    #[arg(long, value_name = "NAME")]
    worker: Option<String>,
    /// In place of the family's own
    #[arg(long, value_parser = ["claude-code", "codex", "gemini", "opencode", "docket"])]
    preset: Option<String>,
    /// The preset's model
    #[arg(long)]
    model: Option<String>,
    /// How the program after -- reports its usage
    #[arg(long)]
    dialect: Option<Dialect>,
    /// Give that program the network
    #[arg(long)]
    network: bool,
    /// How many tasks at a time
    #[arg(long, short, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=256))]
    jobs: u32,
    /// Exit once there is nothing to claim
    #[arg(long)]
    until_empty: bool,
    /// With --until-empty: for how long there must have been nothing, as when other workers feed this one
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration, requires = "until_empty")]
    linger: Duration,
    /// How long a lease lasts without a heartbeat [default: 5m]
    #[arg(long, value_name = "DURATION")]
    lease: Option<String>,
    /// The git repository. A folder that is in none is worked in as it is [default: the current folder]
    #[arg(long, value_name = "FOLDER")]
    workspace: Option<PathBuf>,
    /// Where the worktrees go [default: beside the repository]
    #[arg(long, value_name = "FOLDER")]
    worktrees: Option<PathBuf>,
    #[command(flatten)]
    server: ServerOption,
    /// The agent's command line
    #[arg(value_name = "AGENT", last = true)]
    agent: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Mood {
    Working,
    Draining,
    Stopping,
}

struct Worker {
    actor: Actor,
    family: Family,
    home: Home,
    desk: Arc<Desk>,
    /// This machine's policies and sandbox. With a server, it stores nothing.
    runtime: Runtime,
    /// Where the work is done if there is no repository.
    folder: PathBuf,
    repository: Option<Repository>,
    mood: watch::Sender<Mood>,
    /// How many of its jobs have a task.
    busy: Cell<u32>,
    last_finished: Cell<Instant>,
}

impl Work {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let (worker, claims) = self.prepare(home).await?;
        let signals = async {
            let draining = "letting the running tasks finish; another signal gives them back";
            for (mood, remark) in
                [(Mood::Draining, draining), (Mood::Stopping, "giving the running tasks back")]
            {
                interrupted()?.await;
                note(format_args!("docket: {remark}"));
                worker.mood.send_replace(mood);
            }
            std::future::pending().await
        };
        let output = std::cell::RefCell::new(output);
        let jobs = async {
            worker.remove_leftovers().await;
            let job =
                async |slot| worker.work(slot, &claims, &self, &output).await.inspect_err(|_| worker.drain());
            join_all((0..self.jobs).map(job)).await.into_iter().try_for_each(|ended| ended)
        };
        tokio::select! { biased; failed = signals => failed, ended = jobs => ended.map(|()| Exit::Done) }
    }

    async fn prepare(&self, home: &Home) -> Result<(Worker, Vec<Claim>), Failure> {
        let (desk, runtime) = match self.server.open(home)? {
            Desk::Local(runtime) => {
                let runtime = runtime.with_tools(builtin::tools())?;
                (Desk::Local(runtime.clone()), runtime)
            }
            Desk::Remote(client) => (Desk::Remote(client), door::for_a_server(home)?),
            Desk::Door(_) => return Err(Failure::trouble("an agent cannot start a worker")),
        };
        let mut family = runtime.config().families.get(&self.family);
        let preset = self
            .preset
            .clone()
            .map(|name| serde_json::from_value(name.into()))
            .transpose()
            .map_err(Failure::trouble)?;
        if preset.is_some() || !self.agent.is_empty() {
            (family.preset, family.command) = (preset, self.agent.clone());
        }
        (family.model, family.dialect) =
            (self.model.clone().or(family.model), self.dialect.or(family.dialect));
        family.network |= self.network;
        if family.preset == Some(Preset::Docket) && matches!(desk, Desk::Remote(_)) {
            return Err(Failure::trouble(
                "the preset docket needs the store itself; unset DOCKET_SERVER, or use another preset",
            ));
        }
        if runtime.config().sandbox.enabled && !runtime.has_sandbox() {
            return Err(Failure::trouble(
                "this system has no sandbox (see `docket doctor`); to work without one, set `enabled = false` under [sandbox]",
            ));
        }
        let gated_by = match family.preset {
            None if family.command.is_empty() => "no agent".into(),
            _ if !runtime.has_sandbox() => UNCONFINED.into(),
            Some(preset) => preset.to_string(),
            None => IN_SANDBOX.into(),
        };
        let roles = Some(self.role.clone()).filter(|roles| !roles.is_empty()).or(family.roles.clone());
        let claim = |role| Claim {
            role,
            family: Some(self.family.clone()),
            lease: self.lease.clone(),
            gated_by: Some(String::clone(&gated_by)),
            ..Claim::default()
        };
        let roles = roles
            .filter(|roles| !roles.is_empty())
            .ok_or_else(|| Failure::trouble("name a --role, or list the family's roles in config.toml"))?;
        let claims: Vec<_> = roles.iter().cloned().map(claim).collect();
        if let (Desk::Local(_), Ok(workflows)) = (&desk, home.workflows()) {
            let known: Vec<_> = workflows
                .iter()
                .flat_map(|workflow| &workflow.stages)
                .filter_map(|stage| stage.role.as_ref())
                .collect();
            for role in roles.iter().filter(|role| !known.contains(&&role.to_lowercase())) {
                note(format_args!(
                    "docket: no workflow here has the role {role}; `docket task workflows` lists them"
                ));
            }
        }

        let given = self.workspace.clone().unwrap_or_else(|| ".".into());
        let folder = given.canonicalize().map_err(crate::input::unreadable(&given))?;
        let board = self.server.server.clone().unwrap_or_else(|| home.path().display().to_string());
        let repository = Repository::around(&folder, self.worktrees.as_deref(), &board).await?;
        if repository.is_none() {
            if self.jobs > 1 {
                return Err(Failure::trouble(
                    "several jobs need a git repository, so that each gets a worktree",
                ));
            }
            note(format_args!(
                "docket: {} is in no git repository, so the agent works right in it",
                folder.display()
            ));
        }
        let name = self
            .worker
            .clone()
            .unwrap_or_else(|| format!("{}/{}@{}", self.family, roles.join("+").to_lowercase(), host_name()));
        let worker = Worker {
            actor: Actor::Worker(name),
            family,
            home: home.clone(),
            desk: Arc::new(desk),
            runtime,
            folder,
            repository,
            mood: watch::Sender::new(Mood::Working),
            busy: Cell::new(0),
            last_finished: Cell::new(Instant::now()),
        };
        Ok((worker, claims))
    }
}

impl Worker {
    fn drain(&self) {
        self.mood.send_if_modified(|mood| {
            *mood == Mood::Working && std::mem::replace(mood, Mood::Draining) == Mood::Working
        });
    }

    async fn until(&self, mood: Mood) {
        let _ = self.mood.subscribe().wait_for(|now| *now >= mood).await;
    }

    /// One job's loop. An error means that this worker is set up wrongly, and would fail every task.
    async fn work(
        &self,
        slot: u32,
        claims: &[Claim],
        options: &Work,
        output: &std::cell::RefCell<&mut Output>,
    ) -> Result<(), Failure> {
        let (mut failures, mut told, mut has_connected) = (0u32, String::new(), false);
        while *self.mood.borrow() == Mood::Working {
            let (asked_at, was_quiet) = (Instant::now(), self.busy.get() == 0);
            let claimed = self.claim(slot, claims).await;
            has_connected |= claimed.is_ok();
            let (is_empty, why) = match claimed {
                Ok(Ok(attempt)) => {
                    self.busy.update(|busy| busy + 1);
                    let report = attempt.run().await;
                    self.busy.update(|busy| busy - 1);
                    self.last_finished.set(Instant::now());
                    let report = report?;
                    output.borrow_mut().result(&report, || &report);
                    output.borrow_mut().flush();
                    if let Some(why) = report.outage.filter(|_| options.until_empty) {
                        return Err(Failure::trouble(why));
                    }
                    // An agent whose model is down would otherwise use up every task's attempts in minutes.
                    failures = if report.has_failed { failures + 1 } else { 0 };
                    let pause =
                        Duration::from_secs((1 << failures.saturating_sub(3).min(10)) - 1).min(LONGEST_PAUSE);
                    let _ = tokio::time::timeout(pause, self.until(Mood::Draining)).await;
                    continue;
                }
                Ok(Err(why)) => (true, why),
                Err(failure) if !has_connected => return Err(failure),
                Err(failure) => (false, failure.message),
            };
            if why != std::mem::replace(&mut told, why.clone()) && !why.is_empty() && slot == 0 {
                note(format_args!("docket: {why}"));
            }
            // Another job's result may have made a task ready since this one asked.
            let is_idle =
                was_quiet && self.busy.get() == 0 && asked_at >= self.last_finished.get() + options.linger;
            if is_empty && is_idle && options.until_empty {
                break;
            }
            tokio::select! { () = self.desk.wait_for_work() => {}, () = self.until(Mood::Draining) => {} }
        }
        Ok(())
    }

    /// If there is no task, says why this worker was turned away, if it was.
    async fn claim(&self, slot: u32, claims: &[Claim]) -> Result<Result<Attempt<'_>, String>, Failure> {
        // Several processes may share a name, so each has slots of its own.
        let mut objections = Vec::new();
        for claim in claims {
            let reply = self
                .desk
                .act(
                    &self.actor,
                    Verb::Claim(Claim { slot: (std::process::id() << 8) | slot, ..claim.clone() }),
                )
                .await?;
            match reply.code {
                Code::Empty => {}
                Code::Ok => return Attempt::new(self, reply).map(Ok),
                // Either the answer to a claim was lost, or the report of a run was.
                Code::AlreadyHolding => {
                    match Attempt::new(self, reply.clone()).ok().filter(Attempt::is_untouched) {
                        Some(attempt) => return Ok(Ok(attempt)),
                        None => {
                            return Ok(Err(format!(
                                "{}, or wait for its lease to run out",
                                reply.reason.unwrap_or_default()
                            )));
                        }
                    }
                }
                _ => objections.extend(reply.reason),
            }
        }
        Ok(Err(objections.join("; ")))
    }

    /// Where the presets' settings are kept while they run.
    fn settings_folder(&self) -> PathBuf {
        self.home.path().join("work")
    }

    /// Removes the worktrees and settings of attempts that have ended, such as those of a worker that crashed.
    async fn remove_leftovers(&self) {
        let settings = self.settings_folder();
        let folders = self.repository.iter().map(Repository::worktrees).chain([&*settings]);
        for entry in folders.flat_map(std::fs::read_dir).flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let mut parts = name.split('.');
            let (Some(Ok(id)), Some(Ok(attempt))) =
                (parts.next().map(str::parse), parts.next().map(str::parse))
            else {
                continue;
            };
            if self
                .desk
                .task(id)
                .await
                .is_ok_and(|found| !found.is_some_and(|found| attempt::goes_on(&found.task, attempt)))
            {
                match self.repository.as_ref().filter(|_| !entry.path().starts_with(&settings)) {
                    Some(repository) => repository.remove_worktree(id, attempt).await,
                    None => drop(std::fs::remove_dir_all(entry.path())),
                }
            }
        }
    }
}
