//! docket's folder: where each file lives, and the lock that writers share.

use std::fs::{File, TryLockError};

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::config::Config;
use crate::error::{Error, Result};
use crate::platform;

/// The folder that holds policies, settings, keys and the store.
#[derive(Clone)]
pub struct Home(PathBuf, Option<Arc<str>>);

/// The database's address may hold a password.
impl std::fmt::Debug for Home {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Home").field(&self.0).finish()
    }
}

impl Home {
    /// The home at `path`. Nothing is created until it is used.
    pub fn at(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        // Absolute, so that a later change of the current folder does not move it.
        Self(std::path::absolute(path).unwrap_or_else(|_| path.to_owned()), None)
    }

    /// `DOCKET_HOME`, or else `~/.docket`; with the database in `DOCKET_DATABASE_URL`, if that is set.
    pub fn from_env() -> Result<Self> {
        let given = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let home = given("DOCKET_HOME").map(Self::at).or_else(Self::usual);
        let home =
            home.ok_or_else(|| Error::Setup("this user has no home folder; set DOCKET_HOME".into()))?;
        Ok(given("DOCKET_DATABASE_URL")
            .iter()
            .fold(home, |home, url| home.with_database(&url.to_string_lossy())))
    }

    /// Keeps the store in PostgreSQL, at `postgres://…`, in place of `docket.db`. It needs the `postgres` feature.
    #[must_use]
    pub fn with_database(self, url: &str) -> Self {
        Self(self.0, Some(url.trim().into()))
    }

    pub(crate) fn database_url(&self) -> Option<&str> {
        self.1.as_deref()
    }

    /// Whether other machines may write to its store.
    pub(crate) fn is_shared(&self) -> bool {
        self.1.is_some()
    }

    pub(crate) fn usual() -> Option<Self> {
        std::env::home_dir().map(|home| Self::at(home.join(".docket")))
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Whether only its owner can look into it; `None` if it does not exist.
    pub fn is_private(&self) -> Option<bool> {
        self.0.metadata().ok().as_ref().map(platform::is_private)
    }

    /// Whether it exists, and this process cannot write in it.
    pub fn is_read_only(&self) -> bool {
        self.0.exists() && platform::is_read_only(&self.0)
    }

    /// The folder of policy files.
    pub fn policies(&self) -> PathBuf {
        self.0.join("policies")
    }

    /// Reads `config.toml`, which is optional.
    pub fn config(&self) -> Result<Config> {
        Config::load(&self.0.join("config.toml"))
    }

    /// How to start `docket` on this home from another terminal.
    pub fn command(&self) -> String {
        if Self::usual().is_some_and(|usual| usual.0 == self.0) {
            return "docket".into();
        }
        format!("DOCKET_HOME={} docket", crate::render::shell_word(&self.0.to_string_lossy()))
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.0.join("docket.db")
    }

    pub(crate) fn head_copy(&self) -> PathBuf {
        self.0.join("audit.head")
    }

    pub(crate) fn keys(&self) -> PathBuf {
        self.0.join("keys")
    }

    pub(crate) fn archives(&self) -> PathBuf {
        self.0.join("archive")
    }

    pub(crate) fn callers(&self) -> PathBuf {
        self.0.join("callers")
    }

    /// Makes the folder. An empty one that is already there is adopted, and made private too.
    pub(crate) fn create(&self) -> Result<()> {
        platform::create_private_folder(&self.0).map_err(Error::io("create", &self.0))?;
        if std::fs::read_dir(&self.0).is_ok_and(|mut entries| entries.next().is_none()) {
            // A mounted volume may belong to another user. The files in it are private anyway.
            let _ = platform::make_folder_private(&self.0);
        }
        Ok(())
    }

    pub(crate) fn writers_lock(&self) -> Result<WritersLock> {
        File::open(&self.0).map(WritersLock).map_err(Error::io("open", &self.0))
    }
}

/// Held across a commit and the outside copy of its head, so that copies are written in order.
#[derive(Debug)]
pub(crate) struct WritersLock(File);

pub(crate) struct Locked<'a>(&'a File);

impl WritersLock {
    pub(crate) fn try_acquire(&self) -> Result<Option<Locked<'_>>> {
        match self.0.try_lock() {
            Ok(()) => Ok(Some(Locked(&self.0))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                Err(Error::Store(format!("cannot lock docket's home: {error}; keep it on a local disk")))
            }
        }
    }

    /// Polls, because a blocking `flock` would wait for ever on a stopped process.
    pub(crate) fn acquire(&self, patience: Duration) -> Result<Locked<'_>> {
        let start = Instant::now();
        loop {
            if let Some(locked) = self.try_acquire()? {
                return Ok(locked);
            }
            if start.elapsed() >= patience {
                return Err(Error::locked());
            }
            std::thread::sleep(Duration::from_micros(250));
        }
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Writes a private file so that a crash leaves either all of it or what was there before.
pub(crate) fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    write_whole_from(path, bytes)
}

pub(crate) fn write_whole_from(path: &Path, mut content: impl std::io::Read) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut write = || {
        platform::create_private_folder(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        std::io::copy(&mut content, &mut draft)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(Error::io("write", path))
}
