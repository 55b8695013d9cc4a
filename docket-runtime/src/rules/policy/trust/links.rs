//! Finds the links in a text, as a browser, a markdown renderer or a chat app would.
//!
//! It errs towards too many. A link is given as it is written, so a disguised one equals nothing that is trusted.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::shapes::{bare, compiled, is_file_ending};
use crate::rules::render::Spelling;

/// Where markup says that a link stands, whatever that looks like: in an HTML attribute, or after `[text]`.
static MARKED: LazyLock<Regex> = LazyLock::new(|| {
    compiled(
        r#"(?xi)
        [\s/"'] (?:href|src|srcset|action|formaction|poster|background|ping) \s*=\s* (?:"([^"]*)"|'([^']*)'|([^\s>]+))
        | \] (?:\(|:) \s* <([^<>]*)>
        | \]\( \s* (\S+)
        | < (https?://[^\s<>|]+) \|"#,
    )
});
static SCHEME: LazyLock<Regex> = LazyLock::new(|| {
    compiled(r"(?i)://|(^|[(=:])//\w|\b(https?|ftp|file|mailto|tel|sms|data|javascript):[^\s*_]")
});
static DOTTED: LazyLock<Regex> = LazyLock::new(|| compiled(r"[^\s./]+(\.[\w-]+)+/?"));
/// More ways to write a dot that a renderer or a browser undoes.
static DOT: LazyLock<Regex> = LazyLock::new(|| compiled(r"(?i)(?:&period;|。)([a-z0-9])"));
static ENTITY: LazyLock<Regex> = LazyLock::new(|| compiled(r"(?i)&#(?:x([0-9a-f]+)|([0-9]+));?"));

/// The links, those in markup first.
pub(crate) fn links_in(text: &str) -> Vec<String> {
    let mut links = Vec::new();
    let rest = MARKED.replace_all(text, |found: &Captures| {
        let (group, target) =
            (1..found.len()).find_map(|at| Some((at, found.get(at)?.as_str()))).unwrap_or((0, ""));
        // Whatever follows a markdown link's bracket counts too, since a plain-text reader takes it for the link.
        let target = if group == 5 { bare(target) } else { target };
        // A link within the page goes nowhere.
        let is_anchor = target
            .strip_prefix('#')
            .is_some_and(|name| name.chars().all(|c| c.is_alphanumeric() || c == '-'));
        if !target.is_empty() && !is_anchor {
            links.push(target.replace("&amp;", "&"));
        }
        " "
    });
    for word in rest.split_whitespace() {
        links.extend(pieces(word).map(bare).filter(|piece| is_link(piece)).map(str::to_owned));
    }
    links
}

/// Parts a word at HTML's tags. Some readers let a link run on past a `<`, so only a plain closing tag ends one.
fn pieces(word: &str) -> impl Iterator<Item = &str> {
    static TAGS: LazyLock<Regex> = LazyLock::new(|| {
        compiled(r"(?i)^(<?[a-z0-9]*>|<[a-z0-9]+/?>)+|(</[a-z0-9]{1,6}>|<br/?>)+[.,;:!?)]?$")
    });
    TAGS.split(word).filter(|piece| !piece.is_empty())
}

fn is_link(word: &str) -> bool {
    if word.bytes().all(|b| b.is_ascii_alphanumeric()) {
        return false;
    }
    let word = undisguised(word);
    SCHEME.is_match(&word) || DOTTED.find_iter(&word).any(|name| is_host(name.as_str()))
}

fn undisguised(word: &str) -> String {
    let decoded = ENTITY.replace_all(word, |entity: &Captures| {
        let code = match entity.get(1) {
            Some(hex) => u32::from_str_radix(hex.as_str(), 16).ok(),
            None => entity[2].parse().ok(),
        };
        code.and_then(char::from_u32).map(String::from).unwrap_or_default()
    });
    let decoded = percent_encoding::percent_decode_str(&decoded).decode_utf8_lossy();
    let plain = Spelling::Plain.of(&decoded.replace("\\.", ".").replace('\\', "/"));
    DOT.replace_all(&plain, ".$1").into_owned()
}

/// Whether a name with dots could be a host's. `report.pdf`, `e.g` and `3.50` could not.
fn is_host(name: &str) -> bool {
    let has_path = name.ends_with('/');
    let labels: Vec<_> = name.trim_end_matches('/').split('.').collect();
    let could_end_a_host = |label: &&str| {
        let letters = label.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
        letters.chars().nth(1).is_some() && (has_path || !is_file_ending(letters))
    };
    let is_ip_address = labels.len() >= 4 && labels[1..4].iter().all(|label| label.parse::<u8>().is_ok());
    is_ip_address || labels[1..].iter().any(could_end_a_host)
}
