//! Turns a file into text, and its Markdown or plain paragraphs into passages.

use std::collections::HashSet;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

pub const LARGEST_DOCUMENT: usize = 1 << 20;
const LONGEST_PASSAGE: usize = 2000;
const LONGEST_HEADING: usize = 200;

/// UTF-8, or what a byte order mark says.
pub fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    let (text, _, is_broken) = encoding_rs::UTF_8.decode(bytes);
    if is_broken || text.contains('\0') || text.starts_with("%PDF-") {
        return Err("it is not text in UTF-8; save it as UTF-8 text or Markdown");
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " "))
}

/// One passage for each paragraph, list or table, with the heading that it stands under.
pub fn passages(document: &str) -> Vec<(String, String)> {
    let (mut all, mut section) = (Vec::<(String, String)>::new(), String::new());
    for (is_heading, text) in blocks(document) {
        if is_heading {
            section = text[..text.floor_char_boundary(LONGEST_HEADING)].into();
            continue;
        }
        match all.last_mut() {
            // "Do this:" belongs with the list that follows it.
            Some((under, before)) if *under == section && before.ends_with(':') => {
                *before += &format!("\n{text}")
            }
            _ => all.push((section.clone(), text)),
        }
    }
    all.iter().flat_map(|(section, text)| pieces(text).map(|piece| (section.clone(), piece.into()))).collect()
}

/// The words of each outermost block, and whether it is a heading. Blocks of HTML, its tags and
/// comments, and the addresses of images are left out.
fn blocks(document: &str) -> Vec<(bool, String)> {
    let (mut blocks, mut text) = (Vec::new(), String::new());
    let (mut open, mut numbers) = (Vec::new(), Vec::new());
    let closed: HashSet<_> =
        document.split("</").skip(1).filter_map(|rest| rest.split_inclusive('>').next()).collect();
    for event in
        Parser::new_ext(document, Options::ENABLE_TABLES | Options::ENABLE_YAML_STYLE_METADATA_BLOCKS)
    {
        match event {
            Event::Start(tag) => {
                match tag {
                    Tag::List(first) => numbers.push(first),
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
                    Some(Tag::List(_)) => _ = numbers.pop(),
                    Some(Tag::Paragraph | Tag::TableHead | Tag::TableRow) => text += "\n",
                    Some(Tag::MetadataBlock(_)) => text.clear(),
                    _ => {}
                }
                if open.is_empty() && !text.trim().is_empty() {
                    blocks.push((matches!(end, TagEnd::Heading(_)), std::mem::take(&mut text).trim().into()));
                }
            }
            Event::Text(words) | Event::Code(words) => text += &words,
            // In a manual, `<Enter>` is a key and `<host>` a blank to fill in. An element would be closed.
            Event::InlineHtml(tag) if tag.starts_with("<br") => {
                text += "
"
            }
            Event::InlineHtml(tag) if !tag.contains(['=', '/', '!']) && !closed.contains(&tag[1..]) => {
                text += &tag
            }
            Event::SoftBreak => text += " ",
            Event::HardBreak => text += "\n",
            _ => {}
        }
    }
    blocks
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
            ("Doors", "Press <Enter>, then:\n1. Turn\n2. See help (https://example.com/help)"),
            ("Doors", "# no heading"),
            ("Doors", "Door | Key\nRear | 7"),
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
    fn a_long_paragraph_is_cut_and_loses_nothing() {
        for (text, joint) in [("Café is served. ".repeat(400).trim().to_owned(), " "), ("é".repeat(5001), "")]
        {
            let pieces: Vec<_> = passages(&text).into_iter().map(|(_, piece)| piece).collect();
            assert!(pieces.iter().all(|piece| piece.len() <= LONGEST_PASSAGE));
            assert_eq!(pieces.join(joint), text);
        }
    }
}
