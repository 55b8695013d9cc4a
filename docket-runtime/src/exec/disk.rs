//! The machine that a call's paths are on: this one, or another that has described its disk.
//!
//! A server cannot follow links on a worker's disk. So the worker judges the call once itself, notes each
//! thing that it looks up, and sends those [`DiskFacts`] with the call. The server's own rules and its own
//! reading of the command then run on those facts.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::base::platform::real_path;
#[cfg(feature = "builtin")]
use crate::exec::containment::Containment;
use crate::exec::effects::ResolvedEffects;
use crate::exec::git_facts::{GitForecast, RunsGit};
use crate::exec::public_files::{LARGEST_PUBLIC_FILE, is_public};
use crate::rules::policy::SandboxFacts;
use crate::rules::shell::{Command, Files};

const LARGEST_TEXT: u64 = 8 << 20;
/// A larger file is not sent to a server, whose approver then sees only the edit itself.
const LARGEST_SENT_TEXT: u64 = 256 << 10;

/// What a caller found on its own disk while it looked at one call. All paths are absolute.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DiskFacts {
    places: Places,
    sandbox: SandboxState,
    /// What is at each path.
    paths: BTreeMap<String, PathFacts>,
    /// The names in each folder. A name that ends in `/` is a folder, and no link to one.
    folders: BTreeMap<String, Vec<String>>,
    /// The SHA-256 of each script that the call would run.
    digests: BTreeMap<String, String>,
    /// The text of a file that the call would change, for the approver's diff. Never a secret file's.
    texts: BTreeMap<String, String>,
    /// The variables that a command needs, and that are set. Never their values.
    variables: BTreeSet<String>,
    /// The files that git tracked when the run began.
    tracked: BTreeSet<String>,
    /// The files whose content shows that they hold no secret.
    public: BTreeSet<String>,
    /// The worktrees outside the workspace that the run has added.
    worktrees: Vec<String>,
    /// What each git command would do, by its text.
    git: BTreeMap<String, GitForecast>,
    /// For a line that will run in the caller's sandbox: whether that, and a snapshot, contain it.
    #[serde(skip_serializing_if = "Option::is_none")]
    containment: Option<Arc<SandboxFacts>>,
}

/// The folders of a user and a machine, with links followed.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Places {
    pub(crate) home: String,
    pub(crate) tmpdir: Option<String>,
    pub(crate) temporary: Vec<String>,
}

