//! Finds the user's own registries, proxy and certificate authorities, in their variables and their tools' settings.
//!
//! The workspace's settings are never read, since an agent could name any host there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use base64::Engine;
use reqwest::Url;

use crate::exec::sandbox::view::View;
use crate::rules::policy::{HostRequest, PUBLIC_REGISTRIES};

const FILES: &str = ".npmrc .yarnrc .yarnrc.yml .config/pnpm/rc .bunfig.toml .config/pip/pip.conf .pip/pip.conf
    .config/uv/uv.toml .cargo/config .cargo/config.toml .config/go/env /etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc
    /etc/pip.conf /etc/xdg/pip/pip.conf /etc/uv/uv.toml";
const FILE_VARIABLES: &[&str] =
    &["npm_config_userconfig", "npm_config_globalconfig", "pip_config_file", "uv_config_file", "goenv"];
/// How the package managers' own variables start. The rest of such a name is that of a setting.
const TOOL_PREFIXES: &[&str] = &[
    "npm_config_",
    "pnpm_config_",
    "yarn_",
    "bun_config_",
    "corepack_",
    "pip_",
    "uv_",
    "cargo_",
    "goproxy",
    "gosumdb",
];
const AUTHORITY_VARIABLES: &[&str] =
    &["ssl_cert_file", "curl_ca_bundle", "requests_ca_bundle", "node_extra_ca_certs", "git_ssl_cainfo"];
const SYSTEM_BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const GO_REGISTRIES: &[&str] = &["https://proxy.golang.org/", "https://sum.golang.org/"];

#[derive(Default)]
pub(super) struct UserSettings {
    pub(super) registries: Vec<Registry>,
    /// The user's proxies for `http` and for `https`, and the hosts that they reach without one.
    pub(super) proxies: [String; 2],
    pub(super) no_proxy: String,
    /// As PEM.
    pub(super) system_authorities: String,
    pub(super) own_authorities: String,
    pub(super) npm_has_own_authorities: bool,
    /// An `Authorization` header for each address without its scheme, as npm writes them: `//host/path/`.
    logins: BTreeMap<String, String>,
}

pub(super) struct Registry {
    pub(super) url: Url,
    /// Go's registries fetch whatever host a path names.
    pub(super) is_for_go: bool,
}

impl Registry {
    pub(super) fn is_at(&self, host: &HostRequest) -> bool {
        let own = HostRequest::to(self.url.host_str().unwrap_or_default(), self.url.port_or_known_default());
        own.is_some_and(|own| own.host == host.host && host.port.is_none_or(|port| Some(port) == own.port))
    }
}

