//! Adds up the log's entries about the board, to compare with the board itself.
//!
//! Each such entry lists the rows that it changed in `rows`, with each row's new seal.

use std::collections::{BTreeMap, HashMap};
use std::num::Wrapping;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::Deserialize;

use super::{Entry, Fault};
use crate::base::error::Result;
use crate::base::ids::TaskId;
use crate::store::{Seal, Store, seal_of};

static NAMES_A_TASK: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""task":""#));

#[derive(Default)]
pub(super) struct BoardReplay {
    rows: HashMap<String, (Seal, u64)>,
    /// The sum of a hash of each place on a timeline, which takes no memory for each.
    timelines: Wrapping<u128>,
    /// Timelines hold only what is in the store.
    archived: u64,
}

fn place(task: u64, seq: u64) -> u128 {
    u128::from_be_bytes(seal_of([task.to_be_bytes(), seq.to_be_bytes()].as_flattened()))
}

#[derive(Deserialize)]
struct BoardChange {
    #[serde(default)]
    rows: BTreeMap<String, Option<String>>,
    task: Option<TaskId>,
}

impl BoardReplay {
    /// Only the board's own entries change its rows. Any entry can be on a timeline.
    pub(super) fn push(&mut self, entry: &[u8], is_the_boards: bool) {
        if !is_the_boards && NAMES_A_TASK.find(entry).is_none() {
            return;
        }
        let Ok(Entry { seq, action, detail: BoardChange { rows, task }, .. }) =
            serde_json::from_slice::<Entry<BoardChange>>(entry)
        else {
            return;
        };
        if let Some(task) = task.filter(|_| action != super::TASK_HEARTBEAT) {
            self.timelines += place(task.0, seq);
        }
        for (key, seal) in rows.into_iter().filter(|_| is_the_boards) {
            match seal.and_then(|seal| hex::decode_to_array(seal).ok()) {
                Some(seal) => self.rows.insert(key, (seal, seq)),
                None => self.rows.remove(&key),
            };
        }
    }

    pub(super) fn start_timelines_after(&mut self, archived: u64) {
        (self.timelines, self.archived) = (Wrapping(0), archived);
    }

    pub(super) fn compare(&mut self, store: &Store) -> Result<Result<(), Fault>> {
        let mut difference = None;
        if store.format()? >= 2 {
            store.each_seal(|key, seal| {
                match self.rows.remove(&key) {
                    Some((logged, _)) if logged == seal => return ControlFlow::Continue(()),
                    Some((_, seq)) => difference = Some(format!("{key} is not as entry {seq} left it")),
                    None => difference = Some(format!("{key} is on it, but in no entry")),
                }
                ControlFlow::Break(())
            })?;
            store.each_on_a_timeline(self.archived, |task, seq| self.timelines -= place(task, seq))?;
        }
        let missing = || {
            let (key, (_, seq)) = self.rows.iter().min_by_key(|(_, (_, seq))| seq)?;
            Some(format!("{key}, from entry {seq}, is missing"))
        };
        let fault = |what| Fault::general(format!("the board is not what the log adds up to: {what}"));
        let timelines =
            || (self.timelines.0 != 0).then(|| "a task's timeline has lost or gained an entry".into());
        Ok(difference.or_else(missing).or_else(timelines).map(fault).map_or(Ok(()), Err))
    }
}
