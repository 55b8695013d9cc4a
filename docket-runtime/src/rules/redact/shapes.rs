//! Secrets that a pattern describes best: tokens with no prefix, and passwords in addresses and SQL.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Captures, Regex, RegexBuilder};

use super::literal::{self, Values};
use super::looks::{self, SecretLikeness};
use super::{Kind, Span};
use crate::base::words::Words;

struct Shape {
    kind: Kind,
    /// The pattern is compiled and run only on text that holds one of these, in any case.
    triggers: &'static [&'static str],
    pattern: &'static str,
    /// Picks the secret out of a match, or rejects the match.
    secret: fn(&Found) -> Option<Range<usize>>,
}

const LONGEST_URL_PASSWORD: usize = 2048;

#[rustfmt::skip]
const SHAPES: &[Shape] = &[
    // Telegram bots, and chat webhooks whose address is the key.
    Shape { kind: Kind::ApiKey, triggers: &[":aa", "hooks.slack.com", "/api/webhooks/", "/incomingwebhook/"], secret: random_group,
        pattern: r"(\d{5,16}:AA[\w-]{30,})|hooks\.slack\.com/[a-z]+/([\w/+-]{20,})|/api/webhooks/\d+/([\w-]{30,})|/IncomingWebhook/([\w/-]{32,})" },
    // Keys with their mark in the middle or at the end: Terraform Cloud, Microsoft Entra, MaxMind and Mailchimp.
    Shape { kind: Kind::ApiKey, triggers: &[".atlasv1.", "q~", "_mmk", "-us1", "-us2"], secret: random_group,
        pattern: r"\b([A-Za-z0-9]{14}\.atlasv1\.[\w=-]{60,}|[\w~.]{3}\dQ~[\w~.-]{31,34}|[A-Za-z0-9]{6}_[A-Za-z0-9]{29}_mmk\b|[0-9a-f]{32}-us\d\d?\b)" },
    // The secret key of a 1Password account, whose groups are too short to look random.
    Shape { kind: Kind::ApiKey, triggers: &["a3-"], secret: literal_group,
        pattern: r"\bA3-([A-Z0-9]{6}-[A-Z0-9]{6}-?[A-Z0-9]{5}(?:-[A-Z0-9]{5}){3})\b" },
    Shape { kind: Kind::Jwt, triggers: &["eyj"], secret: whole_word, pattern: r"eyJ[\w-]{8,}\.[\w-]*\.[\w-]*(?:\.[\w-]+){0,2}" },
    Shape { kind: Kind::UrlPassword, triggers: &["://", r":\/\/"], secret: url_password,
        pattern: r#"[A-Za-z][A-Za-z0-9+.:-]*:(?://|\\/\\/)[^\s:/?#"'\\]*:"# },
    // A token in place of the user's name.
    Shape { kind: Kind::UrlPassword, triggers: &["://"], secret: url_token,
        pattern: r"://([\w%+=~-]{8,})(?::[\w-]*)?@" },
    // Addresses with no scheme, as Go's MySQL driver and Oracle's JDBC driver take them.
    Shape { kind: Kind::UrlPassword, triggers: &["@tcp(", "@unix(", "jdbc:oracle:"], secret: literal_group,
        pattern: r#"\w:([^\s:"'`;|&<>()]+)@(?:tcp|unix)\(|jdbc:oracle:\w+:\w+/([^\s@"'`;|&<>()]+)@"# },
    Shape { kind: Kind::Named, triggers: &["?key=", "&key=", "sig=", "signature=", "?code=", "&code="], secret: literal_group,
        pattern: r"(?i)[?&](?:key|sig|code|(?:x-[a-z]+-)?signature)=([\w%+/=.-]{16,})" },
    Shape { kind: Kind::Named, triggers: &["cookie:"], secret: literal_group,
        pattern: r"(?i)\bcookie:[ \t]*([\w.-]+=[\w%+/=.:-]*(?:; ?[\w.-]+=[\w%+/=.:-]*)*)" },
    Shape { kind: Kind::Named, triggers: &["identified ", "password for ", "password("], secret: next_value,
        pattern: r"(?i:\bidentified\s+(?:with\s+\w+\s+)?(?:by|as)\s+(?:password\s+)?|\bset password for \S+\s*=\s*)|\bPASSWORD\(" },
    // The proof in an `Authorization` header that has several parts.
    Shape { kind: Kind::Named, triggers: &["signature=", "response="], secret: random_group,
        pattern: r#"(?:, ?Signature=|oauth_signature=|, ?response=)\\?"?([\w%+/=-]{16,})"# },
    // A line of `.pgpass`.
    Shape { kind: Kind::Named, triggers: &[":543", ":6432:", ":*:"], secret: literal_group,
        pattern: r#"(?m)(?:^|["'\s])[\w.*-]+:(?:543\d|6432|\*):[\w*-]+:[\w.@*-]+:([^\s:"'`;|&<>()]+)(?:\r?$|["'])"# },
    // The hash of a password, as in `/etc/shadow` and `.htpasswd`.
    Shape { kind: Kind::Named, triggers: &["$2a$", "$2b$", "$2y$", "$5$", "$6$", "$y$", "$apr1$", "$argon2"], secret: random_group,
        pattern: r"\$(?:2[aby]|5|6|y|apr1|argon2(?:id|i|d))\$([\w./$=,+]{30,})" },
    // The private numbers of a JSON Web Key.
    Shape { kind: Kind::PrivateKey, triggers: &["\"kty\""], secret: random_group,
        pattern: r#""(?:d|p|q|dp|dq|qi|k)":\s*"([\w-]{40,})""# },
];

pub(super) fn find(values: &Values, spans: &mut Vec<Span>) {
    static COMPILED: [OnceLock<Regex>; SHAPES.len()] = [const { OnceLock::new() }; SHAPES.len()];
    let text = values.text;
    let triggered = triggered(text);
    for (index, shape) in SHAPES.iter().enumerate().filter(|(index, _)| triggered & (1 << index) != 0) {
        // Most addresses have no login, and a new process would take long to compile these.
        if shape.kind == Kind::UrlPassword && !text.contains('@') {
            continue;
        }
        #[expect(clippy::expect_used, reason = "the patterns are constants, and the tests use each")]
        let regex = COMPILED[index]
            .get_or_init(|| RegexBuilder::new(shape.pattern).unicode(false).build().expect("a shape"));
        let mut from = 0;
        while let Some(captures) = regex.captures_at(text.as_bytes(), from) {
            let found = Found { text, values, captures };
            let secret = (shape.secret)(&found).filter(|at| !at.is_empty());
            from = found.whole().end.max(secret.as_ref().map_or(0, |at| at.end));
            spans.extend(secret.map(|at| Span { at, kind: shape.kind }));
        }
    }
}

/// One bit for each shape that may occur in `text`.
fn triggered(text: &str) -> u32 {
    static TRIGGERS: LazyLock<(Words, Vec<usize>)> = LazyLock::new(|| {
        let all = SHAPES
            .iter()
            .enumerate()
            .flat_map(|(index, shape)| shape.triggers.iter().map(move |word| ((*word).to_owned(), index)));
        let (words, shapes) = all.unzip();
        (Words::new(words), shapes)
    });
    let ((words, shapes), mut bits) = (&*TRIGGERS, 0);
    words.find(text, |word| bits |= 1 << shapes[word]);
    bits
}

struct Found<'a> {
    text: &'a str,
    values: &'a Values<'a>,
    captures: Captures<'a>,
}

impl Found<'_> {
    fn whole(&self) -> Range<usize> {
        self.captures.get_match().range()
    }

    fn group(&self, index: usize) -> Option<Range<usize>> {
        self.captures.get(index).map(|group| group.range())
    }
}

fn group(found: &Found) -> Option<Range<usize>> {
    (1..found.captures.len()).find_map(|index| found.group(index))
}

fn random_group(found: &Found) -> Option<Range<usize>> {
    let is_key = |key: &str| looks::is_random(key) && !key.rsplit('/').next().is_some_and(looks::is_filler);
    group(found).filter(|at| is_key(found.text[at.clone()].trim_end_matches('/')))
}

fn literal_group(found: &Found) -> Option<Range<usize>> {
    group(found).filter(|at| SecretLikeness::of(&found.text[at.clone()]) > SecretLikeness::Placeholder)
}

fn whole_word(found: &Found) -> Option<Range<usize>> {
    let (bytes, at) = (found.text.as_bytes(), found.whole());
    let inside_word = bytes[..at.start].last().is_some_and(u8::is_ascii_alphanumeric);
    (!inside_word || literal::after_escape(bytes, at.start)).then_some(at)
}

fn url_token(found: &Found) -> Option<Range<usize>> {
    group(found).filter(|at| match SecretLikeness::of(&found.text[at.clone()]) {
        SecretLikeness::Random => true,
        look => look == SecretLikeness::Mixed && at.len() >= 16,
    })
}

fn url_password(found: &Found) -> Option<Range<usize>> {
    let start = found.whole().end;
    let nearby = &found.text[start..found.text.floor_char_boundary(start + LONGEST_URL_PASSWORD)];
    let text = nearby.split([' ', '\t', '\n', '\r', '"', '\'', '\\']).next()?;
    // `host:8080/a@b` has a port and no password, and masking it would hide the real host.
    if text.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(['/', '?', '#', ','])
        || text.contains("@sha256:")
    {
        return None;
    }
    // The password may hold an `@`, so it ends at the last one before the path.
    let first = text.find('@')?;
    let path = text[first..].find(['/', '?', '#']).map_or(text.len(), |slash| first + slash);
    let at = start..start + text[..path].rfind('@')?;
    if SecretLikeness::of(&found.text[at.clone()]) == SecretLikeness::Placeholder {
        return None;
    }
    if found.values.is_literal_in_url(found.whole().start, &at) {
        return Some(at);
    }
    found.values.at(at.start).map(|(word, _)| word.start..word.end.min(at.end))
}

/// Without quotes, as Oracle takes it, the value must not be a word: "identified by name" is English.
fn next_value(found: &Found) -> Option<Range<usize>> {
    let (at, is_quoted) = found.values.at(found.whole().end)?;
    let is_shouted = !found.text[found.whole()].contains(char::is_lowercase);
    let is_sql = is_shouted || (is_quoted && found.text[..found.whole().start].trim_end().ends_with('\''));
    let least = if is_sql { SecretLikeness::Words } else { SecretLikeness::Mixed };
    (SecretLikeness::of(&found.text[at.clone()]) >= least).then_some(at)
}
