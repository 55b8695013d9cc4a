//! What a person types into a search box. Pure.

/// Words that must all occur, in any order and any letter case. Those in double quotes must occur together.
pub(super) struct Words(Vec<String>);

impl Words {
    pub(super) fn of(query: Option<&str>) -> Self {
        let (mut words, mut is_quoted) = (vec![String::new()], false);
        for character in query.unwrap_or_default().to_lowercase().chars() {
            is_quoted ^= character == '"';
            match words.last_mut() {
                Some(word) if is_quoted || !character.is_whitespace() => word.push(character),
                _ => words.push(String::new()),
            }
        }
        // Quotes inside a word stay, since a call is shown as `title="Printer jam"`.
        let unquoted = |word: String| {
            word.strip_prefix('"').map(|rest| rest.trim_end_matches('"').to_owned()).unwrap_or(word)
        };
        Self(words.into_iter().map(unquoted).filter(|word| !word.is_empty()).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `text` is in lower case. A number must be whole, so that `task-7` does not find `task-799`.
    pub(super) fn are_in(&self, text: &str) -> bool {
        let is_digit =
            |character: Option<char>| character.is_some_and(|character| character.is_ascii_digit());
        self.0.iter().all(|word| {
            text.match_indices(word.as_str()).any(|(at, _)| {
                let runs_on =
                    is_digit(word.chars().next_back()) && is_digit(text[at + word.len()..].chars().next());
                let starts_inside = is_digit(word.chars().next()) && is_digit(text[..at].chars().next_back());
                !runs_on && !starts_inside
            })
        })
    }
}
