//! docket's own tools: `bash`, `read`, `write`, `edit`, `glob`, `grep` and `fetch`.
//!
//! Like any other tool, they run only through [`Runtime::dispatch_tool`](crate::Runtime::dispatch_tool),
//! in the caller's workspace.

mod bash;
#[cfg(feature = "fetch")]
mod fetch;
mod files;
mod foreground;
mod output;
mod relay;
mod search;
mod shell_state;

pub use bash::{Finished, Output, bash, bash_for_terminal};
#[cfg(feature = "fetch")]
pub use fetch::{fetch, fetch_with_resolver};
pub use files::{edit, read, write};
pub use foreground::signal_command;
pub use search::{glob, grep};

use crate::exec::tool::Tool;

/// All of them.
pub fn tools() -> Vec<Tool> {
    vec![
        bash(),
        read(),
        write(),
        edit(),
        glob(),
        grep(),
        #[cfg(feature = "fetch")]
        fetch(),
    ]
}
