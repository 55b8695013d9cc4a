//! File contents, each stored once under its hash, and the count of the space that snapshots use.
//!
//! Content is written as a draft and gets its name only once it is on the disk, so a name always means a whole file.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::TempPath;

use super::change::ContentHash;
use super::disk::{self, Deadline};
use crate::base::error::{Error, Result};
use crate::base::platform;

/// With more drafts than this, one sync of the whole disk is quicker than one for each.
#[cfg(target_os = "linux")]
const MOST_SINGLE_SYNCS: usize = 64;

#[derive(Debug, Clone)]
pub(super) struct Objects {
    /// The home's `snapshots` folder.
    pub(super) folder: PathBuf,
}

/// Content that is written but has no name yet. Dropping it deletes it.
pub(super) struct Draft {
    file: TempPath,
    pub(super) sha256: ContentHash,
    pub(super) bytes: u64,
}

/// The space that a file of this size takes.
pub(super) fn on_disk(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(4096)
}

/// Copies and hashes. It fails with `TimedOut` at the deadline.
pub(super) fn copy(
    mut from: impl Read,
    mut to: impl Write,
    deadline: Deadline,
) -> io::Result<(ContentHash, u64)> {
    let (mut hasher, mut buffer, mut bytes) = (Sha256::new(), [0; 32 << 10], 0);
    while !deadline.has_passed() {
        let count = match from.read(&mut buffer) {
            Ok(0) => return Ok((ContentHash(hasher.finalize().into()), bytes)),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            count => count?,
        };
        hasher.update(&buffer[..count]);
        to.write_all(&buffer[..count])?;
        bytes += count as u64;
    }
    Err(io::ErrorKind::TimedOut.into())
}

impl Objects {
    pub(super) fn contents(&self) -> PathBuf {
        self.folder.join("objects")
    }

    pub(super) fn drafts(&self) -> PathBuf {
        self.folder.join("drafts")
    }

    pub(super) fn path(&self, sha256: &ContentHash) -> PathBuf {
        let name = sha256.to_string();
        self.contents().join(&name[..2]).join(&name[2..])
    }

    pub(super) fn has(&self, sha256: &ContentHash, bytes: u64) -> bool {
        self.path(sha256).metadata().is_ok_and(|found| found.len() == bytes)
    }

    /// Checks the content against its hash first.
    pub(super) fn open(&self, sha256: &ContentHash) -> Result<File> {
        let path = self.path(sha256);
        let checked = File::open(&path).and_then(|mut file| {
            let (found, _) = copy(&file, io::sink(), Deadline(None))?;
            file.rewind()?;
            Ok((found == *sha256).then_some(file))
        });
        match checked {
            Ok(Some(file)) => Ok(file),
            Ok(None) => Err(Error::Store(format!("the stored copy {} is damaged", path.display()))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::Store(
                "this version is no longer stored; to keep more, raise `total_bytes` under [snapshots] in config.toml"
                    .into(),
            )),
            Err(error) => Err(Error::io("read", &path)(error)),
        }
    }

    pub(super) fn draft(&self, content: impl Read, deadline: Deadline) -> io::Result<Draft> {
        let mut file = in_new_folder(&self.drafts(), || tempfile::NamedTempFile::new_in(self.drafts()))?;
        let (sha256, bytes) = copy(content, &mut file, deadline)?;
        Ok(Draft { file: file.into_temp_path(), sha256, bytes })
    }

    /// Syncs the drafts, and then names them.
    pub(super) fn keep(&self, drafts: Vec<Draft>) -> Result<()> {
        if drafts.is_empty() {
            return Ok(());
        }
        self.change_used(|used| used + drafts.iter().map(|draft| on_disk(draft.bytes)).sum::<u64>())?;
        self.sync(&drafts).map_err(Error::io("write", &self.drafts()))?;
        for mut draft in drafts {
            let path = self.path(&draft.sha256);
            in_new_folder(path.parent().unwrap_or(&path), || std::fs::rename(&draft.file, &path))
                .map_err(Error::io("write", &path))?;
            draft.file.disable_cleanup(true);
        }
        Ok(())
    }

    fn sync(&self, drafts: &[Draft]) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if drafts.len() > MOST_SINGLE_SYNCS {
            return Ok(rustix::fs::syncfs(File::open(self.drafts())?)?);
        }
        drafts.iter().try_for_each(|draft| Ok(rustix::fs::fsync(File::open(&draft.file)?)?))
    }

    /// Updates the count of bytes in use, and returns it. Each sweep counts afresh.
    pub(super) fn change_used(&self, change: impl FnOnce(u64) -> u64) -> Result<u64> {
        let path = self.folder.join("used");
        let update = || {
            let (lock, mut bytes) = (disk::lock(&path, File::try_lock, Deadline(None))?, [0; 8]);
            platform::read_start(&lock.0, &mut bytes)?;
            let used = change(u64::from_le_bytes(bytes));
            if used.to_le_bytes() != bytes {
                lock.0.write_all_at(&used.to_le_bytes(), 0)?;
            }
            Ok(used)
        };
        update().map_err(Error::io("write", &path))
    }

    /// The free bytes on the home's disk.
    pub(super) fn free(&self) -> Result<u64> {
        let disk = rustix::fs::statvfs(&self.folder).map_err(io::Error::from);
        disk.map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize)).map_err(Error::io("read", &self.folder))
    }
}

/// Tries `write`, and again after making the folder if that was missing.
pub(super) fn in_new_folder<T>(folder: &Path, write: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match write() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            platform::create_private_folder(folder).and_then(|()| write())
        }
        result => result,
    }
}
