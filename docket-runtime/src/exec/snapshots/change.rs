//! What a call changed, as plain data.

use std::fmt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::base::ids::CallId;

/// The SHA-256 of a file's bytes. It is shown in lower-case hex.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ContentHash(#[serde(with = "hex")] pub [u8; 32]);

impl ContentHash {
    /// The hash of these bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl fmt::Display for ContentHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for ContentHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What is at a path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// A file. Its content is stored, unless a call wrote it when there was no room left.
    File {
        /// What to ask [`Snapshots::content`](super::Snapshots::content) for.
        sha256: ContentHash,
        /// Its permission bits, as `chmod` takes them.
        mode: u32,
        /// Its size.
        bytes: u64,
    },
    /// A symbolic link.
    Link {
        /// The link's own text.
        #[serde(with = "any_path")]
        target: PathBuf,
    },
    /// A folder. What is in it has entries of its own.
    Folder {
        /// Its permission bits.
        mode: u32,
    },
    /// Something whose changes are noticed, but which cannot be put back.
    NotKept {
        /// The reason.
        why: WhyNotKept,
        /// Its size.
        bytes: u64,
        /// Differs whenever it may have changed. It says nothing about the content.
        version: u64,
    },
}

impl Entry {
    /// The hash of its content, if it is a kept file.
    pub fn sha256(&self) -> Option<ContentHash> {
        if let Self::File { sha256, .. } = self { Some(*sha256) } else { None }
    }

    pub(super) fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }
}

/// Why a snapshot leaves out a file's content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WhyNotKept {
    /// It is named like a file of keys or passwords.
    Secret,
    /// It is larger than the setting `file_bytes`.
    TooLarge,
    /// It is a socket, a pipe or a device.
    Special,
    /// This user may not read it.
    Unreadable,
    /// A call wrote it, and there was no time to read it afterwards.
    NotStored,
}

/// Completes "it was not kept because …".
impl fmt::Display for WhyNotKept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Secret => "it is a secret file",
            Self::TooLarge => "it is too large",
            Self::Special => "it is a socket, a pipe or a device",
            Self::Unreadable => "it could not be read",
            Self::NotStored => "there was no time to store it",
        })
    }
}

/// One path that a call changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// From the workspace. It is absolute only for git's files, where those lie outside the workspace.
    #[serde(with = "any_path")]
    pub path: PathBuf,
    /// `None` if the call made it.
    pub before: Option<Entry>,
    /// `None` if the call removed it.
    pub after: Option<Entry>,
    /// Someone else may have done it: another call overlapped, or this one never reported its end.
    pub uncertain: bool,
}

impl Change {
    /// Whether this is one of git's own files, of the workspace's repository or a nested one.
    pub fn is_in_git(&self) -> bool {
        self.path.is_absolute() || self.path.iter().any(|name| name == ".git")
    }
}

/// A branch, a tag or the stash of the workspace's repository that a call made, moved or deleted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MovedRef {
    /// Such as `refs/heads/main`, or `HEAD` while that is on no branch.
    pub name: String,
    /// The id that it had, in hex.
    pub before: Option<String>,
    /// The id that it got.
    pub after: Option<String>,
}

/// All that one call changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallChanges {
    /// The call.
    pub call: CallId,
    /// The name of its run.
    pub run: Option<String>,
    /// Absolute, with links followed.
    #[serde(with = "any_path")]
    pub workspace: PathBuf,
    /// When its snapshot was taken.
    pub at: Timestamp,
    /// Whether it reported its own end.
    pub has_reported: bool,
    /// Sorted by path, so a folder comes before what is in it.
    pub changes: Vec<Change>,
    /// The rebuildable folders that it made, changed or removed. Their content is not kept.
    #[serde(with = "any_paths")]
    pub rebuilt: Vec<PathBuf>,
    /// What its changes to git's files mean, whether refs are loose or packed.
    pub refs: Vec<MovedRef>,
}

/// A call of which there is a snapshot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedCall {
    /// The call.
    pub call: CallId,
    /// The name of its run.
    pub run: Option<String>,
    /// Absolute, with links followed.
    #[serde(with = "any_path")]
    pub workspace: PathBuf,
    /// When its snapshot was taken.
    pub at: Timestamp,
    /// It has not ended, as far as docket knows.
    pub is_open: bool,
    /// Whether it is known to have changed anything.
    pub changed: bool,
}

impl RecordedCall {
    /// A call with no run is a run of its own, named by its id.
    pub fn run_name(&self) -> &str {
        self.run.as_deref().unwrap_or(&self.call)
    }
}

/// What a call can write.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Anything in the workspace, and its repository.
    Workspace,
    /// Only these paths, what is under them, and the folders that lead to them. Each is absolute or
    /// from the workspace. Those outside the workspace and its repository are not looked at.
    Paths(#[serde(with = "any_paths")] Vec<PathBuf>),
}

/// A snapshot was taken.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Kept {
    /// The files in the call's scope that are too large to keep, from the workspace.
    pub too_large: Vec<PathBuf>,
    /// The secret files in its scope, which are not kept either.
    pub secret: Vec<PathBuf>,
}

/// Why no snapshot could be taken, in words that include the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NoSnapshot(pub(super) String);

/// How far a snapshot has come in storing what is new.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// The files that it has read.
    pub files: u64,
    /// All that it has to read.
    pub of_files: u64,
}

/// A path in JSON: text where it is UTF-8, and otherwise a list of its bytes.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl StoredPath {
    fn of(path: &Path) -> Self {
        let bytes = || Self::Bytes(path.as_os_str().as_encoded_bytes().to_vec());
        path.to_str().map_or_else(bytes, |text| Self::Text(text.to_owned()))
    }

    fn into_path(self) -> PathBuf {
        use std::os::unix::ffi::OsStringExt;
        match self {
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => std::ffi::OsString::from_vec(bytes).into(),
        }
    }
}

/// For `#[serde(with)]`, since serde's own form refuses a path that is not UTF-8.
pub(super) mod any_path {
    use super::{Deserialize, Path, PathBuf, Serialize, StoredPath};

    pub(crate) fn serialize<S: serde::Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        StoredPath::of(path).serialize(to)
    }

    pub(crate) fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        StoredPath::deserialize(from).map(StoredPath::into_path)
    }
}

/// The same for a list of paths.
pub(super) mod any_paths {
    use super::{Deserialize, PathBuf, StoredPath};

    pub(crate) fn serialize<S: serde::Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(paths.iter().map(|path| StoredPath::of(path)))
    }

    pub(crate) fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<PathBuf>, D::Error> {
        Ok(Vec::<StoredPath>::deserialize(from)?.into_iter().map(StoredPath::into_path).collect())
    }
}
