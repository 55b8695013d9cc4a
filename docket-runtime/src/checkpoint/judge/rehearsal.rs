//! Verdicts on calls and texts that run nothing and store nothing: `docket policies test`.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::scenario::Line;
use super::{Assessment, Judge, ResolvedCall};
use crate::approval::{LastingAnswer, Lasts};
use crate::base::settings::Config;
use crate::checkpoint::Caller;
use crate::exec::disk::Machine;
use crate::exec::effects::ResolvedEffects;
use crate::exec::tool::{DescribedCall, ToolSpec};
use crate::rules::policy::{
    Confinement, Defaults, Example, Facts, Hook, Judgement, PolicySet, RenderedInput, Rule, RuleInput,
    RunPast, SHELL_TOOL, SandboxFacts, Verdict,
};
use crate::rules::redact::{Redacted, Redactor};
use crate::rules::render::{KeyOrder, parse_call};

/// A verdict, with its subject as an approver would see it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Rehearsed {
    /// The verdict. Outside a scenario, no call has come before it.
    pub verdict: Verdict,
    /// The rules that match, but apply only once their limit is reached.
    pub limited: Vec<String>,
    /// The call or text, masked.
    pub rendered: Redacted,
}

impl Rehearsed {
    pub(super) fn set_verdict(&mut self, verdict: Verdict) {
        self.limited.retain(|id| verdict.matches.iter().all(|found| found.rule.id != *id));
        self.verdict = verdict;
    }
}

/// How one of a policy's examples fared.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ExampleResult {
    /// The policy's id.
    pub policy: String,
    /// Its file.
    pub file: String,
    /// The example, masked.
    pub example: Redacted<Value>,
    /// What went wrong, if anything did.
    pub failure: Option<String>,
}

/// A policy set and settings to try things against.
pub struct Rehearsal {
    policies: Arc<PolicySet>,
    /// The same with each project's lasting answers, by its scope's digest.
    by_project: HashMap<String, PolicySet>,
    config: Config,
    judge: Arc<Judge>,
    redactor: Redactor,
    /// Whether every call to `bash` is taken to be one to docket's own.
    runs_commands: bool,
}

impl Rehearsal {
    /// Judges as a runtime with these policies and settings would, guarding `home`.
    pub fn new(
        policies: impl Into<Arc<PolicySet>>,
        config: Config,
        home: Option<&crate::base::home::Home>,
    ) -> Self {
        let policies = policies.into();
        Self {
            policies,
            by_project: HashMap::new(),
            judge: Arc::new(Judge::new(&config, home)),
            config,
            redactor: Redactor::default(),
            runs_commands: false,
        }
    }

    /// Judges each call to `bash` as `docket exec` would here, with the sandbox and the snapshot that it would get.
    #[must_use]
    pub fn running_commands(self) -> Self {
        Self { runs_commands: true, ..self }
    }

    fn machine(&self, caller: &Caller, spec: &ToolSpec) -> Arc<Machine> {
        let machine = self.judge.machine(caller, false);
        if spec.name == SHELL_TOOL && (spec.is_builtin || self.runs_commands) {
            let run = caller.run.as_deref().map(|run| (run, self.judge.home.as_ref()));
            self.judge.expect_to_run(&machine, caller, run, None);
        }
        machine
    }

    /// Also judges each call by the answers that people have given for its project. It only reads the home's store.
    pub fn add_lasting_answers(&mut self, home: &crate::base::home::Home) -> crate::base::error::Result<()> {
        let all = crate::audit::AuditLog::of(home)
            .read(|store| LastingAnswer::all(store, jiff::Timestamp::now()))?;
        let mut projects = HashMap::<_, Vec<_>>::new();
        for (digest, answer) in all.into_iter().flatten().filter(|(_, answer)| answer.lasts == Lasts::Project)
        {
            projects.entry(digest).or_default().push(answer);
        }
        let joined =
            |(digest, answers): (_, Vec<_>)| Some((digest, LastingAnswer::add_to(&self.policies, &answers)?));
        self.by_project = projects.into_iter().filter_map(joined).collect();
        Ok(())
    }

