//! The original Python docket's short form, and its mixtures with the long one.

use serde_json::{Map, Value, json};

use super::{Import, argument_like, joined, tools};
use crate::rules::policy::SHELL_TOOL;

const FIELDS: &[&str] = &[
    "kind",
    "name",
    "id",
    "appliesTo",
    "applies_to",
    "on",
    "hook",
    "then",
    "action",
    "when",
    "match",
    "limit",
    "message",
    "description",
    "class",
    "$schema",
];

/// The short and the long name of each field that decides what a policy does.
const BOTH_FORMS: &[(&str, &str)] =
    &[("appliesTo", "applies_to"), ("on", "hook"), ("then", "action"), ("when", "match")];

enum Condition {
    Always,
    Never,
    Is(Value),
}

struct Reader {
    allows: bool,
    is_call: bool,
    differences: Vec<String>,
}

impl Import {
    pub(super) fn add_original(&mut self, policy: &Value) {
        let either = |short: &str, long: &str| policy.get(short).or(policy.get(long));
        let word =
            |short, long| either(short, long).and_then(Value::as_str).map(|word| word.trim().to_lowercase());
        let name = either("name", "id").map_or_else(|| "a policy without a name".into(), text);
        let action = word("then", "action")
            .map(|action| if action == "ask" { "require_approval".into() } else { action });
        let hook = match word("on", "hook").as_deref() {
            None | Some("toolcall") => "pre_tool_call".to_owned(),
            Some(side @ ("input" | "output")) => format!("pre_{side}"),
            Some(other) => other.to_owned(),
        };
        let allows = action.as_deref() == Some("allow");
        let mut reader = Reader { allows, is_call: hook == "pre_tool_call", differences: Vec::new() };
        let mut converted = json!({"id": either("name", "id").map(text)});
        let roles = either("appliesTo", "applies_to");
        let fields = [
            ("description", policy.get("description")),
            ("class", policy.get("class")),
            ("applies_to", roles),
            ("message", policy.get("message")),
        ];
        fields
            .into_iter()
            .filter_map(|(field, value)| Some((field, value?)))
            .for_each(|(field, value)| converted[field] = value.clone());
        (converted["hook"], converted["action"]) = (hook.into(), action.into());
        let twice = BOTH_FORMS
            .iter()
            .find(|(short, long)| policy.get(short).zip(policy.get(long)).is_some_and(|(a, b)| a != b));
        if let Some((short, long)) = twice {
            return self.keep(
                &name,
                true,
                Err(format!("its `{short}` and its `{long}` differ; keep one of them")),
            );
        }
        let finished = reader.finish(policy, &mut converted).map(|()| (converted, reader.differences));
        self.keep(&name, !allows, finished);
    }
}

impl Reader {
    fn finish(&mut self, policy: &Value, converted: &mut Value) -> Result<(), String> {
        only(policy, "the policy", FIELDS)?;
        if policy.get("kind").is_some_and(|kind| !text(kind).eq_ignore_ascii_case("policy")) {
            return Err(format!("its kind is {}, not policy", policy["kind"]));
        }
        if self.allows
            && (!self.is_call
                || converted["applies_to"].as_array().is_some_and(|roles| roles.iter().any(is_role_glob)))
        {
            return Err("it had no effect in the original".into());
        }
        let condition = match (policy.get("limit"), policy.get("when"), policy.get("match")) {
            (Some(limit), None, None) => {
                only(limit, "limit", &["kind", "tool", "service", "count", "per"])?;
                let tool = limit.get("tool").ok_or(
                    "docket knows tools, not services or kinds of call; write a limit for the tools",
                )?;
                converted["limit"] = json!({"count": limit["count"], "per": limit["per"]});
                self.differences.push("it now counts for each agent and role, not for a whole pod".into());
                Condition::Is(tools(&texts(tool)?))
            }
            (None, Some(when), _) => self.when(when)?,
            (None, None, Some(matcher)) if matcher["type"] == "regex" => {
                self.when(&json!({"matches": matcher["pattern"]}))?
            }
            _ => return Err("it needs either `when` or `limit`".into()),
        };
        converted["match"] = match condition {
            Condition::Is(matcher) => matcher,
            Condition::Never => {
                return Err("it asks about a call at a hook that has none, so it never matched".into());
            }
            Condition::Always if self.allows || !self.differences.is_empty() => {
                return Err("docket can test none of its conditions: no branch, and no plugin".into());
            }
            Condition::Always => json!({"type": "regex", "pattern": "^"}),
        };
        Ok(())
    }

