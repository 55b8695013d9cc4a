//! The `docket` command: arguments in, text out. Every rule lives in `docket-runtime`.

mod answers;
mod approvals;
mod audit;
mod diff;
mod doctor;
mod exec;
mod failure;
mod fleet;
mod gate;
mod hook;
mod input;
mod interrupt;
mod manual;
mod mcp;
mod options;
mod output;
mod policies;
mod queue;
mod report;
mod run;
mod runs;
mod screen;
mod serve;
mod store;
mod task;
mod telegram;
mod token;
mod transcript;
mod undo;
mod usage;
mod work;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use docket_runtime::Home;
use docket_runtime::sandbox::Background;
use tokio::runtime::Builder;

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
    Init(policies::Init),
    /// List, check, try out and improve policies
    #[command(subcommand)]
    Policies(policies::Command),
    Gate(gate::Gate),
    Outcome(gate::Outcome),
    Screen(screen::Screen),
    Exec(exec::Exec),
    Hook(hook::Hook),
    Run(run::Run),
    /// List the requests that wait for a person
    Approvals(options::ServerOption),
    Approve(approvals::Approve),
    Deny(approvals::Deny),
    Answers(answers::Answers),
    Runs(runs::ListRuns),
    Report(report::ShowReport),
    Diff(diff::Diff),
    Undo(undo::Undo),
    Audit(audit::Audit),
    Serve(serve::Serve),
    /// Make, list and revoke tokens for the server
    #[command(subcommand)]
    Token(token::Command),
    /// Link people's Telegram accounts
    #[command(subcommand)]
    Telegram(telegram::Command),
    /// Speak the Model Context Protocol
    #[command(subcommand)]
    Mcp(mcp::Command),
    Task(task::Tasks),
    Work(Box<work::Work>),
    Fleet(fleet::ShowFleet),
    Signals(fleet::Signals),
    /// Read what an agent reports that it used
    #[command(subcommand)]
    Usage(usage::Command),
    /// Move the store to PostgreSQL
    #[command(subcommand)]
    Store(store::Command),
    /// Check the home, the policies, the store, the log and the sandbox
    Doctor,
    Completions(manual::Completions),
    Man(manual::Man),
}

/// The commands that a coding agent runs for each of its calls. Describing all the others would slow their start.
#[derive(Parser)]
struct FrequentCli {
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: FrequentCommand,
}

#[derive(Subcommand)]
enum FrequentCommand {
    Exec(exec::Exec),
    Hook(hook::Hook),
}

/// Help and errors always come from the whole [`Cli`].
fn parse() -> Cli {
    match FrequentCli::try_parse() {
        Ok(FrequentCli { json, command: FrequentCommand::Exec(exec) }) => {
            Cli { json, command: Command::Exec(exec) }
        }
        Ok(FrequentCli { json, command: FrequentCommand::Hook(hook) }) => {
            Cli { json, command: Command::Hook(hook) }
        }
        Err(_) => Cli::parse(),
    }
}

fn main() -> ExitCode {
    let Cli { json, command } = parse();
    let mut output = Output::new(json);
    let background = matches!(&command, Command::Exec(exec) if exec.has_run()).then(Background::prepare);
    let exporter = docket_runtime::telemetry::Exporter::from_env()
        .map_err(|error| output::note(format_args!("docket: {error}")));
    let exit = run(command, &mut output).unwrap_or_else(|failure| output.fail(&failure));
    let status = output.finish(exit).status();
    drop(exporter);
    if let Some(Err(error)) = background.map(|background| background?.stay(status)) {
        output::note(format_args!("docket: what the command left running has been ended: {error}"));
    }
    status.into()
}

fn run(command: Command, output: &mut Output) -> Result<Exit, Failure> {
    let home = &Home::from_env()?;
    // Nobody watches a service start, so a new home with no rules would go unnoticed.
    let existing = &home.clone().existing();
    match command {
        Command::Init(init) => policies::Command::Init(init).run(home, output),
        Command::Policies(command) => command.run(home, output),
        Command::Gate(gate) => block_on(gate.run(home, output)),
        Command::Outcome(outcome) => block_on(outcome.run(home, output)),
        Command::Screen(screen) => block_on(screen.run(home, output)),
        Command::Exec(exec) => block_on(exec.run(home, output)),
        Command::Hook(hook) => hook.run(home, output),
        Command::Run(turn) => block_on(turn.run(home, output)),
        Command::Doctor => Ok(doctor::run(home, output)),
        Command::Serve(serve) => run_on(Builder::new_multi_thread(), serve.run(home, output)),
        Command::Token(command) => block_on(command.run(home, output)),
        Command::Telegram(command) => block_on(command.run(home, output)),
        Command::Mcp(command) => block_on(command.run(existing, output)),
        Command::Approvals(server) => block_on(approvals::list(&server, home, output)),
        Command::Approve(approve) => block_on(approve.run(home, output)),
        Command::Deny(deny) => block_on(deny.run(home, output)),
        Command::Answers(answers) => block_on(answers.run(home, output)),
        Command::Runs(runs) => runs.run(home, output),
        Command::Report(report) => report.run(home, output),
        Command::Diff(diff) => diff.run(home, output),
        Command::Undo(undo) => undo.run(home, output),
        Command::Audit(audit) => audit.run(home, output),
        Command::Task(tasks) => block_on(tasks.run(home, output)),
        Command::Work(work) => block_on(work.run(existing, output)),
        Command::Fleet(fleet) => block_on(fleet.run(home, output)),
        Command::Signals(signals) => block_on(signals.run(home, output)),
        Command::Usage(command) => command.run(output),
        Command::Store(command) => command.run(home, output),
        Command::Completions(completions) => Ok(completions.run(output)),
        Command::Man(man) => man.run(output),
    }
}

fn block_on<T>(command: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    run_on(Builder::new_current_thread(), command)
}

fn run_on<T>(mut builder: Builder, command: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = builder.enable_all().build()?;
    let exit = runtime.block_on(command);
    // A thread that is reading standard input would keep a plain shutdown waiting.
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    docket_runtime::audit::AuditLog::wait_for_last_entries();
    exit
}
