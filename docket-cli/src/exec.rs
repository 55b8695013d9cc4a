//! `docket exec`: gate a command, then run it in the sandbox.

use std::io::{self, Write};

use clap::{ArgAction, ArgMatches};
use docket_runtime::api::Backend;
use docket_runtime::api::wire::Decision;
use docket_runtime::builtin::{self, Finished};
use docket_runtime::hosts::Handover;
use docket_runtime::policy::SHELL_TOOL;
use docket_runtime::sandbox::Support;
use docket_runtime::{
    CallError, Ceiling, Home, HostedCommand, PermitToken, Runtime, SandboxAccess, ToolCall, shell_word,
};
use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::gate::refuse;
use crate::interrupt::unless_interrupted;
use crate::options::{ApprovalOptions, CallerOptions};
use crate::output::{Output, note};

/// As a shell says "found, but not run".
pub const NOT_RUN: Exit = Exit::Of(126);
/// A host gives a command about two minutes, and its hook has taken the first snapshot already.
const LONGEST_SNAPSHOT_FOR_HOST: std::time::Duration = std::time::Duration::from_secs(30);

/// Gate a shell command, then run it in the sandbox; its own status, or 126 if it is refused or its output withheld
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("what").args(["line", "program", "long"]).required(true)), after_help = "\
Examples:
  docket exec -c 'cargo test 2>&1 | tail'
  docket exec --network -- cargo fetch")]
pub struct Exec {
    /// A bash line
    #[arg(short = 'c', long = "command", value_name = "LINE", allow_hyphen_values = true)]
    line: Option<String>,
    /// A program and its arguments, taken as they are
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    program: Vec<String>,
    /// End the command after this long [default and most: `command_timeout`, 10m]
    #[arg(long, value_name = "DURATION", value_parser = docket_runtime::parse_duration)]
    time_limit: Option<std::time::Duration>,
    /// From a hook that has gated this line already. It starts in the current folder
    #[arg(long, hide = true)]
    permit: Option<PermitToken>,
    /// The line is too long for an argument, so the hook has left it in the home
    #[arg(long, hide = true, requires = "permit")]
    long: bool,
    /// The hook has left the host's own rules there, for the sandbox
    #[arg(long, hide = true, requires = "permit")]
    host_rules: bool,
    /// The host's shell will go to the folder that the line ends in
    #[arg(long, hide = true, requires = "permit")]
    keep_folder: bool,
    #[command(flatten)]
    access: AccessOptions,
    #[command(flatten)]
    approval: ApprovalOptions,
    #[command(flatten)]
    caller: CallerOptions,
}

/// One option for each of [`SandboxAccess::FLAGS`].
struct AccessOptions(SandboxAccess);

impl clap::Args for AccessOptions {
    fn augment_args(command: clap::Command) -> clap::Command {
        let options = SandboxAccess::FLAGS.iter().map(|flag| {
            let option = clap::Arg::new(flag.name).long(flag.name).help(flag.help).action(ArgAction::Append);
            match flag.value {
                Some(name) => option.value_name(name),
                None => option.num_args(0).default_missing_value(""),
            }
        });
        command.next_help_heading("More than the sandbox gives (a person is asked)").args(options)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for AccessOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut options = Self(SandboxAccess::default());
        options.update_from_arg_matches(matches).map(|()| options)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for flag in SandboxAccess::FLAGS {
            for value in matches.get_many::<String>(flag.name).into_iter().flatten() {
                let invalid = |why| clap::Error::raw(clap::error::ErrorKind::InvalidValue, why);
                self.0.add_flag(flag, value).map_err(invalid)?;
            }
        }
        Ok(())
    }
}

