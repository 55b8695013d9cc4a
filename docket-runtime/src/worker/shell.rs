//! Starts a program in the sandbox, and keeps the end of what it prints.

use std::collections::VecDeque;
use std::process::{Command, Stdio};

use crate::base::clock::format_duration;
use crate::exec::sandbox::{Confinement, ProcessGroup};
use crate::rules::shell::SandboxAccess;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::attempt::Attempt;
use super::report::AttemptEnd;

/// Enough that a secret at the edge of what is shown is still whole when it is masked.
const KEPT_BYTES: usize = 32 << 10;
const SHOWN_BYTES: usize = 4000;
/// How long a process that has left its group may keep the pipes open.
const LINGER: std::time::Duration = std::time::Duration::from_millis(500);

#[derive(Default)]
pub(super) struct OutputTail(VecDeque<u8>);

impl OutputTail {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
        self.0.drain(..self.0.len().saturating_sub(KEPT_BYTES));
    }

    pub(super) async fn read(&mut self, pipe: Option<impl AsyncRead + Unpin>) {
        let (Some(mut pipe), mut chunk) = (pipe, vec![0; 16 << 10]) else { return };
        while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
            self.push(&chunk[..length]);
        }
    }

    pub(super) fn text(&mut self, attempt: &Attempt) -> String {
        let masked = attempt.redactor.text(&String::from_utf8_lossy(self.0.make_contiguous()));
        masked[masked.ceil_char_boundary(masked.len().saturating_sub(SHOWN_BYTES))..].trim().to_owned()
    }
}

pub(super) fn misconfigured(what: &str) -> impl FnOnce(std::io::Error) -> AttemptEnd {
    move |error| AttemptEnd::Misconfigured(format!("cannot start {what}: {error}"))
}

/// Keeps something that removes a folder when it is dropped, and drops it off the executor.
pub(super) struct TemporaryFiles(Option<Box<dyn Send>>);

impl TemporaryFiles {
    pub(super) fn of(owner: impl Send + 'static) -> Self {
        Self(Some(Box::new(owner)))
    }
}

impl Drop for TemporaryFiles {
    fn drop(&mut self) {
        if let (Some(owner), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn_blocking(move || drop(owner));
        }
    }
}

impl Attempt {
    /// Call it where it may block.
    pub(super) fn confinement(&self, access: SandboxAccess) -> Result<Confinement, AttemptEnd> {
        let confinement = self.worker.checkpoint.confinement(&self.caller(), access);
        confinement.map_err(|error| AttemptEnd::Misconfigured(error.to_string()))
    }

    /// Runs a line of the workflow's or docket's own in the sandbox, without judging it.
    /// The inner result says whether the line succeeded, and both sides hold the end of its output.
    pub(super) async fn shell(
        &self,
        line: &str,
        network: bool,
        arguments: &[String],
    ) -> Result<Result<String, String>, AttemptEnd> {
        let mut command = Command::new("bash");
        command.args(["--noprofile", "--norc", "-c", &format!("exec 2>&1; {line}"), "bash"]).args(arguments);
        let confine = move |attempt: &Self| {
            let mut confinement =
                attempt.confinement(SandboxAccess { network, ..SandboxAccess::default() })?;
            confinement.apply(&mut command).map_err(misconfigured("the sandbox"))?;
            Ok::<_, AttemptEnd>((command, TemporaryFiles::of(confinement)))
        };
        let (mut command, _files) = self.off_thread(confine).await??;
        command
            .env("DOCKET_TASK", self.task.id.to_string())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = tokio::process::Command::from(command).spawn().map_err(misconfigured("bash"))?;
        let (group, mut output) = (child.id().map(ProcessGroup), OutputTail::default());
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let reading = async {
            // Only a line that bash cannot read says anything on standard error.
            output.read(stdout).await;
            output.read(stderr).await;
        };
        let status = self.wait(&mut child, group, reading).await;
        let text = output.text(self);
        Ok(status.map(|()| text.clone()).map_err(|why| format!("{why}\n{text}")))
    }

    /// Waits for the child within the time limit, then ends its group, and lets `reading` finish.
    pub(super) async fn wait(
        &self,
        child: &mut tokio::process::Child,
        group: Option<ProcessGroup>,
        reading: impl Future<Output = ()>,
    ) -> Result<(), String> {
        let mut reading = std::pin::pin!(futures_util::future::maybe_done(reading));
        let exit = async {
            let read_meanwhile = async {
                reading.as_mut().await;
                std::future::pending().await
            };
            tokio::select! { status = child.wait() => status, never = read_meanwhile => never }
        };
        let time_limit = self.worker.checkpoint.config().swarm.time_limit;
        let status = tokio::time::timeout(time_limit, exit).await;
        drop(group);
        let _ = tokio::time::timeout(LINGER, reading).await;
        match status {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => Err(status.to_string()),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err(format!("it outlasted the time limit of {}", format_duration(time_limit))),
        }
    }
}
