//! What the end-to-end tests share: a scratch home, the real binary, and a terminal to run it in.

mod postgres;
mod service;
mod terminal;

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use docket_runtime::{Home, Runtime, RuntimeBuilder};
use serde_json::Value;
use tempfile::TempDir;

pub use postgres::{OwnServer, connect, new_database, postgres, run_sql, without_tls};
pub use service::{Service, host, reply};
pub use terminal::Terminal;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A program of this workspace, such as `docket` or `examples/support`, freshly built.
pub fn program(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(repository()).args(["build", "--quiet", "--workspace", "--bins"]);
        // With other features than this program's own, every crate would be built a second time.
        cargo.args(if cfg!(feature = "peers") {
            &["--features", "docket-tests/peers"][..]
        } else {
            &["--examples"]
        });
        // Build scripts watch these, and would run again if they saw this package's.
        for (name, _) in std::env::vars_os().filter(|(name, _)| {
            name.as_bytes().starts_with(b"CARGO_PKG_") || name.as_bytes().starts_with(b"CARGO_MANIFEST_")
        }) {
            cargo.env_remove(name);
        }
        assert!(cargo.args(folder.ends_with("release").then_some("--release")).status().unwrap().success());
        folder
    });
    FOLDER.join(name)
}

/// Polls until `find` has something. The bound only stops a test that would hang.
pub fn eventually<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Whether a real program that a test needs is here. `.ci/run` installs them all, so there none may be missing.
pub fn is_installed(program: &str) -> bool {
    let found = Command::new(program).arg("--version").output().is_ok_and(|output| output.status.success());
    assert!(found || std::env::var_os("DOCKET_TEST_ALL").is_none(), "{program} is not installed");
    if !found {
        // Not `eprintln!`, which the harness would hide.
        let _ = writeln!(std::io::stderr(), "skipped: a test that needs {program}");
    }
    found
}

/// A folder of its own, with docket's home inside it.
pub struct Scratch {
    pub folder: TempDir,
    pub home: Home,
    /// For its processes, if the store is in PostgreSQL.
    pub database_url: Option<String>,
}

impl Default for Scratch {
    fn default() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            home: Home::at(folder.path().canonicalize().unwrap().join("home")),
            folder,
            database_url: None,
        }
    }
}

impl Scratch {
    pub fn with_policies(policies: &Value) -> Self {
        let scratch = Self::default();
        scratch.write("home/policies/test.json", policies.to_string());
        scratch
    }

    /// The starter policies of `init --strict`, which hold any command that they do not list, and an empty workspace `ws`.
    pub fn initialised() -> Self {
        let scratch = Self::default();
        scratch.home.init_strict().unwrap();
        std::fs::create_dir(scratch.path("ws")).unwrap();
        scratch
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().with_file_name(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn runtime(&self) -> RuntimeBuilder {
        Runtime::builder().home(self.home.clone()).on_request(|_| {})
    }

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path("home/docket.db")).unwrap()
    }

    pub fn command(&self, name: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(name);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"DOCKET_")) {
            command.env_remove(name);
        }
        command.current_dir(self.folder.path()).env("DOCKET_HOME", self.home.path());
        command
            .env_remove("CLICOLOR_FORCE")
            .env_remove("NO_COLOR")
            .envs(self.database_url.iter().map(|url| ("DOCKET_DATABASE_URL", url)));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn docket(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(program("docket"));
        command.args(arguments);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        Ran::wait(self.start(arguments))
    }

    pub fn start(&self, arguments: &[&str]) -> Child {
        self.docket(arguments).spawn().unwrap()
    }

    pub fn run_with_input(&self, arguments: &[&str], input: impl Into<Vec<u8>>) -> Ran {
        let mut child = self.docket(arguments).stdin(Stdio::piped()).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.into());
        std::thread::spawn(move || stdin.write_all(&input));
        Ran::wait(child)
    }

    /// The tokens of the pending requests, once there are so many.
    pub fn pending(&self, count: usize) -> Vec<String> {
        let listed = eventually("the requests appear", || {
            Some(self.run(&["approvals", "--json"]).lines()).filter(|all| all.len() == count)
        });
        listed.iter().map(|request| request["token"].as_str().unwrap().to_owned()).collect()
    }

    pub fn entries(&self) -> Vec<Value> {
        self.run(&["audit", "export"]).exits(0).lines()
    }

    pub fn actions(&self) -> Vec<String> {
        self.entries().iter().map(|entry| entry["action"].as_str().unwrap().to_owned()).collect()
    }

    pub fn assert_verifies(&self) {
        self.run(&["audit", "verify"]).exits(0);
    }
}

/// A process that has ended.
#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn wait(child: Child) -> Self {
        let Output { status, stdout, stderr } = child.wait_with_output().unwrap();
        Self {
            status: status.code(),
            stdout: String::from_utf8_lossy(&stdout).into(),
            stderr: String::from_utf8_lossy(&stderr).into(),
        }
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "no {text:?} in {self:#?}");
        self
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {self:#?}")))
            .collect()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let [only] = <[Value; 1]>::try_from(self.lines()).unwrap();
        only
    }
}
