//! Judges a call or a text, and masks it. It writes nothing, so real calls and `policies test` can share it,
//! and cannot disagree.

mod approval_details;
mod containment;
mod file_change;
mod given_access;
mod guard;
mod offer;
mod parts;
mod rehearsal;
mod sandbox_access;
mod scenario;
mod secrets;

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::{Caller, MinimumVerdict};
use crate::base::home::Home;
use crate::base::settings::{Config, SandboxSettings};
use crate::exec::disk::{DiskFacts, Machine, Places, SandboxState};
use crate::exec::effects::ResolvedEffects;
use crate::exec::git_facts::RunsGit;
use crate::exec::tool::ToolSpec;
use crate::rules::policy::{
    Action, Confinement, Defaults, Facts, Hook, Judgement, PolicySet, RenderedInput, RuleInput, ToolKind,
    Undecided,
};
use crate::rules::redact::{Kind, Masks, Redacted, Redactor, Shown};
use crate::rules::render::KeyOrder;
use crate::rules::shell::{Access, File, PathScope, Surroundings};
use guard::Guard;
pub use rehearsal::{ExampleResult, Rehearsal, Rehearsed};
pub use scenario::{Played, Scenario};
pub(super) use secrets::{Secrecy, without_values};

/// How much of a command a reason quotes.
const QUOTED_BYTES: usize = 600;

/// What judging needs besides the policies.
pub(super) struct Judge {
    defaults: Defaults,
    sandbox: SandboxSettings,
    #[cfg(feature = "builtin")]
    snapshots: crate::base::settings::SnapshotSettings,
    pub(super) guard: Guard,
    places: Arc<OnceLock<Places>>,
    home: Option<Home>,
}

/// A call with all that is needed to judge it: its tool, its caller, the policies, and what it would touch.
pub(super) struct ResolvedCall<'a> {
    pub(super) policies: &'a PolicySet,
    pub(super) machine: &'a Arc<Machine>,
    pub(super) caller: &'a Caller,
    pub(super) spec: &'a ToolSpec,
    pub(super) arguments: &'a Value,
    /// The order that the arguments' keys came in.
    pub(super) arrival: &'a KeyOrder,
    pub(super) resolved: Option<&'a ResolvedEffects>,
    pub(super) facts: Facts<'a>,
}

pub(super) struct Assessment<'r> {
    pub(super) judgement: Judgement,
    /// The content as it may be shown and stored.
    pub(super) shown: Shown<'r>,
    /// Also knows the secrets that the content holds.
    pub(super) redactor: Cow<'r, Redactor>,
    /// For a text: what to mask before it is passed on, without and with the `redact` rules.
    pub(super) passed_on: [Masks; 2],
}

impl Judge {
    pub(super) fn new(config: &Config, home: Option<&Home>) -> Self {
        Self {
            defaults: config.defaults,
            sandbox: config.sandbox.clone(),
            #[cfg(feature = "builtin")]
            snapshots: config.snapshots,
            guard: Guard::new(home),
            places: Arc::default(),
            home: home.cloned(),
        }
    }

    pub(super) fn sandbox_here(&self) -> SandboxState {
        match &self.sandbox {
            settings if !settings.enabled => SandboxState::Off,
            settings if crate::exec::sandbox::exists(settings) => SandboxState::On,
            _ => SandboxState::Missing,
        }
    }

    fn sandbox_on(&self, machine: &Machine) -> SandboxState {
        machine.sandbox().unwrap_or_else(|| self.sandbox_here())
    }

    fn cannot_contain(&self, machine: &Machine) -> bool {
        self.sandbox_on(machine) == SandboxState::Missing
            || machine.sandbox().is_none() && crate::exec::sandbox::lacks_supervisor(&self.sandbox)
    }

    /// The machine that the caller's paths are on. `for_server` makes it note what is looked up there.
    pub(super) fn machine(&self, caller: &Caller, for_server: bool) -> Arc<Machine> {
        self.machine_in_run(caller, for_server, None)
    }

