//! What a command is shown in place of a file that holds secrets.

use std::net::IpAddr;

use crate::rules::redact::{Redactor, is_secret_name};

/// A longer number could be a key, or a card's or an account's.
const MOST_DIGITS: usize = 9;
const SWITCHES: &[&str] = &["true", "false", "yes", "no", "on", "off"];

/// The lines of a `.env` file whose values are numbers, booleans, or addresses with no credential or path.
/// Every other line is left empty. It also says whether a setting was among those.
pub(super) fn plain_settings(text: &str, redactor: &Redactor) -> (String, bool) {
    let (mut shown, mut lacks_setting) = (String::new(), false);
    for line in text.trim_start_matches('\u{feff}').split_inclusive('\n') {
        match plain_setting(line).filter(|setting| **redactor.text(setting) == **setting) {
            Some(setting) => shown.push_str(setting),
            None => lacks_setting |= !line.trim().is_empty() && !line.trim_start().starts_with('#'),
        }
        shown.push_str(&line[line.trim_end_matches(['\r', '\n']).len()..]);
    }
    (shown, lacks_setting)
}

/// The line without its comment, if its value is plain.
fn plain_setting(line: &str) -> Option<&str> {
    let setting = line.split(" #").next()?.trim_end();
    let (name, value) = setting.split_once('=')?;
    let (name, value) = (name.trim().trim_start_matches("export ").trim(), value.trim());
    let unquoted = ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
    let value = unquoted.unwrap_or(value);
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    let is_switch = SWITCHES.iter().any(|word| value.eq_ignore_ascii_case(word));
    let is_number = value.len() <= MOST_DIGITS && value.parse::<f64>().is_ok_and(f64::is_finite);
    (is_name && (is_switch || !holds_secret(name) && (is_number || is_address(value)))).then_some(setting)
}

fn holds_secret(name: &str) -> bool {
    let last_word = name.rsplit(['_', '-', '.']).next().unwrap_or_default().to_ascii_lowercase();
    is_secret_name(name)
        || ["key", "pin", "code", "salt", "seed", "auth", "pass"].contains(&last_word.as_str())
}

fn is_address(value: &str) -> bool {
    let (scheme, rest) = value.split_once("://").unwrap_or(("", value));
    let rest = rest.strip_suffix('/').unwrap_or(rest);
    let with_port = rest.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let host = with_port.map_or(rest, |(host, _)| host);
    let is_label = |label: &str| {
        (1..=30).contains(&label.len()) && label.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
    };
    // A lone word may be a password, unless a scheme or a port shows that it is a host.
    let looks_like_host = match host.rsplit_once('.') {
        Some((_, last)) => last.len() > 1 && last.chars().all(|c| c.is_ascii_lowercase()),
        None => host == "localhost" || !scheme.is_empty() || with_port.is_some(),
    };
    scheme.chars().all(|c| c.is_ascii_lowercase() || c == '+')
        && (host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || looks_like_host && host.split('.').all(is_label))
}

/// A tool's settings without the lines that hold a secret. An address loses only its login, so that the tool
/// does not turn to another registry in its place.
pub(super) fn without_secret_lines(text: &str, redactor: &Redactor) -> String {
    let is_harmless = |line: &String| {
        let name = line.split_once('=').or(line.split_once(": ")).map_or("", |(name, _)| name);
        let name = name.rsplit(':').next().unwrap_or_default().trim().to_ascii_lowercase();
        let is_login = ["_auth", "extraheader", "npmauthident"].contains(&name.as_str());
        !(is_login || is_secret_name(&name)) && *redactor.text(line) == **line
    };
    text.split_inclusive('\n').map(without_logins).filter(is_harmless).collect()
}

/// The text without the logins of its addresses.
pub(super) fn without_logins(text: &str) -> String {
    let mut parts = text.split("://");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |text, rest| {
        let authority = rest.split(|c: char| c == '/' || c.is_whitespace()).next().unwrap_or_default();
        let is_web = text.ends_with("http") || text.ends_with("https");
        text + "://" + &rest[authority.rfind('@').filter(|_| is_web).map_or(0, |at| at + 1)..]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_booleans_and_bare_addresses_are_plain() {
        let plain = [
            "PORT=3000",
            "export DEBUG=true",
            "RATE = 0.5",
            "VITE_API_URL=\"https://api.example.com\"",
            "REDIS=redis://cache:6379/",
            "HOST=localhost",
            "BIND=[::1]:80",
            "DB_HOST=10.0.0.7",
        ];
        let withheld = [
            "DB_PASSWORD=123456",
            "ADMIN_PIN=1234",
            "ACCOUNT=4111111111111111",
            "DATABASE_URL=postgres://me:pw@db:5432",
            "HOOK=https://hooks.example.com/T0/B0/x",
            "URL=https://example.com?key=1",
            "NAME=hunter2",
            "JWT=eyJh.eyJz.sig",
            "c2VjcmV0IGtleSBtYXRlcmlhbA=",
            "12345",
        ];
        for line in plain {
            let shown = plain_settings(&format!("\u{feff}{line} # a note\r\n"), &Redactor::default());
            assert_eq!(shown, (format!("{line}\r\n"), false));
        }
        for line in withheld {
            assert_eq!(
                plain_settings(&format!("{line}\n"), &Redactor::default()),
                ("\n".into(), true),
                "{line}"
            );
        }
    }

    #[test]
    fn settings_lose_their_logins_and_keep_their_registries() {
        let text = "registry=https://me:pw@npm.example.com/\n//npm.example.com/:_authToken=abc\n_auth = abc\nfund=false\n\temail = me@example.com\n";
        assert_eq!(
            without_secret_lines(text, &Redactor::default()),
            "registry=https://npm.example.com/\nfund=false\n\temail = me@example.com\n"
        );
    }
}
