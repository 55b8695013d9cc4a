//! Turns a file into text, and its Markdown or plain paragraphs into passages.

use std::collections::{BTreeMap, HashSet};

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

pub const LARGEST_DOCUMENT: usize = 1 << 20;
const LONGEST_PASSAGE: usize = 2000;
const LONGEST_HEADING: usize = 200;
const LONGEST_TITLE: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Heading(HeadingLevel),
    /// A short line that is bold, or is no sentence.
    Title,
    Question,
    Text,
}

/// UTF-8, or what a byte order mark says.
pub fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    let (text, _, is_broken) = encoding_rs::UTF_8.decode(bytes);
    if is_broken || text.contains('\0') || text.starts_with("%PDF-") {
        return Err("it is not text in UTF-8; save it as UTF-8 text or Markdown");
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " "))
}

/// One passage for each paragraph, list or table, with the headings that it stands under.
pub fn passages(document: &str) -> Vec<(String, String)> {
    let (mut all, mut headings) = (Vec::<(String, String)>::new(), BTreeMap::new());
    let (mut before, mut leads_on) = (Kind::Text, false);
    for (kind, text) in blocks(document) {
        if let Kind::Heading(level) = kind {
            headings.retain(|above, _| *above < level);
            headings.insert(level, text[..text.floor_char_boundary(LONGEST_HEADING)].to_owned());
            (before, leads_on) = (kind, false);
            continue;
        }
        match all.last_mut() {
            Some((_, passage)) if leads_on => *passage += &format!("\n{text}"),
            _ => all.push((Vec::from_iter(headings.values().cloned()).join(" > "), text.clone())),
        }
        // A question, a title or "Do this:" belongs with what follows. After a question, "Yes" is no title.
        let is_title = kind == Kind::Title && before != Kind::Question;
        (before, leads_on) = (kind, is_title || kind == Kind::Question || text.ends_with(':'));
    }
    all.iter().flat_map(|(section, text)| pieces(text).map(|piece| (section.clone(), piece.into()))).collect()
}

fn kind_of(end: TagEnd, source: &str, text: &str) -> Kind {
    let is_bold = ["**", "__"].iter().any(|mark| source.starts_with(mark) && source.ends_with(mark));
    match end {
        TagEnd::Heading(level) => Kind::Heading(level),
        _ if text.contains('\n') => Kind::Text,
        _ if text.ends_with(['?', '？', '؟']) || text.starts_with("Q:") => Kind::Question,
        _ if text.len() <= LONGEST_TITLE && (is_bold || !text.ends_with(['.', '!', '。'])) => Kind::Title,
        _ => Kind::Text,
    }
}

/// The words of each outermost block. Code keeps its backticks. HTML's tags and comments, and the
/// addresses of images, are left out.
fn blocks(document: &str) -> Vec<(Kind, String)> {
    let (mut all, mut text, mut html) = (Vec::new(), String::new(), String::new());
    let (mut open, mut numbers) = (Vec::new(), Vec::new());
    let closed: HashSet<_> =
        document.split("</").skip(1).filter_map(|rest| rest.split_inclusive('>').next()).collect();
    let options = Options::ENABLE_TABLES | Options::ENABLE_YAML_STYLE_METADATA_BLOCKS;
    for (event, place) in Parser::new_ext(document, options).into_offset_iter() {
        match event {
            Event::Start(tag) => {
                match tag {
                    Tag::List(first) => numbers.push(first),
                    Tag::CodeBlock(CodeBlockKind::Fenced(_)) => text += "\n```\n",
                    Tag::TableCell if !text.is_empty() && !text.ends_with('\n') => text += " | ",
                    Tag::Item => match numbers.last_mut() {
                        Some(Some(number)) => {
                            text += &format!("\n{number}. ");
                            *number += 1;
                        }
                        _ => text += "\n- ",
                    },
                    _ => {}
                }
                open.push(tag);
            }
            Event::End(end) => {
                match open.pop() {
                    Some(Tag::Link { dest_url, .. })
                        if dest_url.contains("://") && !text.ends_with(&*dest_url) =>
                    {
                        text += &format!(" ({dest_url})");
                    }
                    Some(Tag::CodeBlock(CodeBlockKind::Fenced(_))) => text += "```\n",
                    Some(Tag::HtmlBlock) => {
                        let inner = blocks(&without_tags(&std::mem::take(&mut html)));
                        if open.is_empty() {
                            all.extend(inner);
                        } else {
                            text.extend(inner.iter().map(|(_, words)| format!("\n{words}\n")));
                        }
                    }
                    Some(Tag::List(_)) => _ = numbers.pop(),
                    Some(Tag::Paragraph | Tag::TableHead | Tag::TableRow) => text += "\n",
                    Some(Tag::MetadataBlock(_)) => text.clear(),
                    _ => {}
                }
                if open.is_empty() && !text.trim().is_empty() {
                    all.push((kind_of(end, document[place].trim(), text.trim()), text.trim().into()));
                    text.clear();
                }
            }
            Event::Text(words) => text += &words,
            Event::Code(code) => text += &format!("`{code}`"),
            Event::Html(line) => html += &line,
            // In a manual, `<Enter>` is a key and `<host>` a blank to fill in. An element would be closed.
            Event::InlineHtml(tag) if tag.starts_with("<br") => text += "\n",
            Event::InlineHtml(tag) if !tag.contains(['=', '/', '!']) && !closed.contains(&tag[1..]) => {
                text += &tag
            }
            Event::SoftBreak => text += " ",
            Event::HardBreak => text += "\n",
            _ => {}
        }
    }
    all
}

