//! Reads the names in git's index, as `gitformat-index(5)` describes it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::repository::read_file;

pub(super) const LARGEST_INDEX: u64 = 1 << 30;

/// The id of each file's staged content, by its name from the top of the worktree.
#[derive(Debug, Default)]
pub(super) struct StagedFiles(HashMap<Vec<u8>, Vec<u8>>);

impl StagedFiles {
    /// An index that is missing, or that cannot be understood, stages nothing.
    pub(super) fn read(index: &Path) -> Self {
        let add = |files: &mut Self, entry: Entry| _ = files.0.insert(entry.name.to_vec(), entry.id.to_vec());
        read_file(index, LARGEST_INDEX).ok().and_then(|bytes| parse(&bytes, add)).unwrap_or_default()
    }

    pub(super) fn id(&self, name: &Path) -> Option<String> {
        self.0.get(name.as_os_str().as_bytes()).map(hex::encode)
    }

    pub(super) fn contains(&self, name: &[u8]) -> bool {
        self.0.contains_key(name)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.0.keys().map(Vec::as_slice)
    }
}

/// The folders that hold something tracked, from the top of a worktree.
#[derive(Default)]
pub(crate) struct TrackedFolders {
    folders: HashSet<PathBuf>,
    /// Submodules, and folders that a sparse index does not spell out.
    whole: Vec<PathBuf>,
}

impl TrackedFolders {
    /// `None` if the index cannot be understood.
    pub(crate) fn read(git_folder: &Path) -> Option<Self> {
        let (mut tracked, path) = (Self::default(), |name: &[u8]| PathBuf::from(OsStr::from_bytes(name)));
        let add = |(found, last_folder): &mut (Self, Vec<u8>), Entry { name, kind, .. }: Entry| {
            if matches!(kind, 0o04 | 0o16) && !name.is_empty() {
                found.whole.push(path(name));
            }
            let folder = &name[..memchr::memrchr(b'/', name).unwrap_or(0)];
            if folder != last_folder {
                found.folders.extend(path(folder).ancestors().map(Path::to_owned));
                *last_folder = folder.to_vec();
            }
        };
        for entry in std::fs::read_dir(git_folder).ok()? {
            let entry = entry.ok()?;
            // A split index leaves most of its names to a shared one.
            if entry.file_name() == "index" || entry.file_name().as_bytes().starts_with(b"sharedindex.") {
                let (found, _) = parse(&read_file(&entry.path(), LARGEST_INDEX).ok()?, add)?;
                tracked.folders.extend(found.folders);
                tracked.whole.extend(found.whole);
            }
        }
        Some(tracked)
    }

    pub(crate) fn contains(&self, folder: &Path) -> bool {
        self.folders.contains(folder) || self.whole.iter().any(|whole| folder.starts_with(whole))
    }
}

struct Entry<'a> {
    name: &'a [u8],
    /// The first digits of its mode: a file, a link, a submodule or a folder.
    kind: u32,
    id: &'a [u8],
}

fn parse<T: Default>(bytes: &[u8], add: impl Fn(&mut T, Entry)) -> Option<T> {
    // The index does not say whether its ids are SHA-1 or SHA-256. Only one reading fits.
    [20, 32].into_iter().find_map(|id_length| parse_with(bytes, id_length, &add))
}

fn parse_with<T: Default>(bytes: &[u8], id_length: usize, add: impl Fn(&mut T, Entry)) -> Option<T> {
    let from = &mut bytes.strip_prefix(b"DIRC")?;
    let version = array(from).map(u32::from_be_bytes).filter(|version| (2..=4).contains(version))?;
    let (mut found, mut name) = (T::default(), Vec::new());
    for _ in 0..u32::from_be_bytes(array(from)?) {
        let left_at_start = from.len();
        from.split_off(..24)?;
        let kind = u32::from_be_bytes(array(from)?) >> 12;
        let id = &from.split_off(..12 + id_length)?[12..];
        let flags = u16::from_be_bytes(array(from)?);
        if flags & 0x4000 != 0 {
            from.split_off(..2)?;
        }
        // Version 4 says how much of the previous name to drop, and then gives only the new end.
        let kept = if version == 4 { name.len().checked_sub(number(from)?)? } else { 0 };
        name.truncate(kept);
        name.extend(from.split_off(..memchr::memchr(0, from)?)?);
        from.split_off(..if version == 4 { 1 } else { 8 - (left_at_start - from.len()) % 8 })?;
        if usize::from(flags & 0xfff) != name.len().min(0xfff) {
            return None;
        }
        add(&mut found, Entry { name: &name, kind, id });
    }
    Some(found)
}

fn array<const N: usize>(from: &mut &[u8]) -> Option<[u8; N]> {
    from.split_off(..N)?.try_into().ok()
}

/// git's encoding of a number, seven bits to a byte.
fn number(from: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let [byte] = array(from)?;
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}
