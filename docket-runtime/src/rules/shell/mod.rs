//! From a bash line to every command that it could run, and every file that it reads or writes.
//!
//! `syntax` parses the line, `walk` follows each branch of it, and `expand` turns words into arguments.
//! `invoke` then looks each program up in `programs` to learn what its arguments mean. The result is an
//! [`Effects`]. Nothing is run, and the disk is seen only through the [`Files`] that the caller passes.
//!
//! What cannot be worked out is never guessed. Unknown text becomes a placeholder (see `placeholders`),
//! and a command that may do more than is listed is marked unknown, so that no `command` rule can allow it.
//! `boundary` notes what a command does that no sandbox makes harmless.

mod access_flags;
mod access_request;
mod arguments;
mod boundary;
mod braces;
mod builtins;
mod checks;
mod effects;
mod expand;
mod invoke;
mod languages;
mod operands;
mod options;
mod paths;
mod placeholders;
mod prints;
mod programs;
mod state;
mod syntax;
mod targets;
mod walk;

pub use access_flags::AccessFlag;
pub(crate) use access_request::AccessRequest;
pub use effects::{Access, Command, Effects, File, PathScope, SandboxAccess};
pub(crate) use effects::{Crossing, NamedHost, UsedOption};
pub(crate) use paths::{Files, Surroundings, tidy, within};
pub(crate) use placeholders::{as_glob, has_placeholders, shown};
pub(crate) use programs::{Programs, without_style};
pub(crate) use targets::is_loopback;

/// The longest line that is analysed.
pub(crate) const LONGEST_LINE: usize = 256 << 10;

/// The error is a line past the limits of size or nesting, which is refused outright.
pub(crate) fn analyse(
    line: &str,
    programs: &Programs,
    surroundings: &Surroundings,
) -> Result<Effects, String> {
    if line.len() > LONGEST_LINE {
        return Err(format!(
            "the command is over the limit of {} KiB; write long content with a file tool",
            LONGEST_LINE >> 10
        ));
    }
    walk::Walk::new(programs, surroundings).line(line)
}
