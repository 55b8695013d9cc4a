//! How each known agent program is started with docket's gate in place.

use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::board::Preset;
use crate::board::usage::Dialect;
use crate::rules::render::shell_word;
use serde_json::{Map, Value, json};

use super::attempt::Attempt;
use super::endpoint::AgentEndpoint;
use crate::hosts::Host;

/// Longer than any command may run, or any call wait.
const HOST_TIMEOUT_SECONDS: u64 = 900;

pub(super) fn dialect(preset: Preset) -> Dialect {
    match preset {
        Preset::ClaudeCode => Dialect::Claude,
        Preset::Codex => Dialect::Codex,
        Preset::Gemini => Dialect::Gemini,
        Preset::Opencode => Dialect::Opencode,
        Preset::Docket => Dialect::Docket,
    }
}

/// Whether a line of output shows that the model has answered, by when the program must have reached the gate.
pub(super) fn shows_work(preset: Preset, line: &str) -> bool {
    let event: Value = serde_json::from_str(line).unwrap_or_default();
    match (preset, event["type"].as_str().unwrap_or_default()) {
        (Preset::ClaudeCode, "assistant") => event["message"]["model"] != "<synthetic>",
        (Preset::Gemini | Preset::Opencode, "tool_use") | (Preset::Opencode, "step_start") => true,
        (Preset::Codex, "item.started" | "item.completed") => event["item"]["type"] != "error",
        _ => false,
    }
}

/// One attempt's settings for its preset, in docket's home, where no agent can reach them.
pub(super) struct PresetFiles {
    folder: tempfile::TempDir,
    /// A script that runs the `docket` program with this attempt's endpoint and lease.
    docket: PathBuf,
}

