//! Finds where output that is still coming can be cut without splitting a secret.

use super::colours::Uncoloured;
use super::private_keys;

/// A longer line is cut between two words.
const LONGEST_LINE: usize = 1 << 20;
/// No key is half as long as this, even with a prefix on each line.
const LONGEST_BLOCK: usize = 128 << 10;

/// How many bytes at the start of `waiting` can be masked without seeing what comes next: its whole
/// lines, short of a private key that has not ended yet.
pub(crate) fn ready_to_mask(waiting: &[u8]) -> usize {
    let line_start =
        |place: usize| memchr::memrchr2(b'\n', b'\r', &waiting[..place]).map_or(0, |end| end + 1);
    let lines = line_start(waiting.len());
    if waiting.len() - lines > LONGEST_LINE {
        let ends_word = |byte: &u8| !byte.is_ascii_graphic() && byte.is_ascii() || b"\",".contains(byte);
        return waiting[lines..].iter().rposition(ends_word).map_or(waiting.len(), |end| lines + end + 1);
    }
    // A key is ASCII, and replacing the other bytes one for one keeps every place.
    let text: String =
        waiting[..lines].iter().map(|&byte| if byte.is_ascii() { byte.into() } else { '?' }).collect();
    let block = match Uncoloured::of(&text) {
        Some(plain) => private_keys::unfinished_block(&plain.text).map(|at| plain.original(at..at + 1).start),
        None => private_keys::unfinished_block(&text),
    };
    match block {
        None => lines,
        Some(start) if lines - start > LONGEST_BLOCK => line_start(lines - LONGEST_BLOCK / 2),
        Some(start) => line_start(start),
    }
}

/// Bytes that are not UTF-8 are written as the characters from here on, which are for private use.
const BYTE_AS_CHARACTER: u32 = 0x10_FF00;

fn as_byte(character: char) -> Option<u8> {
    u8::try_from(u32::from(character).checked_sub(BYTE_AS_CHARACTER)?).ok()
}

/// Any bytes as text, from which [`text_as_bytes`] gives them back exactly.
pub(crate) fn bytes_as_text(bytes: &[u8]) -> String {
    let as_character = |byte: &u8| char::from_u32(BYTE_AS_CHARACTER + u32::from(*byte));
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match as_byte(character) {
                None => text.push(character),
                Some(_) => {
                    text.extend(character.encode_utf8(&mut [0; 4]).as_bytes().iter().filter_map(as_character))
                }
            }
        }
        text.extend(chunk.invalid().iter().filter_map(as_character));
    }
    text
}

pub(crate) fn text_as_bytes(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match as_byte(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes
}

/// Applies `mask` to output that may not be text. Every byte outside a mask stays as it was.
pub(crate) fn mask_bytes(bytes: &[u8], mask: impl FnOnce(&str) -> String) -> Vec<u8> {
    text_as_bytes(&mask(&bytes_as_text(bytes)))
}

pub(crate) fn count_masks(text: &str) -> usize {
    text.matches(super::MASK_START).count()
}
