//! Splits code of any language into words, so that `git push` and `run(["git", "push"])` read alike.

pub(super) struct Word<'t> {
    pub(super) text: &'t str,
    /// Whether a quote or a bracket closes after it.
    pub(super) may_end_command: bool,
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || "_-./:@+~*=".contains(letter)
}

/// The words of each statement. Lines that are comments are left out.
pub(super) fn statements(code: &str) -> Vec<Vec<Word<'_>>> {
    let (mut all, mut goes_on) = (Vec::<Vec<Word>>::new(), false);
    for line in lines(code) {
        for (number, part) in line.split([';', '|', '&']).enumerate() {
            match all.last_mut().filter(|_| goes_on && number == 0) {
                Some(last) => last.extend(words(part)),
                None => all.push(words(part)),
            }
        }
        goes_on = line.ends_with([',', '[', '(', '\\']);
    }
    all
}

/// Each stretch that could be a command with arguments: between quotes, or after a bracket or an `=`.
pub(super) fn command_like_pieces(code: &str) -> Vec<String> {
    let mut pieces = Vec::new();
    for part in lines(code).flat_map(|line| line.split([';', '|', '&'])) {
        for piece in part.split(['"', '\'', '`', '(']).chain(part.split(['(', '='])) {
            let words: Vec<_> = words(piece).iter().map(|word| word.text).collect();
            pieces.extend((words.len() > 1).then(|| words.join(" ")));
        }
    }
    pieces.sort();
    pieces.dedup();
    pieces
}

/// A `\n` in a string ends a line too.
fn lines(code: &str) -> impl Iterator<Item = &str> {
    let lines = code.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split("\\n")).map(str::trim);
    lines.filter(|line| !line.starts_with('#') && !line.starts_with("//"))
}

fn words(text: &str) -> Vec<Word<'_>> {
    let mut words = Vec::new();
    for piece in text.split("\\t").flat_map(|text| text.split_inclusive(|letter| !is_in_word(letter))) {
        let word = piece.trim_end_matches(|letter| !is_in_word(letter));
        let may_end_command = piece[word.len()..].starts_with(['"', '\'', '`', ')', ']', '\\']);
        // A Makefile puts `@` before a command, and a setting such as `cmd=git` puts a name there.
        let word = word.trim_start_matches('@');
        let parts = word.splitn(if word.starts_with('-') { 1 } else { 2 }, '=');
        words.extend(parts.filter(|text| !text.is_empty()).map(|text| Word { text, may_end_command }));
    }
    words
}
