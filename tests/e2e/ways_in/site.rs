//! What every way starts from: a home with the table's policies, a workspace, and a person who answers.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use docket_runtime::Answer;
use docket_runtime::sandbox::Support;
use docket_tests::{Scratch, Service, program};
use serde_json::json;

use super::table::{KEY, Row};

pub struct Site {
    pub scratch: Scratch,
}

pub fn has_namespaces(purpose: &str) -> bool {
    let found = Support::probe(&Default::default()).namespaces;
    assert!(found || std::env::var_os("DOCKET_TEST_ALL").is_none(), "this system has no namespaces");
    if !found {
        // Not `eprintln!`, which the harness would hide.
        let _ = writeln!(std::io::stderr(), "skipped: {purpose}, since there are no namespaces");
    }
    found
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

impl Site {
    pub fn new() -> Self {
        let scratch = Scratch::default();
        scratch.write("home/policies/table.json", include_str!("../../cases/ways_in.policies.json"));
        scratch.write("ws/notes.txt", "buy milk\n");
        scratch.write("ws/service.txt", format!("use {KEY}\n"));
        scratch.write("ws/.env", "COLOUR=blue\n");
        std::os::unix::fs::symlink(".env", scratch.path("ws/link")).unwrap();
        for folder in ["user", "worktrees"] {
            std::fs::create_dir(scratch.path(folder)).unwrap();
        }
        Self { scratch }
    }

    pub fn workspace(&self) -> PathBuf {
        self.scratch.path("ws")
    }

    /// A program in the workspace, which sees no settings of the person who runs the tests.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.scratch.command(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(self.workspace());
        command.env("HOME", self.scratch.path("user")).env("DOCKET_HOME", self.scratch.home.path());
        command
    }

    pub fn docket(&self) -> Command {
        self.command(program("docket"))
    }

    /// `docket` as on another machine: its own home has no policies, so only the server's can decide.
    pub fn docket_for(&self, server: &Server) -> Command {
        let mut command = self.docket();
        command.env("DOCKET_HOME", self.scratch.path("other-home"));
        command.env("DOCKET_SERVER", &server.service.url).env("DOCKET_TOKEN", &server.token);
        command
    }

    /// A server that shares the caller's disk.
    pub fn server(&self) -> Server {
        self.with_token(self.scratch.serve(&[]))
    }

    /// A server to which the workspace and a worker's worktrees are empty, so that it knows only what the caller tells it.
    pub fn distant_server(&self) -> Server {
        if !has_namespaces("hiding the workspace from the server") {
            return self.server();
        }
        self.scratch.home.set_up().unwrap();
        let script = r#"mount -t tmpfs none ws && mount -t tmpfs none worktrees && exec "$0" serve --json --listen 127.0.0.1:0"#;
        let mut unshare = self.scratch.command("unshare");
        unshare.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(program("docket"));
        self.with_token(Service::start(&mut unshare))
    }

    fn with_token(&self, service: Service) -> Server {
        let create =
            ["token", "create", "box", "--scope", "agent", "--role", "implementer", "--family", "scripted"];
        Server { service, token: self.scratch.run(&create).exits(0).stdout.trim().into() }
    }

    /// Answers each request as its row says while `work` runs. A request that no row expects is denied.
    pub fn with_approver<T>(&self, rows: &[Row], work: impl FnOnce() -> T) -> T {
        let runtime = self.scratch.runtime().build().unwrap();
        let answer_all = async || {
            for request in runtime.approvals().pending().await.unwrap() {
                let arguments = json!(request)["arguments"].take();
                let is_granted = rows.iter().any(|row| {
                    row.answer.as_deref() == Some("grant") && row.expected_log()["arguments"] == arguments
                });
                let answer = if is_granted { Answer::grant("lead") } else { Answer::deny("lead") };
                runtime.approvals().answer(&request.token, answer).await.unwrap().unwrap();
            }
        };
        std::thread::scope(|threads| {
            // Dropping the sender ends the approver, also when `work` panics.
            let (_working, ended) = channel::<()>();
            threads.spawn(move || {
                block_on(async {
                    while ended.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
                        answer_all().await;
                    }
                });
            });
            work()
        })
    }
}

pub struct Server {
    pub service: Service,
    /// An agent's.
    pub token: String,
}
