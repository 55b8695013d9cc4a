//! `docket hook`: a coding agent's tool calls, in its host's own protocol.

mod after;
mod before;
mod catalog;
mod event;
mod gate;
mod health;
mod host;
mod install;
mod launch;
mod long_line;
mod mcp_names;
mod notes;
mod outline;
mod own_files;
mod readings;
mod relay;
mod reply;
mod rules;
mod settings;
mod skills;
mod tools;
mod twice;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use docket_runtime::{Home, parse_duration, shell_word};
use serde_json::Value;

use crate::failure::{Exit, Failure};
use crate::options::ServerOption;
use crate::output::Output;
use gate::Gate;
pub use health::{HookHealth, check_hooks};
pub use host::Host;
pub use install::read_settings;
pub use long_line::take_long_line;
use reply::Decision;

const WITHHELD: &str = "The tool did run; only its result is withheld";

/// Gate a coding agent's tool calls: reads the host's event, and prints its answer
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    disable_help_subcommand = true
)]
pub struct Hook {
    #[command(subcommand)]
    setup: Option<install::Command>,
    #[arg(required = true)]
    host: Option<Host>,
    /// When the host gives up on its hook; docket denies before then [default: the host's own default]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    host_timeout: Option<Duration>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    relay: relay::Relay,
}

#[derive(clap::Args)]
struct Options {
    /// Where a person is asked. auto is the host's prompt in an interactive Claude Code, else docket's channels
    #[arg(long, value_name = "WHERE", default_value = "auto", value_parser = ["auto", "host", "docket", "nobody"])]
    ask: String,
    /// Run commands in docket's sandbox. auto is off for Codex and Cursor, which have their own
    #[arg(long, value_name = "WHEN", default_value = "auto", value_parser = ["auto", "on", "off"])]
    sandbox: String,
    /// How long a request stays open [default: 120s, or less if the host would give up]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// The caller's name in the log [default: the host's]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// The caller's role, which policies' applies_to is matched against
    #[arg(long, default_value = "default")]
    role: String,
    /// The agent's workspace [default: the host's project folder]
    #[arg(long, value_name = "FOLDER")]
    workspace: Option<PathBuf>,
    #[command(flatten)]
    server: ServerOption,
}

impl Hook {
    pub fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let host = match (self.setup, self.host) {
            (Some(setup), _) => return setup.run(home, output),
            (None, host) => host.ok_or_else(|| Failure::trouble("name a host"))?,
        };
        // A home that was moved or mistyped would otherwise be made anew, with no rules.
        let home = home.clone().existing();
        if self.relay.is_asked_for() {
            return self.relay.run(&home, &self.options);
        }
        let limit = self.host_timeout.unwrap_or(host.default_timeout());
        let margin = (limit / 10).min(Duration::from_secs(5));
        let answer = Arc::new(Answer { host, stage: OnceLock::new(), given: Once::new() });
        let gate =
            Gate { host, home, options: self.options, patience: limit - 2 * margin, answer: answer.clone() };
        // A host runs the tool if its hook crashes or is slow, so this thread does nothing that could be either.
        let late = answer.clone();
        std::thread::Builder::new().spawn(move || {
            std::thread::sleep(limit - margin);
            late.give(Err(Failure::trouble(
                "docket could not decide before the host's time limit; try again",
            )));
            std::process::exit(0)
        })?;
        let reply = catch_unwind(AssertUnwindSafe(|| crate::block_on(gate.reply())));
        answer.give(
            reply.unwrap_or_else(|_| {
                Err(Failure::trouble("docket failed while judging this; please report it"))
            }),
        );
        Ok(Exit::Done)
    }
}

/// The one answer that the host gets.
struct Answer {
    host: Host,
    /// Unset for a call that has yet to run.
    stage: OnceLock<Stage>,
    given: Once,
}

/// What a failure has to stop, since a host ignores an answer in the wrong form.
enum Stage {
    Result(Value),
    TypedCommand,
}

impl Answer {
    fn give(&self, reply: Result<Option<Value>, Failure>) {
        let denial = |failure: Failure| {
            let why = format!("REFUSED [gate_failed]: {}", failure.message);
            match self.stage.get() {
                Some(Stage::TypedCommand) => Some(skills::stop_typed_command(&why)),
                Some(Stage::Result(result)) => {
                    Some(self.host.replacement(result, Err(format!("{why}. {WITHHELD}"))))
                }
                None => self.host.decision(Decision::Deny(why), None),
            }
        };
        self.given.call_once(|| {
            let mut output = Output::new(true);
            reply.unwrap_or_else(denial).iter().for_each(|reply| output.data(reply));
            if output.finish(Exit::Done) != Exit::Done {
                std::process::exit(2);
            }
        });
    }
}

/// A shell line that runs this very program on this home.
fn own_command<'w>(home: &Home, words: impl IntoIterator<Item = &'w str>) -> std::io::Result<String> {
    let [home, program] =
        [home.path(), &std::env::current_exe()?].map(|path| shell_word(&path.to_string_lossy()).to_string());
    let words: Vec<_> = words.into_iter().map(shell_word).collect();
    // `docket work` has fixed the lease in that script.
    let start = std::env::var("DOCKET_SCRIPT").map_or_else(
        |_| format!("DOCKET_HOME={home} {program}"),
        |script| format!("sh {}", shell_word(&script)),
    );
    Ok(format!("{start} {}", words.join(" ")))
}
