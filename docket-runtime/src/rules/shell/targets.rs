//! Where a program such as `curl` is aimed: at loopback alone, or at hosts that rules can judge.
//!
//! A run has a loopback of its own. Given this machine's network, such a command would miss the run's server.

use std::net::IpAddr;

use super::arguments::SortedArguments;
use super::paths::{join, within};
use super::placeholders::{Argument, NUMBER, has_placeholders, shown};
use super::programs::{TargetOperands, Targets};
use super::walk::Walk;
use super::{Command, Crossing, NamedHost, UsedOption};

fn is_among(listed: &str, option: &UsedOption) -> bool {
    listed.split_whitespace().any(|name| option.spellings.iter().any(|spelling| spelling == name))
}

fn has_one_of(listed: &str, command: &Command) -> bool {
    command.options.iter().any(|option| is_among(listed, option))
}

impl Targets {
    fn named_in(&self, sorted: &SortedArguments, command: &Command) -> Vec<String> {
        let operands = sorted.operands.iter().map(|operand| operand.text.as_str());
        let mut targets: Vec<_> = match self.operands {
            _ if has_one_of(&self.listens_with, command) => return vec!["localhost".into()],
            TargetOperands::All => operands.collect(),
            TargetOperands::First => operands.take(1).collect(),
            TargetOperands::Urls => {
                let values = command.options.iter().filter_map(|option| option.value.as_deref());
                operands.chain(values).filter(|text| is_connection_string(text)).collect()
            }
        };
        let naming = command.options.iter().filter(|option| is_among(&self.options, option));
        targets.extend(naming.map(|option| option.value.as_deref().unwrap_or_default()));
        targets.into_iter().map(str::to_owned).collect()
    }

    /// `None` if anything may be sent.
    fn method(&self, command: &Command) -> Option<String> {
        let mut implied = self.methods.iter().filter(|(_, options)| has_one_of(options, command));
        let implied = implied.next_back().map(|(method, _)| method.as_str());
        let named = command.options.iter().rfind(|option| is_among(&self.method_options, option));
        let method =
            named.and_then(|option| option.value.as_deref()).or(implied).unwrap_or("GET").to_uppercase();
        let only_reads = |method: &str| matches!(method, "GET" | "HEAD");
        let hides_a_body = only_reads(&method) && implied.is_some_and(|implied| !only_reads(implied));
        (!self.methods.is_empty() && !has_placeholders(&method) && !hides_a_body).then_some(method)
    }
}

impl Walk<'_> {
    pub(super) fn note_targets(&mut self, targets: &Targets, sorted: &SortedArguments) {
        if has_one_of(&targets.elsewhere_with, &self.current) {
            let reason = "it may connect to something other than the address that it names";
            return self.current.cross(Crossing::Outward(reason.into()));
        }
        let named = targets.named_in(sorted, &self.current);
        let (sockets, addresses): (Vec<_>, Vec<_>) =
            named.iter().partition(|target| targets.socket_folders && socket_folder(target).is_some());
        let is_own = |folder: &str| {
            self.surroundings.resolve(folder).is_some_and(|folder| {
                within(&folder, self.surroundings.workspace).is_some()
                    || self.surroundings.scratch_path(&folder).is_some()
            })
        };
        let mut folders = sockets.iter().filter_map(|target| socket_folder(target));
        let uses_machines_socket = folders.any(|folder| !folder.is_empty() && !is_own(folder));
        let command = &mut self.current;
        let method = targets.method(command);
        // A bare word after an option that is not described is more likely its value than a host.
        let is_in_doubt = command.options.iter().any(|option| option.may_take_value);
        let hosts = addresses.iter().filter(|text| !is_in_doubt || text.contains(['.', ':', '=']));
        command.hosts.extend(hosts.filter_map(|text| named_host(text, method.clone())));
        let is_local = (targets.loopback_by_default || !named.is_empty())
            && addresses.into_iter().all(|target| is_loopback(target))
            && !command.open_ended
            && command.unknown.is_none()
            && !sorted.operands.iter().any(|Argument { splits, .. }| *splits);
        command.needs.network &= !is_local;
        command.only_loopback = is_local && !uses_machines_socket;
        if uses_machines_socket {
            command.needs.sockets = true;
            command.cross(Crossing::Outward("it connects to a server on this machine".into()));
        }
    }

    /// Whether text is a web address that names no file, whatever program gets it.
    pub(super) fn is_url(&self, text: &str, folders: &[String]) -> bool {
        let starts = ["http://", "https://", "ws://", "wss://", "localhost:", "127.0.0.1:"];
        starts.iter().any(|start| text.starts_with(start)) && self.is_address(text, folders)
    }

    /// Whether a network program's operand is plainly an address, and neither a file nor a `file:` URL.
    pub(super) fn is_address(&self, text: &str, folders: &[String]) -> bool {
        let first = text.split('/').next().unwrap_or_default();
        let has_port = first.rsplit_once(':').is_some_and(|(_, port)| super::state::is_number(port));
        let is_host = has_port || first == "localhost" || (first.contains('.') && text.contains('/'));
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".:-[]".contains(c) || c == NUMBER;
        (matches!(first, "http:" | "https:" | "ws:" | "wss:") || is_host)
            && first.chars().all(is_plain)
            && !first.starts_with('.')
            && !first.to_lowercase().starts_with("file:")
            && !text.split('/').any(|component| component == "..")
            && folders.iter().all(|folder| self.surroundings.files.link(&join(folder, first)).is_none())
    }
}

