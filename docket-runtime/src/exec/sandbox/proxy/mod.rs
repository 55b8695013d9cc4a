//! The *proxy*: a command's only way to the network, which judges each request by `host` rules.
//!
//! A host that may get any request is connected as it is. For one that may get only some, such as a registry,
//! the proxy ends TLS with a certificate of its own (`authority`), and looks at each request (`serve`). `permission`
//! asks the rules, `user_settings` finds the user's mirrors, and `upstream` makes the real connection.

mod authority;
mod go;
mod permission;
mod serve;
#[cfg(test)]
mod tests;
mod upstream;
mod user_settings;

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::kept::KeptList;
use super::view::{Shown, View};
use crate::exec::tool::Context;
use crate::rules::policy::HostRequest;
use authority::Authority;
use permission::Permissions;
use upstream::Upstream;
use user_settings::UserSettings;

/// What the proxy variables name. The supervisor sends each command's connections there to that command's own proxy.
pub(super) const ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 76, 0, 1), 3128);
const CERTIFICATES: &str = "/run/docket";

/// Some tools prefer their own variable, or a setting that only their own variable overrides.
const PROXY_VARIABLES: &str = "HTTP_PROXY http_proxy HTTPS_PROXY https_proxy npm_config_proxy npm_config_https_proxy PIP_PROXY CARGO_HTTP_PROXY";
const REPLACED_VARIABLES: &str = "ALL_PROXY all_proxy NO_PROXY no_proxy";
const BUNDLE_VARIABLES: &str =
    "SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT CARGO_HTTP_CAINFO GIT_SSL_CAINFO DENO_CERT";

/// One command's proxy. It has no thread until the command first uses it.
pub(super) struct Proxy {
    shared: Arc<Shared>,
    running: OnceLock<Option<Running>>,
}

struct Shared {
    permissions: Permissions,
    authority: Authority,
    upstream: Upstream,
    kept: Arc<KeptList>,
}

struct Running {
    runtime: tokio::runtime::Handle,
    /// Dropping it ends the thread, with every connection.
    _stop: tokio::sync::oneshot::Sender<()>,
}

impl Proxy {
    /// `None` if the command may reach no host. Otherwise this adds the certificates that it must trust to its view.
    pub(super) fn new(
        context: &Context,
        view: &mut View,
        scratch: &Path,
        kept: Arc<KeptList>,
    ) -> io::Result<Option<Self>> {
        let may_reach_some =
            !context.access.hosts.is_empty() || context.policies.allows_any_host(&context.role);
        if !may_reach_some
            || context.access.network
            || context.ceiling.as_ref().is_some_and(|ceiling| !ceiling.network)
        {
            return Ok(None);
        }
        let settings = UserSettings::read(
            view,
            std::env::vars_os()
                .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
                .collect(),
        );
        let (authority, folder) = (Authority::new()?, scratch.join("certificates"));
        std::fs::create_dir(&folder)?;
        std::fs::write(
            folder.join("bundle.pem"),
            [&settings.system_authorities, &settings.own_authorities, &authority.pem]
                .map(String::as_str)
                .join("\n"),
        )?;
        std::fs::write(
            folder.join("extra.pem"),
            [&settings.own_authorities, &authority.pem].map(String::as_str).join("\n"),
        )?;
        view.paths.insert(CERTIFICATES.into(), Shown::Copy(folder));
        let upstream = Upstream::new(&settings, Arc::new(upstream::system_resolver));
        let permissions = Permissions::new(context, settings, go::KnownModules::of(context, view));
        Ok(Some(Self::of(Shared { permissions, authority, upstream, kept })))
    }

    fn of(shared: Shared) -> Self {
        Self { shared: Arc::new(shared), running: OnceLock::new() }
    }

    /// Points a command's tools at the proxy and its certificate, in place of the user's own proxy.
    pub(super) fn set_variables(&self, variables: &mut Vec<(OsString, OsString)>) {
        let replaced = [PROXY_VARIABLES, REPLACED_VARIABLES]
            .into_iter()
            .flat_map(str::split_whitespace)
            .collect::<Vec<_>>();
        variables.retain(|(name, _)| !replaced.iter().any(|other| name.eq_ignore_ascii_case(other)));
        let bundle = format!("{CERTIFICATES}/bundle.pem");
        let groups = [
            (PROXY_VARIABLES, format!("http://{ADDRESS}")),
            ("NO_PROXY no_proxy npm_config_noproxy", "localhost,127.0.0.1,::1,0.0.0.0,.localhost".into()),
            (BUNDLE_VARIABLES, bundle.clone()),
            (
                if self.shared.permissions.settings.npm_has_own_authorities {
                    "npm_config_cafile"
                } else {
                    ""
                },
                bundle,
            ),
            ("NODE_EXTRA_CA_CERTS", format!("{CERTIFICATES}/extra.pem")),
        ];
        for (names, value) in groups {
            variables.extend(names.split_whitespace().map(|name| (name.into(), value.clone().into())));
        }
    }

    /// Whether some request to this host would pass. It notes nothing.
    pub(super) fn may_reach(&self, host: &HostRequest) -> bool {
        self.shared.permissions.passage(host).is_ok()
    }

    /// Whether the host, which may be reached, means the machine's loopback and not the run's.
    pub(super) fn may_reach_loopback(&self, host: &HostRequest, address: std::net::IpAddr) -> bool {
        self.shared.permissions.check_address(host, address).is_ok()
    }

    /// Like [`Self::may_reach`], but a refusal is noted for the command's result.
    pub(super) fn admits(&self, host: &HostRequest) -> bool {
        self.shared.permissions.passage(host).map_err(|kept| self.shared.kept.add(kept)).is_ok()
    }

    /// What a command may have meant by an address that it did not get from docket: the address, or a name in `/etc/hosts`.
    pub(super) fn names_for(address: std::net::IpAddr) -> Vec<String> {
        let table = std::fs::read_to_string("/etc/hosts").unwrap_or_default();
        let rows = table.lines().map(|line| line.split('#').next().unwrap_or_default().split_whitespace());
        let names = rows
            .flat_map(|mut row| {
                (row.next().and_then(|first| first.parse().ok()) == Some(address)).then_some(row)
            })
            .flatten();
        [address.to_string()]
            .into_iter()
            .chain(names.map(str::to_owned))
            .chain(address.is_loopback().then(|| "localhost".into()))
            .collect()
    }

    /// Serves the connections that arrive at `listener`. They are proxy requests, unless the command believes that
    /// it is talking to a `destination` itself.
    pub(super) fn serve(&self, listener: TcpListener, destination: Option<HostRequest>) -> io::Result<()> {
        let running = self.running.get_or_init(|| Running::start().ok()).as_ref();
        let running = running.ok_or_else(|| io::Error::other("the proxy could not start"))?;
        running.runtime.spawn(self.shared.clone().accept(listener, destination));
        Ok(())
    }
}

impl Running {
    fn start() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), tokio::sync::oneshot::channel());
        std::thread::Builder::new().name("docket-proxy".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        })?;
        Ok(Self { runtime: handle, _stop: stop })
    }
}
