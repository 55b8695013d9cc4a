//! Decides what a command may send to a host: by the rules, and by the hosts that it was given.

use std::net::IpAddr;
use std::sync::Arc;

use reqwest::Url;

use super::go::KnownModules;
use super::upstream::origin;
use super::user_settings::UserSettings;
use crate::exec::addresses::is_public;
use crate::exec::sandbox::kept::{Kept, Why};
use crate::exec::tool::Context;
use crate::rules::policy::{Action, HostRequest, PolicySet};

const METHODS: &[&str] = &["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// Where registries send a client for a large file, by the end of the host's name.
const FILE_STORES: &[&str] = &[
    "storage.googleapis.com",
    "s3.amazonaws.com",
    "blob.core.windows.net",
    "r2.cloudflarestorage.com",
    "cloudfront.net",
    "githubusercontent.com",
];

pub(super) struct Permissions {
    pub(super) policies: Arc<PolicySet>,
    /// The coding agent's own rules, which can only restrict.
    pub(super) host_rules: Option<Arc<PolicySet>>,
    pub(super) role: String,
    pub(super) given: Vec<HostRequest>,
    pub(super) settings: UserSettings,
    pub(super) go: KnownModules,
}

/// How a connection is passed on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Passage {
    /// As it is, since anything may be sent.
    Unread,
    /// Request by request.
    Read,
}

impl Permissions {
    pub(super) fn new(context: &Context, settings: UserSettings, go: KnownModules) -> Self {
        Self {
            policies: context.policies.clone(),
            host_rules: context.host_rules.clone(),
            role: context.role.clone(),
            given: context.access.hosts.iter().filter_map(|host| HostRequest::of_authority(host)).collect(),
            settings,
            go,
        }
    }

    pub(super) fn passage(&self, host: &HostRequest) -> Result<Passage, Kept> {
        // A registry's requests are always read, or the user's login could not be added to them.
        let Err(refusal) = self.judge(&HostRequest { method: None, is_registry: false, ..host.clone() })
        else {
            return Ok(Passage::Unread);
        };
        let is_registry = self.is_registry(host);
        let passes = |method: &&str| {
            self.judge(&HostRequest { method: Some((*method).into()), is_registry, ..host.clone() }).is_ok()
        };
        if METHODS.iter().any(passes) { Ok(Passage::Read) } else { Err(refusal) }
    }

    /// `request.method` is `None` if the request could do more than its method says.
    pub(super) fn check(&self, request: &HostRequest, url: &Url) -> Result<(), Kept> {
        let at_host = || self.settings.registries.iter().filter(|registry| registry.is_at(request));
        let Err(refusal) = self.judge(request) else { return Ok(()) };
        if at_host().next().is_none() || refusal.why == Why::Blocked {
            return Err(if self.passage(request).is_ok() {
                self.refused_method(request, url)
            } else {
                refusal
            });
        }
        self.judge(&HostRequest { is_registry: true, ..request.clone() }).map_err(
            |refusal| match refusal.why {
                Why::Host if self.passage(request).is_ok() => self.refused_method(request, url),
                _ => refusal,
            },
        )?;
        // On a site that serves Go's modules, any other path might be another way to them.
        let nearest = at_host().filter(|registry| url.path().starts_with(registry.url.path()));
        let nearest = nearest.max_by_key(|registry| (registry.url.path().len(), registry.is_for_go));
        let is_for_go = nearest.map_or(
            at_host().any(|registry| registry.is_for_go) && url.path().contains(['@', '%']),
            |registry| registry.is_for_go,
        );
        let rest = &url.path()[nearest.map_or(1, |registry| registry.url.path().len())..];
        let refusal = |module| Kept { shown_as: Some(module), ..Kept::new(Why::GoModule, &request.host) };
        if is_for_go { self.go.check(rest).map_err(refusal) } else { Ok(()) }
    }

