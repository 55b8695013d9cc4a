//! Copilot CLI's `--deny-tool` and `--deny-url`, its denied addresses, and its plan mode.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::hosts::Host;
use crate::hosts::host_rules::lists::{RuleLists, split_rules};
use crate::hosts::host_rules::process::HostProcess;
use crate::hosts::host_rules::{HostCall, HostVerdict};
use crate::hosts::setup::settings::{self, path_in_variable, strings};

const MANAGED_FILES: &[&str] = &[
    "/etc/github-copilot/managed-settings.json",
    "/Library/Application Support/GitHubCopilot/managed-settings.json",
];
const DEVICE_PROFILE: &str = "/Library/Managed Preferences/com.github.copilot.plist";
/// With these, another program drives Copilot and can give it rules.
const SERVER_OPTIONS: &[&str] = &["--acp", "--server", "--headless", "--ahp-host"];

pub(super) fn verdict(call: &HostCall, process: &HostProcess) -> Result<HostVerdict, String> {
    if !process.is_program("copilot") || SERVER_OPTIONS.iter().any(|option| process.has_option(option)) {
        return Err("docket cannot see the rules that Copilot was started with".into());
    }
    let own = Host::Copilot.settings_folder()?;
    // It tells from the words of a line whether that writes, so a rewritten line would pass.
    if is_planning(&own, &call.event.session, process) {
        return Err("Copilot is in plan mode".into());
    }
    refuse_managed_rules()?;
    let mut addresses = split_rules(&process.lists(&["--deny-url"]));
    for file in super::settings_files(&call.event.project)? {
        addresses.extend(strings(&settings::read_json(&file)?["deniedUrls"]).map(str::to_owned));
    }
    let mut verdict = HostVerdict::Free;
    let mut commands = RuleLists { origin: "Copilot's --deny-tool".into(), ..RuleLists::default() };
    let mut files = RuleLists { origin: commands.origin.clone(), ..RuleLists::default() };
    for rule in split_rules(&process.lists(&["--deny-tool"])) {
        let (kind, argument) = rule.trim_end_matches(')').split_once('(').unwrap_or((&rule, ""));
        match kind {
            "shell" if argument.is_empty() => commands.deny.push("Bash".into()),
            "shell" => commands.deny.push(format!("Bash({}:*)", argument.trim_end_matches(":*"))),
            "url" => addresses.push(argument.into()),
            "write" if call.line().is_some() && !argument.is_empty() => {
                // In these lists, an absolute path starts with two slashes.
                let root = if argument.starts_with('/') { "/" } else { "" };
                files.deny.push(format!("Edit({root}{argument})"));
            }
            // It is about files or an MCP server. Such calls are not rewritten, so Copilot can judge them.
            _ if call.line().is_none() => verdict = HostVerdict::Unknown(format!("Copilot denies {rule}")),
            _ => {}
        }
    }
    if let Some(address) = addresses.iter().find(|address| may_reach(call, address)) {
        verdict = HostVerdict::Unknown(format!("Copilot denies the address \"{address}\""));
    }
    files.shape_sandbox(call, &[])?;
    Ok(verdict.max(commands.verdict(call)))
}

/// An empty `address` stands for all.
fn may_reach(call: &HostCall, address: &str) -> bool {
    let without_scheme = address.rsplit("://").next().unwrap_or_default();
    let host = without_scheme.split(['/', ':']).next().unwrap_or_default().trim_start_matches(['*', '.']);
    let sign = if host.is_empty() { "://".into() } else { host.to_lowercase() };
    match call.line() {
        Some(line) => {
            let words = call.command_words().concat();
            words.iter().map(String::as_str).chain([line]).any(|text| text.to_lowercase().contains(&sign))
        }
        None => call.translated.tool == "fetch",
    }
}

/// Its events name no mode, but the session's record has each change of it.
fn is_planning(own: &Path, session: &str, process: &HostProcess) -> bool {
    let record = std::fs::File::open(own.join("session-state").join(session).join("events.jsonl"));
    let lines = record.into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    let last_change = lines.filter(|line| line.contains(r#""type":"session.mode_changed""#)).last();
    match last_change.and_then(|line| serde_json::from_str::<Value>(&line).ok()) {
        Some(change) => change["data"]["newMode"] == "plan",
        None => process.has_option("--plan") || process.values(&["--mode"]).contains(&"plan"),
    }
}

/// An organisation's rules come from a file on the machine, or from GitHub by way of Copilot's cache.
fn refuse_managed_rules() -> Result<(), String> {
    let caches = std::env::home_dir()
        .map(|home| home.join(if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" }));
    let cache = path_in_variable("COPILOT_CACHE_HOME")
        .or_else(|| Some(path_in_variable("XDG_CACHE_HOME").or(caches)?.join("copilot")));
    let cached = cache.map(|cache| settings::files_in(&cache.join("managed-settings"), "")).transpose()?;
    for file in MANAGED_FILES.iter().map(PathBuf::from).chain(cached.into_iter().flatten()) {
        if settings::read_text(&file)?.split(['"', '\\']).any(|word| word == "deny" || word == "ask") {
            return Err(format!("docket cannot read the rules in {}", file.display()));
        }
    }
    match Path::new(DEVICE_PROFILE).exists() {
        true => Err("Copilot has managed settings that docket cannot read".into()),
        false => Ok(()),
    }
}
