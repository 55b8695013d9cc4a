//! `docket doctor`: prints the state of each part.

use docket_runtime::Home;
use docket_runtime::doctor::{Health, examine};

use crate::failure::Exit;
use crate::output::{BAD, GOOD, HELD, Output, Paint, plain};

pub fn run(home: &Home, output: &mut Output) -> Exit {
    let findings = examine(home, &std::env::current_dir().unwrap_or_default());
    for finding in &findings {
        let label = match finding.status {
            Health::Ok => Paint(GOOD, "ok"),
            Health::Warning => Paint(HELD, "warning"),
            Health::Broken => Paint(BAD, "broken"),
        };
        output.result(finding, || format!("{label:7}  {:9}  {}", finding.check, plain(&finding.detail)));
    }
    Exit::done_if(findings.iter().all(|finding| finding.status != Health::Broken))
}
