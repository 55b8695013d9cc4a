//! The `host` match: a request from the sandbox or from the `fetch` tool, or a host that a command names.

use std::net::IpAddr;

use super::glob::Glob;
use super::input::{RenderedInput, RuleInput};
use super::matcher::{MatchMode, Matcher, Target, TargetKind};
use super::{Action, Hook, PolicySet, Rule, SHELL_TOOL};
use crate::rules::redact::Redactor;
use crate::rules::shell::NamedHost;

/// Where the package managers download from unless they are told otherwise.
pub(crate) const PUBLIC_REGISTRIES: &[&str] = &[
    "registry.npmjs.org",
    "registry.yarnpkg.com",
    "pypi.org",
    "files.pythonhosted.org",
    "index.crates.io",
    "static.crates.io",
    "rubygems.org",
    "index.rubygems.org",
];

/// One request, or the wish to make some.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct HostRequest {
    /// In lower case, with no brackets and no final dot. An IP address is in its shortest form.
    pub(crate) host: String,
    /// `None` if it is not known yet, as when a name is looked up.
    pub(crate) port: Option<u16>,
    /// `None` if anything at all may be sent.
    pub(crate) method: Option<String>,
    pub(crate) is_registry: bool,
}

impl HostRequest {
    /// For any use of this host. `None` if the text is neither a name nor an address.
    pub(crate) fn to(host: &str, port: Option<u16>) -> Option<Self> {
        let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let host = match bare.parse::<IpAddr>() {
            Ok(address) => address.to_canonical().to_string(),
            Err(_) => {
                let name = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
                let is_label = |label: &str| {
                    !label.is_empty()
                        && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
                };
                // Resolvers take `2130706433` and `0x7f.1` for addresses.
                let last = name.rsplit('.').next().unwrap_or_default();
                let is_number = last.starts_with("0x") || last.bytes().all(|b| b.is_ascii_digit());
                Some(name.clone())
                    .filter(|name| name.len() <= 253 && name.split('.').all(is_label) && !is_number)?
            }
        };
        Some(Self { host, port, method: None, is_registry: false })
    }

    /// For `NAME`, `NAME:PORT` or an address.
    pub(crate) fn of_authority(authority: &str) -> Option<Self> {
        let (host, port) = split_port(authority)?;
        Self::to(host, port)
    }

    /// For a host that a command's arguments name.
    pub(super) fn of_named(host: &NamedHost) -> Option<Self> {
        let request = Self::of_authority(&host.authority)?;
        let is_registry = PUBLIC_REGISTRIES.contains(&request.host.as_str());
        Some(Self { method: host.method.clone(), is_registry, ..request })
    }

    /// For a `GET` of this URL. `None` unless it says plainly where it leads.
    pub(crate) fn of_url(url: &str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://")?;
        let usual_port =
            [("http", 80), ("https", 443)].iter().find(|(name, _)| scheme.eq_ignore_ascii_case(name))?.1;
        let request = Self::of_authority(rest.split(['/', '?', '#']).next()?)?;
        let port = request.port.unwrap_or(usual_port);
        let is_registry = port == 443 && PUBLIC_REGISTRIES.contains(&request.host.as_str());
        Some(Self { port: Some(port), method: Some("GET".into()), is_registry, ..request })
    }
}

/// `None` for a port that is no number.
fn split_port(authority: &str) -> Option<(&str, Option<u16>)> {
    match authority.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']')) {
        Some((host, port)) => Some((host, Some(port.parse().ok()?))),
        None => Some((authority, None)),
    }
}

#[derive(Debug)]
pub(super) struct Hosts {
    pub(super) names: Vec<HostPattern>,
    pub(super) registries: bool,
    /// In upper case. `None` matches any request, and also a connection that is not HTTP.
    pub(super) methods: Option<Vec<String>>,
}

#[derive(Debug)]
pub(super) struct HostPattern {
    name: Glob,
    port: Option<u16>,
}

impl HostPattern {
    pub(super) fn read(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let unfit = || {
            format!(
                "{text:?} is no host; write a name such as \"api.example.com\" or \"*.example.com:8443\", in ASCII and with no scheme or path"
            )
        };
        let (name, port) = split_port(text).ok_or_else(unfit)?;
        let name = match name.contains('*') {
            true => HostRequest::to(&format!("{}.a", name.trim_end_matches('.').replace('*', "a")), None)
                .map(|_| name.trim_end_matches('.').to_ascii_lowercase()),
            false => HostRequest::to(name, None).map(|request| request.host),
        };
        Ok(Self { name: Glob::new(&name.ok_or_else(unfit)?)?, port })
    }