    /// The same for a call of a run, which is given by its sandbox's name. Without one, git is taken as it is now.
    pub(super) fn machine_in_run(
        &self,
        caller: &Caller,
        for_server: bool,
        run: Option<&str>,
    ) -> Arc<Machine> {
        let git = || Box::new(RunsGit::of(self.home.as_ref(), &caller.workspace, run));
        Arc::new(match &caller.options.disk {
            Some(facts) => Machine::Described { facts: facts.clone(), unanswered: OnceLock::new() },
            None if for_server => Machine::noting(self.places.clone(), self.sandbox_here(), git()),
            None => Machine::this(self.places.clone(), git()),
        })
    }

    /// Looks up on this disk all that a server will need to judge the call, and to show it to an approver.
    /// It gives that, and the call's effects.
    pub(super) fn look_around(
        &self,
        policies: &PolicySet,
        caller: &Caller,
        spec: &ToolSpec,
        arguments: &Value,
    ) -> Option<(Option<Arc<DiskFacts>>, Option<ResolvedEffects>)> {
        let (machine, redactor) =
            (&self.machine_in_run(caller, true, caller.run.as_deref()), Redactor::default());
        if caller.run.is_some() && ResolvedEffects::is_needed(spec, arguments) {
            machine.begin_run();
        }
        let resolved = self.resolve(policies, machine, caller, spec, arguments).ok()?;
        let call = ResolvedCall {
            policies,
            machine,
            caller,
            spec,
            arguments,
            arrival: KeyOrder::none(),
            resolved: resolved.as_ref(),
            facts: Facts::default(),
        };
        let assessed = self.call(&call, &redactor).ok()?;
        call.approval_details(self, &assessed);
        call.fingerprint(&assessed.judgement);
        Some((machine.facts(), resolved))
    }

    /// The error tells the model how to repair the call.
    pub(super) fn resolve(
        &self,
        policies: &PolicySet,
        machine: &Arc<Machine>,
        caller: &Caller,
        spec: &ToolSpec,
        arguments: &Value,
    ) -> Result<Option<ResolvedEffects>, String> {
        let look = || {
            let mut resolved = place(caller, machine).look(spec, arguments, policies.programs())?;
            let is_hidden = |file: &File, surroundings: &Surroundings| {
                crate::exec::sandbox::is_restricted(policies, &caller.role, &spec.name, file, surroundings)
            };
            resolved.add_carried_files(is_hidden);
            // git may give any content to a new file with a secret's name.
            resolved.add_git_forecasts(|file, surroundings| {
                let read = File { access: Access::Read, ..file.clone() };
                is_hidden(file, surroundings)
                    && (!is_hidden(&read, surroundings)
                        || surroundings.files.was_tracked(&file.path)
                        || policies.restricts(&caller.role, &spec.name, file.clone(), true, surroundings))
            });
            if spec.name == "grep" && !spec.is_builtin {
                resolved.add_searched_files(&arguments["glob"], is_hidden);
            }
            resolved.reconcile_with_server();
            Ok(resolved)
        };
        ResolvedEffects::is_needed(spec, arguments).then(|| fail_closed(look)).transpose()
    }

