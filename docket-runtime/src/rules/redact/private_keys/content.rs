//! Tells from base64 alone, with no `BEGIN` or `END` line in sight, whether it is a private key.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use memchr::memmem;

/// OpenSSL and OpenSSH wrap keys at these widths. Mail and the `base64` program use 76.
const WIDTHS: [usize; 2] = [64, 70];
/// An RSA key of 8,192 bits has fewer lines.
const MOST_LINES: usize = 110;

fn decoded(line: &str) -> Vec<u8> {
    let line = line.trim_end_matches('=');
    STANDARD_NO_PAD.decode(&line[..line.len().min(64) / 4 * 4]).unwrap_or_default()
}

/// What is inside the DER sequence that `bytes` start with.
fn sequence(bytes: &[u8]) -> Option<&[u8]> {
    match bytes {
        [0x30, 0x82, _, _, inside @ ..] | [0x30, 0x81, _, inside @ ..] | [0x30, 0..=0x7f, inside @ ..] => {
            Some(inside)
        }
        _ => None,
    }
}

/// Whether this is the first line of a key, or a whole PEM file in base64, as Kubernetes stores one.
pub(super) fn starts_key(line: &str) -> bool {
    if line.len() < 60 || !line.starts_with(['M', 'b', 'L']) {
        return false;
    }
    let bytes = decoded(line);
    // A version number, then the algorithm (PKCS #8), the modulus (PKCS #1) or the key (SEC 1).
    matches!(sequence(&bytes), Some([2, 1, 0 | 1, 0x30, _, 6, ..] | [2, 1, 0, 2, 0x41 | 0x81 | 0x82, ..]))
        || matches!(sequence(&bytes), Some([2, 1, 1, 4, 32 | 48 | 66, ..]))
        || bytes.starts_with(b"openssh-key-v1")
        || (bytes.starts_with(b"-----BEGIN ") && memmem::find(&bytes, b"PRIVATE KEY").is_some())
}

pub(super) fn is_full_line(line: &str) -> bool {
    WIDTHS.contains(&line.len())
        && !line.contains('=')
        && line.bytes().filter(u8::is_ascii_uppercase).count() >= 8
        && line.bytes().filter(u8::is_ascii_lowercase).count() >= 8
}

/// Whether these lines are wrapped as a key is, and show no sign of being anything else.
pub(super) fn is_middle_of_key(lines: &[&str]) -> bool {
    // What is much shorter is the last line, or part of a prefix.
    let lines: Vec<_> = lines.iter().filter(|line| line.len() >= WIDTHS[0]).collect();
    let is_wrapped = lines.iter().all(|line| line.len() == lines[0].len() || line.len() < WIDTHS[1])
        && lines.iter().filter(|line| is_full_line(line)).count() >= 2;
    // Base58 has none of these.
    let is_base64 = lines.iter().any(|line| line.contains(['+', '/', '0', 'O', 'I', 'l']));
    if !is_wrapped || !is_base64 || lines.len() > MOST_LINES {
        return false;
    }
    let bytes: Vec<u8> = lines.iter().flat_map(|line| decoded(line)).collect();
    let is_text = bytes.iter().filter(|b| b.is_ascii_graphic() || b.is_ascii_whitespace()).count() * 10
        > bytes.len() * 8;
    // Certificates and public keys start with two sequences, or in SSH with the algorithm's name.
    // The middle of a certificate holds X.500 identifiers.
    let is_public = sequence(&bytes).and_then(sequence).is_some()
        || matches!(bytes[..], [0, 0, 0, _, b's' | b'e', b's' | b'c' | b'k', ..])
        || bytes.windows(4).any(|four| matches!(four, [6, 3, 0x55, 4 | 0x1d]));
    let is_other_file = [&b"\x89PNG"[..], b"GIF8", b"\xff\xd8\xff", b"\x1f\x8b\x08", b"PK\x03\x04", b"\0asm"]
        .iter()
        .any(|start| bytes.starts_with(start));
    !(is_text || is_public || is_other_file)
}
