//! What an approved git command must reach that its words do not name.

use std::path::{Path, PathBuf};

use super::fetches::local_path;
use super::invocation::Invocation;
use super::program::Git;
use super::repository::text_of;
use super::{Baseline, Repository, config, ledger};
use crate::base::platform::real_path;

impl Baseline {
    /// The paths to read, and those to write.
    pub(super) fn needs(&self, invocation: &Invocation, repository: &Repository) -> [Vec<PathBuf>; 2] {
        let (mut read, mut write) = (Vec::new(), Vec::from_iter(own_file(invocation, repository)));
        let remotes = self.local_remotes(invocation, repository).unwrap_or_default();
        if invocation.subcommand == "push" { &mut write } else { &mut read }.extend(remotes);
        // The command runs in another worktree or repository, whose git folder may lie elsewhere again.
        let main = Repository::around(&self.workspace);
        if !invocation.folder.starts_with(&self.workspace) && !self.own_worktrees().contains(&repository.top)
        {
            let is_shared = main.is_some_and(|main| main.common == repository.common);
            let folder = if is_shared { &repository.own } else { &repository.common };
            if invocation.command.writes_here { &mut write } else { &mut read }.push(folder.clone());
        }
        [read, write]
    }

    /// Whether the remote that the command names has no address of the user's, so that the sandbox may set one.
    pub(super) fn has_open_remote(&self, invocation: &Invocation, repository: &Repository) -> bool {
        let ("push" | "pull" | "fetch", [remote, ..]) = (invocation.subcommand, &invocation.operands[..])
        else {
            return false;
        };
        let is_the_users = || {
            let git = Git::alone(&ledger::place(&self.run)).ok()?;
            let settings = config::read(&git, text_of(&repository.common.join("config")).as_bytes())?;
            let ledger = ledger::Ledger::of(&repository.common, &self.run).ok()?;
            Some(
                settings
                    .get(&format!("remote.{remote}.url"))?
                    .iter()
                    .any(|address| !ledger.has_address(address)),
            )
        };
        is_the_users() != Some(true)
    }

    /// The git folders on this machine that the command fetches from or pushes to.
    fn local_remotes(&self, invocation: &Invocation, repository: &Repository) -> Option<Vec<PathBuf>> {
        let named = match (invocation.subcommand, &invocation.operands[..]) {
            ("push" | "pull" | "fetch" | "ls-remote", operands) => operands.first(),
            ("remote", ["update" | "show" | "prune", names @ ..]) => names.first(),
            _ => return None,
        };
        let git = Git::alone(&ledger::place(&self.run)).ok()?;
        let settings = config::read(&git, text_of(&repository.common.join("config")).as_bytes())?;
        let head = text_of(&repository.own.join("HEAD"));
        let branch = head.trim().trim_start_matches("ref: refs/heads/");
        let for_pushing = [format!("branch.{branch}.pushremote"), "remote.pushdefault".into()];
        let mut keys = for_pushing
            .into_iter()
            .filter(|_| invocation.subcommand == "push")
            .chain([format!("branch.{branch}.remote")]);
        let usual = keys.find_map(|key| settings.get(&key)?.last()).map_or("origin", String::as_str);
        let is_for_all = named.is_none()
            && (invocation.subcommand == "remote"
                || invocation.has(&["--all"]) && invocation.subcommand != "push");
        let is_meant = |key: &str| {
            let remote = key
                .strip_prefix("remote.")
                .and_then(|rest| rest.strip_suffix(".url").or(rest.strip_suffix(".pushurl")));
            remote.is_some_and(|remote| is_for_all || remote == *named.unwrap_or(&usual))
        };
        let addresses = settings.iter().filter(|(key, _)| is_meant(key)).flat_map(|(_, values)| values);
        let paths = addresses.map(String::as_str).chain(named.copied()).filter_map(local_path);
        let folders = paths.filter_map(|path| git_folder(&repository.top.join(path)));
        Some(
            folders
                .filter(|folder| !folder.starts_with(&self.workspace) && *folder != repository.common)
                .collect(),
        )
    }
}

/// git tries these endings on a remote's path.
fn git_folder(remote: &Path) -> Option<PathBuf> {
    let mut folders =
        [remote.join(".git"), remote.to_owned(), remote.with_added_extension("git")].into_iter();
    folders
        .find(|folder| folder.join("HEAD").is_file() && folder.join("objects").is_dir())
        .map(|folder| real_path(folder).into())
}

/// The file of git's that the command exists to change, if that change is not harmless.
fn own_file(invocation: &Invocation, repository: &Repository) -> Option<PathBuf> {
    let settings = repository.common.join("config");
    match (invocation.subcommand, &invocation.operands[..]) {
        ("config", _) if invocation.has(&["--get", "--get-all", "--get-regexp", "--list", "--file"]) => None,
        ("config", ["get" | "list", ..]) => None,
        ("config", _) if invocation.has(&["--global"]) => Some(std::env::home_dir()?.join(".gitconfig")),
        ("config", ["set", key, value] | [key, value]) if config::is_always_harmless(key, value) => None,
        ("config", _) => Some(settings),
        ("remote", ["set-url" | "set-branches" | "rename" | "remove" | "rm", ..]) => Some(settings),
        ("sparse-checkout", _) => Some(settings),
        ("worktree", ["remove" | "move" | "prune" | "repair" | "lock" | "unlock", ..]) => {
            Some(repository.common.join("worktrees"))
        }
        _ => None,
    }
}
