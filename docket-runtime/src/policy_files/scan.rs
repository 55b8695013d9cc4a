//! One look at a folder of policy files: their text, and enough about each to notice a later change.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::base::platform::{self, FileId};
use crate::rules::policy::{PROGRAMS_ENDING, PolicySet, Problem, Problems, Source};

const LARGEST_FILE: u64 = 8 << 20;
/// Endings that a person may take for a policy's. Passing over such a file would drop its rules unseen.
const MISNAMED: &[&str] = &[".yaml", ".yml", ".toml", ".jsonc", ".json5", ".jsonl", ".json.txt"];
/// What vim, Emacs, JetBrains' editors and others add to a file's name while they save it.
const WHILE_SAVING: &[&str] = &["~", "___jb_old___", "___jb_tmp___", ".tmp"];

/// Enough of a file's metadata to tell that it has changed.
#[derive(Debug, PartialEq)]
pub(super) struct Stamp(Result<(FileId, u64, SystemTime), std::io::ErrorKind>);

impl Stamp {
    fn of(metadata: &std::io::Result<std::fs::Metadata>) -> Self {
        Self(
            metadata
                .as_ref()
                .map(|found| (found.into(), found.len(), platform::changed_at(found)))
                .map_err(std::io::Error::kind),
        )
    }

    pub(super) fn still_holds_for(&self, path: &Path) -> bool {
        Self::of(&std::fs::metadata(path)) == *self
    }

    /// A clock that was set back leaves stamps in the future, which are no sign of a recent change.
    fn age(&self, now: SystemTime) -> Option<Duration> {
        let (_, _, changed) = self.0.ok()?;
        Some(now.duration_since(changed).unwrap_or_else(|ahead| ahead.duration()))
    }

    /// A second edit within one tick of the file system's clock would leave the stamp as it is.
    pub(super) fn is_too_fresh(&self, now: SystemTime) -> bool {
        self.0.is_ok_and(|(_, _, changed)| {
            let coarse =
                changed.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|time| time.subsec_nanos() == 0);
            let tick = Duration::from_millis(if coarse { 2000 } else { 25 });
            self.age(now).is_some_and(|age| age < tick)
        })
    }
}

#[derive(Default)]
pub(super) struct Scan {
    pub(super) sources: Vec<Source>,
    pub(super) problems: Vec<Problem>,
    pub(super) stamps: Vec<(PathBuf, Stamp)>,
    /// Files that an editor or a copy has put beside a policy file which is not there, such as `a.json~`.
    pub(super) leftovers: Vec<PathBuf>,
    folders: Vec<(PathBuf, FileId)>,
}

impl Scan {
    /// The policies that an app gave in code, then those in `folder`, if it is there.
    pub(super) fn of_folder(fixed: &[Source], folder: Option<&Path>) -> Self {
        let mut scan = Self { sources: fixed.to_vec(), ..Self::default() };
        if let Some(folder) = folder {
            scan.visit_if_there(folder);
        }
        scan
    }

    fn folder_stamps(&self) -> impl Iterator<Item = &(PathBuf, Stamp)> {
        self.stamps.iter().filter(|(path, _)| self.folders.iter().any(|(folder, _)| folder == path))
    }

    /// How long ago a file was last made, changed or removed. Zero if that happened during or since the scan.
    pub(super) fn quiet_for(&self, scanned: SystemTime) -> Duration {
        quiet_for(self.stamps.iter(), scanned)
    }

    /// Like [`Self::quiet_for`], but it overlooks a change within a file.
    pub(super) fn same_names_for(&self, scanned: SystemTime) -> Duration {
        quiet_for(self.folder_stamps(), scanned)
    }

    fn visit_if_there(&mut self, folder: &Path) {
        match std::fs::symlink_metadata(folder).map_err(|error| error.kind()) {
            Err(absent @ std::io::ErrorKind::NotFound) => {
                self.stamps.push((folder.to_owned(), Stamp(Err(absent))))
            }
            _ => self.visit(folder, true),
        }
    }

