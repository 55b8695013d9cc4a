//! Gemini CLI's policy files, and the settings that become rules.

use std::path::{Path, PathBuf};

use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::hosts::Host;
use crate::hosts::host_rules::lists::split_rules;
use crate::hosts::host_rules::process::HostProcess;
use crate::hosts::host_rules::{HostCall, HostVerdict};
use crate::hosts::setup::settings::{self, strings};

const SHELL_NAMES: &[&str] = &["run_shell_command", "ShellTool"];

/// A rule of a later tier outranks all of an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Extension,
    Workspace,
    User,
    Admin,
}

#[derive(Deserialize)]
struct PolicyFile {
    #[serde(default)]
    rule: Vec<Rule>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    /// This and `command_prefix` are a text or a list of texts.
    tool_name: Value,
    command_prefix: Value,
    mcp_name: Option<String>,
    command_regex: Option<String>,
    args_pattern: Option<String>,
    decision: String,
    priority: i64,
    #[serde(flatten)]
    others: Map<String, Value>,
}

pub(super) fn verdict(call: &HostCall, process: &HostProcess) -> Result<HostVerdict, String> {
    let project = &call.event.project;
    let levels: Vec<_> = super::settings_files(project)?
        .iter()
        .map(|file| settings::read_json(file))
        .collect::<Result<_, _>>()?;
    let (mut matches, mut on_shell) = (Vec::new(), Vec::new());
    for (tier, file) in policy_files(project, &levels, process)? {
        let unreadable = |why: &str| format!("docket cannot read the rules in {} ({why})", file.display());
        let policy: PolicyFile =
            toml::from_str(&settings::read_text(&file)?).map_err(|error| unreadable(error.message()))?;
        for rule in policy.rule {
            if call.line().is_some() && rule.names_tool(call) {
                on_shell.push((tier, rule.clone(), file.clone()));
            }
            if rule.matches(call).map_err(|_| unreadable("a pattern is not valid"))? {
                matches.push((tier, rule, file.clone()));
            }
        }
    }
    deny_programs(call, &on_shell);
    let of_settings = verdict_of_settings(call, &levels, process);
    let restricting = matches.iter().filter(|(_, rule, _)| rule.decision != "allow");
    let Some((tier, rule, file)) = restricting.max_by_key(|(tier, rule, _)| (*tier, rule.priority)) else {
        return Ok(of_settings);
    };
    let may_be_outranked = matches.iter().any(|(other_tier, other, _)| {
        other.decision != "deny" && (other_tier, other.priority) >= (tier, rule.priority)
    });
    // Whether Gemini reads a workspace's policies depends on its version.
    let is_certain = !may_be_outranked && !rule.is_conditional() && *tier != Tier::Workspace;
    Ok(of_settings.max(match is_certain {
        true => HostVerdict::Deny(format!("it is denied by {}", file.display())),
        false => HostVerdict::Unknown(format!("a rule in {} may apply", file.display())),
    }))
}

/// Keeps each program that is surely denied, whatever its arguments, from starting in the sandbox.
/// Any other restricted command is only looked for in code.
fn deny_programs(call: &HostCall, rules: &[(Tier, Rule, PathBuf)]) {
    for (tier, rule, file) in rules {
        for prefix in strings(&rule.command_prefix).filter(|_| rule.decision != "allow") {
            call.restrict_in_code(prefix, &file.to_string_lossy());
        }
        let is_outranked = |program: &str| {
            rules.iter().any(|(other_tier, other, _)| {
                let may_be_about_it = other.command_prefix.is_null()
                    || strings(&other.command_prefix).any(|prefix| prefix.split(' ').next() == Some(program));
                may_be_about_it
                    && other.decision != "deny"
                    && (other_tier, other.priority) >= (tier, rule.priority)
            })
        };
        if rule.decision == "deny" && !rule.is_conditional() && *tier != Tier::Workspace {
            for program in strings(&rule.command_prefix).filter(|program| !is_outranked(program)) {
                call.deny_in_sandbox(program, &file.to_string_lossy());
            }
        }
    }
}

fn policy_files(
    project: &Path,
    levels: &[Value],
    process: &HostProcess,
) -> Result<Vec<(Tier, PathBuf)>, String> {
    let own = Host::Gemini.settings_folder()?;
    let mut places = vec![
        (Tier::Admin, Path::new(super::SYSTEM_FOLDER).join("policies")),
        (Tier::User, own.join("policies")),
        (Tier::Workspace, project.join(".gemini/policies")),
    ];
    let extensions = settings::files_in(&own.join("extensions"), "")?;
    places.extend(extensions.iter().map(|extension| (Tier::Extension, extension.join("policies"))));
    for (tier, option, setting) in
        [(Tier::User, "--policy", "policyPaths"), (Tier::Admin, "--admin-policy", "adminPolicyPaths")]
    {
        let given = process.values(&[option]).into_iter().flat_map(|paths| paths.split(',')).map(str::trim);
        for path in given.chain(levels.iter().flat_map(|level| strings(&level[setting]))) {
            let place = match path.strip_prefix("~/").zip(std::env::home_dir()) {
                Some((within, home)) => home.join(within),
                None => project.join(path),
            };
            if !place.exists() {
                return Err(format!("docket cannot find Gemini's policies at {path}"));
            }
            places.push((tier, place));
        }
    }
    let mut files = Vec::new();
    for (tier, place) in places {
        let found = if place.is_file() { vec![place] } else { settings::files_in(&place, ".toml")? };
        files.extend(found.into_iter().map(|file| (tier, file)));
    }
    Ok(files)
}

