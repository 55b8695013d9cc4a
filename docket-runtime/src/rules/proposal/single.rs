//! The rules that one call is enough for: an exact command, or a whole remote, host or tool.

use serde_json::{Value, json};

use super::shapes::has_word;
use super::{Need, Shape, Width, is_plain_tool};
use crate::rules::policy::HostRequest;
use crate::rules::render::shell_word;
use crate::rules::shell::{Command, PathScope, SandboxAccess, has_placeholders};

/// What makes a push more than plain, or sends it elsewhere. To a rule, `./origin` would pass for `origin`.
const NOT_A_PLAIN_PUSH: &[&str] =
    &["--force", "--delete", "--mirror", "--prune", "--repo", "--recurse-submodules", "--push-option", "./*"];
const NOT_A_PLAIN_FETCH: &[&str] =
    &["--force", "--all", "--multiple", "--prune-tags", "--refmap", "--recurse-submodules", "*:*", "./*"];
/// A host's tool with one of these in its name runs commands that docket does not judge.
const SHELLS: &str = "shell powershell bash terminal stdin";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Single {
    /// One command with exactly these words.
    Command {
        line: String,
        is_fed: bool,
        may_change: bool,
        access: Given,
    },
    /// Plain pushes to a git remote, or fetches from it.
    Remote {
        subcommand: String,
        remote: String,
        access: Given,
    },
    /// Any request from the sandbox to `NAME` or `NAME:PORT`.
    Host(String),
    /// The `fetch` tool's requests to one host.
    Fetch(String),
    Tool(String),
}

/// A command's access beyond the sandbox.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Given {
    json: String,
    words: String,
    /// In a subfolder, an agent could make a repository in which a remote's name leads anywhere.
    only_at_top: bool,
}

impl From<Single> for Need {
    fn from(single: Single) -> Self {
        Self { shape: Shape::Single(single), values: Vec::new(), example: None }
    }
}

impl Single {
    /// `None` unless it is one plain name or address, with or without a port.
    pub(crate) fn of_host(authority: &str) -> Option<Self> {
        HostRequest::of_authority(authority).map(|request| Self::Host(authority_of(&request)))
    }

