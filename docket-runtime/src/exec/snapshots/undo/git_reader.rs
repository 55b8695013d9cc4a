//! Asks the `git` program about a repository's objects and its index.
//!
//! An agent may have written that repository's settings, and settings can make git run programs. So git
//! runs in an empty repository of docket's own, which only borrows the objects.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::disk;
use crate::exec::snapshots::{Change, ContentHash, Entry, Snapshots};

pub(super) struct GitReader {
    repository: PathBuf,
    /// Without it, or without git, no question gets an answer.
    scratch: Option<TempDir>,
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
        let set_up = || -> io::Result<TempDir> {
            let scratch = tempfile::tempdir()?;
            fs::create_dir(scratch.path().join("refs"))?;
            fs::create_dir_all(scratch.path().join("objects/info"))?;
            fs::write(scratch.path().join("HEAD"), "ref: refs/heads/none\n")?;
            let objects = repository.join("objects");
            fs::write(
                scratch.path().join("objects/info/alternates"),
                objects.as_os_str().as_encoded_bytes(),
            )?;
            let settings = disk::read(&repository.join("config")).unwrap_or_default();
            if String::from_utf8_lossy(&settings).to_lowercase().contains("objectformat = sha256") {
                let settings = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n";
                fs::write(scratch.path().join("config"), settings)?;
            }
            Ok(scratch)
        };
        Self { repository: repository.to_owned(), scratch: set_up().ok() }
    }

    fn git(&self, arguments: &[&str], input: &str) -> Option<Vec<u8>> {
        let scratch = self.scratch.as_ref()?.path();
        fs::write(scratch.join("input"), input).ok()?;
        let mut git = Command::new("git");
        git.args(arguments)
            .current_dir(scratch)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.env("GIT_DIR", scratch).env("GIT_CONFIG_NOSYSTEM", "1");
        let output =
            git.stdin(File::open(scratch.join("input")).ok()?).stderr(Stdio::null()).output().ok()?;
        output.status.success().then_some(output.stdout)
    }

    /// What a version of the index holds, without the files' times and sizes.
    pub(super) fn staged(
        &self,
        snapshots: &Snapshots,
        path: &Path,
        index: &Option<Entry>,
    ) -> Option<Vec<u8>> {
        fs::write(self.scratch.as_ref()?.path().join("index"), stored(snapshots, path, index)?).ok()?;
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
        let copy = self.scratch.as_ref()?.path().join(name);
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
