//! Takes a host's event to the checkpoint, and words the reply.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use docket_runtime::Home;
use serde_json::Value;

use super::event::{Event, Phase};
use super::host::Host;
use super::reply::Decision;
use super::{Answer, Options, WITHHELD, tools};
use crate::desk::Desk;
use crate::failure::Failure;
use crate::interrupt::unless_interrupted;

const LARGEST_EVENT: u64 = 64 << 20;

pub(super) struct Gate {
    pub(super) host: Host,
    pub(super) home: Home,
    pub(super) options: Options,
    /// The longest wait for a person.
    pub(super) patience: Duration,
    pub(super) answer: Arc<Answer>,
}

impl Gate {
    pub(super) async fn reply(&self) -> Result<Option<Value>, Failure> {
        let mut text = String::new();
        std::io::stdin().take(LARGEST_EVENT).read_to_string(&mut text)?;
        if let Some(door) = Desk::door() {
            // On any event at all, since this is how `docket work` knows that the hook is in place.
            door?.person().await?;
        }
        let Some(event) = Event::parse(self.host, &text).map_err(Failure::trouble)? else { return Ok(None) };
        let call = tools::translate(self.host, &event).filter(|_| !self.has_other_judge(&event));
        let Some(call) = call else {
            return Ok(self.host.decision(Decision::Abstain, None).filter(|_| event.phase == Phase::Before));
        };
        match &event.phase {
            Phase::Before => unless_interrupted(self.before(&event, call)).await?,
            Phase::After(result) => self.after(&event, result).await,
        }
    }

    pub(super) fn agent(&self) -> String {
        self.options.agent.clone().unwrap_or_else(|| self.host.to_string())
    }

    async fn after(&self, event: &Event, result: &Result<Value, String>) -> Result<Option<Value>, Failure> {
        result.iter().for_each(|result| _ = self.answer.result.set(result.clone()));
        let desk = self.options.server.open(&self.home)?;
        let reported = desk.report_by_reference(&self.agent(), &event.reference(), result.clone()).await?;
        Ok(match (result, reported) {
            (Ok(original), Some(Ok(Ok(screened)))) if screened != *original => {
                Some(self.host.replacement(original, Ok(screened)))
            }
            (Ok(original), Some(Err(refusal))) => {
                Some(self.host.replacement(original, Err(format!("{refusal}. {WITHHELD}"))))
            }
            // A command in the sandbox has screened its own outcome, and no host lets a hook replace an error.
            _ => None,
        })
    }
}