    pub(super) fn of_command(
        command: &Command,
        access: &SandboxAccess,
        workspace: &str,
        width: Width,
    ) -> Result<Self, &'static str> {
        let subcommand =
            command.words.first().filter(|_| command.program == "git").map_or("", String::as_str);
        let uses_remote = width == Width::Sensible && ["push", "fetch", "pull"].contains(&subcommand);
        let access = Given {
            json: access.as_policy_field().to_string(),
            words: access.to_string(),
            only_at_top: uses_remote,
        };
        if uses_remote {
            let remote = named_remote(command)?;
            if subcommand != "pull" {
                return Ok(Self::Remote { subcommand: subcommand.into(), remote: remote.into(), access });
            }
        }
        let may_change = command.runs_code || !command.scripts.is_empty();
        if command.is_fed && (may_change || !command.described) {
            return Err("a command in it might run whatever it is fed");
        }
        let program = command.program_from(workspace);
        let words = std::iter::once(&program).chain(&command.arguments);
        if command.unknown.is_some() || words.clone().any(|word| has_placeholders(word)) {
            return Err("a part of it is unknown until it runs");
        }
        let line = words.map(|word| shell_word(word)).collect::<Vec<_>>().join(" ");
        Ok(Self::Command { line, is_fed: command.is_fed, may_change, access })
    }

    pub(super) fn of_tool(tool: &str, arguments: &Value) -> Option<Self> {
        if tool == "fetch" {
            let request = HostRequest::of_url(arguments["url"].as_str()?)?;
            return Some(Self::Fetch(authority_of(&request)));
        }
        let is_a_shell = !tool.starts_with("mcp__") && has_word(tool, SHELLS);
        (is_plain_tool(tool) && !is_a_shell).then(|| Self::Tool(tool.into()))
    }

    /// What a rule's id is made from.
    pub(super) fn name(&self) -> String {
        match self {
            Self::Remote { subcommand, remote, .. } => format!("git {subcommand} {remote}"),
            Self::Command { line: name, .. } | Self::Host(name) | Self::Fetch(name) | Self::Tool(name) => {
                name.clone()
            }
        }
    }

    pub(super) fn rule(&self) -> Value {
        let tool_is = |tool: &str| json!({"type": "tool", "names": [tool]});
        match self {
            Self::Command { line, is_fed, access, .. } => {
                let mut command = json!({"type": "command", "commands": [line], "exact": true});
                if !is_fed {
                    command["input"] = false.into();
                }
                access.rule_for(command)
            }
            Self::Remote { subcommand, access, .. } => {
                let except = if subcommand == "push" { NOT_A_PLAIN_PUSH } else { NOT_A_PLAIN_FETCH };
                access.rule_for(json!({"type": "command", "commands": [self.name()], "except": except}))
            }
            Self::Host(host) => json!({"match": {"type": "host", "names": [host]}}),
            Self::Fetch(host) => {
                json!({"match": {"type": "all", "of": [tool_is("fetch"), {"type": "host", "names": [host]}]}})
            }
            Self::Tool(tool) => json!({"match": tool_is(tool)}),
        }
    }

    /// What its rule allows, for a person.
    pub(super) fn in_words(&self) -> String {
        match self {
            Self::Command { line, is_fed, may_change, access } => {
                let fed = if *is_fed { ", whatever it is fed" } else { "" };
                let code = if *may_change { ", even once the code that it runs has changed" } else { "" };
                format!("exactly `{line}`{fed}{code}{}", access.in_words())
            }
            Self::Remote { subcommand, remote, access } if subcommand == "push" => format!(
                "plain pushes of any branch or tag to {remote}, with no force, delete or mirror{}",
                access.in_words()
            ),
            Self::Remote { remote, access, .. } => format!("fetching from {remote}{}", access.in_words()),
            Self::Host(host) => match host.strip_prefix("localhost:") {
                Some(port) => format!("every command to connect to this machine's port {port}"),
                None => format!("every command to send anything to {host}"),
            },
            Self::Fetch(host) => format!("the tool fetch to get any address at {host}"),
            Self::Tool(tool) => format!("every call of the tool {tool}, with any arguments"),
        }
    }
}

impl Given {
    fn rule_for(&self, command: Value) -> Value {
        // A command that runs anywhere but in the workspace's top has its folder among its paths.
        let names_no_path = json!({"type": "not", "match": {"type": "path", "globs": ["**"]}});
        let matched =
            if self.only_at_top { json!({"type": "all", "of": [command, names_no_path]}) } else { command };
        let mut rule = json!({"match": matched});
        if !self.words.is_empty() {
            rule["sandbox"] = serde_json::from_str(&self.json).unwrap_or_default();
        }
        rule
    }

    fn in_words(&self) -> String {
        let place = if self.only_at_top { ", from the workspace's top folder" } else { "" };
        if self.words.is_empty() { place.into() } else { format!("{place}. It gets: {}", self.words) }
    }
}

fn authority_of(HostRequest { host, port, .. }: &HostRequest) -> String {
    match port {
        Some(port) if host.contains(':') => format!("[{host}]:{port}"),
        Some(port) => format!("{host}:{port}"),
        None => host.clone(),
    }
}

/// The remote of a `git push`, `fetch` or `pull`.
fn named_remote(command: &Command) -> Result<&str, &'static str> {
    if command.files.iter().any(|file| file.scope != PathScope::Guess) {
        return Err("git runs outside the workspace's top folder, or is redirected to a file");
    }
    let is_name = |word: &&String| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.".contains(&b))
    };
    let remote = command.words[..command.certain_words].get(1).filter(is_name).map(String::as_str);
    remote.ok_or("git is not given a remote by name, and an agent can change which one it picks")
}
