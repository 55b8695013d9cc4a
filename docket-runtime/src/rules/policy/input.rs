//! The call or text that rules are run on, and its rendered lines. A pattern sees several spellings of
//! the same content, so that escapes or invisible characters cannot hide a match.

use std::cell::OnceCell;

use jiff::Timestamp;
use serde_json::Value;

use super::{Confinement, Hook, RunPast};
use crate::rules::redact::{Masks, Redactor, each_leaf};
use crate::rules::render::{KeyOrder, Leaf, Line, Spelling, members};
use crate::rules::shell::{Effects, Surroundings};

/// A call, or some text, at one hook.
#[derive(Clone, Copy)]
pub(crate) struct RuleInput<'a> {
    pub(crate) hook: Hook,
    pub(crate) role: &'a str,
    /// The tool that is called, or whose result this is.
    pub(crate) tool: Option<&'a str>,
    pub(crate) arguments: Option<&'a Value>,
    /// The orders in which patterns see the arguments. A rule that allows sees only the first.
    pub(crate) orders: &'a [&'a KeyOrder],
    /// The text or result. Without it, patterns see the call.
    pub(crate) text: Option<&'a Value>,
    /// What the call would run and touch, and where.
    pub(crate) effects: Option<(&'a Effects, &'a Surroundings<'a>)>,
    /// For a shell line: how it will be run.
    pub(crate) confinement: Option<Confinement<'a>>,
    pub(crate) facts: Facts<'a>,
}

/// What rules know besides the call itself. A model sets none of it. What is `None` is not known, so a
/// rule that needs it cannot tell.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Facts<'a> {
    pub(crate) agent: &'a str,
    /// An empty object, if the app gave none.
    pub(crate) context: Option<&'a Value>,
    pub(crate) now: Option<Timestamp>,
    pub(crate) past: Option<&'a RunPast>,
}

impl<'a> RuleInput<'a> {
    /// The JSON that patterns see and masks cover.
    pub(crate) fn content(&self) -> &'a Value {
        self.text.or(self.arguments).unwrap_or(&Value::Null)
    }

    pub(crate) fn of_call(role: &'a str, tool: &'a str, arguments: &'a Value) -> Self {
        Self {
            hook: Hook::PreToolCall,
            role,
            tool: Some(tool),
            arguments: Some(arguments),
            orders: &[],
            text: None,
            effects: None,
            confinement: None,
            facts: Facts::default(),
        }
    }

    pub(crate) fn of_text(hook: Hook, role: &'a str, text: &'a Value) -> Self {
        Self {
            hook,
            role,
            tool: None,
            arguments: None,
            orders: &[],
            text: Some(text),
            effects: None,
            confinement: None,
            facts: Facts::default(),
        }
    }
}

/// A [`RuleInput`] with the lines that patterns search. Each form is rendered once, when a rule first needs it.
pub(crate) struct RenderedInput<'a> {
    pub(crate) input: RuleInput<'a>,
    pub(super) redactor: &'a Redactor,
    whole: OnceCell<Vec<Line<'a>>>,
    /// Each argument of a call alone, after the tool's name.
    parts: OnceCell<Vec<Line<'a>>>,
    commands: OnceCell<Vec<String>>,
    secrets: OnceCell<Masks>,
}

impl<'a> RenderedInput<'a> {
    pub(crate) fn new(input: RuleInput<'a>, redactor: &'a Redactor) -> Self {
        Self {
            input,
            redactor,
            whole: OnceCell::new(),
            parts: OnceCell::new(),
            commands: OnceCell::new(),
            secrets: OnceCell::new(),
        }
    }

