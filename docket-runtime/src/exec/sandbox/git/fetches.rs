//! Tells what git fetched from what contained code wrote to look so.
//!
//! Any code can write a remote-tracking ref. So a fetch counts only in a line that was given the network
//! for it, and only while none of the workspace's code has run.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::layout::GitPath;
use super::ledger::{self, Ledger};
use super::program::Git;
use super::repository::{is_id, text_of};
use super::{GitGuard, config, refs};
use crate::rules::shell::{Command, Effects};

/// None of these can write `FETCH_HEAD`, or make a repository, but by fetching.
const ORDINARY: &[&str] = &[
    "add",
    "branch",
    "checkout",
    "cherry-pick",
    "clone",
    "commit",
    "diff",
    "fetch",
    "log",
    "merge",
    "pull",
    "push",
    "rebase",
    "remote",
    "reset",
    "restore",
    "rev-parse",
    "show",
    "stash",
    "status",
    "submodule",
    "switch",
    "tag",
];

#[derive(Default)]
pub(super) struct Fetches {
    is_expected: bool,
    /// Whether the line goes on to run other code, which could then write anything.
    is_followed_by_code: bool,
    /// The `FETCH_HEAD` files that this command wrote.
    written: Mutex<HashSet<PathBuf>>,
    /// In a line that goes on to other code, what was fetched when git first checked files out.
    first: Mutex<HashMap<PathBuf, Vec<String>>>,
}

impl Fetches {
    pub(super) fn note_write(&self, inside: &GitPath) {
        if self.is_expected && inside.is("FETCH_HEAD") {
            self.written.lock().insert(inside.own.join("FETCH_HEAD"));
        }
    }
}

impl GitGuard {
    /// Tells the guard what the line runs. Call it only for a command that has been given the network.
    pub(crate) fn expect_fetches(&mut self, effects: &Effects) {
        let subcommand =
            |command: &Command| command.words.first().filter(|_| command.program == "git").cloned();
        let fetches = |command: &Command| {
            subcommand(command).is_some_and(|name| {
                ["fetch", "pull", "clone", "remote", "submodule"].contains(&name.as_str())
            })
        };
        let is_ordinary = |command: &&Command| {
            let writes_git = command.files.iter().any(|file| self.git_path(Path::new(&file.path)).is_some());
            !writes_git
                && match subcommand(command) {
                    Some(name) if name == "submodule" => {
                        command.words.get(1).is_some_and(|verb| verb != "foreach")
                    }
                    Some(name) => ORDINARY.contains(&name.as_str()) && command.unknown.is_none(),
                    None => {
                        command.unknown.is_none()
                            && !command.runs_code
                            && (command.described || !command.needs_rule)
                    }
                }
        };
        let ordinary: Vec<_> = effects.commands.iter().take_while(is_ordinary).collect();
        self.fetches.is_expected = ordinary.iter().any(|command| fetches(command));
        self.fetches.is_followed_by_code = ordinary.len() < effects.commands.len();
    }

    /// The commits that this command has fetched into a repository.
    pub(super) fn fetched(&self, common: &Path, is_finished: bool) -> Vec<String> {
        match &self.fetches {
            Fetches { is_expected: false, .. } => Vec::new(),
            Fetches { is_followed_by_code: false, .. } => self.read_fetched(common),
            Fetches { first, .. } if is_finished => first.lock().get(common).cloned().unwrap_or_default(),
            Fetches { first, .. } => {
                first.lock().entry(common.to_owned()).or_insert_with(|| self.read_fetched(common)).clone()
            }
        }
    }

    /// The trusted commits of the repositories in the workspace that this one was cloned from.
    pub(super) fn cloned(&self, common: &Path) -> Vec<String> {
        let sources = self.addresses(common).into_iter();
        let of_source = |address: String| {
            let source = super::Repository::around(&local_path(&address)?.canonicalize().ok()?)?;
            let ledger =
                Ledger::of(&source.common, &self.run).ok().filter(|_| self.is_watched(&source.common));
            Some(ledger?.tips())
        };
        sources.filter_map(of_source).flatten().collect()
    }

    fn read_fetched(&self, common: &Path) -> Vec<String> {
        let Ok(ledger) = Ledger::of(common, &self.run) else { return Vec::new() };
        let addresses = self.addresses(common);
        // The sandbox can write any repository in the workspace.
        let is_elsewhere = |address: &str| {
            local_path(address).is_none_or(|path| {
                path.is_absolute() && path.canonicalize().is_ok_and(|path| !self.is_watched(&path))
                    || path.starts_with("..")
                        && self.workspace.join(path).canonicalize().is_ok_and(|path| !self.is_watched(&path))
            })
        };
        // A clone writes no `FETCH_HEAD`.
        if self.is_new_here(common)
            && !addresses.is_empty()
            && addresses.iter().all(|address| is_elsewhere(address))
        {
            return refs::read(common).into_values().collect();
        }
        // A folder counts only if it was the user who made it a remote.
        let bare = |address: &str| {
            address.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/').to_owned()
        };
        let is_remote = |source: &str| {
            local_path(source).is_none()
                || addresses.iter().any(|address| {
                    bare(address) == bare(source) && !ledger.has_address(address) && is_elsewhere(address)
                })
        };
        let is_its_own = |file: &&PathBuf| self.git_path(file).is_some_and(|inside| inside.common == common);
        let text: String =
            self.fetches.written.lock().iter().filter(is_its_own).map(|file| text_of(file)).collect();
        // Each line is an id, a tab, a flag, a tab, and `branch 'main' of ADDRESS` or only the address.
        let fetched = |line: &str| {
            let (id, about) = (line.split('\t').next()?, line.splitn(3, '\t').nth(2)?);
            let source = about.split_once("' of ").map_or(about, |(_, source)| source);
            (is_id(id) && is_remote(source)).then(|| id.to_owned())
        };
        text.lines().filter_map(fetched).collect()
    }

    fn addresses(&self, common: &Path) -> Vec<String> {
        let text = text_of(&common.join("config"));
        let settings =
            Git::alone(&ledger::place(&self.run)).ok().and_then(|git| config::read(&git, text.as_bytes()));
        let is_address = |key: &str| key.starts_with("remote.") && key.ends_with(".url");
        settings
            .into_iter()
            .flatten()
            .filter(|(key, _)| is_address(key))
            .flat_map(|(_, values)| values)
            .collect()
    }

    /// Whether this very command made the repository.
    fn is_new_here(&self, common: &Path) -> bool {
        self.made_here.lock().iter().any(|made| common.starts_with(made))
    }
}

/// git takes an address for a host's if it has a colon before any slash.
pub(super) fn local_path(address: &str) -> Option<&Path> {
    let is_on_a_host = address.split('/').next().is_some_and(|start| start.contains(':'));
    address.strip_prefix("file://").or((!is_on_a_host).then_some(address)).map(Path::new)
}
