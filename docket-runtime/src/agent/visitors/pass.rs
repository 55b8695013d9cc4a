//! A pass shows that its holder began a conversation here. It reads `ID.END.SIGNATURE`.

use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use sha2::Sha256;

use crate::base::clock::is_within;
use crate::base::keys::Keys;

pub(super) struct Signer(Hmac<Sha256>);

impl Signer {
    /// A pass that was given without a bot check stops working once there is one.
    pub(super) fn new(keys: &Keys, has_bot_check: bool) -> Self {
        // This is not UTF-8, so it is no text whose digest anyone is shown.
        let key = keys.digest(&[b"\xffvisitor's pass", &[u8::from(has_bot_check)][..]].concat());
        #[expect(clippy::expect_used, reason = "HMAC takes a key of any length")]
        Self(Hmac::new_from_slice(key.as_bytes()).expect("an HMAC key"))
    }

    pub(super) fn sign(&self, id: &str, end: Timestamp) -> String {
        let claim = format!("{id}.{}", end.as_second());
        format!("{claim}.{}", hex::encode(self.0.clone().chain_update(&claim).finalize().into_bytes()))
    }

    /// The visitor's id, if the pass is genuine and has not ended.
    pub(super) fn read<'a>(&self, pass: &'a str, now: Timestamp, lifetime: Duration) -> Option<&'a str> {
        let (claim, signature) = pass.rsplit_once('.')?;
        self.0.clone().chain_update(claim).verify_slice(&hex::decode(signature).ok()?).ok()?;
        let (id, end) = claim.split_once('.')?;
        is_within(now, Timestamp::from_second(end.parse().ok()?).ok()?, lifetime).then_some(id)
    }
}
