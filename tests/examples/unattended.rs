//! Measures how often the starter policies ask a person, by giving recorded calls to the real hook.
//!
//! `cargo run --example unattended -- [--strict] [--show] DOCKET FILE`
//!
//! A line of FILE is a run, `{"calls": [{"tool", "input", "cwd", "kind"}]}`, or one `{"command"}`. In both, the
//! workspace is `/repo` and the user's home `/home/user`. The hook only judges: no call is ever run.
//! `--show` lists the calls of kind `inside` that are held, and those of other kinds that pass.

use std::collections::{BTreeMap, HashSet};
use std::error::Error;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The kind of a call that stays in the workspace.
const INSIDE: &str = "inside";
/// The kind given to a command that comes without one.
const UNLABELLED: &str = "unlabelled";

#[derive(Deserialize)]
#[serde(untagged)]
enum Row {
    Run { calls: Vec<Call> },
    Line { command: String },
}

#[derive(Deserialize)]
struct Call {
    tool: String,
    input: Value,
    cwd: String,
    kind: String,
}

fn main() -> Result<()> {
    let (options, paths): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|word| word.starts_with("--"));
    let has = |option: &str| options.iter().any(|given| given == option);
    let [docket, file] = &paths[..] else { return Err("usage: [--strict] [--show] DOCKET FILE".into()) };
    let docket = fs::canonicalize(docket)?;
    // For each kind and group of tools: how many calls pass, and how many there are.
    let mut counts = BTreeMap::<(String, &str), (usize, usize)>::new();
    let (mut unattended_runs, mut inside_runs) = (0, 0);
    for calls in read_runs(file)? {
        let machine = Machine::new(&docket, &calls, has("--strict"))?;
        let mut needs_nobody = true;
        for call in &calls {
            let refusal = machine.judge(call)?;
            let tools = if call.tool == "Bash" { "shell commands" } else { "other calls" };
            let (passed, all) = counts.entry((call.kind.clone(), tools)).or_default();
            (*passed, *all) = (*passed + usize::from(refusal.is_none()), *all + 1);
            needs_nobody &= refusal.is_none();
            if has("--show") && (call.kind == UNLABELLED || (call.kind == INSIDE) == refusal.is_some()) {
                println!(
                    "{}",
                    json!({"kind": call.kind, "tool": call.tool, "input": call.input, "held": refusal})
                );
            }
        }
        if calls.iter().all(|call| call.kind == INSIDE) {
            (unattended_runs, inside_runs) = (unattended_runs + usize::from(needs_nobody), inside_runs + 1);
        }
    }
    let share =
        |part: usize, all: usize| format!("{part} of {all} ({:.1}%)", 100.0 * part as f64 / all as f64);
    for ((kind, tools), (passed, all)) in counts {
        eprintln!("{kind} {tools} that pass: {}", share(passed, all));
    }
    if inside_runs > 0 {
        eprintln!("runs wholly inside that need nobody: {}", share(unattended_runs, inside_runs));
    }
    Ok(())
}

/// The single commands of a file make one run together.
fn read_runs(file: &str) -> Result<Vec<Vec<Call>>> {
    let (mut runs, mut lines) = (Vec::new(), Vec::new());
    for row in fs::read_to_string(file)?.lines().filter(|row| !row.trim().is_empty()) {
        match serde_json::from_str(row)? {
            Row::Run { calls } => runs.push(calls),
            Row::Line { command } => lines.push(Call {
                tool: "Bash".into(),
                input: json!({"command": command}),
                cwd: "/repo".into(),
                kind: UNLABELLED.into(),
            }),
        }
    }
    runs.extend((!lines.is_empty()).then_some(lines));
    Ok(runs)
}

/// A scratch folder with a user's home, a new docket home, and a git repository that stands in for `/repo`.
struct Machine<'d> {
    docket: &'d Path,
    root: PathBuf,
    _folder: tempfile::TempDir,
}