impl Exec {
    pub fn has_run(&self) -> bool {
        self.caller.run.is_some()
    }

    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        // A hook has judged this line, so its home must still be there.
        let home = &if self.permit.is_some() { home.clone().existing() } else { home.clone() };
        // Trying out the kernel takes milliseconds of waiting, and its result is kept, so it can go on meanwhile.
        if let Ok(config) = home.config() {
            let _ = std::thread::Builder::new()
                .spawn(move || config.sandbox.enabled.then(|| Support::probe(&config.sandbox)));
        }
        let tool = if output.json { builtin::bash() } else { builtin::bash_for_terminal(show) };
        let backend = match Backend::for_running_tools(|| {
            Runtime::builder().home(home.clone()).tool(tool).build().map(Into::into)
        }) {
            Ok(backend) => backend,
            Err(error) => {
                refuse(&error.into(), output);
                return Ok(NOT_RUN);
            }
        };
        let unusable = |error: io::Error| Failure { exit: NOT_RUN, message: error.to_string() };
        let files = self.permit.as_ref().map(|permit| Handover::of(home, permit));
        let kept =
            files.as_ref().filter(|_| self.long).map(Handover::take_line).transpose().map_err(unusable)?;
        let line = kept.or(self.line).unwrap_or_else(|| {
            self.program.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")
        });
        let (mut caller, AccessOptions(mut access)) =
            (self.approval.apply(self.caller.caller()), self.access);
        if self.permit.is_some() || matches!(backend, Backend::Worker(_)) {
            let folder = std::env::current_dir()?;
            access.start_paths_at(&folder);
            caller = caller.folder(folder);
        }
        if let Some((permit, files)) = self.permit.zip(files.as_ref()) {
            let mut hosted = HostedCommand::default();
            hosted.rules = self.host_rules.then(|| files.take_rules()).transpose().map_err(unusable)?;
            hosted.keeps_folder = self.keep_folder;
            caller = caller.ceiling(Ceiling::from_env().map_err(unusable)?);
            caller = caller.permit(permit).hosted(hosted).snapshot_time_limit(LONGEST_SNAPSHOT_FOR_HOST);
        }
        let mut arguments = json!({"command": line});
        if !access.is_empty() {
            arguments["access"] = json!(access);
        }
        if let Some(limit) = self.time_limit {
            arguments["timeout_seconds"] = limit.as_secs_f64().into();
        }
        let running = backend.dispatch_tool(&caller, ToolCall::new(SHELL_TOOL, arguments));
        let interrupted = |failure| Failure { exit: Exit::Of(130), ..failure };
        let not_run = |failed| Failure { exit: NOT_RUN, ..Failure::from(failed) };
        let ended = unless_interrupted(running).await.map_err(interrupted)?.map_err(not_run)?;
        ended.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
        // The text also says whether the command ran, and only its output is withheld.
        let message = ended.text();
        let finished: Finished = match ended.output {
            Ok(value) => serde_json::from_value(value)
                .map_err(|_| Failure::trouble("the command ran, but a rule has masked its status"))?,
            Err(CallError::Refused(refusal) | CallError::Withheld(refusal)) => {
                let mut decision = Decision::from(refusal);
                decision.message = Some(message.clone());
                output.data(&decision);
                note(message);
                return Ok(NOT_RUN);
            }
            Err(CallError::Failed(_)) => return Err(Failure { exit: NOT_RUN, message }),
        };
        output.data(&finished);
        if !output.json && !finished.streamed {
            for stream in [builtin::Output::Stdout, builtin::Output::Stderr] {
                show(stream, &finished.bytes(stream));
            }
        }
        finished.notes.iter().for_each(|remark| note(format_args!("docket: {remark}")));
        if let Some(files) = files.filter(|_| self.keep_folder) {
            files.leave_folder(finished.folder.as_deref())?;
        }
        Ok(Exit::Of(finished.exit_code.try_into().unwrap_or(1)))
    }
}

fn show(output: builtin::Output, bytes: &[u8]) -> bool {
    match output {
        builtin::Output::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()).is_ok(),
        builtin::Output::Stderr => io::stderr().write_all(bytes).is_ok(),
    }
}
