//! Hands a long line from the hook to `docket exec` in a file, since one argument holds at most 128 KiB.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::base::handoff::{remove_older, write_new};
use crate::base::home::Home;
use crate::base::ids::PermitToken;

const LONGEST_ARGUMENT: usize = 100_000;
/// What a quotation mark grows to, once docket and then the host have quoted the line.
const QUOTED_MARK_BYTES: usize = 20;
/// A line that its host never ran may hold a secret, so it is not kept for longer.
const KEPT_FOR: Duration = Duration::from_secs(3600);

pub(super) fn is_long(line: &str) -> bool {
    line.len() + line.matches('\'').count() * QUOTED_MARK_BYTES > LONGEST_ARGUMENT
}

pub(super) fn keep(home: &Home, permit: &PermitToken, line: &str) -> io::Result<()> {
    write_new(&file(home, permit), line)
}

/// The line that a hook left in the home for this permit, because it is too long for an argument. It can be taken once.
pub fn take_long_line(home: &Home, permit: &PermitToken) -> io::Result<String> {
    let file = file(home, permit);
    let line = std::fs::read_to_string(&file).map_err(|error| {
        io::Error::other(format!(
            "this command has run already, or has waited too long ({error}); send it again"
        ))
    })?;
    std::fs::remove_file(file).map(|()| line)
}

pub(super) fn remove_unused(home: &Home) {
    remove_older(&home.path().join("lines"), KEPT_FOR);
}

fn file(home: &Home, permit: &PermitToken) -> PathBuf {
    home.path().join("lines").join(hex::encode(Sha256::digest(permit.as_str())))
}
