//! Plays a file of calls in order, with a memory of its own: `docket policies test --calls`.

mod line;

use jiff::Timestamp;
use serde::Serialize;

use super::{Rehearsal, Rehearsed};
use crate::base::error::Result;
use crate::base::keys::Keys;
use crate::base::nearest::misspelt_field;
use crate::checkpoint::memory::{PassedResult, RunValues};
use crate::checkpoint::{Account, Caller, Memory};
use crate::exec::tool::{DescribedCall, Ending, ToolOutput};
use crate::rules::policy::{Action, Hook, Judgement, KnownValues, RenderedInput, RuleInput};
use crate::store::Store;
pub(super) use line::Line;
use line::{Expected, Subject};

/// Calls that are judged one after the other, as if each one that passes had run. Nothing runs, and the
/// home's store is not used.
pub struct Scenario<'r> {
    rehearsal: &'r Rehearsal,
    caller: Caller,
    store: Store,
    keys: Keys,
    /// The latest `at`, or else the time at which the scenario began.
    now: Timestamp,
}

/// The verdict on one line of a [`Scenario`].
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Played {
    /// Its number in the file.
    pub line: usize,
    /// The verdict.
    #[serde(flatten)]
    pub rehearsed: Rehearsed,
    /// The line's `expect`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<String>,
    /// Whether the verdict meets that. It is false for a line that has an `expect` and cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub met: Option<bool>,
    /// Set if it has a field that looks like a misspelling.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

impl Rehearsal {
    /// Starts a scenario. `caller` makes each call, unless its line names another role, agent, run or context.
    pub fn scenario(&self, caller: Caller) -> Result<Scenario<'_>> {
        Ok(Scenario {
            rehearsal: self,
            caller,
            store: Store::in_memory()?,
            keys: Keys::generate()?,
            now: Timestamp::now(),
        })
    }
}

