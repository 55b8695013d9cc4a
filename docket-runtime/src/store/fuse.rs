//! A crash at a chosen store operation. From then on every operation fails, as for a process that is gone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::base::error::{Error, Result};

/// By database: the operations left, and whether one has failed.
static FUSES: Mutex<BTreeMap<PathBuf, (usize, bool)>> = Mutex::new(BTreeMap::new());

pub(crate) fn light(database: PathBuf, operations: usize) {
    FUSES.lock().insert(database, (operations, false));
}

pub(crate) fn has_blown(database: &Path) -> bool {
    FUSES.lock().get(database).is_some_and(|(_, has_blown)| *has_blown)
}

pub(crate) fn remove(database: &Path) {
    FUSES.lock().remove(database);
}

/// The store calls this before each statement, and after each that writes or commits.
pub(crate) fn burn(database: &Path) -> Result<()> {
    match FUSES.lock().get_mut(database) {
        Some((0, has_blown)) => {
            *has_blown = true;
            Err(Error::Store("a simulated crash".into()))
        }
        Some((left, _)) => {
            *left -= 1;
            Ok(())
        }
        None => Ok(()),
    }
}
