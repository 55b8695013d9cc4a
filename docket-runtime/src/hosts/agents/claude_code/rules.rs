//! Claude Code's `deny` and `ask` lists, from every level of its settings and from its command line.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::hosts::Host;
use crate::hosts::host_rules::lists::{RuleLists, cover_line, split_rules};
use crate::hosts::host_rules::process::HostProcess;
use crate::hosts::host_rules::{HostCall, HostVerdict};
use crate::hosts::setup::settings::{self, strings};

/// A device profile of macOS, which is not JSON.
const DEVICE_PROFILE: &str = "/Library/Managed Preferences/com.anthropic.claudecode.plist";
const TRANSCRIPT_TAIL_BYTES: u64 = 1 << 20;

/// One level of the settings.
struct Level {
    origin: String,
    /// Where a path with one leading slash starts, if not in the project.
    folder: Option<PathBuf>,
    settings: Result<Value, String>,
    /// Claude Code heeds a project's `allow` list only once it is trusted, which docket cannot see.
    is_projects: bool,
}

impl Level {
    fn of_file(file: &Path, folder: Option<&Path>) -> Self {
        let (origin, folder) = (file.display().to_string(), folder.map(Path::to_owned));
        Self { origin, folder, settings: settings::read_json(file), is_projects: false }
    }

    /// The value is JSON, or the name of a file.
    fn of_option(option: &str, value: &str, project: &Path) -> Self {
        let file = project.join(value);
        let settings = match value.trim_start().starts_with('{') {
            true => serde_json::from_str(value).map_err(|error| format!("{option} is not JSON ({error})")),
            false if file.is_file() => return Self::of_file(&file, file.parent()),
            false => Err(format!("the file {value} of {option} is not there any more")),
        };
        Self { origin: option.into(), folder: None, settings, is_projects: false }
    }

    fn lists(&self) -> Result<RuleLists, String> {
        let settings = self.settings.as_ref()?;
        if settings.get("policyHelper").is_some() {
            return Err(format!("{} has a program supply its rules", self.origin));
        }
        let permissions = &settings["permissions"];
        let list = |name: &str| {
            serde_json::from_value::<Option<Vec<String>>>(permissions[name].clone())
                .map(Option::unwrap_or_default)
                .map_err(|_| format!("\"{name}\" in {} is not a list of rules", self.origin))
        };
        let folder = self.folder.as_ref().map(|folder| folder.display().to_string());
        Ok(RuleLists { origin: self.origin.clone(), folder, deny: list("deny")?, ask: list("ask")? })
    }
}

pub(super) fn verdict(call: &HostCall, process: &HostProcess) -> HostVerdict {
    let levels = match levels(&call.event.project, process) {
        Ok(levels) => levels,
        Err(why) => return HostVerdict::Unknown(why),
    };
    let deny = split_rules(&process.lists(&["--disallowedTools", "--disallowed-tools"]));
    let of_option = RuleLists { origin: "--disallowedTools".into(), deny, ..RuleLists::default() };
    let deny = denied_by_skills(&call.event.raw);
    let of_skills = RuleLists { origin: "a skill that is in use".into(), deny, ..RuleLists::default() };
    let of_mode = match call.event.mode.as_deref() {
        // That mode runs what the user has allowed, and would not recognise it once it is rewritten.
        Some("dontAsk") if cover_line(call, &allow_rules(&levels, process)) => HostVerdict::Free,
        _ => call.verdict_of_mode(),
    };
    let lists = levels.iter().map(Level::lists).chain([Ok(of_option), Ok(of_skills)]);
    lists
        .map(|lists| lists.map_or_else(HostVerdict::Unknown, |lists| lists.verdict(call)))
        .fold(of_mode, HostVerdict::max)
}

fn levels(project: &Path, process: &HostProcess) -> Result<Vec<Level>, String> {
    if Path::new(DEVICE_PROFILE).exists() || process.has_option("--managed-settings-in-initialize") {
        return Err("Claude Code has managed settings that docket cannot read".into());
    }
    let sources = process.values(&["--setting-sources"]).pop();
    let is_read = |source: &str| sources.is_none_or(|sources| sources.contains(source));
    let own = Host::ClaudeCode.settings_folder()?;
    let mut levels: Vec<_> = super::managed_files()?.iter().map(|file| Level::of_file(file, None)).collect();
    if is_read("user") {
        levels.push(Level::of_file(&own.join("settings.json"), Some(&own)));
    }
    let mut project_files = Vec::new();
    if is_read("project") {
        project_files.push(project.join(".claude/settings.json"));
    }
    if is_read("local") {
        project_files
            .extend(local_folders(project).iter().map(|folder| folder.join(".claude/settings.local.json")));
    }
    levels.extend(project_files.iter().map(|file| Level { is_projects: true, ..Level::of_file(file, None) }));
    for option in ["--settings", "--managed-settings"] {
        levels.extend(process.values(&[option]).iter().map(|value| Level::of_option(option, value, project)));
    }
    Ok(levels)
}

/// Local settings are kept at the repository's root, and a linked worktree shares the main one's.
fn local_folders(project: &Path) -> Vec<PathBuf> {
    let root = settings::repository_root(project);
    let main = root.and_then(|root| {
        let link = std::fs::read_to_string(root.join(".git")).ok()?;
        let git_folder = root.join(link.strip_prefix("gitdir:")?.trim());
        Some(git_folder.ancestors().find(|folder| folder.ends_with(".git"))?.parent()?.to_owned())
    });
    let mut folders: Vec<_> = [project].into_iter().chain(root).map(Path::to_owned).chain(main).collect();
    folders.dedup();
    folders
}

/// While a skill's `disallowed-tools` are in force, each of the user's records in the transcript lists them.
fn denied_by_skills(event: &Value) -> Vec<String> {
    let Some(main) = event["transcript_path"].as_str().map(PathBuf::from) else { return Vec::new() };
    let subagents = event["agent_id"]
        .as_str()
        .map(|id| main.with_extension("").join(format!("subagents/agent-{id}.jsonl")));
    let in_last_record = |transcript: PathBuf| {
        let tail = read_tail(&transcript).ok()?;
        let field = r#""skillDenies":"#;
        let record = tail.lines().rfind(|line| line.contains(r#""type":"user""#) || line.contains(field))?;
        serde_json::Deserializer::from_str(record.rsplit_once(field)?.1)
            .into_iter::<Vec<String>>()
            .next()?
            .ok()
    };
    subagents.into_iter().chain([main]).filter_map(in_last_record).flatten().collect()
}

fn read_tail(file: &Path) -> std::io::Result<String> {
    let (mut file, mut tail) = (std::fs::File::open(file)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TRANSCRIPT_TAIL_BYTES)))?;
    file.read_to_end(&mut tail)?;
    Ok(String::from_utf8_lossy(&tail).into_owned())
}

fn allow_rules(levels: &[Level], process: &HostProcess) -> Vec<String> {
    let heeded = || levels.iter().filter(|level| !level.is_projects).flat_map(|level| &level.settings);
    if heeded().any(|settings| settings["allowManagedPermissionRulesOnly"] == true) {
        return Vec::new();
    }
    let of_files =
        heeded().flat_map(|settings| strings(&settings["permissions"]["allow"])).map(str::to_owned);
    of_files.chain(split_rules(&process.lists(&["--allowedTools", "--allowed-tools"]))).collect()
}
