//! A rule's `trust`: the fields of a result whose values are trusted from then on.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::{Claim, LONGEST_VALUE, read_kind, scalar};
use crate::rules::policy::node::Node;
use crate::rules::policy::{Judgement, PolicySet, Problem};
use crate::rules::redact::{each_leaf, find_mask};

const EACH: &str = "*";
/// Only so many values of one result become trusted.
const MOST_VALUES: usize = 2000;
/// A shorter value occurs inside other words by chance, so it is an echo only as a whole word.
const SHORTEST_ECHO: usize = 6;

#[derive(Debug)]
pub(in crate::rules::policy) struct TrustedField {
    steps: Vec<String>,
    pub(super) kind: String,
    /// Whether the values are the keys of the object at the path.
    keys: bool,
    conditions: Vec<Condition>,
}

/// A part of `where`: another field of the same row must have one of these values.
#[derive(Debug)]
struct Condition {
    /// How many steps it shares with the trusted field's path. They lead to the row.
    shared: usize,
    rest: Vec<String>,
    choices: Vec<Value>,
}

fn read_steps(path: &str) -> Result<Vec<String>, String> {
    let steps: Vec<_> =
        path.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect();
    if !path.starts_with('/') || steps.iter().any(|step| step.contains('*') && step != EACH) {
        return Err("a path is a JSON Pointer in which `*` is one whole step, as in \"/*/email\"".into());
    }
    Ok(if path == "/" { Vec::new() } else { steps })
}

impl TrustedField {
    pub(super) fn read(node: &Node) -> Result<Self, Problem> {
        node.only(&["path", "as", "keys", "where"])?;
        let steps = node.required("path", "\"/*/email\"")?.parsed(read_steps)?;
        let read_conditions = |all: &Node| {
            let paths = all.value.as_object().ok_or_else(|| all.expected("an object"))?.keys();
            paths.map(|path| Condition::read(path, &all.required(path, "")?, &steps)).collect()
        };
        Ok(Self {
            kind: read_kind(&node.required("as", "\"address\"")?)?,
            keys: node.optional("keys", Node::switch)?.unwrap_or(false),
            conditions: node.optional("where", read_conditions)?.unwrap_or_default(),
            steps,
        })
    }

    /// Adds the values below `value`, which is `depth` steps along the path.
    fn collect(&self, value: &Value, depth: usize, found: &mut Vec<String>) {
        if !self
            .conditions
            .iter()
            .filter(|condition| condition.shared == depth)
            .all(|condition| condition.holds(value))
        {
            return;
        }
        match (self.steps.get(depth).map(String::as_str), value) {
            (None, Value::Object(members)) if self.keys => found.extend(members.keys().cloned()),
            (None, _) if self.keys => {}
            (None, Value::Array(items)) => found.extend(items.iter().filter_map(scalar)),
            (None, _) => found.extend(scalar(value)),
            (Some(EACH), Value::Array(items)) => {
                items.iter().for_each(|item| self.collect(item, depth + 1, found))
            }
            (Some(EACH), Value::Object(members)) => {
                members.values().for_each(|member| self.collect(member, depth + 1, found));
            }
            (Some(step), _) => {
                child(value, step).into_iter().for_each(|child| self.collect(child, depth + 1, found))
            }
        }
    }
}

fn child<'v>(value: &'v Value, step: &str) -> Option<&'v Value> {
    match value {
        Value::Array(items) => items.get(step.parse::<usize>().ok()?),
        _ => value.get(step),
    }
}

impl Condition {
    fn read(path: &str, wanted: &Node, field: &[String]) -> Result<Self, Problem> {
        let mut steps = read_steps(path).map_err(|fault| wanted.problem(fault))?;
        let shared = steps.iter().zip(field).take_while(|(ours, theirs)| ours == theirs).count();
        let rest = steps.split_off(shared);
        if rest.iter().any(|step| step == EACH) {
            return Err(wanted.problem(
                "a path under \"where\" names one field of the same row, so each `*` in it must be one of the trusted path's",
            ));
        }
        let choices = match wanted.value {
            Value::Array(_) => wanted.list(|choice| Ok(choice.value.clone()))?,
            one => vec![one.clone()],
        };
        Ok(Self { shared, rest, choices })
    }

    fn holds(&self, row: &Value) -> bool {
        let found = self.rest.iter().try_fold(row, |value, step| child(value, step));
        found.is_some_and(|found| self.choices.contains(found))
    }
}

