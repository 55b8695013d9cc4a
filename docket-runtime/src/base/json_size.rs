//! Refuses JSON that would take too much memory once it is parsed, which can be fifty times its length.

use serde_json::Value;

use super::memory::check_room;
use super::settings::Limits;

/// What a list or an object counts as, since even a short one takes the memory of so many values.
const CONTAINER: usize = 4;
/// The most that one copy of a parsed value takes, and that its text does in all its spellings.
const BYTES_PER_VALUE: usize = 130;
const BYTES_PER_BYTE: usize = 6;
/// Normalising one letter can give eighteen.
const MORE_PER_BYTE_BEYOND_ASCII: usize = 20;
/// Shorter text is within any limit, and is not worth a look.
const SMALL: usize = 16 << 10;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct JsonSize {
    bytes: usize,
    /// Its keys and values.
    values: usize,
    beyond_ascii: usize,
}

impl JsonSize {
    pub(crate) fn of_text(text: &[u8]) -> Self {
        if text.len() < SMALL {
            return Self::default();
        }
        let (mut values, mut bytes) = (1, text.iter());
        while let Some(byte) = bytes.next() {
            match byte {
                b',' | b':' => values += 1,
                b'[' | b'{' => values += CONTAINER,
                b'"' => {
                    while bytes.find(|inside| matches!(inside, b'"' | b'\\')) == Some(&b'\\') {
                        bytes.next();
                    }
                }
                _ => {}
            }
        }
        Self { bytes: text.len(), values, beyond_ascii: beyond_ascii(text) }
    }

    /// Whether it is too large for the default settings, which can only be raised.
    #[cfg(feature = "hosts")]
    pub(crate) fn needs_settings(self) -> bool {
        self.values > Limits::default().most_values()
    }

    /// The error follows words such as "the arguments hold".
    pub(crate) fn check_limit(self, limits: &Limits) -> Result<(), String> {
        match limits.most_values() {
            most if self.values > most => Err(format!(
                "more than the limit of {most} keys and values, which grows with `argument_bytes`; send fewer in one call, or send them as one string"
            )),
            _ => Ok(()),
        }
    }

    /// Whether this process can get the memory for so many copies.
    pub(crate) fn check_room(self, copies: usize) -> Result<(), String> {
        let text = self.bytes * BYTES_PER_BYTE + self.beyond_ascii * MORE_PER_BYTE_BEYOND_ASCII;
        check_room((self.values * BYTES_PER_VALUE + text).saturating_mul(copies))
    }
}

/// Counts the text that is written to it, and fails once that is longer than its limit.
pub(crate) struct Measuring {
    most_bytes: usize,
    size: JsonSize,
}

impl Measuring {
    /// `None` if the value's text is longer than `most_bytes`.
    pub(crate) fn value(value: &Value, most_bytes: usize) -> Option<JsonSize> {
        let mut text = Self { most_bytes, size: JsonSize::default() };
        serde_json::to_writer(&mut text, value).ok()?;
        Some(if text.size.bytes < SMALL {
            JsonSize::default()
        } else {
            JsonSize { values: count(value), ..text.size }
        })
    }
}

impl std::io::Write for Measuring {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.size.bytes += bytes.len();
        if self.size.bytes > self.most_bytes {
            return Err(std::io::ErrorKind::FileTooLarge.into());
        }
        self.size.beyond_ascii += beyond_ascii(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn beyond_ascii(text: &[u8]) -> usize {
    text.iter().filter(|byte| !byte.is_ascii()).count()
}

fn count(value: &Value) -> usize {
    match value {
        Value::Array(items) => CONTAINER + items.iter().map(count).sum::<usize>().max(1),
        Value::Object(members) => {
            CONTAINER + members.values().map(|member| 1 + count(member)).sum::<usize>().max(1)
        }
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_as_large_as_its_text() {
        let value =
            json!({"a": [1, [], {}, [[null]], {"b": "\\\",:[{", "c": true}], "pad": ",é".repeat(SMALL)});
        let text = value.to_string();
        assert_eq!(Some(JsonSize::of_text(text.as_bytes())), Measuring::value(&value, text.len()));
        assert_eq!(Measuring::value(&value, text.len() - 1), None);
        assert_eq!(JsonSize::of_text(text.as_bytes()).values, 39);
    }
}