    /// A file that is `named` outright is read whatever its ending.
    pub(super) fn visit(&mut self, path: &Path, named: bool) {
        let metadata = std::fs::metadata(path);
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_policy = named || is_policy_name(&name);
        let stamp = Stamp::of(&metadata);
        let read = match metadata {
            Ok(folder) if folder.is_dir() => self.visit_folder(path, (&folder).into()),
            Ok(file) if !is_policy && is_misnamed(path, &name, &file) => {
                Err("policies are read from *.json files only; convert or rename this file, or move it out of the folder".into())
            }
            Ok(_) if !is_policy => return,
            Ok(file) if !file.is_file() || file.len() > LARGEST_FILE => {
                Err(format!("a policy file must be an ordinary file of at most {} MiB; split or remove it", LARGEST_FILE >> 20))
            }
            Ok(_) => std::fs::read_to_string(path)
                .map(|text| self.sources.push(Source { name: path.display().to_string(), text }))
                .map_err(|error| format!("cannot read it ({error}); it must be readable, and saved as UTF-8")),
            // An editor's draft may vanish between the listing and this look. A broken link stays.
            Err(_) if !is_policy && !path.is_symlink() => return,
            Err(error) => Err(format!("cannot read it ({error}); restore or remove it")),
        };
        self.problems.extend(read.err().map(|message: String| Problem::in_file(path.display(), message)));
        self.stamps.push((path.to_owned(), stamp));
    }

    fn visit_folder(&mut self, path: &Path, id: FileId) -> Result<(), String> {
        if self.folders.iter().any(|(_, seen)| *seen == id) {
            return Ok(());
        }
        self.folders.push((path.to_owned(), id));
        let listing =
            std::fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<OsString> =
            listing.map_err(|error| format!("cannot list it ({error}); check its permissions"))?;
        names.sort();
        let is_leftover = |name: &&OsString| {
            let saved = name.to_str().and_then(saved_through);
            saved.is_some_and(|saved| !names.iter().any(|name| name == saved))
        };
        self.leftovers.extend(names.iter().filter(is_leftover).map(|name| path.join(name)));
        // Editors and version control keep their own files under names that start with a dot.
        for name in names.iter().filter(|name| !name.as_encoded_bytes().starts_with(b".")) {
            self.visit(&path.join(name), false);
        }
        Ok(())
    }

    pub(super) fn parse(&self) -> Result<PolicySet, Problems> {
        match PolicySet::parse(&self.sources) {
            Ok(set) if self.problems.is_empty() => Ok(set),
            Ok(_) => Err(Problems(self.problems.clone())),
            Err(problems) => Err(Problems([self.problems.clone(), problems.0].concat())),
        }
    }
}

/// Whether a file that is not read was meant as a policy: by its ending, or by its text if it has no ending.
fn is_misnamed(path: &Path, lower_case: &str, file: &std::fs::Metadata) -> bool {
    // `sed -i` saves a file by way of one with a name such as `sedAb12Cd`.
    let is_draft = lower_case.starts_with("sed") && lower_case.len() == 9;
    if lower_case.contains(['.', '~']) || is_draft || !file.is_file() || file.len() > LARGEST_FILE {
        return MISNAMED.iter().any(|ending| lower_case.ends_with(ending));
    }
    std::fs::read_to_string(path).is_ok_and(|text| {
        text.trim_start_matches('\u{feff}').trim_start().starts_with(['{', '['])
            && text.contains("\"action\"")
    })
}

fn is_policy_name(lower_case: &str) -> bool {
    lower_case.ends_with(".json") || lower_case.ends_with(PROGRAMS_ENDING)
}

/// The policy file that is saved by way of a file with this name. rsync writes `.a.json.Xy12Zw`.
fn saved_through(name: &str) -> Option<&str> {
    let by_rsync = || {
        let (saved, random) = name.strip_prefix('.')?.rsplit_once('.')?;
        (random.len() == 6).then_some(saved)
    };
    let saved = WHILE_SAVING.iter().find_map(|ending| name.strip_suffix(ending)).or_else(by_rsync)?;
    (!saved.starts_with('.') && is_policy_name(&saved.to_lowercase())).then_some(saved)
}

fn quiet_for<'s>(stamps: impl Iterator<Item = &'s (PathBuf, Stamp)>, scanned: SystemTime) -> Duration {
    let quiet = |(path, stamp): &(PathBuf, Stamp)| {
        let is_during_scan = |(_, _, changed)| (scanned..=SystemTime::now()).contains(&changed);
        if stamp.0.is_ok_and(is_during_scan) || !stamp.still_holds_for(path) {
            return Some(Duration::ZERO);
        }
        stamp.age(scanned)
    };
    stamps.filter_map(quiet).min().unwrap_or(Duration::MAX)
}
