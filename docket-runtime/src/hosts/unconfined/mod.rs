//! Screens the output of commands and searches that another program runs, outside docket's sandbox.

mod key_lines;
mod output;
mod secret_lines;

pub(super) use key_lines::KeyFile;
pub(super) use output::OutputScreen;
pub(super) use secret_lines::SecretLines;
