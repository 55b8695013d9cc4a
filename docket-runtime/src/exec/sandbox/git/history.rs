//! Finds the versions that a file has had in a repository's history.
//!
//! A command can overwrite the file that an object is stored in, and git does not notice when it reads
//! one. So the history is walked here, and each object is checked against its id.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Stdio};

use sha2::Digest;

use super::program::{Git, Running};
use super::repository::is_id;

pub(super) const LARGEST_FILE: u64 = 16 << 20;

/// What a path holds: a file's content, or a link's target.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Version {
    pub(super) is_link: bool,
    pub(super) content: Vec<u8>,
}

/// An entry of a tree.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct TreeEntry {
    is_link: bool,
    id: String,
}

pub(super) struct Objects {
    questions: ChildStdin,
    answers: BufReader<ChildStdout>,
    _running: Running,
    _git: Git,
}

impl Objects {
    pub(super) fn of(common: &Path, place: &Path) -> Option<Self> {
        let git = Git::reading(common, place).ok()?;
        let (running, questions, answers) =
            Running::start(git.command().args(["cat-file", "--batch"]).stdin(Stdio::piped()))?;
        Some(Self { questions: questions?, answers: BufReader::new(answers), _running: running, _git: git })
    }

    /// An object's kind and content, if it is there and is what its id says.
    pub(super) fn read(&mut self, id: &str) -> Option<(String, Vec<u8>)> {
        if !is_id(id) {
            return None;
        }
        self.questions.write_all(format!("{id}\n").as_bytes()).ok()?;
        let mut heading = String::new();
        self.answers.read_line(&mut heading).ok()?;
        let [_, kind, length] = heading.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let mut rest = (&mut self.answers).take(length.parse::<u64>().ok()?.saturating_add(1));
        if rest.limit() > LARGEST_FILE {
            return std::io::copy(&mut rest, &mut std::io::sink()).ok().and(None);
        }
        let mut content = Vec::new();
        rest.read_to_end(&mut content).ok()?;
        content.pop();
        has_id(kind, &content, id).then(|| (kind.to_owned(), content))
    }

    /// Gives `is_enough` each version of the file in these commits and their ancestors, nearest first,
    /// until it says yes.
    pub(super) fn search(
        &mut self,
        tips: &[String],
        name: &Path,
        most_ancestors: usize,
        mut is_enough: impl FnMut(Version) -> bool,
    ) -> bool {
        let names: Vec<_> = name.iter().map(OsStrExt::as_bytes).collect();
        let (mut waiting, mut met) = (VecDeque::from(tips.to_vec()), HashSet::new());
        let (mut known, mut versions) = (HashMap::new(), HashSet::new());
        while let Some(id) = waiting.pop_front().filter(|_| met.len() < most_ancestors + tips.len()) {
            let is_new = met.insert(id.clone());
            let Some((kind, content)) = is_new.then(|| self.read(&id)).flatten() else { continue };
            let text = String::from_utf8_lossy(&content);
            let fields = text.lines().map_while(|line| line.split_once(' '));
            for (field, id) in fields.take_while(|(field, _)| !matches!(*field, "author" | "type")) {
                match (kind.as_str(), field) {
                    ("commit", "parent") => waiting.push_back(id.to_owned()),
                    ("tag", "object") => waiting.push_front(id.to_owned()),
                    ("commit", "tree") => {
                        let entry =
                            self.find(id, &names, &mut known).filter(|entry| versions.insert(entry.clone()));
                        if let Some(TreeEntry { is_link, id }) = entry
                            && let Some((kind, content)) = self.read(&id)
                            && kind == "blob"
                            && is_enough(Version { is_link, content })
                        {
                            return true;
                        }
                    }
                    _ => {}
                }
            }
        }
        false
    }

    /// Most commits share their trees, so each answer is kept in `known`.
    fn find(
        &mut self,
        tree: &str,
        names: &[&[u8]],
        known: &mut HashMap<(String, usize), Option<TreeEntry>>,
    ) -> Option<TreeEntry> {
        let ((name, below), key) = (names.split_first()?, (tree.to_owned(), names.len()));
        if let Some(found) = known.get(&key) {
            return found.clone();
        }
        let content = self.read(tree).filter(|(kind, _)| kind == "tree");
        let found = match content.and_then(|(_, content)| entry_in(&content, name, tree.len() / 2)) {
            Some(folder) if !below.is_empty() => self.find(&folder.id, below, known),
            entry => entry,
        };
        known.insert(key, found.clone());
        found
    }
}

/// Each entry of a tree is its mode, a space, its name, a zero byte and its id.
fn entry_in(mut tree: &[u8], wanted: &[u8], id_length: usize) -> Option<TreeEntry> {
    loop {
        let mode = tree.split_off(..=memchr::memchr(b' ', tree)?)?;
        let name = tree.split_off(..memchr::memchr(0, tree)?)?;
        let id = &tree.split_off(..=id_length)?[1..];
        if name == wanted {
            return Some(TreeEntry { is_link: mode == b"120000 ", id: hex::encode(id) });
        }
    }
}

pub(super) fn has_id(kind: &str, content: &[u8], id: &str) -> bool {
    let heading = format!("{kind} {}\0", content.len());
    let found = if id.len() == 40 {
        hex::encode(sha1::Sha1::new().chain_update(heading).chain_update(content).finalize())
    } else {
        hex::encode(sha2::Sha256::new().chain_update(heading).chain_update(content).finalize())
    };
    found == id
}