impl PresetFiles {
    pub(super) fn new(attempt: &Attempt, port: u16) -> io::Result<Self> {
        let parent = attempt.worker.settings_folder();
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&parent)?;
        let folder = tempfile::Builder::new()
            .prefix(&format!("{}.{}.", attempt.task.id, attempt.run.began_with))
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(parent)?;
        let docket = folder.path().join("docket");
        let [program, own] = [&attempt.worker.options.docket_program, &docket]
            .map(|path| shell_word(&path.to_string_lossy()).into_owned());
        let fixed = format!(
            "DOCKET_DOOR={} DOCKET_LEASE={} DOCKET_TASK={} DOCKET_SCRIPT={own}",
            AgentEndpoint::address(port),
            attempt.lease,
            attempt.task.id
        );
        std::fs::write(&docket, format!("{fixed} exec {program} \"$@\"\n"))?;
        Ok(Self { folder, docket })
    }

    /// The hook also runs when the session starts, which shows that it is in place before any tool is used.
    fn hooks(&self, host: Host, timeout: u64) -> Value {
        let docket = shell_word(&self.docket.to_string_lossy()).into_owned();
        let command = format!(
            "sh {docket} hook {host} --host-timeout {HOST_TIMEOUT_SECONDS}s || {{ echo 'docket: the hook could not run' >&2; exit 2; }}"
        );
        let handlers = json!([{"type": "command", "command": command, "timeout": timeout}]);
        let on_tool = host
            .events()
            .iter()
            .map(|event| (event.to_string(), json!([{"matcher": ".*", "hooks": handlers}])));
        Value::Object(on_tool.chain([("SessionStart".into(), json!([{"hooks": handlers}]))]).collect())
    }

    /// Writes the preset's settings, and gives its command line. The caller sends the prompt to its standard input.
    pub(super) fn command(&self, preset: Preset, attempt: &Attempt, prompt: &str) -> io::Result<Command> {
        let family = &attempt.worker.family;
        let mut command = match (family.command.first(), preset) {
            (Some(program), _) => Command::new(program),
            (None, Preset::ClaudeCode) => Command::new("claude"),
            (None, Preset::Docket) => Command::new(&attempt.worker.options.docket_program),
            (None, named) => Command::new(named.to_string()),
        };
        command.args(family.command.iter().skip(1)).current_dir(&attempt.folder).env("PWD", &attempt.folder);
        let is_dockets = |name: &std::ffi::OsString| name.as_encoded_bytes().starts_with(b"DOCKET_");
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_dockets(name) && preset != Preset::Docket)
        {
            command.env_remove(name);
        }
        match preset {
            // Without a hook's yes it denies whatever writes. No other settings are read, since their hooks would run outside the sandbox.
            Preset::ClaudeCode => {
                let hooks = self.hooks(Host::ClaudeCode, HOST_TIMEOUT_SECONDS);
                let settings = self.folder.path().join("settings.json");
                std::fs::write(
 &settings,
 json!({"hooks": hooks, "disableAllHooks": false, "disableSkillShellExecution": true, "sandbox": {"enabled": false}}).to_string(),
                )?;
                command.args([
                    "--print",
                    "--output-format",
                    "stream-json",
                    "--verbose",
                    "--permission-mode",
                    "default",
                ]);
                command.args(["--strict-mcp-config", "--setting-sources", "", "--settings"]).arg(settings);
            }
            Preset::Codex => {
                // In a project that the user trusts, Codex would start the repository's hooks and MCP servers.
                command.arg("-c").arg(format!("projects={}", as_toml(&distrust(&attempt.folder)?)));
                command.args([
                    "exec",
                    "--json",
                    "--skip-git-repo-check",
                    "--dangerously-bypass-approvals-and-sandbox",
                    "--dangerously-bypass-hook-trust",
                ]);
                let hooks = self.hooks(Host::Codex, HOST_TIMEOUT_SECONDS);
                for (event, groups) in hooks.as_object().into_iter().flatten() {
                    command.arg("-c").arg(format!("hooks.{event}={}", as_toml(groups)));
                }
            }
            Preset::Gemini => {
                let hooks = self.hooks(Host::Gemini, HOST_TIMEOUT_SECONDS * 1000);
                let policies = super::gemini_home::write(self.folder.path(), hooks)?;
                command.env("GEMINI_CLI_HOME", self.folder.path()).env("GEMINI_CLI_TRUST_WORKSPACE", "false");
                for policy in policies {
                    command.arg("--policy").arg(policy);
                }
                command.args(["--output-format", "stream-json"]);
            }
            // It has no hooks, so its own tools are denied and it gets docket's.
            Preset::Opencode => {
                // Whatever its options say, it loads the plugins of the folder that it starts in.
                let (empty, instructions) =
                    (self.folder.path().join("empty"), self.folder.path().join("where.md"));
                std::fs::create_dir(&empty)?;
                command.current_dir(&empty).env("PWD", &empty);
                let place = attempt.folder.display();
                std::fs::write(
                    &instructions,
                    format!(
                        "Your tools work in {place}. Ignore any other working directory that you are told of.\n"
                    ),
                )?;
                let serve = json!([
                    "sh",
                    "-c",
                    r#"cd "$1" && exec sh "$2" mcp serve"#,
                    "sh",
                    attempt.folder,
                    self.docket
                ]);
                let server =
                    json!({"type": "local", "command": serve, "timeout": HOST_TIMEOUT_SECONDS * 1000});
                let permission = json!({"*": "deny", "docket_*": "allow"});
                let settings = json!({"mcp": {"docket": server}, "instructions": [instructions], "agent": {"docket": {"mode": "primary", "permission": permission}}, "formatter": false, "lsp": false, "snapshot": false});
                command
                    .env("OPENCODE_CONFIG_CONTENT", settings.to_string())
                    .env("OPENCODE_DISABLE_PROJECT_CONFIG", "true");
                command.args(["run", "--format", "json", "--pure", "--agent", "docket"]);
            }
            Preset::Docket => {
                let file = self.folder.path().join("prompt");
                std::fs::write(&file, prompt)?;
                command
                    .env("DOCKET_HOME", attempt.worker.options.home.path())
                    .args(["run", "--json", "--prompt-file"])
                    .arg(file);
            }
        }
        if let Some(model) = &family.model {
            command.args(["--model", model]);
        }
        Ok(command)
    }
}

/// Codex's `projects` setting, with the folder and each one above it untrusted.
fn distrust(folder: &Path) -> io::Result<Value> {
    let real = folder.canonicalize()?;
    let untrusted =
        |folder: &Path| (folder.to_string_lossy().into_owned(), json!({"trust_level": "untrusted"}));
    Ok(folder.ancestors().chain(real.ancestors()).map(untrusted).collect::<Map<_, _>>().into())
}

/// JSON's strings and numbers are also TOML's.
fn as_toml(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(as_toml).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => format!(
            "{{{}}}",
            fields
                .iter()
                .map(|(name, value)| format!("{}={}", json!(name), as_toml(value)))
                .collect::<Vec<_>>()
                .join(",")
        ),
        other => other.to_string(),
    }
}
