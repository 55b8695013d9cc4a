//! The calls that a log records, each once, with what a person said to it.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::audit::{self, AuditLog, CALL_ALLOWED, CALL_DELEGATED, CALL_FINISHED, CALL_REFUSED, Entry};
use crate::base::error::{Error, Result};
use crate::checkpoint::{AppContext, Caller, RefusalKind, Rehearsal};
use crate::exec::effects::ResolvedEffects;
use crate::exec::tool::{Ending, LoggedSpec, Status, ToolSpec};
use crate::rules::policy::{Action, Defaults, Judgement, RunPast, Shadow};

/// The recorded calls of a log, or of an export of one.
pub struct History {
    source: Source,
    pub(super) since: Option<Timestamp>,
}

enum Source {
    Log(AuditLog),
    Export(PathBuf),
}

/// What a person said to a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Said {
    /// Yes.
    Granted,
    /// No, or yes only to other arguments.
    Denied,
    /// A request was made, and nobody answered it.
    Nothing,
    /// The host's own prompt asked, and the call is not known to have run.
    Unknown,
}

pub(super) struct Recorded {
    pub(super) seq: u64,
    pub(super) ts: Timestamp,
    pub(super) decision: Decision,
    /// `None` if nobody was asked.
    pub(super) said: Option<Said>,
}

/// The detail of an outcome's entry.
#[derive(Deserialize)]
pub(super) struct Finished {
    /// For a parked call, the id under which it was first judged.
    pub(super) call: String,
    status: Status,
    exit_code: Option<i64>,
    #[serde(default)]
    unknown: bool,
    #[serde(default)]
    pub(super) result: Value,
    #[serde(default)]
    pub(super) result_is_secret: bool,
}

#[expect(clippy::large_enum_variant, reason = "it is made once for each entry, and matched at once")]
pub(super) enum Event {
    Call(Recorded),
    Finished(Finished),
}

/// The detail of a decision's entry.
#[derive(Deserialize)]
pub(super) struct Decision {
    pub(super) call: String,
    pub(super) tool: String,
    pub(super) agent: String,
    pub(super) role: String,
    workspace: String,
    folder: Option<String>,
    pub(super) session: Option<String>,
    /// Absent from entries of format 1.
    pub(super) spec: Option<LoggedSpec>,
    #[serde(default)]
    pub(super) arguments: Value,
    pub(super) context: Option<Value>,
    pub(super) shadow: Option<Shadow>,
    pub(super) verdict: Action,
    pub(super) rules: Vec<String>,
    approval: Option<String>,
    kind: Option<RefusalKind>,
}

#[derive(Deserialize)]
struct Mention {
    #[serde(default)]
    call: String,
    #[serde(default)]
    approval: Option<String>,
    #[serde(default)]
    status: String,
}

impl History {
    /// All of a log, with its archives.
    pub fn of_log(log: AuditLog) -> Self {
        Self { source: Source::Log(log), since: None }
    }

    /// A file from `docket audit export`.
    pub fn of_export(file: impl Into<PathBuf>) -> Self {
        Self { source: Source::Export(file.into()), since: None }
    }

    /// Leaves out the calls before this time. A suggestion still heeds every denial.
    #[must_use]
    pub fn since(self, time: Timestamp) -> Self {
        Self { since: Some(time), ..self }
    }

    pub(super) fn each_call(&self, since: Option<Timestamp>, mut visit: impl FnMut(Recorded)) -> Result<()> {
        self.each_event(since, false, |event| {
            if let Event::Call(call) = event {
                visit(call);
            }
        })
    }

    /// Oldest first. The log is read twice, since a parked call's answer comes after its entry.
    pub(super) fn each_event(
        &self,
        since: Option<Timestamp>,
        with_outcomes: bool,
        mut visit: impl FnMut(Event),
    ) -> Result<()> {
        if let Source::Log(log) = &self.source {
            log.require_whole()?;
        }
        let mut answers = self.answers(since)?;
        let (mut first_call_of, mut returned_as) = (HashMap::new(), HashMap::new());
        let outcomes = with_outcomes.then_some(CALL_FINISHED);
        let actions: Vec<_> =
            [CALL_ALLOWED, CALL_REFUSED, CALL_DELEGATED].into_iter().chain(outcomes).collect();
        self.try_each(since, &actions, |Entry::<Box<RawValue>> { seq, ts, action, detail, .. }| {
            if action == CALL_FINISHED {
                let finished: Finished = serde_json::from_str(detail.get())?;
                let call = returned_as.remove(&finished.call).unwrap_or(finished.call);
                visit(Event::Finished(Finished { call, ..finished }));
                return Ok(());
            }
            let decision: Decision = serde_json::from_str(detail.get())?;
            if let Some(token) = &decision.approval {
                if let Some(first) = first_call_of.get(token) {
                    returned_as.insert(decision.call, String::clone(first));
                    return Ok(());
                }
                first_call_of.insert(token.clone(), decision.call.clone());
            }
            if decision.was_judged() {
                let answer = answers.remove(decision.approval.as_ref().unwrap_or(&decision.call));
                let said = answer.or(decision.approval.as_ref().map(|_| Said::Nothing));
                visit(Event::Call(Recorded { seq, ts, decision, said }));
            }
            Ok(())
        })
    }

