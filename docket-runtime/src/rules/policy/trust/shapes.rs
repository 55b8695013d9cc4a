//! What an address looks like, and which of its spellings are the same address.

use std::sync::LazyLock;

use regex::Regex;

/// Endings of files that are no top-level domain. `md`, `py`, `sh` and `zip` are, so they are not here.
const FILE_ENDINGS: &str = "bak bmp cfg conf cpp css csv doc docx eml epub exe gif go gz heic hpp htm html ics ini
    ipynb jar jpeg jpg js json jsonl jsx lock log mp odp ods odt pdf php png ppt pptx rar rb rtf sql svg tar tgz
    tif tiff tmp toml ts tsv tsx txt wav webp xls xlsx xml yaml yml";

#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests run each of them")]
pub(super) fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

/// With no `%`, `!` or quotes before the `@`, by which a mail server could be told to pass it on.
static MAIL: LazyLock<Regex> = LazyLock::new(|| compiled(r"^[\w.+'=&-]+@[\w-]+(\.[\w-]+)+$"));
static HOST_AND_PATH: LazyLock<Regex> = LazyLock::new(|| {
    compiled(
        r"^(([\w-]+\.)+(\pL\pL+|xn--[\w-]+)|[0-9]{1,3}(\.[0-9]{1,3}){3}|localhost)(:[0-9]+)?([/?#]\S*)?$",
    )
});
static URL: LazyLock<Regex> = LazyLock::new(|| compiled(r"^[A-Za-z][A-Za-z0-9+.-]*://\S+$"));
static HANDLE: LazyLock<Regex> = LazyLock::new(|| compiled(r"^[@#]\pL[\w.-]*$"));
static IBAN: LazyLock<Regex> = LazyLock::new(|| compiled(r"^[A-Za-z]{2}[0-9]{2}[A-Za-z0-9]{10,30}$"));
/// A phone or account number. Two groups with a dot between them are an amount.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    compiled(
        r"^(\+[0-9][0-9 ().-]+[0-9]|\([0-9]+\)[0-9 .-]+[0-9]|[0-9]+([ -][0-9]+)*|[0-9]{3}\.[0-9]{3}\.[0-9]{4})$",
    )
});
static DATE: LazyLock<Regex> = LazyLock::new(|| {
    compiled(
        r"(?x)^( (19|20)[0-9]{2} [-/.] [0-9]{1,2} ([-/.] [0-9]{1,2} (T.*)?)?
               | [0-9]{1,2} [-/.] [0-9]{1,2} ([-/.] ([0-9]{2}|[0-9]{4}))?
               | (19|20)[0-9]{2} (0[1-9]|1[0-2]) (0[1-9]|[12][0-9]|3[01])
               | (19|20)[0-9]{2} - (19|20)[0-9]{2} )$",
    )
});

pub(super) fn is_date(word: &str) -> bool {
    DATE.is_match(word)
}

pub(super) fn is_file_ending(label: &str) -> bool {
    FILE_ENDINGS.split_whitespace().any(|ending| ending.eq_ignore_ascii_case(label))
}

pub(super) fn is_mail_address(text: &str) -> bool {
    text.contains('@') && MAIL.is_match(text)
}

/// The address in `Jo Doe <jo@example.com>`, if the name is too plain to hide a second one.
pub(super) fn without_name(text: &str) -> &str {
    let is_plain = |name: &str| name.chars().all(|c| c.is_alphabetic() || " .'-".contains(c));
    let parts = text.strip_suffix('>').and_then(|text| text.split_once('<'));
    parts
        .filter(|(name, address)| is_plain(name) && is_mail_address(address))
        .map_or(text, |(_, address)| address)
}

fn is_iban(text: &str) -> bool {
    text.len() <= 50
        && text.bytes().filter(u8::is_ascii_digit).count() >= 8
        && IBAN.is_match(&text.replace(' ', ""))
}

fn is_number(text: &str) -> bool {
    (7..=34).contains(&text.bytes().filter(u8::is_ascii_digit).count())
        && NUMBER.is_match(text)
        && !is_date(text)
}

/// An e-mail address, a URL or a host.
pub(super) fn is_on_the_internet(text: &str) -> bool {
    let is_file = || !text.contains('/') && text.rsplit('.').next().is_some_and(is_file_ending);
    text.contains(['.', ':'])
        && (is_mail_address(without_prefix(text, "mailto:"))
            || URL.is_match(text)
            || (HOST_AND_PATH.is_match(text) && !is_file()))
}

/// Whether the whole text is one place that something could be sent to.
pub(super) fn is_address(text: &str) -> bool {
    is_on_the_internet(text)
        || is_iban(text)
        || is_number(text)
        || (text.starts_with(['@', '#']) && HANDLE.is_match(text))
}

fn without_prefix<'t>(text: &'t str, prefix: &str) -> &'t str {
    match text.split_at_checked(prefix.len()) {
        Some((start, rest)) if start.eq_ignore_ascii_case(prefix) => rest,
        _ => text,
    }
}

/// One spelling for all that reach the same place. Only ASCII letters change case, so no look-alike becomes one.
pub(super) fn normal_address(text: &str) -> String {
    let mail = without_prefix(text, "mailto:");
    if is_mail_address(mail) {
        return mail.to_ascii_lowercase();
    }
    if is_iban(text) {
        return text.replace(' ', "").to_ascii_uppercase();
    }
    let number = without_prefix(text, "tel:");
    if is_number(number) {
        return number.replace(|c: char| c != '+' && !c.is_ascii_digit(), "");
    }
    let rest = ["https://", "http://"]
        .iter()
        .map(|scheme| without_prefix(text, scheme))
        .min_by_key(|rest| rest.len());
    match rest.filter(|rest| rest.contains(['.', ':']) && HOST_AND_PATH.is_match(rest)) {
        Some(rest) => {
            let (host, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
            host.to_ascii_lowercase() + if path == "/" { "" } else { path }
        }
        None => text.to_owned(),
    }
}

const OPENING: &str = "([{<\"'`*‘“«„¿¡";
const CLOSING: &str = ")]}>\"'`*’”».,;:!?…";
/// More marks than this at one end of a word are part of it, so that they cannot carry a message.
const MOST_MARKS: usize = 5;

/// The word as it is, and then with each more of the marks before it left off.
pub(super) fn starts(word: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(word), |word| word.strip_prefix(|c| OPENING.contains(c))).take(MOST_MARKS + 1)
}

/// The same for the marks after it.
pub(super) fn ends(word: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(word), |word| word.strip_suffix(|c| CLOSING.contains(c))).take(MOST_MARKS + 1)
}

/// A word without the quotes, brackets and punctuation around it. A bracket that the word itself opens stays.
pub(super) fn bare(word: &str) -> &str {
    let word = starts(word).last().unwrap_or(word);
    let closes_its_own =
        |word: &&str| word.ends_with(')') && word.matches('(').count() == word.matches(')').count();
    ends(word).find(closes_its_own).or_else(|| ends(word).last()).unwrap_or(word)
}
