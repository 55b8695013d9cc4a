//! From approved calls to the narrowest match that covers them.
//!
//! Calls have the same shape if they differ only in values of a kind that is known to vary, such as a
//! number or a file in one folder. The match has a wildcard only where the approved calls did vary.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::Single;
use crate::rules::render::{render_call, shell_word};
use crate::rules::shell::{Access, Command, File, SandboxAccess, has_placeholders, within};

/// With fewer different values than this in one place, a rule lists them.
const VARIES: usize = 3;
const DIGITS: &str = "[0-9]*";
/// Arguments that people read. Free text under any other name may be code or a query.
const PROSE: &[&str] =
    &["title", "subject", "summary", "description", "comment", "note", "reason", "message", "body", "text"];
/// Only a tool with one of these in its name is taken to pass prose on to people. Any other might run it.
const FOR_PEOPLE: &str =
    "note comment message ticket issue mail email gmail reply notify notification slack chat sms todo event";
/// A tool with one of these in its name may run its text, whatever else the name says.
const FOR_MACHINES: &str = "run exec execute eval script code sql query command shell";
/// They run whatever they are given, so a rule for one must name a script or a module.
const INTERPRETERS: &str = "sh ash bash dash zsh fish ksh csh tcsh nu xonsh pwsh powershell cmd py python pythonw pypy ipython \
    node nodejs bun deno tsx ts-node ruby jruby irb perl php lua luajit guile ocaml expect r \
    rscript julia ghci erl iex jshell groovy scala clj racket tclsh osascript gdb lldb psql mysql mariadb sqlite duckdb mongo mongosh redis-cli ssh \
    nc socat eval repl shell console dbshell -";
const SCRIPT_ENDINGS: &[&str] = &["sh", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "php", "lua", "r", "jl"];

