//! What docket remembers of one git folder from run to run: which of its commits and tracked names came
//! from the sandbox, and which did not.
//!
//! Before a command first writes the index or a ref, the ledger is brought up to date and the command
//! leaves a mark. Whatever changes while there is a mark is the sandbox's work. A mark outlasts a docket
//! that is killed, so the next look still comes to that answer.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::history::{LARGEST_FILE, Version};
use super::index::{LARGEST_INDEX, StagedFiles};
use super::refs::{self, KnownRefs};
use super::repository::{entries, read_file, text_of};
use crate::base::keys::hashed;
use crate::base::platform::{changed_at, create_private_folder};
use crate::exec::sandbox::RunFolder;

/// The ledger's copy of the index, the names in it that the sandbox added, and its [`KnownRefs`].
pub(super) const INDEX: &str = "index";
pub(super) const ADDED: &str = "added";
pub(super) const REFS: &str = "refs";
const KEPT_FOR_A_MISSING_REPOSITORY: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Index,
    Refs,
}

impl Subject {
    fn name(self) -> &'static str {
        if self == Self::Index { INDEX } else { REFS }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Ledger {
    folder: PathBuf,
    pub(super) git_folder: PathBuf,
}

/// A command's mark. It is locked for as long as the command's docket lives.
pub(super) struct Mark {
    path: PathBuf,
    _lock: File,
}

/// The folder of all ledgers. No command can write there, so git's scratch repositories go there too.
pub(super) fn place(run: &RunFolder) -> PathBuf {
    run.workspace_folder().with_file_name("repositories")
}

impl Ledger {
    /// Nothing is made. A ledger goes by its git folder's identity, so it follows a folder that is renamed.
    pub(super) fn of(git_folder: &Path, run: &RunFolder) -> io::Result<Self> {
        let found = git_folder.metadata()?;
        let identity = match found.created() {
            Ok(created) => format!("{} {created:?}", found.ino()),
            Err(_) => format!("{} {}", found.ino(), found.dev()),
        };
        Ok(Self { folder: place(run).join(&hashed(&identity)[..24]), git_folder: git_folder.to_owned() })
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Brings the ledger up to date. It stays locked until the file that is returned is dropped.
    pub(super) fn update(&self, subject: Subject, fetched: &dyn Fn(&str) -> bool) -> io::Result<File> {
        let lock = self.lock()?;
        // These are listed first, since a command that is alive now may yet write.
        let (marks, stamp_file) = (self.marks(subject), self.file(&format!("{}.stamp", subject.name())));
        let dead: Vec<_> =
            marks.iter().filter(|mark| File::open(mark).is_ok_and(|mark| mark.try_lock().is_ok())).collect();
        let stamp = stamp(&match subject {
            Subject::Index => vec![self.git_folder.join("index")],
            Subject::Refs => refs::witnesses(&self.git_folder),
        });
        // git replaces a ref, which changes its folder, but other code may write one in place.
        if text_of(&stamp_file) != stamp || (subject == Subject::Refs && !marks.is_empty()) {
            match subject {
                Subject::Index => self.update_index(!marks.is_empty())?,
                Subject::Refs => {
                    // With a second writer, nobody knows whose a change is.
                    let refs = self.refs_now(|id| marks.is_empty() || (marks.len() == 1 && fetched(id)));
                    self.write(REFS, &serde_json::to_vec(&refs)?)?;
                }
            }
            fs::write(stamp_file, stamp)?;
        }
        dead.into_iter().try_for_each(fs::remove_file).map(|()| lock)
    }

    pub(super) fn begin_writing(&self, subject: Subject) -> io::Result<Mark> {
        let _lock = self.update(subject, &|_| false)?;
        let (lock, path) = NamedTempFile::with_prefix_in(subject.name(), self.file("marks"))?.keep()?;
        lock.lock().map(|()| Mark { path, _lock: lock })
    }

    pub(super) fn end_writing(
        &self,
        subject: Subject,
        mark: Mark,
        fetched: &dyn Fn(&str) -> bool,
    ) -> io::Result<()> {
        let _lock = self.update(subject, fetched)?;
        fs::remove_file(mark.path)
    }

    /// The commits whose history is trusted now. Nothing is written.
    pub(super) fn tips(&self) -> Vec<String> {
        let is_unmarked = self.marks(Subject::Refs).is_empty();
        self.refs_now(|_| is_unmarked).tips()
    }

    /// Whether the sandbox put this name in the index, or may have. Nothing is written.
    pub(super) fn has_added(&self, name: &Path) -> bool {
        let is_unsettled = !self.marks(Subject::Index).is_empty();
        names_in(&self.file(ADDED)).contains(name.as_os_str().as_bytes())
            || (is_unsettled && StagedFiles::read(&self.file(INDEX)).id(name).is_none())
    }

    /// Takes a name that the sandbox added for one that the user did.
    pub(super) fn vouch_for(&self, name: &Path) -> io::Result<()> {
        let _lock = self.update(Subject::Index, &|_| false)?;
        let mut added = names_in(&self.file(ADDED));
        if added.remove(name.as_os_str().as_bytes()) { self.write_names(&added) } else { Ok(()) }
    }

    /// Keeps a version that was on the disk under this name.
    pub(super) fn remember(&self, name: &Path, version: &Version) -> io::Result<()> {
        let (_lock, folder) = (self.lock()?, versions_folder(name));
        create_private_folder(&self.file(&folder))?;
        let kind = if version.is_link { "link" } else { "file" };
        self.write(
            &format!("{folder}/{kind}-{}", hex::encode(Sha256::digest(&version.content))),
            &version.content,
        )
    }

    /// Newest first.
    pub(super) fn remembered(&self, name: &Path) -> Vec<Version> {
        let mut files: Vec<_> = entries(&self.file(&versions_folder(name))).collect();
        files.sort_by_cached_key(|file| {
            std::cmp::Reverse(file.metadata().and_then(|file| file.modified()).ok())
        });
        let read = |file: fs::DirEntry| {
            let is_link = file.file_name().as_bytes().starts_with(b"link");
            Some(Version { is_link, content: read_file(&file.path(), LARGEST_FILE).ok()? })
        };
        files.into_iter().filter_map(read).collect()
    }

    /// Notes a remote's address that the sandbox saved.
    pub(super) fn add_address(&self, address: &str) -> io::Result<()> {
        let _lock = self.lock()?;
        self.write("addresses", format!("{}{address}\n", text_of(&self.file("addresses"))).as_bytes())
    }

    pub(super) fn has_address(&self, address: &str) -> bool {
        text_of(&self.file("addresses")).lines().any(|added| added == address)
    }

    fn refs_now(&self, is_trusted: impl Fn(&str) -> bool) -> KnownRefs {
        let mut known = KnownRefs::read(&self.file(REFS));
        known.update(refs::read(&self.git_folder), is_trusted);
        known
    }

    fn update_index(&self, by_sandbox: bool) -> io::Result<()> {
        let next = self.file("index.next");
        fs::write(&next, read_file(&self.git_folder.join("index"), LARGEST_INDEX).unwrap_or_default())?;
        let mut added = names_in(&self.file(ADDED));
        if by_sandbox || !added.is_empty() {
            let now = StagedFiles::read(&next);
            added.retain(|name| now.contains(name));
            if by_sandbox {
                let before = StagedFiles::read(&self.file(INDEX));
                added.extend(now.names().filter(|name| !before.contains(name)).map(<[u8]>::to_vec));
            }
        }
        self.write_names(&added)?;
        fs::rename(next, self.file(INDEX))
    }

    fn write_names(&self, names: &BTreeSet<Vec<u8>>) -> io::Result<()> {
        self.write(ADDED, &names.iter().map(Vec::as_slice).collect::<Vec<_>>().join(&0))
    }

    /// Replaces the file, so a run that has linked the old one keeps it.
    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(&self.folder)?;
        file.write_all(bytes)?;
        Ok(file.persist(self.file(name)).map(drop)?)
    }

