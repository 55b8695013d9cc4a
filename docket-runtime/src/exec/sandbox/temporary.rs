//! Which entries of the machine's temporary folders are a command's.
//!
//! The real folders are shown, so that the agent's file tools and the user find what a command leaves there. But
//! a command may use only what its workspace's commands have made, and what its line names.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::run_folder::{Marks, RunFolder, short_name};
use crate::exec::effects::ResolvedEffects;
use crate::rules::shell::{Access, PathScope, as_glob, has_placeholders};

const PREFIX: &str = "docket-tmp-";

/// The `$TMPDIR` of a workspace's commands. Tools keep caches under fixed names in the temporary folder, and
/// would otherwise run into the user's. Its last user removes it, if it is empty.
pub(super) struct OwnFolder {
    pub(super) path: PathBuf,
    in_use: File,
}

impl OwnFolder {
    /// Commands that give the same `name` share the folder.
    pub(super) fn open(temporary: &Path, name: &str) -> io::Result<Self> {
        let path = temporary.join(format!("{PREFIX}{}", &short_name(name)[..10]));
        // Its last user may remove it at any step.
        for _ in 0..10 {
            match std::fs::DirBuilder::new().mode(0o700).create(&path) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
            let Ok(in_use) = File::open(&path) else { continue };
            in_use.lock_shared()?;
            let (opened, user) = (in_use.metadata()?, nix::unistd::geteuid().as_raw());
            if path.symlink_metadata().is_ok_and(|found| found.ino() == opened.ino() && found.uid() == user) {
                return Ok(Self { path, in_use });
            }
        }
        Err(io::Error::other(format!("{} is not a folder of yours; remove it", path.display())))
    }
}

impl Drop for OwnFolder {
    fn drop(&mut self) {
        if self.in_use.try_lock().is_ok() {
            let _ = std::fs::remove_dir(&self.path);
        }
    }
}

pub(super) struct TemporaryFiles {
    pub(super) own: OwnFolder,
    marks: Marks,
    /// What the line names there, as globs. The rules or a person have allowed that.
    named: Vec<(String, Access)>,
    /// The entries that are known to be the command's.
    known: Mutex<HashSet<PathBuf>>,
}

impl TemporaryFiles {
    pub(super) fn new(own: OwnFolder, run: &RunFolder, resolved: &ResolvedEffects) -> Self {
        let mut files =
            Self { own, marks: run.workspace_marks(), named: Vec::new(), known: Mutex::default() };
        let surroundings = resolved.surroundings();
        let named = resolved.effects.files().map(|file| (file.path.as_str(), file.access, file.scope));
        for (path, access, scope) in named.chain([(surroundings.folder, Access::Read, PathScope::Guess)]) {
            let Some(rest) = surroundings.scratch_path(path).filter(|rest| !rest.is_empty()) else {
                continue;
            };
            let name = rest.split('/').next().unwrap_or_default();
            let entry = Path::new(&path[..path.len() - rest.len() + name.len()]);
            // What has appeared since the run began and is now named, the agent's file tools have most likely made.
            let born_at = entry.symlink_metadata().and_then(|found| found.created()).ok();
            if born_at.zip(run.started_at()).is_some_and(|(born, started)| born > started) {
                files.add(entry);
            } else if scope != PathScope::Guess && !name.starts_with(has_no_text) {
                files.named.push((as_glob(path), access));
            }
        }
        files
    }

    /// `entry` is the part of `path` that lies right in the temporary folder.
    pub(super) fn allows(&self, path: &Path, entry: &Path, access: Access) -> bool {
        if is_dockets(entry) {
            return entry == self.own.path || self.is_named(path, access);
        }
        if self.known.lock().contains(entry) {
            return true;
        }
        match identity(entry) {
            None => true,
            Some(fact) if self.marks.has(&fact) => {
                self.known.lock().insert(entry.to_owned());
                true
            }
            Some(_) => self.is_named(path, access),
        }
    }

    fn is_named(&self, path: &Path, access: Access) -> bool {
        let mut named = self.named.iter().filter(|(_, given)| *given >= access);
        named.any(|(glob, _)| {
            path.ancestors().any(|path| fast_glob::glob_match(glob, path.as_os_str().as_encoded_bytes()))
        })
    }

    /// Records that a command has made this entry, or is about to.
    pub(super) fn add(&self, entry: &Path) {
        self.known.lock().insert(entry.to_owned());
        if let Some(fact) = identity(entry).filter(|_| !is_dockets(entry)) {
            self.marks.add(&fact);
        }
    }

    /// Marks what the kernel has made for the command since it was added.
    pub(super) fn mark_sockets(&self) {
        let is_socket =
            |entry: &&PathBuf| entry.symlink_metadata().is_ok_and(|found| found.file_type().is_socket());
        let sockets: Vec<_> = self.known.lock().iter().filter(is_socket).cloned().collect();
        sockets.iter().for_each(|socket| self.add(socket));
    }

    /// Call this before the entry is removed or renamed.
    pub(super) fn identity_to_forget(&self, entry: &Path) -> Option<String> {
        self.known.lock().remove(entry);
        identity(entry)
    }

    pub(super) fn forget(&self, identity: &str) {
        self.marks.remove(identity);
    }
}

/// A name of which not even the first character is known could be any entry.
fn has_no_text(first: char) -> bool {
    has_placeholders(first.encode_utf8(&mut [0; 4]))
}

fn is_dockets(entry: &Path) -> bool {
    entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
}

fn identity(entry: &Path) -> Option<String> {
    let found = entry.symlink_metadata().ok()?;
    Some(format!("temporary {} {} {:?}", entry.display(), found.ino(), found.created().ok()))
}
