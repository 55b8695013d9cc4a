//! Tells whether a program such as `curl` is aimed only at loopback.
//!
//! A run has a loopback of its own. Given this machine's network, such a command would miss the run's server.

use std::net::IpAddr;

use super::arguments::SortedArguments;
use super::placeholders::{Argument, NUMBER, shown};
use super::programs::{TargetOperands, Targets};
use super::{Command, UsedOption};

impl Targets {
    /// False in any doubt.
    pub(super) fn are_loopback(&self, sorted: &SortedArguments, command: &Command) -> bool {
        let is_among = |listed: &str, option: &UsedOption| {
            listed.split_whitespace().any(|name| option.spellings.iter().any(|spelling| spelling == name))
        };
        let has_one_of = |listed: &str| command.options.iter().any(|option| is_among(listed, option));
        if command.open_ended || command.unknown.is_some() || has_one_of(&self.elsewhere_with) {
            return false;
        }
        let operands = sorted.operands.iter().map(|operand| operand.text.as_str());
        let mut targets: Vec<_> = match self.operands {
            _ if has_one_of(&self.listens_with) => return true,
            TargetOperands::All => operands.collect(),
            TargetOperands::First => operands.take(1).collect(),
            TargetOperands::Urls => {
                let values = command.options.iter().filter_map(|option| option.value.as_deref());
                operands.chain(values).filter(|text| text.contains("://") || text.contains("host=")).collect()
            }
        };
        let naming = command.options.iter().filter(|option| is_among(&self.options, option));
        targets.extend(naming.map(|option| option.value.as_deref().unwrap_or_default()));
        (self.loopback_by_default || !targets.is_empty())
            && targets.into_iter().all(is_loopback)
            && !sorted.operands.iter().any(|Argument { splits, .. }| *splits)
    }
}

/// For a URL, a host, or a host with a port.
fn is_loopback(target: &str) -> bool {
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
    use super::is_loopback;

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
