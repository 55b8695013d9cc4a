//! The `path` of an `argument` match: a JSON Pointer in which `*` stands for each element.

use serde_json::Value;

use super::comparison::loosely;
use super::host_names::{self, ARGUMENTS, FILE_TOOLS};
use super::matcher::MatchMode;

const EACH: &str = "*";
/// What other programs call the object that holds a call's arguments.
const WRAPPERS: &[&str] = &["args", "arguments", "input", "tool_input", "params", "parameters"];

#[derive(Debug)]
pub(super) struct Pointer {
    pub(super) written: String,
    steps: Vec<String>,
    /// Where a rule restricts: what else its author may have meant, as `/to/0` by `/to[0]`.
    also: Vec<Vec<String>>,
    /// Where a rule restricts: the steps with docket's name for a host's argument.
    renamed: Option<Vec<String>>,
}

impl Pointer {
    pub(super) fn read(written: &str, mode: MatchMode) -> Result<Self, String> {
        let loose = loose_steps(written.trim_start_matches(['$', '#']));
        if !written.starts_with('/') {
            let wrappers = usize::from(loose.len() > 1 && WRAPPERS.contains(&loose[0]));
            return Err(format!("a path is a JSON Pointer; write \"/{}\"", loose[wrappers..].join("/")));
        }
        let steps: Vec<_> = written.split('/').skip(1).map(unescape).collect();
        let mut pointer = Self { written: written.to_owned(), steps, also: Vec::new(), renamed: None };
        if mode == MatchMode::Narrow {
            return Ok(pointer);
        }
        if loose.is_empty() {
            return Err(
                "this path names no argument; write one, as in \"/amount\", or \"/*\" for each".into()
            );
        }
        let is_list = |step: &&str| step.starts_with('{') && step.contains(',');
        if loose.iter().any(is_list) || [",/", ", /", "|/"].iter().any(|joint| written.contains(joint)) {
            return Err(
                "a path names one argument; give each an \"argument\" match of its own, in an \"any\" match"
                    .into(),
            );
        }
        if loose.iter().any(|step| step.contains('*') && *step != EACH) {
            return Err("`*` stands for one whole step, as in \"/to/*\" or \"/items/*/price\"; \
                 to search all of a call, use a \"regex\" match"
                .into());
        }
        let mut loose: Vec<_> = loose.into_iter().map(unescape).collect();
        if loose != pointer.steps {
            pointer.also.push(loose.clone());
        }
        if loose.len() > 1 && WRAPPERS.contains(&loose[0].as_str()) {
            loose.remove(0);
            pointer.also.push(loose.clone());
        }
        if let Some((ours, _)) = host_names::pairs(ARGUMENTS).find(|(_, theirs)| loose[0] == *theirs) {
            loose[0] = ours.to_owned();
            pointer.renamed = Some(loose);
        }
        Ok(pointer)
    }

    pub(super) fn has_wildcard(&self) -> bool {
        self.readings().flatten().any(|step| step == EACH)
    }

    /// Whether it may lead into the argument with this name.
    pub(super) fn may_enter(&self, argument: &str) -> bool {
        self.readings().filter_map(|steps| steps.first()).any(|step| step == EACH || is_near(argument, step))
    }

    fn readings(&self) -> impl Iterator<Item = &Vec<String>> {
        [&self.steps].into_iter().chain(&self.also).chain(&self.renamed)
    }

    /// The values at the path, with `None` for each that is missing. Values under keys that differ only
    /// in case or spelling are among them, since some tools would read those instead.
    pub(super) fn values<'v>(
        &self,
        tool: Option<&str>,
        arguments: &'v Value,
        mode: MatchMode,
    ) -> Vec<Option<&'v Value>> {
        let mut walk = Walk { mode, found: Vec::new() };
        walk.follow(arguments, &self.steps, true);
        let renamed = self.renamed.iter().filter(|_| tool.is_some_and(|tool| FILE_TOOLS.contains(&tool)));
        for steps in self.also.iter().chain(renamed) {
            walk.follow(arguments, steps, false);
        }
        walk.found
    }
}

fn unescape(step: &str) -> String {
    step.replace("~1", "/").replace("~0", "~")
}

/// The steps of a path in any common notation, such as `items[*].price` or `/items[]/price/`.
fn loose_steps(path: &str) -> Vec<&str> {
    let steps = path.split(['/', '.', '[']).map(|step| if step == "]" { EACH } else { step });
    steps.map(|step| step.trim_matches([']', '"', '\'', ' '])).filter(|step| !step.is_empty()).collect()
}

pub(super) fn is_near(key: &str, step: &str) -> bool {
    key.eq_ignore_ascii_case(step)
        || (!key.bytes().all(|b| b.is_ascii_graphic()) && loosely(key) == loosely(step))
}

struct Walk<'v> {
    mode: MatchMode,
    found: Vec<Option<&'v Value>>,
}

impl<'v> Walk<'v> {
    /// A value counts as missing only on the way that is followed `as_written`.
    fn follow(&mut self, value: &'v Value, steps: &[String], as_written: bool) {
        let Some((step, rest)) = steps.split_first() else { return self.found.push(Some(value)) };
        let is_broad = self.mode == MatchMode::Broad;
        let is_there = match (value, step == EACH) {
            (Value::Null, _) => false,
            (Value::Array(items), true) => {
                items.iter().for_each(|item| self.follow(item, rest, as_written));
                true
            }
            (Value::Object(members), true) => {
                members.values().for_each(|member| self.follow(member, rest, as_written));
                if is_broad && !rest.is_empty() {
                    self.follow(value, rest, false);
                }
                true
            }
            // Many tools take one value in place of a list of one.
            (_, true) if is_broad => return self.follow(value, rest, as_written),
            (Value::Object(members), false) => {
                for (key, member) in members.iter().filter(|(key, _)| is_near(key, step)) {
                    self.follow(member, rest, as_written && key == step);
                }
                members.contains_key(step)
            }
            (Value::Array(items), false) => match step.parse::<usize>() {
                Ok(index) => items.get(index).map(|item| self.follow(item, rest, as_written)).is_some(),
                // `/items/price` can only mean `/items/*/price`.
                Err(_) => {
                    items.iter().filter(|_| is_broad).for_each(|item| self.follow(item, steps, false));
                    false
                }
            },
            _ => false,
        };
        if as_written && !is_there {
            self.found.push(None);
        }
    }
}