/// A URL or `host=…`, but not a query that mentions one.
fn is_connection_string(text: &str) -> bool {
    let first = text.split_whitespace().next().unwrap_or_default();
    first.contains("://") || (first.contains('=') && text.contains("host="))
}

/// The folder in `/tmp`, `host=/tmp dbname=a` or `postgresql:///a?host=/tmp`. Empty for the default one.
fn socket_folder(target: &str) -> Option<&str> {
    let folder = match target.split_once("host=") {
        Some((before, _)) if before.contains("://") && !before.contains(":///") => return None,
        Some((_, after)) if after.contains("host") => return None,
        Some((_, after)) => after.split([' ', '&']).next()?,
        None => target,
    };
    ((folder.is_empty() || folder.starts_with('/')) && !target.contains(',') && !target.contains("hostaddr"))
        .then_some(folder)
}

/// The host in a URL, in `user@host:path` or in `host=…`. `None` for loopback, and if it is not known.
pub(super) fn named_host(target: &str, method: Option<String>) -> Option<NamedHost> {
    let is_web = target.starts_with("http");
    let setting = target.rsplit_once("host=").filter(|_| !is_web).map(|(_, host)| host);
    let rest = setting.unwrap_or_else(|| match target.split_once("://") {
        Some((scheme, rest)) if !scheme.contains(['/', '?']) => rest,
        _ => target,
    });
    let authority = rest.split(['/', '?', '#', ' ']).next()?;
    let authority = authority.rsplit('@').next()?.split('&').next()?;
    let authority = match authority.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_err() && !authority.ends_with(']') => host,
        _ => authority,
    };
    let is_known = !has_placeholders(authority) && !authority.contains('…');
    (is_known && !authority.is_empty() && !authority.starts_with('.') && !is_loopback(authority))
        .then(|| NamedHost { authority: authority.to_lowercase(), method })
}

/// For a URL, a host, or a host with a port.
pub(crate) fn is_loopback(target: &str) -> bool {
    let target = shown(&target.replace(NUMBER, "1")).to_lowercase();
    let is_scheme = |scheme: &str| scheme.chars().all(|letter| letter.is_ascii_alphanumeric());
    let rest =
        target.split_once("://").filter(|(scheme, _)| is_scheme(scheme)).map_or(&*target, |(_, rest)| rest);
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    // Programs differ on where such a host ends, and a database's URL can name another in its query.
    if authority.contains(['\\', '…', '{', ' ', ','])
        || ["host=", "hostaddr="].iter().any(|key| path.contains(key))
    {
        return false;
    }
    let address = authority.split_once('@').map_or(authority, |(_, address)| address);
    let is_port = |port: &str| port.bytes().all(|byte| byte.is_ascii_digit());
    let without_port = address.rsplit_once(':').filter(|(_, port)| is_port(port)).map(|(host, _)| host);
    [address].into_iter().chain(without_port).any(|host| {
        let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        host == "localhost" || bare.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
    })
}

#[cfg(test)]
mod tests {
    use super::{is_loopback, named_host, socket_folder};

    #[test]
    fn a_host_is_found_in_each_form_of_address() {
        let cases = [
            ("https://u:p@Example.com:8443/a?host=b", Some("example.com:8443")),
            ("example.com/?u=http://localhost", Some("example.com")),
            ("git@example.com:a/b.git", Some("example.com")),
            ("dbname=a host=db.example.com port=1", Some("db.example.com")),
            ("postgres://localhost/db?host=example.com", Some("example.com")),
            ("http://localhost:\0/a", None),
            ("https://\0/a", None),
            ("file:///a", None),
        ];
        for (target, host) in cases {
            assert_eq!(named_host(target, None).map(|host| host.authority).as_deref(), host, "{target}");
        }
    }

    #[test]
    fn a_socket_folder_counts_only_if_no_host_stands_beside_it() {
        for target in ["/tmp", "host=/tmp dbname=a", "postgresql:///a?host=/tmp&port=1"] {
            assert_eq!(socket_folder(target), Some("/tmp"), "{target}");
        }
        for target in ["/tmp,example.com", "host=/tmp host=example.com", "hostaddr=192.0.2.1 host=/tmp", "db"]
        {
            assert_eq!(socket_folder(target), None, "{target}");
        }
    }

    #[test]
    fn only_a_loopback_host_is_loopback() {
        for target in
            ["localhost", "LOCALHOST:80/a", "http://u:p@127.0.0.1:3000?a=b", "[::1]:80", "::1", "0.0.0.0:1"]
        {
            assert!(is_loopback(target), "{target}");
        }
        let others = [
            "localhost.example.com",
            "http://localhost@example.com",
            "http://localhost:80@example.com",
            "example.com/?u=http://localhost",
            "http://example.com\\@localhost",
            "postgres://localhost/db?host=example.com",
            "127.0.0.1.example.com",
            "[::1:2]",
            "",
        ];
        for target in others {
            assert!(!is_loopback(target), "{target}");
        }
    }
}
