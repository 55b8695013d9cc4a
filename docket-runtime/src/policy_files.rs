//! Reads policy files from disk, and notices when they change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, RwLock};

use crate::platform::{self, FileId};
use crate::policy::{PolicySet, Problem, Problems, Source};

const LARGEST_FILE: u64 = 8 << 20;
/// Endings that a person may take for a policy's. Passing over such a file would drop its rules unseen.
const MISNAMED: &[&str] = &[".yaml", ".yml", ".toml", ".jsonc", ".json5", ".jsonl", ".json.txt"];

impl PolicySet {
    /// Reads the given files, and the `*.json` files in the given folders and their subfolders.
    pub fn load(paths: &[PathBuf]) -> Result<Self, Problems> {
        let mut scan = Scan::default();
        paths.iter().for_each(|path| scan.visit(path, true));
        scan.parse()
    }
}

impl crate::Home {
    /// The home's policies. A missing folder holds none.
    pub fn load_policies(&self) -> Result<PolicySet, Problems> {
        let mut scan = Scan::default();
        scan.visit_if_there(&self.policies());
        scan.parse()
    }
}

/// Enough of a file's metadata to tell that it has changed.
#[derive(Debug, PartialEq)]
struct Stamp(Result<(FileId, u64, SystemTime), std::io::ErrorKind>);

impl Stamp {
    fn of(metadata: &std::io::Result<std::fs::Metadata>) -> Self {
        Self(
            metadata
                .as_ref()
                .map(|found| (found.into(), found.len(), platform::changed_at(found)))
                .map_err(std::io::Error::kind),
        )
    }

    /// A second edit within one tick of the file system's clock would leave the stamp as it is.
    fn is_too_fresh(&self, now: SystemTime) -> bool {
        self.0.is_ok_and(|(_, _, changed)| {
            let coarse =
                changed.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|time| time.subsec_nanos() == 0);
            let tick = Duration::from_millis(if coarse { 2000 } else { 25 });
            now.duration_since(changed).unwrap_or_else(|ahead| ahead.duration()) < tick
        })
    }
}

#[derive(Default)]
struct Scan {
    sources: Vec<Source>,
    problems: Vec<Problem>,
    stamps: Vec<(PathBuf, Stamp)>,
    folders: Vec<FileId>,
}

impl Scan {
    fn visit_if_there(&mut self, folder: &Path) {
        match std::fs::symlink_metadata(folder).map_err(|error| error.kind()) {
            Err(absent @ std::io::ErrorKind::NotFound) => {
                self.stamps.push((folder.to_owned(), Stamp(Err(absent))))
            }
            _ => self.visit(folder, true),
        }
    }

    /// A file that is `named` outright is read whatever its ending.
    fn visit(&mut self, path: &Path, named: bool) {
        let metadata = std::fs::metadata(path);
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_policy = named || name.ends_with(".json") || name.ends_with(crate::policy::PROGRAMS_ENDING);
        let stamp = Stamp::of(&metadata);
        let read = match metadata {
            Ok(folder) if folder.is_dir() => self.visit_folder(path, (&folder).into()),
            Ok(_) if !is_policy && MISNAMED.iter().any(|ending| name.ends_with(ending)) => {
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
        if self.folders.contains(&id) {
            return Ok(());
        }
        self.folders.push(id);
        let listing =
            std::fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<_> =
            listing.map_err(|error| format!("cannot list it ({error}); check its permissions"))?;
        names.sort();
        // Editors and version control keep their own files under names that start with a dot.
        for name in names.iter().filter(|name| !name.as_encoded_bytes().starts_with(b".")) {
            self.visit(&path.join(name), false);
        }
        Ok(())
    }

    fn parse(&mut self) -> Result<PolicySet, Problems> {
        match PolicySet::parse(&self.sources) {
            Ok(set) if self.problems.is_empty() => return Ok(set),
            Ok(_) => {}
            Err(problems) => self.problems.extend(problems.0),
        }
        Err(Problems(std::mem::take(&mut self.problems)))
    }
}

/// A folder's policies, with those that the app gave in code, as they are at this moment.
pub(crate) struct LivePolicies {
    folder: Option<PathBuf>,
    fixed: Vec<Source>,
    loaded: RwLock<Option<Arc<Loaded>>>,
    reloading: Mutex<()>,
}

struct Loaded {
    set: Arc<PolicySet>,
    /// `None` while the files are too fresh for their stamps to be trusted.
    stamps: Option<Vec<(PathBuf, Stamp)>>,
}

impl LivePolicies {
    pub(crate) fn new(folder: Option<PathBuf>, fixed: Vec<Source>) -> Self {
        Self { folder, fixed, loaded: RwLock::default(), reloading: Mutex::default() }
    }

    /// Looks at the files on every call, so that an edit applies to the very next one.
    pub(crate) fn current(&self) -> Result<Arc<PolicySet>, Problems> {
        self.last_seen().filter(|set| self.confirm(set)).map_or_else(|| self.reload(), Ok)
    }

    /// Without a look at the files. Whatever it decides holds only once it is [confirmed](Self::confirm).
    pub(crate) fn likely(&self) -> Result<Arc<PolicySet>, Problems> {
        self.last_seen().map_or_else(|| self.reload(), Ok)
    }

    fn last_seen(&self) -> Option<Arc<PolicySet>> {
        self.loaded.read().as_ref().filter(|loaded| loaded.stamps.is_some()).map(|loaded| loaded.set.clone())
    }

    /// Whether the files still hold this set. If they do not, the next use reads them again.
    pub(crate) fn confirm(&self, set: &Arc<PolicySet>) -> bool {
        let Some(loaded) = self.loaded.read().clone().filter(|loaded| Arc::ptr_eq(&loaded.set, set)) else {
            return false;
        };
        let Some(stamps) = &loaded.stamps else {
            return self.reload().is_ok_and(|now| Arc::ptr_eq(&now, set));
        };
        let is_same = stamps.iter().all(|(path, stamp)| Stamp::of(&std::fs::metadata(path)) == *stamp);
        if !is_same {
            *self.loaded.write() = Some(Arc::new(Loaded { set: set.clone(), stamps: None }));
        }
        is_same
    }

    fn reload(&self) -> Result<Arc<PolicySet>, Problems> {
        let _one_at_a_time = self.reloading.lock();
        let started = SystemTime::now();
        let mut scan = Scan { sources: self.fixed.clone(), ..Scan::default() };
        if let Some(folder) = &self.folder {
            scan.visit_if_there(folder);
        }
        let before = self.loaded.read().as_ref().map(|loaded| loaded.set.clone());
        let set = match before {
            Some(set)
                if scan.problems.is_empty() && set.version() == PolicySet::version_of(&scan.sources) =>
            {
                set
            }
            _ => Arc::new(scan.parse()?),
        };
        let settled = !scan.stamps.iter().any(|(_, stamp)| stamp.is_too_fresh(started));
        *self.loaded.write() =
            Some(Arc::new(Loaded { set: set.clone(), stamps: settled.then_some(scan.stamps) }));
        Ok(set)
    }
}
