//! Gathers a connection's parameters as `psql` does: from the address, then its service, then the `PG*`
//! variables. No message here quotes a value, since it may be a password.

use std::collections::{BTreeMap, BTreeSet};

use super::user_files;

/// The variable that gives each parameter, if the address does not.
const VARIABLES: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("gssencmode", "PGGSSENCMODE"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
];
const FORMS: &str = "must look like postgres://USER@HOST/DATABASE, or host=HOST dbname=DATABASE";

type Pairs = Vec<(String, String)>;

pub(super) struct Parameters {
    values: BTreeMap<String, String>,
    /// The names of those that came from variables, which may have been set with another database in mind.
    from_variables: BTreeSet<&'static str>,
}

impl Parameters {
    pub(super) fn gather(address: &str) -> Result<Self, String> {
        let written = match address.strip_prefix("postgres://").or(address.strip_prefix("postgresql://")) {
            Some(url) => read_url(url)?,
            None => read_words(address).ok_or(FORMS)?,
        };
        let mut values: BTreeMap<_, _> = written.into_iter().filter(|(_, value)| !value.is_empty()).collect();
        if values.remove("ssl").is_some_and(|wanted| !matches!(wanted.as_str(), "false" | "0")) {
            values.entry("sslmode".into()).or_insert("require".into());
        }
        if let Some(service) = values.remove("service").or_else(|| variable("PGSERVICE")) {
            for (name, value) in user_files::service(&service)? {
                values.entry(name).or_insert(value);
            }
        }
        let mut from_variables = BTreeSet::new();
        for (name, variable_name) in VARIABLES {
            if let Some(value) = variable(variable_name).filter(|_| !values.contains_key(*name)) {
                values.insert((*name).into(), value);
                from_variables.insert(*name);
            }
        }
        let mut parameters = Self { values, from_variables };
        if parameters.get("password").is_none() {
            let password = user_files::password(&parameters);
            parameters.values.extend(password.map(|password| ("password".into(), password)));
        }
        Ok(parameters)
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub(super) fn is_from_variable(&self, name: &str) -> bool {
        self.from_variables.contains(name)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Names, IP addresses or folders of sockets. With none given, it is the local server's folder.
    pub(super) fn hosts(&self) -> Vec<&str> {
        let listed = self.get("host").or(self.get("hostaddr")).unwrap_or_default().split(',');
        listed.map(|host| if host.is_empty() { user_files::socket_folder() } else { host }).collect()
    }
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
}

/// Reads `USER:PASSWORD@HOST:PORT,HOST:PORT/DATABASE?NAME=VALUE&…`, of which each part is optional.
fn read_url(url: &str) -> Result<Pairs, String> {
    // People leave `?`, `/` and `@` unescaped in a password, and `@` in a parameter.
    let starts_query = |at: &usize| url[at + 1..].split_once('=').is_some_and(|(name, _)| is_name(name));
    let query_at = url.match_indices('?').map(|(at, _)| at).find(starts_query).unwrap_or(url.len());
    let (credentials, rest) = url[..query_at].rfind('@').map_or(("", url), |at| (&url[..at], &url[at + 1..]));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers
        .split(',')
        .map(|server| server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, "")))
        .map(|(host, port)| (host.trim_matches(['[', ']']), port))
        .unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let mut pairs = vec![
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        pairs.push(pair.split_once('=').filter(|(name, _)| is_name(name)).ok_or(FORMS)?);
    }
    let decode = |(name, value): (&str, &str)| {
        let value = percent_encoding::percent_decode_str(value).decode_utf8();
        Ok((
            name.into(),
            value.map_err(|_| format!("has a {name} that is not UTF-8; write % as %25"))?.into(),
        ))
    };
    pairs.into_iter().map(decode).collect()
}

/// Reads `host=db password='two words'`, in which a backslash escapes the next character.
fn read_words(mut text: &str) -> Option<Pairs> {
    let mut pairs = Vec::new();
    while !text.trim().is_empty() {
        let (name, rest) = text.split_once('=').filter(|(name, _)| is_name(name.trim()))?;
        let quoted = rest.trim_start().strip_prefix('\'');
        let (mut characters, mut value) = (quoted.unwrap_or(rest.trim_start()).chars(), String::new());
        loop {
            match (characters.next(), quoted.is_some()) {
                (None, true) => return None,
                (None, false) | (Some('\''), true) => break,
                (Some(space), false) if space.is_whitespace() => break,
                (Some('\\'), _) => value.extend(characters.next()),
                (Some(character), _) => value.push(character),
            }
        }
        pairs.push((name.trim().into(), value));
        text = characters.as_str();
    }
    (!pairs.is_empty()).then_some(pairs)
}
