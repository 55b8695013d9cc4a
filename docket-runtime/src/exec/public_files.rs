//! Tells by its content that a file with a secret-looking name holds no secret.

use std::path::Path;

/// The bundle of all the public authorities is about a quarter of this.
pub(crate) const LARGEST_PUBLIC_FILE: u64 = 1 << 20;
const PUBLIC_LABELS: &[&str] = &[
    "CERTIFICATE",
    "TRUSTED CERTIFICATE",
    "CERTIFICATE REQUEST",
    "NEW CERTIFICATE REQUEST",
    "X509 CRL",
    "PUBLIC KEY",
    "RSA PUBLIC KEY",
    "PGP PUBLIC KEY BLOCK",
    "DH PARAMETERS",
];
/// The lines that OpenSSL and the authorities' bundles put between blocks.
const REMARKS: &[&str] = &["#", "subject=", "issuer=", "Bag Attributes", "friendlyName:", "localKeyID:"];

pub(crate) fn is_public(path: &Path, content: &[u8]) -> bool {
    is_public_certificate(content) || (path.ends_with(".npmrc") && is_plain_npmrc(content))
}

/// Whether the text is PEM, and holds certificates or public keys and nothing else.
pub(crate) fn is_public_certificate(content: &[u8]) -> bool {
    let Some(lines) = lines(content) else { return false };
    let (mut open, mut blocks) = (None, 0);
    for line in lines {
        let label = |start| line.strip_prefix(start)?.strip_suffix("-----");
        let is_base64 = || line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
        match (open, label("-----BEGIN ")) {
            (None, Some(label)) if PUBLIC_LABELS.contains(&label) => open = Some(label),
            (None, None) if REMARKS.iter().any(|remark| line.starts_with(remark)) => {}
            (Some(_), None) if label("-----END ") == open => (open, blocks) = (None, blocks + 1),
            (Some(_), None) if is_base64() || line.starts_with("Version: ") => {}
            _ => return false,
        }
    }
    open.is_none() && blocks > 0 && memchr::memmem::find(content, b"PRIVATE KEY").is_none()
}

/// Whether no line, comments included, could hold a credential.
fn is_plain_npmrc(content: &[u8]) -> bool {
    let is_plain = |line: &str| {
        let line = line.to_ascii_lowercase();
        let (name, value) = line.split_once('=').unwrap_or((&line, ""));
        let value = value.trim().trim_matches(['"', '\'']);
        let is_variable = value
            .strip_prefix("${")
            .and_then(|rest| rest.strip_suffix('}'))
            .is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'));
        let names_credential =
            ["auth", "token", "pass", "key", "secret", "otp"].iter().any(|word| line.contains(word));
        // Some registries take the token as a part of their address.
        let has_long_word = line.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word.len() >= 16);
        let has_login = value.contains("://") && value.contains(['@', '?']);
        let is_switch = matches!(value, "true" | "false") && name.trim() == "always-auth";
        !has_long_word && !has_login && (!names_credential || is_variable || is_switch)
    };
    lines(content).is_some_and(|mut lines| lines.all(is_plain))
}

fn lines(content: &[u8]) -> Option<impl Iterator<Item = &str>> {
    let text = std::str::from_utf8(content).ok().filter(|text| !text.contains('\0'))?;
    Some(
        text.trim_start_matches('\u{feff}')
            .split(['\n', '\r'])
            .map(str::trim)
            .filter(|line| !line.is_empty()),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_content_that_is_wholly_public_is_public() {
        let block = |label: &str| format!("-----BEGIN {label}-----\nMIIB+g==\n-----END {label}-----\n");
        let certificate = block("CERTIFICATE");
        let cases = [
            ("ca.pem", certificate.clone(), true),
            (
                "ca.pem",
                format!("\u{feff}# Issuer: a\n{certificate}\n{certificate}").replace('\n', "\r\n"),
                true,
            ),
            ("a.key", block("PUBLIC KEY"), true),
            ("a.pem", certificate.clone() + &block("EC PRIVATE KEY"), false),
            (".env", format!("PASSWORD=a\n{certificate}"), false),
            ("a.pem", "-----BEGIN CERTIFICATE-----\nMIIB\n".into(), false),
            ("a.pem", String::new(), false),
            (".npmrc", "save-exact=true\n@a:registry=https://npm.example.com/\n".into(), true),
            (".npmrc", "//example.com/:_authToken=${NPM_TOKEN}\nalways-auth=true\n".into(), true),
            (".npmrc", "//example.com/:_authToken=abc\n".into(), false),
            (".npmrc", "; _password=abc\n".into(), false),
            (".npmrc", "registry=https://a:b@example.com/\n".into(), false),
            (".npmrc", "registry=https://example.com/a1b2c3d4e5f6a7b8c9d0/\n".into(), false),
            (".env", "save-exact=true\n".into(), false),
        ];
        for (name, content, expected) in cases {
            assert_eq!(is_public(Path::new(name), content.as_bytes()), expected, "{name}: {content}");
        }
    }
}
