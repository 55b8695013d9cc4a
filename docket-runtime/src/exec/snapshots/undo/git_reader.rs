//! Asks the `git` program about a repository's objects and its index.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::disk;
use crate::exec::sandbox::git::Git;
use crate::exec::snapshots::{Change, ContentHash, Entry, Snapshots};

pub(super) struct GitReader {
    repository: PathBuf,
    /// Without it, or without git, no question gets an answer.
    scratch: Option<Git>,
}

/// A file's bytes, from the snapshots or else from the disk, if it is still there.
pub(super) fn stored(snapshots: &Snapshots, path: &Path, entry: &Option<Entry>) -> Option<Vec<u8>> {
    let Some(Entry::File { sha256, .. }) = entry else { return None };
    let Ok(mut content) = snapshots.content(sha256) else {
        return disk::read(path).ok().filter(|bytes| ContentHash::of(bytes) == *sha256);
    };
    let mut bytes = Vec::new();
    content.read_to_end(&mut bytes).ok().map(|_| bytes)
}

impl GitReader {
    pub(super) fn of(repository: &Path) -> Self {
        Self {
            repository: repository.to_owned(),
            scratch: Git::reading(repository, &std::env::temp_dir()).ok(),
        }
    }

    fn git(&self, arguments: &[&str], input: &str) -> Option<Vec<u8>> {
        let git = self.scratch.as_ref()?;
        git.output(git.command().args(arguments), input.as_bytes())
    }

    /// What a version of the index holds, without the files' times and sizes.
    pub(super) fn staged(
        &self,
        snapshots: &Snapshots,
        path: &Path,
        index: &Option<Entry>,
    ) -> Option<Vec<u8>> {
        fs::write(self.scratch.as_ref()?.folder().join("index"), stored(snapshots, path, index)?).ok()?;
        self.git(&["ls-files", "--stage", "-v"], "")
    }

    /// `git status` rewrites the index without changing what is staged. This gives each version of the
    /// index the entry of the first one that stages the same, so that they compare as equal.
    pub(super) fn ignore_refreshes(
        &self,
        snapshots: &Snapshots,
        path: &Path,
        changes: &mut [Change],
        now: &mut Option<Entry>,
    ) {
        let mut first_to_stage = HashMap::new();
        let versions = changes.iter_mut().flat_map(|change| [&mut change.before, &mut change.after]);
        for version in versions.chain([now]) {
            if let Some(staged) = self.staged(snapshots, path, version) {
                let first = first_to_stage.entry(ContentHash::of(&staged)).or_insert_with(|| version.clone());
                version.clone_from(first);
            }
        }
    }

    /// Counts a file that the undo would put back in `objects` as being there.
    pub(super) fn add_object(&self, snapshots: &Snapshots, path: &Path, entry: &Option<Entry>) -> Option<()> {
        let Some(Entry::File { sha256, .. }) = entry else { return None };
        let name =
            path.strip_prefix(&self.repository).ok().filter(|name| !name.starts_with("objects/info"))?;
        let copy = self.scratch.as_ref()?.folder().join(name);
        fs::create_dir_all(copy.parent()?).ok()?;
        io::copy(&mut snapshots.content(sha256).ok()?, &mut File::create(copy).ok()?).ok().map(drop)
    }

    /// Those of these objects that git does not have.
    pub(super) fn missing(&self, ids: BTreeSet<String>) -> BTreeSet<String> {
        let input: String = ids.into_iter().map(|id| id + "\n").collect();
        let answer = self.git(&["cat-file", "--batch-check"], &input).unwrap_or_default();
        let answer = String::from_utf8_lossy(&answer);
        answer.lines().filter_map(|line| line.strip_suffix(" missing")).map(str::to_owned).collect()
    }

    /// The subjects of the commits that `tip` has and `base` lacks, newest first.
    pub(super) fn commits(&self, tip: &str, base: &str) -> Vec<String> {
        if ![tip, base].iter().all(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit())) {
            return Vec::new();
        }
        let subjects =
            self.git(&["log", "--format=%s", &format!("{base}..{tip}"), "--"], "").unwrap_or_default();
        String::from_utf8_lossy(&subjects).lines().map(str::to_owned).collect()
    }
}