    /// The error says why there is no verdict, which refuses the call.
    pub(super) fn call<'r>(
        &self,
        call: &ResolvedCall<'r>,
        redactor: &'r Redactor,
    ) -> Result<Assessment<'r>, String> {
        let ResolvedCall { policies, caller, spec, resolved, .. } = *call;
        let secrets = fail_closed(|| Ok(call.secrets_bound_for_files(redactor)))?;
        if call.machine.is_noting() {
            fail_closed(|| {
                call.note_sandbox_facts(redactor);
                Ok(())
            })?;
        }
        let mut assessed = call.with_rule_input(|input| {
            self.assess(policies, redactor, (input, call.arguments), Some(spec.tool_kind()), &secrets)
        })?;
        let judgement = &mut assessed.judgement;
        if let Some(why) = fail_closed(|| Ok(self.guard.objection(call)))? {
            judgement.require(Action::Block, why);
        }
        let is_confined = || spec.is_builtin && self.sandbox_on(call.machine) == SandboxState::On;
        if let Some(why) = guard::poses_as_a_person(call, is_confined) {
            judgement.hold(assessed.redactor.text(&why).excerpt(QUOTED_BYTES).to_string());
        }
        if let Some(MinimumVerdict { action, reason }) = &caller.options.minimum {
            match (*action, assessed.redactor.text(reason).excerpt(QUOTED_BYTES).to_string()) {
                (Action::RequireApproval, reason) => judgement.hold(reason),
                (action, reason) => judgement.require(action, reason),
            }
        }
        if let Some(resolved) = resolved {
            if call.asks_beyond_the_rules(judgement) {
                judgement.require(Action::RequireApproval, "it asks for more than the sandbox gives");
            }
            let code = resolved.effects.commands.iter().find(|command| command.runs_code);
            if let Some(command) = code.filter(|_| self.cannot_contain(call.machine)) {
                judgement.require(Action::RequireApproval, format!("`{}` runs the workspace's code, and this system offers no sandbox (see `docket doctor`)", command.source));
            }
            judgement.reword(&|why| assessed.redactor.text(why).excerpt(QUOTED_BYTES).to_string());
        }
        Ok(assessed)
    }

    /// Whether a call that passes does so by a rule, or by only reading the workspace, rather than by a
    /// default; and runs none of the workspace's code outside the sandbox.
    pub(super) fn vouches_for(&self, call: &ResolvedCall, assessed: &Assessment) -> bool {
        let ResolvedCall { spec, resolved, .. } = *call;
        let is_confined = spec.is_builtin && self.sandbox_on(call.machine) != SandboxState::Off;
        if !is_confined
            && resolved
                .is_some_and(|resolved| resolved.effects.commands.iter().any(|command| command.runs_code))
        {
            return false;
        }
        let names_files = resolved
            .is_some_and(|resolved| resolved.effects.files().any(|file| file.scope != PathScope::Guess));
        if spec.tool_kind() == ToolKind::Reads && !names_files {
            return assessed.judgement.coverage.call;
        }
        if self.defaults.write >= Action::RequireApproval {
            return true;
        }
        let strictly = call.judgement(&assessed.redactor, Defaults::default());
        strictly.is_ok_and(|judgement| judgement.into_verdict().action < Action::RequireApproval)
    }

    /// The rules' verdict alone, with no default.
    pub(super) fn text<'r>(
        &self,
        policies: &PolicySet,
        redactor: &'r Redactor,
        input: RuleInput<'r>,
    ) -> Result<Assessment<'r>, String> {
        self.assess(policies, redactor, (input, input.content()), None, &Masks::default())
    }

    /// A text's judgement and the text under its masks, unless the rules refuse it or would ask a person.
    pub(super) fn passed_unasked(
        &self,
        policies: &PolicySet,
        redactor: &Redactor,
        input: RuleInput,
    ) -> Option<(Judgement, Value)> {
        let Assessment { judgement, passed_on: [_, masks], .. } =
            self.text(policies, redactor, input).ok()?;
        (judgement.verdict().action < Action::RequireApproval)
            .then_some((judgement, masks.apply(input.text?)))
    }

    /// The caller's context as it may be shown and stored, and a redactor that also knows the secrets in it.
    /// `input` is the call or text that it comes with.
    pub(super) fn shown_context<'r>(
        &self,
        policies: &PolicySet,
        redactor: &'r Redactor,
        caller: &Caller,
        input: RuleInput,
    ) -> (Option<Redacted<Value>>, Cow<'r, Redactor>) {
        let Some(facts) = caller.context.given() else { return (None, Cow::Borrowed(redactor)) };
        let tool = input.tool.unwrap_or_default();
        let as_call = RuleInput { facts: input.facts, ..RuleInput::of_call(input.role, tool, facts) };
        let (shown, redactor) =
            redactor.value_with(facts, policies.masks_in(&RenderedInput::new(as_call, redactor)));
        (Some(shown.into_owned()), redactor)
    }

    /// `content` is that of `input`, which may not live as long.
    fn assess<'r>(
        &self,
        policies: &PolicySet,
        redactor: &'r Redactor,
        (input, content): (RuleInput, &'r Value),
        tool_kind: Option<ToolKind>,
        more_secrets: &Masks,
    ) -> Result<Assessment<'r>, String> {
        let assess = || -> Result<_, Undecided> {
            let subject = RenderedInput::new(input, redactor);
            let judgement = policies.judge_with_shadows(&subject, tool_kind, self.defaults)?;
            let mut passed_on = [Masks::default(), Masks::default()];
            if input.hook != Hook::PreToolCall {
                // The app's own secrets are for no model and no reader, whatever the rules say.
                passed_on
                    .iter_mut()
                    .for_each(|masks| masks.add_kinds(subject.secrets(), &[Kind::Registered]));
            }
            judgement.mask(&subject, &mut passed_on[1])?;
            let mut hidden = subject.secrets().clone();
            hidden.add_kinds(&passed_on[1], &[Kind::Policy]);
            hidden.add_kinds(more_secrets, &[Kind::Named]);
            let (shown, redactor) = redactor.value_with(content, hidden);
            Ok(Assessment { judgement, shown, redactor, passed_on })
        };
        fail_closed(|| assess().map_err(|undecided| undecided.to_string()))
    }
}

