//! Globs over the names of roles and tools.

use std::sync::OnceLock;

use globset::{GlobBuilder, GlobMatcher};

use super::matcher::Stance;

const SPECIAL: [char; 5] = ['*', '?', '[', '{', '\\'];

/// Compiled on first use, and not at all in its commonest forms, because a hook process starts for every call.
#[derive(Debug)]
pub(super) struct Glob {
    text: String,
    exact: OnceLock<Option<GlobMatcher>>,
    any_case: OnceLock<Option<GlobMatcher>>,
}

impl Glob {
    pub(super) fn new(text: &str) -> Result<Self, String> {
        if text.contains(['[', '{', '}', '\\']) {
            globset::Glob::new(text).map_err(|error| format!("invalid glob: {}", error.kind()))?;
        }
        Ok(Self { text: text.to_owned(), exact: OnceLock::new(), any_case: OnceLock::new() })
    }

    pub(super) fn as_str(&self) -> &str {
        &self.text
    }

    /// Text that every matching name contains; empty if none is known.
    pub(super) fn required_text(&self) -> &str {
        let simple = self.text.split(['[', '{', '\\']).next().unwrap_or_default();
        simple
            .split(|c: char| "*?/".contains(c) || !c.is_ascii())
            .max_by_key(|part| part.len())
            .unwrap_or_default()
    }

    /// The broad stance ignores case.
    pub(super) fn matches(&self, name: &str, stance: Stance) -> bool {
        let broad = stance == Stance::Broad;
        let inner = self.text.trim_matches('*');
        if !inner.contains(SPECIAL) && !inner.contains('/') {
            let lower;
            let (name, inner) =
                if broad && (name.contains(char::is_uppercase) || inner.contains(char::is_uppercase)) {
                    lower = (name.to_lowercase(), inner.to_lowercase());
                    (lower.0.as_str(), lower.1.as_str())
                } else {
                    (name, inner)
                };
            return match (self.text.starts_with('*'), self.text.ends_with('*')) {
                (false, false) => name == inner,
                (false, true) => name.starts_with(inner),
                (true, false) => name.ends_with(inner),
                (true, true) => name.contains(inner),
            };
        }
        let compiled = if broad { &self.any_case } else { &self.exact };
        let compile =
            || Some(GlobBuilder::new(&self.text).case_insensitive(broad).build().ok()?.compile_matcher());
        compiled.get_or_init(compile).as_ref().map_or(broad, |matcher| matcher.is_match(name))
    }
}
