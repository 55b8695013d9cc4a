//! `docket hook`: a coding agent's tool calls, in its host's own protocol.

mod event;
mod host;
mod install;
mod reply;
mod tools;

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use docket_runtime::policy::SHELL_TOOL;
use docket_runtime::{
    ApprovalMode, ApprovalTimes, Caller, Home, Sample, ToolSpec, builtin, parse_duration, shell_word,
};
use serde_json::{Value, json};

use crate::desk::{Desk, ServerOption};
use crate::failure::{Exit, Failure};
use crate::input::unless_interrupted;
use crate::output::Output;
use crate::toolbox::Job;
use event::{Event, Phase};
use host::Host;
pub use install::read_settings;
use reply::Decision;

const WITHHELD: &str = "The tool did run; only its result is withheld";
const LARGEST_EVENT: u64 = 64 << 20;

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
        let limit = self.host_timeout.unwrap_or(host.default_timeout());
        let margin = (limit / 10).min(Duration::from_secs(5));
        let answer = Arc::new(Answer { host, result: OnceLock::new(), given: Once::new() });
        let gate = Gate {
            host,
            home: home.clone(),
            options: self.options,
            patience: limit - 2 * margin,
            answer: answer.clone(),
        };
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
    /// Set once the event is known to hold one, so that any failure withholds it.
    result: OnceLock<Value>,
    given: Once,
}

impl Answer {
    fn give(&self, reply: Result<Option<Value>, Failure>) {
        let denial = |failure: Failure| {
            let why = format!("REFUSED [gate_failed]: {}", failure.message);
            match self.result.get() {
                Some(result) => Some(self.host.replacement(result, Err(format!("{why}. {WITHHELD}")))),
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

struct Gate {
    host: Host,
    home: Home,
    options: Options,
    /// The longest wait for a person.
    patience: Duration,
    answer: Arc<Answer>,
}

impl Gate {
    async fn reply(&self) -> Result<Option<Value>, Failure> {
        let mut text = String::new();
        std::io::stdin().take(LARGEST_EVENT).read_to_string(&mut text)?;
        if let Some(door) = Desk::door() {
            // On any event at all, since this is how `docket work` knows that the hook is in place.
            door?.person().await?;
        }
        let Some(event) = Event::parse(self.host, &text).map_err(Failure::trouble)? else { return Ok(None) };
        let Some(call) = tools::translate(self.host, &event) else {
            return Ok(self.host.decision(Decision::Abstain, None).filter(|_| event.phase == Phase::Before));
        };
        match &event.phase {
            Phase::Before => unless_interrupted(self.before(&event, call)).await?,
            Phase::After(result) => self.after(&event, result).await,
        }
    }

    fn agent(&self) -> String {
        self.options.agent.clone().unwrap_or_else(|| self.host.to_string())
    }

    async fn before(&self, event: &Event, call: tools::Call) -> Result<Option<Value>, Failure> {
        let desk = match self.options.server.open(&self.home)? {
            Desk::Local(runtime) => Desk::Local(runtime.with_tools([builtin::bash()])?),
            other => other,
        };
        let (workspace, folder) =
            (self.options.workspace.as_ref().unwrap_or(&event.project), event.folder.join(&call.folder));
        let is_door = matches!(desk, Desk::Door(_));

        let usual = if let Desk::Local(runtime) = &desk {
            runtime.config().approval.timeout
        } else {
            ApprovalTimes::default().timeout
        };
        let caller = Caller::new(self.agent())
            .role(&self.options.role)
            .workspace(workspace)
            .folder(&folder)
            .reference(event.reference())
            .run(&event.session)
            .timeout(self.options.timeout.unwrap_or(usual).min(self.patience));
        let caller = std::env::var("DOCKET_LEASE")
            .into_iter()
            .filter(|lease| !lease.is_empty())
            .fold(caller, Caller::lease);
        let caller = match self.options.ask.as_str() {
            "nobody" => caller.approval(ApprovalMode::Refuse),
            "host" if event.can_prompt => caller.with_own_prompt(),
            "auto" if event.can_prompt && self.host.is_interactive() => caller.with_own_prompt(),
            _ => caller,
        };
        let is_confinable = |line: &&str| call.tool == SHELL_TOOL && !is_lone_cd(line);
        let line = call.arguments["command"].as_str().filter(is_confinable).map(str::to_owned);
        let gated = match line.as_ref().filter(|_| self.is_sandboxed(&desk, event)) {
            Some(line) => {
                desk.reserve(
                    &caller,
                    Job { folder: Some(folder), ..Job::new(SHELL_TOOL, json!({"command": line})) },
                )
                .await?
            }
            None => {
                desk.gate(&caller, Sample::new(ToolSpec::named(&call.tool, call.read_only), call.arguments))
                    .await?
            }
        };
        let clearance = match gated {
            Ok(clearance) => clearance,
            Err(refusal) => return Ok(self.host.decision(Decision::Deny(refusal.to_string()), None)),
        };
        let mut input = None;
        if let Some((permit, line)) = clearance.permit.zip(line) {
            let (agent, workspace) = (self.agent(), std::path::absolute(workspace)?);
            let words =
                ["exec", "-c", &line, "--permit", &permit, "--agent", &agent, "--role", &self.options.role];
            let command = own_command(
                &self.home,
                words.into_iter().chain([
                    "--run",
                    &event.session,
                    "--workspace",
                    &workspace.to_string_lossy(),
                ]),
            )?;
            input.insert(event.input.clone())["command"] = command.into();
        }
        let reason = format!("docket: {}", clearance.reason);
        // Behind a door the host has nobody to ask, and its commands go to the sandbox.
        let decision = match (clearance.must_ask, clearance.vouched || is_door) {
            (true, _) => Decision::Ask(reason),
            (_, true) => Decision::Allow(reason),
            _ => Decision::Abstain,
        };
        Ok(self.host.decision(decision, input))
    }

    /// Whether docket's sandbox takes the host's commands.
    fn is_sandboxed(&self, desk: &Desk, event: &Event) -> bool {
        let is_wanted =
            self.options.sandbox == "on" || (self.options.sandbox == "auto" && !self.host.has_own_sandbox());
        match desk {
            Desk::Local(runtime) => is_wanted && event.can_rewrite && runtime.has_sandbox(),
            Desk::Door(_) => event.can_rewrite,
            Desk::Remote(_) => false,
        }
    }

    async fn after(&self, event: &Event, result: &Result<Value, String>) -> Result<Option<Value>, Failure> {
        result.iter().for_each(|result| _ = self.answer.result.set(result.clone()));
        let desk = self.options.server.open(&self.home)?;
        let reported = desk.report_by_reference(&self.agent(), &event.reference(), result.clone()).await?;
        Ok(match (result, reported) {
            (Ok(original), Some(Ok(Ok(screened)))) if screened != *original => {
                Some(self.host.replacement(original, Ok(screened)))
            }
            (Ok(original), Some(Err(refusal))) => {
                Some(self.host.replacement(original, Err(format!("{refusal}. {WITHHELD}"))))
            }
            // A command in the sandbox has screened its own outcome, and no host lets a hook replace an error.
            _ => None,
        })
    }
}

/// It runs nothing, and lasts only in the host's own shell.
fn is_lone_cd(line: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || " _-./~@+'\"".contains(c);
    line.trim().strip_prefix("cd ").is_some_and(|folder| folder.chars().all(is_plain))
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
