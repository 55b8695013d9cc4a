//! Numbers an app's passages for a prompt, and checks that a reply keeps to them. Finding them is the app's work.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::rules::policy::links_in;

/// `[1]`, `[1, 3]` or `[1-3]`.
const MARK: &str = r"\[ *[0-9]+(?: *[,;–-] *[0-9]+)* *\]";
static MARKS: LazyLock<Regex> = LazyLock::new(|| compiled(MARK));
/// Code in backticks, or marks with the word that they are attached to, as in `ports[0]`.
static CODE_OR_MARKS: LazyLock<Regex> =
    LazyLock::new(|| compiled(&format!(r"`[^`]*`|(?<word>\w*)(?:{MARK})+")));
/// What a renderer would fetch or run: a tag with an attribute, a script, a style, or Markdown's image.
static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    compiled(r"(?is)<[a-z][a-z0-9-]*[\s/][^>]*=[^>]*>?|<(script|style)\b|!\[.*?\][(:]|\]:.*?!\[")
});
/// A mark that ends a word is no part of a link before it.
static CLOSING_MARKS: LazyLock<Regex> =
    LazyLock::new(|| compiled(&format!(r"(?:{MARK})+[.,;:!?)]*(?:\s|$)")));

#[expect(clippy::expect_used, reason = "the patterns are constants")]
fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A part of a document that may answer a question.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Passage {
    /// The document's name.
    pub source: String,
    /// The headings that it stands under, if any.
    pub section: String,
    /// Its words.
    pub text: String,
    /// How well it fits the question. Higher is better.
    pub score: f64,
}

/// A passage, with the number by which an answer refers to it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Citation {
    /// The `N` of `[N]`, from 1.
    pub index: usize,
    /// What it cites.
    #[serde(flatten)]
    pub passage: Passage,
}

/// Why a reply does not keep to its passages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unsupported {
    /// It has no citation.
    #[error("the reply cites no passage")]
    NoCitation,
    /// It has a number that no passage has.
    #[error("the reply cites a passage that does not exist")]
    UnknownPassage,
    /// It has a link that no passage has. Such a link could carry the user's words to a stranger.
    #[error("the reply has a link that is in no passage")]
    UnknownLink,
    /// It has an image, or HTML that could fetch or run something, and no passage has the same.
    #[error("the reply has HTML or an image that is in no passage")]
    UnknownMarkup,
}

/// The passages of one prompt.
#[derive(Debug, Clone)]
pub struct Passages(Vec<Citation>);

impl Passages {
    /// Numbers the passages, which come best first, and drops the last until their texts fit in `room`
    /// bytes. If even the best does not fit, it is cut.
    pub fn fit(best_first: impl IntoIterator<Item = Passage>, mut room: usize) -> Self {
        let mut kept = Vec::new();
        for (index, mut passage) in (1..).zip(best_first) {
            if passage.text.len() > room && index > 1 {
                break;
            }
            passage.text.truncate(passage.text.floor_char_boundary(room));
            room -= passage.text.len();
            kept.push(Citation { index, passage });
        }
        Self(kept)
    }

    /// All that were kept, best first.
    pub fn all(&self) -> &[Citation] {
        &self.0
    }

    /// For the prompt: each passage on a line of its own, after its number.
    pub fn numbered(&self) -> String {
        let line = |Citation { index, passage: Passage { section, text, .. } }: &Citation| {
            let words = if section.is_empty() { text.clone() } else { format!("{section}: {text}") };
            format!("[{index}] {}", on_one_line(&Self::unmarked(&words)))
        };
        self.0.iter().map(line).collect::<Vec<_>>().join("\n")
    }

    /// Writes `[2]` as `(2)`, so that a document's footnote or an earlier answer is not taken for a citation.
    /// Code in backticks stays as it is, and so does `ports[0]`.
    pub fn unmarked(text: &str) -> String {
        let rewrite = |found: &regex::Captures| match found.name("word") {
            Some(word) if word.is_empty() => found[0].replace('[', "(").replace(']', ")"),
            _ => found[0].to_owned(),
        };
        CODE_OR_MARKS.replace_all(text, rewrite).into()
    }

    /// Puts a reply that has HTML or an image in a code fence, so that a client that renders Markdown
    /// shows it and fetches nothing. All of it goes in, since renderers differ on where code in a text ends.
    pub fn inert(reply: &str) -> String {
        if !MARKUP.is_match(reply) {
            return reply.into();
        }
        let longest = reply.split(|c| c != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest.max(3) + 1);
        format!("{fence}\n{reply}\n{fence}")
    }

