//! Judges a call or a text and masks it. Real calls and `policies test` share this, so they cannot disagree.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::Caller;
use super::guard::Guard;
use crate::config::{Config, SandboxSettings};
use crate::home::Home;
use crate::policy::{Action, Defaults, Hook, Judgement, Nature, PolicySet, Subject, Topic, Undecided};
use crate::redact::{Kind, Masks, Redacted, Redactor};
use crate::render::KeyOrder;
use crate::shell::{File, Reach, Surroundings};
use crate::survey::{Places, Survey};
use crate::tool::ToolSpec;

/// How much of a command a reason quotes.
const QUOTED_BYTES: usize = 600;

/// What judging needs besides the policies.
pub(crate) struct Judge {
    pub(super) defaults: Defaults,
    pub(crate) sandbox: SandboxSettings,
    pub(crate) guard: Guard,
    places: OnceLock<Arc<Places>>,
}

/// A call that is ready to be judged.
pub(super) struct Call<'a> {
    pub(super) policies: &'a PolicySet,
    pub(super) caller: &'a Caller,
    pub(super) spec: &'a ToolSpec,
    pub(super) arguments: &'a Value,
    /// The order that the arguments' keys came in.
    pub(super) arrival: &'a KeyOrder,
    pub(super) survey: Option<&'a Survey>,
}

pub(super) struct Assessment<'r> {
    pub(super) judgement: Judgement,
    /// The content as it may be shown and stored.
    pub(super) shown: Redacted<Value>,
    /// Also knows the secrets that the content holds.
    pub(super) redactor: Cow<'r, Redactor>,
    /// For a text: what to mask before it is passed on, without and with the `redact` rules.
    pub(super) passed_on: [Masks; 2],
}

impl Judge {
    pub(crate) fn new(config: &Config, home: Option<&Home>) -> Self {
        Self {
            defaults: config.defaults,
            sandbox: config.sandbox.clone(),
            guard: Guard::new(home),
            places: OnceLock::new(),
        }
    }

    pub(super) fn has_sandbox(&self) -> bool {
        self.sandbox.enabled && crate::sandbox::exists(&self.sandbox)
    }

    pub(crate) fn place(&self, caller: &Caller) -> Survey {
        Survey::empty(
            &caller.workspace,
            caller.folder.as_deref(),
            self.places.get_or_init(|| Arc::new(Places::of_this_process())).clone(),
        )
    }

    /// The error tells the model how to repair the call.
    pub(super) fn survey(
        &self,
        policies: &PolicySet,
        caller: &Caller,
        spec: &ToolSpec,
        arguments: &Value,
    ) -> Result<Option<Survey>, String> {
        let look = || {
            let mut survey = self.place(caller).look(spec, arguments, policies.programs())?;
            let is_hidden = |file: &File, surroundings: &Surroundings| {
                crate::sandbox::shields(policies, &caller.role, &spec.name, file, surroundings)
            };
            survey.add_carried_files(is_hidden);
            if spec.name == "grep" && !spec.is_builtin {
                survey.add_searched_files(&arguments["glob"], is_hidden);
            }
            Ok(survey)
        };
        Survey::is_needed(spec, arguments).then(|| fail_closed(look)).transpose()
    }

