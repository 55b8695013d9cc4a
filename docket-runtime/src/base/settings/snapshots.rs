//! The `[snapshots]` table of `config.toml`.

use std::time::Duration;

use serde::Deserialize;

use crate::base::settings::duration;

/// The `[snapshots]` table: how much is kept so that calls can be undone.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SnapshotSettings {
    /// If false, none are taken, and nothing can be undone.
    pub enabled: bool,
    /// A larger file is not kept, unless it is one of git's own.
    pub file_bytes: u64,
    /// The most files and folders in one workspace.
    pub files: u64,
    /// The size of all snapshots together.
    pub total_bytes: u64,
    /// The free space that snapshots leave on the home's disk.
    pub free_bytes: u64,
    /// How long after its last call a run can be undone.
    #[serde(deserialize_with = "duration")]
    pub keep_for: Duration,
}

impl Default for SnapshotSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            file_bytes: 100 << 20,
            files: 250_000,
            total_bytes: 10 << 30,
            free_bytes: 1 << 30,
            keep_for: Duration::from_secs(14 * 24 * 3600),
        }
    }
}
