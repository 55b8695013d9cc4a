//! The ids of calls, requests, leases, permits and tasks. Each has its own type, so that none can stand in for another.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::base::error::Result;
use crate::base::keys::random;

/// An id that is a piece of text, and reads as one.
macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            /// The id as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text)
            }
        }

        impl<T: AsRef<str> + ?Sized> From<&T> for $name {
            fn from(text: &T) -> Self {
                Self(text.as_ref().to_owned())
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl PartialEq<String> for $name {
            fn eq(&self, text: &String) -> bool {
                self.0 == *text
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, text: &&str) -> bool {
                self.0 == *text
            }
        }
    };
}

text_id! {
    /// A call's id in the log: `call-…`.
    #[derive(Debug)]
    CallId
}
text_id! {
    /// The name of a request for approval: `apr-…`. Knowing it gives no right to answer.
    #[derive(Debug)]
    RequestToken
}
text_id! {
    /// The secret that holds one task for one worker: `lease-…`.
    LeaseToken
}
text_id! {
    /// The secret with which a call that was allowed earlier runs, once.
    PermitToken
}

impl fmt::Debug for LeaseToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LeaseToken(…)")
    }
}

impl fmt::Debug for PermitToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PermitToken(…)")
    }
}

impl CallId {
    /// Ids sort by when they were made, which keeps inserts into an index cheap.
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Self::first_at(jiff::Timestamp::now()).0 + &hex::encode(random::<7>()?)))
    }

    /// What sorts before every id that was made at this time or later.
    pub(crate) fn first_at(time: jiff::Timestamp) -> Self {
        Self(format!("call-{:011x}", time.as_millisecond().max(0)))
    }
}

impl RequestToken {
    pub(crate) fn new() -> Result<Self> {
        crate::base::keys::random_name("apr").map(Self)
    }
}

/// Written `task-12`. A bare `12` is read too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, schemars::JsonSchema)]
#[schemars(with = "String")]
pub struct TaskId(pub(crate) u64);

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("task-{}", self.0))
    }
}

impl FromStr for TaskId {
    type Err = std::convert::Infallible;

    /// Text that is no id reads as one that no task has.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        Ok(Self(text.strip_prefix("task-").unwrap_or(&text).parse().unwrap_or(0)))
    }
}

impl Serialize for TaskId {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for TaskId {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}
