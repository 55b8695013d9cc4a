//! The `[swarm]` and `[families]` tables of `config.toml`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Budget, Dialect};
use crate::base::settings::duration;

/// The `[swarm]` table.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SwarmSettings {
    /// The workflow of a task that names none.
    pub workflow: String,
    /// How long a worker's lease lasts without a heartbeat.
    #[serde(deserialize_with = "duration")]
    pub lease: Duration,
    /// How long each tier has to claim a task before the next may.
    #[serde(deserialize_with = "duration")]
    pub next_tier_after: Duration,
    /// How long a call under `docket work` waits for a person before its task is parked.
    #[serde(deserialize_with = "duration")]
    pub park_after: Duration,
    /// How long `docket work` lets an agent, a setup or a check run.
    #[serde(deserialize_with = "duration")]
    pub time_limit: Duration,
    /// How many tokens a family may spend in a role without delivering before that is a signal.
    pub tokens_without_delivery: u64,
    /// The budget of a task that names none. Its children share it.
    pub task_budget: Option<Budget>,
    /// How many tasks the agents may add under one task.
    pub children: u32,
    /// How many levels of such tasks there may be.
    pub depth: u32,
    /// How long a task may be ready with no worker to take it before that is a signal.
    #[serde(deserialize_with = "duration")]
    pub stuck_after: Duration,
}

impl Default for SwarmSettings {
    fn default() -> Self {
        Self {
            workflow: "default".into(),
            lease: Duration::from_secs(300),
            next_tier_after: Duration::from_secs(600),
            park_after: Duration::from_secs(30),
            time_limit: Duration::from_secs(3600),
            tokens_without_delivery: 1_000_000,
            task_budget: None,
            children: 5,
            depth: 2,
            stuck_after: Duration::from_secs(60),
        }
    }
}

/// A model in a harness: a `[families.NAME]` table.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Family {
    /// Lower tiers try first.
    pub tier: u32,
    /// The roles that it may take. Without them, any.
    pub roles: Option<Vec<String>>,
    /// What it can do that a task may need.
    pub capabilities: Vec<String>,
    /// The agent program that `docket work` starts behind the gate.
    pub preset: Option<Preset>,
    /// The model that the preset is told to use.
    pub model: Option<String>,
    /// Another program, which runs wholly inside the sandbox. With a preset, the start of its command line.
    pub command: Vec<String>,
    /// How that other program reports its usage.
    pub dialect: Option<Dialect>,
    /// Whether that other program gets the network.
    pub network: bool,
    /// The secret variables that it keeps.
    pub env: Vec<String>,
    /// Millionths of a dollar for a million tokens, written as dollars. It estimates the cost of an attempt that has not reported one.
    #[serde(deserialize_with = "price")]
    pub price: Option<u64>,
}

/// In millionths of a dollar.
fn price<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    match f64::deserialize(from)? {
        dollars @ 0.0..=1e6 => Ok(Some((dollars * 1e6).round() as u64)),
        _ => Err(serde::de::Error::custom("a price is dollars for a million tokens, such as 4.5")),
    }
}

impl Family {
    pub(crate) fn may_take(&self, role: &str) -> bool {
        self.roles.as_ref().is_none_or(|roles| roles.iter().any(|own| own == role))
    }

    pub(crate) fn has_all(&self, needs: &[String]) -> bool {
        needs.iter().all(|need| self.capabilities.contains(need))
    }
}

/// An agent program that docket knows how to gate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "each is a program's name")]
pub enum Preset {
    ClaudeCode,
    Codex,
    Gemini,
    Opencode,
    /// `docket run`
    Docket,
}

/// The listed families. Names, roles and capabilities are in lower case.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, Family>")]
pub struct Families(pub(crate) BTreeMap<String, Family>);

impl TryFrom<BTreeMap<String, Family>> for Families {
    type Error = String;

    fn try_from(written: BTreeMap<String, Family>) -> Result<Self, String> {
        let mut families = BTreeMap::new();
        for (name, mut family) in written {
            family
                .roles
                .iter_mut()
                .flatten()
                .chain(&mut family.capabilities)
                .for_each(|name| *name = name.trim().to_lowercase());
            if families.insert(name.to_lowercase(), family).is_some() {
                return Err(format!("the family {name} is there twice; rename one"));
            }
        }
        Ok(Self(families))
    }
}

impl Families {
    /// A family that is not listed is in the lowest tier, and may take any role.
    pub fn get(&self, name: &str) -> Family {
        let lowest = || Family {
            tier: self.0.values().map(|family| family.tier).min().unwrap_or(0),
            ..Family::default()
        };
        self.0.get(&name.to_lowercase()).cloned().unwrap_or_else(lowest)
    }
}
