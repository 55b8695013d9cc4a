//! Reads policy files from disk, and notices when they change.
//!
//! `scan` takes one look at the folder. `memory` knows what the folder last held, and `settle` uses that
//! to tell a policy that was deleted from one that is only being saved. `index_file` spares a new
//! process most of the reading.

mod index_file;
mod memory;
mod scan;
mod settle;
pub(crate) mod shipped;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use crate::base::home::Home;
use crate::rules::policy::{PolicySet, Problems, Source};
use crate::store::block_on;
use scan::{Scan, Stamp};
use settle::{Folder, MAX_WAIT, Settled, Sleeper};

impl PolicySet {
    /// Reads the given files, and the `*.json` files in the given folders and their subfolders.
    pub fn load(paths: &[PathBuf]) -> Result<Self, Problems> {
        let mut scan = Scan::default();
        paths.iter().for_each(|path| scan.visit(path, true));
        scan.parse()
    }
}

impl Home {
    /// The home's policies, as a call would get them: it blocks during a save that is under way, and fails
    /// if the home has lost all of its policies. It stores nothing.
    pub fn load_policies(&self) -> Result<PolicySet, Problems> {
        let folder = Folder::new(Some(self.clone()), Vec::new(), false);
        block_on(folder.settle(MAX_WAIT, Sleeper::Thread, Scan::parse)).map(|settled| settled.set)
    }

    /// The policy files that can be read at this moment, each named by its path.
    pub(crate) fn policy_files(&self) -> Vec<Source> {
        Scan::of_folder(&[], Some(&self.policies())).sources
    }

    /// Adds the policies that are there to those that the home remembers, so that their loss is noticed
    /// even before the first call.
    pub(crate) fn remember_policies(&self) -> crate::base::error::Result<()> {
        let sources = self.policy_files();
        let Ok(set) = PolicySet::parse(&sources) else { return Ok(()) };
        let mut seen = memory::Seen::recall(self, &[]).contents;
        seen.add(&memory::Contents::of(self, &set, &sources));
        seen.store(self)
    }
}

/// A home's policies, with those that the app gave in code, as they are at this moment.
pub(crate) struct LivePolicies {
    folder: Folder,
    loaded: RwLock<Option<Arc<Loaded>>>,
}

struct Loaded {
    set: Arc<PolicySet>,
    /// `None` while the files are too fresh for their stamps to be trusted.
    stamps: Option<Vec<(PathBuf, Stamp)>>,
}

impl LivePolicies {
    /// Unless it `may_store`, it writes nothing in the home.
    pub(crate) fn new(home: Option<Home>, fixed: Vec<Source>, may_store: bool) -> Self {
        Self { folder: Folder::new(home, fixed, may_store), loaded: RwLock::default() }
    }

    /// Looks at the files on every call, so that an edit applies to the very next one.
    pub(crate) async fn current_async(&self) -> Result<Arc<PolicySet>, Problems> {
        match self.last_seen().filter(|set| self.confirm(set)) {
            Some(set) => Ok(set),
            None => self.reload(MAX_WAIT, Sleeper::Task).await,
        }
    }

    /// The same, but it blocks while a file is being saved.
    pub(crate) fn current(&self) -> Result<Arc<PolicySet>, Problems> {
        self.last_seen()
            .filter(|set| self.confirm(set))
            .map_or_else(|| block_on(self.reload(MAX_WAIT, Sleeper::Thread)), Ok)
    }

    /// Without a look at the files. Whatever it decides holds only once it is [confirmed](Self::confirm).
    pub(crate) async fn likely(&self) -> Result<Arc<PolicySet>, Problems> {
        match self.last_seen() {
            Some(set) => Ok(set),
            None => self.reload(MAX_WAIT, Sleeper::Task).await,
        }
    }

    fn last_seen(&self) -> Option<Arc<PolicySet>> {
        self.loaded.read().as_ref().filter(|loaded| loaded.stamps.is_some()).map(|loaded| loaded.set.clone())
    }

    /// Whether the files still hold this set. If they do not, the next use reads them again.
    /// It never waits, since its caller may hold the store's lock.
    pub(crate) fn confirm(&self, set: &Arc<PolicySet>) -> bool {
        let Some(loaded) = self.loaded.read().clone().filter(|loaded| Arc::ptr_eq(&loaded.set, set)) else {
            return false;
        };
        let Some(stamps) = &loaded.stamps else {
            return block_on(self.reload(Duration::ZERO, Sleeper::Thread))
                .is_ok_and(|now| Arc::ptr_eq(&now, set));
        };
        let is_same = stamps.iter().all(|(path, stamp)| stamp.still_holds_for(path));
        if !is_same {
            *self.loaded.write() = Some(Arc::new(Loaded { set: set.clone(), stamps: None }));
        }
        is_same
    }

    async fn reload(&self, max_wait: Duration, sleeper: Sleeper) -> Result<Arc<PolicySet>, Problems> {
        let known = |version: &str| {
            self.loaded
                .read()
                .as_ref()
                .map(|loaded| loaded.set.clone())
                .filter(|set| set.version() == version)
        };
        let parse = |scan: &Scan| {
            let (sources, version) = (&scan.sources, PolicySet::version_of(&scan.sources));
            let home = self.folder.home_to_index().filter(|_| !sources.is_empty());
            let indexed = || index_file::load(home?, sources, &version).map(Arc::new);
            match known(&version).or_else(indexed) {
                Some(set) if scan.problems.is_empty() => Ok(set),
                _ => {
                    let set = scan.parse()?;
                    home.and_then(|home| index_file::store(home, sources, &set));
                    Ok(Arc::new(set))
                }
            }
        };
        let Settled { set, stamps } = self.folder.settle(max_wait, sleeper, parse).await?;
        // Threads that read the same files at once must end up with the same set, or each would outdate the other's.
        let mut loaded = self.loaded.write();
        let same = loaded.as_ref().filter(|loaded| loaded.set.version() == set.version());
        let set = same.map_or(set, |loaded| loaded.set.clone());
        *loaded = Some(Arc::new(Loaded { set: set.clone(), stamps }));
        Ok(set)
    }
}
