//! docket's folder: where each file lives, and the lock that writers share.

use std::fs::{File, TryLockError};

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::error::{Error, Result};
use crate::base::platform;
use crate::base::settings::Config;

/// The folder that holds policies, settings, keys and the store.
#[derive(Clone)]
pub struct Home {
    folder: PathBuf,
    database_url: Option<Arc<str>>,
    must_exist: bool,
}

/// A folder that holds none of these has never been a home.
const PARTS: &[&str] =
    &["policies", "keys", "docket.db", "audit.head", "config.toml", "policy.schema.json", "policies.seen"];

/// The database's address may hold a password.
impl std::fmt::Debug for Home {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Home").field(&self.folder).finish()
    }
}

impl Home {
    /// The home at `path`. Nothing is created until it is used.
    pub fn at(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        // Absolute, so that a later change of the current folder does not move it.
        let folder = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Self { folder, database_url: None, must_exist: false }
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
        Self { database_url: Some(url.trim().into()), ..self }
    }

    /// Never creates this home: opening it is an error if it is not there. For hooks and services,
    /// where a moved home or a mistyped path would otherwise give a new home with no rules.
    #[must_use]
    pub fn existing(self) -> Self {
        Self { must_exist: true, ..self }
    }

    /// Whether its folder has been set up or used as a home.
    pub fn exists(&self) -> bool {
        PARTS.iter().any(|part| self.folder.join(part).symlink_metadata().is_ok())
    }

    /// Makes a home with no policies, unless there is one already, so that a hook or a service can open it.
    pub fn set_up(&self) -> Result<()> {
        if !self.exists() {
            self.create()?;
            platform::create_private_folder(&self.policies())
                .map_err(Error::io("create", &self.policies()))?;
        }
        self.remember_policies()
    }

    /// Fails if this home [must exist](Self::existing) and does not.
    pub fn check_exists(&self) -> Result<()> {
        if !self.must_exist || self.exists() {
            return Ok(());
        }
        if let Err(error) = std::fs::read_dir(&self.folder)
            && error.kind() != std::io::ErrorKind::NotFound
        {
            return Err(Error::io("open docket's home", &self.folder)(error));
        }
        Err(Error::Setup(format!(
            "docket's home {} is missing, and its policies with it. If it was moved or DOCKET_HOME is \
             mistyped, put it back or correct DOCKET_HOME (for a hook, run `docket hook install` again). \
             To make a new home there, run `{} init`",
            self.folder.display(),
            self.command()
        )))
    }

    pub(crate) fn database_url(&self) -> Option<&str> {
        self.database_url.as_deref()
    }

    /// Whether other machines may write to its store.
    pub(crate) fn is_shared(&self) -> bool {
        self.database_url.is_some()
    }

    pub(crate) fn usual() -> Option<Self> {
        std::env::home_dir().map(|home| Self::at(home.join(".docket")))
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// Whether only its owner can look into it; `None` if it does not exist.
    pub fn is_private(&self) -> Option<bool> {
        self.folder.metadata().ok().as_ref().map(platform::is_private)
    }

    /// Whether it exists, and this process cannot write in it.
    pub fn is_read_only(&self) -> bool {
        self.folder.exists() && platform::is_read_only(&self.folder)
    }

    /// The folder of policy files.
    pub fn policies(&self) -> PathBuf {
        self.folder.join("policies")
    }

    /// Reads `config.toml`, which is optional.
    pub fn config(&self) -> Result<Config> {
        Config::load(&self.folder.join("config.toml"))
    }

    /// How to start `docket` on this home from another terminal.
    pub fn command(&self) -> String {
        if Self::usual().is_some_and(|usual| usual.folder == self.folder) {
            return "docket".into();
        }
        format!("DOCKET_HOME={} docket", crate::base::quote::shell_word(&self.folder.to_string_lossy()))
    }

    /// The schema for editors, which `init` writes.
    pub(crate) fn schema(&self) -> PathBuf {
        self.folder.join("policy.schema.json")
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.folder.join("docket.db")
    }

    #[cfg(feature = "server")]
    pub(crate) fn index(&self) -> PathBuf {
        self.path().join("index.db")
    }

    pub(crate) fn head_copy(&self) -> PathBuf {
        self.folder.join("audit.head")
    }

    pub(crate) fn keys(&self) -> PathBuf {
        self.folder.join("keys")
    }

    pub(crate) fn archives(&self) -> PathBuf {
        self.folder.join("archive")
    }

    pub(crate) fn callers(&self) -> PathBuf {
        self.folder.join("callers")
    }

    /// Makes the folder. An empty one that is already there is adopted, and made private too.
    pub(crate) fn create(&self) -> Result<()> {
        self.check_exists()?;
        platform::create_private_folder(&self.folder).map_err(Error::io("create", &self.folder))?;
        if std::fs::read_dir(&self.folder).is_ok_and(|mut entries| entries.next().is_none()) {
            // A mounted volume may belong to another user. The files in it are private anyway.
            let _ = platform::make_folder_private(&self.folder);
        }
        Ok(())
    }

    pub(crate) fn writers_lock(&self) -> Result<WritersLock> {
        File::open(&self.folder).map(WritersLock).map_err(Error::io("open", &self.folder))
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
    pub(crate) fn acquire(&self, max_wait: Duration) -> Result<Locked<'_>> {
        let start = Instant::now();
        loop {
            if let Some(locked) = self.try_acquire()? {
                return Ok(locked);
            }
            if start.elapsed() >= max_wait {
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
