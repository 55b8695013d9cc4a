//! A pass shows that its holder began a conversation here. It reads `ID.END.SIGNATURE`.

use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use sha2::Sha256;

use crate::base::clock::is_within;
use crate::base::keys::Keys;

pub(super) struct Signer {
    own: Hmac<Sha256>,
    after_bot_check: Hmac<Sha256>,
}

impl Signer {
    /// A pass that was given without a bot check stops working once there is one. The reverse goes on working.
    pub(super) fn new(keys: &Keys, has_bot_check: bool) -> Self {
        #[expect(clippy::expect_used, reason = "HMAC takes a key of any length")]
        let [own, after_bot_check] = [has_bot_check, true].map(|is_checked| {
            // This is not UTF-8, so it is no text whose digest anyone is shown.
            let key = keys.digest(&[b"\xffvisitor's pass", &[u8::from(is_checked)][..]].concat());
            Hmac::new_from_slice(key.as_bytes()).expect("an HMAC key")
        });
        Self { own, after_bot_check }
    }

    pub(super) fn sign(&self, id: &str, end: Timestamp) -> String {
        let claim = format!("{id}.{}", end.as_second());
        format!("{claim}.{}", hex::encode(self.own.clone().chain_update(&claim).finalize().into_bytes()))
    }

    /// The visitor's id, if the pass is genuine and has not ended.
    pub(super) fn read<'a>(&self, pass: &'a str, now: Timestamp, lifetime: Duration) -> Option<&'a str> {
        let (claim, signature) = pass.rsplit_once('.')?;
        let signature = hex::decode(signature).ok()?;
        [&self.own, &self.after_bot_check]
            .into_iter()
            .find_map(|key| key.clone().chain_update(claim).verify_slice(&signature).ok())?;
        let (id, end) = claim.split_once('.')?;
        is_within(now, Timestamp::from_second(end.parse().ok()?).ok()?, lifetime).then_some(id)
    }
}