    pub(crate) fn content(&self) -> &'a Value {
        self.input.content()
    }

    pub(crate) fn secrets(&self) -> &Masks {
        self.secrets.get_or_init(|| match self.input.hook {
            Hook::PostToolCall => self.redactor.find_in_result(self.content()),
            _ => self.redactor.find(self.content()),
        })
    }

    /// The shell line that the call runs.
    pub(super) fn line(&self) -> &'a str {
        self.input.arguments.and_then(|arguments| arguments["command"].as_str()).unwrap_or_default()
    }

    /// Whether this part of a shell line holds a secret.
    pub(super) fn would_mask(&self, part: &str) -> bool {
        self.redactor.find(&serde_json::json!({"command": part})).kinds().next().is_some()
    }

    /// The commands of a shell line, each in the ways that a pattern should see it.
    pub(super) fn command_lines(&self) -> &[String] {
        let of_effects = || self.input.effects.map(|(effects, _)| super::anchors::command_lines(effects));
        self.commands.get_or_init(|| of_effects().unwrap_or_default())
    }

    /// Every distinct way to write the content. The first is the whole of it, verbatim.
    pub(super) fn lines(&self) -> impl Iterator<Item = &Line<'a>> {
        let parts = || {
            self.input
                .tool
                .filter(|_| self.input.text.is_none())
                .map(|tool| argument_lines(tool, self.content()))
                .unwrap_or_default()
        };
        self.whole().iter().chain(std::iter::once_with(move || self.parts.get_or_init(parts)).flatten())
    }

    /// Calls `look` with enough text that every piece of up to `reach` bytes from any line occurs in
    /// it. The index searches this, which is cheaper than rendering each argument as a line of its own.
    pub(super) fn each_stretch(&self, reach: usize, mut look: impl FnMut(&str)) {
        let mut joined = String::new();
        for Line { text, later_arguments, .. } in self.whole() {
            look(text);
            for (number, start) in later_arguments.iter().enumerate().filter(|_| reach > 0) {
                let end = text
                    .ceil_char_boundary(start + reach)
                    .min(*later_arguments.get(number + 1).unwrap_or(&usize::MAX));
                joined.clear();
                joined.extend([self.input.tool.unwrap_or_default(), &text[*start..end]]);
                look(&joined);
            }
        }
    }

    fn whole(&self) -> &[Line<'a>] {
        self.whole.get_or_init(|| match self.input.text {
            Some(text) => text_lines(text),
            None => call_lines(self.input.tool.unwrap_or_default(), self.content(), self.input.orders),
        })
    }

    /// The one line that an `allow` rule sees. Its escapes keep a value from posing as more arguments.
    pub(super) fn literal_line(&self) -> &str {
        let lines = self.whole();
        let escaped = lines.get(1).filter(|line| line.spelling == Spelling::Escaped);
        &escaped.unwrap_or(&lines[0]).text
    }
}

fn call_lines<'a>(tool: &str, arguments: &'a Value, orders: &[&KeyOrder]) -> Vec<Line<'a>> {
    let spellings = spellings_of(arguments);
    let in_order = |order| distinct(&spellings, |spelling| Line::of_call(tool, arguments, order, spelling));
    let first = orders.first().copied().unwrap_or(KeyOrder::none());
    let mut lines = in_order(first);
    for order in
        orders.iter().skip(1).filter(|order| first.rearranges(arguments) || order.rearranges(arguments))
    {
        let more = in_order(order);
        if lines.iter().all(|line| line.text != more[0].text) {
            lines.extend(more);
        }
    }
    lines
}

fn argument_lines<'a>(tool: &str, arguments: &'a Value) -> Vec<Line<'a>> {
    let (spellings, several) = (spellings_of(arguments), members(arguments).nth(1).is_some());
    let alone = |(key, value)| {
        distinct(&spellings, |spelling| Line::of_arguments(tool, [(key, value, KeyOrder::none())], spelling))
    };
    members(arguments).filter(|_| several).flat_map(alone).collect()
}

/// A structured result is also seen one string at a time, so that `^` means the start of a value.
pub(super) fn text_lines(text: &Value) -> Vec<Line<'_>> {
    let mut spellings = spellings_of(text);
    spellings.retain(|spelling| !text.is_string() || !spelling.adds_escapes());
    let mut lines = distinct(&spellings, |spelling| Line::of_text(text, spelling));
    if !text.is_string() {
        spellings.retain(|spelling| !spelling.adds_escapes());
        each_leaf(text, &mut |leaf| {
            if let Leaf::Value(string @ Value::String(_)) = leaf {
                lines.extend(distinct(&spellings, |spelling| Line::of_text(string, spelling)));
            }
        });
    }
    lines
}

fn spellings_of(value: &Value) -> Vec<Spelling> {
    let mut needed = [false; Spelling::ALL.len()];
    needed[0] = true;
    each_leaf(value, &mut |leaf| {
        let (Leaf::Key(text) | Leaf::Value(Value::String(text))) = leaf else { return };
        if Spelling::has_only_one(text) {
            return;
        }
        for (needed, spelling) in needed.iter_mut().zip(Spelling::ALL) {
            *needed = *needed || spelling.matters_for(text);
        }
    });
    Spelling::ALL
        .into_iter()
        .zip(needed)
        .filter_map(|(spelling, needed)| needed.then_some(spelling))
        .collect()
}

fn distinct<'a>(spellings: &[Spelling], write: impl Fn(Spelling) -> Line<'a>) -> Vec<Line<'a>> {
    let mut lines: Vec<Line> = Vec::with_capacity(spellings.len());
    for line in spellings.iter().copied().map(write) {
        if lines.iter().all(|other| other.text != line.text) {
            lines.push(line);
        }
    }
    lines
}
