//! `docket undo` and `docket diff`. Every command here runs in a scratch folder that its test made.

mod diff;
mod elsewhere;
mod files;
mod git;
mod logged;
mod random;
mod unfinished;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use docket_runtime::CallId;
use docket_runtime::snapshots::{Scope, Snapshots};
use docket_tests::{Ran, Scratch, program};
use serde_json::json;

/// Each path with its type and mode, and its bytes or its link's target.
type Tree = BTreeMap<PathBuf, (u32, String)>;

/// A workspace beside a home whose rules allow every command.
struct Project {
    scratch: Scratch,
    root: PathBuf,
    calls: AtomicU32,
}

impl Project {
    /// `setup` is the user's shell line that fills it.
    fn with(setup: &str) -> Self {
        let scratch = Scratch::with_policies(&json!([]));
        let project = Self { root: scratch.path("ws"), scratch, calls: AtomicU32::new(0) };
        project.configure("");
        project.scratch.write("gitconfig", "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n[maintenance]\nauto = false\n");
        std::fs::create_dir(&project.root).unwrap();
        project.user(setup);
        project
    }

    fn with_git(setup: &str) -> Self {
        Self::with(&format!(
            "git init -q; echo one > a; echo two > b; git add .; git commit -qm first; {setup}"
        ))
    }

    /// Sets keys of the `[snapshots]` table.
    fn configure(&self, snapshots: &str) {
        let config = format!(
            "[defaults]\nwrite = \"allow\"\n[sandbox]\nenabled = false\n[snapshots]\nfree_bytes = 0\n{snapshots}"
        );
        self.scratch.write("home/config.toml", config);
    }

    fn command(&self, name: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.scratch.command(name);
        command.current_dir(&self.root).env("GIT_CONFIG_GLOBAL", self.scratch.path("gitconfig"));
        command
    }

    /// Runs a line that docket knows nothing of, and returns its output.
    #[track_caller]
    fn user(&self, line: &str) -> String {
        Ran::wait(self.command("bash").args(["-ec", line]).spawn().unwrap()).exits(0).stdout
    }

    fn snapshots(&self) -> Snapshots {
        Snapshots::of(&self.scratch.home, &self.scratch.home.config().unwrap().snapshots)
    }

    /// Runs a line as a call. Like a server's calls, it is not in this log.
    #[track_caller]
    fn call(&self, run: &str, line: &str) -> CallId {
        let call = CallId::from(format!("call-{:04}", self.calls.fetch_add(1, Ordering::Relaxed)));
        self.snapshots().before(&self.root, &call, Some(run), Scope::Workspace, None, &|_| {}).unwrap();
        self.user(line);
        self.snapshots().after(&call).unwrap();
        call
    }

    /// Runs a line as an allowed command that never reports its end.
    #[track_caller]
    fn killed_call(&self, run: &str, line: &str) {
        self.docket(&["gate", "--run", run, "--tool", "bash", "--args", r#"{"command": "./script"}"#])
            .exits(0);
        self.user(line);
    }

    /// Runs a line through the whole checkpoint.
    #[track_caller]
    fn exec(&self, run: &str, line: &str) {
        self.docket(&["exec", "--unattended", "--run", run, "-c", line]).exits(0);
    }

    /// Even as root, it has to respect read-only folders.
    fn docket_command(&self, arguments: &[&str]) -> Command {
        let is_root = cfg!(target_os = "linux") && nix::unistd::geteuid().is_root();
        let mut command = self.command(if is_root { "setpriv".into() } else { program("docket") });
        if is_root {
            command.args(["--bounding-set=-dac_override", "--inh-caps=-dac_override"]).arg(program("docket"));
        }
        command.args(arguments);
        command
    }

    fn docket(&self, arguments: &[&str]) -> Ran {
        Ran::wait(self.docket_command(arguments).spawn().unwrap())
    }

    fn undo(&self, name: &str) -> Ran {
        self.docket(&["undo", name, "--yes"])
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.root.join(name)).unwrap()
    }

    fn has(&self, name: &str) -> bool {
        self.root.join(name).symlink_metadata().is_ok()
    }

    fn tree(&self) -> Tree {
        tree_of(&self.root)
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        _ = Command::new("chmod").args(["-R", "u+rwx"]).arg(&self.root).output();
    }
}

fn tree_of(root: &Path) -> Tree {
    let (mut tree, mut waiting) = (Tree::new(), vec![root.to_owned()]);
    while let Some(folder) = waiting.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            let content = match path.read_link() {
                Ok(target) => target.into_os_string().into_encoded_bytes(),
                Err(_) if metadata.is_file() => std::fs::read(&path).unwrap(),
                Err(_) => Vec::new(),
            };
            let entry = (metadata.permissions().mode(), content.escape_ascii().to_string());
            tree.insert(path.strip_prefix(root).unwrap().to_owned(), entry);
            waiting.extend(metadata.is_dir().then_some(path));
        }
    }
    tree
}

/// Names only the paths that differ.
#[track_caller]
fn assert_same(found: &Tree, wanted: &Tree) {
    let differs = |path: &&PathBuf| found.get(*path) != wanted.get(*path);
    let differing: BTreeMap<_, _> = found
        .keys()
        .chain(wanted.keys())
        .filter(differs)
        .map(|path| (path, (found.get(path), wanted.get(path))))
        .collect();
    assert!(differing.is_empty(), "(found, wanted): {differing:?}");
}

/// The id that an undo printed.
fn id_of(ran: &Ran) -> String {
    ran.stdout.split("docket undo ").last().unwrap().trim().to_owned()
}
