//! How a command ends.

use std::fmt::Display;

use docket_runtime::policy::Problems;
use docket_runtime::{Error, Refusal, RefusalKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done,
    /// Refused, tampered, not found, a conflict or an invalid policy.
    No,
    /// Wrong usage, or docket could not work.
    Trouble,
    /// The status of a command that docket ran, or declined to run.
    Of(u8),
}

impl Exit {
    pub fn done_if(yes: bool) -> Self {
        if yes { Self::Done } else { Self::No }
    }

    pub fn of_refusal(refusal: &Refusal) -> Self {
        if refusal.kind == RefusalKind::GateFailed { Self::Trouble } else { Self::No }
    }
}

impl Exit {
    pub fn status(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::No => 1,
            Self::Trouble => 2,
            Self::Of(status) => status,
        }
    }
}

/// A command that ends with a message in place of its result.
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Failure {
    pub fn no(message: impl Display) -> Self {
        Self { exit: Exit::No, message: message.to_string() }
    }

    pub fn trouble(message: impl Display) -> Self {
        Self { exit: Exit::Trouble, message: message.to_string() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Policy(_) | Error::Tampered(_) => Self::no(error),
            _ => Self::trouble(error),
        }
    }
}

impl From<docket_runtime::api::Failed> for Failure {
    fn from(failed: docket_runtime::api::Failed) -> Self {
        if matches!(failed, docket_runtime::api::Failed::Trouble(_)) {
            Self::trouble(failed)
        } else {
            Self::no(failed)
        }
    }
}

impl From<Problems> for Failure {
    fn from(problems: Problems) -> Self {
        Self::no(problems)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::trouble(error)
    }
}
