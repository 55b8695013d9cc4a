//! A copy of a whole home, made while it is in use.

use std::fs::File;
use std::io;
use std::path::Path;

use super::head::{Copy, Head};
use super::log::Opened;
use super::{AuditLog, Verification, tail};
use crate::error::{Error, Result};
use crate::home::{Home, write_whole_from};
use crate::store::{HEAD, Store};

/// All of a home that lasts, but for the store, the head and the keys.
const KEPT: &[&str] = &["config.toml", "policies", "policy.schema.json", "workflows", "archive"];

impl Home {
    /// Copies this home, as it is at one moment, to a new folder, and verifies the copy. The copy is a home of
    /// its own, on SQLite, and holds the keys. The notes name the archives that this home lacks.
    pub fn back_up(&self, to: &Path) -> Result<Verification> {
        let to = crate::platform::real_path(std::path::absolute(to).map_err(Error::io("write in", to))?);
        let (to, patience) = (Self::at(to), self.config()?.limits.store_timeout);
        let is_inside =
            crate::shell::within(&to.path().to_string_lossy(), &crate::platform::real_path(self.path()))
                .is_some();
        if is_inside
            || (to.path().exists()
                && to.path().read_dir().map_or(true, |mut entries| entries.next().is_some()))
        {
            return Err(Error::Setup(format!(
                "{} is in the home, or is not empty; name a new folder elsewhere",
                to.path().display()
            )));
        }
        let parent = to.path().parent().unwrap_or(to.path());
        let folder = std::fs::create_dir_all(parent)
            .and_then(|()| tempfile::tempdir_in(parent))
            .map_err(Error::io("write in", parent))?;
        let draft = Self::at(folder.path());
        draft.create()?;
        let copied = AuditLog::of(self).with_store(|Opened { store, keys, copy }| {
            let last = tail::check(store, &keys.signing, copy)??.last;
            let mut target = Store::open(&draft, patience)?;
            store.copy_to(&mut target, patience)?;
            // Signed afresh, since in PostgreSQL the last writer may have been another host.
            let head = Head::sign(last, last, &keys.signing);
            target.set_state(HEAD, &head.to_string())?;
            keys.save(&draft)?;
            Copy::create(&draft, &head)
        })?;
        copied
            .ok_or_else(|| Error::Setup("this home has no log yet, so there is nothing to back up".into()))?;
        KEPT.iter().try_for_each(|name| copy_tree(&self.path().join(name), &draft.path().join(name), 0))?;
        let verified = AuditLog::of(&draft).require_whole()?;
        let rename = std::fs::rename(draft.path(), to.path()).and_then(|()| File::open(parent)?.sync_all());
        rename.map(|()| verified).map_err(Error::io("write", to.path()))
    }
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
