//! Turns `DOCKET_DATABASE_URL` into connections. No message here quotes it, since it may hold a password.

use std::time::Duration;

use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, Connection, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::errors::cause;
use super::parameters::Parameters;
use super::tls;
use crate::base::error::{Error, Result};

/// Plans are fixed and use indexes, whatever the statistics say of a table that has just grown. A
/// writer that is stopped halfway is thrown out, so that it cannot hold up the others.
const SETTINGS: &[(&str, &str)] = &[
    ("jit", "off"),
    ("plan_cache_mode", "force_generic_plan"),
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("enable_hashjoin", "off"),
    ("enable_mergejoin", "off"),
    ("enable_sort", "off"),
    ("idle_in_transaction_session_timeout", "2s"),
    ("default_transaction_isolation", "read committed"),
];
/// Fails if another client has used this session, as behind a pooler in transaction mode. Locks and
/// `LISTEN` would go astray there.
const CLAIM_SESSION: &str = "PREPARE docket_session AS SELECT 1";
/// Parameters of other drivers and of hosted services, and ones for features that a server never requires.
const IGNORED: &[&str] = &[
    "client_encoding",
    "connection_limit",
    "fallback_application_name",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "pgbouncer",
    "pool_max_conns",
    "pool_min_conns",
    "pool_mode",
    "pool_timeout",
    "socket_timeout",
    "sslaccept",
    "sslcompression",
    "statement_cache_size",
    "supa",
    "uselibpqcompat",
    "workaround",
];

type Stream = <MakeRustlsConnect as tokio_postgres::tls::MakeTlsConnect<Socket>>::Stream;

#[derive(Clone)]
pub(super) struct Address {
    config: Config,
    tls: MakeRustlsConnect,
    set_up: String,
}

/// The password for a database, from wherever it is given.
pub(crate) fn password_in(address: &str) -> Option<String> {
    Parameters::gather(address).ok()?.get("password").map(str::to_owned)
}

impl Address {
    pub(super) fn parse(address: &str, max_wait: Duration) -> Result<Self> {
        let read = || -> Result<Self, String> {
            let parameters = Parameters::gather(address)?;
            let (mut config, mode) = (driver_config(&parameters)?, tls::mode(&parameters)?);
            config.ssl_mode(mode);
            let tls = MakeRustlsConnect::new(tls::client(&parameters, mode)?);
            Ok(Self { config, tls, set_up: set_up(&parameters, max_wait) })
        };
        read().map_err(|why| Error::Setup(format!("DOCKET_DATABASE_URL {why}")))
    }

    /// Once the connection is being polled, the caller runs [`Self::set_up`].
    pub(super) async fn connect(
        &self,
    ) -> Result<(Client, Connection<Socket, Stream>), tokio_postgres::Error> {
        self.config.connect(self.tls.clone()).await
    }

    /// Settings are statements, since a pooler refuses them as parameters of the connection.
    pub(super) async fn set_up(&self, client: &Client) -> Result<(), tokio_postgres::Error> {
        client.batch_execute(&self.set_up).await
    }

    pub(super) fn requires_tls(&self) -> bool {
        self.config.get_ssl_mode() == SslMode::Require
    }
}

/// What the user has set in `options` is left as it is.
fn set_up(parameters: &Parameters, max_wait: Duration) -> String {
    let lock_timeout = max_wait.as_millis().clamp(1, i32::MAX as u128).to_string();
    let options = parameters.get("options").unwrap_or_default().replace('-', "_").to_lowercase();
    let settings = SETTINGS.iter().copied().chain([("lock_timeout", lock_timeout.as_str())]);
    settings
        .filter(|(name, _)| !options.contains(&format!("{name}=")))
        .fold(CLAIM_SESSION.into(), |sql, (name, value)| format!("{sql}; SET {name} = '{value}'"))
}

/// The driver knows most parameters. It refuses the rest, so that no demand on the server is dropped unseen.
fn driver_config(parameters: &Parameters) -> Result<Config, String> {
    let hosts = parameters.hosts().join(",");
    let mut words = String::from("application_name=docket keepalives_idle=30");
    for (name, value) in
        parameters.all().filter(|(name, _)| *name != "host").chain([("host", hosts.as_str())])
    {
        let (name, value) = match (name, value) {
            _ if IGNORED.contains(&name) || tls::PARAMETERS.contains(&name) => continue,
            ("passfile" | "tcp_user_timeout", _)
            | ("schema", "public")
            | ("gssencmode", "disable" | "prefer") => continue,
            ("keepalives_count", _) => ("keepalives_retries", value),
            ("target_session_attrs", "primary") => (name, "read-write"),
            known => known,
        };
        words += &format!(" {name}='{}'", value.replace('\\', "\\\\").replace('\'', "\\'"));
    }
    let unusable =
        |why: &str| format!("cannot be used ({why}); correct or remove that, there or in its PG* variable");
    let mut config: Config = words.parse().map_err(|error| unusable(&cause(&error)))?;
    // The driver would read these milliseconds as seconds.
    if let Some(milliseconds) = parameters.get("tcp_user_timeout") {
        let milliseconds =
            milliseconds.parse().map_err(|_| unusable("`tcp_user_timeout` is not a number"))?;
        config.tcp_user_timeout(Duration::from_millis(milliseconds));
    }
    Ok(config)
}
