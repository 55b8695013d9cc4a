//! A reply as its provider sent it. Providers put reasoning and signatures there, and want them back.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Message, Prompt};

/// A reply in its provider's own form. It goes back only to the API and the model that it came from.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Original {
    api: String,
    model: String,
    content: Value,
    /// The provider refused the earlier originals, so this reply was made without them.
    pub(super) follows_no_other: bool,
}

impl Original {
    /// For a [`Model`](super::Model) of your own, which gets `content` back from [`Prompt::history`].
    pub fn new(api: &str, model: &str, content: Value) -> Self {
        Self { api: api.into(), model: model.into(), content, follows_no_other: false }
    }
}

impl<'a> Prompt<'a> {
    /// Each message, with the content of its [`Original`] if it came from this API and model.
    pub fn history(&self, api: &str, model: &str) -> Vec<(&'a Message, Option<&'a Value>)> {
        let originals = self.originals;
        let original = |at: usize| {
            originals.get(at)?.as_ref().filter(|original| original.api == api && original.model == model)
        };
        let first_sent = (0..originals.len())
            .rfind(|at| original(*at).is_some_and(|original| original.follows_no_other))
            .unwrap_or(0);
        let content = |at| original(at).filter(|_| at >= first_sent).map(|original| &original.content);
        self.messages.iter().enumerate().map(|(at, message)| (message, content(at))).collect()
    }

    pub(super) fn has_originals(&self, api: &str, model: &str) -> bool {
        self.history(api, model).iter().any(|(_, original)| original.is_some())
    }

    /// For a provider that no longer accepts its own signatures, as after the instructions have changed.
    pub(super) fn without_originals(self) -> Self {
        Self { originals: &[], ..self }
    }

    /// The original of a reply to this prompt.
    pub(super) fn original_of_reply(&self, api: &str, model: &str, content: Value) -> Option<Original> {
        let follows_no_other = !self.has_originals(api, model);
        Some(Original { follows_no_other, ..Original::new(api, model, content) })
    }
}