impl<'d> Machine<'d> {
    fn new(docket: &'d Path, calls: &[Call], is_strict: bool) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let machine = Self { docket, root: folder.path().canonicalize()?, _folder: folder };
        fs::create_dir(machine.root.join("user"))?;
        fs::create_dir(machine.root.join("repo"))?;
        // The repository holds the folders that the run works in, and the files that it finds already there.
        let mut seen = HashSet::new();
        for call in calls.iter().filter(|call| call.kind == INSIDE) {
            let in_repository =
                |path: &str| Some(machine.root.join("repo").join(path.strip_prefix("/repo/")?));
            in_repository(&call.cwd).map(fs::create_dir_all).transpose()?;
            let file = call.input["file_path"].as_str().and_then(in_repository);
            if let Some(file) = file.filter(|file| seen.insert(file.clone()) && call.tool != "Write") {
                // An agent also reads folders by mistake, so a name may be wanted for both.
                _ = file.parent().map(fs::create_dir_all);
                _ = file.extension().map(|_| fs::write(&file, "old\n"));
            }
        }
        let commit = "-c user.name=test -c user.email=test@example.com commit -q --allow-empty -m start";
        for arguments in ["init -q", "add -A", commit] {
            succeed(machine.command("git").args(arguments.split(' ')))?;
        }
        succeed(machine.command(docket).arg("init").args(is_strict.then_some("--strict")))?;
        Ok(machine)
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", self.root.join("user")).env("CLAUDE_PROJECT_DIR", self.root.join("repo"));
        command.current_dir(self.root.join("repo"));
        command
    }

    /// Why the hook does not let the call through, if it does not.
    fn judge(&self, call: &Call) -> Result<Option<String>> {
        // The recordings leave out what was written.
        let mut input = match call.tool.as_str() {
            "Write" => json!({"content": "new\n"}),
            "Edit" => json!({"old_string": "old", "new_string": "new"}),
            _ => json!({}),
        };
        for (name, value) in call.input.as_object().into_iter().flatten() {
            input[name] = value.as_str().map_or_else(|| value.clone(), |text| self.moved_here(text).into());
        }
        let event = json!({
            "session_id": "run", "hook_event_name": "PreToolUse", "permission_mode": "default",
            "cwd": self.moved_here(&call.cwd), "tool_name": call.tool, "tool_input": input,
        });
        let mut hook = self.command(self.docket);
        hook.args(["hook", "claude-code", "--ask", "nobody"]);
        let mut hook = hook.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        hook.stdin.take().ok_or("the hook has no input")?.write_all(event.to_string().as_bytes())?;
        let output = hook.wait_with_output()?;
        let answer = serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default();
        let answer = &answer["hookSpecificOutput"];
        let reason = match answer["permissionDecision"].as_str() {
            Some("allow") => return Ok(None),
            // Without an answer the host decides, and for a shell command it would ask.
            None if output.status.success() && call.tool != "Bash" => return Ok(None),
            None => format!("left to the host {}", String::from_utf8_lossy(&output.stderr)),
            Some(_) => answer["permissionDecisionReason"].as_str().unwrap_or_default().to_owned(),
        };
        Ok(Some(reason.replace(&*self.root.to_string_lossy(), "")))
    }

    /// Moves `/repo`, its neighbours such as `/repo-web`, and `/home/user` into the scratch folder.
    fn moved_here(&self, text: &str) -> String {
        let root = self.root.to_string_lossy();
        let mut moved = String::new();
        for (number, piece) in text.split("/repo").enumerate() {
            let is_in_a_name = |c: char| c.is_alphanumeric() || "._-~}*)".contains(c);
            if number > 0 {
                let starts_a_path =
                    !moved.ends_with(is_in_a_name) && !piece.starts_with(char::is_alphanumeric);
                moved.extend([if starts_a_path { &*root } else { "" }, "/repo"]);
            }
            moved.push_str(piece);
        }
        moved.replace("/home/user", &format!("{root}/user"))
    }
}

fn succeed(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    if output.status.success() {
        return Ok(());
    }
    Err(format!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr)).into())
}
