//! The facts that an app gives with a call, such as whose conversation it is. A model cannot set them.

use std::sync::{Arc, LazyLock};

use serde_json::{Map, Value};

use super::entry::ARGUMENT_BYTES;
use crate::base::settings::Limits;
use crate::exec::tool::Arguments;

/// The log keeps this much of a value whole, and replay needs all of it.
const MOST_BYTES: usize = ARGUMENT_BYTES / 2;

static EMPTY: LazyLock<Value> = LazyLock::new(|| Map::new().into());

#[derive(Clone, Default)]
pub(crate) enum AppContext {
    #[default]
    Absent,
    Given(Arc<Value>),
    /// Why it cannot be used. Every call with it is refused.
    Invalid(Arc<str>),
    /// There was one, but it held a secret, so it was not kept.
    Unknown,
}

impl AppContext {
    pub(super) fn read(written: Arguments) -> Self {
        match written.read_as(&Limits { argument_bytes: MOST_BYTES, ..Limits::default() }, "context's facts")
        {
            Ok(facts) if facts == *EMPTY => Self::Absent,
            Ok(facts) => Self::Given(Arc::new(facts)),
            Err(fault) => Self::Invalid(fault.replace(" (`argument_bytes`)", "").into()),
        }
    }

    /// From the masked form that the store has.
    pub(crate) fn as_logged(shown: Option<&Value>) -> Self {
        match shown {
            None => Self::Absent,
            Some(shown) if crate::rules::redact::is_hidden(shown) => Self::Unknown,
            Some(shown) => Self::Given(Arc::new(shown.clone())),
        }
    }

    pub(crate) fn given(&self) -> Option<&Arc<Value>> {
        if let Self::Given(facts) = self { Some(facts) } else { None }
    }

    pub(crate) fn fault(&self) -> Option<&str> {
        if let Self::Invalid(fault) = self { Some(fault) } else { None }
    }

    /// What rules see.
    pub(super) fn facts(&self) -> Option<&Value> {
        match self {
            Self::Absent => Some(&EMPTY),
            Self::Given(facts) => Some(facts),
            Self::Invalid(_) | Self::Unknown => None,
        }
    }
}

/// Leaves out the facts, so that logging a caller cannot leak a secret.
impl std::fmt::Debug for AppContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AppContext").finish_non_exhaustive()
    }
}
