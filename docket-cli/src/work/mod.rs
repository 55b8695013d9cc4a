//! `docket work`: claims tasks, and runs an agent on each behind the gate.

mod agent;
mod attempt;
mod ending;
mod endpoint;
mod gemini_home;
mod git;
mod lease;
mod presets;
mod prompt;
mod shell;
mod worker;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use docket_runtime::board::{Actor, Claim, Preset};
use docket_runtime::usage::Dialect;
use docket_runtime::{Home, builtin, host_name, parse_duration};
use futures_util::future::join_all;
use tokio::sync::watch;

use crate::failure::{Exit, Failure};
use crate::interrupt::interrupted;
use crate::options::ServerOption;
use crate::output::{Output, note};
use docket_runtime::api::Backend;
use git::Repository;
use worker::{Mood, Worker};

const IN_SANDBOX: &str = "sandbox only";
const UNCONFINED: &str = "unconfined";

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
        let (backend, runtime) = match self.server.open(home)? {
            Backend::Local(runtime) => {
                let runtime = runtime.with_tools(builtin::tools())?;
                (Backend::Local(runtime.clone()), runtime)
            }
            Backend::Server(client) => {
                let runtime = docket_runtime::Runtime::builder()
                    .home(home.clone())
                    .server(client.clone())
                    .tools(builtin::tools());
                (Backend::Server(client), runtime.build()?.into())
            }
            Backend::Worker(_) => return Err(Failure::trouble("an agent cannot start a worker")),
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
        if family.preset == Some(Preset::Docket) && matches!(backend, Backend::Server(_)) {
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
        if let (Backend::Local(_), Ok(workflows)) = (&backend, home.workflows()) {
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
        let server = self.server.server.clone().filter(|url| !url.is_empty());
        let board = server.unwrap_or_else(|| home.path().display().to_string());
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
        let name = self.worker.clone().unwrap_or_else(|| {
            // However they are listed, it is the same worker, which may not review its own work.
            let roles: BTreeSet<_> = roles.iter().map(|role| role.trim().to_lowercase()).collect();
            format!("{}/{}@{}", self.family.trim(), Vec::from_iter(roles).join("+"), host_name())
        });
        note(format_args!(
            "docket: {name} takes the board's tasks for {}, and works on them in {}",
            roles.join(", "),
            folder.display()
        ));
        if family.preset.is_some() {
            crate::policies::note_if_none(home);
        }
        let worker = Worker {
            actor: Actor::Worker(name),
            family,
            home: home.clone(),
            board,
            backend,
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
