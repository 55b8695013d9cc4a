//! Reads the names in git's index, as `gitformat-index(5)` describes it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;

use super::disk::read_plain;
use super::listing::Reader;

/// The folders that hold something tracked, from the top of a worktree.
#[derive(Default)]
pub(super) struct TrackedFolders {
    folders: HashSet<PathBuf>,
    /// Submodules, and folders that a sparse index does not spell out.
    whole: Vec<PathBuf>,
}

impl TrackedFolders {
    /// `None` if the index cannot be understood.
    pub(super) fn read(git_folder: &Path) -> Option<Self> {
        let mut tracked = Self::default();
        for entry in std::fs::read_dir(git_folder).ok()? {
            let entry = entry.ok()?;
            // A split index leaves most of its names to a shared one.
            if entry.file_name() == "index" || entry.file_name().as_bytes().starts_with(b"sharedindex.") {
                let bytes = read_plain(CWD, entry.path(), 1 << 30).ok()?;
                // The index does not say whether its ids are SHA-1 or SHA-256. Only one reading fits.
                let found = Self::parse(&bytes, 20).or_else(|| Self::parse(&bytes, 32))?;
                tracked.folders.extend(found.folders);
                tracked.whole.extend(found.whole);
            }
        }
        Some(tracked)
    }

    pub(super) fn contains(&self, folder: &Path) -> bool {
        self.folders.contains(folder) || self.whole.iter().any(|whole| folder.starts_with(whole))
    }

    fn parse(bytes: &[u8], id_length: usize) -> Option<Self> {
        let mut from = Reader(bytes.strip_prefix(b"DIRC")?);
        let version = from.array().map(u32::from_be_bytes).filter(|version| (2..=4).contains(version))?;
        let (mut tracked, mut name, mut last_folder) = (Self::default(), Vec::new(), Vec::new());
        for _ in 0..u32::from_be_bytes(from.array()?) {
            let left_at_start = from.0.len();
            from.take(24)?;
            let kind = u32::from_be_bytes(from.array()?) >> 12;
            from.take(12 + id_length)?;
            let flags = u16::from_be_bytes(from.array()?);
            if flags & 0x4000 != 0 {
                from.take(2)?;
            }
            // Version 4 says how much of the previous name to drop, and then gives only the new end.
            let kept = if version == 4 { name.len().checked_sub(number(&mut from)?)? } else { 0 };
            name.truncate(kept);
            name.extend(from.take(memchr::memchr(0, from.0)?)?);
            from.take(if version == 4 { 1 } else { 8 - (left_at_start - from.0.len()) % 8 })?;
            if usize::from(flags & 0xfff) != name.len().min(0xfff) {
                return None;
            }
            if matches!(kind, 0o04 | 0o16) && !name.is_empty() {
                tracked.whole.push(OsStr::from_bytes(&name).into());
            }
            let folder = &name[..memchr::memrchr(b'/', &name).unwrap_or(0)];
            if folder != last_folder {
                tracked.folders.extend(Path::new(OsStr::from_bytes(folder)).ancestors().map(Path::to_owned));
                last_folder = folder.to_vec();
            }
        }
        Some(tracked)
    }
}

/// git's encoding of a number, seven bits to a byte.
fn number(from: &mut Reader) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = from.byte()?;
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}
