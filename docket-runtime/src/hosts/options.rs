//! What the user may choose about a hook. These are the options of `docket hook`.

use std::path::PathBuf;
use std::time::Duration;

use crate::base::home::Home;
use crate::rules::render::shell_word;

/// How a hook treats its host's calls.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct HookOptions {
    /// Where a person is asked.
    pub ask: AskWhere,
    /// Whether shell commands run in docket's sandbox.
    pub sandbox: SandboxUse,
    /// How long a request stays open, in place of the home's setting. It never outlasts the host's time limit.
    pub timeout: Option<Duration>,
    /// When the host gives up on its hook, if not at its usual time. [`install`](super::install) picks its own.
    pub host_timeout: Option<Duration>,
    /// The caller's name in the log, if not the host's.
    pub agent: Option<String>,
    /// The caller's role.
    pub role: String,
    /// The agent's workspace, if not the host's project folder.
    pub workspace: Option<PathBuf>,
    /// The address of a `docket serve` that decides in place of the home. Its token is in `DOCKET_TOKEN`.
    pub server: Option<String>,
    /// The `docket` binary that installed hooks and rewritten commands run. By default the shell looks it up.
    pub program: PathBuf,
}

/// Where a person is asked about a call that needs approval.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AskWhere {
    /// At the host's prompt if the host says that a person is there, and else on docket's channels.
    Auto,
    /// At the host's prompt, wherever the host would surely show it.
    Host,
    /// On docket's channels.
    Docket,
    /// Nowhere, so the call is refused.
    Nobody,
}

/// Whether shell commands run in docket's sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SandboxUse {
    /// Unless the host has a sandbox of its own.
    Auto,
    /// Wherever the host lets a hook rewrite the command.
    On,
    /// Never.
    Off,
}

impl AskWhere {
    /// Every choice.
    pub const ALL: [Self; 4] = [Self::Auto, Self::Host, Self::Docket, Self::Nobody];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        ["auto", "host", "docket", "nobody"][self as usize]
    }
}

impl SandboxUse {
    /// Every choice.
    pub const ALL: [Self; 3] = [Self::Auto, Self::On, Self::Off];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        ["auto", "on", "off"][self as usize]
    }
}

impl Default for HookOptions {
    fn default() -> Self {
        Self {
            ask: AskWhere::Auto,
            sandbox: SandboxUse::Auto,
            timeout: None,
            host_timeout: None,
            agent: None,
            role: "default".into(),
            workspace: None,
            server: None,
            program: "docket".into(),
        }
    }
}

impl HookOptions {
    /// A shell line that runs docket on this home, with these arguments.
    pub(super) fn docket_line<'w>(&self, home: &Home, words: impl IntoIterator<Item = &'w str>) -> String {
        let [home, program] =
            [home.path(), &self.program].map(|path| shell_word(&path.to_string_lossy()).to_string());
        let words: Vec<_> = words.into_iter().map(shell_word).collect();
        // `docket work` gives its agent a script that runs docket under the attempt's lease.
        let start = match std::env::var("DOCKET_SCRIPT") {
            Ok(script) => format!("sh {}", shell_word(&script)),
            Err(_) => format!("DOCKET_HOME={home} {program}"),
        };
        format!("{start} {}", words.join(" "))
    }
}
