//! Knows the lines of the private keys in the files that a call reads.
//!
//! The rules find a key in a result by its `BEGIN` line or by how it starts. A few lines from its middle look
//! like any other base64, so only the file that they come from shows what they are.

use std::collections::HashSet;
use std::io::Read;

use serde_json::Value;

use crate::rules::policy::PolicySet;
use crate::rules::redact::Redactor;
use crate::rules::shell::{Access, File};

const MASK: &str = "[REDACTED: a line of a private key]";
const KEY_LABELS: &[&str] = &["PRIVATE KEY", "SECRET KEY", "Static key"];
const MOST_FILES: usize = 256;
const MOST_BYTES_OF_A_FILE: u64 = 1 << 20;
/// Text is compared in pieces of this length, since shorter ones turn up by chance.
const PIECE: usize = 12;

/// A file that a call reads, and that has the label of a private key in it.
pub(crate) struct KeyFile {
    pub path: String,
    text: String,
}

impl KeyFile {
    /// This needs no policies, and finds nothing for most calls.
    pub fn among<'a>(files: impl Iterator<Item = &'a File>) -> Vec<Self> {
        let read = |file: &File| {
            let mut bytes = Vec::new();
            std::fs::File::open(&file.path).ok()?.take(MOST_BYTES_OF_A_FILE).read_to_end(&mut bytes).ok()?;
            let text = String::from_utf8_lossy(&bytes).into_owned();
            KEY_LABELS
                .iter()
                .any(|label| text.contains(label))
                .then(|| Self { path: file.path.clone(), text })
        };
        let is_read =
            |file: &&File| file.access == Access::Read && std::path::Path::new(&file.path).is_file();
        files.filter(is_read).take(MOST_FILES).filter_map(read).collect()
    }

    /// The base64 that the rules would mask if the tool showed the whole file.
    pub fn lines(&self, policies: &PolicySet, role: &str, tool: &str) -> KeyLines {
        let masked = policies.masked_output(role, tool, &self.text, &Redactor::default()).0;
        let shown: HashSet<_> = masked.split(is_not_base64).collect();
        let hidden = self.text.split(is_not_base64).filter(|word| !shown.contains(word));
        KeyLines { pieces: hidden.flat_map(|word| word.as_bytes().windows(PIECE)).map(Vec::from).collect() }
    }
}

/// Masks those lines, or parts of them, wherever they stand in a result.
pub(crate) struct KeyLines {
    pieces: HashSet<Vec<u8>>,
}

impl KeyLines {
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub fn hide_in_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.hide_in(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in_value(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.hide_in_value(field)),
            _ => {}
        }
    }

    pub fn hide_in(&self, text: &str) -> String {
        let mut shown = String::with_capacity(text.len());
        for part in text.split_inclusive(is_not_base64) {
            let word = part.trim_end_matches(is_not_base64);
            // A certificate shares a few pieces with its key, so most of a word must match.
            let pieces = word.as_bytes().windows(PIECE);
            let is_key =
                pieces.clone().filter(|piece| self.pieces.contains(*piece)).count() * 2 > pieces.len();
            shown.extend([if is_key { MASK } else { word }, &part[word.len()..]]);
        }
        shown
    }
}

fn is_not_base64(c: char) -> bool {
    !c.is_ascii_alphanumeric() && c != '+' && c != '/'
}
