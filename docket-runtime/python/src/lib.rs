//! The checkpoint for Python. JSON goes in and out, and no thread here ever calls Python: it waits on a pipe.

use std::collections::BTreeMap;
use std::io::{PipeReader, Read};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use docket_runtime::{Access, ApprovalMode, CallError, Caller, Effect, Home, Refusal, Runtime, ToolSpec};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

fn failure(error: impl ToString) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

#[derive(Deserialize)]
struct Call {
    tool: String,
    read_only: bool,
    paths: BTreeMap<String, Access>,
    shell_line: Option<String>,
    agent: String,
    role: String,
    workspace: Option<PathBuf>,
    run: Option<String>,
    lease: Option<String>,
    approval: Mode,
    timeout: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Wait,
    Park,
    Refuse,
}

impl Call {
    fn into_parts(self) -> PyResult<(Caller, ToolSpec)> {
        let spec = ToolSpec::new(self.tool, if self.read_only { Effect::Reads } else { Effect::Writes });
        let spec =
            self.paths.into_iter().fold(spec, |spec, (name, access)| spec.path(format!("/{name}"), access));
        let spec = self.shell_line.into_iter().fold(spec, |spec, name| spec.shell_line(format!("/{name}")));
        let caller = Caller::new(self.agent).role(self.role).approval(match self.approval {
            Mode::Wait => ApprovalMode::Wait,
            Mode::Park => ApprovalMode::Park,
            Mode::Refuse => ApprovalMode::Refuse,
        });
        let caller = self.workspace.into_iter().fold(caller, Caller::workspace);
        // Python opens a relative path from the current folder, wherever the workspace is.
        let caller = self.run.into_iter().fold(caller.folder(std::env::current_dir()?), Caller::run);
        let caller = self.lease.into_iter().fold(caller, Caller::lease);
        let timeout = self.timeout.map(Duration::try_from_secs_f64).transpose().map_err(failure)?;
        Ok((timeout.into_iter().fold(caller, Caller::timeout), spec))
    }
}

#[pyclass(frozen)]
struct Checkpoint {
    /// Only `None` while it is dropped.
    parts: Option<(tokio::runtime::Runtime, Runtime)>,
    process: u32,
}

#[pymethods]
impl Checkpoint {
    #[new]
    fn new(py: Python, home: Option<PathBuf>, secrets: Vec<String>) -> PyResult<Self> {
        let builder =
            home.map(Home::at).into_iter().fold(Runtime::builder(), |builder, home| builder.home(home));
        let runtime =
            py.detach(|| secrets.into_iter().fold(builder, |builder, secret| builder.secret(secret)).build());
        let threads = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        Ok(Self { parts: Some((threads, runtime.map_err(failure)?)), process: std::process::id() })
    }

    fn gate(&self, call: &str, arguments: String) -> PyResult<Pending> {
        let (caller, spec) = serde_json::from_str::<Call>(call).map_err(failure)?.into_parts()?;
        self.start(|runtime| async move {
            runtime.gate(&caller, &spec, arguments).await.map_or_else(refused, |clearance| json!(clearance))
        })
    }

    /// `outcome` is `{"Ok": RESULT}` or `{"Err": MESSAGE}`.
    fn report(&self, call: String, outcome: &str) -> PyResult<Pending> {
        let outcome = serde_json::from_str(outcome).map_err(failure)?;
        self.start(|runtime| async move {
            match runtime.report(&call, outcome).await.map(|result| (result.output, result.warnings)) {
                Ok((Ok(value), warnings)) => json!({"value": value, "warnings": warnings}),
                Ok((Err(CallError::Failed(message)), warnings)) => {
                    json!({"value": message, "warnings": warnings})
                }
                Ok((Err(CallError::Withheld(refusal) | CallError::Refused(refusal)), _)) => refused(refusal),
                Err(error) => json!({"refusal": {"kind": "gate_failed", "reason": error.to_string()}}),
            }
        })
    }
}

fn refused(refusal: Refusal) -> Value {
    json!({"refusal": refusal})
}

impl Checkpoint {
    fn start<F: Future<Output = Value> + Send + 'static>(
        &self,
        work: impl FnOnce(Runtime) -> F,
    ) -> PyResult<Pending> {
        let forked =
            || failure("this Docket was used before the process forked; make a new one in each process");
        let (threads, runtime) =
            self.parts.as_ref().filter(|_| self.process == std::process::id()).ok_or_else(forked)?;
        let ((ended, ending), answer, work) =
            (std::io::pipe()?, Arc::<OnceLock<String>>::default(), work(runtime.clone()));
        let (slot, ending) = (answer.clone(), Ending(ending));
        let task = threads.spawn(async move {
            let _ending = ending;
            _ = slot.set(work.await.to_string());
        });
        Ok(Pending { task, ended, answer })
    }
}

/// Threads do not survive a fork, so a child must not wait for them.
impl Drop for Checkpoint {
    fn drop(&mut self) {
        self.parts.take_if(|_| self.process != std::process::id()).into_iter().for_each(std::mem::forget);
    }
}

/// Writes a byte however its task ends. Closing would not do, since a forked child may hold the pipe too.
struct Ending(std::io::PipeWriter);

impl Drop for Ending {
    fn drop(&mut self) {
        _ = std::io::Write::write(&mut self.0, b".");
    }
}

#[pyclass(frozen)]
struct Pending {
    task: tokio::task::JoinHandle<()>,
    ended: PipeReader,
    answer: Arc<OnceLock<String>>,
}

#[pymethods]
impl Pending {
    /// Readable once the work has ended.
    fn fileno(&self) -> i32 {
        self.ended.as_raw_fd()
    }

    /// Ends the work, which withdraws its request. Returns its answer, if it had come to one.
    fn end(&self, py: Python) -> Option<String> {
        self.task.abort();
        py.detach(|| _ = (&self.ended).read_exact(&mut [0]));
        self.answer.get().cloned()
    }
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Checkpoint>()?;
    module.add_class::<Pending>()
}
