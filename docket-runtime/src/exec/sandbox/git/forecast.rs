//! Finds out, before git starts, whether it would give a protected file content that the agent made.
//!
//! The sandbox would refuse that content in any case, but git would then be left half done. A line can
//! change the repository before its git command runs, so this is a forecast, and the guard has the last word.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::history::{LARGEST_FILE, Objects, Version};
use super::invocation::{Invocation, Source};
use super::ledger::{self, Ledger};
use super::program::{self, Git};
use super::repository::read_file;
use super::{Baseline, Repository, content};
use crate::base::platform::real_path;
use crate::exec::git_facts::GitForecast;
use crate::exec::sandbox::RunFolder;
use crate::rules::shell::{Command, has_placeholders};

/// Lists each changed file with the id of its new content.
const RAW: [&str; 5] = ["--raw", "-z", "--no-abbrev", "--no-renames", "--diff-filter=d"];

impl Baseline {
    pub(crate) fn forecast(&self, command: &Command, is_protected: &dyn Fn(&Path) -> bool) -> GitForecast {
        let Some(invocation) = Invocation::of(command, &self.workspace) else {
            return GitForecast::default();
        };
        let Some(repository) = Repository::around(&invocation.folder) else { return GitForecast::default() };
        let texts =
            |paths: Vec<PathBuf>| paths.iter().map(|path| path.to_string_lossy().into_owned()).collect();
        let reader =
            Reader { repository: &repository, run: &self.run, git: OnceCell::new(), tips: OnceCell::new() };
        let [must_read, must_write] = self.needs(&invocation, &repository).map(texts);
        let has_open_remote = self.has_open_remote(&invocation, &repository);
        let installs = texts(reader.installs(&invocation, is_protected));
        GitForecast { installs, must_read, must_write, has_open_remote }
    }
}

/// A file's name from the top, with its new content if that is known.
type Change = (PathBuf, Option<(String, bool)>);

/// Starts git only when it has a question for it.
struct Reader<'a> {
    repository: &'a Repository,
    run: &'a RunFolder,
    git: OnceCell<Option<Git>>,
    tips: OnceCell<Vec<String>>,
}

