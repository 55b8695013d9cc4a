//! Screens the output of commands and searches that another program runs, outside docket's sandbox.

mod output;
mod secret_lines;

pub use output::OutputScreen;
pub use secret_lines::SecretLines;