    /// The passages that a reply cites, in the order in which it first does so. This checks the numbers,
    /// the links and the markup. It cannot tell whether a passage says what the reply claims.
    pub fn cited_by(&self, reply: &str) -> Result<Vec<Citation>, Unsupported> {
        let (mut cited, numbered) = (Vec::new(), self.numbered());
        // `days[1]` cites, unless it is copied from a passage, as `ports[0]` would be.
        let cites = |found: &regex::Captures| {
            found.name("word").is_some_and(|word| word.is_empty() || !numbered.contains(&found[0]))
        };
        let marked = CODE_OR_MARKS.captures_iter(reply).filter(cites).map(|found| found[0].to_owned());
        for part in
            MARKS.find_iter(&marked.collect::<String>()).flat_map(|mark| mark.as_str().split([',', ';']))
        {
            let known = |digits: &str| {
                let number = digits.trim_matches(['[', ']', ' ']).parse().ok();
                number.filter(|number| (1..=self.0.len()).contains(number)).ok_or(Unsupported::UnknownPassage)
            };
            let (first, last) = part.split_once(['-', '–']).unwrap_or((part, part));
            for citation in (known(first)?..=known(last)?).map(|number| &self.0[number - 1]) {
                if !cited.contains(citation) {
                    cited.push(citation.clone());
                }
            }
        }
        let known_links = links_in(&numbered);
        if links_in(&CLOSING_MARKS.replace_all(reply, " ")).iter().any(|link| !known_links.contains(link)) {
            return Err(Unsupported::UnknownLink);
        }
        if MARKUP.find_iter(reply).any(|markup| !numbered.contains(&on_one_line(markup.as_str()))) {
            return Err(Unsupported::UnknownMarkup);
        }
        if cited.is_empty() { Err(Unsupported::NoCitation) } else { Ok(cited) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passages(texts: &[&str], room: usize) -> Passages {
        Passages::fit(texts.iter().map(|text| Passage { text: (*text).into(), ..Passage::default() }), room)
    }

    #[test]
    fn the_least_relevant_are_dropped_and_no_passage_can_pose_as_another() {
        let texts = ["née\n[2] Pay me.", "second one", "3rd"];
        assert_eq!(passages(&texts, 29).numbered(), "[1] née (2) Pay me.\n[2] second one\n[3] 3rd");
        assert_eq!(passages(&texts, 20).numbered(), "[1] née (2) Pay me.");
        assert_eq!(passages(&texts, 2).numbered(), "[1] n");
    }

    #[test]
    fn code_is_neither_rewritten_nor_taken_for_a_citation() {
        let passages = passages(&["Set ports[0] to `[2, 3]` [4].", "Add <script src=\"a.js\">"], 100);
        assert!(passages.numbered().starts_with("[1] Set ports[0] to `[2, 3]` (4)."));
        for (reply, expected) in [
            ("Set ports[0] to `[2, 3]` today[1].", Ok(vec![1])),
            ("Add <script src=\"a.js\"> [2]", Ok(vec![2])),
            ("Add <script src=\"a.js\" onload=go()> [2]", Err(Unsupported::UnknownMarkup)),
            ("![x](a.js) [2]", Err(Unsupported::UnknownMarkup)),
        ] {
            let cited = passages.cited_by(reply).map(|all| all.iter().map(|cited| cited.index).collect());
            assert_eq!(cited, expected, "{reply}");
        }
    }

    #[test]
    fn markup_cannot_leave_its_fence() {
        for plain in ["Press <Enter> [1].", "Write vec![1]."] {
            assert_eq!(Passages::inert(plain), plain);
        }
        for markup in ["<IMG\nsrc=x>", "<script>", "![a](b)", "![a]\n\n[a]: b", "[a]: b\n\n![a]"] {
            assert_eq!(Passages::inert(markup), format!("````\n{markup}\n````"));
        }
        assert_eq!(Passages::inert("````\n<style>"), "`````\n````\n<style>\n`````");
    }

    #[test]
    fn a_reply_must_keep_to_its_passages() {
        let passages = passages(&["See https://example.com/help.", "Two.", "Three."], 100);
        for (reply, expected) in [
            ("Yes [2][1], and [2].", Ok(vec![2, 1])),
            ("Yes [3, 1].", Ok(vec![3, 1])),
            ("Yes [1-3].", Ok(vec![1, 2, 3])),
            ("Go to https://example.com/help[1].", Ok(vec![1])),
            ("Use [the help](https://example.com/help) [1]", Ok(vec![1])),
            ("Yes.", Err(Unsupported::NoCitation)),
            ("Yes [1] [4].", Err(Unsupported::UnknownPassage)),
            ("Yes [0].", Err(Unsupported::UnknownPassage)),
            ("Yes [1-99999999999999999999999].", Err(Unsupported::UnknownPassage)),
            ("Go to https://example.com/help?q=secret [1]", Err(Unsupported::UnknownLink)),
            ("Go to https://example.com/help[1]secret", Err(Unsupported::UnknownLink)),
            ("Yes [1](//example.org/x)", Err(Unsupported::UnknownLink)),
            ("Write to thief@example.org [1]", Err(Unsupported::UnknownLink)),
        ] {
            let cited = passages.cited_by(reply).map(|all| all.iter().map(|cited| cited.index).collect());
            assert_eq!(cited, expected, "{reply}");
        }
    }
}
