//! When a connection uses TLS, and with which certificates. The server's is always checked, with its name.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, InconsistentKeys, RootCertStore};
use tokio_postgres::config::SslMode;

use super::parameters::Parameters;
use super::user_files::in_home;

/// The parameters that are read here.
pub(super) const PARAMETERS: &[&str] = &[
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "sslpassword",
    "sslcrl",
    "sslsni",
    "ssl_min_protocol_version",
    "ssl_max_protocol_version",
];

pub(super) fn mode(parameters: &Parameters) -> Result<SslMode, String> {
    let hosts = parameters.hosts();
    let addresses = parameters.get("hostaddr").into_iter().flat_map(|listed| listed.split(','));
    let is_socket = |host: &str| host.starts_with('/');
    let is_local = hosts.iter().copied().chain(addresses).all(|host| {
        is_socket(host) || host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    });
    let needs_tls = parameters.get("channel_binding") == Some("require")
        || parameters.get("sslnegotiation") == Some("direct");
    let files: Vec<_> =
        ["sslrootcert", "sslcert"].into_iter().filter(|name| parameters.get(name).is_some()).collect();
    Ok(match parameters.get("sslmode").unwrap_or("prefer") {
        _ if hosts.iter().all(|host| is_socket(host)) && parameters.get("hostaddr").is_none() => {
            SslMode::Disable
        }
        // A variable that was set for another database must not send this one's password in the clear.
        "disable" if !is_local && parameters.is_from_variable("sslmode") => SslMode::Require,
        "disable" => SslMode::Disable,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        "prefer" | "allow" if !is_local || needs_tls => SslMode::Require,
        "prefer" | "allow" if files.is_empty() => SslMode::Disable,
        "prefer" | "allow" if files.iter().all(|name| parameters.is_from_variable(name)) => SslMode::Prefer,
        "prefer" | "allow" => SslMode::Require,
        _ => return Err("has an unknown sslmode; write verify-full or disable".into()),
    })
}

/// With TLS off, no file is read.
pub(super) fn client(parameters: &Parameters, mode: SslMode) -> Result<ClientConfig, String> {
    #[allow(
        deprecated,
        reason = "the HTTP clients use ring too, and the default provider panics where an app has two"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let limit = |name| parameters.get(name).map(str::to_lowercase);
    let versions: Vec<_> = [("tlsv1.2", &TLS12), ("tlsv1.3", &TLS13)]
        .into_iter()
        .filter(|(name, _)| limit("ssl_min_protocol_version").is_none_or(|least| least.as_str() <= *name))
        .filter(|(name, _)| limit("ssl_max_protocol_version").is_none_or(|most| *name <= most.as_str()))
        .map(|(_, version)| version)
        .collect();
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&versions)
        .map_err(|_| "must allow TLSv1.2 or TLSv1.3")?;
    if mode == SslMode::Disable {
        return Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth());
    }
    let revoked = file(parameters, "sslcrl", "root.crl").map(|file| read_all("sslcrl", &file)).transpose()?;
    let verifier =
        WebPkiServerVerifier::builder_with_provider(authorities(parameters)?.into(), provider.clone())
            .with_crls(revoked.unwrap_or_default())
            .build()
            .map_err(|error| {
                format!("gives no way to check the server's certificate ({error}); add sslrootcert=FILE")
            })?;
    let builder = builder.with_webpki_verifier(verifier);
    let mut config = match identity(parameters, &provider)? {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = parameters.get("sslsni") != Some("0");
    // A server requires this with `sslnegotiation=direct`.
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok(config)
}

/// The file that a parameter names, or else the one where `psql` looks.
fn file(parameters: &Parameters, name: &str, usual: &str) -> Option<PathBuf> {
    parameters.get(name).map(PathBuf::from).or_else(|| in_home(&format!(".postgresql/{usual}")))
}

fn unreadable(name: &str, file: &Path, why: &dyn std::fmt::Display) -> String {
    format!("needs the {name} {}, which cannot be read: {why}", file.display())
}

fn read(name: &str, file: &Path) -> Result<Vec<u8>, String> {
    let bytes = std::fs::read(file).map_err(|error| unreadable(name, file, &error))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

fn read_all<T: PemObject>(name: &str, file: &Path) -> Result<Vec<T>, String> {
    let all: Result<Vec<_>, _> = T::pem_slice_iter(&read(name, file)?).collect();
    all.ok()
        .filter(|all| !all.is_empty())
        .ok_or_else(|| unreadable(name, file, &"it is not a PEM file of that kind"))
}

fn authorities(parameters: &Parameters) -> Result<RootCertStore, String> {
    let (mut roots, named) = (RootCertStore::empty(), parameters.get("sslrootcert"));
    if matches!(named, None | Some("system")) {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    if let Some(file) = file(parameters, "sslrootcert", "root.crt").filter(|_| named != Some("system")) {
        roots.add_parsable_certificates(read_all::<CertificateDer>("sslrootcert", &file)?);
    }
    Ok(roots)
}

/// The client's own certificate and key, if it has them.
fn identity(parameters: &Parameters, provider: &CryptoProvider) -> Result<Option<CertifiedKey>, String> {
    let Some(certificate) = file(parameters, "sslcert", "postgresql.crt") else { return Ok(None) };
    let chain = read_all("sslcert", &certificate)?;
    let key_file = file(parameters, "sslkey", "postgresql.key").unwrap_or(certificate);
    let bytes = read("sslkey", &key_file)?;
    let key = PrivateKeyDer::from_pem_slice(&bytes).ok().or_else(|| PrivateKeyDer::try_from(bytes).ok());
    let key = key.and_then(|key| provider.key_provider.load_private_key(key).ok()).ok_or_else(|| {
        let why = "it has no key that docket can use; give sslkey=FILE, and take off any passphrase with `openssl pkey`";
        unreadable("sslkey", &key_file, &why)
    })?;
    let identity = CertifiedKey::new(chain, key);
    // Any other error is for the server to judge. It takes the version 1 certificates that `openssl x509` makes.
    match identity.keys_match() {
        Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err("has an sslkey that is not the key of its sslcert".into())
        }
        _ => Ok(Some(identity)),
    }
}