    /// The error says why there is no verdict, which refuses the call.
    pub(super) fn call<'r>(&self, call: &Call, redactor: &'r Redactor) -> Result<Assessment<'r>, String> {
        let Call { policies, caller, spec, survey, .. } = *call;
        let secrets = fail_closed(|| Ok(call.secrets_bound_for_files(redactor)))?;
        let mut assessed =
            call.with_topic(|topic| self.assess(policies, redactor, topic, Some(spec.nature()), &secrets))?;
        let judgement = &mut assessed.judgement;
        if let Some(why) = fail_closed(|| Ok(self.guard.objection(call, || self.place(caller))))? {
            judgement.require(Action::Block, why);
        }
        if let Some((action, why)) = &caller.floor {
            judgement.require(*action, assessed.redactor.text(why).to_string());
        }
        if let Some(survey) = survey {
            if !call.asked_access().is_empty() {
                judgement.require(Action::RequireApproval, "it asks for more than the sandbox gives");
            }
            let code = survey.effects.commands.iter().find(|command| command.runs_code);
            if let Some(command) =
                code.filter(|_| self.sandbox.enabled && !crate::sandbox::exists(&self.sandbox))
            {
                judgement.require(Action::RequireApproval, format!("`{}` runs the workspace's code, and this system offers no sandbox (see `docket doctor`)", command.source));
            }
            judgement.reword(|why| assessed.redactor.text(why).excerpt(QUOTED_BYTES).to_string());
        }
        Ok(assessed)
    }

    /// Whether a call that passes does so by a rule, or by only reading the workspace, rather than by a
    /// default; and runs none of the workspace's code outside the sandbox.
    pub(super) fn vouches_for(&self, call: &Call, assessed: &Assessment) -> bool {
        let Call { spec, survey, .. } = *call;
        let is_confined = spec.is_builtin && self.sandbox.enabled;
        if !is_confined
            && survey.is_some_and(|survey| survey.effects.commands.iter().any(|command| command.runs_code))
        {
            return false;
        }
        let names_files =
            survey.is_some_and(|survey| survey.effects.files().any(|file| file.reach != Reach::Guess));
        if spec.nature() == Nature::Reads && !names_files {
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
        topic: Topic,
    ) -> Result<Assessment<'r>, String> {
        self.assess(policies, redactor, topic, None, &Masks::default())
    }

    fn assess<'r>(
        &self,
        policies: &PolicySet,
        redactor: &'r Redactor,
        topic: Topic,
        nature: Option<Nature>,
        more_secrets: &Masks,
    ) -> Result<Assessment<'r>, String> {
        let assess = || -> Result<_, Undecided> {
            let subject = Subject::new(topic, redactor);
            let judgement = policies.judge(&subject, nature, self.defaults)?;
            let mut passed_on = [Masks::default(), Masks::default()];
            if topic.hook != Hook::PreToolCall {
                // The app's own secrets are for no model and no reader, whatever the rules say.
                passed_on
                    .iter_mut()
                    .for_each(|masks| masks.add_kinds(subject.secrets(), &[Kind::Registered]));
            }
            judgement.mask(&subject, &mut passed_on[1])?;
            let mut hidden = subject.secrets().clone();
            hidden.add_kinds(&passed_on[1], &[Kind::Policy]);
            hidden.add_kinds(more_secrets, &[Kind::Named]);
            let (shown, redactor) = redactor.value_with(subject.content(), hidden);
            Ok(Assessment { judgement, shown, redactor, passed_on })
        };
        fail_closed(|| assess().map_err(|undecided| undecided.to_string()))
    }
}

impl Call<'_> {
    fn with_topic<T>(&self, use_it: impl FnOnce(Topic) -> T) -> T {
        let Self { caller, spec, arguments, survey, .. } = *self;
        let surroundings = survey.map(Survey::surroundings);
        let effects = survey.map(|survey| &survey.effects).zip(surroundings.as_ref());
        let orders = self.policies.key_orders(&[self.key_order(), &spec.key_order], arguments);
        use_it(Topic { effects, orders: &orders, ..Topic::of_call(&caller.role, &spec.name, arguments) })
    }

    /// The order in which the call is written for people, and for a rule that allows.
    pub(super) fn key_order(&self) -> &KeyOrder {
        self.arrival.or_else(&self.spec.key_order)
    }

    pub(super) fn judgement(&self, redactor: &Redactor, defaults: Defaults) -> Result<Judgement, Undecided> {
        self.with_topic(|topic| {
            self.policies.judge(&Subject::new(topic, redactor), Some(self.spec.nature()), defaults)
        })
    }
}

fn fail_closed<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err("docket failed while judging this; please report it".into()))
}

impl<'a> Topic<'a> {
    pub(super) fn of_call(role: &'a str, tool: &'a str, arguments: &'a Value) -> Self {
        Self {
            hook: Hook::PreToolCall,
            role,
            tool: Some(tool),
            arguments: Some(arguments),
            orders: &[],
            text: None,
            effects: None,
        }
    }

    pub(super) fn of_text(hook: Hook, role: &'a str, text: &'a Value) -> Self {
        Self { hook, role, tool: None, arguments: None, orders: &[], text: Some(text), effects: None }
    }
}
