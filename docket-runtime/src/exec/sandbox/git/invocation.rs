//! Reads from a git command's words where it takes the content of files from.

use std::path::{Path, PathBuf};

use crate::rules::shell::{Command, PathScope};

/// Where files get their content from. The texts are revisions, as the command has them.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// The files in which this commit differs from `HEAD`.
    Switch(String),
    /// The files that this commit has changed since it parted from `HEAD`.
    Merge(String),
    /// All of this commit's files.
    Whole(String),
    /// What these commits changed: one, or a range.
    Replay(String),
    /// What this commit replaced.
    Revert(String),
    Stash(String),
    Index,
    Patch,
}

/// One run of git in a shell line.
pub(super) struct Invocation<'a> {
    pub(super) command: &'a Command,
    pub(super) subcommand: &'a str,
    pub(super) operands: Vec<&'a str>,
    pub(super) folder: PathBuf,
}

impl<'a> Invocation<'a> {
    pub(super) fn of(command: &'a Command, workspace: &Path) -> Option<Self> {
        let (subcommand, operands) = command.words.split_first().filter(|_| command.program == "git")?;
        // A command that runs anywhere but in the workspace's top lists its folder among its files.
        let named = command.files.iter().filter(|file| file.scope == PathScope::Content);
        let mut named = named.map(|file| Path::new(&file.path));
        let folder = match named.clone().find(|path| path.is_dir()) {
            Some(folder) => folder,
            // The line makes that folder first, so it is about another repository than the workspace's.
            None if named
                .any(|path| !path.starts_with(workspace) && !path.exists() && subcommand == "config") =>
            {
                return None;
            }
            None => workspace,
        };
        let operands = operands.iter().map(String::as_str).collect();
        Some(Self { command, subcommand, operands, folder: folder.to_owned() })
    }

    pub(super) fn has(&self, names: &[&str]) -> bool {
        let mut spellings = self.command.options.iter().flat_map(|option| &option.spellings);
        spellings.any(|spelling| names.contains(&spelling.as_str()))
    }

    pub(super) fn value(&self, name: &str) -> Option<&'a str> {
        let mut options = self.command.options.iter();
        options.rfind(|option| option.spellings.iter().any(|spelling| spelling == name))?.value.as_deref()
    }

    /// The sources, and the pathspecs that limit them. `is_commit` says whether a word names one.
    pub(super) fn sources(&self, is_commit: &dyn Fn(&str) -> bool) -> (Vec<Source>, &[&'a str]) {
        let operands = &self.operands[..];
        let each = |source: fn(String) -> Source| operands.iter().map(|&word| source(word.into())).collect();
        let nth_or = |at: usize, usual: &str| operands.get(at).copied().unwrap_or(usual).to_owned();
        let discards = self.has(&["--force", "--discard-changes", "--hard"]);
        let move_to = |commit| vec![if discards { Source::Whole(commit) } else { Source::Switch(commit) }];
        let sources = match (self.subcommand, operands) {
            ("rebase", _) if self.has(&["--continue", "--skip"]) => {
                vec![Source::Replay("REBASE_HEAD..ORIG_HEAD".into())]
            }
            (_, _) if self.has(&["--abort", "--continue", "--quit"]) => Vec::new(),
            ("checkout", [first, paths @ ..]) if !paths.is_empty() && is_commit(first) => {
                return (vec![Source::Whole((*first).into())], paths);
            }
            ("checkout", [first, ..]) if !is_commit(first) => return (vec![Source::Index], operands),
            ("switch" | "checkout", []) if !discards => Vec::new(),
            ("switch" | "checkout", _) => move_to(nth_or(0, "HEAD")),
            ("restore", _) if self.has(&["--staged"]) && !self.has(&["--worktree"]) => Vec::new(),
            ("restore", _) => {
                let commit = self.value("--source").or(self.has(&["--staged"]).then_some("HEAD"));
                return (vec![commit.map_or(Source::Index, |commit| Source::Whole(commit.into()))], operands);
            }
            ("checkout-index", _) => return (vec![Source::Index], operands),
            ("reset", _) if self.has(&["--hard", "--merge", "--keep"]) => move_to(nth_or(0, "HEAD")),
            ("merge", _) => each(Source::Merge),
            ("pull", [".", commits @ ..]) => {
                commits.iter().map(|&commit| Source::Merge(commit.into())).collect()
            }
            ("rebase", [upstream, ..]) => vec![
                Source::Merge(self.value("--onto").unwrap_or(upstream).into()),
                Source::Replay(format!("{upstream}..{}", nth_or(1, "HEAD"))),
            ],
            ("cherry-pick", _) => each(Source::Replay),
            ("revert", _) => each(Source::Revert),
            ("stash", ["pop" | "apply", ..]) => vec![Source::Stash(nth_or(1, "0"))],
            ("stash", ["branch", ..]) => vec![Source::Stash(nth_or(2, "0"))],
            ("worktree", ["add", path, ..]) if !self.has(&["--no-checkout"]) => {
                // With no commit, git takes the branch that is named like the folder, if there is one.
                let named = path.trim_end_matches('/').rsplit('/').next();
                let named = named.filter(|name| !self.has(&["-b", "-B", "--detach"]) && is_commit(name));
                vec![Source::Whole(nth_or(2, named.unwrap_or("HEAD")))]
            }
            ("apply", _)
                if self.has(&["--check", "--stat", "--numstat", "--cached"]) && !self.has(&["--apply"]) =>
            {
                Vec::new()
            }
            ("am" | "apply", _) => vec![Source::Patch],
            _ => Vec::new(),
        };
        (sources, &[])
    }
}