    fn policies_for(&self, caller: &Caller) -> &PolicySet {
        let of_project = || self.by_project.get(&caller.project_scope().digest);
        (!self.by_project.is_empty()).then(of_project).flatten().unwrap_or(&self.policies)
    }

    pub(crate) fn under(&self, policies: PolicySet) -> Self {
        Self {
            policies: policies.into(),
            by_project: HashMap::new(),
            judge: self.judge.clone(),
            config: self.config.clone(),
            redactor: Redactor::default(),
            runs_commands: self.runs_commands,
        }
    }

    pub(crate) fn policies(&self) -> &PolicySet {
        &self.policies
    }

    pub(super) fn limits(&self) -> &crate::base::settings::Limits {
        &self.config.limits
    }

    pub(super) fn passed_unasked(&self, input: RuleInput) -> Option<(Judgement, Value)> {
        self.judge.passed_unasked(&self.policies, &self.redactor, input)
    }

    pub(crate) fn defaults(&self) -> Defaults {
        self.config.defaults
    }

    pub(super) fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    /// Step 2 for arguments that were admitted before. The error refuses the call.
    pub(crate) fn judgement(
        &self,
        caller: &Caller,
        spec: &ToolSpec,
        arguments: &Value,
        facts: Facts,
    ) -> Result<(Judgement, Option<ResolvedEffects>), String> {
        let (judged, resolved) = self.with_call(caller, spec, arguments, facts, |call, _| {
            self.judge.call(&call, &self.redactor).map(|assessed| assessed.judgement)
        });
        let resolved = resolved?;
        Ok((judged?, resolved))
    }

    /// Resolves a call for `judge`. If its effects cannot be resolved, `judge` gets it without them, and is told why.
    fn with_call<T>(
        &self,
        caller: &Caller,
        spec: &ToolSpec,
        arguments: &Value,
        facts: Facts,
        judge: impl FnOnce(ResolvedCall, Option<&String>) -> T,
    ) -> (T, Result<Option<ResolvedEffects>, String>) {
        let machine = &self.machine(caller, spec);
        let effects = self.judge.resolve(&self.policies, machine, caller, spec, arguments);
        let (policies, resolved) =
            (self.policies_for(caller), effects.as_ref().ok().and_then(Option::as_ref));
        let arrival = KeyOrder::none();
        (
            judge(
                ResolvedCall { policies, machine, caller, spec, arguments, arrival, resolved, facts },
                effects.as_ref().err(),
            ),
            effects,
        )
    }

    /// What the rules and the defaults alone say of a call: its arguments are not checked or masked, and
    /// docket's own guard has no say.
    pub fn verdict(&self, caller: &Caller, tool: &ToolSpec, arguments: &Value) -> Verdict {
        let (judged, resolved) =
            self.with_call(caller, tool, arguments, caller.facts(Timestamp::now(), None), |call, _| {
                ResolvedCall { policies: &self.policies, ..call }
                    .judgement(&self.redactor, self.config.defaults)
            });
        let judged = resolved.and(judged.map_err(|undecided| undecided.to_string()));
        judged.map_or_else(Verdict::blocked, Judgement::into_verdict)
    }

    /// The verdict on a call, if it were the first. An invalid one is blocked.
    pub fn call(&self, caller: &Caller, sample: DescribedCall) -> Rehearsed {
        self.judge_call(caller, sample, caller.facts(Timestamp::now(), Some(&RunPast::default()))).0
    }

    /// For a valid call, it also gives its judgement and its arguments.
    pub(super) fn judge_call(
        &self,
        caller: &Caller,
        sample: DescribedCall,
        facts: Facts,
    ) -> (Rehearsed, Option<(Judgement, Value)>) {
        let DescribedCall { tool, arguments } = sample;
        let arrival = &arguments.key_order(&self.config.limits);
        let arguments = match arguments.read(&self.config.limits) {
            Ok(arguments) => arguments,
            Err(fault) => {
                let rendered = self.redactor.text(&tool.name).excerpt(500);
                return (Rehearsed { rendered, ..self.invalid(&fault) }, None);
            }
        };
        let fault = caller.context.fault().map(str::to_owned).or(tool.check(&arguments).err());
        let ((rehearsed, judgement), _) =
            self.with_call(caller, &tool, &arguments, facts, |call, unresolved| {
                let assessed = self.judge.call(&ResolvedCall { arrival, ..call }, &self.redactor);
                let order = arrival.or_else(&tool.key_order);
                self.conclude(assessed, Some((&tool.name, order)), fault.or(unresolved.cloned()))
            });
        (rehearsed, judgement.zip(Some(arguments)))
    }

