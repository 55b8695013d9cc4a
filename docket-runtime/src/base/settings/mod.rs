//! The settings in `config.toml`.

mod budget;
mod dialect;
mod digest;
mod model;
mod people;
mod snapshots;
mod swarm;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error as _};

use crate::base::actions::Action;
use crate::base::clock::parse_duration;
use crate::base::error::{Error, Result};
pub use budget::{Budget, format_dollars};
pub use dialect::Dialect;
pub use digest::{DigestChannel, DigestSettings};
pub use model::{ModelSettings, Thinking};
pub(crate) use people::is_same_person;
pub use people::{People, Person};
pub use snapshots::SnapshotSettings;
pub use swarm::{Families, Family, Preset, SwarmSettings};

/// Every setting, with the defaults that apply when `config.toml` is absent.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// What happens to a call that no `allow` rule covers.
    pub defaults: Defaults,
    /// How long requests and grants last.
    pub approval: ApprovalTimes,
    /// Bounds on size and time.
    pub limits: Limits,
    /// Bounds on the agent loop.
    pub turn: TurnLimits,
    /// What the agent loop asks of a model.
    pub model: crate::base::settings::ModelSettings,
    /// Where commands run.
    pub sandbox: SandboxSettings,
    /// How much is kept so that calls can be undone.
    pub snapshots: SnapshotSettings,
    /// The people who answer requests, with one name across channels.
    pub approvers: People,
    /// Bounds on the HTTP server.
    pub server: ServerSettings,
    /// Sending the signed head out of this machine's reach.
    pub witness: WitnessSettings,
    /// Groups of people that a policy's `approvers` can name.
    pub groups: BTreeMap<String, Vec<String>>,
    /// Leases, the ladder and signals.
    pub swarm: SwarmSettings,
    /// The kinds of worker.
    pub families: Families,
    /// Sending the swarm's digest each day. By default, none is sent.
    pub digest: Option<DigestSettings>,
}

/// What happens to a call that no `allow` rule covers: the `[defaults]` table of `config.toml`.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Defaults {
    /// For a tool that only reads.
    pub read: Action,
    /// For a tool that writes, or whose effect is unknown.
    pub write: Action,
}

impl Default for Defaults {
    fn default() -> Self {
        Self { read: Action::Allow, write: Action::RequireApproval }
    }
}

/// The `[approval]` table.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ApprovalTimes {
    /// How long a caller waits for an answer.
    #[serde(deserialize_with = "duration")]
    pub timeout: Duration,
    /// How long a parked request stays open.
    #[serde(deserialize_with = "duration")]
    pub parked_timeout: Duration,
    /// How long a grant may lie unused.
    #[serde(deserialize_with = "duration")]
    pub grant_lifetime: Duration,
}

impl Default for ApprovalTimes {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(120),
            parked_timeout: Duration::from_secs(12 * 3600),
            grant_lifetime: Duration::from_secs(3600),
        }
    }
}

/// The `[turn]` table: the guards around a model, and the limits of one turn.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TurnLimits {
    /// The size of a user's message.
    pub input_bytes: usize,
    /// The turns of one conversation.
    pub per_conversation: u32,
    /// The turns that one agent may start in a minute, across processes.
    pub per_minute: std::num::NonZeroU32,
    /// The tokens that one agent may use in a day, by UTC.
    pub daily_tokens: u64,
    /// Calls to the model.
    pub model_calls: u32,
    /// Calls to tools.
    pub tool_calls: usize,
    /// Its time, less its waits for a person.
    #[serde(deserialize_with = "duration")]
    pub time: Duration,
    /// Tokens in and out, less those read from a cache.
    pub tokens: u64,
    /// Refused calls in a row.
    pub refusals: u32,
    /// Rounds in a row that only repeat earlier calls and results.
    pub idle_rounds: u32,
    /// The size of a tool's result; the rest is cut.
    pub result_bytes: usize,
    /// The size of a reply.
    pub reply_bytes: usize,
}

impl Default for TurnLimits {
    fn default() -> Self {
        Self {
            input_bytes: 100_000,
            per_conversation: 100,
            per_minute: const { std::num::NonZeroU32::new(60).unwrap() },
            daily_tokens: 5_000_000,
            model_calls: 20,
            tool_calls: 40,
            // One reply of a model may take ten minutes, and so may one command.
            time: Duration::from_secs(3600),
            tokens: 100_000,
            refusals: 3,
            idle_rounds: 3,
            result_bytes: 32_000,
            reply_bytes: 32_000,
        }
    }
}

