//! `docket screen`, for an app's messages to and from its model.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use docket_runtime::Home;
use docket_runtime::api::wire::Decision;
use docket_runtime::api::{Failed, TextHook};

use crate::failure::{Exit, Failure};
use crate::gate::refuse;
use crate::input;
use crate::interrupt::unless_interrupted;
use crate::options::{ApprovalOptions, CallerOptions, ServerOption};
use crate::output::{Output, note, plain};

/// Apply the rules to a user's message or a model's reply, and print the text to pass on
///
/// The text comes on standard input. If it is refused, the status is 1 and nothing is printed but the refusal.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  message=$(docket screen input --run chat-17 < message.txt) || exit")]
pub struct Screen {
    /// Which way the text goes
    #[arg(value_enum, ignore_case = true)]
    direction: Direction,
    #[command(flatten)]
    server: ServerOption,
    #[command(flatten)]
    approval: ApprovalOptions,
    #[command(flatten)]
    caller: CallerOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Direction {
    /// The user's own words, under the pre_input rules. The run then trusts the values in them
    #[value(alias = "pre_input")]
    Input,
    /// The model's reply, under the pre_output rules
    #[value(alias = "pre_output")]
    Output,
}

impl Screen {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let backend = match self.server.open(home) {
            Ok(backend) => backend,
            Err(error) => return Ok(refuse(&error.into(), output)),
        };
        let hook = match self.direction {
            Direction::Input => TextHook::Input,
            Direction::Output => TextHook::Output,
        };
        let caller = self.approval.apply(self.caller.caller());
        let text = read_text(backend.limits().argument_bytes)?;
        let screened = match unless_interrupted(backend.screen(&caller, hook, &text)).await? {
            Ok(screened) => screened,
            Err(Failed::Refused(refusal)) => return Ok(refuse(&refusal, output)),
            Err(failed) => return Err(failed.into()),
        };
        screened.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
        if output.json {
            output.data(&Decision::from(screened));
        } else if io::stdout().is_terminal() {
            screened.text.lines().for_each(|line| output.text(plain(line)));
        } else {
            output.write(|to| to.write_all(screened.text.as_bytes()));
        }
        Ok(Exit::Done)
    }
}

/// A server's limit may be higher than the one known here, so a text that was cut short must not reach it.
fn read_text(most: usize) -> Result<String, Failure> {
    let text = input::read_text(Path::new("-"), most)?;
    if text.len() > most {
        return Err(Failure::no(format_args!(
            "REFUSED [invalid_call]: the text is over the limit of {most} bytes (`argument_bytes`); send less"
        )));
    }
    Ok(text.strip_prefix('\u{feff}').unwrap_or(&text).to_owned())
}
