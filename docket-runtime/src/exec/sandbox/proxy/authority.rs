//! The certificate authority that one command trusts. Its key is only ever in docket's memory.

use std::io;
use std::sync::Arc;

use jiff::{Timestamp, ToSpan, tz::TimeZone};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;

pub(super) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pub(super) pem: String,
}

impl Authority {
    pub(super) fn new() -> io::Result<Self> {
        let make = || {
            let (mut parameters, key) =
                (parameters("docket's proxy for one command", Vec::new())?, KeyPair::generate()?);
            parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            Ok(Self { pem: parameters.self_signed(&key)?.pem(), issuer: Issuer::new(parameters, key) })
        };
        make().map_err(|error: rcgen::Error| io::Error::other(error))
    }

    /// The TLS settings with which the proxy stands in for this host.
    pub(super) fn standing_in_for(
        &self,
        host: &str,
    ) -> Result<Arc<ServerConfig>, Box<dyn std::error::Error + Send + Sync>> {
        let (mut parameters, key) =
            (parameters("a host behind docket's proxy", vec![host.to_owned()])?, KeyPair::generate()?);
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python checks this since 3.13.
        parameters.use_authority_key_identifier_extension = true;
        let certificate = parameters.signed_by(&key, &self.issuer)?;
        let mut config = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.into())?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config.into())
    }
}

/// Named outright, since an app that embeds docket may have two providers and no default.
pub(super) fn cryptography() -> Arc<rustls::crypto::CryptoProvider> {
    #[expect(deprecated, reason = "the rest of docket uses ring too, which needs no C++ toolchain")]
    rustls::crypto::ring::default_provider().into()
}

fn parameters(name: &str, hosts: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    let today = Timestamp::now().to_zoned_datetime(TimeZone::UTC).date();
    [parameters.not_before, parameters.not_after] = [-2, 300].map(|days| {
        let day = today.saturating_add(days.days());
        rcgen::date_time_ymd(day.year().into(), day.month().cast_unsigned(), day.day().cast_unsigned())
    });
    Ok(parameters)
}
