//! Judges a call or a text and masks it. Real calls and `policies test` share this, so they cannot disagree.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::Value;

use crate::policy::{Defaults, Hook, Judgement, PolicySet, Subject, Topic};
use crate::redact::{Kind, Masks, Redacted, Redactor};
use crate::tool::Effect;

pub(super) struct Assessment<'r> {
    pub(super) judgement: Judgement,
    /// The content as it may be shown and stored.
    pub(super) shown: Redacted<Value>,
    /// Also knows the secrets that the content holds.
    pub(super) redactor: Cow<'r, Redactor>,
    /// For a text: what to mask before it is passed on, without and with the `redact` rules.
    pub(super) passed_on: [Masks; 2],
}

/// The error says why there is no verdict, which refuses the call.
pub(super) fn assess<'r>(
    policies: &PolicySet,
    defaults: Defaults,
    redactor: &'r Redactor,
    topic: Topic,
    effect: Option<Effect>,
) -> Result<Assessment<'r>, String> {
    let assess = || {
        let subject = Subject::new(topic, redactor);
        let judgement = policies.judge(&subject, effect, defaults)?;
        let mut passed_on = [Masks::default(), Masks::default()];
        if topic.hook != Hook::PreToolCall {
            // The app's own secrets are for no model and no reader, whatever the rules say.
            passed_on.iter_mut().for_each(|masks| masks.add_kinds(subject.secrets(), &[Kind::Registered]));
        }
        judgement.mask(&subject, &mut passed_on[1])?;
        let mut hidden = subject.secrets().clone();
        hidden.add_kinds(&passed_on[1], &[Kind::Policy]);
        let (shown, redactor) = redactor.value_with(subject.content(), hidden);
        Ok(Assessment { judgement, shown, redactor, passed_on })
    };
    match catch_unwind(AssertUnwindSafe(assess)) {
        Ok(assessed) => assessed.map_err(|undecided: crate::policy::Undecided| undecided.to_string()),
        Err(_) => Err("docket failed while judging this; please report it".into()),
    }
}

impl<'a> Topic<'a> {
    pub(super) fn of_call(
        role: &'a str,
        tool: &'a str,
        arguments: &'a Value,
        schema: Option<&'a Value>,
    ) -> Self {
        Self {
            hook: Hook::PreToolCall,
            role,
            tool: Some(tool),
            arguments: Some(arguments),
            schema,
            text: None,
        }
    }

    pub(super) fn of_text(hook: Hook, role: &'a str, text: &'a Value) -> Self {
        Self { hook, role, tool: None, arguments: None, schema: None, text: Some(text) }
    }
}
