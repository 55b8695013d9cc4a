//! Runs the agent, reads its usage, and makes sure that it is behind the gate.

use std::net::{Ipv4Addr, TcpListener};
use std::process::{Command, Stdio};
use std::time::Duration;

use docket_runtime::board::{Preset, StageKind};
use docket_runtime::sandbox::ProcessGroup;
use docket_runtime::usage::Meter;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::attempt::Attempt;
use super::ending::Ending;
use super::endpoint::AgentEndpoint;
use super::presets::{self, Setup};
use super::prompt;
use super::shell::{Tail, misconfigured};

const LONGEST_LINE: u64 = 16 << 20;
/// How long a preset may take to reach docket for the first time.
const FIRST_KNOCK: Duration = Duration::from_secs(120);

/// Ends the process group if this process is killed, which closes the pipe that the watchdog reads.
fn watchdog(leader: u32) -> std::io::Result<tokio::process::Child> {
    let mut command = tokio::process::Command::new("sh");
    command
        .args(["-c", &format!("read -r _; kill -s KILL -- -{leader}")])
        .process_group(0)
        .kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

impl Attempt<'_> {
    pub(super) async fn run_agent(&self, prompt: &str) -> Ending {
        self.try_agent(prompt).await.unwrap_or_else(|early| early)
    }

    async fn try_agent(&self, prompt: &str) -> Result<Ending, Ending> {
        let family = &self.worker.family;
        let (mut confinement, mut listener, mut _setup) = (None, None, None);
        let (mut command, port) = match (family.preset, family.command.split_first()) {
            (Some(preset), _) => {
                let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(misconfigured("the gate"))?;
                let port = listener.insert(bound).local_addr().map_err(misconfigured("the gate"))?.port();
                let setup = _setup.insert(Setup::new(self, port).map_err(misconfigured("the gate"))?);
                let mut command = setup.command(preset, self, prompt).map_err(misconfigured("the gate"))?;
                std::os::unix::process::CommandExt::process_group(&mut command, 0);
                (command, port)
            }
            (None, Some((program, arguments))) => {
                let confined = confinement.insert(self.confinement(family.network, &family.env).await?);
                let port = confined.open_door().map_err(misconfigured("the gate"))?;
                // A path is meant from where the worker was started, and a review must not run the task's own copy.
                let mut command = Command::new(if program.contains('/') {
                    std::path::absolute(program).unwrap_or(program.into())
                } else {
                    program.into()
                });
                confined.apply(command.args(arguments)).map_err(misconfigured("the sandbox"))?;
                command.env("DOCKET_PROMPT", prompt[..prompt.floor_char_boundary(100_000)].replace('\0', ""));
                (command, port)
            }
            (None, None) => {
                return Err(Ending::Misconfigured("this role needs an agent; give --preset, or a program after --, or set one in config.toml".into()));
            }
        };
        let is_its_own_gate = family.preset == Some(Preset::Docket);
        command.envs([
            ("DOCKET_TASK", &self.task.id.to_string()),
            ("DOCKET_LEASE", &self.lease),
            ("DOCKET_ROLE", &self.run.role),
        ]);
        command.envs((!is_its_own_gate).then(|| ("DOCKET_DOOR", AgentEndpoint::address(port))));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let program = command.get_program().to_string_lossy().into_owned();
        let mut child = tokio::process::Command::from(command).spawn().map_err(misconfigured(&program))?;
        let group = child.id().map(ProcessGroup);
        let _watchdog = child.id().map(watchdog).transpose().map_err(misconfigured("sh"))?;
        let listener =
            confinement.as_mut().map(|confined| confined.take_door()).or(listener.map(Ok)).transpose();
        let door = listener
            .and_then(|listener| AgentEndpoint::open(self, listener))
            .map_err(misconfigured("the gate"))?;

        let must_knock = family.preset.filter(|_| !is_its_own_gate);
        let mut meter = family.preset.map(presets::dialect).or(family.dialect).map(Meter::new);
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (mut printed, mut complaints, acted_ungated) =
            (Tail::default(), Tail::default(), tokio::sync::Notify::new());
        // Only the end of the output is kept, and this must count wherever it stands.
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
                if !door.has_been_reached()
                    && must_knock.is_some_and(|preset| presets::shows_work(preset, &text))
                {
                    acted_ungated.notify_one();
                }
                if let Some(meter) = &mut meter {
                    meter.feed(&text);
                    self.usage.replace(meter.usage());
                }
                line.clear();
            }
        };
        let never_knocked = async {
            tokio::time::sleep(FIRST_KNOCK).await;
            if must_knock.is_none() || door.has_been_reached() {
                std::future::pending().await
            }
        };
        let reading = async { _ = tokio::join!(feed, follow, complaints.read(stderr)) };
        let status = tokio::select! {
            biased;
            () = acted_ungated.notified() => None,
            () = never_knocked => None,
            status = self.wait(&mut child, group, reading) => Some(status),
        };
        let Some(status) = status.filter(|_| must_knock.is_none() || door.has_been_reached()) else {
            let said = [complaints.text(self), printed.text(self)].join("\n");
            return Err(Ending::Misconfigured(format!(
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
        let (verdict, stated) = (is_review.then(|| prompt::verdict_in(&answer)), door.stated_ending());
        let contradicts =
            matches!(stated, Some(Ending::Advance { .. })) && answer.lines().any(prompt::objects);
        let overruling = verdict
            .clone()
            .filter(|verdict| status.is_ok() && (contradicts || matches!(verdict, Ending::Reject { .. })));
        Ok(match (overruling.or(stated), status) {
            (Some(stated), status) if status.is_ok() || !matches!(stated, Ending::Advance { .. }) => stated,
            (_, Err(why)) => Ending::Fail(format!(
                "the agent failed ({why}): {}",
                Some(complaints.text(self)).filter(|text| !text.is_empty()).unwrap_or(answer)
            )),
            (_, Ok(())) => verdict.unwrap_or(Ending::Advance { to: None, commit: None, note: Some(answer) }),
        })
    }
}
