//! Why a call did not run, in words for the model.

use std::fmt;

use serde::Serialize;

use crate::base::error::Error;
use crate::base::ids::{CallId, RequestToken};
use crate::rules::redact::Redacted;

/// The checkpoint's no. It reads `REFUSED [kind]: reason`.
#[derive(Debug, Clone, Serialize, serde::Deserialize, schemars::JsonSchema, thiserror::Error)]
#[error("REFUSED [{kind}]: {reason}")]
#[non_exhaustive]
pub struct Refusal {
    /// A stable name for the cause.
    pub kind: RefusalKind,
    /// The cause, and what can be done about it.
    #[schemars(with = "String")]
    pub reason: Redacted,
    /// The call's id in the log; empty if the store failed first.
    pub call: CallId,
    /// The rules that applied.
    pub rules: Vec<String>,
    /// The request for approval, if there was one.
    pub token: Option<RequestToken>,
    /// The request itself, if it has just been parked, or its approver said yes to the call with other arguments.
    #[serde(skip)]
    pub(crate) request: Option<Box<crate::approval::Request>>,
}

/// The kinds of refusal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RefusalKind {
    /// The tool is unknown, or the arguments do not fit it.
    InvalidCall,
    /// A rule blocks it.
    GateDenied,
    /// A person said no.
    ApprovalDenied,
    /// Nobody answered in time.
    ApprovalTimeout,
    /// A request is open; present the same call again later.
    ApprovalParked,
    /// It needs a person, and none can be asked.
    ApprovalUnavailable,
    /// The caller gave up, or the request was withdrawn.
    RunCancelled,
    /// The lease that it was made under has ended.
    LeaseLost,
    /// A policy file is broken.
    PolicyInvalid,
    /// The log is not what this host signed.
    LogTampered,
    /// docket could not work, as when the disk is full.
    GateFailed,
}

impl fmt::Display for RefusalKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Refusal {
    pub(crate) fn new(kind: RefusalKind, reason: Redacted) -> Self {
        Self {
            kind,
            reason: reason.excerpt(4000),
            call: CallId::default(),
            rules: Vec::new(),
            token: None,
            request: None,
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Policy(_) => RefusalKind::PolicyInvalid,
            Error::Tampered(_) => RefusalKind::LogTampered,
            _ => RefusalKind::GateFailed,
        };
        Self::new(kind, crate::rules::redact::Redactor::default().text(&error.to_string()))
    }
}