    fn when(&mut self, when: &Value) -> Result<Condition, String> {
        let keys = ["tool", "notTool", "path", "matches", "branch", "anyOf", "plugin", "with", "command"];
        let mut parts = Vec::new();
        for (key, value) in only(when, "when", &keys)? {
            match self.condition(key, value)? {
                Condition::Never => return Ok(Condition::Never),
                Condition::Always => {}
                Condition::Is(part) => parts.push(part),
            }
        }
        Ok(if parts.is_empty() { Condition::Always } else { Condition::Is(joined("all", parts)) })
    }

    fn condition(&mut self, key: &str, value: &Value) -> Result<Condition, String> {
        Ok(Condition::Is(match key {
            "with" => return Ok(Condition::Always),
            "matches" => {
                json!({"type": "regex", "pattern": value.as_str().map_or_else(|| texts(value).map(|all| all.join("|")), |one| Ok(one.into()))?})
            }
            "anyOf" => {
                let mut choices = Vec::new();
                for choice in value
                    .as_array()
                    .filter(|all| !all.is_empty())
                    .ok_or("`anyOf` is not a list of conditions")?
                {
                    match self.when(choice)? {
                        Condition::Always => return Ok(Condition::Always),
                        Condition::Never => {}
                        Condition::Is(choice) => choices.push(choice),
                    }
                }
                return Ok(if choices.is_empty() {
                    Condition::Never
                } else {
                    Condition::Is(joined("any", choices))
                });
            }
            // The original's `allow` lifted nothing, not even its own hold on unknown programs.
            "notTool" | "command" if self.allows => {
                return Err(format!(
                    "an allow with `{key}` had no effect in the original, and here it would"
                ));
            }
            "branch" | "plugin" if self.allows => return Err(format!("docket cannot test `{key}`")),
            "notTool" if !self.is_call => return Ok(Condition::Always),
            "tool" | "path" | "branch" | "command" if !self.is_call => return Ok(Condition::Never),
            "branch" | "plugin" => {
                self.differences.push(format!(
                    "docket cannot test `{key}: {}`, so it applies without that condition",
                    text(value)
                ));
                return Ok(Condition::Always);
            }
            "tool" => tools(&exact_names(value)?),
            "notTool" => json!({"type": "not", "match": tools(&exact_names(value)?)}),
            "path" => self.path(&texts(value)?),
            _ => command(value)?,
        }))
    }

    fn path(&self, globs: &[String]) -> Value {
        let pattern = globs.iter().map(|glob| from_fnmatch(glob, ".")).collect::<Vec<_>>().join("|");
        let pattern = format!("(?s{})^({pattern})$", if self.allows { "-i" } else { "" });
        let names = ["path", "file_path", "file"];
        if !self.allows {
            let resolved = json!({"type": "path", "globs": globs.iter().map(|glob| as_path_glob(glob)).collect::<Vec<_>>()});
            return joined(
                "any",
                names.map(|name| argument_like(name, &pattern)).into_iter().chain([resolved]),
            );
        }
        let absent = |name: &&str| json!({"type": "not", "match": argument_like(name, "^")});
        let only_in = |name: &str| {
            let climbs = json!({"type": "not", "match": argument_like(name, r"(^|/)\.\.(/|$)")});
            joined(
                "all",
                [argument_like(name, &pattern), climbs]
                    .into_iter()
                    .chain(names.iter().filter(|other| **other != name).map(absent)),
            )
        };
        joined("any", names.map(only_in))
    }
}

