//! `docket hook`: a coding agent's tool calls, in its host's own protocol.

use std::io::{self, IsTerminal};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Once;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use docket_runtime::hosts::{
    self, AskWhere, CodexTakeover, HookOptions, Host, HostHook, RelayedCommand, SandboxUse,
};
use docket_runtime::{Checkpoint, Home, parse_duration};
use serde_json::{Value, json};

use crate::failure::{Exit, Failure};
use crate::interrupt::unless_interrupted;
use crate::options::ServerOption;
use crate::output::{Output, note, plain};

/// Gate a coding agent's tool calls: reads the host's event, and prints its answer
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    disable_help_subcommand = true
)]
pub struct Hook {
    #[command(subcommand)]
    setup: Option<Setup>,
    #[arg(required = true, value_parser = one_of(Host::ALL, Host::name))]
    host: Option<Host>,
    /// When the host gives up on its hook; docket denies before then [default: the host's own default]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    host_timeout: Option<Duration>,
    #[command(flatten)]
    options: Options,
    /// From a hook that has gated this line already
    #[arg(long, hide = true, allow_hyphen_values = true, requires_all = ["judged_in", "shell"])]
    relay: Option<String>,
    #[arg(long, hide = true)]
    judged_in: Option<PathBuf>,
    #[arg(long, hide = true)]
    shell: Option<PathBuf>,
    /// From a hook: wait for Codex to launch a command, then run that in the sandbox
    #[arg(long, hide = true)]
    wait: bool,
    /// The line that waits under this ticket. It is here only for Codex to show
    #[arg(long, hide = true, allow_hyphen_values = true, requires = "ticket")]
    sandboxed: Option<String>,
    #[arg(long, hide = true)]
    ticket: Option<String>,
}

#[derive(clap::Subcommand)]
enum Setup {
    /// Add the hook to a host's settings, or bring it up to date; all else there is kept
    Install {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        options: Options,
    },
    /// Take the hook out again
    Uninstall(Place),
}

#[derive(clap::Args)]
struct Place {
    #[arg(value_parser = one_of(Host::ALL, Host::name))]
    host: Host,
    /// The settings of the project in this folder, in place of your own
    #[arg(long)]
    project: bool,
}

#[derive(clap::Args)]
struct Options {
    /// Where a person is asked. auto is the host's prompt in an interactive Claude Code, else docket's channels
    #[arg(long, value_name = "WHERE", default_value = "auto", value_parser = one_of(&AskWhere::ALL, AskWhere::name))]
    ask: AskWhere,
    /// Run commands in docket's sandbox. auto is off for Cursor, which has its own
    #[arg(long, value_name = "WHEN", default_value = "auto", value_parser = one_of(&SandboxUse::ALL, SandboxUse::name))]
    sandbox: SandboxUse,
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

fn one_of<T: Copy + Send + Sync>(
    choices: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().copied().map(name)).try_map(move |given| {
        choices.iter().copied().find(|choice| name(*choice) == given).ok_or("no such choice")
    })
}

impl Options {
    fn into_hook_options(self) -> io::Result<HookOptions> {
        let mut options = HookOptions::default();
        (options.ask, options.sandbox, options.timeout) = (self.ask, self.sandbox, self.timeout);
        (options.agent, options.role, options.workspace) = (self.agent, self.role, self.workspace);
        (options.server, options.program) = (self.server.server, std::env::current_exe()?);
        Ok(options)
    }
}

impl Hook {
    pub fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let host = match (self.setup, self.host) {
            (Some(setup), _) => return setup.run(home, output),
            (None, host) => host.ok_or_else(|| Failure::trouble("name a host"))?,
        };
        if self.wait {
            CodexTakeover::wait(home)?;
            return Ok(Exit::Done);
        }
        if let Some(ticket) = self.ticket {
            return without_input(|| CodexTakeover::stand_in(home, &ticket));
        }
        let mut options = self.options.into_hook_options()?;
        options.host_timeout = self.host_timeout;
        match (self.relay, self.judged_in, self.shell) {
            (Some(line), Some(judged_in), Some(shell)) => without_input(|| {
                RelayedCommand { line, judged_in, shell }.run(home, &options, &mut io::stdout())
            }),
            _ => reply_in_time(HostHook::new(host, home.clone(), options, open)),
        }
    }
}

fn open(home: &Home) -> docket_runtime::Result<Checkpoint> {
    let runtime = crate::input::runtime(home)?;
    // The host waits for this process to end, which frees the rules quicker than dropping them.
    std::mem::forget(runtime.policies());
    Ok(runtime.into())
}

/// A host runs the tool if its hook crashes or is slow, so this prints a reply in either case.
fn reply_in_time(hook: HostHook) -> Result<Exit, Failure> {
    hosts::Fallback::deny_on_abort();
    let (fallback, late) = (hook.fallback(), hook.fallback());
    std::thread::Builder::new().spawn(move || {
        std::thread::sleep(late.due_after());
        print_once(late.denial("docket could not decide before the host's time limit; try again"));
        std::process::exit(0)
    })?;
    let reply = || crate::block_on(unless_interrupted(hook.reply_from(&mut io::stdin())));
    print_once(match catch_unwind(AssertUnwindSafe(reply)) {
        Ok(Ok(reply)) => reply,
        Ok(Err(failure)) => fallback.denial(failure.message),
        Err(_) => fallback.denial("docket failed while judging this; please report it"),
    });
    Ok(Exit::Done)
}

/// The host must get one reply, even if the hook's own comes just as its time runs out.
fn print_once(reply: Option<Value>) {
    static PRINTED: Once = Once::new();
    PRINTED.call_once(|| {
        let mut output = Output::new(true);
        if let Some(reply) = reply {
            output.data(&reply);
        }
        if output.finish(Exit::Done) != Exit::Done {
            std::process::exit(2);
        }
    });
}

/// Runs a command of Codex's, and exits with its status.
fn without_input<Why: ToString>(run: impl FnOnce() -> Result<u8, Why>) -> Result<Exit, Failure> {
    if io::stdin().is_terminal() {
        note(
            "docket: this command gets no typed input, since that cannot be judged; put its input in the line",
        );
    }
    run().map(Exit::Of).map_err(|why| Failure { exit: crate::exec::NOT_RUN, message: why.to_string() })
}

impl Setup {
    fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let (Place { host, project }, options) = match self {
            Self::Install { place, options } => (place, Some(options.into_hook_options()?)),
            Self::Uninstall(place) => (place, None),
        };
        let project = project.then(std::env::current_dir).transpose()?;
        let (change, done) = match &options {
            Some(options) => (hosts::install(host, project.as_deref(), home, options)?, "Installed in"),
            None => (hosts::uninstall(host, project.as_deref())?, "Removed from"),
        };
        let done = if change.changed { done } else { "Nothing to change in" };
        let data = json!({"host": host.name(), "file": change.file, "installed": options.is_some(), "changed": change.changed});
        output.result(&data, || format!("{done} {}", plain(change.file.display())));
        change.notes.iter().for_each(note);
        if options.is_some() {
            crate::policies::note_if_none(home);
        }
        Ok(Exit::Done)
    }
}