/// Whether docket's own `bash` would run in a sandbox.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SandboxState {
    On,
    /// The settings turn it off.
    Off,
    /// The system offers none.
    #[default]
    Missing,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct PathFacts {
    /// Where it leads, if it is a link.
    #[serde(skip_serializing_if = "Option::is_none")]
    link: Option<String>,
    /// What is there once links are followed; absent if nothing is.
    #[serde(skip_serializing_if = "Option::is_none")]
    found: Option<Found>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Found {
    File { bytes: u64 },
    Folder,
    Other,
}

impl Places {
    pub(crate) fn of_this_process() -> Self {
        let tmpdir = std::env::var("TMPDIR").ok().filter(|path| path.starts_with('/') && path.len() > 1);
        let mut temporary: Vec<_> =
            tmpdir.iter().map(String::as_str).chain(["/tmp", "/var/tmp"]).map(real_path).collect();
        temporary.dedup();
        Self {
            home: std::env::home_dir().map_or_else(|| "/nonexistent".into(), real_path),
            tmpdir,
            temporary,
        }
    }
}

/// Answers every question that judging one call asks about a disk.
#[derive(Debug)]
pub(crate) enum Machine {
    /// With `notes`, it keeps each answer for a server.
    This {
        places: Arc<OnceLock<Places>>,
        notes: Option<Box<Mutex<DiskFacts>>>,
        git: Box<RunsGit>,
        /// Set if the call is a line that will run in this machine's sandbox.
        #[cfg(feature = "builtin")]
        containment: OnceLock<Box<Containment>>,
    },
    /// `unanswered` is the first path that was asked about and that the facts leave out.
    Described { facts: Arc<DiskFacts>, unanswered: OnceLock<String> },
}

impl Machine {
    pub(crate) fn noting(places: Arc<OnceLock<Places>>, sandbox: SandboxState, git: Box<RunsGit>) -> Self {
        Self::with_notes(places, Some(DiskFacts { sandbox, ..DiskFacts::default() }), git)
    }

    pub(crate) fn this(places: Arc<OnceLock<Places>>, git: Box<RunsGit>) -> Self {
        Self::with_notes(places, None, git)
    }

    fn with_notes(places: Arc<OnceLock<Places>>, notes: Option<DiskFacts>, git: Box<RunsGit>) -> Self {
        Self::This {
            places,
            notes: notes.map(|notes| Box::new(Mutex::new(notes))),
            git,
            #[cfg(feature = "builtin")]
            containment: OnceLock::new(),
        }
    }

    #[cfg(feature = "builtin")]
    pub(crate) fn expect_sandbox(&self, awaiting: Containment) {
        if let Self::This { containment, .. } = self {
            containment.get_or_init(|| Box::new(awaiting));
        }
    }

    /// Whether the call is a line that will run in a sandbox of docket's, full or not.
    pub(crate) fn is_sandboxed(&self) -> bool {
        match self {
            #[cfg(feature = "builtin")]
            Self::This { containment, .. } => containment.get().is_some(),
            #[cfg(not(feature = "builtin"))]
            Self::This { .. } => false,
            Self::Described { facts, .. } => facts.containment.is_some(),
        }
    }

    /// `None` unless it [is sandboxed](Self::is_sandboxed).
    #[cfg_attr(not(feature = "builtin"), allow(unused_variables, reason = "nothing is sandboxed here"))]
    pub(crate) fn sandbox_facts(&self, resolved: &ResolvedEffects) -> Option<Arc<SandboxFacts>> {
        match self {
            #[cfg(feature = "builtin")]
            Self::This { containment, .. } => Some(containment.get()?.facts(resolved)),
            #[cfg(not(feature = "builtin"))]
            Self::This { .. } => None,
            Self::Described { facts, .. } => facts.containment.clone(),
        }
    }

    pub(crate) fn note_sandbox_facts(&self, facts: SandboxFacts) {
        if let Self::This { notes: Some(notes), .. } = self {
            notes.lock().containment = Some(Arc::new(facts));
        }
    }

    /// Records what git tracks, if this is the run's first call.
    pub(crate) fn begin_run(&self) {
        if let Self::This { git, .. } = self {
            git.record();
        }
    }

    pub(crate) fn places(&self) -> &Places {
        match self {
            Self::This { places, .. } => places.get_or_init(Places::of_this_process),
            Self::Described { facts, .. } => &facts.places,
        }
    }

    /// `None` for this machine, whose settings say it.
    pub(crate) fn sandbox(&self) -> Option<SandboxState> {
        if let Self::Described { facts, .. } = self { Some(facts.sandbox) } else { None }
    }

    pub(crate) fn is_noting(&self) -> bool {
        matches!(self, Self::This { notes: Some(_), .. })
    }

    /// All that has been noted so far.
    pub(crate) fn facts(&self) -> Option<Arc<DiskFacts>> {
        let Self::This { notes: Some(notes), git, .. } = self else { return None };
        let (places, worktrees) = (self.places().clone(), git.worktrees().to_vec());
        Some(Arc::new(DiskFacts { places, worktrees, ..notes.lock().clone() }))
    }

    pub(crate) fn unanswered(&self) -> Option<&String> {
        if let Self::Described { unanswered, .. } = self { unanswered.get() } else { None }
    }

    pub(crate) fn found_at(&self, path: &str) -> Option<Found> {
        match self {
            Self::This { notes: None, .. } => found_at(path),
            _ => self.path(path).found,
        }
    }

    /// The names in a folder, each with whether it is a folder itself. A link is none.
    pub(crate) fn entries(&self, folder: &str) -> Vec<(String, bool)> {
        let list = || {
            let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
            let name = |entry: std::fs::DirEntry| {
                let ending = if entry.file_type().is_ok_and(|kind| kind.is_dir()) { "/" } else { "" };
                format!("{}{ending}", entry.file_name().to_string_lossy())
            };
            Some(entries.map(name).collect())
        };
        let names = self.look_up(folder, |facts| &facts.folders, |facts| &mut facts.folders, list);
        let split = |name: String| {
            name.strip_suffix('/').map_or((name.clone(), false), |name| (name.to_owned(), true))
        };
        names.unwrap_or_default().into_iter().map(split).collect()
    }

    /// The SHA-256 of an ordinary file.
    pub(crate) fn digest(&self, path: &str) -> Option<[u8; 32]> {
        let Some(Found::File { .. }) = self.found_at(path) else { return None };
        let hash = || {
            let (mut content, mut chunk) = (Sha256::new(), vec![0; 64 << 10]);
            if let Ok(mut file) = std::fs::File::open(path) {
                while let Ok(length @ 1..) = file.read(&mut chunk) {
                    content.update(&chunk[..length]);
                }
            }
            Some(hex::encode(content.finalize()))
        };
        hex::decode_to_array(self.look_up(path, |facts| &facts.digests, |facts| &mut facts.digests, hash)?)
            .ok()
    }

    /// The text of a small file. Unless it `may_be_sent`, it stays out of the notes.
    pub(crate) fn text(&self, path: &str, may_be_sent: bool) -> Option<String> {
        let Some(Found::File { bytes: bytes @ ..=LARGEST_TEXT }) = self.found_at(path) else { return None };
        let read = || std::fs::read_to_string(path).ok();
        match self {
            Self::This { .. } if !may_be_sent || bytes > LARGEST_SENT_TEXT => read(),
            _ => self.look_up(path, |facts| &facts.texts, |facts| &mut facts.texts, read),
        }
    }

    pub(crate) fn has_variable(&self, name: &str) -> bool {
        self.holds(
            name,
            |facts| &facts.variables,
            |facts| &mut facts.variables,
            |_| std::env::var_os(name).is_some(),
        )
    }

    pub(crate) fn git_forecast(
        &self,
        command: &Command,
        is_protected: &dyn Fn(&Path) -> bool,
    ) -> GitForecast {
        match self {
            Self::Described { facts, .. } => facts.git.get(&*command.source).cloned().unwrap_or_default(),
            Self::This { git, notes, .. } => {
                let forecast = git.forecast(command, is_protected);
                if let Some(notes) = notes.as_ref().filter(|_| forecast != GitForecast::default()) {
                    notes.lock().git.insert(command.source.to_string(), forecast.clone());
                }
                forecast
            }
        }
    }

    /// Answers yes or no from the facts of another machine, or else by `look`.
    fn holds(
        &self,
        name: &str,
        list: fn(&DiskFacts) -> &BTreeSet<String>,
        noted: fn(&mut DiskFacts) -> &mut BTreeSet<String>,
        look: impl FnOnce(&RunsGit) -> bool,
    ) -> bool {
        let (notes, holds) = match self {
            Self::This { notes, git, .. } => (notes, look(git)),
            Self::Described { facts, .. } => return list(facts).contains(name),
        };
        if let Some(notes) = notes.as_ref().filter(|_| holds) {
            noted(&mut notes.lock()).insert(name.to_owned());
        }
        holds
    }

    fn path(&self, path: &str) -> PathFacts {
        let look = || Some(PathFacts { link: link_at(path).flatten(), found: found_at(path) });
        self.look_up(path, |facts| &facts.paths, |facts| &mut facts.paths, look).unwrap_or_default()
    }

    /// Answers from the facts of another machine, or else by `look`.
    fn look_up<T: Clone>(
        &self,
        path: &str,
        table: fn(&DiskFacts) -> &BTreeMap<String, T>,
        noted: fn(&mut DiskFacts) -> &mut BTreeMap<String, T>,
        look: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        match self {
            Self::This { notes: None, .. } => look(),
            Self::This { notes: Some(notes), .. } => {
                let answer = look()?;
                noted(&mut notes.lock()).insert(path.to_owned(), answer.clone());
                Some(answer)
            }
            Self::Described { facts, unanswered } => {
                let answer = table(facts).get(path).cloned();
                if answer.is_none() {
                    unanswered.get_or_init(|| path.to_owned());
                }
                answer
            }
        }
    }
}

fn found_at(path: &str) -> Option<Found> {
    Some(match std::fs::metadata(path).ok()? {
        file if file.is_file() => Found::File { bytes: file.len() },
        folder if folder.is_dir() => Found::Folder,
        _ => Found::Other,
    })
}

fn link_at(path: &str) -> Option<Option<String>> {
    match std::fs::read_link(path) {
        // A name that is not text cannot be judged, and the placeholder says so.
        Ok(target) => Some(Some(target.into_os_string().into_string().unwrap_or_else(|_| "\0".into()))),
        Err(error) => (error.kind() == std::io::ErrorKind::InvalidInput).then_some(None),
    }
}

impl Files for Machine {
    fn link(&self, path: &str) -> Option<Option<String>> {
        if let Self::This { notes: None, .. } = self {
            return link_at(path);
        }
        let PathFacts { link, found } = self.path(path);
        (link.is_some() || found.is_some()).then_some(link)
    }

    fn is_folder(&self, path: &str) -> bool {
        self.found_at(path) == Some(Found::Folder)
    }

    fn names_in(&self, folder: &str) -> Vec<String> {
        self.entries(folder).into_iter().map(|(name, _)| name).collect()
    }

    fn was_tracked(&self, path: &str) -> bool {
        self.holds(path, |facts| &facts.tracked, |facts| &mut facts.tracked, |git| git.was_tracked(path))
    }

    fn is_public(&self, path: &str) -> bool {
        let look = |_: &RunsGit| {
            matches!(found_at(path), Some(Found::File { bytes: 1..=LARGEST_PUBLIC_FILE }))
                && std::fs::read(path).is_ok_and(|content| is_public(Path::new(path), &content))
        };
        self.holds(path, |facts| &facts.public, |facts| &mut facts.public, look)
    }

    fn own_worktrees(&self) -> &[String] {
        match self {
            Self::This { git, .. } => git.worktrees(),
            Self::Described { facts, .. } => &facts.worktrees,
        }
    }
}
