//! Cuts JSON of any size and depth down to its shape, so that a result can be withheld without being parsed.

use std::io::{self, BufReader, Read};

const DEEPEST: usize = 16;
const LONGEST_STRING: usize = 4096;
/// Past this length, objects inside the event get no further fields.
const AMPLE: usize = 1 << 20;

/// Keeps the first item of each list, empties what lies too deep, and replaces long or broken strings.
pub(crate) fn outline(json: impl Read) -> io::Result<String> {
    let mut bytes = BufReader::with_capacity(64 << 10, json).bytes();
    let mut kept = Vec::new();
    // The opening bracket of each list or object that is being copied.
    let mut open = Vec::new();
    // While this is above zero, the rest of the innermost of those is passed over. It counts the brackets to close.
    let mut skipped = 0_usize;
    while let Some(byte) = bytes.next().transpose()? {
        match byte {
            b'"' => {
                let string = rest_of_string(&mut bytes)?;
                if skipped == 0 {
                    let is_sound = serde_json::from_slice::<String>(&string).is_ok();
                    kept.extend(if is_sound { &string[..] } else { b"\"...\"" });
                }
            }
            b'[' | b'{' if skipped > 0 => skipped += 1,
            b']' | b'}' if skipped > 1 => skipped -= 1,
            b'[' | b'{' => {
                kept.push(byte);
                open.push(byte);
                skipped = usize::from(open.len() > DEEPEST);
            }
            b']' | b'}' => {
                kept.push(byte);
                open.pop();
                skipped = 0;
            }
            _ if skipped > 0 || byte.is_ascii_whitespace() => {}
            b',' if open.last() == Some(&b'[') || (open.len() > 1 && kept.len() > AMPLE) => skipped = 1,
            _ => kept.push(byte),
        }
        if kept.len() > 8 * AMPLE {
            break;
        }
    }
    Ok(String::from_utf8_lossy(&kept).into_owned())
}

/// Reads to the closing quote. A string that is too long comes back unclosed.
fn rest_of_string(bytes: &mut impl Iterator<Item = io::Result<u8>>) -> io::Result<Vec<u8>> {
    let (mut string, mut is_escaped) = (vec![b'"'], false);
    for byte in bytes {
        let byte = byte?;
        if string.len() < LONGEST_STRING {
            string.push(byte);
        }
        if byte == b'"' && !is_escaped {
            break;
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    Ok(string)
}
