//! The value that running a tool takes.

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

use super::commit::Recorded;
use super::decide::Findings;
use super::entry::Label;
use super::memory::Unsettled;
use super::screen::ResultOrigin;
use super::snapshot::Snapshot;
use super::{Caller, Clearance, WorkspaceChanges};
use crate::audit::Abandon;
use crate::rules::policy::Match;

/// The right to run one call once. It owns the arguments and the sandbox access that were judged, so
/// nothing else can be run with it. It cannot be cloned, and making one takes a [`Recorded`] decision.
pub(super) struct Permit {
    recorded: Recorded,
    arguments: Value,
    findings: Findings,
    snapshot: Snapshot,
}

/// What is left of a spent permit: the duty to record an outcome. Dropping it records a cancellation.
pub(super) struct Receipt {
    pub(super) label: Arc<Label>,
    pub(super) clearance: Clearance,
    pub(super) arguments: Value,
    pub(super) findings: Findings,
    /// What the tool changed, masked, once it has run.
    pub(super) workspace_changes: Option<WorkspaceChanges>,
    pub(super) started: Instant,
    /// The `redact` rules that a built-in tool applied to its output as that came.
    pub(super) early_masks: Vec<Match>,
    pub(super) cancellation: Option<Abandon>,
    unsettled: Unsettled,
}

impl Permit {
    pub(super) fn new(recorded: Recorded, arguments: Value, findings: Findings, snapshot: Snapshot) -> Self {
        Self { recorded, arguments, findings, snapshot }
    }

    /// For docket to run the tool.
    pub(super) fn spend(mut self) -> (Receipt, Snapshot) {
        let unsettled = std::mem::take(&mut self.recorded.unsettled);
        let (clearance, label, cancellation) = self.recorded.into_parts();
        let receipt = Receipt {
            workspace_changes: None,
            label,
            clearance,
            arguments: self.arguments,
            findings: self.findings,
            started: Instant::now(),
            early_masks: Vec::new(),
            cancellation,
            unsettled,
        };
        (receipt, self.snapshot)
    }

    /// For the caller to run the tool. Its outcome is then the caller's to report.
    pub(super) async fn hand_over(self) -> Clearance {
        self.snapshot.hand_over().await;
        let (clearance, _, cancellation) = self.recorded.into_parts();
        if let Some(cancellation) = cancellation {
            cancellation.disarm();
        }
        clearance
    }
}

impl Receipt {
    pub(super) fn origin(&self, caller: &Caller) -> ResultOrigin<'_> {
        ResultOrigin {
            label: self.label.clone(),
            caller: caller.clone(),
            arguments: Some(&self.arguments),
            policies: Some(self.findings.policies.clone()),
            redactor: &self.findings.redactor,
            secrecy: self.findings.secrecy,
            early_masks: &self.early_masks,
            unsettled: Some(&self.unsettled),
            run: super::memory::RunValues::name(&self.findings.policies, caller),
        }
    }
}
