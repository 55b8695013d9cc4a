//! What is known of one folder, and its compact form in the index.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::change::{ContentHash, Entry, WhyNotKept};

const STATES: [State; 3] = [State::Kept, State::Rebuildable, State::Unreadable];
const REASONS: [WhyNotKept; 5] = {
    use WhyNotKept::*;
    [Secret, TooLarge, Special, Unreadable, NotStored]
};

#[derive(Clone, Default, PartialEq)]
pub(super) struct Listing {
    pub(super) state: State,
    /// While the folder has this stamp, `items` has all its names.
    pub(super) stamp: Option<u64>,
    /// For a folder that a tool has marked: a digest of the files from which `state` was decided.
    pub(super) decided_from: Option<u64>,
    /// Sorted by name. If only some paths were ever looked at, the others are missing.
    pub(super) items: Vec<Item>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum State {
    #[default]
    Kept,
    Rebuildable,
    /// It could never be listed, so what is in it is unknown.
    Unreadable,
}

#[derive(Clone, PartialEq)]
pub(super) struct Item {
    pub(super) name: OsString,
    /// While the file has this stamp, `entry` is right and its content is stored. With `None`, it is read again.
    pub(super) stamp: Option<u64>,
    pub(super) entry: Entry,
}

impl Listing {
    pub(super) fn position(&self, name: &OsStr) -> Option<usize> {
        self.items.binary_search_by(|item| item.name.as_os_str().cmp(name)).ok()
    }

    pub(super) fn item(&self, name: &OsStr) -> Option<&Item> {
        self.position(name).map(|at| &self.items[at])
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let stamp = |stamp: Option<u64>| stamp.unwrap_or(0).to_le_bytes();
        let mut out = vec![self.state as u8];
        out.extend(stamp(self.stamp).into_iter().chain(stamp(self.decided_from)));
        for item in &self.items {
            put_bytes(&mut out, item.name.as_bytes());
            out.extend(stamp(item.stamp));
            match &item.entry {
                Entry::File { sha256, mode, bytes } => {
                    out.push(b'f');
                    out.extend(sha256.0.into_iter().chain(mode.to_le_bytes()).chain(bytes.to_le_bytes()));
                }
                Entry::Link { target } => {
                    out.push(b'l');
                    put_bytes(&mut out, target.as_os_str().as_bytes());
                }
                Entry::Folder { mode } => {
                    out.push(b'd');
                    out.extend(mode.to_le_bytes());
                }
                Entry::NotKept { why, bytes, version } => {
                    out.extend([b'n', *why as u8]);
                    out.extend(bytes.to_le_bytes().into_iter().chain(version.to_le_bytes()));
                }
            }
        }
        out
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut from = Reader(bytes);
        let state = *STATES.get(usize::from(from.byte()?))?;
        let (stamp, decided_from) = (from.stamp()?, from.stamp()?);
        let mut items = Vec::with_capacity(bytes.len() / 64);
        while !from.0.is_empty() {
            let (name, stamp) = (OsStr::from_bytes(from.bytes()?).to_owned(), from.stamp()?);
            let entry = match from.byte()? {
                b'f' => {
                    Entry::File { sha256: ContentHash(from.array()?), mode: from.u32()?, bytes: from.u64()? }
                }
                b'l' => Entry::Link { target: OsStr::from_bytes(from.bytes()?).into() },
                b'd' => Entry::Folder { mode: from.u32()? },
                b'n' => {
                    let why = *REASONS.get(usize::from(from.byte()?))?;
                    Entry::NotKept { why, bytes: from.u64()?, version: from.u64()? }
                }
                _ => return None,
            };
            items.push(Item { name, stamp, entry });
        }
        Some(Self { state, stamp, decided_from, items })
    }
}

/// Writes the length, then the bytes.
pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend((bytes.len() as u32).to_le_bytes());
    out.extend(bytes);
}

/// Takes values from the front of some bytes. Each method gives `None` if too few are left.
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub(super) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub(super) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub(super) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub(super) fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    fn stamp(&mut self) -> Option<Option<u64>> {
        self.u64().map(|stamp| (stamp != 0).then_some(stamp))
    }
}
