//! Whether the process that waits on a request is still there.
//!
//! Each holds a lock on a file of its own, which the system releases however the process ends.

use std::fs::File;
use std::path::PathBuf;

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::home::Home;
use crate::keys::random_name;
use crate::platform;

pub(crate) struct Presence {
    /// None in memory, where there is only this process.
    folder: Option<PathBuf>,
    name: String,
    held: Mutex<Option<File>>,
}

impl Presence {
    pub(crate) fn new(home: Option<&Home>) -> Result<Self> {
        Ok(Self { folder: home.map(Home::callers), name: random_name("caller")?, held: Mutex::default() })
    }

    /// Makes this process known, and returns the name by which others can look for it.
    pub(crate) fn announce(&self) -> Result<String> {
        let mut held = self.held.lock();
        if let Some(folder) =
            self.folder.as_ref().filter(|folder| held.is_none() || !folder.join(&self.name).exists())
        {
            let path = folder.join(&self.name);
            let lock = || {
                platform::create_private_folder(folder)?;
                let file = platform::private_file().create(true).open(&path)?;
                file.lock().map(|()| file)
            };
            *held = Some(lock().map_err(Error::io("create", &path))?);
        }
        Ok(self.name.clone())
    }

    pub(crate) fn is_there(&self, name: &str) -> bool {
        let Some(folder) = self.folder.as_ref().filter(|_| name != self.name) else {
            return true;
        };
        let path = folder.join(name);
        match File::open(&path) {
            Ok(file) if file.try_lock_shared().is_ok() => {
                let _ = std::fs::remove_file(path);
                false
            }
            Ok(_) => true,
            Err(error) => error.kind() != std::io::ErrorKind::NotFound,
        }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        if let (Some(folder), Some(_)) = (&self.folder, self.held.get_mut()) {
            let _ = std::fs::remove_file(folder.join(&self.name));
        }
    }
}
