//! What a field's, flag's or variable's name says about its value.

use serde_json::{Map, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    Secret,
    /// An id, which is no card number even if its digits happen to pass the check.
    Id,
    Other,
}

impl Field {
    /// An item of a list is what the list is, unless the item before it says more.
    pub(super) fn or(self, inner: Self) -> Self {
        if self == Self::Other { inner } else { self }
    }
}

/// A name that ends so is a secret's, however it is joined: `dbPassword`, `PGPASSWORD`, `x-api-key`.
const SECRET_ENDINGS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "passcode",
    "secret",
    "apikey",
    "privatekey",
    "secretkey",
    "accesskey",
    "accountkey",
    "signingkey",
    "encryptionkey",
    "masterkey",
    "authkey",
    "appkey",
    "sshkey",
    "licensekey",
    "subscriptionkey",
    "secretkeybase",
    "authorization",
    "credential",
    "cookie",
    "cardnumber",
    "securitycode",
    "seedphrase",
    "mnemonic",
];
/// Too short to recognise inside a longer word.
const SECRET_LAST_WORDS: &[&str] =
    &["auth", "bearer", "cvc", "cvv", "jwt", "otp", "pass", "pin", "pw", "pwd"];
/// Words after a secret's name that leave it one: `password_confirmation`.
const QUALIFIERS: &[&str] = &[
    "again",
    "b",
    "base",
    "confirm",
    "confirmation",
    "header",
    "hex",
    "new",
    "old",
    "pem",
    "plain",
    "raw",
    "string",
    "value",
];
/// Passes and pins that are no secret.
const ORDINARY_KINDS: &[&str] = &[
    "boarding", "season", "day", "first", "second", "render", "low", "high", "must", "should", "map", "gpio",
    "input", "output", "version",
];
/// Fields that say who or how, even inside `auth` or `credentials`.
const OPEN_MEMBERS: &[&str] =
    &["user", "username", "email", "method", "type", "scheme", "provider", "host", "region"];
/// Tokens that mark a place rather than grant access.
const OPEN_TOKENS: &[&str] = &[
    "page",
    "next",
    "continuation",
    "cursor",
    "pagination",
    "sync",
    "progress",
    "idempotency",
    "stop",
    "eos",
    "pad",
];

pub(super) fn classify(name: &str) -> Field {
    let spaced = spaced_words(name);
    let mut words: Vec<&str> = spaced.split_whitespace().collect();
    if !words.ends_with(&["key", "base"]) {
        while words.len() > 1 && words.last().is_some_and(|last| QUALIFIERS.contains(last)) {
            words.pop();
        }
    }
    let (joined, last) = (words.concat(), words.last().copied().unwrap_or_default());
    let singular = joined.strip_suffix('s').unwrap_or(&joined);
    let is_token =
        joined.strip_suffix("token").is_some_and(|kind| !OPEN_TOKENS.iter().any(|open| kind.ends_with(open)));
    let is_token = is_token
        || ["access", "auth", "refresh", "api", "bearer", "session"]
            .iter()
            .any(|kind| singular.strip_suffix("token").is_some_and(|start| start.ends_with(kind)));
    let is_ordinary = name == "PWD"
        || (matches!(last, "pass" | "pin")
            && words.len() > 1
            && ORDINARY_KINDS.contains(&words[words.len() - 2]));
    if is_token
        || SECRET_ENDINGS.iter().any(|ending| singular.ends_with(ending))
        || (SECRET_LAST_WORDS.contains(&last) && !is_ordinary)
    {
        Field::Secret
    } else if matches!(last, "id" | "ids") && !joined.contains("card") {
        Field::Id
    } else {
        Field::Other
    }
}

/// The letters of the name's end in lower case, with a space between words.
fn spaced_words(name: &str) -> String {
    let end = &name.as_bytes()[name.len().saturating_sub(64)..];
    let mut spaced = String::with_capacity(end.len() + 8);
    let mut before = b' ';
    for &byte in end {
        if byte.is_ascii_uppercase() && before.is_ascii_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if byte.is_ascii_alphabetic() { byte.to_ascii_lowercase().into() } else { ' ' });
        before = byte;
    }
    spaced
}

/// Also reads `{"name": "DB_PASSWORD", "value": …}`.
pub(super) fn of_member(key: &str, members: &Map<String, Value>, outer: Field) -> Field {
    if outer == Field::Secret && !OPEN_MEMBERS.iter().any(|open| key.eq_ignore_ascii_case(open)) {
        return outer;
    }
    let label = || ["name", "key", "Name", "Key"].iter().find_map(|label| members.get(*label)?.as_str());
    classify(if key.eq_ignore_ascii_case("value") { label().unwrap_or(key) } else { key })
}

/// Reads `["login", "--password", …]`, and header pairs such as `["X-Api-Key", …]`.
pub(super) fn after_item(before: Option<&str>, items: usize) -> Field {
    let is_name = |name: &str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
    let is_header =
        |name: &str| items == 2 && (name.contains('-') || name.eq_ignore_ascii_case("authorization"));
    match before {
        Some(name)
            if is_name(name)
                && (takes_secret(name) || (is_header(name) && classify(name) == Field::Secret)) =>
        {
            Field::Secret
        }
        _ => Field::Other,
    }
}

/// `ETH` or `USDC`: the other kind of token, which an approver of a payment must see.
pub(super) fn is_ticker(value: &str) -> bool {
    (3..=4).contains(&value.len()) && value.bytes().all(|b| b.is_ascii_uppercase())
}

/// Whether `flag` is an option whose next word is a secret.
pub(super) fn takes_secret(flag: &str) -> bool {
    let is_switch =
        ["--no-", "--ask-", "--with-", "--show-", "--use-"].iter().any(|start| flag.starts_with(start));
    flag.starts_with('-') && !is_switch && classify(flag) == Field::Secret
}
