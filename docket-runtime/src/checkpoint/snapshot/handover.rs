//! What the process that gates a call leaves for the one that reports its outcome, beyond the snapshot itself.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::handoff;
use crate::base::ids::CallId;
use crate::base::keys::hashed;
use crate::exec::snapshots::Snapshots;

/// A call that has not ended by then never will.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Serialize, Deserialize)]
pub(super) struct Handover {
    pub(super) call: CallId,
    pub(super) no_snapshot: Option<String>,
}

fn folder(snapshots: &Snapshots) -> PathBuf {
    snapshots.folder().join("gated")
}

impl Handover {
    /// `name` is the call's id, or the caller's reference, which only the server could turn into that id.
    pub(super) fn leave(&self, snapshots: &Snapshots, name: &str) -> std::io::Result<()> {
        use std::os::unix::fs::DirBuilderExt;
        let folder = folder(snapshots);
        std::fs::DirBuilder::new().mode(0o700).recursive(true).create(&folder)?;
        handoff::remove_older(&folder, KEPT_FOR);
        let file = folder.join(hashed(name));
        // A host that gives its calls no ids has the same reference for each repeat of a call.
        let _ = std::fs::remove_file(&file);
        handoff::write_new(&file, &serde_json::to_string(self)?)
    }

    pub(super) fn take(snapshots: &Snapshots, name: &str) -> Option<Self> {
        let file = folder(snapshots).join(hashed(name));
        let text = std::fs::read_to_string(&file).ok()?;
        let _ = std::fs::remove_file(file);
        serde_json::from_str(&text).ok()
    }
}
