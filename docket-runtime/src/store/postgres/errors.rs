//! What the driver's errors mean for the connection, and for the user.

use tokio_postgres::error::SqlState;

use crate::base::error::Error;

/// PgBouncer gives one code for all its errors. With these words, it or its server is restarting or full.
const POOLER_IS_WAITING: &[&str] = &[
    "server conn crashed",
    "server shutting down",
    "cannot connect to server",
    "server login has been failing",
    "no more connections allowed",
];

pub(super) fn is_fatal(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_none_or(|error| error.severity() != "ERROR")
}

/// The server is restarting, full or out of reach. A wrong password or certificate does not pass.
pub(super) fn is_passing(error: &tokio_postgres::Error) -> bool {
    let source = std::error::Error::source(error).and_then(|source| source.downcast_ref::<std::io::Error>());
    error.is_closed()
        || source.is_some_and(|source| source.kind() != std::io::ErrorKind::InvalidData)
        || error
            .code()
            .is_some_and(|code| code.code().starts_with("57P") || *code == SqlState::TOO_MANY_CONNECTIONS)
        || error
            .as_db_error()
            .is_some_and(|error| POOLER_IS_WAITING.iter().any(|words| error.message().contains(words)))
}

pub(super) fn cause(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(error), _) => error.message().into(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let fix = match error.code() {
            Some(&SqlState::LOCK_NOT_AVAILABLE) => return Error::locked(),
            Some(&SqlState::DISK_FULL) => "free some space on the server",
            Some(&SqlState::DUPLICATE_PSTATEMENT | &SqlState::UNDEFINED_PSTATEMENT) => {
                "put the pooler in session mode, or connect to the server itself"
            }
            _ if cause(&error).contains("password missing") => {
                "give it in DOCKET_DATABASE_URL, in PGPASSWORD, or in a ~/.pgpass that has mode 0600"
            }
            _ if cause(&error).contains("client certificate") => {
                "give DOCKET_DATABASE_URL your own as sslcert=FILE and sslkey=FILE"
            }
            _ if cause(&error).contains("TLS") => {
                "give DOCKET_DATABASE_URL the server's authority as sslrootcert=FILE, or on a trusted network sslmode=disable"
            }
            _ => "check the server, and DOCKET_DATABASE_URL",
        };
        Self::Store(format!("PostgreSQL cannot be used ({}); {fix}", cause(&error)))
    }
}
