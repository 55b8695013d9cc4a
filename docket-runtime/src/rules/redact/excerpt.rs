//! Bounds what the log keeps of a big value. Cutting comes after masking, so that no cut can split
//! a secret and leave half of it unrecognised.

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{Redacted, Shown};

/// Even when the budget is spent, a short value such as a recipient stays whole.
const ALWAYS_KEPT: usize = 200;
/// How many members of a call are kept beyond its budget.
const MOST_ARGUMENTS: usize = 32;

impl Redacted {
    /// About `budget` bytes: the start and the end, with the size and digest of the whole between.
    pub(crate) fn excerpt(&self, budget: usize) -> Self {
        Self(cut(&self.0, budget))
    }
}

impl Redacted<Value> {
    /// At most `budget` bytes from the start of a text, and `…` for the rest. Any other value is left whole.
    pub(crate) fn start(self, budget: usize) -> Self {
        match &self.0 {
            Value::String(text) if text.len() > budget => {
                Self(format!("{}…", &text[..text.floor_char_boundary(budget)]).into())
            }
            _ => self,
        }
    }

    /// About `budget` bytes of the value, in its own shape.
    pub(crate) fn excerpt(&self, budget: usize) -> Self {
        excerpt_of(&self.0, budget)
    }
}

impl Shown<'_> {
    pub(crate) fn excerpt(&self, budget: usize) -> Redacted<Value> {
        excerpt_of(&self.0, budget)
    }
}

fn excerpt_of(masked: &Value, mut budget: usize) -> Redacted<Value> {
    let longest = budget / 2;
    Redacted(bounded(masked, &mut budget, longest, MOST_ARGUMENTS))
}

fn note(what: &str, whole: &[u8]) -> String {
    format!("[CUT: {what}, {} bytes in all, sha256 {}]", whole.len(), hex::encode(Sha256::digest(whole)))
}

fn cut(text: &str, budget: usize) -> String {
    if text.len() <= budget {
        return text.to_owned();
    }
    let start = text.floor_char_boundary(budget * 3 / 4);
    let end = text.ceil_char_boundary(text.len() - budget / 4);
    format!("{}{}{}", &text[..start], note(&format!("{} bytes", end - start), text.as_bytes()), &text[end..])
}

fn bounded(value: &Value, budget: &mut usize, longest: usize, at_least: usize) -> Value {
    let rest = |count: usize| Value::from(note(&format!("{count} more"), value.to_string().as_bytes()));
    let mut spend = |bytes: usize| *budget = budget.saturating_sub(bytes + 4);
    match value {
        Value::String(text) => {
            let kept = cut(text, longest.min(*budget).max(ALWAYS_KEPT));
            *budget = budget.saturating_sub(kept.len() + 4);
            kept.into()
        }
        Value::Array(items) => {
            spend(0);
            let mut kept = Vec::new();
            for item in items {
                if *budget == 0 {
                    kept.push(rest(items.len() - kept.len()));
                    break;
                }
                kept.push(bounded(item, budget, longest, 0));
            }
            kept.into()
        }
        Value::Object(members) => {
            spend(0);
            let mut kept = Map::new();
            for (key, item) in members {
                if *budget == 0 && kept.len() >= at_least {
                    kept.insert("[CUT]".into(), rest(members.len() - kept.len()));
                    break;
                }
                let key = cut(key, ALWAYS_KEPT);
                *budget = budget.saturating_sub(key.len());
                kept.insert(key, bounded(item, budget, longest, 0));
            }
            kept.into()
        }
        _ => {
            spend(value.to_string().len());
            value.clone()
        }
    }
}
