//! Writes text so that a shell takes it as it is.

use std::borrow::Cow;

/// Quotes `word` so that a shell reads it as one literal word.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    if !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-./:@%+,".contains(&b)) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}
