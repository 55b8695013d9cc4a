//! The credential in an `Authorization` header, and after the word `Bearer`.

use std::ops::Range;

use super::cursor::Cursor;
use super::looks::{self, SecretLikeness, is_among};

/// Others are known by the random value that follows them.
const SCHEMES: &str =
    "bearer basic token bot apikey api-key api_key key digest oauth negotiate ntlm ssws dpop jwt";
/// What people call the header or its value when they write about it.
const PROSE: &str = "header headers token tokens auth authentication authorization scheme prefix value key \
    credential credentials support handling parsing format jwt";

pub(super) fn is_scheme(word: &str) -> bool {
    is_among(word, SCHEMES)
}

/// `name` is a word of the text. The credential follows it, or follows the scheme that follows it.
pub(super) fn after(text: &str, name: &Range<usize>) -> Option<Range<usize>> {
    let word = &text.as_bytes()[name.clone()];
    let mut cursor = Cursor { text, at: name.end };
    if word.eq_ignore_ascii_case(b"bearer") {
        let has_gap = cursor.skip_blanks() || cursor.eat("%20");
        let is_token = |value: &str| match SecretLikeness::of(value) {
            SecretLikeness::Words => value.len() >= 12 && !value.contains('-') && looks::changes_often(value),
            look => value.len() >= 8 && look >= SecretLikeness::Mixed,
        };
        return credential(cursor).filter(|at| has_gap && is_token(&text[at.clone()]));
    }
    if !word[word.len().saturating_sub(13)..].eq_ignore_ascii_case(b"authorization") {
        return None;
    }
    let name_is_quoted = cursor.eat_quote();
    cursor.eat("]");
    cursor.skip_blanks();
    cursor.eat_any(&["=>", ":", "=", ","]);
    cursor.skip_blanks();
    let value_is_quoted = cursor.eat_quote();
    let scheme = cursor.eat_while(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
    if scheme.is_empty() || !cursor.skip_blanks() {
        return None;
    }
    let at = credential(cursor)?;
    let value = &text[at.clone()];
    let is_secret = match SecretLikeness::of(value) {
        SecretLikeness::Placeholder => false,
        SecretLikeness::Random => is_scheme(scheme) || !value.trim_end_matches('=').contains('='),
        SecretLikeness::Mixed => is_scheme(scheme),
        // A plain word is a credential only where the header is sent, rather than spoken of.
        SecretLikeness::Words => {
            let (before, after) =
                (Cursor { text, at: name.start }.line_so_far(), Cursor { text, at: at.end });
            let lead = before.trim_end_matches(['"', '\'', '\\', ' ', '=']);
            let is_sent = name_is_quoted
                || value_is_quoted
                || matches!(lead, "" | ">")
                || lead.ends_with("-H")
                || lead.ends_with("header");
            is_scheme(scheme) && is_sent && (after.at_quote() || after.ends_line()) && !is_among(value, PROSE)
        }
    };
    is_secret.then_some(at)
}

fn credential(cursor: Cursor) -> Option<Range<usize>> {
    let rest = cursor.rest();
    let length =
        rest.bytes().take_while(|b| b.is_ascii_alphanumeric() || b"_.~+/=:-!@#%^*".contains(b)).count();
    let length = rest[..length].trim_end_matches(['.', ':']).len();
    (length > 0).then_some(cursor.at..cursor.at + length)
}