/// Only for a rule that restricts.
fn command(keys: &Value) -> Result<Value, String> {
    only(keys, "command", &["program", "verb", "args", "writes"])?;
    let programs = keys.get("program").map_or(Ok(vec!["*".into()]), texts)?;
    let runs = json!({"type": "command", "commands": programs});
    let mut parts = vec![tools(&[SHELL_TOOL])];
    parts.extend(
        (keys.get("writes").is_none() || keys.as_object().is_some_and(|keys| keys.len() > 1))
            .then(|| runs.clone()),
    );
    for words in ["verb", "args"].iter().filter_map(|key| keys.get(key)) {
        let words = texts(words)?;
        let without = json!({"type": "command", "commands": programs, "except": words});
        // To docket, an option's value is no word of the command.
        let pattern = words.iter().map(|word| from_fnmatch(word, r"\S")).collect::<Vec<_>>().join("|");
        let as_value = argument_like("command", &format!(r#"\s-\S+\s+['"]?({pattern})(['"\s;&|)]|$)"#));
        parts.push(joined("any", [json!({"type": "not", "match": without}), as_value]));
    }
    if let Some(globs) = keys.get("writes") {
        let globs: Vec<_> = texts(globs)?.iter().map(|glob| as_path_glob(glob)).collect();
        parts.push(json!({"type": "path", "globs": globs, "access": "write"}));
    }
    Ok(joined("all", parts))
}

fn only<'v>(value: &'v Value, what: &str, known: &[&str]) -> Result<&'v Map<String, Value>, String> {
    let members = value
        .as_object()
        .filter(|members| !members.is_empty())
        .ok_or_else(|| format!("{what} must have keys and values"))?;
    match members.keys().find(|key| !known.contains(&key.as_str())) {
        Some(key) => Err(format!(
            "{what} has the unknown key {key:?}; {}",
            crate::base::nearest::instead_of(key, known)
        )),
        None => Ok(members),
    }
}

/// YAML reads `name: 2026` as a number.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn texts(value: &Value) -> Result<Vec<String>, String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let is_plain = |item: &Value| !(item.is_null() || item.is_array() || item.is_object());
    if items.is_empty() || !items.iter().all(is_plain) {
        return Err(format!("{value} is neither a text nor a list of texts"));
    }
    if let Some(number) = items.iter().find(|item| item.is_f64()) {
        return Err(format!(
            "{number} is read as a number, which may not be how it is written; put it in quotes"
        ));
    }
    Ok(items.iter().map(text).collect())
}

fn exact_names(value: &Value) -> Result<Vec<String>, String> {
    Ok(texts(value)?.iter().map(|name| crate::rules::policy::glob::escape(name)).collect())
}

/// To the original, only a lone `*` is a wildcard.
fn is_role_glob(role: &Value) -> bool {
    role.as_str().is_some_and(|role| role != "*" && role.contains(['*', '?', '[', '{']))
}

/// A pattern for one of Python's globs, in which `any` stands for one character.
fn from_fnmatch(glob: &str, any: &str) -> String {
    let (mut pattern, mut rest) = (String::new(), glob);
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        match (c, rest.split_once(']').filter(|(class, _)| !matches!(*class, "" | "!"))) {
            ('*', _) => pattern.extend([any, "*"]),
            ('?', _) => pattern.push_str(any),
            ('[', Some((class, after))) => {
                let (not, class) = class.strip_prefix('!').map_or(("", class), |class| ("^", class));
                pattern.extend([
                    "[",
                    not,
                    &class.split('-').map(regex::escape).collect::<Vec<_>>().join("-"),
                    "]",
                ]);
                rest = after;
            }
            _ => pattern.push_str(&regex::escape(&c.to_string())),
        }
    }
    pattern
}

/// A glob that restricts at least what Python's does, whose `*` crosses folders.
fn as_path_glob(glob: &str) -> String {
    let glob = glob.replace('\\', r"\\").replace('{', r"\{").replace('}', r"\}");
    let Some((start, rest)) = glob.split_once('*') else { return glob };
    let rest = rest.trim_start_matches('*');
    let is_last_star = !rest.trim_end_matches('*').contains('*');
    match rest.strip_prefix('/') {
        _ if !is_last_star || !(start.is_empty() || start.ends_with('/')) => match rest.rsplit_once('/') {
            Some((_, name)) if start.is_empty() && !name.trim_matches('*').is_empty() => {
                as_path_glob(&format!("*{}", name.trim_start_matches('*')))
            }
            _ => format!("{start}*"),
        },
        Some(below) => format!("{start}**/{below}"),
        None => format!("{start}**/*{rest}"),
    }
}
