//! `docket work`: the arguments, signals and output of a [`Worker`].

use std::path::PathBuf;
use std::time::Duration;

use docket_runtime::api::Backend;
use docket_runtime::usage::Dialect;
use docket_runtime::worker::{Event, Options, Report, Server, Worker};
use docket_runtime::{Home, Runtime, parse_duration};

use crate::failure::{Exit, Failure};
use crate::interrupt::interrupted;
use crate::options::ServerOption;
use crate::output::{Output, note, plain, shorten};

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
        let mut options = Options::new(home.clone(), self.family, std::env::current_exe()?);
        let checkpoint = match self.server.open(home)? {
            Backend::Local(checkpoint) => checkpoint,
            Backend::Server(client) | Backend::Worker(client) => {
                let address = self.server.server.unwrap_or_default();
                options.server = Some(Server { address, client: client.clone() });
                Runtime::builder().home(home.clone()).server(client).build()?.into()
            }
        };
        let preset = self.preset.map(|name| serde_json::from_value(name.into()));
        options.preset = preset.transpose().map_err(Failure::trouble)?;
        options.roles = self.role;
        options.name = self.worker;
        options.command = self.agent;
        options.model = self.model;
        options.dialect = self.dialect;
        options.network = self.network;
        options.jobs = self.jobs;
        options.until_empty_for = self.until_empty.then_some(self.linger);
        options.lease = self.lease;
        options.workspace = self.workspace.unwrap_or(options.workspace);
        options.worktrees = self.worktrees;
        let worker = Worker::new(&checkpoint, options).await?;

        let signals = async {
            interrupted()?.await;
            let second = interrupted()?;
            note("docket: letting the running tasks finish; another signal gives them back");
            worker.drain();
            second.await;
            note("docket: giving the running tasks back");
            worker.stop();
            std::future::pending().await
        };
        let working = worker.clone().run(|event| match event {
            Event::Notice(notice) => note(format_args!("docket: {notice}")),
            Event::Report(report) => {
                output.result(&report, || describe(&report));
                output.flush();
            }
        });
        tokio::select! {
            biased;
            failed = signals => failed,
            ended = working => Ok(ended.map(|()| Exit::Done)?),
        }
    }
}

fn describe(report: &Report) -> String {
    let mut line = format!("{} as {}: {}", report.id, report.role, report.outcome);
    if let Some(stage) = &report.stage {
        line += &format!(", now at {stage}");
    }
    if let Some(reason) = &report.reason {
        line += &format!(" ({})", shorten(reason, 300));
    }
    plain(line).to_string()
}
