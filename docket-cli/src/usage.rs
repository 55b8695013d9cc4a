//! `docket usage`.

use std::path::PathBuf;

use docket_runtime::usage::{Dialect, Usage};

use crate::failure::{Exit, Failure};
use crate::input;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the tokens that an agent's output reports, as JSON; what it does not report is null
    Parse {
        /// claude, opencode, cursor, grok, codex, gemini or docket
        #[arg(long)]
        dialect: Dialect,
        /// - is standard input
        file: PathBuf,
    },
}

impl Command {
    pub fn run(self, output: &mut Output) -> Result<Exit, Failure> {
        let Self::Parse { dialect, file } = self;
        let usage = Usage::parse(dialect, input::open(&file)?).map_err(input::unreadable(&file))?;
        output.json = true;
        output.data(&usage);
        Ok(Exit::Done)
    }
}
