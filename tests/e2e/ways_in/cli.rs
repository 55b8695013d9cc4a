//! `docket exec`, and `docket gate` with `docket outcome`.

use std::process::Command;

use docket_tests::Ran;

use super::site::Site;
use super::table::Row;

pub fn local(site: &Site, rows: &[Row]) -> Vec<String> {
    let call = |row: &Row| match row.line() {
        Some(line) => printed(run(site.docket().args(["exec", "-c", line]))),
        None => gate(row, || site.docket()),
    };
    rows.iter().map(call).collect()
}

pub fn remote(site: &Site, rows: &[Row]) -> Vec<String> {
    let server = site.distant_server();
    rows.iter().map(|row| gate(row, || site.docket_for(&server))).collect()
}

fn gate(row: &Row, docket: impl Fn() -> Command) -> String {
    let gated = run(docket().args(["gate", "--tool", &row.tool, "--args", &row.arguments.to_string()]));
    if gated.status != Some(0) {
        return printed(gated);
    }
    printed(run(docket().args(["outcome", gated.stdout.trim(), "--result", &row.result])))
}

pub fn run(command: &mut Command) -> Ran {
    Ran::wait(command.spawn().unwrap())
}

pub fn printed(ran: Ran) -> String {
    ran.stdout + &ran.stderr
}
