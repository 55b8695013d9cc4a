//! The cost of judging a shell line.

use docket_runtime::{Caller, DescribedCall, Rehearsal};
use docket_tests::{Scratch, repository};

use crate::measure::*;

/// The lines of the file in `DOCKET_BENCH_COMMANDS`, or else the tests' own cases.
pub fn corpus() -> Vec<String> {
    let path = std::env::var_os("DOCKET_BENCH_COMMANDS")
        .map_or_else(|| repository().join("tests/cases/commands.jsonl"), Into::into);
    let command = |line: &str| {
        serde_json::from_str::<serde_json::Value>(line).unwrap()["command"].as_str().unwrap().to_owned()
    };
    std::fs::read_to_string(path).unwrap().lines().map(command).collect()
}

pub fn judging() {
    let (scratch, lines) = (Scratch::initialised(), corpus());
    let rehearsal =
        Rehearsal::new(scratch.home.load_policies().unwrap(), Default::default(), Some(&scratch.home));
    let caller = Caller::new("bench").workspace("/repo");
    let each = |work: &dyn Fn(&str)| median(lines.iter().map(|line| time(|| work(line))).collect());
    let parse =
        |line: &str| drop(brush_parser::Parser::new(line.as_bytes(), &Default::default()).parse_program());
    let [ours, floor] = alternate(
        7,
        [&mut || each(&|line| drop(rehearsal.call(&caller, DescribedCall::command(line)))), &mut || {
            each(&parse)
        }],
    );
    duration(&format!("judging and masking, the median of {} lines", lines.len()), ours);
    duration("parsing with brush-parser", floor);
    at_most("judging / parsing", ours / floor, 5.0);
}
