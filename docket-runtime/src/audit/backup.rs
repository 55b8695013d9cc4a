//! A copy of a whole home, made while it is in use.

use std::fs::File;
use std::io;
use std::path::Path;

use jiff::Timestamp;

use super::head::{Head, HeadFile};
use super::log::OpenLog;
use super::{AuditLog, Transaction, Verification, tail};
use crate::base::error::{Error, Result};
use crate::base::home::{Home, write_whole_from};
use crate::store::{HEAD, Store};

/// All of a home that lasts, but for the store, the head and the keys.
const KEPT: &[&str] = &[
    "config.toml",
    "policies",
    "policies.seen",
    "policies.shipped",
    "policy.schema.json",
    "workflows",
    "archive",
];

/// A backup is made under a name that starts so, and renamed once it is whole.
const DRAFT: &str = ".docket-unfinished-backup-";

/// Copies `home` to a new folder, lets `trim` take out of the store what must not be restored, and verifies the copy.
pub(crate) fn back_up(
    home: &Home,
    to: &Path,
    trim: impl FnOnce(&Transaction) -> Result<()>,
) -> Result<Verification> {
    let to = crate::base::platform::real_path(std::path::absolute(to).map_err(Error::io("write in", to))?);
    let is_inside =
        crate::rules::shell::within(&to, &crate::base::platform::real_path(home.path())).is_some();
    let (to, max_wait) = (Path::new(&to), home.config()?.limits.store_timeout);
    if is_inside || (to.exists() && to.read_dir().map_or(true, |mut entries| entries.next().is_some())) {
        return Err(Error::Setup(format!(
            "{} is in the home, or is not empty; name a new folder elsewhere",
            to.display()
        )));
    }
    let parent = to.parent().unwrap_or(to);
    let (folder, _in_use) = new_draft(parent).map_err(Error::io("write in", parent))?;
    let draft = Home::at(folder.path());
    draft.create()?;
    let copied = AuditLog::of(home).with_store(|OpenLog { store, keys, copy }| {
        let last = tail::check(store, &keys.signing, copy)??.last;
        let mut target = Store::open(&draft, max_wait)?;
        store.copy_to(&mut target, max_wait)?;
        trim(&Transaction::new(&target, Timestamp::now(), last))?;
        // Signed afresh, since in PostgreSQL the last writer may have been another host.
        let head = Head::sign(last, last, &keys.signing);
        target.set_state(HEAD, &head.to_string())?;
        HeadFile::create(&draft, &head).map(|()| keys.clone())
    })?;
    let keys = copied
        .ok_or_else(|| Error::Setup("this home has no log yet, so there is nothing to back up".into()))?;
    KEPT.iter().try_for_each(|name| copy_tree(&home.path().join(name), &draft.path().join(name), 0))?;
    let verified = AuditLog::with_keys(&draft, keys.clone()).require_whole()?;
    // The keys go in last, so that a backup that is cut short leaves none behind.
    keys.save(&draft)?;
    let rename = std::fs::rename(draft.path(), to).and_then(|()| File::open(parent)?.sync_all());
    rename.map(|()| verified).map_err(Error::io("write", to))
}

/// Makes a draft's folder, with a lock that shows it to be in use. It first removes the drafts of
/// backups that were cut short, which have no such lock.
fn new_draft(parent: &Path) -> io::Result<(tempfile::TempDir, File)> {
    std::fs::create_dir_all(parent)?;
    for entry in parent.read_dir()?.flatten() {
        let path = entry.path();
        // A draft that is still empty may be about to be locked.
        let is_left = entry.file_name().as_encoded_bytes().starts_with(DRAFT.as_bytes())
            && path.read_dir().is_ok_and(|mut inside| inside.next().is_some())
            && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok());
        if is_left {
            // Another user's draft stays, and is no reason to fail.
            let _ = std::fs::remove_dir_all(&path);
        }
    }
    let folder = tempfile::Builder::new().prefix(DRAFT).tempdir_in(parent)?;
    let lock = File::open(folder.path())?;
    // Where the file system has no locks, no draft is ever taken for a left one either.
    let _ = lock.try_lock();
    Ok((folder, lock))
}

/// Follows links, so that the copy stands alone. Like the loader, it passes over names that start with a dot.
fn copy_tree(from: &Path, to: &Path, depth: usize) -> Result<()> {
    const DEEPEST: usize = 16;
    match from.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(folder) if folder.is_dir() && depth < DEEPEST => {
            let names: io::Result<Vec<_>> =
                from.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
            let names = names.map_err(Error::io("list", from))?;
            let mut shown = names.iter().filter(|name| !name.as_encoded_bytes().starts_with(b"."));
            shown.try_for_each(|name| copy_tree(&from.join(name), &to.join(name), depth + 1))
        }
        Ok(other) if !other.is_file() => Err(Error::Setup(format!(
            "{} is no ordinary file, or its links go in a circle; remove it",
            from.display()
        ))),
        _ => write_whole_from(to, File::open(from).map_err(Error::io("read", from))?),
    }
}
