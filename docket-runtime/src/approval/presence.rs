//! Whether the process that waits on a request is still there.
//!
//! Each holds a lock on a file of its own, which the system releases however the process ends. With
//! PostgreSQL it holds a lock there, on the connection that also hears of changes.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;

use crate::base::error::{Error, Result};
use crate::base::home::Home;
use crate::base::keys::random_name;
use crate::base::platform;
use crate::store::Store;

pub(crate) struct Presence {
    /// None in memory, where there is only this process.
    folder: Option<PathBuf>,
    name: String,
    held: Mutex<Option<File>>,
    #[cfg(feature = "postgres")]
    server: Option<(String, Duration)>,
    #[cfg(feature = "postgres")]
    listener: Mutex<Option<std::sync::Arc<crate::store::Listener>>>,
}

impl Presence {
    #[cfg_attr(not(feature = "postgres"), expect(unused_variables, reason = "only a server is waited for"))]
    pub(crate) fn new(home: Option<&Home>, max_wait: Duration) -> Result<Self> {
        Ok(Self {
            folder: home.map(Home::callers),
            name: random_name("caller")?,
            held: Mutex::default(),
            #[cfg(feature = "postgres")]
            server: home.and_then(Home::database_url).map(|url| (url.to_owned(), max_wait)),
            #[cfg(feature = "postgres")]
            listener: Mutex::default(),
        })
    }

    /// The connection that stays open to PostgreSQL, started on first use. `None` on SQLite.
    #[cfg(feature = "postgres")]
    fn listener(&self) -> Result<Option<std::sync::Arc<crate::store::Listener>>> {
        let Some((url, max_wait)) = &self.server else { return Ok(None) };
        let mut listener = self.listener.lock();
        if listener.is_none() {
            *listener = Some(crate::store::Listener::start(url, &self.name, *max_wait)?.into());
        }
        Ok(listener.clone())
    }

    /// Goes up whenever a request or a task may have changed. `None` if the store does not tell, or not yet.
    pub(crate) fn notifications(&self) -> Result<Option<u64>> {
        #[cfg(feature = "postgres")]
        if let Some(listener) = self.listener()? {
            return Ok(listener.notifications());
        }
        Ok(None)
    }

    /// Makes this process known, and returns the name by which others can look for it. It may block.
    pub(crate) fn announce(&self) -> Result<String> {
        #[cfg(feature = "postgres")]
        if let (Some(listener), Some((_, max_wait))) = (self.listener()?, &self.server) {
            return listener.wait_for_start(*max_wait).map(|()| self.name.clone());
        }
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

    #[cfg_attr(not(feature = "postgres"), expect(unused_variables, reason = "only a server is asked"))]
    pub(crate) fn is_there(&self, store: &Store, name: &str) -> bool {
        let Some(folder) = self.folder.as_ref().filter(|_| name != self.name) else {
            return true;
        };
        #[cfg(feature = "postgres")]
        if store.is_shared() {
            return store.is_listening(name).unwrap_or(true);
        }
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
