//! The sandbox for a program that is not a tool call: a worker's agent, or a workflow's own command.

use std::io;
use std::process::Command;

use super::Sandbox;
use crate::exec::tool::Context;

/// One program's sandbox. Dropping it ends all that the program has started.
pub struct Confinement {
    sandbox: Sandbox,
}

impl Confinement {
    pub(crate) fn new(context: Context) -> io::Result<Self> {
        Ok(Self { sandbox: Sandbox::prepare(&Context { run: None, ..context })? })
    }

    /// Makes `command` start inside, in the workspace, as the leader of a new process group. It replaces the
    /// command's environment, so set variables afterwards. Call it once, where it may block.
    pub fn apply(&mut self, command: &mut Command) -> io::Result<()> {
        self.sandbox.confine(command)
    }
}

impl Drop for Confinement {
    fn drop(&mut self) {
        self.sandbox.finish(true);
    }
}

/// Ends the process group of this leader when it is dropped.
pub struct ProcessGroup(pub u32);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        crate::base::platform::kill_group(self.0);
    }
}
