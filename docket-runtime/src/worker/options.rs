//! What an app says about the worker that it wants.

use std::path::PathBuf;
use std::time::Duration;

use crate::api::Client;
use crate::base::home::Home;
use crate::board::Preset;
use crate::board::usage::Dialect;

/// How a [`Worker`](super::Worker) works. What is left unset comes from the family in `config.toml`.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The checkpoint's home. A preset's settings are kept there, out of the agent's reach.
    pub home: Home,
    /// The name of the agent's model and harness.
    pub family: String,
    /// The path of the `docket` program that a preset's hooks and MCP server run. It is not looked up in `PATH`.
    pub docket_program: PathBuf,
    /// The server that has the board. Without one, the board is in the checkpoint's store.
    pub server: Option<Server>,
    /// The roles to work in. The first that has a task wins.
    pub roles: Vec<String>,
    /// The worker's name, by default `FAMILY/ROLES@HOST`. It never reviews work that was done under this name.
    pub name: Option<String>,
    /// A known agent program. Setting this or `command` replaces both of the family's.
    pub preset: Option<Preset>,
    /// Any other program, which runs wholly inside the sandbox. With a preset, the start of its command line.
    pub command: Vec<String>,
    /// The model that the preset is told to use.
    pub model: Option<String>,
    /// How `command` reports its usage.
    pub dialect: Option<Dialect>,
    /// Gives `command` the network.
    pub network: bool,
    /// How many tasks it works on at a time, from 1 to 256.
    pub jobs: u32,
    /// Ends the work once there has been nothing to claim for this long.
    pub until_empty_for: Option<Duration>,
    /// How long a lease lasts without a heartbeat, such as `5m`.
    pub lease: Option<String>,
    /// The git repository, by default the current folder. A folder that is in none is worked in as it is.
    pub workspace: PathBuf,
    /// Where the worktrees go, by default beside the repository.
    pub worktrees: Option<PathBuf>,
}

/// A `docket serve`. Build the worker's checkpoint with [`RuntimeBuilder::server`](crate::RuntimeBuilder::server) and the same client.
#[derive(Clone)]
pub struct Server {
    /// Its URL, which keeps this board's worktrees apart from another's.
    pub address: String,
    /// A client with an agent's token.
    pub client: Client,
}

impl Options {
    /// One job in the current folder, with the family's roles and agent, until it is told to stop.
    pub fn new(home: Home, family: impl Into<String>, docket_program: impl Into<PathBuf>) -> Self {
        Self {
            home,
            family: family.into(),
            docket_program: docket_program.into(),
            server: None,
            roles: Vec::new(),
            name: None,
            preset: None,
            command: Vec::new(),
            model: None,
            dialect: None,
            network: false,
            jobs: 1,
            until_empty_for: None,
            lease: None,
            workspace: ".".into(),
            worktrees: None,
        }
    }
}