/// One thing that a call needs a rule for, as its kind and its values.
pub(crate) struct Need {
    pub(crate) shape: Shape,
    pub(crate) values: Vec<Value>,
    /// An input for the rule's `examples`.
    pub(crate) example: Option<Value>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shape {
    /// With the JSON of the sandbox access that it needs.
    Command {
        program: String,
        arguments: Vec<ValuePattern>,
        may_be_fed: bool,
        access: String,
    },
    File {
        tool: String,
        access: Access,
        path: ValuePattern,
        /// The program that writes it, in a shell line.
        writer: Option<String>,
    },
    Call {
        tool: String,
        arguments: Vec<(String, ValuePattern)>,
    },
    Single(Single),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ValuePattern {
    /// This value, as JSON.
    Fixed(String),
    /// A glob in a command or a path, and a pattern in an argument.
    Like(String),
    Number,
    Prose,
}

fn fixed(value: &Value) -> ValuePattern {
    ValuePattern::Fixed(value.to_string())
}

fn is_plain(word: &str) -> bool {
    !has_placeholders(word) && !word.contains(['*', '?', '[', ']', '{', '}', '\\', '$', '\n'])
}

impl Need {
    /// `None` if a rule for it could let code through that nobody saw. With `may_vary`, numbers and names in one folder can.
    pub(super) fn of_command(
        command: &Command,
        access: &SandboxAccess,
        workspace: &str,
        may_vary: bool,
    ) -> Option<Self> {
        let program = command.program_from(workspace);
        let words = std::iter::once(&program).chain(&command.arguments);
        // A program that nobody has described may run what it is fed.
        let may_be_fed = command.described && !command.runs_code;
        if (command.is_fed && !may_be_fed)
            || has_bare_interpreter(command)
            || !words.clone().all(|word| is_plain(word))
        {
            return None;
        }
        let slot = |word: &String| match word.rsplit_once('/') {
            _ if !may_vary || command.words.first() == Some(word) => fixed(&json!(word)),
            None if !word.is_empty() && word.bytes().all(|b| b.is_ascii_digit()) => {
                ValuePattern::Like(DIGITS.into())
            }
            Some((folder, _)) if command.described && !command.runs_code && is_simple_name(word) => {
                ValuePattern::Like(format!("{folder}/*"))
            }
            _ => fixed(&json!(word)),
        };
        let access = access.as_policy_field().to_string();
        let example = json!({"command": words.map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")});
        Some(Self {
            shape: Shape::Command {
                arguments: command.arguments.iter().map(slot).collect(),
                program,
                may_be_fed: command.is_fed,
                access,
            },
            values: command.arguments.iter().map(|word| json!(word)).collect(),
            example: Some(example),
        })
    }

    /// Only reading may vary outside the workspace, and never directly in a folder as high as a home.
    pub(super) fn of_file(
        tool: &str,
        (command, file): (&Command, &File),
        workspace: &str,
        may_vary: bool,
    ) -> Option<Self> {
        let inside = within(&file.path, workspace).filter(|path| !path.is_empty());
        let path = inside.map_or_else(|| file.path.clone(), |path| format!("./{path}"));
        let depth = Path::new(&path).components().count();
        let varies =
            may_vary && if inside.is_some() { depth > 2 } else { depth > 4 && file.access == Access::Read };
        let slot = match path.rsplit_once('/') {
            Some((folder, _)) if varies => ValuePattern::Like(format!("{folder}/*")),
            _ => fixed(&json!(path)),
        };
        let writer = (file.access == Access::Write && !command.program.is_empty())
            .then(|| command.program_from(workspace));
        let is_usable = is_plain(&path) && writer.as_deref().is_none_or(is_plain);
        let shape = Shape::File { tool: tool.into(), access: file.access, path: slot, writer };
        is_usable.then(|| Self { shape, values: vec![path.into()], example: None })
    }

    pub(super) fn of_call(tool: &str, arguments: &Value, may_vary: bool) -> Option<Self> {
        let members = arguments.as_object()?;
        let is_for_people = has_word(tool, FOR_PEOPLE) && !has_word(tool, FOR_MACHINES);
        let slot = |name: &str, value: &Value| match value {
            _ if !may_vary => fixed(value),
            Value::Number(_) => ValuePattern::Number,
            Value::String(_) if PROSE.contains(&name) && is_for_people => ValuePattern::Prose,
            Value::String(text) => pattern_for(text).map_or_else(|| fixed(value), ValuePattern::Like),
            _ => fixed(value),
        };
        let is_plain_key =
            |name: &String| !name.is_empty() && !name.contains(['/', '~', '*', '{', '}', '[', ']']);
        members.keys().all(is_plain_key).then(|| Self {
            shape: Shape::Call {
                tool: tool.into(),
                arguments: members.iter().map(|(name, value)| (name.clone(), slot(name, value))).collect(),
            },
            values: members.values().cloned().collect(),
            example: Some(json!({"tool": tool, "arguments": arguments})),
        })
    }

    /// What a rule made from this need alone allows, for a person.
    pub(crate) fn in_words(&self) -> String {
        match &self.shape {
            Shape::Single(single) => single.in_words(),
            Shape::File { tool, access, writer, .. } => {
                let path = self.values[0].as_str().unwrap_or_default();
                format!("{access} {path} with {}", writer.as_ref().unwrap_or(tool))
            }
            Shape::Call { tool, arguments } => {
                let names = arguments.iter().map(|(name, _)| name.clone());
                format!("exactly `{}`", render_call(tool, &names.zip(self.values.iter().cloned()).collect()))
            }
            Shape::Command { program, .. } => format!("`{program}`"),
        }
    }
}

/// Whether a tool's own name, in snake or camel case, has one of these words or its plural.
pub(super) fn has_word(tool: &str, words: &str) -> bool {
    let name = tool.rsplit("__").next().unwrap_or(tool).as_bytes();
    let is_one_word = |a: &u8, b: &u8| {
        a.is_ascii_alphabetic()
            && (b.is_ascii_lowercase() || (a.is_ascii_uppercase() && b.is_ascii_uppercase()))
    };
    name.chunk_by(is_one_word).map(<[u8]>::to_ascii_lowercase).any(|part| {
        words.split(' ').any(|word| matches!(part.strip_prefix(word.as_bytes()), Some(b"" | b"s")))
    })
}

/// Also behind another program, as in `docker exec app sh`.
fn has_bare_interpreter(command: &Command) -> bool {
    let words: Vec<_> =
        std::iter::once(&command.program).chain(&command.arguments).map(|word| word.to_lowercase()).collect();
    let is_interpreter = |word: &String| {
        // A version, and whatever follows it, as in `python3.12-dbg`.
        let file = word.rsplit('/').next().unwrap_or(word);
        let name = file.split(|c: char| c.is_ascii_digit()).next().unwrap_or(file).trim_end_matches('.');
        INTERPRETERS.split_whitespace().any(|known| known == name)
    };
    let names_code = |word: &String| {
        word == "-m"
            || word
                .rsplit_once('.')
                .is_some_and(|(_, ending)| SCRIPT_ENDINGS.contains(&ending) && !word.contains(' '))
    };
    words.iter().rposition(is_interpreter).is_some_and(|at| !words[at + 1..].iter().any(names_code))
}

/// Such as `feature/login`, but no option, address or path from the root.
fn is_simple_name(word: &str) -> bool {
    word.starts_with(char::is_alphanumeric)
        && !word.contains("..")
        && word.chars().all(|c| c.is_alphanumeric() || "/_-.".contains(c))
}

/// For an address in one folder of a site, a mailbox at one domain, or an id such as `ord-1042`.
fn pattern_for(text: &str) -> Option<String> {
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"._+-".contains(&b))
    };
    let stem = text.trim_end_matches(|c: char| c.is_ascii_digit());
    if let Some(address) = text.strip_prefix("https://") {
        let (folder, last) = address.rsplit_once('/')?;
        let is_number = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        let parts: Vec<_> = folder
            .split('/')
            .map(|part| if is_number(part) { "[0-9]+".into() } else { regex::escape(part) })
            .collect();
        // After a number comes a verb, as in `pulls/7/merge`.
        let last = match last {
            _ if folder.split('/').any(is_number) && !is_number(last) => regex::escape(last),
            _ if is_number(last) => "[0-9]+".into(),
            _ => "[a-z0-9][a-z0-9._-]*".into(),
        };
        address.split('/').all(is_name).then(|| format!("^https://{}/{last}$", parts.join("/")))
    } else if let Some((mailbox, domain)) = text.split_once('@') {
        (is_name(mailbox) && is_name(domain)).then(|| format!("^[a-z0-9._+-]+@{}$", regex::escape(domain)))
    } else {
        (stem != text && (stem.is_empty() || is_name(stem)))
            .then(|| format!("^{}[0-9]+$", regex::escape(stem)))
    }
}

impl Shape {
    /// Whether its rule repeats words or values of the call, which may be secret.
    pub(crate) fn quotes_the_call(&self) -> bool {
        !matches!(self, Self::Single(single) if !matches!(single, Single::Command { .. }))
    }

    /// A few words for the rule's id.
    pub(super) fn name(&self) -> String {
        let word = |slot: &ValuePattern| match slot {
            ValuePattern::Fixed(word) if !word.starts_with("\"-") => Some(word.clone()),
            _ => None,
        };
        let words: Vec<_> = match self {
            Self::Command { program, arguments, .. } => {
                [program.clone()].into_iter().chain(arguments.iter().filter_map(word)).collect()
            }
            Self::File { tool, access, .. } => vec![tool.clone(), access.to_string()],
            Self::Call { tool, .. } => vec![tool.clone()],
            Self::Single(single) => vec![single.name()],
        };
        let text = words.join(" ").to_lowercase();
        text.split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .take(3)
            .collect::<Vec<_>>()
            .join("-")
    }

    /// A policy's `match`, and its `sandbox` if it needs one. Each of `rows` holds one need's values.
    pub(super) fn rule(&self, rows: &[&[Value]]) -> Value {
        let seen = |place: usize| {
            let mut known = BTreeSet::new();
            rows.iter()
                .map(|row| row[place].clone())
                .filter(|value| known.insert(value.to_string()))
                .collect::<Vec<_>>()
        };
        let is_open = |place: usize, slot: &ValuePattern| {
            !matches!(slot, ValuePattern::Fixed(_)) && seen(place).len() >= VARIES
        };
        let tool_is = |tool: &str| json!({"type": "tool", "names": [tool]});
        match self {
            Self::Single(single) => single.rule(),
            Self::Command { program, arguments, may_be_fed, access } => {
                let open: Vec<_> =
                    arguments.iter().enumerate().map(|(place, slot)| is_open(place, slot)).collect();
                let line = |row: &&[Value]| {
                    let words =
                        arguments.iter().zip(*row).zip(&open).map(|((slot, value), is_open)| match slot {
                            ValuePattern::Like(glob) if *is_open => glob.clone(),
                            _ => shell_word(value.as_str().unwrap_or_default()).into_owned(),
                        });
                    [shell_word(program).into_owned()]
                        .into_iter()
                        .chain(words)
                        .chain(["$".into()])
                        .collect::<Vec<_>>()
                        .join(" ")
                };
                let commands: BTreeSet<_> = rows.iter().map(line).collect();
                let mut rule = json!({"match": {"type": "command", "commands": commands, "literal": true}});
                if !may_be_fed {
                    rule["match"]["input"] = false.into();
                }
                // A wildcard must not lead out of its folder, name a second place as in `a:main`, or be more than a number.
                let stands = |text: &str| commands.iter().any(|line| line.contains(text));
                let limits = [
                    ("*..*", stands("/*") && !stands("..")),
                    ("*:*", stands("/*") && !stands(":")),
                    ("[0-9]*[!0-9]*", stands(DIGITS)),
                ];
                let except: Vec<_> =
                    limits.into_iter().filter_map(|(glob, is_needed)| is_needed.then_some(glob)).collect();
                if !except.is_empty() {
                    rule["match"]["except"] = json!(except);
                }
                serde_json::from_str(access)
                    .into_iter()
                    .filter(|access: &Value| *access != json!({}))
                    .for_each(|access| rule["sandbox"] = access);
                rule
            }
            Self::File { tool, access, path, writer } => {
                let globs = match path {
                    ValuePattern::Like(glob) if is_open(0, path) => vec![json!(glob)],
                    _ => seen(0),
                };
                // Under `not`, a command is only a condition. Outside it, the command itself would be
                // allowed, with any options.
                let not = |inner: Value| json!({"type": "not", "match": inner});
                let by = writer
                    .iter()
                    .map(|program| not(not(json!({"type": "command", "commands": [shell_word(program)]}))));
                let parts = [tool_is(tool), json!({"type": "path", "globs": globs, "access": access})];
                json!({"match": {"type": "all", "of": parts.into_iter().chain(by).collect::<Vec<_>>()}})
            }
            Self::Call { tool, arguments } => {
                let test = |(place, (name, slot)): (usize, &(String, ValuePattern))| {
                    let (path, seen) = (format!("/{name}"), seen(place));
                    let by_size = |a: &&Value, b: &&Value| {
                        a.as_f64().unwrap_or(0.0).total_cmp(&b.as_f64().unwrap_or(0.0))
                    };
                    match slot {
                        _ if !is_open(place, slot) => {
                            Some(json!({"type": "argument", "path": path, "one_of": seen}))
                        }
                        ValuePattern::Like(pattern) => {
                            Some(json!({"type": "argument", "path": path, "pattern": pattern}))
                        }
                        ValuePattern::Number => Some(
                            json!({"type": "argument", "path": path, "gte": seen.iter().min_by(by_size), "lte": seen.iter().max_by(by_size)}),
                        ),
                        ValuePattern::Prose | ValuePattern::Fixed(_) => None,
                    }
                };
                // An argument that nobody has seen, such as `force`, must not come along.
                let no_others = json!({"type": "keys", "only": arguments.iter().map(|(name, _)| name).collect::<Vec<_>>()});
                let parts = [tool_is(tool), no_others]
                    .into_iter()
                    .chain(arguments.iter().enumerate().filter_map(test));
                json!({"match": {"type": "all", "of": parts.collect::<Vec<_>>()}})
            }
        }
    }
}
