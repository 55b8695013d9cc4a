//! What a built-in tool is told about the call that it runs.

#![cfg_attr(not(feature = "fetch"), allow(dead_code, reason = "only the built-in tools read this"))]

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;

use super::ToolSpec;
use crate::base::home::Home;
use crate::base::settings::{Limits, SandboxSettings};
use crate::exec::ceiling::Ceiling;
use crate::exec::effects::ResolvedEffects;
use crate::rules::policy::{Match, PolicySet};
use crate::rules::redact::Redactor;
use crate::rules::shell::SandboxAccess;

pub(crate) struct Context {
    pub(crate) role: String,
    pub(crate) home: Option<Home>,
    /// The [`sandbox_name`] of the call's run, whose commands share one sandbox.
    pub(crate) run: Option<String>,
    /// The rules of the coding agent that made the call. They shape the sandbox as the policies do.
    pub(crate) host_rules: Option<Arc<PolicySet>>,
    /// Whether that agent runs the command, and so limits its time.
    pub(crate) is_hosted: bool,
    /// Whether that agent's shell must follow the command into the folder that it ends in.
    pub(crate) keeps_folder: bool,
    /// The policies that judged the call. Their `path` rules say which files stay hidden.
    pub(crate) policies: Arc<PolicySet>,
    /// The very commands and paths that were judged.
    pub(crate) resolved: ResolvedEffects,
    /// What the decision granted beyond the sandbox.
    pub(crate) access: SandboxAccess,
    /// The limits of the coding agent's own sandbox, if docket's takes its place.
    pub(crate) ceiling: Option<Arc<Ceiling>>,
    /// Whether the decision also granted addresses on a private network.
    pub(crate) private_network: bool,
    /// docket's own files, which no access opens.
    pub(crate) guarded: Vec<String>,
    /// The files that no snapshot keeps because of their size, and that the call was not approved for.
    pub(crate) too_large: Vec<std::path::PathBuf>,
    /// Whether commands in a linked git worktree must move no branch.
    pub(crate) spares_branches: bool,
    pub(crate) limits: Limits,
    pub(crate) sandbox: SandboxSettings,
    pub(crate) redactor: Redactor,
    pub(crate) early_masks: EarlyMasks,
    pub(crate) reached: ReachedHosts,
    /// Gates a call that this one leads to, such as the next address of a redirect. The error is the refusal.
    pub(crate) gate: Arc<Gate>,
}

/// What a run's sandbox is known by, given the run's name and owner as the log has them.
pub(crate) fn sandbox_name(run: &str, owner: Option<&str>) -> String {
    owner.map_or_else(|| run.to_owned(), |owner| format!("{run}\0{owner}"))
}

/// The `redact` rules that [`Context::masked`] has applied, by id. They find nothing more in the result, and the
/// log must still name them.
pub(crate) type EarlyMasks = Arc<Mutex<BTreeMap<String, Match>>>;

/// The hosts that the call has reached, for its outcome's entry.
pub(crate) type ReachedHosts = Arc<Mutex<BTreeSet<String>>>;

type Gate = dyn Fn(ToolSpec, Value) -> BoxFuture<'static, Result<FurtherCall, String>> + Send + Sync;
type Report = dyn FnOnce(Result<Value, String>) -> BoxFuture<'static, Result<(), String>> + Send;

/// A further call that has been allowed. The tool makes it, and then reports how it went.
pub(crate) struct FurtherCall {
    pub(crate) private_network: bool,
    pub(crate) report: Box<Report>,
}

impl Context {
    /// Whether the command may do more than the run's others, so that nothing they have prepared may reach it.
    pub(crate) fn has_extra_access(&self) -> bool {
        self.access.is_beyond_ports() || self.ceiling.as_ref().is_some_and(|ceiling| ceiling.is_escalated)
    }

    /// Masks a piece of output as the checkpoint will mask the whole result. A tool that cuts its
    /// output, or passes it on as it comes, must do this first, or a cut could split a secret.
    pub(crate) fn masked(&self, tool: &str, text: &str) -> String {
        let (masked, matches) = self.policies.masked_output(&self.role, tool, text, &self.redactor);
        self.early_masks.lock().extend(matches.into_iter().map(|found| (found.rule.id.clone(), found)));
        masked
    }
}
