//! Why docket itself could not work. A refused call is a [`Refusal`](crate::Refusal) instead.

use std::path::Path;

use crate::base::problem::Problems;

/// The result of an operation that docket may be unable to carry out.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of docket, its files or its setup. Each message names the cause and the fix.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// `config.toml`, the environment or the app's own setup is wrong.
    #[error("{0}")]
    Setup(String),
    /// One or more policy files cannot be used.
    #[error(transparent)]
    Policy(#[from] Problems),
    /// A file or the database cannot be read or written just now.
    #[error("{0}")]
    Store(String),
    /// The database file is not a sound database.
    #[error(
        "the database is damaged ({0}). Put a backup in its place, or move it aside to start \
         afresh, then run `docket audit recover`"
    )]
    Damaged(String),
    /// The log is not what this host last signed.
    #[error(
        "the log cannot be trusted: {0}. Run `docket audit verify`; after a restore from backup, \
         `docket audit recover` records the break and lets work go on"
    )]
    Tampered(String),
    /// A bug in docket.
    #[error("docket failed internally ({0}); please report this")]
    Internal(String),
}

impl Error {
    pub(crate) fn locked() -> Self {
        Self::Store(
            "the store is locked by another process; end that process, or raise `store_timeout` in config.toml".into(),
        )
    }

    /// For `map_err`: `doing` is a verb such as "read".
    pub(crate) fn io(doing: &str, path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |error| {
            use std::io::ErrorKind::*;
            let fix = match error.kind() {
                StorageFull | QuotaExceeded | FileTooLarge => "; free some disk space",
                ReadOnlyFilesystem => "; its disk is read-only, so mount it for writing",
                PermissionDenied => "; check its owner and permissions",
                _ => "",
            };
            Self::Store(format!("cannot {doing} {}: {error}{fix}", path.display()))
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(format!("a stored record is unreadable: {error}"))
    }
}
