//! What is particular to each host. Each module starts with the host's [`Profile`](super::host::Profile).

pub(super) mod claude_code;
pub(super) mod codex;
pub(super) mod copilot;
pub(super) mod cursor;
pub(super) mod gemini;
