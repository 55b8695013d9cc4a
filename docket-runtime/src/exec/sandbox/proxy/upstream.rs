//! Connects to the real host, through the user's own proxy if they have one.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::net::TcpStream;
use tower_service::Service;

use super::user_settings::UserSettings;
use crate::rules::policy::HostRequest;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Behind a proxy, a machine often cannot look up the internet's names, and takes long to say so.
const LOOKUP_BEHIND_PROXY: Duration = Duration::from_secs(2);
const MOST_REMEMBERED: usize = 256;

pub(super) type Resolver = Arc<dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync>;
pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(super) fn system_resolver(host: &str) -> io::Result<Vec<IpAddr>> {
    Ok((host, 0).to_socket_addrs()?.map(|address| address.ip()).collect())
}

pub(super) struct Upstream {
    resolver: Resolver,
    /// `None` if the user's setting cannot be read. Their proxy is then not gone around.
    proxies: Option<Matcher>,
    authorities: String,
    tls: OnceLock<Result<rustls::ClientConfig, rustls::Error>>,
    routes: Mutex<HashMap<String, Arc<Route>>>,
}

/// The way to one host. Its addresses are looked up once, so that those which were judged are those which are used.
pub(super) struct Route {
    pub(super) addresses: Vec<IpAddr>,
    target: Uri,
    through: Option<Intercept>,
    client: OnceLock<reqwest::Client>,
}

impl Upstream {
    pub(super) fn new(settings: &UserSettings, resolver: Resolver) -> Self {
        let [http, https] = settings.proxies.each_ref().map(String::as_str);
        Self {
            resolver,
            proxies: Matcher::builder()
                .http(http)
                .https(https)
                .no(format!("localhost,127.0.0.0/8,::1,{}", settings.no_proxy))
                .build_strict()
                .ok(),
            authorities: [&*settings.system_authorities, &settings.own_authorities].join("\n"),
            tls: OnceLock::new(),
            routes: Mutex::default(),
        }
    }

    pub(super) async fn route(&self, scheme: &str, host: &HostRequest) -> Result<Arc<Route>, Failure> {
        let origin = origin(scheme, host);
        if let Some(route) = self.routes.lock().get(&origin) {
            return Ok(route.clone());
        }
        let target: Uri = origin.parse()?;
        let through = self
            .proxies
            .as_ref()
            .ok_or("your proxy setting is no address that docket can use")?
            .intercept(&target);
        let (resolver, name) = (self.resolver.clone(), host.host.clone());
        let lookup = tokio::task::spawn_blocking(move || {
            name.parse().map_or_else(|_| resolver(&name), |address| Ok(vec![address]))
        });
        let addresses = match through {
            Some(_) => tokio::time::timeout(LOOKUP_BEHIND_PROXY, lookup)
                .await
                .into_iter()
                .flatten()
                .flatten()
                .flatten()
                .collect(),
            None => lookup.await??,
        };
        let (route, mut routes) =
            (Arc::new(Route { addresses, target, through, client: OnceLock::new() }), self.routes.lock());
        if routes.len() < MOST_REMEMBERED {
            routes.insert(origin, route.clone());
        }
        Ok(route)
    }

    pub(super) fn client(&self, route: &Route) -> Result<reqwest::Client, Failure> {
        if let Some(client) = route.client.get() {
            return Ok(client.clone());
        }
        let mut builder = reqwest::Client::builder()
            .use_preconfigured_tls(self.tls.get_or_init(|| tls_settings(&self.authorities)).clone()?)
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .no_proxy();
        builder = match &route.through {
            Some(through) => {
                let proxy = reqwest::Proxy::all(through.uri().to_string())?;
                builder.proxy(
                    through
                        .basic_auth()
                        .into_iter()
                        .fold(proxy, |proxy, login| proxy.custom_http_auth(login.clone())),
                )
            }
            None => {
                builder.resolve_to_addrs(route.target.host().unwrap_or_default(), &route.socket_addresses())
            }
        };
        let client = builder.build()?;
        Ok(route.client.get_or_init(|| client).clone())
    }
}

impl Route {
    fn socket_addresses(&self) -> Vec<SocketAddr> {
        self.addresses
            .iter()
            .map(|address| SocketAddr::new(*address, self.target.port_u16().unwrap_or(0)))
            .collect()
    }

    pub(super) async fn connect(&self) -> Result<TcpStream, Failure> {
        let connecting = async {
            let Some(through) = &self.through else {
                return Ok(TcpStream::connect(&*self.socket_addresses()).await?);
            };
            let tunnel = Tunnel::new(through.uri().clone(), HttpConnector::new());
            let mut tunnel = through
                .basic_auth()
                .into_iter()
                .fold(tunnel, |tunnel, login| tunnel.with_auth(login.clone()));
            Ok::<_, Failure>(tunnel.call(self.target.clone()).await?.into_inner())
        };
        tokio::time::timeout(CONNECT_TIMEOUT, connecting).await?
    }
}

pub(super) fn origin(scheme: &str, HostRequest { host, port, .. }: &HostRequest) -> String {
    let port = port.map_or(String::new(), |port| format!(":{port}"));
    if host.contains(':') { format!("{scheme}://[{host}]{port}") } else { format!("{scheme}://{host}{port}") }
}

fn tls_settings(authorities: &str) -> Result<rustls::ClientConfig, rustls::Error> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten());
    let builder = rustls::ClientConfig::builder_with_provider(super::authority::cryptography());
    Ok(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
}