/// The `[witness]` table: how often each channel is sent a checkpoint. By default, never.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WitnessSettings {
    /// To every Telegram chat that gets requests.
    #[serde(deserialize_with = "interval")]
    pub telegram: Option<Duration>,
    /// To the webhook.
    #[serde(deserialize_with = "interval")]
    pub webhook: Option<Duration>,
}

fn interval<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let long_enough = Some(duration(from)?).filter(|interval| interval.as_secs() >= 1);
    long_enough
        .map(Some)
        .ok_or_else(|| D::Error::custom("the shortest interval is \"1s\"; for none, remove the line"))
}

/// The `[server]` table.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ServerSettings {
    /// For each token. Five seconds' worth may come at once.
    pub requests_per_second: std::num::NonZeroU32,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self { requests_per_second: const { std::num::NonZeroU32::new(100).unwrap() } }
    }
}

/// The `[sandbox]` table.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SandboxSettings {
    /// If false, commands run with all of the user's rights.
    pub enabled: bool,
    /// If false, only Landlock and seccomp are used.
    pub namespaces: bool,
    /// Further paths that every command may read.
    pub read: Vec<String>,
    /// Further paths that every command may write, such as a build cache.
    pub write: Vec<String>,
    /// Further paths to hide.
    pub hide: Vec<String>,
    /// Secret environment variables that every command keeps.
    pub env: Vec<String>,
    /// How long a run's background processes live on after its last command.
    #[serde(deserialize_with = "duration")]
    pub idle_time: Duration,
    /// The most processes and threads of one command.
    pub processes: u64,
    /// The most memory of one command. The default is three quarters of the machine's.
    pub memory_bytes: Option<u64>,
    /// A command is stopped if a disk that it writes to falls below this. The default is 512 MiB, or a
    /// twentieth of a small disk.
    pub free_bytes: Option<u64>,
}

impl SandboxSettings {
    /// What the kernel holds a whole run to, between two looks at each command's own count.
    #[cfg(all(feature = "builtin", target_os = "linux"))]
    pub(crate) fn most_processes(&self) -> u64 {
        self.processes.saturating_mul(2).min(4_000_000)
    }
}

impl Default for SandboxSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            namespaces: true,
            read: Vec::new(),
            write: Vec::new(),
            hide: Vec::new(),
            env: Vec::new(),
            idle_time: Duration::from_secs(3600),
            processes: 4096,
            memory_bytes: None,
            free_bytes: None,
        }
    }
}

/// The `[limits]` table.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// The largest arguments of one call, as JSON.
    pub argument_bytes: usize,
    /// The deepest nesting of arguments.
    #[serde(deserialize_with = "depth")]
    pub argument_depth: usize,
    /// How long a tool may run, unless it sets its own limit.
    #[serde(deserialize_with = "duration")]
    pub tool_timeout: Duration,
    /// How long a shell command may run.
    #[serde(deserialize_with = "duration")]
    pub command_timeout: Duration,
    /// How much of a built-in tool's output the model gets.
    pub output_bytes: usize,
    /// How long to wait for a store that another process has locked.
    #[serde(deserialize_with = "duration")]
    pub store_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            argument_bytes: 8 << 20,
            argument_depth: 64,
            tool_timeout: Duration::from_secs(300),
            command_timeout: Duration::from_secs(600),
            output_bytes: 30_000,
            store_timeout: Duration::from_secs(10),
        }
    }
}

impl Limits {
    /// The most keys and values in one call's arguments: one for every eight bytes, and never fewer than by default.
    pub(crate) fn most_values(&self) -> usize {
        self.argument_bytes.max(Self::default().argument_bytes) / 8
    }
}

impl Config {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let text = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Self::default()),
            text => text.map_err(Error::io("read", path))?,
        };
        toml::from_str(&text).map_err(|error| {
            // The error's own text quotes the line, which may hold a secret.
            let (line, column) = crate::base::json::position(&text, error.span().map_or(0, |at| at.start));
            Error::Setup(format!("{}:{line}:{column}: {}", path.display(), error.message()))
        })
    }
}

pub(crate) fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(from)
        .map_err(|_| D::Error::custom("write a duration in quotes, as in \"30s\""))?;
    parse_duration(&text).map_err(D::Error::custom)
}

fn depth<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
    match usize::deserialize(from)? {
        depth @ 1..=crate::base::json::DEEPEST => Ok(depth),
        _ => Err(D::Error::custom(format!("the depth must be from 1 to {}", crate::base::json::DEEPEST))),
    }
}
