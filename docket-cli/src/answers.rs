//! `docket answers`.

use docket_runtime::{Home, LastingAnswer};

use crate::failure::{Exit, Failure};
use crate::options::ServerOption;
use crate::output::{FAINT, Output, Paint, STRONG, plain};

/// List the answers that last for a run or a project, or revoke one
#[derive(clap::Args)]
pub struct Answers {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    server: ServerOption,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Take an answer back, from the next call on
    Revoke {
        /// Its id, such as ans-3f9c01b2aa
        id: String,
    },
}

impl Answers {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let backend = self.server.open(home)?;
        if let Some(Command::Revoke { id }) = self.command {
            let answer = backend.revoke_answer(&id).await?;
            output.result(&answer, || format!("Revoked {}", describe(&answer)));
            return Ok(Exit::Done);
        }
        let answers = backend.lasting_answers().await?;
        answers.iter().for_each(|answer| output.result(answer, || describe(answer) + "\n"));
        output.text(match answers.len() {
            0 => "No answer for a run or a project is in force.".into(),
            _ => format!(
                "Take one back with `{} answers revoke ID`. --json shows their rules.",
                plain(home.command())
            ),
        });
        Ok(Exit::Done)
    }
}

fn describe(LastingAnswer { id, place, allows, by, given_at, .. }: &LastingAnswer) -> String {
    let given = Paint(FAINT, format!("given by {by} at {given_at:.0}"));
    let allows: String = allows.iter().map(|words| format!("\n  - {}", plain(words))).collect();
    format!("{}  {given}\n  {}:{allows}", Paint(STRONG, id), plain(place))
}