impl Scenario<'_> {
    /// Judges the next line. One that cannot be read is blocked.
    pub fn play(&mut self, number: usize, text: &str) -> Result<Played> {
        let read = Line::parse(text).and_then(|line| Ok((line.time()?, line.expected()?, line)));
        let (time, expected, line) = match read {
            Ok(read) => read,
            Err(fault) => return Ok(self.unreadable(number, &fault, text.contains("expect"))),
        };
        let misspelt = misspelt_field(
            text.trim_start_matches('\u{feff}'),
            &["arguments", "context", "run", "expect", "read_only"],
        );
        let warning = misspelt
            .map(|(written, meant)| format!("the field {written:?} is ignored; did you mean \"{meant}\"?"));
        // The line would otherwise pass for a reason that its author did not mean.
        if let Some(warning) = warning.as_ref().filter(|_| expected.is_some()) {
            return Ok(self.unreadable(number, warning, true));
        }
        self.now = time.unwrap_or(self.now);
        let caller = line.caller(&self.caller);
        let rehearsed = match line.subject(text) {
            Ok(Subject::Call(call)) => self.call(number, &line, &caller, call)?,
            Ok(Subject::Text(hook, text)) => self.text(number, &line, &caller, hook, text)?,
            Err(fault) => return Ok(self.unreadable(number, &fault, expected.is_some())),
        };
        let met = expected.map(|expected| expected.is_met_by(rehearsed.verdict.action));
        Ok(Played { line: number, rehearsed, expected: expected.map(Expected::name), met, warning })
    }

    /// The verdict on a line that cannot be read. If it `may_expect` something, that is not met.
    pub fn unreadable(&self, number: usize, fault: &str, may_expect: bool) -> Played {
        let rehearsed = self.rehearsal.invalid(&format!("line {number}: {fault}"));
        Played { line: number, rehearsed, expected: None, met: may_expect.then_some(false), warning: None }
    }

    fn memory(&self) -> Memory<'_> {
        Memory { store: &self.store, now: self.now }
    }

    fn call(&self, number: usize, line: &Line, caller: &Caller, call: DescribedCall) -> Result<Rehearsed> {
        let (policies, account) = (self.rehearsal.policies(), account_of(caller));
        let mut past = match line.has_run() {
            true => self.memory().recall(policies, &account)?,
            false => Default::default(),
        };
        let run = self.run_values(line, caller);
        past.values = Some(self.known_values(run.as_ref(), caller, &call)?);
        let spec = call.tool.clone();
        let (tool, facts) = (spec.name(), caller.facts(self.now, Some(&past)));
        let (mut rehearsed, judged) = self.rehearsal.judge_call(caller, call, facts);
        let Some((judgement, arguments)) = judged else { return Ok(rehearsed) };
        if !self.lets_through(line, &judgement, &account, &mut rehearsed)? {
            return Ok(rehearsed);
        }
        let unsettled = self.memory().pass(&judgement, &account, &number.to_string())?;
        let output = ToolOutput::from(line.outcome());
        let input = RuleInput {
            tool: Some(tool),
            arguments: Some(&arguments),
            facts,
            ..RuleInput::of_text(Hook::PostToolCall, &caller.role, &output.content)
        };
        let result = RenderedInput::new(input, self.rehearsal.redactor());
        self.memory().settle(&unsettled.ended(output.ending(), policies, Some(&result)))?;
        if let Some(run) = run {
            self.memory().keep_values(&run.of_call(policies, caller, &spec, &arguments))?;
            if let Some((judgement, content)) = &self.rehearsal.passed_unasked(input) {
                let arguments = (output.ending() == Ending::Succeeded).then_some(&arguments);
                self.memory().keep_values(
                    &run.of_result(policies, &PassedResult { tool, content, judgement, arguments }),
                )?;
            }
        }
        Ok(rehearsed)
    }

    fn run_values(&self, line: &Line, caller: &Caller) -> Option<RunValues> {
        RunValues::of(&self.keys, self.rehearsal.policies(), caller).filter(|_| line.has_run())
    }

    fn known_values(
        &self,
        run: Option<&RunValues>,
        caller: &Caller,
        call: &DescribedCall,
    ) -> Result<KnownValues> {
        let read =
            run.and_then(|run| Some((run, call.arguments.clone().read(self.rehearsal.limits()).ok()?)));
        let Some((run, arguments)) = read else { return Ok(KnownValues::default()) };
        run.look_up(
            &self.store,
            self.rehearsal.policies().claims_to_check(&caller.role, call.tool.name(), &arguments),
        )
    }

    fn text(&self, number: usize, line: &Line, caller: &Caller, hook: Hook, text: &str) -> Result<Rehearsed> {
        let (mut rehearsed, judgement) =
            self.rehearsal.judge_text(hook, caller, text, caller.facts(self.now, None));
        let account = account_of(caller);
        if let Some(judgement) = judgement
            && self.lets_through(line, &judgement, &account, &mut rehearsed)?
        {
            self.memory().pass(&judgement, &account, &number.to_string())?;
            if let Some(run) = self.run_values(line, caller).filter(|_| hook == Hook::PreInput) {
                let (policies, whole) = (self.rehearsal.policies(), text.into());
                let input = RuleInput {
                    facts: caller.facts(self.now, None),
                    ..RuleInput::of_text(hook, &caller.role, &whole)
                };
                let passed = self.rehearsal.passed_unasked(input);
                let message = passed.as_ref().and_then(|(_, masked)| masked.as_str()).unwrap_or(text);
                self.memory().keep_values(&run.of_message(&self.store, policies, caller, message)?)?;
            }
        }
        Ok(rehearsed)
    }

    /// Gives a line of a run the verdict that its history calls for, and says whether it becomes a part of that history.
    fn lets_through(
        &self,
        line: &Line,
        judgement: &Judgement,
        account: &Account,
        rehearsed: &mut Rehearsed,
    ) -> Result<bool> {
        if !line.has_run() {
            return Ok(false);
        }
        rehearsed.set_verdict(self.memory().verdict(judgement, account)?);
        let action = rehearsed.verdict.action;
        Ok(action < Action::RequireApproval || (action == Action::RequireApproval && line.approved))
    }
}

fn account_of(caller: &Caller) -> Account {
    Account::new(&caller.agent, &caller.role, caller)
}