impl UserSettings {
    pub(super) fn read(view: &View, variables: Vec<(String, String)>) -> Self {
        let lower: BTreeMap<_, _> =
            variables.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.as_str())).collect();
        let is_the_users =
            |path: &PathBuf| path.canonicalize().is_ok_and(|real| !real.starts_with(&view.workspace));
        let read = |path: &PathBuf| {
            is_the_users(path)
                .then(|| std::fs::read(path).ok())
                .flatten()
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        let paths_in = |names: &[&str]| {
            names.iter().filter_map(|name| Some(PathBuf::from(lower.get(*name)?))).collect::<Vec<_>>()
        };
        let files = [view.in_home(FILES), paths_in(FILE_VARIABLES)].concat();
        let mut pairs: Vec<_> =
            files.iter().filter_map(read).flat_map(|text| pairs_in(&text, &variables)).collect();
        let of_tools =
            lower.iter().filter(|(name, _)| TOOL_PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
        pairs.extend(of_tools.map(|(name, value)| (name.replace('_', "-"), (*value).to_owned())));

        let mut settings = Self::default();
        let usual = PUBLIC_REGISTRIES.iter().map(|host| (format!("https://{host}/"), false));
        usual
            .chain(GO_REGISTRIES.iter().map(|url| ((*url).into(), true)))
            .for_each(|(url, is_for_go)| settings.add_registry(&url, is_for_go));
        let mut authorities: BTreeSet<_> = paths_in(AUTHORITY_VARIABLES).into_iter().collect();
        for (key, value) in &pairs {
            let ends_with = |endings: &[&str]| {
                endings.iter().any(|ending| key == ending || key.ends_with(&format!("-{ending}")))
            };
            if key.starts_with("//") {
                settings.add_npm_login(key, value);
            } else if ends_with(&["cafile", "cainfo", "cert"]) {
                authorities
                    .insert(value.strip_prefix("~/").map_or(value.into(), |rest| view.home.join(rest)));
                settings.npm_has_own_authorities |= key.ends_with("cafile");
            } else if ends_with(&["proxy", "httpsproxy"]) && value.contains(':') {
                settings.proxies = [value.clone(), value.clone()];
            } else if ends_with(&["noproxy"]) {
                settings.no_proxy.clone_from(value);
            } else if !key.contains("publish")
                && (["registry", "index", "goproxy", "gosumdb", "find-links"]
                    .iter()
                    .any(|word| key.contains(word))
                    || key == "url")
            {
                let words = value.split([' ', ',', '|', '"', '\'', '\t']);
                for url in words.filter_map(|word| word.find("http").map(|start| &word[start..])) {
                    settings.add_registry(url, key.starts_with("go"));
                }
            }
        }
        let variable =
            |name: &str| lower.get(name).filter(|value| !value.is_empty()).map(|value| (*value).to_owned());
        for (proxy, name) in settings.proxies.iter_mut().zip(["http_proxy", "https_proxy"]) {
            *proxy = variable(name).or_else(|| variable("all_proxy")).unwrap_or(std::mem::take(proxy));
        }
        settings.no_proxy = [settings.no_proxy, variable("no_proxy").unwrap_or_default()].join(",");
        let system = SYSTEM_BUNDLES.iter().find_map(|bundle| Path::new(bundle).canonicalize().ok());
        settings.system_authorities = system.as_ref().and_then(read).unwrap_or_default();
        let own = authorities
            .iter()
            .filter_map(|path| path.canonicalize().ok())
            .filter(|path| Some(path) != system.as_ref());
        settings.own_authorities = own
            .collect::<BTreeSet<_>>()
            .iter()
            .filter_map(read)
            .map(|text| only_certificates(&text))
            .collect();
        // Node.js does not read the system's authorities by itself.
        if lower.get("node_extra_ca_certs").is_some_and(|path| Path::new(path).canonicalize().ok() == system)
        {
            settings.own_authorities += &std::mem::take(&mut settings.system_authorities);
        }
        settings.add_netrc_logins(&read(&view.home.join(".netrc")).unwrap_or_default());
        settings
    }

    fn add_registry(&mut self, url: &str, is_for_go: bool) {
        let Some(mut url) =
            Url::parse(url).ok().filter(|url| url.has_host() && ["http", "https"].contains(&url.scheme()))
        else {
            return;
        };
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy();
        let login = (!url.username().is_empty())
            .then(|| basic(&decoded(url.username()), &decoded(url.password().unwrap_or_default())));
        let _ = (url.set_username(""), url.set_password(None));
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        self.logins.extend(login.map(|login| (without_scheme(&url), login)));
        self.registries.push(Registry { url, is_for_go });
    }

    fn add_npm_login(&mut self, key: &str, value: &str) {
        let login = match key.rsplit_once(':') {
            Some((place, "_authtoken")) => Some((place, format!("Bearer {value}"))),
            Some((place, "_auth")) => Some((place, format!("Basic {value}"))),
            _ => None,
        };
        self.logins
            .extend(login.map(|(place, header)| (format!("{}/", place.trim_end_matches('/')), header)));
    }

    fn add_netrc_logins(&mut self, text: &str) {
        let words: Vec<_> = text.split_whitespace().collect();
        for entry in
            words.split(|word| ["machine", "default"].contains(word)).filter(|entry| !entry.is_empty())
        {
            let field = |name| entry.windows(2).find(|pair| pair[0] == name).map(|pair| pair[1]);
            for registry in
                self.registries.iter().filter(|registry| registry.url.host_str() == Some(entry[0]))
            {
                let login =
                    field("login").zip(field("password")).map(|(user, password)| basic(user, password));
                self.logins.extend(login.map(|login| (without_scheme(&registry.url), login)));
            }
        }
    }

    /// The user's login for a download from their registry. The command never sees it.
    pub(super) fn login_for(&self, url: &Url) -> Option<&str> {
        let (wanted, path) = (
            without_scheme(url),
            percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy().to_lowercase(),
        );
        let is_file = [".tgz", ".whl", ".tar.gz", ".zip", ".metadata", ".crate"]
            .iter()
            .any(|ending| path.ends_with(ending));
        // These tell of the user's account, and some hand out a token.
        let is_about_account =
            !is_file && ["/-/", "/api/security", "/auth/"].iter().any(|part| path.contains(part));
        if is_about_account
            || path.contains("..")
            || !self.registries.iter().any(|registry| registry.url.origin() == url.origin())
        {
            return None;
        }
        // An index often keeps its files beside its own path.
        let site = wanted.split_inclusive('/').take(3).collect::<String>();
        let mut nearest_first = self.logins.iter().rev();
        let login = nearest_first.clone().find(|(place, _)| wanted.starts_with(*place));
        Some(login.or_else(|| nearest_first.find(|(place, _)| is_file && place.starts_with(&site)))?.1)
    }
}

fn without_scheme(url: &Url) -> String {
    url.as_str()[url.scheme().len() + 1..].to_ascii_lowercase()
}

fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}")))
}

/// The tools' files are INI, TOML or YAML. In all three, a line with no key of its own goes on with the last one's value.
fn pairs_in(text: &str, variables: &[(String, String)]) -> Vec<(String, String)> {
    let (mut pairs, mut key) = (Vec::new(), String::new());
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with(['#', ';'])) {
        let is_key = |(key, _): &(&str, &str)| !key.contains("://");
        let mut splits = ["=", ": ", " "].into_iter().filter_map(|mark| line.split_once(mark).filter(is_key));
        let value = splits.next().map_or(line, |(own, value)| {
            let own = own.trim().trim_matches(['"', '\'']).to_ascii_lowercase();
            key = if own.starts_with("//") { own } else { own.replace('_', "-") };
            value
        });
        let mut value =
            value.split(" #").next().unwrap_or_default().trim().trim_matches(['"', '\'']).to_owned();
        for (name, content) in variables.iter().filter(|_| line.contains("${")) {
            value = value.replace(&format!("${{{name}}}"), content);
        }
        if line.starts_with('[') && !line.contains("://") {
            key.clear();
        }
        pairs.push((key.clone(), value));
    }
    pairs
}

/// Such a file may also hold a key, which the command must not get.
fn only_certificates(text: &str) -> String {
    const START: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let blocks = text.split(START).skip(1).filter_map(|rest| rest.split_once(END));
    blocks.map(|(body, _)| format!("{START}{body}{END}\n")).collect()
}
