//! docket beside its peers and floors, as ratios from one run: `tests/bench [NAME…]`.
//!
//! The two sides of a ratio are timed in alternating rounds, so that a busy machine slows both.

mod approvals;
mod board;
mod commands;
mod decisions;
mod hook;
mod log;
mod measure;
mod memory;
mod pages;
mod sandbox;
mod snapshots;

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|name| !name.starts_with("--")).collect();
    let benchmarks: [(&str, fn()); _] = [
        ("decision", decisions::beside_cedar),
        ("size", decisions::large_arguments),
        ("call", log::one_caller),
        ("concurrent", log::many_callers),
        ("waiting", approvals::waiting),
        ("backlog", approvals::backlog),
        ("command", commands::judging),
        ("hook", hook::process),
        ("hooked", hook::whole_command),
        ("memory", memory::dense_arguments),
        ("queue", board::queue),
        ("sandbox", sandbox::beside_codex_and_bwrap),
        // These write gigabytes, which slows the syncs of whatever follows.
        ("snapshot", snapshots::beside_git_status),
        ("growth", log::growth),
        ("pages", pages::screens),
        ("claim", board::claims),
        ("verify", log::verifying),
    ];
    for (name, run) in benchmarks {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            println!("\n{name}");
            run();
        }
    }
}
