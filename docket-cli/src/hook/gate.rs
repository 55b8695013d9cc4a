//! Takes a host's event to the checkpoint, and words the reply.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use docket_runtime::policy::PolicySet;
use docket_runtime::{Caller, Config, Home, Rehearsal};
use serde_json::Value;

use super::event::{Event, Phase, TYPED_COMMAND};
use super::host::Host;
use super::outline::outline;
use super::reply::Decision;
use super::tools::Call;
use super::{Answer, Options, Stage, readings, tools};
use crate::failure::Failure;
use crate::interrupt::unless_interrupted;
use docket_runtime::api::Backend;

const LARGEST_EVENT_MIB: usize = 64;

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
        let event = self.read_event().await;
        if let Some(door) = Backend::of_worker() {
            // On any event at all, since this is how `docket work` knows that the hook is in place.
            door?.person().await?;
        }
        let Some(event) = event? else { return Ok(None) };
        if self.uses_own_home() {
            self.home.check_exists()?;
        }
        let abstention = self.host.decision(Decision::Abstain, None).filter(|_| event.phase == Phase::Before);
        if self.has_other_judge(&event) {
            return Ok(abstention);
        }
        if event.tool == TYPED_COMMAND {
            return self.before_typed_command(&event).await;
        }
        let readings = tools::translate(self.host.running(&event), &event);
        match (&event.phase, readings.first()) {
            (_, None) => Ok(abstention),
            (Phase::Before, Some(_)) => unless_interrupted(self.before_any_call(&event, readings)).await?,
            (Phase::After(result), Some(call)) => self.after(&event, call, result).await,
        }
    }

    async fn before_any_call(
        &self,
        event: &Event,
        mut readings: Vec<Call>,
    ) -> Result<Option<Value>, Failure> {
        let strictest = match &readings[..] {
            [usual, _, ..] => {
                readings::strictest(&self.rehearsal()?, &self.caller_in(event, usual), event, &readings)
            }
            _ => 0,
        };
        let loads_skills = matches!(readings[0].tool.as_str(), "skill" | "subagent");
        let call = readings.swap_remove(strictest);
        // A line that is only read as bash must not be run as bash.
        let event = &Event { can_rewrite: event.can_rewrite && strictest == 0, ..event.clone() };
        if self.host.running(event) == Host::ClaudeCode && loads_skills {
            return self.before_skill(event, call).await;
        }
        let relayed = self.relayed(event, &call)?;
        // No answer means that the call may run, and that docket's sandbox has not taken it.
        Ok(self.before(event, call).await?.or(relayed))
    }

    /// An event that cannot be read whole is an error, but its outline still says what that error must stop.
    async fn read_event(&self) -> Result<Option<Event>, Failure> {
        let (mut bytes, most) = (Vec::new(), LARGEST_EVENT_MIB << 20);
        std::io::stdin().take(most as u64 + 1).read_to_end(&mut bytes)?;
        let parsed = match bytes.len() > most {
            true => {
                Err(format!("the event is over the limit of {LARGEST_EVENT_MIB} MiB; ask for less at a time"))
            }
            false => std::str::from_utf8(&bytes)
                .map_err(|error| format!("the event is not UTF-8 text ({error})"))
                .and_then(|text| Event::parse(self.host, text)),
        };
        let fault = match parsed {
            Ok(event) => return Ok(event.inspect(|event| self.note_stage(event))),
            Err(fault) => fault,
        };
        let outline = outline(bytes.as_slice().chain(std::io::stdin()))?;
        if let Ok(Some(event)) = Event::parse(self.host, &outline) {
            self.note_stage(&event);
            if event.phase != Phase::Before {
                let backend = self.options.server.open(&self.home)?;
                let outcome = Err(format!("its result was withheld: {fault}"));
                // The result is withheld below, whether or not docket knows its call.
                let _ = backend
                    .report(Some(&Caller::new(self.agent())), &event.reference(), outcome.into())
                    .await;
            }
        }
        Err(Failure::trouble(fault))
    }

    fn note_stage(&self, event: &Event) {
        let stage = match &event.phase {
            Phase::After(Ok(result)) => Stage::Result(result.clone()),
            Phase::Before if event.tool == TYPED_COMMAND => Stage::TypedCommand,
            _ => return,
        };
        _ = self.answer.stage.set(stage);
    }

    pub(super) fn agent(&self) -> String {
        self.options.agent.clone().unwrap_or_else(|| self.host.to_string())
    }

    /// Who makes the call, and where.
    pub(super) fn caller_in(&self, event: &Event, call: &Call) -> Caller {
        Caller::new(self.agent())
            .role(&self.options.role)
            .workspace(self.options.workspace.as_ref().unwrap_or(&event.project))
            .folder(event.folder.join(&call.folder))
            .run(&event.session)
    }

    /// False if a server or a worker decides.
    pub(super) fn uses_own_home(&self) -> bool {
        Backend::of_worker().is_none() && self.options.server.server.as_deref().is_none_or(str::is_empty)
    }

    /// For asking what the rules would say, with no entry in the log. A server's rules are not known here.
    pub(super) fn rehearsal(&self) -> Result<Rehearsal, Failure> {
        Ok(match self.uses_own_home() {
            true => Rehearsal::new(self.home.load_policies()?, self.home.config()?, Some(&self.home)),
            false => Rehearsal::new(PolicySet::parse(&[])?, Config::default(), None),
        })
    }
}
