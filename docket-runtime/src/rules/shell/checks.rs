//! Notices a line that turns the project's git hooks off, through the environment or with an option.

use super::Crossing;
use super::programs::Program;
use super::walk::Walk;

/// After these, `sh` keeps a variable that was set before the command's name.
const SPECIAL_BUILTINS: &[&str] = &[":", ".", "eval", "exec", "export", "set", "shift", "unset"];

/// Whether in `NAME=VALUE program` the variable is set for that program alone.
pub(super) fn ends_assignments(program: &str) -> bool {
    !SPECIAL_BUILTINS.contains(&program)
}

impl Walk<'_> {
    pub(super) fn note_variable(&mut self, name: &str, value: &str) {
        if self.programs.may_skip_hooks(name, value) {
            self.hook_switches.push(format!("the variable {name}"));
        }
    }

    /// Some hosts keep one shell, so an exported variable also reaches the commits of later lines.
    pub(super) fn note_export(&mut self, name: &str, value: &str) {
        self.note_variable(name, value);
        if self.programs.skips_hooks(name, value) {
            self.note_skipped_hooks(&format!("the variable {name}"));
        }
    }

    /// Under `env -i`, git finds neither the user's hooks nor the programs that hooks start.
    pub(super) fn note_cleared_environment(&mut self, wrapper: &Program) {
        let clearing = self.current.options.iter().find(|option| option.skips_checks);
        if let Some(option) = clearing.filter(|_| wrapper.description.wrapper) {
            self.hook_switches.push(format!("`{} {}`", self.current.program, option.spellings[0]));
        }
    }

    /// For a command that runs hooks.
    pub(super) fn refuse_skipped_hooks(&mut self) {
        if let Some(switch) = self.hook_switches.last().cloned() {
            self.note_skipped_hooks(&switch);
        }
    }

    fn note_skipped_hooks(&mut self, switch: &str) {
        self.current.mark_unknown(format!("{switch} can skip the project's checks"));
        self.current
            .cross(Crossing::SkipsChecks(format!("it can skip the project's checks, through {switch}")));
    }

    /// For an option such as `--no-verify`.
    pub(super) fn note_skipping_option(&mut self) {
        if let Some(option) = self.current.options.iter().find(|option| option.skips_checks) {
            let reason = format!("it skips the project's checks with `{}`", option.spellings[0]);
            self.current.cross(Crossing::SkipsChecks(reason));
        }
    }
}
