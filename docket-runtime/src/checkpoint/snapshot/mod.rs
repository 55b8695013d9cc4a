//! The snapshot around a call that may write: taken before the decision is committed, and compared once the tool has run.
//!
//! It is taken on the machine that has the files, whoever decides. What it cannot keep makes the call need a person.

#[cfg_attr(not(feature = "builtin"), path = "without_snapshots.rs")]
mod recorder;
#[cfg(feature = "builtin")]
mod writes;

#[cfg(feature = "builtin")]
mod handover;
#[cfg(feature = "builtin")]
mod progress;

use super::admit::{AdmittedCall, Runner};
use super::commit::Committed;
use super::decide::Decision;
use super::{Caller, Checkpoint, Refusal, WorkspaceChanges};
use crate::base::ids::CallId;
use crate::base::settings::SandboxSettings;
use crate::exec::effects::ResolvedEffects;
use crate::exec::tool::ToolSpec;
use crate::rules::policy::Action;
pub(crate) use recorder::{Recorder, Snapshot};

/// A call that is about to be decided, as its snapshot needs to know it.
#[cfg_attr(not(feature = "builtin"), expect(dead_code, reason = "no snapshot is taken"))]
pub(crate) struct Subject<'a> {
    pub(crate) caller: &'a Caller,
    pub(crate) spec: &'a ToolSpec,
    pub(crate) resolved: Option<&'a ResolvedEffects>,
    /// Its id so far. A server, or a permit, gives it another.
    pub(crate) call: &'a CallId,
    pub(crate) run_name: Option<&'a str>,
    /// The sandbox that it will run in, if any.
    pub(crate) sandbox: Option<&'a SandboxSettings>,
    /// It runs later, and gets its snapshot then. For now, docket only finds out whether it needs a person.
    pub(crate) is_reserved: bool,
    /// Whether this process runs the tool.
    pub(crate) runs_here: bool,
    /// Whether a server decides on it.
    pub(crate) is_remote: bool,
}

/// What a snapshot has found that no undo could take back.
#[derive(Default)]
pub(crate) struct Risks {
    /// Why the call must not run unasked.
    pub(crate) needs_a_person: Option<String>,
    /// What a person must know, if the call is held at all.
    pub(crate) note_for_approver: Option<String>,
    /// Why it has no snapshot at all.
    pub(crate) no_snapshot: Option<String>,
}

impl Checkpoint {
    /// Step 2, and the snapshot. If that cannot keep all that the call may destroy, the call is decided again, with that known.
    pub(super) async fn decide_and_snapshot(
        &self,
        call: &AdmittedCall<'_>,
    ) -> Result<Option<(Decision, Snapshot)>, Refusal> {
        let Some(decision) = self.decide(call, &Risks::default()).await? else { return Ok(None) };
        let is_remote = self.core.server.is_some();
        let is_blocked = || match is_remote {
            true => decision.findings.objection.as_ref().is_some_and(|own| own.action == Action::Block),
            false => decision.pending.judgement.verdict().action == Action::Block,
        };
        if decision.findings.resolved.is_none() && !call.caller.options.may_write_anywhere || is_blocked() {
            return Ok(Some((decision, Snapshot::default())));
        }
        let subject = Subject {
            caller: call.caller,
            spec: call.spec,
            resolved: decision.findings.resolved.as_ref(),
            call: &call.label.call,
            run_name: call.label.run_name.as_deref().map(String::as_str),
            sandbox: Some(&self.core.config.sandbox)
                .filter(|sandbox| sandbox.enabled && call.spec.is_builtin && call.runner != Runner::Caller),
            is_reserved: call.runner == Runner::PermitHolder,
            runs_here: call.runner == Runner::Docket,
            is_remote,
        };
        let snapshot = self.core.recorder.take(subject).await;
        let Risks { needs_a_person, note_for_approver, no_snapshot } = &snapshot.risks;
        let may_hold = is_remote || decision.pending.judgement.may_hold();
        let decision = match needs_a_person.is_some()
            || no_snapshot.is_some()
            || (may_hold && note_for_approver.is_some())
        {
            true => self.decide(call, &snapshot.risks).await?,
            false => Some(decision),
        };
        Ok(decision.map(|decision| (decision, snapshot)))
    }

    /// What a gated call changed, masked: by this machine's snapshot, or else as its caller has `reported`.
    pub(super) async fn changes_of(
        &self,
        caller: Option<&Caller>,
        call: &str,
        reported: Option<WorkspaceChanges>,
    ) -> Option<WorkspaceChanges> {
        let changes = self.core.recorder.finish(caller, call).await.or(reported)?;
        Some(changes.masked(&self.core.redactor))
    }
}

impl Snapshot {
    /// A call that waits gets a new snapshot afterwards, so that the user's edits meanwhile are not taken for its own.
    pub(super) async fn kept_if_allowed(self, committed: &Result<Committed, Refusal>) -> Self {
        if let Ok(Committed::Allowed(recorded)) = committed {
            return self.allowed(recorded.clearance()).await;
        }
        self.cancel().await;
        Self::default()
    }
}
