//! Secrets that their own text, or the words just before them, give away.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Captures, Regex, RegexBuilder};

use super::fields::{self, Field};
use super::literal::{self, Values};
use super::{Kind, Span};
use crate::words::Words;

struct Shape {
    kind: Kind,
    /// The pattern is compiled and run only on text that holds one of these, in any case.
    triggers: &'static [&'static str],
    pattern: &'static str,
    /// Picks the secret out of a match, or rejects the match.
    secret: fn(&Found) -> Option<Range<usize>>,
}

const LONGEST_URL_PASSWORD: usize = 2048;
const NAME_TRIGGERS: &[&str] =
    &["pass", "pw", "secret", "token", "key", "auth", "credential", "cvv", "cvc", "otp"];

#[rustfmt::skip]
const SHAPES: &[Shape] = &[
    Shape { kind: Kind::PrivateKey, triggers: &["private key"], secret: private_key,
        pattern: r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----((?:(?:\s|\\[nr])*(?:(?:Proc-Type|DEK-Info|Version|Comment): [\w,. -]+|[A-Za-z0-9+/=]{16,}))*)((?:(?:\s|\\[nr])*[A-Za-z0-9+/=]+)?(?:(?:\s|\\[nr])+=[A-Za-z0-9+/]{4})?(?:\s|\\[nr])*-----END [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----)?" },
    // OpenAI, Anthropic, OpenRouter and others that share the prefix.
    Shape { kind: Kind::ApiKey, triggers: &["sk-"], secret: random_key, pattern: r"sk-[\w-]{16,}" },
    // docket's own tokens.
    Shape { kind: Kind::ApiKey, triggers: &["dkt_"], secret: whole_word, pattern: r"dkt_[0-9a-f]{32,}" },
    // Stripe.
    Shape { kind: Kind::ApiKey, triggers: &["k_live_", "k_test_", "whsec_"], secret: whole_word,
        pattern: r"[sr]k_(?:live|test)_\w{10,}|whsec_[\w+/=]{16,}" },
    // GitHub and GitLab.
    Shape { kind: Kind::ApiKey, triggers: &["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "glrt-", "gldt-"], secret: whole_word,
        pattern: r"gh[pousr]_\w{20,}|github_pat_\w{20,}|gl(?:pat|rt|dt)-[\w-]{16,}(?:\.[\w-]+)*" },
    // AWS and Google.
    Shape { kind: Kind::ApiKey, triggers: &["akia", "asia", "aiza", "ya29.", "gocspx-"], secret: whole_word,
        pattern: r"A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}" },
    // Slack.
    Shape { kind: Kind::ApiKey, triggers: &["xox", "xapp-"], secret: whole_word, pattern: r"(?:xox[a-z]|xapp)-\d[\w-]{9,}" },
    // Hugging Face, npm, PyPI, Groq, xAI, Replicate, Perplexity, DigitalOcean, Shopify, Linear, Notion,
    // Docker, Vault, Databricks, SendGrid and age.
    Shape { kind: Kind::ApiKey, secret: random_key,
        triggers: &["hf_", "npm_", "pypi-", "gsk_", "xai-", "r8_", "pplx-", "_v1_", "shpat_", "shpss_", "lin_api_", "ntn_", "dckr_pat_", "hvs.", "dapi", "sg.", "age-secret"],
        pattern: r"(?:hf_|npm_|gsk_|xai-|r8_|pplx-|do[por]_v1_|shpat_|shpss_|lin_api_|ntn_|dapi)[A-Za-z0-9]{30,}|(?:pypi-Ag|dckr_pat_|hvs\.|AGE-SECRET-KEY-)[\w-]{20,}|SG\.[\w-]{16,}\.[\w-]{16,}" },
    // Telegram bots, and chat webhooks whose address is the key.
    Shape { kind: Kind::ApiKey, triggers: &[":aa", "hooks.slack.com", "/api/webhooks/"], secret: group,
        pattern: r"(\d{6,12}:AA[\w-]{30,})|hooks\.slack\.com/[a-z]+/([\w/-]{20,})|/api/webhooks/\d+/([\w-]{30,})" },
    Shape { kind: Kind::Jwt, triggers: &["eyj"], secret: whole_word, pattern: r"eyJ[\w-]{8,}\.[\w-]*(?:\.[\w-]*){1,3}" },
    Shape { kind: Kind::Bearer, triggers: &["bearer", "authorization"], secret: bearer,
        pattern: r#"(?i)authorization\\?["']?[ \t]*[:=][ \t]*\\?["']?(?:bearer|basic|token|bot|apikey|digest)[ \t]+([\w.~+/=:-]+)|\bbearer(?:[ \t]+|%20)([\w.~+/=-]{8,})"# },
    Shape { kind: Kind::UrlPassword, triggers: &["://", r":\/\/"], secret: url_password,
        pattern: r#"[A-Za-z][A-Za-z0-9+.:-]*:(?://|\\/\\/)[^\s:/?#"'\\]*:"# },
    Shape { kind: Kind::Named, triggers: &["?key=", "&key=", "sig=", "signature="], secret: group,
        pattern: r"(?i)[?&](?:key|sig|(?:x-[a-z]+-)?signature)=([\w%+/=.-]{16,})" },
    Shape { kind: Kind::Named, triggers: &["cookie:"], secret: group,
        pattern: r"(?i)\bcookie:[ \t]*([\w.-]+=[\w%+/=.:-]*(?:; ?[\w.-]+=[\w%+/=.:-]*)*)" },
    Shape { kind: Kind::Named, triggers: NAME_TRIGGERS, secret: named_value,
        pattern: r#"(?i)([\w.-]*(?:pass|pw|secret|token|key|auth|credential|cvv|cvc|otp)[\w-]*)(":[ \t]*\r?\n\s*|\\?["']?\]?[ \t]*(?::=|=>|==?|::?)[ \t]*|[ \t]+(?:is:?[ \t]+)?)"# },
    Shape { kind: Kind::Named, triggers: &["</"], secret: element, pattern: r"<([\w:.-]+)>([^<\s]+)</" },
    // Short flags, which mean a password only to certain programs.
    Shape { kind: Kind::Named, triggers: &["mysql", "mariadb", "sshpass", "login", "mongo", "redis-cli", "curl"], secret: next_value,
        pattern: r#"\b(?:(?:mysql|mariadb)[\w-]*(?: [^\n;|&]*?)? -p|(?:sshpass|(?:docker|podman|az|helm registry) login|mongo\w*)(?: [^\n;|&]*?)?? -p ?|redis-cli(?: [^\n;|&]*?)?? -a |curl(?: [^\n;|&]*?)?? (?:-[a-zA-Z]*[uU] ?|--(?:proxy-)?user[ =])["']?[\w.@+-]*:)"# },
];

pub(super) fn find(text: &str) -> Vec<Span> {
    static COMPILED: [OnceLock<Regex>; SHAPES.len()] = [const { OnceLock::new() }; SHAPES.len()];
    let mut spans = Vec::new();
    let values = Values::new(text);
    let triggered = triggered(text);
    for (index, shape) in SHAPES.iter().enumerate().filter(|(index, _)| triggered & (1 << index) != 0) {
        #[expect(clippy::expect_used, reason = "the patterns are constants, and the tests use each")]
        let regex = COMPILED[index]
            .get_or_init(|| RegexBuilder::new(shape.pattern).unicode(false).build().expect("a shape"));
        let mut from = 0;
        while let Some(captures) = regex.captures_at(text.as_bytes(), from) {
            let found = Found { text, values: &values, captures };
            let secret = (shape.secret)(&found).filter(|at| !at.is_empty());
            from = found.whole().end.max(secret.as_ref().map_or(0, |at| at.end));
            spans.extend(secret.map(|at| Span { at, kind: shape.kind }));
        }
    }
    spans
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
    // Every shape needs punctuation or a space, but for these keys, which are long.
    if text.len() < 20 && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') && !text.contains("k_")
    {
        return 0;
    }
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

/// The `sk-` in `task-…` starts no word.
fn whole_word(found: &Found) -> Option<Range<usize>> {
    let (bytes, at) = (found.text.as_bytes(), found.whole());
    let inside_word = bytes[..at.start].last().is_some_and(u8::is_ascii_alphanumeric);
    (!inside_word || literal::after_escape(bytes, at.start)).then_some(at)
}

/// `sk-learn-pipeline-example` is a name, not a key.
fn random_key(found: &Found) -> Option<Range<usize>> {
    let is_random = |part: &str| {
        part.len() >= 16
            || (part.len() >= 6 && has_digit(part) && part.contains(char::is_alphabetic))
            || is_mixed_case(part)
    };
    whole_word(found).filter(|at| found.text[at.clone()].split(['-', '_']).any(is_random))
}

fn has_digit(text: &str) -> bool {
    text.bytes().any(|b| b.is_ascii_digit())
}

fn is_mixed_case(text: &str) -> bool {
    text.bytes().skip(1).any(|b| b.is_ascii_uppercase()) && text.bytes().any(|b| b.is_ascii_lowercase())
}

/// Only the encoded lines, so that a fake key cannot wrap a command.
fn private_key(found: &Found) -> Option<Range<usize>> {
    let has_body = found.group(1).is_some_and(|body| !body.is_empty());
    let has_end = found.group(2).is_some();
    (has_body || has_end).then(|| found.whole())
}

fn bearer(found: &Found) -> Option<Range<usize>> {
    let is_token =
        |text: &str| has_digit(text) || is_mixed_case(text) || text.len() >= 20 || text.contains('_');
    found.group(1).or_else(|| found.group(2).filter(|at| is_token(&found.text[at.clone()])))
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
    if found.values.is_literal_in_url(found.whole().start, &at) {
        return Some(at);
    }
    found.values.at(at.start).map(|(word, _)| word.start..word.end.min(at.end))
}

fn element(found: &Found) -> Option<Range<usize>> {
    let is_secret = fields::classify(&found.text[found.group(1)?]) == Field::Secret;
    found.group(2).filter(|at| {
        is_secret
            && !literal::is_code(&found.text[at.clone()])
            && !found.text[at.clone()].contains([';', '|'])
    })
}

fn next_value(found: &Found) -> Option<Range<usize>> {
    found.values.at(found.whole().end).map(|(at, _)| at)
}

/// `NAME=value`, `"name": "value"`, `--name value` and "the password is value".
fn named_value(found: &Found) -> Option<Range<usize>> {
    let (name, joint) = (&found.text[found.group(1)?], &found.text[found.group(2)?]);
    if fields::classify(name) != Field::Secret || joint.contains("==") || joint.contains("::") {
        return None;
    }
    let is_flag = fields::takes_secret(name);
    if joint.trim().is_empty() && !is_flag {
        return None;
    }
    let (at, quoted) = found.values.at(found.whole().end)?;
    let (value, after) = (&found.text[at.clone()], &found.text[at.end..]);
    // No name in a program is this long, and passing over the value keeps the search linear.
    if value.len() > 256 {
        return Some(at);
    }
    let is_scheme = name.to_ascii_lowercase().ends_with("authorization")
        && ["bearer", "basic", "token", "bot", "digest"]
            .iter()
            .any(|scheme| value.split(' ').next().is_some_and(|first| first.eq_ignore_ascii_case(scheme)));
    if is_scheme
        || ["true", "false", "null", "none", "nil"].iter().any(|word| value.eq_ignore_ascii_case(word))
    {
        return None;
    }
    // In a connection string, only `;` ends the value.
    if joint == "="
        && found.text[..found.whole().start].ends_with(';')
        && after.starts_with('(')
        && !found.text[..at.end].ends_with('$')
    {
        return Some(
            at.start
                ..at.end
                    + after
                        .bytes()
                        .take_while(|b| b.is_ascii_graphic() && !b";\"'`$|&<>".contains(b))
                        .count(),
        );
    }
    let is_expression = after.starts_with(['(', '<']) || value.contains(['[', '{']) && !has_digit(value);
    let is_secret = match joint.trim() {
        // In `TOKEN= rm x`, what follows the space is a command.
        "=" if joint.starts_with('=') && joint.len() > 1 => quoted,
        _ if quoted => true,
        "" => !value.starts_with('-'),
        _ if is_expression => false,
        "=" if joint == "=" => true,
        "is" | "is:" => has_digit(value) || is_mixed_case(value),
        _ => looks_like_a_setting(name, value, after),
    };
    is_secret.then_some(at)
}

/// Tells `password: hunter2` from `password: String,` and `token = self.next_token`.
fn looks_like_a_setting(name: &str, value: &str, after: &str) -> bool {
    let is_identifier = value.bytes().all(|b| b.is_ascii_alphabetic() || b"_.:".contains(&b));
    let ends_line = after.trim_start_matches([' ', '\t', '\r']).bytes().next().is_none_or(|b| b == b'\n');
    let is_name = value.contains(['.', ':'])
        || value.eq_ignore_ascii_case(name)
        || value.eq_ignore_ascii_case("string");
    value.len() >= 4 && (!is_identifier || (ends_line && value.len() >= 6 && !is_name))
}
