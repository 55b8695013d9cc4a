//! `docket store`.

use docket_runtime::Home;
use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::output::{Output, count};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move this home's SQLite store to an empty PostgreSQL database, with its chain intact
    Move {
        /// postgres://USER:PASSWORD@HOST/DATABASE
        #[arg(env = "DOCKET_DATABASE_URL", hide_env_values = true)]
        url: String,
    },
}

impl Command {
    pub fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let Self::Move { url } = self;
        let entries = home.move_to_postgres(url.trim())?;
        output.result(&json!({"moved": entries}), || {
            format!("Moved {}, and the log verifies there. From now on, set DOCKET_DATABASE_URL for every process.", count(entries, "entry", "entries"))
        });
        Ok(Exit::Done)
    }
}
