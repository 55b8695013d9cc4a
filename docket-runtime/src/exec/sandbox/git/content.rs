//! Decides whether git may give a protected path some content.
//!
//! A version is trusted if a trusted commit has it at that path, or if it was on the disk there.

use std::collections::HashSet;
use std::path::Path;

use super::Repository;
use super::history::{LARGEST_FILE, Objects, Version};
use super::ledger::{self, Ledger};
use super::repository::read_file;
use crate::exec::sandbox::RunFolder;

/// How far back a search goes. A command waits for the answer.
const MOST_COMMITS: usize = 20_000;
/// How many trusted versions are tried as the three sides of a merge.
const MOST_SIDES: usize = 16;

pub(super) fn on_disk(path: &Path) -> Option<Version> {
    Some(match std::fs::read_link(path) {
        Ok(target) => Version { is_link: true, content: target.into_os_string().into_encoded_bytes() },
        Err(_) => Version { is_link: false, content: read_file(path, LARGEST_FILE).ok()? },
    })
}

/// `name` is from the top of the repository. `more_tips` are trusted besides those in its ledger.
pub(super) fn is_trusted(
    repository: &Repository,
    name: &Path,
    wanted: &Version,
    more_tips: &[String],
    run: &RunFolder,
) -> bool {
    let Ok(ledger) = Ledger::of(&repository.common, run) else { return false };
    let mut trusted = TrustedVersions { wanted, all: Vec::new() };
    let seen = on_disk(&repository.top.join(name)).into_iter().chain(ledger.remembered(name));
    if seen.into_iter().any(|version| trusted.add(version)) {
        return true;
    }
    let tips = [more_tips, &ledger.tips()].concat();
    let objects = Objects::of(&repository.common, &ledger::place(run));
    objects
        .is_some_and(|mut objects| objects.search(&tips, name, MOST_COMMITS, |version| trusted.add(version)))
        || trusted.explain_a_conflict()
}

/// All that a file has held in the newest of the commits that come from the user.
pub(crate) fn committed_before_run(file: &Path, run: &RunFolder) -> Option<Vec<u8>> {
    let (repository, name) = Repository::of_file(file)?;
    let (tips, mut all) = (Ledger::of(&repository.common, run).ok()?.tips(), Vec::new());
    Objects::of(&repository.common, &ledger::place(run))?.search(&tips, name, 0, |version| {
        all.extend(version.content);
        all.push(b'\n');
        false
    });
    Some(all)
}

/// Whether two texts differ at most in their line endings.
pub(super) fn same_text(one: &[u8], other: &[u8]) -> bool {
    one == other || with_plain_endings(one) == with_plain_endings(other)
}

fn with_plain_endings(text: &[u8]) -> Vec<u8> {
    let ends_line = |at: usize| text[at..].starts_with(b"\r\n");
    (0..text.len()).filter(|at| !ends_line(*at)).map(|at| text[at]).collect()
}

struct TrustedVersions<'a> {
    wanted: &'a Version,
    /// With plain line endings.
    all: Vec<Vec<u8>>,
}

impl TrustedVersions<'_> {
    /// Whether the wanted content is this version, or a clean merge of it with earlier ones.
    fn add(&mut self, version: Version) -> bool {
        // A file's content, taken as a link's target, would name a file that is not protected.
        if version.is_link || self.wanted.is_link {
            return version == *self.wanted;
        }
        let (new, wanted) = (with_plain_endings(&version.content), with_plain_endings(&self.wanted.content));
        if new == wanted {
            return true;
        }
        if self.all.contains(&new) {
            return false;
        }
        let merges = |base: &[u8], ours: &[u8], theirs: &[u8]| {
            diffy::merge_bytes(base, ours, theirs).is_ok_and(|merged| merged == wanted)
        };
        let sides = &self.all[..self.all.len().min(MOST_SIDES)];
        let mut pairs =
            sides.iter().enumerate().flat_map(|(at, one)| sides[..at].iter().map(move |other| (one, other)));
        let is_merge = self.all.len() < 4 * MOST_SIDES
            && pairs.any(|(one, other)| {
                merges(&new, one, other) || merges(one, &new, other) || merges(other, &new, one)
            });
        self.all.push(new);
        is_merge
    }

    /// Whether the wanted content has a conflict, and besides git's markers only trusted lines.
    fn explain_a_conflict(&self) -> bool {
        let lines = |text| <[u8]>::split(text, |byte| *byte == b'\n');
        let trusted: HashSet<_> = self.all.iter().flat_map(|version| lines(version)).collect();
        let wanted = with_plain_endings(&self.wanted.content);
        let (mut is_open, mut conflicts) = (false, 0);
        for line in lines(&wanted) {
            match line.first_chunk() {
                Some(b"<<<<<<< ") if !is_open => is_open = true,
                Some(b">>>>>>> ") if is_open => (is_open, conflicts) = (false, conflicts + 1),
                Some(b"||||||| ") if is_open => {}
                _ if line.is_empty() || (is_open && line == b"=======") || trusted.contains(line) => {}
                _ => return false,
            }
        }
        !is_open && conflicts > 0
    }
}
