//! The memory that one call's arguments can cost.

use std::process::Command;

use docket_tests::{Ran, Scratch, program};

use crate::measure::*;

pub fn dense_arguments() {
    let scratch = Scratch::initialised();
    let list = |item: &str, count: usize| format!(r#"{{"items":[{}]}}"#, vec![item; count].join(","));
    // Each but the first is just within the limits, and is judged whole.
    let cases = [
        ("7 MB of [1,1,…], which is refused", list("1", 3_500_000), 1),
        ("a million numbers, 7 MB", list("123456", 1_000_000), 0),
        ("200,000 lists of one number", list("[1]", 200_000), 0),
        ("170,000 objects of one number", list(r#"{"a":1}"#, 170_000), 0),
    ];
    for (what, arguments, status) in cases {
        scratch.write("arguments.json", arguments);
        at_most(&format!("peak MiB for {what}"), peak_of_gate(&scratch, status), 256.0);
    }
    scratch.write("arguments.json", list("1", 3_500_000));
    scratch.write("home/config.toml", "[limits]\nargument_bytes = 33554432\n");
    figure("7 MB of [1,1,…], with the limit raised to let it in", peak_of_gate(&scratch, 0), "MiB");
}

/// Python reads the peak from the kernel once the process has ended. This process would get that of its largest child.
fn peak_of_gate(scratch: &Scratch, status: i32) -> f64 {
    let peak = "import resource as r, subprocess as s, sys; status = s.call(sys.argv[1:], stdout=s.DEVNULL); \
                print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)";
    let mut gate: Command = scratch.command("python3");
    gate.args(["-c", peak]).arg(program("docket"));
    gate.args(["gate", "--tool", "plot", "--read-only", "--args", "@arguments.json"]);
    Ran::wait(gate.spawn().unwrap()).exits(status).stdout.trim().parse::<f64>().unwrap() / 1024.0
}
