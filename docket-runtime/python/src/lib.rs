//! The checkpoint for Python. Decisions and outcomes come back as the JSON of `api::wire`, and no thread here ever calls Python.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use docket_runtime::api::TextHook;
use docket_runtime::api::wire::{Decision, Mode, ScreenedOutcome};
use docket_runtime::{Access, Caller, Effect, Home, Refusal, Runtime, ToolSpec};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

fn failure(error: impl ToString) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

/// A tool, as the decorator describes it.
#[derive(Deserialize)]
struct ToolDescription {
    tool: String,
    read_only: bool,
    paths: BTreeMap<String, Access>,
    shell_line: Option<String>,
}

#[derive(Deserialize)]
struct CallerDescription {
    agent: String,
    role: String,
    workspace: Option<PathBuf>,
    run: Option<String>,
    /// The text of a JSON object.
    context: Option<String>,
    lease: Option<String>,
    approval: Mode,
    timeout: Option<f64>,
}

fn read<'a, T: Deserialize<'a>>(json: &'a str) -> PyResult<T> {
    serde_json::from_str(json).map_err(failure)
}

impl ToolDescription {
    fn into_spec(self) -> ToolSpec {
        let mut spec = ToolSpec::new(self.tool, if self.read_only { Effect::Reads } else { Effect::Writes });
        for (name, access) in self.paths {
            spec = spec.path(format!("/{name}"), access);
        }
        if let Some(name) = self.shell_line {
            spec = spec.shell_line(format!("/{name}"));
        }
        spec
    }
}

impl CallerDescription {
    fn into_caller(self) -> PyResult<Caller> {
        let mut caller = Caller::new(self.agent).role(self.role).approval(self.approval.into());
        if let Some(workspace) = self.workspace {
            caller = caller.workspace(workspace);
        }
        if let Some(run) = self.run {
            caller = caller.run(run);
        }
        if let Some(context) = self.context {
            caller = caller.context(context);
        }
        if let Some(lease) = self.lease {
            caller = caller.lease(lease);
        }
        if let Some(seconds) = self.timeout {
            caller = caller.timeout(Duration::try_from_secs_f64(seconds).map_err(failure)?);
        }
        Ok(caller)
    }
}

/// How many stores are open, and in which process. The interpreter's lock orders all changes.
static OPEN: AtomicU32 = AtomicU32::new(0);
static OPENER: AtomicU32 = AtomicU32::new(0);

/// Counts one open store. A child that inherits one has SQLite's record of its locks but not the locks, and would lose entries.
struct Open;

impl Open {
    fn new() -> PyResult<Self> {
        Self::check()?;
        OPENER.store(std::process::id(), Relaxed);
        OPEN.fetch_add(1, Relaxed);
        Ok(Self)
    }

    fn check() -> PyResult<()> {
        let is_inherited = OPEN.load(Relaxed) > 0 && OPENER.load(Relaxed) != std::process::id();
        if is_inherited {
            return Err(failure(
                "this process was forked during a gated call, so it cannot use the store; start it with \"spawn\"",
            ));
        }
        Ok(())
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}

#[pyclass(frozen)]
struct Checkpoint {
    /// Only `None` while it is dropped.
    parts: Option<(tokio::runtime::Runtime, Runtime, Open)>,
}

#[pymethods]
impl Checkpoint {
    #[new]
    fn new(py: Python, home: Option<PathBuf>, secrets: Vec<String>) -> PyResult<Self> {
        let open = Open::new()?;
        let builder =
            home.map(Home::at).into_iter().fold(Runtime::builder(), |builder, home| builder.home(home));
        let runtime =
            py.detach(|| secrets.into_iter().fold(builder, |builder, secret| builder.secret(secret)).build());
        let threads = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        Ok(Self { parts: Some((threads, runtime.map_err(failure)?, open)) })
    }

    fn gate(&self, caller: &str, tool: &str, arguments: String) -> PyResult<Pending> {
        // Python opens a relative path from the current folder, wherever the workspace is.
        let caller = read::<CallerDescription>(caller)?.into_caller()?.folder(std::env::current_dir()?);
        let spec = read::<ToolDescription>(tool)?.into_spec();
        self.start(|runtime| async move {
            runtime
                .gate(&caller, &spec, arguments)
                .await
                .map_or_else(refused, |clearance| json!(Decision::from(clearance)))
        })
    }

    fn screen(&self, caller: &str, is_input: bool, text: String) -> PyResult<Pending> {
        let caller = read::<CallerDescription>(caller)?.into_caller()?;
        let hook = if is_input { TextHook::Input } else { TextHook::Output };
        self.start(|runtime| async move {
            hook.screen(&runtime, &caller, &text)
                .await
                .map_or_else(refused, |text| json!(Decision::from(text)))
        })
    }

    fn report(&self, caller: &str, call: String, outcome: &str) -> PyResult<Pending> {
        let caller = read::<CallerDescription>(caller)?.into_caller()?;
        let outcome = read(outcome)?;
        self.start(|runtime| async move {
            match runtime.report_for(&caller, &call, outcome).await.map(ScreenedOutcome::try_from) {
                Ok(Ok(screened)) => json!(screened),
                Ok(Err(refusal)) => refused(refusal),
                Err(error) => json!({"allowed": false, "kind": "gate_failed", "reason": error.to_string()}),
            }
        })
    }
}

fn refused(refusal: Refusal) -> Value {
    json!(Decision::from(refusal))
}

impl Checkpoint {
    fn start<F: Future<Output = Value> + Send + 'static>(
        &self,
        work: impl FnOnce(Runtime) -> F,
    ) -> PyResult<Pending> {
        Open::check()?;
        let (threads, runtime, _) = self.parts.as_ref().ok_or_else(|| failure("it is closed"))?;
        let ((sender, answers), work) = (mpsc::channel(), work(runtime.clone()));
        let task = threads.spawn(async move {
            // Dropped last, so that the channel closes only once a request has been withdrawn.
            let sender = sender;
            let answer = work.await.to_string();
            _ = sender.send(answer);
        });
        Ok(Pending { task, answers: Mutex::new(answers), answer: OnceLock::new() })
    }
}

/// Threads do not survive a fork, so a child must not wait for them.
impl Drop for Checkpoint {
    fn drop(&mut self) {
        if Open::check().is_err() {
            std::mem::forget(self.parts.take());
        }
    }
}

/// It takes no file descriptor, so any number of calls can be under way.
#[pyclass(frozen)]
struct Pending {
    task: tokio::task::JoinHandle<()>,
    answers: Mutex<Receiver<String>>,
    answer: OnceLock<Option<String>>,
}

#[pymethods]
impl Pending {
    /// Whether the work has ended, or does within this time.
    fn wait(&self, py: Python, milliseconds: u64) -> bool {
        let receive = || {
            self.answers
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .recv_timeout(Duration::from_millis(milliseconds))
        };
        if self.answer.get().is_none() {
            match py.detach(receive) {
                Err(RecvTimeoutError::Timeout) => return false,
                ended => _ = self.answer.set(ended.ok()),
            }
        }
        true
    }

    /// Ends the work, which withdraws its request. Returns its answer, if it had come to one.
    fn end(&self, py: Python) -> Option<String> {
        self.task.abort();
        while Open::check().is_ok() && !self.wait(py, 1000) {}
        self.answer.get().cloned().flatten()
    }
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Checkpoint>()?;
    module.add_class::<Pending>()
}
