//! `docket task transcript`: what one run of a task printed, and the calls that it made.

use docket_runtime::api::Backend;
use docket_runtime::board::TaskId;
use docket_runtime::worker::Transcript;
use docket_runtime::{Home, visible};

use crate::failure::{Exit, Failure};
use crate::output::{Output, plain};

#[derive(clap::Args)]
pub struct ShowTranscript {
    id: TaskId,
    /// The run's number, as `docket task show` lists it [default: the latest that has a transcript]
    #[arg(long, value_name = "N")]
    run: Option<u32>,
}

impl ShowTranscript {
    pub async fn run(self, home: &Home, backend: &Backend, output: &mut Output) -> Result<Exit, Failure> {
        if matches!(backend, Backend::Worker(_)) {
            return Err(Failure::no("transcripts are for people, and an agent cannot read them"));
        }
        let task = backend.task(self.id).await?.ok_or_else(|| Failure::no("there is no such task"))?.task;
        for run in task.runs.iter().rev().filter(|run| self.run.is_none_or(|number| number == run.number)) {
            if let Some(transcript) = Transcript::read(home, task.id, run)? {
                output.data(&transcript);
                output.text(plain(format_args!(
                    "{}, run {}: {} as {}",
                    task.id, run.number, run.worker, run.role
                )));
                show(&transcript, output);
                return Ok(Exit::Done);
            }
        }
        let which = self.run.map(|number| format!("run {number} of ")).unwrap_or_default();
        Err(Failure::no(format!(
            "this home has no transcript of {which}{}; `docket work` keeps the latest ones, on the machine where it ran",
            task.id
        )))
    }
}

fn show(transcript: &Transcript, output: &mut Output) {
    for line in transcript.text.lines() {
        output.text(visible(&line.replace('\t', "    ")));
    }
    let Some(report) = &transcript.report else { return };
    let (calls, refused, failed) = (&report["calls"], &report["refused"], &report["failed"]);
    output.text(format_args!("--- calls: {calls}, refused: {refused}, failed: {failed}"));
    for call in report["all_calls"].as_array().into_iter().flatten() {
        let parts = ["call", "line", "reason"].map(|field| call[field].as_str().unwrap_or_default());
        output.text(plain(parts.join("  ").trim_end()));
    }
}