    /// The rules' verdict on a text, `allow` if none matches. At `pre_tool_call` the text is a rendered call.
    pub fn text(&self, hook: Hook, caller: &Caller, text: &str) -> Rehearsed {
        self.judge_text(hook, caller, text, caller.facts(Timestamp::now(), None)).0
    }

    pub(super) fn judge_text(
        &self,
        hook: Hook,
        caller: &Caller,
        text: &str,
        facts: Facts,
    ) -> (Rehearsed, Option<Judgement>) {
        self.with_text_input(hook, caller, text, |input| {
            self.conclude(
                self.judge.text(&self.policies, &self.redactor, RuleInput { facts, ..input }),
                input.tool.filter(|_| input.text.is_none()).zip(Some(KeyOrder::none())),
                caller.context.fault().map(str::to_owned),
            )
        })
    }

    /// What a call would run and touch; nothing, for a tool that has no command and no path.
    pub fn effects(
        &self,
        caller: &Caller,
        sample: DescribedCall,
    ) -> Result<crate::rules::shell::Effects, String> {
        let machine = &self.judge.machine(caller, false);
        let resolved = self.judge.resolve(
            &self.policies,
            machine,
            caller,
            &sample.tool,
            &sample.arguments.read(&self.config.limits)?,
        )?;
        Ok(resolved.map(|resolved| resolved.effects).unwrap_or_default())
    }

    /// The verdict on something that is not a call at all.
    pub fn invalid(&self, fault: &str) -> Rehearsed {
        Rehearsed {
            verdict: Verdict::blocked(self.redactor.text(fault).to_string()),
            limited: Vec::new(),
            rendered: Redacted::default(),
        }
    }

    /// Runs every policy's examples against that policy alone, whatever its roles and limit.
    pub fn examples(&self) -> impl Iterator<Item = ExampleResult> {
        self.policies.rules().iter().flat_map(move |rule| {
            rule.examples.iter().map(move |example| {
                let failure = match (self.try_example(rule, example), example.should_match) {
                    (Ok(Some(_)), true) | (Ok(None), false) => None,
                    (Ok(None), true) => Some("should match, but does not".to_owned()),
                    (Ok(Some(why)), false) => Some(format!("should not match, but {why}")),
                    (Err(fault), _) => Some(fault),
                };
                ExampleResult {
                    policy: rule.id.clone(),
                    file: rule.file.clone(),
                    example: self.redactor.value(&example.input),
                    failure,
                }
            })
        })
    }

    fn try_example(&self, rule: &Rule, example: &Example) -> Result<Option<String>, String> {
        let written = example.input.to_string();
        let line = if example.input.is_string() { Line::default() } else { Line::parse(&written)? };
        // An empty place, so that an example's result does not depend on where it is run.
        let caller = line.caller(&Caller::new("example").workspace("/workspace"));
        if let Some(fault) = caller.context.fault() {
            return Err(fault.into());
        }
        let (now, past) = (line.time()?.unwrap_or_else(Timestamp::now), RunPast::default());
        let find = |input: RuleInput| {
            // An example is taken to get the full sandbox and a snapshot, whatever this machine has.
            let facts = &|| Arc::new(SandboxFacts { is_full: true, ..SandboxFacts::default() });
            let confinement = Confinement { facts, host_rules: None, asks_for_access: false };
            let input =
                RuleInput { confinement: Some(confinement), facts: caller.facts(now, Some(&past)), ..input };
            PolicySet::find_alone(rule, &RenderedInput::new(input, &self.redactor))
                .map_err(|undecided| undecided.to_string())
        };
        if let Some(text) = example.input.as_str() {
            return self.with_text_input(rule.hook, &caller, text, find);
        }
        let DescribedCall { tool, arguments } = DescribedCall::parse(&written)?;
        let arguments = arguments.read(&self.config.limits)?;
        let text = (rule.hook != Hook::PreToolCall).then(|| &example.input["result"]);
        let orders = self.policies.key_orders(&[KeyOrder::none(), &tool.key_order], &arguments);
        let input = RuleInput {
            hook: rule.hook,
            text,
            orders: &orders,
            ..RuleInput::of_call(&caller.role, &tool.name, &arguments)
        };
        self.with_effects(input, &caller, &tool, &arguments, find)
    }