/// What a result stands for, if it is JSON in a text or in the wrapping of MCP or a host. None for any other result.
///
/// Only the outside is unwrapped. JSON inside a field is that field's text, which anyone may have written.
pub(in crate::rules::policy) fn readings(result: &Value) -> Vec<Value> {
    let parsed = |text: &str| {
        let text = text.trim();
        // Gemini CLI marks what an MCP server returns.
        let inner = text
            .strip_prefix("<untrusted_context>")
            .and_then(|text| text.strip_suffix("</untrusted_context>"));
        let json = crate::base::json::parse(inner.unwrap_or(text), 64).ok();
        json.filter(|json| json.is_array() || json.is_object())
    };
    let of_blocks = |blocks: &Value| {
        let text_of = |block: &Value| {
            let is_block =
                block["type"] == "text" || block.as_object().is_some_and(|fields| fields.len() == 1);
            block["text"].as_str().filter(|_| is_block).and_then(parsed)
        };
        let each: Vec<_> = blocks.as_array()?.iter().map(text_of).collect::<Option<_>>()?;
        // Some servers give each row of a list as a block of its own.
        match &each[..] {
            [] => None,
            [one] => Some(vec![one.clone(), each.into()]),
            _ => Some(vec![each.into()]),
        }
    };
    let unwrapped = |value: &Value| match value {
        Value::String(text) => parsed(text).map(|json| vec![json]),
        other => of_blocks(other),
    };
    let unwrap_once = |value: &Value| -> Vec<Value> {
        let of_host =
            ["llmContent", "textResultForLlm", "text_result_for_llm"].iter().find_map(|name| value.get(name));
        let is_mcp = |(name, _): (&String, _)| {
            ["content", "structuredContent", "isError", "resultType", "_meta"].contains(&name.as_str())
        };
        match (of_host, value.as_object()) {
            (Some(content), _) => unwrapped(content).unwrap_or_default(),
            (None, Some(fields)) if fields.iter().all(is_mcp) => {
                let structured = fields.get("structuredContent").filter(|json| !json.is_null()).cloned();
                structured.into_iter().chain(of_blocks(&value["content"]).unwrap_or_default()).collect()
            }
            _ => unwrapped(value).unwrap_or_default(),
        }
    };
    // Cursor gives the whole of an MCP result as a text.
    match result.as_str().and_then(parsed) {
        Some(json) => {
            Some(unwrap_once(&json)).filter(|inner| !inner.is_empty()).unwrap_or_else(|| vec![json])
        }
        None => unwrap_once(result),
    }
}

/// Whether a result that arrived as a success says that it is none.
fn is_failure(result: &Value) -> bool {
    let says_so = |result: &Value| {
        result["isError"] == true
            || [&result["resultType"], &result["result_type"]].iter().any(|kind| **kind == "failure")
            || (result.get("llmContent").is_some() && !result["error"].is_null())
    };
    says_so(result)
        || result.as_str().and_then(|text| serde_json::from_str(text).ok()).is_some_and(|json| says_so(&json))
}

/// A call's own arguments, which its result must not make trusted by repeating them.
struct Echoes {
    /// All their letters and digits, since a tool may tidy the case and the punctuation of a value.
    squeezed: String,
    words: HashSet<String>,
}

fn squeezed(text: &str) -> String {
    use unicode_normalization::UnicodeNormalization;
    text.nfkc().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Echoes {
    fn of(arguments: &Value) -> Self {
        let mut echoes = Self { squeezed: String::new(), words: HashSet::new() };
        each_leaf(arguments, &mut |leaf| {
            let text = leaf.text();
            let text = percent_encoding::percent_decode_str(&text).decode_utf8_lossy();
            echoes.squeezed.extend([&squeezed(&text), " "]);
            let words =
                text.split(|c: char| !c.is_alphanumeric()).chain(text.split_whitespace()).chain([&*text]);
            let short = words.map(squeezed).filter(|word| word.len() < SHORTEST_ECHO);
            echoes.words.extend(short.map(|word| word.trim_start_matches('0').to_owned()));
        });
        echoes
    }

    fn has(&self, claim: &Claim) -> bool {
        let value = squeezed(&claim.sighting());
        self.words.contains(value.trim_start_matches('0'))
            || (value.len() >= SHORTEST_ECHO && self.squeezed.contains(&value))
    }
}

impl PolicySet {
    /// What the rules that matched a result make trusted. `arguments` are those of its call.
    pub(crate) fn claims_of_result(
        &self,
        judgement: &Judgement,
        arguments: &Value,
        result: &Value,
    ) -> BTreeSet<Claim> {
        let rules = judgement.matches().iter().map(|found| &found.rule);
        let fields: Vec<_> =
            rules.flat_map(|rule| &rule.trust).filter(|field| self.asks_for_kind(&field.kind)).collect();
        if fields.is_empty() || is_failure(result) {
            return BTreeSet::new();
        }
        let (readings, echoes, mut claims) = (readings(result), Echoes::of(arguments), Vec::new());
        for field in fields {
            let mut values = Vec::new();
            // A path may also lead through the wrapping.
            if readings.is_empty() || field.steps.first().is_some_and(|step| result.get(step).is_some()) {
                field.collect(result, 0, &mut values);
            }
            readings.iter().for_each(|reading| field.collect(reading, 0, &mut values));
            values.retain(|value| (1..=LONGEST_VALUE).contains(&value.len()) && find_mask(value).is_none());
            claims.extend(
                values.iter().take(MOST_VALUES - claims.len()).map(|value| Claim::new(&field.kind, value)),
            );
        }
        claims.into_iter().filter(|claim| !echoes.has(claim)).collect()
    }
}
