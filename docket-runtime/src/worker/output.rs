//! Follows what an agent prints, and tells the board of its spend and its spinning while it runs.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::Notify;

use super::attempt::Attempt;
use super::credit::Errors;
use super::shell::OutputTail;
use super::spinning::{Spin, SpinWatch};
use super::{presets, prompt};
use crate::board::usage::Meter;
use crate::board::{StageKind, Verb};

const LONGEST_LINE: u64 = 16 << 20;
/// How long a total may wait for the program's exit before it is reported. A preset prints one only at its end.
const PRESETS_EXIT: Duration = Duration::from_secs(5);
const QUICKEST_EXIT: Duration = Duration::from_millis(60);
const SLOWEST_EXIT: Duration = Duration::from_millis(400);

/// What has been read so far.
#[derive(Default)]
pub(super) struct Heard {
    pub(super) meter: Option<Meter>,
    pub(super) errors: Errors,
    pub(super) printed: OutputTail,
    pub(super) complaints: OutputTail,
    /// Only the end of the output is kept, so a reviewer's objection is noted as it goes by.
    pub(super) objection: Option<String>,
    /// Only for a custom harness. A preset's calls are watched at the gate.
    spin_watch: Option<SpinWatch>,
    spin: Option<Spin>,
}

pub(super) struct AgentOutput<'a> {
    attempt: &'a Attempt,
    pub(super) heard: Mutex<Heard>,
    /// There is something to tell the board.
    news: Notify,
}

pub(super) async fn each_line(pipe: Option<impl AsyncRead + Unpin>, mut take: impl FnMut(&str)) {
    let (Some(mut pipe), mut line) = (pipe.map(BufReader::new), Vec::new()) else { return };
    while let Ok(1..) = (&mut pipe).take(LONGEST_LINE).read_until(b'\n', &mut line).await {
        take(&String::from_utf8_lossy(&line));
        line.clear();
        // A flood of lines must not keep the lease from being renewed.
        tokio::task::coop::consume_budget().await;
    }
}

fn event_in(line: &str) -> Option<Value> {
    line.starts_with('{').then(|| serde_json::from_str(line).ok()).flatten()
}

impl<'a> AgentOutput<'a> {
    pub(super) fn new(attempt: &'a Attempt) -> Self {
        let family = &attempt.worker.family;
        let heard = Heard {
            meter: family.preset.map(presets::dialect).or(family.dialect).map(Meter::new),
            spin_watch: family.preset.is_none().then(SpinWatch::default),
            ..Heard::default()
        };
        Self { attempt, heard: Mutex::new(heard), news: Notify::new() }
    }

    pub(super) fn take_printed(&self, line: &str) {
        let (attempt, heard, event) = (self.attempt, &mut *self.heard.lock(), event_in(line));
        heard.printed.push(line.as_bytes());
        if attempt.stage().kind == StageKind::Review && heard.objection.is_none() && prompt::objects(line) {
            heard.objection = Some(attempt.redactor.text(line.trim()).to_string());
        }
        if let Some(event) = &event {
            heard.errors.feed(event);
        }
        if let Some(meter) = &mut heard.meter {
            meter.feed(line);
            let usage = meter.usage();
            if std::mem::replace(&mut *attempt.usage.lock(), usage) != usage {
                heard.spin_watch.iter_mut().for_each(SpinWatch::note_spend);
                self.news.notify_one();
            }
        }
        self.take_any(heard, line, event.as_ref());
    }

    pub(super) fn take_complaint(&self, line: &str) {
        let heard = &mut *self.heard.lock();
        heard.complaints.push(line.as_bytes());
        self.take_any(heard, line, event_in(line).as_ref());
    }

    fn take_any(&self, heard: &mut Heard, line: &str, event: Option<&Value>) {
        self.attempt.recording.lock().push(line);
        if let Some(spin) =
            heard.spin_watch.as_mut().and_then(|watch| watch.feed(line, event, Instant::now()))
        {
            heard.spin = Some(spin);
            self.news.notify_one();
        }
    }

    /// Returns only when a report has ended the lease, as it does when a budget is spent.
    pub(super) async fn keep_board_told(&self) {
        let (attempt, mut last_told) = (self.attempt, None::<Instant>);
        loop {
            self.news.notified().await;
            // An agent that has finished spends no more, and stopping it would only throw its work away.
            let may_have_finished = self.heard.lock().meter.as_ref().is_some_and(Meter::may_have_finished);
            let patience = match (attempt.worker.family.preset, last_told.replace(Instant::now())) {
                (Some(_), _) => PRESETS_EXIT,
                (None, Some(last)) => (last.elapsed() / 2).clamp(QUICKEST_EXIT, SLOWEST_EXIT),
                (None, None) => SLOWEST_EXIT,
            };
            if may_have_finished {
                let _ = tokio::time::timeout(patience, self.news.notified()).await;
            }
            if attempt.report_usage().await.is_some_and(|run| run.outcome.is_some()) {
                return;
            }
            let spin = self.heard.lock().spin.take();
            if let Some(Spin { how, evidence }) = spin {
                let evidence =
                    evidence.iter().map(|line| attempt.redactor.text(line.trim()).excerpt(500).to_string());
                let (task, lease, evidence) = (attempt.task.id, attempt.lease.clone(), evidence.collect());
                attempt.tell_board(Verb::Spinning { task, lease, how, evidence }).await;
            }
        }
    }
}