    /// At `pre_tool_call`, text that is no rendered call is also read as a shell line.
    fn with_text_input<T>(
        &self,
        hook: Hook,
        caller: &Caller,
        text: &str,
        use_it: impl FnOnce(RuleInput) -> T,
    ) -> T {
        let whole = Value::from(text);
        let as_text = RuleInput::of_text(hook, &caller.role, &whole);
        match (hook == Hook::PreToolCall).then(|| parse_call(text)) {
            None => use_it(as_text),
            Some(Some((tool, arguments))) if text.contains('=') => self.with_effects(
                RuleInput {
                    orders: &self.policies.key_orders(&[KeyOrder::none()], &arguments),
                    ..RuleInput::of_call(&caller.role, tool, &arguments)
                },
                caller,
                &ToolSpec::named(tool, false),
                &arguments,
                use_it,
            ),
            Some(_) => {
                let input = RuleInput { tool: text.split_whitespace().next(), ..as_text };
                self.with_effects(
                    input,
                    caller,
                    &ToolSpec::named(SHELL_TOOL, false),
                    &json!({"command": text}),
                    use_it,
                )
            }
        }
    }

    fn with_effects<T>(
        &self,
        input: RuleInput,
        caller: &Caller,
        tool: &ToolSpec,
        arguments: &Value,
        use_it: impl FnOnce(RuleInput) -> T,
    ) -> T {
        let machine = &self.judge.machine(caller, false);
        let resolved = self.judge.resolve(&self.policies, machine, caller, tool, arguments).ok().flatten();
        let surroundings = resolved.as_ref().map(|resolved| resolved.surroundings());
        use_it(RuleInput {
            effects: resolved.as_ref().map(|resolved| &resolved.effects).zip(surroundings.as_ref()),
            ..input
        })
    }

    fn conclude(
        &self,
        assessed: Result<Assessment, String>,
        tool: Option<(&str, &KeyOrder)>,
        fault: Option<String>,
    ) -> (Rehearsed, Option<Judgement>) {
        let Assessment { judgement, shown, redactor, .. } = match assessed {
            Ok(assessed) => assessed,
            Err(why) => return (self.invalid(&why), None),
        };
        let rendered = tool.map_or_else(
            || shown.as_text(),
            |(tool, order)| shown.rendered(&self.redactor.text(tool), order),
        );
        if let Some(fault) = fault {
            return (Rehearsed { rendered, ..self.invalid(&redactor.text(&fault)) }, None);
        }
        let limited = judgement.matches().iter().filter(|found| found.rule.depends_on_history());
        let limited = limited.map(|found| found.rule.id.clone()).collect();
        let mut rehearsed = Rehearsed { verdict: Verdict::blocked(String::new()), limited, rendered };
        rehearsed.set_verdict(judgement.verdict());
        (rehearsed, Some(judgement))
    }
}

/// The form that `docket policies test --json` prints.
impl Serialize for Rehearsed {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Verdict { action, reason, matches, shadow } = &self.verdict;
        let matches: Vec<_> = matches
            .iter()
            .map(|found| json!({"id": found.rule.id, "action": found.rule.action, "why": found.why}))
            .collect();
        let mut fields = json!({"action": action, "rules": self.verdict.rules(), "reason": reason, "rendered": self.rendered, "matches": matches, "limited": self.limited});
        if let Some(shadow) = shadow {
            fields["shadow"] = json!(shadow);
        }
        fields.serialize(to)
    }
}
