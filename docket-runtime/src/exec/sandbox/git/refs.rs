//! Reads a repository's refs, and keeps apart the commits that the sandbox made.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::repository::{entries, is_id, text_of};

const STASHES: &str = "logs/refs/stash";

/// The id that each ref names. Each stash, and each worktree's detached `HEAD`, counts as a ref.
pub(super) fn read(common: &Path) -> BTreeMap<String, String> {
    let packed = text_of(&common.join("packed-refs"));
    let packed = packed.lines().filter_map(|line| line.split_once(' ')).filter(|(id, _)| is_id(id));
    let mut refs: BTreeMap<_, _> = packed.map(|(id, name)| (name.to_owned(), id.to_owned())).collect();
    let loose = folders(common).into_iter().flat_map(|folder| entries(&folder)).map(|entry| entry.path());
    for file in loose.chain(heads(common)).filter(|file| file.extension().is_none_or(|end| end != "lock")) {
        let (name, id) = (file.strip_prefix(common).unwrap_or(&file), text_of(&file));
        if is_id(id.trim()) {
            refs.insert(name.to_string_lossy().into_owned(), id.trim().to_owned());
        }
    }
    let stashes = text_of(&common.join(STASHES));
    let stashes = stashes.lines().filter_map(|line| line.split(' ').nth(1)).filter(|id| is_id(id));
    refs.extend(stashes.map(|id| (format!("stash {id}"), id.to_owned())));
    refs
}

/// The files and folders of which one changes when git changes a ref.
pub(super) fn witnesses(common: &Path) -> Vec<PathBuf> {
    let files = ["packed-refs", STASHES].map(|name| common.join(name));
    folders(common).into_iter().chain(heads(common)).chain(files).collect()
}

fn heads(common: &Path) -> impl Iterator<Item = PathBuf> {
    let linked = entries(&common.join("worktrees")).map(|entry| entry.path());
    linked.chain([common.to_owned()]).map(|own| own.join("HEAD"))
}

fn folders(common: &Path) -> Vec<PathBuf> {
    let (mut found, mut at) = (vec![common.join("refs")], 0);
    while let Some(inside) = found.get(at).map(|folder| entries(folder)) {
        let inside = inside.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        found.extend(inside.map(|entry| entry.path()));
        at += 1;
    }
    found
}

/// A repository's refs when docket last looked.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct KnownRefs {
    seen: BTreeMap<String, String>,
    /// The last id of each ref that did not come from the sandbox. It stays when the sandbox moves or
    /// deletes the ref.
    trusted: BTreeMap<String, String>,
}

impl KnownRefs {
    pub(super) fn read(file: &Path) -> Self {
        serde_json::from_str(&text_of(file)).unwrap_or_default()
    }

    /// Takes in the refs as they are now. `is_trusted` judges an id that is new.
    pub(super) fn update(&mut self, now: BTreeMap<String, String>, is_trusted: impl Fn(&str) -> bool) {
        let trusted: HashSet<_> = self.trusted.values().cloned().collect();
        let seen: HashSet<_> = self.seen.values().collect();
        // Giving the sandbox's commit another name, as a push does, does not vouch for it.
        for (name, id) in
            now.iter().filter(|(_, id)| !seen.contains(id) && !trusted.contains(*id) && is_trusted(id))
        {
            // The old id may be the only record of a commit that another ref has been moved to.
            if let Some(old) = self.trusted.insert(name.clone(), id.clone()) {
                let heir = now.iter().find(|(_, id)| **id == old);
                self.trusted.extend(heir.map(|(name, _)| (format!("{name} before"), old)));
            }
        }
        self.seen = now;
    }

    /// The commits whose history is trusted. Branches come first, since most searches end at one.
    pub(super) fn tips(&self) -> Vec<String> {
        self.trusted.values().cloned().collect()
    }
}
