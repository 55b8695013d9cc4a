//! Runs the agent, reads its usage, and makes sure that it is behind the gate.

use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::board::usage::Usage;
use crate::board::{Cause, Execution, Preset, StageKind};
use crate::exec::sandbox::{ProcessGroup, is_system_path};
use crate::rules::shell::SandboxAccess;
use tokio::io::AsyncWriteExt;

use super::attempt::Attempt;
use super::credit::{Limit, limit_at_end_of};
use super::deliver::Statement;
use super::endpoint::AgentEndpoint;
use super::output::{AgentOutput, Heard, each_line};
use super::presets::{self, PresetFiles};
use super::prompt;
use super::report::AttemptEnd;
use super::shell::{TemporaryFiles, misconfigured};

/// A program that prints no events, does nothing and fails within this time is taken to have used no model.
const FAILS_AT_ONCE: Duration = Duration::from_secs(20);
/// How long a preset may take to reach docket for the first time.
const FIRST_CONTACT: Duration = Duration::from_secs(120);

/// Ends the process group if this process is killed, which closes the pipe that the watchdog reads.
fn watchdog(leader: u32) -> std::io::Result<tokio::process::Child> {
    let mut command = tokio::process::Command::new("sh");
    command
        .args(["-c", &format!("read -r _; kill -s KILL -- -{leader}")])
        .process_group(0)
        .kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

/// What the sandbox must show for an agent to start: the files that its command names, the folders from which those
/// may import others, and docket itself.
fn files_of_agent(program: &Path, arguments: &[String]) -> Vec<String> {
    let named =
        arguments.iter().map(Path::new).chain([program]).filter(|path| path.is_absolute() && path.is_file());
    let holds_other_files = |folder: &Path| {
        std::env::home_dir().into_iter().chain([std::env::temp_dir()]).any(|other| other.starts_with(folder))
    };
    let with_folder =
        |file: &Path| file.parent().filter(|folder| !holds_other_files(folder)).unwrap_or(file).to_owned();
    let all = named.map(with_folder).chain(std::env::current_exe());
    all.map(|path| path.to_string_lossy().into_owned()).filter(|path| !is_system_path(path)).collect()
}

/// An agent that is ready to start.
struct Launch {
    command: Command,
    listener: TcpListener,
    port: u16,
    files: TemporaryFiles,
}

/// How an agent ended.
struct Exit<'a> {
    status: &'a Result<(), String>,
    /// Whether it has brought a call to the gate.
    has_called: bool,
    took: Duration,
}

impl Attempt {
    /// It writes a preset's settings or lays out a sandbox, so call it where it may block.
    fn prepare_agent(&self, prompt: &str) -> Result<Launch, AttemptEnd> {
        let family = &self.worker.family;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(misconfigured("the gate"))?;
        let port = listener.local_addr().map_err(misconfigured("the gate"))?.port();
        if let Some(preset) = family.preset {
            let files = PresetFiles::new(self, port).map_err(misconfigured("the gate"))?;
            let mut command = files.command(preset, self, prompt).map_err(misconfigured("the gate"))?;
            command.process_group(0);
            return Ok(Launch { command, listener, port, files: TemporaryFiles::of(files) });
        }
        let Some((program, arguments)) = family.command.split_first() else {
            return Err(AttemptEnd::Misconfigured(
                "this role needs an agent; give --preset, or a program after --, or set one in config.toml"
                    .into(),
            ));
        };
        // A relative path starts where the worker was started, so that a review never runs the task's own copy.
        let program = if program.contains('/') {
            std::path::absolute(program).unwrap_or(program.into())
        } else {
            program.into()
        };
        let mut confinement = self.confinement(SandboxAccess {
            network: family.network,
            env: family.env.clone(),
            read: files_of_agent(&program, arguments),
            ports: Vec::from_iter(std::num::NonZeroU16::new(port)),
            ..SandboxAccess::default()
        })?;
        let mut command = Command::new(program);
        confinement.apply(command.args(arguments)).map_err(misconfigured("the sandbox"))?;
        command.env("DOCKET_PROMPT", prompt[..prompt.floor_char_boundary(100_000)].replace('\0', ""));
        Ok(Launch { command, listener, port, files: TemporaryFiles::of(confinement) })
    }

