//! The limits of a coding agent's own sandbox, for a command that runs in docket's sandbox instead.

#![cfg_attr(not(feature = "builtin"), allow(dead_code, reason = "only the sandbox reads most of this"))]

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::rules::shell::SandboxAccess;

/// The most that a command may get, whatever docket's rules or a person grant it. It never grants anything.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ceiling {
    /// Whether each path, with all beneath it, may be written. The nearest entry counts, and no entry means no.
    pub(crate) writable: BTreeMap<PathBuf, bool>,
    /// Whether the network, the machine's ports and its sockets may be reached.
    pub(crate) network: bool,
    /// Whether a person has let this command have more than the run's others.
    pub(crate) is_escalated: bool,
    /// The variables that the agent gives the command. Code in the agent's sandbox may have chosen them.
    pub(crate) environment: BTreeMap<String, String>,
    /// A sentence that tells the model how to go beyond these limits.
    pub(crate) way_to_ask: String,
}

impl Ceiling {
    /// Carries a ceiling, as JSON, to `docket exec`.
    pub(crate) const VARIABLE: &str = "DOCKET_CEILING";

    /// The ceiling that a hook has set for this process, if any.
    pub fn from_env() -> io::Result<Option<Self>> {
        let parse = |text: OsString| serde_json::from_slice(text.as_encoded_bytes());
        let ceiling = std::env::var_os(Self::VARIABLE).map(parse).transpose();
        ceiling.map_err(|error| io::Error::other(format!("{} cannot be read: {error}", Self::VARIABLE)))
    }

    /// The path must have its links resolved.
    pub(crate) fn allows_write(&self, path: &Path) -> bool {
        path.ancestors().find_map(|folder| self.writable.get(folder)) == Some(&true)
    }

    /// Takes the ways to the network out of `access`. For its paths, the sandbox asks [`Self::allows_write`].
    pub(crate) fn limit(&self, access: &mut SandboxAccess) {
        if !self.network {
            (access.network, access.sockets) = (false, false);
            (access.hosts, access.ports, access.listen) = Default::default();
        }
    }

    /// The variables for a command with this access, before the sandbox takes out the secret ones.
    pub(crate) fn variables(&self, access: &SandboxAccess) -> Vec<(OsString, OsString)> {
        if access.is_empty() {
            return self.environment.iter().map(|(name, value)| (name.into(), value.into())).collect();
        }
        // A chosen `PATH` would hand the access to another program, so only the names are taken from the agent.
        let is_given =
            |name: &OsString| name.to_str().is_some_and(|name| self.environment.contains_key(name));
        std::env::vars_os().filter(|(name, _)| is_given(name)).collect()
    }
}