impl ResolvedCall<'_> {
    fn with_rule_input<T>(&self, use_it: impl FnOnce(RuleInput) -> T) -> T {
        let Self { caller, spec, arguments, resolved, .. } = *self;
        let surroundings = resolved.map(ResolvedEffects::surroundings);
        let effects = resolved.map(|resolved| &resolved.effects).zip(surroundings.as_ref());
        let orders = self.policies.key_orders(&[self.key_order(), &spec.key_order], arguments);
        let host_rules = caller.options.hosted.as_ref().and_then(|hosted| hosted.rules.as_ref());
        let confinement = Confinement {
            facts: &|| self.sandbox_facts(),
            host_rules: host_rules.map(|rules| &*rules.policies),
            asks_for_access: spec.shell_line.is_some() && !self.written_access().is_empty(),
        };
        use_it(RuleInput {
            effects,
            confinement: spec.shell_line.is_some().then_some(confinement),
            orders: &orders,
            facts: self.facts,
            ..RuleInput::of_call(&caller.role, &spec.name, arguments)
        })
    }

    /// The order in which the call is written for people, and for a rule that allows.
    pub(super) fn key_order(&self) -> &KeyOrder {
        self.arrival.or_else(&self.spec.key_order)
    }

    /// Whether it only passes time. A task that repeats such calls is polling, and not stuck.
    pub(super) fn waits(&self) -> bool {
        let is_a_wait =
            |name: &str| name.split(['_', '-', '.']).any(|word| ["sleep", "wait"].contains(&word));
        let mut commands = self.resolved.iter().flat_map(|resolved| &resolved.effects.commands);
        is_a_wait(&self.spec.name) || commands.any(|command| is_a_wait(command.name()))
    }

    /// The strictest thing that the guard or a restricting rule says. The defaults have no part in it.
    pub(super) fn objection(&self, judge: &Judge, assessed: &Assessment) -> Option<MinimumVerdict> {
        let by_guard =
            judge.guard.objection(self).map(|reason| MinimumVerdict { action: Action::Block, reason });
        let restricting =
            assessed.judgement.matches().iter().filter(|found| found.rule.action >= Action::RequireApproval);
        let strictest = restricting
            .filter(|found| !found.rule.depends_on_history())
            .max_by_key(|found| found.rule.action);
        MinimumVerdict::stricter(
            strictest.map(|found| MinimumVerdict { action: found.rule.action, reason: found.reason() }),
            by_guard,
        )
    }

    pub(super) fn judgement(&self, redactor: &Redactor, defaults: Defaults) -> Result<Judgement, Undecided> {
        self.with_rule_input(|input| {
            self.policies.judge(&RenderedInput::new(input, redactor), Some(self.spec.tool_kind()), defaults)
        })
    }
}

/// The caller's workspace and folder on its machine, with no effects yet.
fn place(caller: &Caller, machine: &Arc<Machine>) -> ResolvedEffects {
    ResolvedEffects::empty(&caller.workspace, caller.options.folder.as_deref(), machine.clone())
}

fn fail_closed<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err("docket failed while judging this; please report it".into()))
}
