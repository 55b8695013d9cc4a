//! Passes Ctrl-C on to a command, which has no terminal of its own to get it from.

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;

static GROUPS: Mutex<Vec<u32>> = Mutex::new(Vec::new());

/// A running command of [`bash_for_terminal`](super::bash_for_terminal), by its process group.
pub(super) struct InForeground(u32);

impl InForeground {
    pub(super) fn begin(group: u32) -> Self {
        GROUPS.lock().push(group);
        Self(group)
    }
}

impl Drop for InForeground {
    fn drop(&mut self) {
        GROUPS.lock().retain(|group| *group != self.0);
    }
}

/// Sends the signal with this number to the running command of [`bash_for_terminal`](super::bash_for_terminal).
/// It returns false if there is none.
pub fn signal_command(number: i32) -> bool {
    let send = |group: &&u32| {
        Signal::try_from(number).and_then(|signal| killpg(Pid::from_raw(group.cast_signed()), signal)).is_ok()
    };
    GROUPS.lock().iter().filter(send).count() > 0
}
