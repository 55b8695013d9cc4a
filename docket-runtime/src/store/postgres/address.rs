//! Reads `DOCKET_DATABASE_URL`. No message here quotes it, since it may hold a password.

use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config, Connection, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::{Error, Result};

/// Plans are fixed and use indexes, whatever the statistics say of a table that has just grown. A
/// writer that is stopped halfway is thrown out, so that it cannot hold up the others.
const SETTINGS: &str = "-c jit=off -c plan_cache_mode=force_generic_plan -c enable_seqscan=off -c enable_bitmapscan=off \
    -c enable_hashjoin=off -c enable_mergejoin=off -c enable_sort=off -c idle_in_transaction_session_timeout=2s \
    -c default_transaction_isolation=read\\ committed";

type Stream = <MakeRustlsConnect as tokio_postgres::tls::MakeTlsConnect<Socket>>::Stream;

#[derive(Clone)]
pub(super) struct Address {
    config: Config,
    tls: MakeRustlsConnect,
}

/// The password in a database's URL.
pub(crate) fn password_in(url: &str) -> Option<String> {
    let url = url::Url::parse(url).ok()?;
    let written = url.password().map(|text| percent_encoding::percent_decode_str(text).decode_utf8_lossy());
    written.or_else(|| Some(url.query_pairs().find(|(name, _)| name == "password")?.1)).map(Into::into)
}

impl Address {
    pub(super) fn parse(url: &str, patience: Duration) -> Result<Self> {
        let wrong = |why: &dyn std::fmt::Display| Error::Setup(format!("DOCKET_DATABASE_URL {why}"));
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(wrong(&"must look like postgres://USER@HOST/DATABASE"));
        }
        // The driver knows neither the modes that verify nor `sslrootcert`.
        let (start, query) = url.split_once('?').unwrap_or((url, ""));
        let is_ours = |pair: &&str| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert=");
        let rest: Vec<_> = query.split('&').filter(|pair| !is_ours(pair)).collect();
        let given = |wanted: &str| {
            url::form_urlencoded::parse(query.as_bytes())
                .find(|(name, _)| name == wanted)
                .map(|(_, value)| value)
        };
        let mut config: Config = format!("{start}?{}", rest.join("&"))
            .parse()
            .map_err(|error| wrong(&format_args!("cannot be read: {}", super::cause(&error))))?;
        let is_local = config.get_hosts().iter().all(|host| match host {
            Host::Tcp(name) => {
                name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
            }
            Host::Unix(_) => true,
        }) && config.get_hostaddrs().iter().all(std::net::IpAddr::is_loopback);
        let uses_tls = match given("sslmode").as_deref() {
            Some("disable") => false,
            None | Some("prefer" | "allow") => !is_local || given("sslrootcert").is_some(),
            Some("require" | "verify-ca" | "verify-full") => true,
            Some(_) => return Err(wrong(&"has an unknown sslmode; write verify-full or disable")),
        };
        let mut roots = rustls::RootCertStore::empty();
        match given("sslrootcert").filter(|file| file != "system") {
            _ if !uses_tls => {}
            Some(file) => {
                let certificates =
                    CertificateDer::pem_file_iter(&*file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
                let unreadable = |error| {
                    wrong(&format_args!("names the sslrootcert {file}, which cannot be read: {error}"))
                };
                roots.add_parsable_certificates(certificates.map_err(unreadable)?);
            }
            None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
        }
        #[allow(
            deprecated,
            reason = "the HTTP clients use ring too, and the default provider panics where an app has two"
        )]
        let tls =
            rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
                .with_safe_default_protocol_versions()
                .map_err(|error| Error::Internal(error.to_string()))?
                .with_root_certificates(roots)
                .with_no_client_auth();
        let own_options = config.get_options().unwrap_or_default();
        config
            .options(format!(
                "{SETTINGS} -c lock_timeout={} {own_options}",
                patience.as_millis().clamp(1, i32::MAX as u128)
            ))
            .ssl_mode(if uses_tls { SslMode::Require } else { SslMode::Disable })
            .keepalives_idle(Duration::from_secs(30))
            .application_name("docket");
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }

    pub(super) async fn connect(
        &self,
    ) -> Result<(Client, Connection<Socket, Stream>), tokio_postgres::Error> {
        self.config.connect(self.tls.clone()).await
    }
}