    /// `before` is the worktree's fingerprint. Any end but an advance is an error.
    pub(super) async fn run_agent(
        &self,
        prompt: &str,
        before: Option<&str>,
    ) -> Result<Statement, AttemptEnd> {
        let (family, owned_prompt) = (&self.worker.family, prompt.to_owned());
        // An agent that never started has used nothing, so its run is not unmeasured.
        let never_started = |_: &AttemptEnd| *self.usage.lock() = Usage::NOTHING;
        let launch = self.off_thread(move |attempt| attempt.prepare_agent(&owned_prompt)).await?;
        let Launch { mut command, listener, port, files: _files } = launch.inspect_err(never_started)?;
        // `docket run` has a checkpoint of its own on the same store, so it needs no endpoint.
        let has_own_checkpoint = family.preset == Some(Preset::Docket);
        command.envs([
            ("DOCKET_TASK", self.task.id.to_string().as_str()),
            ("DOCKET_LEASE", self.lease.as_str()),
            ("DOCKET_ROLE", self.run.role.as_str()),
        ]);
        if !has_own_checkpoint {
            command.env("DOCKET_DOOR", AgentEndpoint::address(port));
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let program = command.get_program().to_string_lossy().into_owned();
        // A sandboxed program dies with the thread that started it, so a short-lived blocking thread must not start it.
        let child = tokio::process::Command::from(command).spawn().map_err(misconfigured(&program));
        let mut child = child.inspect_err(never_started)?;
        let group = child.id().map(ProcessGroup);
        let _watchdog = child.id().map(watchdog).transpose().map_err(misconfigured("sh"))?;
        let endpoint = AgentEndpoint::open(self, listener).map_err(misconfigured("the gate"))?;

        let must_connect = family.preset.filter(|_| !has_own_checkpoint);
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (output, acted_ungated, started) =
            (AgentOutput::new(self), tokio::sync::Notify::new(), Instant::now());
        self.recording.lock().section("prompt", &format!("{prompt}--- agent"));
        let feed = async {
            let Some(mut stdin) = stdin else { return };
            let _ = stdin.write_all(prompt.as_bytes()).await;
        };
        let follow = each_line(stdout, |line| {
            output.take_printed(line);
            if !endpoint.has_been_reached()
                && must_connect.is_some_and(|preset| presets::shows_work(preset, line))
            {
                acted_ungated.notify_one();
            }
        });
        let never_connected = async {
            tokio::time::sleep(FIRST_CONTACT).await;
            if must_connect.is_none() || endpoint.has_been_reached() {
                std::future::pending().await
            }
        };
        let reading =
            async { _ = tokio::join!(feed, follow, each_line(stderr, |line| output.take_complaint(line))) };
        let status = tokio::select! {
            biased;
            () = acted_ungated.notified() => None,
            () = never_connected => None,
            status = self.wait(&mut child, group, reading) => Some(status),
            () = output.keep_board_told() => return Err(AttemptEnd::Lost),
        };
        // From here on, a budget does not stop the run, so its last report comes after this.
        self.enter(Execution::Checking, None).await?;
        self.report_usage().await;

        let (mut heard, stated) = (output.heard.into_inner(), endpoint.stated_end());
        let is_ungated = must_connect.is_some() && (status.is_none() || !endpoint.has_been_reached());
        // A preset reaches the gate when it starts, before it has done anything.
        let has_called = family.preset.is_none() && endpoint.has_been_reached();
        drop(endpoint);
        if let Some(status) =
            status.as_ref().filter(|_| matches!(stated, None | Some(AttemptEnd::Advance { .. })))
        {
            let exit = Exit { status, has_called, took: started.elapsed() };
            self.look_for_outside_cause(&mut heard, exit, before).await?;
        }
        let Some(status) = status.filter(|_| !is_ungated) else {
            let said = [heard.complaints.text(self), heard.printed.text(self)].join("\n");
            return Err(AttemptEnd::Misconfigured(format!(
                "{program} never reached docket's gate, so it was stopped and its work is discarded. It said: {}",
                said.trim()
            )));
        };
        self.statement_of(heard, stated, status)
    }

    /// Ends the attempt if the agent ran out of credit, or failed before it did any work.
    async fn look_for_outside_cause(
        &self,
        heard: &mut Heard,
        Exit { status, has_called, took }: Exit<'_>,
        before: Option<&str>,
    ) -> Result<(), AttemptEnd> {
        let (complaints, printed) = (heard.complaints.text(self), heard.printed.text(self));
        let errors = &heard.errors;
        let limit = match status {
            // Some programs exit with 0 after the error that ended their turn.
            Ok(()) => errors.limit().filter(|_| heard.meter.is_some()),
            Err(_) if errors.last_message().is_some() && errors.has_events => errors.limit(),
            Err(_) => errors
                .limit()
                .or_else(|| limit_at_end_of(&complaints))
                .or_else(|| limit_at_end_of(&printed).filter(|_| !errors.has_events)),
        };
        if status.is_ok() && limit.is_none() {
            return Ok(());
        }
        let has_spent = self.usage.lock().counts().into_iter().flatten().any(|count| count > 0);
        let has_worked =
            has_spent || errors.has_answered || has_called || self.fingerprint().await?.as_deref() != before;
        let is_prompt = took < FAILS_AT_ONCE.min(self.worker.checkpoint.config().swarm.time_limit);
        let would_have_said = self.worker.family.preset.is_some_and(|preset| preset != Preset::Docket);
        let is_idle = !has_worked && (is_prompt || would_have_said);
        if is_idle {
            *self.usage.lock() = Usage::NOTHING;
        }
        match (limit, status) {
            (Some(Limit { until, message }), _) => Err(AttemptEnd::Interrupt {
                cause: Cause::OutOfCredit { until },
                reason: format!("the agent is out of credit: {message}"),
            }),
            (None, Err(why)) if is_idle => {
                let said = [errors.last_message().unwrap_or_default(), &complaints, &printed];
                let said = said.into_iter().find(|text| !text.is_empty()).unwrap_or("it printed nothing");
                Err(AttemptEnd::Interrupt {
                    cause: Cause::Crashed,
                    reason: format!("the agent failed ({why}): {said}"),
                })
            }
            _ => Ok(()),
        }
    }

    fn statement_of(
        &self,
        mut heard: Heard,
        stated: Option<AttemptEnd>,
        status: Result<(), String>,
    ) -> Result<Statement, AttemptEnd> {
        // A verdict must be the model's own words, and never something that a tool printed.
        let answer = match heard.meter.as_ref().map(|meter| meter.answer()) {
            Some(answer) if !answer.is_empty() || self.worker.family.preset.is_some() => answer.to_owned(),
            _ => match (heard.objection, heard.printed.text(self)) {
                (Some(objection), end) if !end.lines().any(|line| line.trim() == objection) => {
                    format!("{objection}\n{end}")
                }
                (_, end) => end,
            },
        };
        let may_ask = self.worker.family.preset.is_some() && status.is_ok();
        let stated =
            stated.or_else(|| prompt::question_in(&answer).filter(|_| may_ask).map(AttemptEnd::Block));
        let verdict = (self.stage().kind == StageKind::Review).then(|| prompt::verdict_in(&answer));
        let excuse = match &stated {
            Some(AttemptEnd::Advance { note: Some(note), .. }) if !note.trim().is_empty() => {
                prompt::excuse_in(note).or(Some(note.clone()))
            }
            _ => prompt::excuse_in(&answer),
        };
        let contradicts =
            matches!(stated, Some(AttemptEnd::Advance { .. })) && answer.lines().any(prompt::objects);
        let overruling = verdict.clone().filter(|verdict| {
            status.is_ok() && (contradicts || matches!(verdict, AttemptEnd::Reject { .. }))
        });
        let end = match (overruling.or(stated), status) {
            (Some(stated), status) if status.is_ok() || !matches!(stated, AttemptEnd::Advance { .. }) => {
                stated
            }
            (_, Err(why)) => {
                let complaints = Some(heard.complaints.text(self)).filter(|text| !text.is_empty());
                let said = heard.errors.last_message().map(str::to_owned).or(complaints).unwrap_or(answer);
                AttemptEnd::Fail(format!("the agent failed ({why}): {said}"))
            }
            (_, Ok(())) => {
                verdict.unwrap_or(AttemptEnd::Advance { to: None, commit: None, note: Some(answer) })
            }
        };
        match end {
            AttemptEnd::Advance { to, note, .. } => Ok(Statement { to, note, excuse }),
            other => Err(other),
        }
    }
}
