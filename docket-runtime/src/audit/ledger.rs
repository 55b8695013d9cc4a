//! Adds up the log's entries about the board, to compare with the board itself.
//!
//! Each such entry lists the rows that it changed in `rows`, with each row's new seal.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use serde::Deserialize;

use super::{Entry, Fault};
use crate::error::Result;
use crate::store::{Seal, Store};

#[derive(Default)]
pub(super) struct Ledger(HashMap<String, (Seal, u64)>);

#[derive(Deserialize)]
struct Changed {
    rows: BTreeMap<String, Option<String>>,
}

impl Ledger {
    pub(super) fn push(&mut self, entry: &[u8]) {
        let Ok(Entry { seq, detail: Changed { rows }, .. }) = serde_json::from_slice::<Entry<Changed>>(entry)
        else {
            return;
        };
        for (key, seal) in rows {
            match seal.and_then(|seal| hex::decode_to_array(seal).ok()) {
                Some(seal) => self.0.insert(key, (seal, seq)),
                None => self.0.remove(&key),
            };
        }
    }

    pub(super) fn compare(&mut self, store: &Store) -> Result<Result<(), Fault>> {
        let mut difference = None;
        if store.format()? >= 2 {
            store.each_seal(|key, seal| {
                match self.0.remove(&key) {
                    Some((logged, _)) if logged == seal => return ControlFlow::Continue(()),
                    Some((_, seq)) => difference = Some(format!("{key} is not as entry {seq} left it")),
                    None => difference = Some(format!("{key} is on it, but in no entry")),
                }
                ControlFlow::Break(())
            })?;
        }
        let missing = || {
            let (key, (_, seq)) = self.0.iter().min_by_key(|(_, (_, seq))| seq)?;
            Some(format!("{key}, from entry {seq}, is missing"))
        };
        let fault = |what| Fault::general(format!("the board is not what the log adds up to: {what}"));
        Ok(difference.or_else(missing).map(fault).map_or(Ok(()), Err))
    }
}
