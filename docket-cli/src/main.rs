//! The `docket` command: arguments in, text out. Every rule lives in `docket-runtime`.

mod approvals;
mod audit;
mod doctor;
mod exec;
mod failure;
mod gate;
mod input;
mod output;
mod policies;
mod queue;
mod rehearse;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use docket_runtime::Home;

use failure::{Exit, Failure};
use output::Output;

/// One checkpoint for an AI agent's tool calls: policies, approval by a person, and a tamper-evident log.
#[derive(Parser)]
#[command(
    name = "docket",
    version,
    max_term_width = 100,
    after_help = "\
Start with:
  docket init
  docket policies test --tool refund --args '{\"amount\": 900}'

docket keeps its files in DOCKET_HOME (default ~/.docket).
Exit status: 0 done, 1 the answer is no, 2 wrong usage or docket could not work."
)]
struct Cli {
    /// Print one JSON object a line, and nothing else
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write the starter policies; never overwrites
    Init,
    /// List, check and try out policies
    #[command(subcommand)]
    Policies(policies::Command),
    Gate(gate::Gate),
    Outcome(gate::Outcome),
    Exec(exec::Exec),
    /// List the requests that wait for a person
    Approvals,
    Approve(approvals::Approve),
    Deny(approvals::Deny),
    Audit(audit::Audit),
    /// Check the home, the policies, the store, the log and the sandbox
    Doctor,
}

fn main() -> ExitCode {
    let Cli { json, command } = Cli::parse();
    let mut output = Output::new(json);
    let exit = run(command, &mut output).unwrap_or_else(|failure| output.fail(&failure));
    output.finish(exit).into()
}

fn run(command: Command, output: &mut Output) -> Result<Exit, Failure> {
    let home = &Home::from_env()?;
    match command {
        Command::Init => policies::Command::Init.run(home, output),
        Command::Policies(command) => command.run(home, output),
        Command::Gate(gate) => block_on(gate.run(home, output)),
        Command::Outcome(outcome) => block_on(outcome.run(home, output)),
        Command::Exec(exec) => block_on(exec.run(home, output)),
        Command::Doctor => Ok(doctor::run(home, output)),
        Command::Approvals => block_on(approvals::list(home, output)),
        Command::Approve(approve) => block_on(approve.run(home, output)),
        Command::Deny(deny) => block_on(deny.run(home, output)),
        Command::Audit(audit) => audit.run(home, output),
    }
}

fn block_on(command: impl Future<Output = Result<Exit, Failure>>) -> Result<Exit, Failure> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}