    fn refused_method(&self, request: &HostRequest, url: &Url) -> Kept {
        let shown = format!("{} {}", request.method.as_deref().unwrap_or("data for"), request.host);
        // npm sends what it has installed to be checked for known faults, and does without the answer.
        let is_audit = url.path().contains("/-/npm/v1/security/");
        Kept { shown_as: Some(shown), ..Kept::new(Why::Method, to_ask_for(request)).incidental(is_audit) }
    }

    /// Whether the proxy itself follows a registry's redirect to this address. The command could ask such a host for anyone's files.
    pub(super) fn follows(&self, from: &HostRequest, to: &Url) -> Option<HostRequest> {
        let store =
            HostRequest::to(to.host_str()?, to.port_or_known_default()).filter(|_| to.scheme() == "https")?;
        let is_store =
            FILE_STORES.iter().any(|name| store.host == *name || store.host.ends_with(&format!(".{name}")));
        let is_restricted = self.policies.judge_request(&self.role, &store).restricted_by.is_some();
        (is_store && !is_restricted && self.is_registry(from)).then_some(store)
    }

    /// Whoever owns a name decides where it leads, so allowing a name does not allow a private address.
    pub(super) fn check_address(&self, host: &HostRequest, address: IpAddr) -> Result<(), Kept> {
        let by_address = HostRequest { host: address.to_canonical().to_string(), ..host.clone() };
        let verdicts = [host, &by_address].map(|request| self.policies.judge_request(&self.role, request));
        if let Some((Action::Block, rule)) = &verdicts[1].restricted_by {
            return Err(blocked(&by_address, rule));
        }
        let is_named = self.was_given(&by_address) || verdicts[1].is_named;
        let is_named_loopback = host.host == "localhost"
            && address.is_loopback()
            && (self.was_given(host) || verdicts[0].is_named);
        if !is_private(address)
            || is_named
            || is_named_loopback
            || verdicts[0].may_be_private
            || self.is_registry(host)
        {
            return Ok(());
        }
        let shown = format!("{} (at {})", host.host, by_address.host);
        Err(Kept { shown_as: Some(shown), ..Kept::new(Why::PrivateAddress, to_ask_for(&by_address)) })
    }

    fn judge(&self, request: &HostRequest) -> Result<(), Kept> {
        let verdict = self.policies.judge_request(&self.role, request);
        let by_host =
            self.host_rules.iter().map(|rules| rules.judge_request(&self.role, request).restricted_by);
        match by_host.fold(verdict.restricted_by, Option::max) {
            Some((Action::Block, rule)) => Err(blocked(request, &rule)),
            _ if self.was_given(request) => Ok(()),
            None if verdict.is_allowed => Ok(()),
            _ => Err(Kept::new(Why::Host, to_ask_for(request))),
        }
    }

    fn was_given(&self, request: &HostRequest) -> bool {
        let has_port =
            |given: &HostRequest| given.port.zip(request.port).is_none_or(|(given, wanted)| given == wanted);
        self.given.iter().any(|given| given.host == request.host && has_port(given))
    }

    fn is_registry(&self, host: &HostRequest) -> bool {
        self.settings.registries.iter().any(|registry| registry.is_at(host))
    }
}

/// An unusual port is named too, since the same host's other ports may be other services.
fn to_ask_for(request: &HostRequest) -> String {
    let port = request.port.filter(|port| ![80, 443].contains(port));
    origin("", &HostRequest { port, ..request.clone() }).trim_start_matches("://").to_owned()
}

fn blocked(request: &HostRequest, rule: &str) -> Kept {
    Kept::new(Why::Blocked, format!("{} (policy '{rule}')", request.host))
}

/// Some VPNs and gateways give every public name an address from a range that is set aside for examples or tests.
fn is_private(address: IpAddr) -> bool {
    let is_set_aside = matches!(address.to_canonical(), IpAddr::V4(v4) if v4.is_documentation() || matches!(v4.octets(), [198, 18..=19, ..]));
    !is_public(address) && !is_set_aside
}