    fn marks(&self, subject: Subject) -> Vec<PathBuf> {
        let is_for_it =
            |mark: &fs::DirEntry| mark.file_name().as_bytes().starts_with(subject.name().as_bytes());
        entries(&self.file("marks")).filter(is_for_it).map(|mark| mark.path()).collect()
    }

    fn lock(&self) -> io::Result<File> {
        if !self.file("marks").exists() {
            self.remove_ledgers_of_missing_repositories();
            create_private_folder(&self.file("marks"))?;
            fs::write(self.file("of"), self.git_folder.as_os_str().as_bytes())?;
        }
        let lock = File::open(&self.folder)?;
        lock.lock().map(|()| lock)
    }

    fn remove_ledgers_of_missing_repositories(&self) {
        for other in self.folder.parent().into_iter().flat_map(entries) {
            let age =
                other.metadata().and_then(|folder| folder.modified()).ok().and_then(|at| at.elapsed().ok());
            if age > Some(KEPT_FOR_A_MISSING_REPOSITORY)
                && !Path::new(&text_of(&other.path().join("of"))).exists()
            {
                let _ = fs::remove_dir_all(other.path());
            }
        }
    }
}

pub(super) fn names_in(file: &Path) -> BTreeSet<Vec<u8>> {
    let bytes = read_file(file, LARGEST_INDEX).unwrap_or_default();
    bytes.split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(<[u8]>::to_vec).collect()
}

fn versions_folder(name: &Path) -> String {
    format!("versions/{}", &hex::encode(Sha256::digest(name.as_os_str().as_bytes()))[..24])
}

fn stamp(paths: &[PathBuf]) -> String {
    let of =
        |path: &PathBuf| path.symlink_metadata().ok().map(|file| (file.ino(), file.len(), changed_at(&file)));
    hashed(&format!("{:?}", paths.iter().map(of).collect::<Vec<_>>()))
}