    fn matches(&self, request: &HostRequest, mode: MatchMode) -> bool {
        // While the port is not known, a rule for one port may yet allow the host, and need not restrict it.
        let has_port = self
            .port
            .is_none_or(|port| request.port.map_or(mode == MatchMode::Narrow, |given| given == port));
        // `10.*` is about addresses, and must not allow the name `10.example.com`.
        let is_for_addresses =
            self.name.as_str().starts_with(|c: char| c.is_ascii_digit()) && self.name.as_str().ends_with('*');
        let is_misread =
            mode == MatchMode::Narrow && is_for_addresses && request.host.parse::<IpAddr>().is_err();
        has_port && !is_misread && self.name.matches(&request.host, mode)
    }
}

impl Hosts {
    pub(super) fn find(&self, input: &RuleInput, target: Target, mode: MatchMode) -> Option<String> {
        if let Some(request) = target.request {
            return self.find_request(request, mode);
        }
        let url = input.arguments.filter(|_| input.tool == Some("fetch"))?["url"].as_str();
        match url.and_then(HostRequest::of_url) {
            Some(request) => self.find_request(&request, mode),
            None => (mode == MatchMode::Broad).then(|| "its host cannot be read".into()),
        }
    }

    pub(super) fn find_request(&self, request: &HostRequest, mode: MatchMode) -> Option<String> {
        let has_method = match (&self.methods, &request.method) {
            (None, _) => true,
            (Some(methods), Some(method)) => methods.contains(method),
            (Some(_), None) => mode == MatchMode::Broad,
        };
        let is_named = self.registries && request.is_registry
            || self.names.iter().any(|name| name.matches(request, mode));
        (has_method && is_named).then(|| format!("it reaches {}", request.host))
    }
}

/// What the rules say of one request. With no rule, it is refused.
#[derive(Debug, Clone, Default)]
pub(crate) struct HostVerdict {
    /// The strictest rule that holds or blocks it.
    pub(crate) restricted_by: Option<(Action, String)>,
    pub(crate) is_allowed: bool,
    /// Whether a rule that allows it gives `private_network`.
    pub(crate) may_be_private: bool,
    /// Whether a rule that allows it spells out the host, with no `*` for a whole name.
    pub(crate) is_named: bool,
}

#[cfg_attr(not(feature = "builtin"), allow(dead_code, reason = "only the sandbox makes such requests"))]
impl PolicySet {
    fn host_rules(&self, role: &str) -> impl Iterator<Item = &Rule> {
        let is_about_hosts = |rule: &Rule| {
            rule.hook == Hook::PreToolCall && rule.matcher.contains(|leaf| matches!(leaf, Matcher::Host(_)))
        };
        self.special_rules()
            .map(|rule| &**rule)
            .filter(move |rule| is_about_hosts(rule) && rule.applies_to(role) && rule.prerequisite.is_none())
    }

    pub(crate) fn allows_any_host(&self, role: &str) -> bool {
        self.host_rules(role).any(|rule| rule.action == Action::Allow)
    }

    /// Requests are not counted, so a rule with a `limit` or an `after` restricts them from the start, and allows none.
    pub(crate) fn judge_request(&self, role: &str, request: &HostRequest) -> HostVerdict {
        let (arguments, redactor) = (serde_json::json!({}), Redactor::default());
        let rendered = RenderedInput::new(RuleInput::of_call(role, SHELL_TOOL, &arguments), &redactor);
        let mut verdict = HostVerdict::default();
        for rule in self.host_rules(role) {
            let (evaluation, target) =
                (rule.evaluation(&rendered), Target { request: Some(request), ..Target::default() });
            if rule.action == Action::Allow {
                let allows =
                    matches!(rule.matcher.covers(&evaluation, target, TargetKind::Host), Ok(Some(_)));
                verdict.is_allowed |= allows;
                verdict.may_be_private |= allows && rule.private_network;
                verdict.is_named |= allows && rule.matcher.spells_out(request);
            } else if rule.action >= Action::RequireApproval
                && !matches!(rule.matcher.find(&evaluation, target, MatchMode::Broad), Ok(None))
            {
                verdict.restricted_by =
                    verdict.restricted_by.take().max(Some((rule.action, rule.id.clone())));
            }
        }
        verdict
    }
}

impl Matcher {
    fn spells_out(&self, request: &HostRequest) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.spells_out(request)),
            Self::Host(hosts) => {
                let mut spelled =
                    hosts.names.iter().filter(|pattern| !pattern.name.as_str().starts_with('*'));
                spelled.any(|pattern| pattern.matches(request, MatchMode::Narrow))
            }
            _ => false,
        }
    }
}
