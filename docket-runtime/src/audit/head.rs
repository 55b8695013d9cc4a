//! The signed head of the log, and its copy outside the database.

use std::fs::File;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};

use super::entry::Hash;
use crate::base::error::{Error, Result};
use crate::base::home::{Home, write_whole};
use crate::base::platform;

/// One disk sector, so that a power cut leaves the old copy or the new one.
const COPY_BYTES: usize = 512;
pub(super) const ANOTHER_KEY: &str = "was signed by another key than this home's";

/// An entry's number and hash. Before the first entry, both are zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Link {
    pub(crate) seq: u64,
    #[serde(with = "hex::serde::no_prefix")]
    pub(crate) hash: Hash,
}

/// A host's signed statement of where the log ended. Kept elsewhere, it is an anchor.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    seq: u64,
    #[serde(with = "hex::serde::no_prefix")]
    hash: Hash,
    /// The last entry known to be on disk. A power cut can lose only what follows it.
    pub(super) synced: Link,
    pub(super) boot: String,
    #[serde(with = "hex::serde::no_prefix")]
    key: [u8; 32],
    #[serde(with = "hex::serde::no_prefix")]
    signature: [u8; 64],
}

impl Head {
    pub(super) fn sign(last: Link, synced: Link, key: &SigningKey) -> Self {
        Self::sign_at_boot(last, synced, platform::boot_id(), key)
    }

    pub(super) fn sign_at_boot(last: Link, synced: Link, boot: &str, key: &SigningKey) -> Self {
        let mut head = Self {
            seq: last.seq,
            hash: last.hash,
            synced,
            boot: boot.into(),
            key: key.verifying_key().to_bytes(),
            signature: [0; 64],
        };
        head.signature = key.sign(head.statement().as_bytes()).to_bytes();
        head
    }

    fn statement(&self) -> String {
        let Self { seq, hash, synced, boot, .. } = self;
        format!(
            "docket-head-1 {seq} {} {} {} {boot}",
            hex::encode(hash),
            synced.seq,
            hex::encode(synced.hash)
        )
    }

    /// Reads what `docket audit checkpoint` printed, and checks that it was signed by the key that it names.
    pub fn parse(text: &str) -> Result<Self, String> {
        let head: Self = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            format!("is not a signed head ({error}); save just the checkpoint's own JSON")
        })?;
        let signed = VerifyingKey::from_bytes(&head.key).and_then(|key| {
            key.verify_strict(head.statement().as_bytes(), &Signature::from_bytes(&head.signature))
        });
        signed.map(|()| head).map_err(|_| "has been changed since it was signed".into())
    }

    /// Skips the check of the signature if this is `checked` again.
    pub(super) fn parse_knowing(text: &str, checked: Option<&Self>) -> Result<Self, String> {
        let is_same =
            |checked: &&Self| serde_json::from_str::<Self>(text).is_ok_and(|head| head == **checked);
        checked.filter(is_same).cloned().map_or_else(|| Self::parse(text), Ok)
    }

    pub(super) fn is_by(&self, key: &SigningKey) -> bool {
        self.key == key.verifying_key().to_bytes()
    }

    pub(super) fn key(&self) -> String {
        hex::encode(self.key)
    }

    /// The number of the last entry that it covers.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    pub(super) fn link(&self) -> Link {
        Link { seq: self.seq, hash: self.hash }
    }
}

/// One line of JSON.
impl std::fmt::Display for Head {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| std::fmt::Error)?)
    }
}

/// The file `audit.head`, opened anew for each commit in case it was replaced.
pub(super) struct HeadFile(File);

impl HeadFile {
    pub(super) fn create(home: &Home, head: &Head) -> Result<()> {
        write_whole(&home.head_copy(), &padded(&head.to_string()))
    }

    pub(super) fn open(home: &Home, to_write: bool) -> Result<Self> {
        let path = home.head_copy();
        match File::options().read(true).write(to_write).open(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                Err(Error::Tampered("audit.head, the outside copy of the signed head, is missing".into()))
            }
            file => file.map(Self).map_err(Error::io("open", &path)),
        }
    }

    fn text(&self) -> Result<String> {
        let mut bytes = [0; 2 * COPY_BYTES];
        let length =
            platform::read_start(&self.0, &mut bytes).map_err(Error::io("read", "audit.head".as_ref()))?;
        Ok(String::from_utf8_lossy(bytes[..length].trim_ascii()).into_owned())
    }

    pub(super) fn head(&self, key: &SigningKey) -> Result<Head> {
        self.head_knowing(key, None)
    }

    /// Tries again, since a reader without the writers' lock can catch a write halfway.
    pub(super) fn head_knowing(&self, key: &SigningKey, checked: Option<&Head>) -> Result<Head> {
        let mut tries = 0;
        loop {
            let own = |head: Head| if head.is_by(key) { Ok(head) } else { Err(ANOTHER_KEY.into()) };
            match Head::parse_knowing(&self.text()?, checked).and_then(own) {
                Err(_) if tries < 5 => std::thread::sleep(std::time::Duration::from_millis(2)),
                head => return head.map_err(|fault| Error::Tampered(format!("audit.head {fault}"))),
            }
            tries += 1;
        }
    }

    /// A failure leaves the copy behind the log, which is allowed.
    pub(super) fn update(&self, head: &Head) {
        let _ = platform::write_start(&self.0, &padded(&head.to_string()));
    }

    pub(super) fn update_if_behind(&self, head: &Head) {
        let current = self.text().ok().and_then(|text| serde_json::from_str::<Head>(&text).ok());
        if current.is_some_and(|current| current.seq < head.seq) {
            self.update(head);
        }
    }
}

fn padded(head: &str) -> Vec<u8> {
    let mut bytes = head.as_bytes().to_vec();
    bytes.resize(bytes.len().max(COPY_BYTES - 1), b' ');
    bytes.push(b'\n');
    bytes
}
