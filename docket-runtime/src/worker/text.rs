//! Small tools for reading and quoting what agents and checks print.

use std::sync::LazyLock;

use regex::Regex;

pub(super) type Pattern = LazyLock<Regex>;

/// It ignores case.
#[expect(clippy::expect_used, reason = "the patterns are constants, and the tests run each of them")]
pub(super) fn compiled(pattern: &str) -> Regex {
    Regex::new(&format!("(?i){pattern}")).expect("a valid pattern")
}

/// Words with which a line tells of a failure.
pub(super) static FAILURE: Pattern = Pattern::new(|| {
    compiled(
        r"error\b|exception\b|\b(?:fail(?:s|ed|ure)?|fatal|panicked|traceback|denied|refused|invalid|unknown|unable|cannot|can't|could not|no such|not found|not ok|timed out|does not exist)\b",
    )
});

/// Takes out the numbers and ids that differ each time the same thing is said. A name such as `test_3` stays whole.
pub(super) fn without_numbers(line: &str) -> String {
    static NUMBER: Pattern = Pattern::new(|| {
        compiled(
            r"\b(?:call|toolu|req|msg|item)_\w+|\b[0-9a-f]{8}-[0-9a-f-]{27}\b|\b[0-9a-f]{7,}\b|\b[0-9][\w.,:]*",
        )
    });
    NUMBER.replace_all(line, "#").into_owned()
}

pub(super) fn start_of(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

pub(super) fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

/// As a Markdown quotation, so that none of its lines can pass for one of docket's.
pub(super) fn quoted(text: &str) -> String {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    lines.map(|line| format!("> {line}")).collect::<Vec<_>>().join("\n")
}
