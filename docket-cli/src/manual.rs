//! `docket completions` and `docket man`, made from the same definition as the help.

use std::path::PathBuf;

use clap::CommandFactory;

use crate::failure::{Exit, Failure};
use crate::output::{Output, plain};

/// Print the script that completes docket's commands in a shell
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  docket completions bash > ~/.local/share/bash-completion/completions/docket")]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, output: &mut Output) -> Exit {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::Cli::command(), "docket", &mut script);
        print(&script, output)
    }
}

/// Print the man page, or write one for each command into a folder
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  docket man ~/.local/share/man/man1")]
pub struct Man {
    /// Where to write them; it is made if need be
    folder: Option<PathBuf>,
}

impl Man {
    pub fn run(self, output: &mut Output) -> Result<Exit, Failure> {
        let Some(folder) = self.folder else {
            let mut page = Vec::new();
            clap_mangen::Man::new(crate::Cli::command()).render(&mut page)?;
            return Ok(print(&page, output));
        };
        std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(crate::Cli::command(), &folder))
            .map_err(|error| {
                Failure::trouble(format_args!("cannot write in {}: {error}", folder.display()))
            })?;
        output.result(&serde_json::json!({"folder": folder}), || {
            format!("The pages are in {}.", plain(folder.display()))
        });
        Ok(Exit::Done)
    }
}

fn print(text: &[u8], output: &mut Output) -> Exit {
    let text = String::from_utf8_lossy(text);
    output.result(&serde_json::json!({"text": text}), || text.trim_end());
    Exit::Done
}
