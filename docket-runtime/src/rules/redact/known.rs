//! Finds secrets whose values are known: those that the app registered, and those seen earlier in a call.

use aho_corasick::AhoCorasick;

use super::{Kind, Span};

pub(super) fn searcher<'a>(secrets: impl Iterator<Item = &'a str>) -> Option<AhoCorasick> {
    const IN_URLS: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    let mut spellings = Vec::new();
    for secret in secrets {
        let in_url = percent_encoding::utf8_percent_encode(secret, IN_URLS).to_string();
        spellings.extend([
            secret.to_owned(),
            crate::rules::render::Spelling::Escaped.of(secret),
            in_url.replace("%20", "+"),
            in_url,
        ]);
    }
    spellings.sort_unstable();
    spellings.dedup();
    #[expect(clippy::expect_used, reason = "building fails only past two billion states")]
    (!spellings.is_empty()).then(|| {
        let mut builder = AhoCorasick::builder();
        builder.kind(Some(aho_corasick::AhoCorasickKind::NoncontiguousNFA));
        builder.build(spellings).expect("a searcher for secrets")
    })
}

/// These values come from a model, which could choose ones that overlap many times and make the search
/// slow. So overlapping matches are not looked for.
pub(super) fn find_repeats<'a>(
    searcher: Option<&'a AhoCorasick>,
    text: &'a str,
) -> impl Iterator<Item = Span> + 'a {
    searcher
        .into_iter()
        .flat_map(move |searcher| searcher.find_iter(text))
        .map(|found| Span { at: found.range(), kind: Kind::Named })
}

/// Overlapping matches are joined as they come, so repetitive text cannot multiply them.
pub(super) fn search(searcher: Option<&AhoCorasick>, text: &str, kind: Kind) -> Vec<Span> {
    let mut spans: Vec<Span> = Vec::new();
    for found in searcher.into_iter().flat_map(|searcher| searcher.find_overlapping_iter(text)) {
        match spans.last_mut() {
            Some(last) if found.start() < last.at.end => {
                last.at = last.at.start.min(found.start())..found.end()
            }
            _ => spans.push(Span { at: found.range(), kind }),
        }
    }
    spans
}
