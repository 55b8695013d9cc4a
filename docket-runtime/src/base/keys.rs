//! This host's secret keys, and random names.

use std::path::Path;

use ed25519_dalek::SigningKey;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::base::error::{Error, Result};
use crate::base::home::{Home, write_whole};

const SIGNING: &str = "signing.key";
const DIGEST: &str = "digest.key";

#[derive(Clone)]
pub(crate) struct Keys {
    pub(crate) signing: SigningKey,
    digest: [u8; 32],
}

impl Keys {
    pub(crate) fn generate() -> Result<Self> {
        Ok(Self { signing: SigningKey::from_bytes(&random()?), digest: random()? })
    }

    /// `None` if the home has no signing key.
    pub(crate) fn load(home: &Home) -> Result<Option<Self>> {
        let Some(signing) = read_key(&home.keys().join(SIGNING))? else {
            return Ok(None);
        };
        let digest = read_key(&home.keys().join(DIGEST))?
            .ok_or_else(|| Error::Tampered(format!("the key keys/{DIGEST} is missing")))?;
        Ok(Some(Self { signing: SigningKey::from_bytes(&signing), digest }))
    }

    /// The signing key goes last: its presence marks a home that is fully set up.
    pub(crate) fn save(&self, home: &Home) -> Result<()> {
        for (name, key) in [(DIGEST, &self.digest), (SIGNING, self.signing.as_bytes())] {
            write_whole(&home.keys().join(name), format!("{}\n", hex::encode(key)).as_bytes())?;
        }
        Ok(())
    }

    pub(crate) fn public(&self) -> String {
        hex::encode(self.signing.verifying_key().to_bytes())
    }

    /// Keyed, so that nobody can guess a short password by trying digests.
    pub(crate) fn digest(&self, bytes: &[u8]) -> String {
        #[expect(clippy::expect_used, reason = "HMAC takes a key of any length")]
        let mac = Hmac::<Sha256>::new_from_slice(&self.digest).expect("an HMAC key");
        hex::encode(mac.chain_update(bytes).finalize().into_bytes())
    }
}

fn read_key(path: &Path) -> Result<Option<[u8; 32]>> {
    let text = match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(Error::io("read", path))?,
    };
    let mut key = [0; 32];
    hex::decode_to_slice(text.trim_ascii(), &mut key)
        .map_err(|_| Error::Tampered(format!("{} does not hold a key", path.display())))?;
    Ok(Some(key))
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::Internal(format!("the system has no randomness: {error}")))?;
    Ok(bytes)
}

/// Hex digits that nobody can guess.
pub(crate) fn random_secret() -> Result<String> {
    Ok(hex::encode(random::<20>()?))
}

/// A secret is stored and looked up under its hash.
pub(crate) fn hashed(secret: &str) -> String {
    hex::encode(<Sha256 as sha2::Digest>::digest(secret))
}

/// A name such as `apr-3f9c…`.
pub(crate) fn random_name(kind: &str) -> Result<String> {
    Ok(format!("{kind}-{}", hex::encode(random::<10>()?)))
}
