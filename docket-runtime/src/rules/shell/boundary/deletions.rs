//! The folders that a command deletes. Whether that loses work is for the rules to say, since they know
//! what is build output and what the run has made.

use crate::rules::shell::paths::join;
use crate::rules::shell::placeholders::{ANY, BELOW, GLOBS, shown};
use crate::rules::shell::walk::Walk;

/// The list of names of files and folders that tools leave everywhere, and make again.
const LEFTOVERS: &str = "leftovers";

impl Walk<'_> {
    pub(in crate::rules::shell) fn note_deleted_tree(&mut self, path: &str, folders: &[String]) {
        if path.contains(BELOW) {
            return self.note_deleted_findings(path, folders);
        }
        let path = path.replace('…', &ANY.to_string());
        let bases = if path.starts_with('/') { &folders[..1] } else { folders };
        for full in bases.iter().filter(|_| !path.is_empty()).map(|folder| join(folder, &path)) {
            let is_unknown = path.starts_with(ANY) || full.starts_with(ANY);
            let mut trees =
                if full.contains(GLOBS) && !full.contains(ANY) { self.matches_of(&full) } else { Vec::new() };
            if trees.is_empty() {
                trees.push(full);
            }
            for tree in trees {
                let resolved = self.surroundings.resolve(&tree).filter(|_| !is_unknown);
                self.current.deletes_trees.push(resolved.unwrap_or_else(|| ANY.into()));
            }
        }
    }

    /// Deleting whatever a search finds can empty the folder that is searched.
    pub(in crate::rules::shell) fn note_deleted_findings(&mut self, found: &str, folders: &[String]) {
        let Some((root, below)) = found.split_once(BELOW) else { return };
        let name = below.rsplit('/').next().unwrap_or_default();
        if !self.programs.is_listed(LEFTOVERS, &shown(name)) {
            self.note_deleted_tree(if root.is_empty() { "." } else { root }, folders);
        }
    }
}
