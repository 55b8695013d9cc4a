//! Finds the files behind the name of one of Claude Code's skills, slash commands or subagents.
//! Where several files could be meant, it gives them all.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::text;
use crate::hosts::Host;
use crate::hosts::hook::event::Event;
use crate::hosts::host_rules::process::HostProcess;
use crate::hosts::setup::settings::read_json;

const MANAGED_FOLDERS: &[&str] =
    &["/etc/claude-code/.claude", "/Library/Application Support/ClaudeCode/.claude"];
/// The most files and folders to look at below one folder.
const MOST_ENTRIES: usize = 50_000;

pub(crate) struct Definition {
    pub path: PathBuf,
    pub text: String,
}

impl Definition {
    /// The root of the plugin that holds it, if one does.
    pub fn plugin(&self) -> Option<&Path> {
        self.path.ancestors().find(|folder| folder.join(".claude-plugin").is_dir())
    }

    fn calls_itself(&self, name: &str) -> bool {
        text::listed(&self.text, "name").join(" ").rsplit(':').next() == Some(name)
    }

    /// Whether `scope`, as in `scope:name`, is its plugin or a folder above it.
    fn is_in(&self, scope: &str) -> bool {
        let manifest =
            self.plugin().and_then(|root| read_json(&root.join(".claude-plugin/plugin.json")).ok());
        manifest.is_some_and(|manifest| manifest.get("name").is_some_and(|name| name == scope))
            || self.path.ancestors().any(|folder| folder.ends_with(scope))
    }
}

/// The places where Claude Code looks for skills.
pub(crate) struct SkillFolders {
    project: PathBuf,
    settings: PathBuf,
    /// Each holds `skills`, `commands` and `agents`.
    folders: Vec<PathBuf>,
    plugins: Vec<PathBuf>,
}

impl SkillFolders {
    pub fn new(event: &Event) -> Self {
        let settings = Host::ClaudeCode.settings_folder().unwrap_or_default();
        let process = HostProcess::find(&event.session);
        let given = |option: &'static str| {
            process
                .iter()
                .flat_map(move |process| process.lists(&[option]))
                .map(|path| event.project.join(path))
        };
        let above = event.project.ancestors().chain(event.folder.ancestors()).map(Path::to_owned);
        let mut folders: Vec<_> =
            above.chain(given("--add-dir")).map(|folder| folder.join(".claude")).collect();
        folders.extend(MANAGED_FOLDERS.iter().map(PathBuf::from).chain([settings.clone()]));
        folders.sort();
        folders.dedup();
        let mut plugins: Vec<_> = given("--plugin-dir").collect();
        // A marketplace with a `path` is a local folder, whose plugins may be loaded where they are.
        for (file, key) in [("installed_plugins.json", "installPath"), ("known_marketplaces.json", "path")] {
            let listing = read_json(&settings.join("plugins").join(file)).unwrap_or_default();
            add_paths(&listing, key, &mut plugins);
        }
        Self { project: event.project.clone(), settings, folders, plugins }
    }

    pub fn skills(&self, full_name: &str) -> Vec<Definition> {
        let (scope, name) = full_name.rsplit_once(':').unwrap_or(("", full_name));
        let own = |folders: &[PathBuf]| {
            skills_in(
                folders.iter().flat_map(|folder| [folder.join("skills"), folder.join("commands")]),
                name,
            )
        };
        let mut found = own(&self.folders);
        if scope.is_empty() && !found.is_empty() {
            return found;
        }
        let mut nested = below(&self.project);
        nested.retain(|path| path.ends_with(".claude") && !self.folders.contains(path));
        found.extend(own(&nested));
        let of_plugins = skills_in(self.plugins.iter().cloned(), name);
        if scope.is_empty() {
            // A plugin's skill answers to a bare name only if it gives itself that name.
            found.extend(of_plugins.into_iter().filter(|file| file.calls_itself(name)));
            return found;
        }
        found.extend(of_plugins);
        let is_in_scope = |file: &Definition| scope.split(':').any(|scope| file.is_in(scope));
        if !found.iter().any(is_in_scope) {
            found = skills_in([self.settings.join("plugins")].into_iter(), name);
        }
        found.retain(is_in_scope);
        found
    }

    pub fn agents(&self, full_name: &str) -> Vec<Definition> {
        let name = full_name.rsplit(':').next().unwrap_or_default();
        let plugins = self.plugins.iter().filter(|_| name != full_name);
        let files = self.folders.iter().chain(plugins).flat_map(|folder| below(&folder.join("agents")));
        let is_meant = |file: &Definition| {
            file.calls_itself(name) || file.path.file_stem().is_some_and(|stem| stem == name)
        };
        files.filter_map(read).filter(is_meant).collect()
    }
}

/// A skill goes by its folder's name or by the name in its front matter, and a slash command by its file's name.
fn skills_in(folders: impl Iterator<Item = PathBuf>, name: &str) -> Vec<Definition> {
    let has_stem =
        |path: &Path, wanted: &str| path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case(wanted));
    let is_meant = |file: &Definition| {
        has_stem(&file.path, name)
            || file.path.parent().is_some_and(|folder| folder.ends_with(name))
            || file.calls_itself(name)
    };
    let files = folders.flat_map(|folder| below(&folder));
    files
        .filter(|path| has_stem(path, "SKILL") || has_stem(path, name))
        .filter_map(read)
        .filter(is_meant)
        .collect()
}

fn read(path: PathBuf) -> Option<Definition> {
    let is_markdown =
        path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md")) && path.is_file();
    let bytes = is_markdown.then(|| std::fs::read(&path).ok())??;
    Some(Definition { path, text: String::from_utf8_lossy(&bytes).into_owned() })
}

/// All that lies below a folder, nearest first. Links are followed, since skills are often linked in.
fn below(folder: &Path) -> Vec<PathBuf> {
    let (mut found, mut folders) = (Vec::new(), VecDeque::from([folder.to_owned()]));
    while let Some(folder) = folders.pop_front().filter(|_| found.len() < MOST_ENTRIES) {
        for path in std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let is_generated = || {
                path.ends_with("node_modules") || path.ends_with(".git") || path.join("CACHEDIR.TAG").exists()
            };
            if path.is_dir() && !is_generated() {
                folders.push_back(path.clone());
            }
            found.push(path);
        }
    }
    found
}

fn add_paths(value: &Value, key: &str, paths: &mut Vec<PathBuf>) {
    paths.extend(value[key].as_str().map(PathBuf::from).filter(|path| path.is_absolute()));
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    for inner in fields.chain(value.as_array().into_iter().flatten()) {
        add_paths(inner, key, paths);
    }
}