/// The lists under `tools` hold names, or a shell's name with a prefix, as in `run_shell_command(git)`.
fn verdict_of_settings(call: &HostCall, levels: &[Value], process: &HostProcess) -> HostVerdict {
    let list = |name: &'static str| levels.iter().flat_map(move |level| strings(&level["tools"][name]));
    let as_rule = |entry: &str| {
        let (name, prefix) = entry.trim_end_matches(')').split_once('(').unzip();
        Rule { tool_name: name.unwrap_or(entry).into(), command_prefix: prefix.into(), ..Rule::default() }
    };
    let restricting: Vec<_> = list("exclude").chain(list("confirmationRequired")).collect();
    for rule in
        restricting.iter().copied().map(as_rule).filter(|rule| call.line().is_some() && rule.names_tool(call))
    {
        strings(&rule.command_prefix).for_each(|prefix| call.restrict_in_code(prefix, "Gemini's settings"));
    }
    if let Some(entry) = restricting.iter().find(|entry| as_rule(entry).matches(call).unwrap_or(true)) {
        return HostVerdict::Unknown(format!("Gemini's settings restrict {entry}"));
    }
    // Once some commands are listed, Gemini denies all others.
    let given = split_rules(&process.lists(&["--allowed-tools"]));
    let listed = list("core").chain(list("allowed")).map(as_rule);
    let mut allowed = listed.chain(given.iter().map(|entry| as_rule(entry)));
    if allowed.any(|rule| !rule.command_prefix.is_null() && call.line().is_some() && rule.names_tool(call)) {
        return HostVerdict::Unknown("Gemini's settings list the commands that may run".into());
    }
    let starts_planning = process.values(&["--approval-mode"]).contains(&"plan")
        || levels.iter().any(|level| level["general"]["defaultApprovalMode"] == "plan");
    if starts_planning { HostVerdict::RestrictingMode } else { HostVerdict::Free }
}

impl Rule {
    /// Whether it depends on something that Gemini does not tell its hooks.
    fn is_conditional(&self) -> bool {
        ["modes", "interactive", "subagent", "toolAnnotations"]
            .iter()
            .any(|name| self.others.contains_key(*name))
    }

    fn names_tool(&self, call: &HostCall) -> bool {
        let (raw, input) = (&call.event.raw, &call.event.input);
        let server = raw["mcp_context"]["server_name"].as_str();
        if self
            .mcp_name
            .as_ref()
            .is_some_and(|wanted| server.is_none_or(|server| wanted != "*" && wanted != server))
        {
            return false;
        }
        let names = [&raw["tool_name"], &raw["mcp_context"]["tool_name"], &input["agent_name"]];
        let is_named = |wanted: &str| {
            let (start, end) = wanted.split_once('*').unzip();
            let fits = |name: &str| {
                start
                    .zip(end)
                    .map_or(name == wanted, |(start, end)| name.starts_with(start) && name.ends_with(end))
            };
            names.iter().filter_map(|name| name.as_str()).any(fits)
                || (call.line().is_some() && SHELL_NAMES.contains(&wanted))
        };
        self.tool_name.is_null() || strings(&self.tool_name).any(is_named)
    }

    /// Gemini tries a rule on the whole line, and on each command in it.
    fn matches(&self, call: &HostCall) -> Result<bool, regex::Error> {
        if !self.names_tool(call) {
            return Ok(false);
        }
        let mut commands: Vec<String> = call.line().map(str::to_owned).into_iter().collect();
        if call.line().is_some() {
            commands.extend(call.commands().iter().map(|command| command.source.to_string()));
            commands.extend(call.command_words().iter().map(|words| words.join(" ")));
        }
        if !self.command_prefix.is_null() {
            let ends_there =
                |rest: &str| rest.chars().next().is_none_or(|next| next.is_whitespace() || next == '"');
            let starts =
                |prefix| commands.iter().any(|command| command.strip_prefix(prefix).is_some_and(ends_there));
            return Ok(strings(&self.command_prefix).any(starts));
        }
        let pattern = match (&self.command_regex, &self.args_pattern) {
            (Some(command), _) => Regex::new(&format!(r#"\x00"command":"(?:{command})"#))?,
            (None, Some(arguments)) => Regex::new(arguments)?,
            (None, None) => return Ok(true),
        };
        let mut input = call.event.input.clone();
        Ok(pattern.is_match(&as_patterns_see(&input))
            || commands.into_iter().any(|command| {
                input["command"] = command.into();
                pattern.is_match(&as_patterns_see(&input))
            }))
    }
}

/// JSON with sorted keys, and a zero byte on both sides of each argument.
fn as_patterns_see(input: &Value) -> String {
    let mut sorted = input.clone();
    sorted.sort_all_objects();
    let arguments = sorted.as_object().into_iter().flatten();
    let arguments: Vec<_> =
        arguments.map(|(name, value)| format!("\0{}:{value}\0", Value::from(&**name))).collect();
    format!("{{{}}}", arguments.join(","))
}
