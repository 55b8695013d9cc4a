//! Stands in for `recorder.rs` in a build without the feature `builtin`, which takes no snapshots.

use std::path::PathBuf;

use super::{Risks, Subject};
use crate::base::home::Home;
use crate::base::settings::Config;
use crate::checkpoint::{Caller, Clearance, WorkspaceChanges};

#[derive(Clone, Default)]
pub(crate) struct Recorder {}

#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) risks: Risks,
}

impl Recorder {
    pub(crate) fn new(_: Option<&Home>, _: &Config) -> Self {
        Self {}
    }

    pub(crate) async fn take(&self, _: Subject<'_>) -> Snapshot {
        Snapshot::default()
    }

    pub(crate) async fn finish(&self, _: Option<&Caller>, _: &str) -> Option<WorkspaceChanges> {
        None
    }
}

impl Snapshot {
    pub(crate) fn read_only(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    pub(crate) async fn cancel(self) {}

    pub(crate) async fn allowed(self, _: &Clearance) -> Self {
        self
    }

    pub(crate) async fn hand_over(self) {}

    pub(crate) async fn finish(self) -> Option<WorkspaceChanges> {
        None
    }
}