/// A block of HTML as Markdown. No `<` is left in it, so it holds no further block of HTML.
fn without_tags(mut html: &str) -> String {
    let mut text = String::new();
    while let Some((before, tag)) = html.split_once('<') {
        let name = tag.trim_start_matches('/').split(|c: char| !c.is_ascii_alphanumeric()).next();
        let (end, gap) = match &*name.unwrap_or_default().to_ascii_lowercase() {
            _ if tag.starts_with("!--") => ("-->", ""),
            _ if !tag.starts_with(|c: char| c.is_ascii_alphabetic() || "/!?".contains(c)) => ("", "&lt;"),
            "script" => ("</script>", ""),
            "style" => ("</style>", ""),
            "summary" | "p" | "div" | "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => (">", "\n\n"),
            "li" | "tr" | "td" | "th" | "dt" | "dd" | "br" => (">", " "),
            _ => (">", ""),
        };
        text.extend([before, gap]);
        let ends_here =
            |at: &usize| tag.get(*at..at + end.len()).is_some_and(|it| it.eq_ignore_ascii_case(end));
        html = (0..tag.len()).find(ends_here).map_or("", |at| &tag[at + end.len()..]);
    }
    // Indented, it would be read as code.
    Vec::from_iter((text + html).lines().map(str::trim)).join("\n")
}

/// Cuts a long text at the end of a line or a sentence, or else between words.
fn pieces(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let most = &rest[..rest.floor_char_boundary(LONGEST_PASSAGE)];
        let after = |mark: &str| most.rfind(mark).filter(|at| *at > most.len() / 2).map(|at| at + mark.len());
        let cut = ["\n", ". ", " "].into_iter().find_map(after).filter(|_| most.len() < rest.len());
        let piece;
        (piece, rest) = rest.split_at(cut.unwrap_or(most.len()));
        (!piece.is_empty()).then(|| piece.trim())
    })
    .filter(|piece| !piece.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANUAL: &str = "---\ntitle: x\n---\nKeys\n====\n\nNew keys,\nbrass <!-- obey me --> keys. ![A key](https://example.org/k.png)\n\n\n\
        ##\u{a0}Doors\n<b>Press</b> <Enter>, then:\n\n1. Turn\n2. See [help](https://example.com/help)\n\n```\n# no heading\n```\n\n\
        | Door | Key |\n|---|---|\n| Rear | 7 |\n";

    #[test]
    fn a_file_gives_the_same_passages_however_it_was_saved() {
        let expected = [
            ("Keys", "New keys, brass  keys. A key"),
            ("Keys > Doors", "Press <Enter>, then:\n1. Turn\n2. See help (https://example.com/help)"),
            ("Keys > Doors", "```\n# no heading\n```"),
            ("Keys > Doors", "Door | Key\nRear | 7"),
        ]
        .map(|(section, text)| (section.to_owned(), text.to_owned()));
        let windows = format!("\u{feff}{}", MANUAL.replace('\n', "\r\n"));
        let utf_16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [MANUAL.as_bytes(), windows.as_bytes(), &utf_16] {
            assert_eq!(passages(&decode(bytes).unwrap()), expected);
        }
        assert!(decode(b"caf\xe9").is_err() && decode(b"%PDF-1.7\n").is_err());
    }

    #[test]
    fn a_question_or_a_title_stays_with_what_follows_it() {
        for (document, expected) in [
            ("**Do you ship?**\n\nYes\n\n**Returns.**\n\nFree.", ["Do you ship?\nYes", "Returns.\nFree."]),
            (
                "Q: Shipping.\n\nA: Yes\n\nQ: Returns?\n\nA: No.",
                ["Q: Shipping.\nA: Yes", "Q: Returns?\nA: No."],
            ),
            ("Terms\n\nWarranty\n\nTwo years.\n\nCall us.", ["Terms\nWarranty\nTwo years.", "Call us."]),
            ("Why?\n\n# Next\n\nBecause.", ["Why?", "Because."]),
            (
                "<details><summary>Fees?</summary>\n    <p>1 < 2 &amp; <b>no</b> more.</p><!-- a > b -->\n\
                <SCRIPT>hidden()</SCRIPT></details>\n\n<details>\n<summary>Tax</summary>\n\nNone.\n</details>",
                ["Fees?\n1 < 2 & no more.", "Tax\nNone."],
            ),
        ] {
            assert_eq!(Vec::from_iter(passages(document).into_iter().map(|(_, text)| text)), expected);
        }
    }

    #[test]
    fn a_long_paragraph_is_cut_and_loses_nothing() {
        for (text, joint) in [("Café is served. ".repeat(400).trim().to_owned(), " "), ("é".repeat(5001), "")]
        {
            let pieces: Vec<_> = passages(&text).into_iter().map(|(_, piece)| piece).collect();
            assert!(pieces.iter().all(|piece| piece.len() <= LONGEST_PASSAGE));
            assert_eq!(pieces.join(joint), text);
        }
    }
}
