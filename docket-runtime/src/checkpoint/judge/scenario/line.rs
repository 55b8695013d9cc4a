//! One line of a file of calls, or one of a rule's examples.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::checkpoint::{Caller, Outcome};
use crate::exec::tool::DescribedCall;
use crate::rules::policy::{Action, Hook};

/// All but the call itself, which [`DescribedCall::parse`] reads. Other fields are ignored.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(in crate::checkpoint::judge) struct Line<'a> {
    tool: Option<serde::de::IgnoredAny>,
    command: Option<serde::de::IgnoredAny>,
    user: Option<Value>,
    reply: Option<Value>,
    role: Option<String>,
    agent: Option<String>,
    // Left as text, so that a repeated key is still there to be refused.
    #[serde(borrow)]
    context: Option<&'a RawValue>,
    run: Option<Value>,
    at: Option<String>,
    result: Value,
    error: Option<String>,
    unknown: bool,
    pub(super) approved: bool,
    expect: Option<String>,
}

pub(super) enum Subject<'a> {
    Call(DescribedCall),
    Text(Hook, &'a str),
}

/// The verdict that a line asks for.
#[derive(Debug, Clone, Copy)]
pub(super) enum Expected {
    Action(Action),
    /// Either verdict that stops the call.
    Hold,
}

impl<'a> Line<'a> {
    pub(in crate::checkpoint::judge) fn parse(text: &'a str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let mut reader = serde_json::Deserializer::from_str(text);
        match text.starts_with('{').then(|| serde_path_to_error::deserialize(&mut reader)) {
            Some(Ok(line)) if reader.end().is_ok() => Ok(line),
            Some(Err(error)) if error.inner().is_data() => Err(format!("cannot read the field {error}")),
            // It is not one JSON object, and this says what a line should look like.
            _ => Err(DescribedCall::parse(text).err().unwrap_or_default()),
        }
    }

    pub(super) fn subject(&self, text: &str) -> Result<Subject<'_>, String> {
        let is_call = self.tool.is_some() || self.command.is_some();
        match (&self.user, &self.reply) {
            (Some(Value::String(text)), None) if !is_call => Ok(Subject::Text(Hook::PreInput, text)),
            (None, Some(Value::String(text))) if !is_call => Ok(Subject::Text(Hook::PreOutput, text)),
            _ => DescribedCall::parse(text).map(Subject::Call),
        }
    }

    /// `usual`, with what the line says about its caller.
    pub(in crate::checkpoint::judge) fn caller(&self, usual: &Caller) -> Caller {
        let mut caller = self.role.iter().fold(usual.clone(), Caller::role);
        caller.agent = self.agent.clone().unwrap_or(caller.agent);
        let run = self.run.iter().map(|run| run.as_str().map_or_else(|| run.to_string(), str::to_owned));
        self.context.iter().map(|facts| facts.get()).fold(run.fold(caller, Caller::run), Caller::context)
    }

    pub(super) fn has_run(&self) -> bool {
        self.run.is_some()
    }

    pub(in crate::checkpoint::judge) fn time(&self) -> Result<Option<Timestamp>, String> {
        let read = |text: &String| {
            text.trim().parse().map_err(|_| {
                format!(
                    "\"at\" is {text:?}; write a time with its offset, such as \"2026-01-05T10:00:00+01:00\""
                )
            })
        };
        self.at.as_ref().map(read).transpose()
    }

    pub(super) fn expected(&self) -> Result<Option<Expected>, String> {
        let read = |word: &String| match word.trim() {
            word if word.eq_ignore_ascii_case("hold") => Ok(Expected::Hold),
            word => word
                .parse()
                .map(Expected::Action)
                .map_err(|why| format!("in \"expect\": {why}, or use \"hold\"")),
        };
        self.expect.as_ref().map(read).transpose()
    }

    pub(super) fn outcome(&self) -> Outcome {
        Outcome {
            result: self.result.clone(),
            error: self.error.clone(),
            unknown: self.unknown,
            ..Outcome::default()
        }
    }
}

impl Expected {
    pub(super) fn is_met_by(self, action: Action) -> bool {
        match self {
            Self::Action(wanted) => action == wanted,
            Self::Hold => action >= Action::RequireApproval,
        }
    }

    pub(super) fn name(self) -> String {
        if let Self::Action(action) = self { action.to_string() } else { "hold".into() }
    }
}