impl Reader<'_> {
    fn installs(&self, invocation: &Invocation, is_protected: &dyn Fn(&Path) -> bool) -> Vec<PathBuf> {
        let (sources, pathspecs) = invocation.sources(&|word| self.commit(word).is_some());
        let top = match (invocation.subcommand, &invocation.operands[..]) {
            ("worktree", ["add", path, ..]) => real_path(invocation.folder.join(path)).into(),
            _ => self.repository.top.clone(),
        };
        let is_meant = |path: &Path| {
            let covers = |spec: &&str| {
                has_placeholders(spec)
                    || spec.contains(['*', '?', '[', ':'])
                    || path.starts_with(real_path(invocation.folder.join(spec)))
            };
            pathspecs.is_empty() || pathspecs.iter().any(covers)
        };
        let changes: BTreeSet<_> =
            sources.iter().filter_map(|source| self.changes(source, invocation)).flatten().collect();
        let (mut objects, mut held) = (None, Vec::new());
        for (name, new) in changes {
            let path = top.join(&name);
            if held.contains(&path) || !is_meant(&path) || !is_protected(&path) {
                continue;
            }
            let is_trusted = new.and_then(|(id, is_link)| {
                let objects = objects
                    .get_or_insert_with(|| Objects::of(&self.repository.common, &ledger::place(self.run)));
                let version = Version { is_link, content: objects.as_mut()?.read(&id)?.1 };
                Some(content::is_trusted(self.repository, &name, &version, &[], self.run))
            });
            held.extend((is_trusted != Some(true)).then_some(path));
        }
        held
    }

    /// What the source may bring that trusted history lacks. `None` if there is nothing, or git cannot say.
    fn changes(&self, source: &Source, invocation: &Invocation) -> Option<Vec<Change>> {
        let diff = |sides: &[&str]| self.raw(&[&["diff"], &RAW[..], sides, &["--"]].concat(), "");
        match source {
            Source::Switch(word) => diff(&["HEAD", &self.untrusted(word)?]),
            Source::Merge(word) => diff(&[&format!("HEAD...{}", self.untrusted(word)?)]),
            Source::Whole(word) => {
                let commit = self.untrusted(word)?;
                diff(&[&self.trusted_side()?, &commit])
            }
            Source::Revert(word) => diff(&[&self.commit(word)?, &self.untrusted(&format!("{word}^"))?]),
            Source::Index => diff(&["--cached", &self.trusted_side()?]),
            Source::Replay(word) => {
                let range = match word.split_once("..") {
                    Some((from, to)) => format!("{}..{}", self.commit(from)?, self.untrusted(to)?),
                    None => format!("{}^!", self.untrusted(word)?),
                };
                self.raw(&[&["log", "--format=", "--no-merges"], &RAW[..], &[&range, "--"]].concat(), "")
            }
            Source::Stash(word) => {
                let is_number = word.bytes().all(|byte| byte.is_ascii_digit());
                let stash =
                    self.untrusted(&if is_number { format!("stash@{{{word}}}") } else { word.clone() })?;
                // The third parent holds the untracked files.
                let untracked = self
                    .raw(&[&["show", "--format="], &RAW[..], &[&format!("{stash}^3"), "--"]].concat(), "");
                Some([diff(&[&format!("{stash}^"), &stash])?, untracked.unwrap_or_default()].concat())
            }
            Source::Patch => Some(patched_files(invocation).into_iter().map(|name| (name, None)).collect()),
        }
    }

    /// The id of the commit that a word names, unless all of its history is trusted.
    fn untrusted(&self, word: &str) -> Option<String> {
        let commit = self.commit(word).filter(|commit| !self.tips().contains(commit))?;
        let trusted: String = self.tips().iter().map(|tip| format!("^{tip}\n")).collect();
        let first = self.ask(&["rev-list", "-n1", "--ignore-missing", "--stdin", &commit, "--"], &trusted)?;
        (!first.is_empty()).then_some(commit)
    }

    fn commit(&self, word: &str) -> Option<String> {
        let word = match word {
            "-" => "@{-1}",
            "" => "HEAD",
            word if word.starts_with('-') || has_placeholders(word) => return None,
            word => word,
        };
        // `git switch x` also finds a branch that only the remote has.
        let names = format!("{word}^{{commit}}\nrefs/remotes/origin/{word}^{{commit}}\n");
        let answer = self.ask(&["cat-file", "--batch-check=%(objectname)"], &names)?;
        String::from_utf8_lossy(&answer).lines().find(|line| super::is_id(line)).map(str::to_owned)
    }

    /// Something trusted to compare with. The nearer it is, the fewer files there are to look at.
    fn trusted_side(&self) -> Option<String> {
        let tips = self.tips().iter().take(100).map(String::as_str);
        let base = self.ask(&["merge-base", "HEAD"].into_iter().chain(tips).collect::<Vec<_>>(), "");
        let id = base.or_else(|| self.ask(&["hash-object", "-t", "tree", "--stdin"], ""))?;
        Some(String::from_utf8_lossy(&id).trim().to_owned())
    }

    /// Each change is `:MODE MODE ID ID STATUS`, and then its file's name.
    fn raw(&self, arguments: &[&str], input: &str) -> Option<Vec<Change>> {
        let fields: Vec<_> = program::names(&self.ask(arguments, input)?).collect();
        let change = |[about, name]: &[PathBuf; 2]| {
            let [_, mode, _, id, _] = about.to_str()?.split(' ').collect::<Vec<_>>()[..] else { return None };
            // A submodule and an unmerged file have no content here.
            (!matches!(mode, "160000" | "000000"))
                .then(|| (name.clone(), Some((id.to_owned(), mode == "120000"))))
        };
        Some(fields.as_chunks().0.iter().filter_map(change).collect())
    }

    fn ask(&self, arguments: &[&str], input: &str) -> Option<Vec<u8>> {
        let git = self
            .git
            .get_or_init(|| Git::with_refs(self.repository, &ledger::place(self.run)).ok())
            .as_ref()?;
        let mut command = git.command();
        git.output(
            command.env("GIT_INDEX_FILE", self.repository.own.join("index")).args(arguments),
            input.as_bytes(),
        )
    }

    fn tips(&self) -> &[String] {
        self.tips.get_or_init(|| {
            Ledger::of(&self.repository.common, self.run).map(|ledger| ledger.tips()).unwrap_or_default()
        })
    }
}

/// The files that the command's patches would write.
fn patched_files(invocation: &Invocation) -> Vec<PathBuf> {
    let patches = invocation
        .command
        .files
        .iter()
        .filter_map(|file| read_file(Path::new(&file.path), LARGEST_FILE).ok());
    let patches = patches.map(|patch| String::from_utf8_lossy(&patch).into_owned());
    let text: String =
        patches.chain([invocation.command.source.to_string()]).map(|patch| patch + "\n").collect();
    let (new_side, below) =
        (if invocation.has(&["--reverse"]) { "--- " } else { "+++ " }, invocation.value("--directory"));
    let dropped = invocation.value("-p").and_then(|count| count.parse().ok()).unwrap_or(1);
    let name = |line: &str| {
        let (name, dropped) = match line.strip_prefix(new_side) {
            Some(name) => (name.split('\t').next()?, dropped),
            None => (line.strip_prefix("rename to ").or(line.strip_prefix("copy to "))?, 0),
        };
        let name = name
            .trim()
            .trim_matches('"')
            .splitn(dropped + 1, '/')
            .nth(dropped)
            .filter(|_| name != "/dev/null")?;
        let name = Path::new(below.unwrap_or_default()).join(name);
        (name.is_relative() && !name.iter().any(|part| part == "..")).then_some(name)
    };
    text.lines().filter_map(name).collect()
}