    /// By the request's token, or by the call's id if a host asked.
    fn answers(&self, since: Option<Timestamp>) -> Result<HashMap<String, Said>> {
        const GRANTED: &str = "approval.granted";
        let mut answers = HashMap::new();
        let actions = [GRANTED, "approval.denied", "approval.changed", CALL_DELEGATED, CALL_FINISHED];
        self.each(since, &actions, |Entry::<Mention> { action, detail, .. }| {
            match (action.as_str(), detail.approval) {
                (CALL_DELEGATED, _) => drop(answers.insert(detail.call, Said::Unknown)),
                (CALL_FINISHED, _) if detail.status == "cancelled" => {}
                (CALL_FINISHED, _) => {
                    if let Some(said) = answers.get_mut(&detail.call) {
                        *said = Said::Granted;
                    }
                }
                (GRANTED, token) => answers.extend(token.zip(Some(Said::Granted))),
                (_, token) => answers.extend(token.zip(Some(Said::Denied))),
            }
        })?;
        Ok(answers)
    }

    pub(super) fn each<D: serde::de::DeserializeOwned>(
        &self,
        since: Option<Timestamp>,
        actions: &[&str],
        mut visit: impl FnMut(Entry<D>),
    ) -> Result<()> {
        self.try_each(since, actions, |entry| {
            visit(entry);
            Ok(())
        })
    }

    /// An error from `visit` says that the entry is not well-formed.
    fn try_each<D: serde::de::DeserializeOwned>(
        &self,
        since: Option<Timestamp>,
        actions: &[&str],
        mut visit: impl FnMut(Entry<D>) -> serde_json::Result<()>,
    ) -> Result<()> {
        let mut fault = None;
        let mut read = |bytes: &[u8]| {
            let is_wanted = |found: &[u8]| actions.iter().any(|action| action.as_bytes() == found);
            if audit::action_of(bytes).is_some_and(|action| !is_wanted(action)) {
                return ControlFlow::Continue(());
            }
            let visited = serde_json::from_slice::<Entry<D>>(bytes).and_then(|entry| {
                if is_wanted(entry.action.as_bytes()) && Some(entry.ts) >= since {
                    visit(entry)
                } else {
                    Ok(())
                }
            });
            fault =
                visited.err().map(|_| String::from_utf8_lossy(&bytes[..bytes.len().min(40)]).into_owned());
            if fault.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        match &self.source {
            Source::Log(log) => log.each_since(since, &mut read)?,
            Source::Export(path) => audit::each_exported(path, &mut read)?,
        }
        fault.map_or(Ok(()), |start| {
            Err(Error::Tampered(format!(
                "the entry that starts {} is not well-formed",
                crate::rules::render::visible(&start)
            )))
        })
    }
}

impl Finished {
    pub(super) fn ending(&self) -> Ending {
        match self.status {
            Status::Ok => Ending::Succeeded,
            Status::Error if !self.unknown && self.exit_code.is_none() => Ending::Failed,
            _ => Ending::Unknown,
        }
    }
}

impl Recorded {
    /// Judges the call again as of its own time. The error refuses it.
    pub(super) fn judge(
        &self,
        rehearsal: &Rehearsal,
        spec: &ToolSpec,
        past: Option<&RunPast>,
    ) -> Result<(Judgement, Option<ResolvedEffects>), String> {
        let caller = self.decision.caller();
        rehearsal.judgement(&caller, spec, &self.decision.arguments, caller.facts(self.ts, past))
    }
}

impl Decision {
    /// An invalid call, or one under a lost lease, never came before the rules.
    fn was_judged(&self) -> bool {
        use RefusalKind::*;
        self.approval.is_some()
            || !matches!(self.kind, Some(InvalidCall | LeaseLost | PolicyInvalid | GateFailed))
    }

    pub(super) fn caller(&self) -> Caller {
        let mut caller = Caller::new(&self.agent).role(&self.role);
        caller.context = AppContext::as_logged(self.context.as_ref());
        (caller.workspace, caller.options.folder) =
            (self.workspace.as_str().into(), self.folder.as_ref().map(Into::into));
        caller
    }

    /// The descriptions that the tool may have had. An entry of format 1 does not say whether its tool
    /// writes, unless a default decided the call.
    pub(super) fn specs(&self, defaults: Defaults) -> Vec<ToolSpec> {
        if let Some(logged_spec) = &self.spec {
            return vec![logged_spec.clone().into_spec(&self.tool)];
        }
        let kinds = [(true, defaults.read), (false, defaults.write)];
        let fits = |default: Action| self.rules.is_empty() && default == self.verdict;
        let is_told = kinds.iter().any(|(_, default)| fits(*default));
        let possible = kinds.into_iter().filter(|(_, default)| !is_told || fits(*default));
        possible.map(|(read_only, _)| ToolSpec::named(&self.tool, read_only)).collect()
    }

    pub(super) fn rendered(&self) -> String {
        crate::rules::render::render_call(&self.tool, &self.arguments)
    }
}
