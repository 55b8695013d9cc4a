//! Which version of each shipped policy a home was last given or shown.
//!
//! The home keeps this record itself, so a release that changes a shipped file has no list to update.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::ShippedPolicy;
use crate::base::error::Result;
use crate::base::home::{Home, write_whole};

/// The starter files of 0.1.0 and 0.2.0, which kept no record. These two lists never change.
const FIRST_STARTERS: &[(&str, &str)] = &[
    ("coding-edit", "a0267bc8a5b4e910997ea7cc3cb54baf"),
    ("coding-git", "fecdecf6884ad927f8c7dffcef082a50"),
    ("coding-go", "30704fec5bf99822117ef16f45d1f1a1"),
    ("coding-javascript", "3ebf5d300e3f54fa3cbb5fbd55157291"),
    ("coding-protected-files", "4440051858b2a168c2076ea80bcc59ce"),
    ("coding-python", "be5bbf0d165a1786960bfd281ba71fc7"),
    ("coding-read", "ac033cf7eac4e4fe4fb65f4a8cde88b3"),
    ("coding-rust", "008e2d1898c6abba016469128c355760"),
    ("coding-secret-files", "3ea53c0829d144a2c6255bf4541d0292"),
    ("coding-tasks", "3ddee404bbc3b25e8d78aa21c86eb608"),
    ("deploys", "ef554f8137c66de9285d0536ef0498b2"),
    ("destructive-sql", "5d77b270ae3097af401c362438344148"),
    ("payments", "f0b71361773d487ce509679b66387b98"),
    ("secrets", "b5a301eaa4b2c8305f8773661fa54f5f"),
    ("tickets", "74e026a86ea971f795ae2aa5004215f8"),
];
const FIRST_OPTIONAL: &[(&str, &str)] = &[
    ("after-fetching", "734947e00a20675c5c3d55d674db8fb1"),
    ("dependency-sources", "a1ed777fc6bafa83c99a3495c6bec941"),
    ("git-fetch", "57ab4866078deacf7577d43735c73bff"),
    ("git-history", "4d4c89732bd37135c227e1c6a88be672"),
    ("github-read", "787e4db4ac491bc68ace512c98606719"),
    ("no-prices", "aca8f523d67db244ea39d08b7327a741"),
    ("personal-data", "35b6a5281fb6d9828c456b17516a3485"),
    ("run-workspace-programs", "0582e6c7e35e365b06511ff02835bf7c"),
];

/// Names a file's content, whatever its line endings, byte order mark, layout or order of keys.
pub(super) fn fingerprint(text: &str) -> Option<String> {
    let mut policies: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    policies.sort_all_objects();
    Some(hex::encode(&Sha256::digest(policies.to_string())[..16]))
}

/// Each policy's name, with the fingerprints of the versions that the home has had, the latest last.
pub(super) struct Record(BTreeMap<String, Vec<String>>);

fn file(home: &Home) -> PathBuf {
    home.path().join("policies.shipped")
}

impl Record {
    /// Without a record, a file that was never edited is at worst taken for an edited one, and kept.
    pub(super) fn of(home: &Home) -> Self {
        let stored = std::fs::read(file(home)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self(stored.unwrap_or_default())
    }

    pub(super) fn versions<'r>(&'r self, name: &'r str) -> impl Iterator<Item = &'r str> {
        let first = FIRST_STARTERS.iter().chain(FIRST_OPTIONAL).filter(move |(known, _)| *known == name);
        first.map(|(_, version)| *version).chain(self.0.get(name).into_iter().flatten().map(String::as_str))
    }

    /// Whether `init` or `upgrade` has had a chance to write it, so that its absence is the user's choice.
    pub(super) fn was_given(&self, name: &str) -> bool {
        self.0.contains_key(name) || FIRST_STARTERS.iter().any(|(known, _)| *known == name)
    }

    pub(super) fn note(&mut self, policy: ShippedPolicy) {
        let versions = self.0.entry(policy.name.to_owned()).or_default();
        versions.extend(fingerprint(policy.text).filter(|version| !versions.contains(version)));
    }

    pub(super) fn store(&self, home: &Home) -> Result<()> {
        write_whole(&file(home), &serde_json::to_vec_pretty(&self.0)?)
    }
}
