//! Runs the agent, reads its usage, and makes sure that it is behind the gate.

use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::board::usage::Meter;
use crate::board::{Preset, StageKind};
use crate::exec::sandbox::{ProcessGroup, is_system_path};
use crate::rules::shell::SandboxAccess;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::attempt::Attempt;
use super::endpoint::AgentEndpoint;
use super::presets::{self, PresetFiles};
use super::prompt;
use super::report::AttemptEnd;
use super::shell::{OutputTail, TemporaryFiles, misconfigured};

const LONGEST_LINE: u64 = 16 << 20;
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

    pub(super) async fn run_agent(&self, prompt: &str) -> Result<AttemptEnd, AttemptEnd> {
        let (family, owned_prompt) = (&self.worker.family, prompt.to_owned());
        let Launch { mut command, listener, port, files: _files } =
            self.off_thread(move |attempt| attempt.prepare_agent(&owned_prompt)).await??;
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
        let mut child = tokio::process::Command::from(command).spawn().map_err(misconfigured(&program))?;
        let group = child.id().map(ProcessGroup);
        let _watchdog = child.id().map(watchdog).transpose().map_err(misconfigured("sh"))?;
        let endpoint = AgentEndpoint::open(self, listener).map_err(misconfigured("the gate"))?;

        let must_connect = family.preset.filter(|_| !has_own_checkpoint);
        let mut meter = family.preset.map(presets::dialect).or(family.dialect).map(Meter::new);
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (mut printed, mut complaints, acted_ungated) =
            (OutputTail::default(), OutputTail::default(), tokio::sync::Notify::new());
        // Only the end of the output is kept, so a reviewer's objection is noted as it goes by.
        let (is_review, mut objection) = (self.stage().kind == StageKind::Review, None);
        let feed = async {
            let Some(mut stdin) = stdin else { return };
            let _ = stdin.write_all(prompt.as_bytes()).await;
        };
        let follow = async {
            let (Some(mut stdout), mut line) = (stdout.map(BufReader::new), Vec::new()) else { return };
            while let Ok(1..) = (&mut stdout).take(LONGEST_LINE).read_until(b'\n', &mut line).await {
                printed.push(&line);
                let text = String::from_utf8_lossy(&line);
                if is_review && objection.is_none() && prompt::objects(&text) {
                    objection = Some(self.redactor.text(text.trim()).to_string());
                }
                if !endpoint.has_been_reached()
                    && must_connect.is_some_and(|preset| presets::shows_work(preset, &text))
                {
                    acted_ungated.notify_one();
                }
                if let Some(meter) = &mut meter {
                    meter.feed(&text);
                    *self.usage.lock() = meter.usage();
                }
                line.clear();
            }
        };
        let never_connected = async {
            tokio::time::sleep(FIRST_CONTACT).await;
            if must_connect.is_none() || endpoint.has_been_reached() {
                std::future::pending().await
            }
        };
        let reading = async { _ = tokio::join!(feed, follow, complaints.read(stderr)) };
        let status = tokio::select! {
            biased;
            () = acted_ungated.notified() => None,
            () = never_connected => None,
            status = self.wait(&mut child, group, reading) => Some(status),
        };
        let Some(status) = status.filter(|_| must_connect.is_none() || endpoint.has_been_reached()) else {
            let said = [complaints.text(self), printed.text(self)].join("\n");
            return Err(AttemptEnd::Misconfigured(format!(
                "{program} never reached docket's gate, so it was stopped and its work is discarded. It said: {}",
                said.trim()
            )));
        };
        // A verdict must be the model's own words, and never something that a tool printed.
        let answer = match meter.as_ref().map(Meter::answer) {
            Some(answer) if !answer.is_empty() || family.preset.is_some() => answer.to_owned(),
            _ => match (objection, printed.text(self)) {
                (Some(objection), end) if !end.lines().any(|line| line.trim() == objection) => {
                    format!("{objection}\n{end}")
                }
                (_, end) => end,
            },
        };
        let (verdict, stated) = (is_review.then(|| prompt::verdict_in(&answer)), endpoint.stated_end());
        let contradicts =
            matches!(stated, Some(AttemptEnd::Advance { .. })) && answer.lines().any(prompt::objects);
        let overruling = verdict.clone().filter(|verdict| {
            status.is_ok() && (contradicts || matches!(verdict, AttemptEnd::Reject { .. }))
        });
        Ok(match (overruling.or(stated), status) {
            (Some(stated), status) if status.is_ok() || !matches!(stated, AttemptEnd::Advance { .. }) => {
                stated
            }
            (_, Err(why)) => AttemptEnd::Fail(format!(
                "the agent failed ({why}): {}",
                Some(complaints.text(self)).filter(|text| !text.is_empty()).unwrap_or(answer)
            )),
            (_, Ok(())) => {
                verdict.unwrap_or(AttemptEnd::Advance { to: None, commit: None, note: Some(answer) })
            }
        })
    }
}
