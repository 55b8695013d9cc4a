//! Expands words as bash would, following the commands inside them on the way.

use std::rc::Rc;

use super::braces::{self, Atom};
use super::placeholders::{self, ANY, Argument, BELOW, NUMBER, WORD, has_placeholders};
use super::state::{State, Stream, is_number};
use super::syntax::{Operation, Part, Role, Script, Word};
use super::walk::Walk;

/// Builds the arguments that one word becomes.
#[derive(Default)]
struct Fields {
    done: Vec<Argument>,
    open: Option<Argument>,
}

impl Fields {
    fn push(&mut self, text: &str) {
        self.open.get_or_insert_default().text.push_str(text);
    }

    /// The result of an unquoted expansion is split at white space, and its globs are active.
    fn push_split(&mut self, text: &str) {
        for (number, piece) in text.split([' ', '\t', '\n']).enumerate() {
            if number > 0 {
                self.end();
            }
            if !piece.is_empty() {
                self.push(&placeholders::unquoted(piece));
                self.open.iter_mut().for_each(|open| open.splits |= piece.contains([ANY, BELOW]));
            }
        }
    }

    fn end(&mut self) {
        self.done.extend(self.open.take());
    }
}

impl Walk<'_> {
    /// The arguments of a simple command. A test or arithmetic is followed here, and has none.
    pub(super) fn arguments(&mut self, words: &[&Word], state: &mut State) -> Vec<Argument> {
        match words {
            [first, rest @ ..] if first.role == Role::Test => self.extended_test(rest, state),
            [only] if only.role == Role::Arithmetic => self.arithmetic_parts(&only.parts, state),
            _ => {
                // After these, `NAME=$value` is not split.
                let declares = words
                    .first()
                    .and_then(|word| word.unquoted_text())
                    .is_some_and(|name| super::builtins::DECLARERS.contains(&name));
                let mut arguments = Vec::with_capacity(words.len());
                for word in words {
                    match word.assignment() {
                        // With braces it is an ordinary word again.
                        Some((name, appends, _))
                            if declares && matches!(braces::expand(&word.parts), Ok(None)) =>
                        {
                            arguments.push(Argument::new(format!(
                                "{name}{}={}",
                                if appends { "+" } else { "" },
                                self.assigned_value(word, state)
                            )));
                        }
                        _ => arguments.extend(self.fields(word, state)),
                    }
                }
                return arguments;
            }
        }
        Vec::new()
    }

    pub(super) fn assignment(&mut self, word: &Word, state: &mut State) {
        if let Some((name, appends, _)) = word.assignment() {
            let start = if appends { self.variable(name, state) } else { String::new() };
            let value = start + &self.assigned_value(word, state);
            self.assign(name, &value, state);
        }
    }

    fn assigned_value(&mut self, word: &Word, state: &mut State) -> String {
        let start = word.assignment().map_or("", |(_, _, start)| start);
        self.with_tilde(start, word.parts.len() == 1, state) + &self.value(&word.parts[1..], state)
    }

    pub(super) fn fields(&mut self, word: &Word, state: &mut State) -> Vec<Argument> {
        let mut fields = Fields::default();
        match braces::expand(&word.parts) {
            Ok(Some(results)) => {
                for atoms in results {
                    let runs: Vec<_> =
                        atoms.chunk_by(|a, b| matches!((a, b), (Atom::Char(_), Atom::Char(_)))).collect();
                    for (number, run) in runs.iter().enumerate() {
                        let text = || {
                            run.iter()
                                .filter_map(|atom| if let Atom::Char(c) = atom { Some(c) } else { None })
                                .collect()
                        };
                        match run[0] {
                            Atom::Part(part) => self.add_part(part, None, &mut fields, state),
                            Atom::Char(_) => self.add_part(
                                &Part::Unquoted(text()),
                                (number == 0).then_some(runs.len() == 1),
                                &mut fields,
                                state,
                            ),
                        }
                    }
                    fields.end();
                }
            }
            other => {
                if let Err(why) = other {
                    self.current.mark_unknown(why);
                }
                for (number, part) in word.parts.iter().enumerate() {
                    self.add_part(part, (number == 0).then_some(word.parts.len() == 1), &mut fields, state);
                }
                fields.end();
            }
        }
        fields.done
    }

    /// `first` is set for a word's first part, and says whether it is also its last.
    fn add_part(&mut self, part: &Part, first: Option<bool>, fields: &mut Fields, state: &mut State) {
        match part {
            Part::Unquoted(text) => {
                self.spend(text.len() + 8);
                let text = placeholders::unquoted(text);
                match first.filter(|_| text.contains('~')) {
                    None => fields.push(&text),
                    Some(is_last) => {
                        // Bash also expands the tilde in an argument such as `of=~/x`.
                        let name = text
                            .split_once('=')
                            .filter(|(name, _)| super::syntax::is_name(name))
                            .map_or(0, |(name, _)| name.len() + 1);
                        fields.push(
                            &(text[..name].to_owned() + &self.with_tilde(&text[name..], is_last, state)),
                        );
                    }
                }
            }
            Part::Variable { name, operation, quoted: true }
                if name == "@" || operation.as_ref().is_some_and(|operation| operation.index.is_some()) =>
            {
                match state.arguments.clone().filter(|all| operation.is_none() && !all.is_empty()) {
                    Some(all) => all.iter().enumerate().for_each(|(number, argument)| {
                        if number > 0 {
                            fields.end();
                        }
                        self.spend(argument.text.len() + 8);
                        fields.push(&argument.text);
                    }),
                    None => fields.push_split(&self.part_value(part, state)),
                }
            }
            Part::Substitution { script, quoted: false } => match self.substitution(script, state) {
                Stream::Text(text) => fields.push_split(text.trim_end_matches('\n')),
                // Each line is a word of its own, so text beside the substitution does not apply to all of them.
                Stream::Lines(lines) if first == Some(true) => lines.iter().for_each(|line| {
                    fields.push_split(line);
                    fields.end();
                }),
                _ => fields.push_split(&ANY.to_string()),
            },
            Part::Variable { quoted: false, .. } => fields.push_split(&self.part_value(part, state)),
            _ => fields.push(&self.part_value(part, state)),
        }
    }

    fn with_tilde(&mut self, text: &str, is_whole: bool, state: &State) -> String {
        match text.strip_prefix('~') {
            Some(rest) if rest.starts_with('/') || (rest.is_empty() && is_whole) => {
                self.variable("HOME", state) + rest
            }
            Some(_) => ANY.into(),
            None if text.contains(":~") => text.replace(":~", &format!(":{ANY}")),
            None => text.to_owned(),
        }
    }

    /// Parts as one piece of text, with no splitting and no globs.
    pub(super) fn value(&mut self, parts: &[Part], state: &mut State) -> String {
        parts.iter().map(|part| self.part_value(part, state)).collect()
    }

    fn part_value(&mut self, part: &Part, state: &mut State) -> String {
        let value = match part {
            Part::Unquoted(text) | Part::Quoted(text) => text.clone(),
            Part::Variable { name, operation: None, .. } => self.variable(name, state),
            Part::Variable { name, operation: Some(operation), .. } => self.operate(name, operation, state),
            Part::Substitution { script, .. } => match self.substitution(script, state) {
                Stream::Text(text) => text.trim_end_matches('\n').to_owned(),
                Stream::Lines(lines) if lines.len() == 1 => lines[0].clone(),
                _ => ANY.into(),
            },
            Part::Process(script) => {
                self.subshell(|walk| {
                    walk.input = Stream::Unknown;
                    walk.script(script, state.clone())
                });
                super::paths::PIPE.into()
            }
            Part::Arithmetic(parts) => {
                self.arithmetic_parts(parts, state);
                NUMBER.into()
            }
            Part::Array(items) => {
                items.iter().for_each(|item| drop(self.fields(item, state)));
                ANY.into()
            }
        };
        if self.spend(value.len()) { value } else { ANY.into() }
    }

    fn substitution(&mut self, script: &Rc<Script>, state: &State) -> Stream {
        self.subshell(|walk| walk.script(script, state.clone()).output)
    }

    pub(super) fn variable(&mut self, name: &str, state: &State) -> String {
        if let Some(value) = state.variables.get(name) {
            return value.to_string();
        }
        match (name, name.parse::<usize>(), &state.arguments) {
            (_, Ok(number @ 1..), Some(all)) => {
                all.get(number - 1).map(|argument| argument.text.clone()).unwrap_or_default()
            }
            ("HOME", ..) => self.surroundings.home.to_owned(),
            // The inherited `$PATH` stands for the folders that the user trusts, so that
            // `PATH=/usr/bin:$PATH` is not taken for a risky change.
            ("PATH", ..) => "/usr/bin".into(),
            // The sandbox always sets it, to a temporary folder. Anywhere else it would be empty.
            ("TMPDIR", ..) if self.surroundings.tmpdir.is_none() => {
                self.current.mark_unknown("TMPDIR is only set in the sandbox");
                "/tmp".into()
            }
            ("TMPDIR", ..) => self.surroundings.tmpdir.unwrap_or_default().to_owned(),
            ("PWD", ..) if state.folders.len() == 1 => state.folders[0].clone(),
            (
                "?" | "$" | "!" | "#" | "RANDOM" | "SECONDS" | "UID" | "EUID" | "PPID" | "LINENO"
                | "PIPESTATUS",
                ..,
            ) => NUMBER.into(),
            ("USER" | "LOGNAME", ..) => WORD.into(),
            _ => {
                if crate::rules::redact::is_secret_name(name) && name.bytes().all(|b| !b.is_ascii_lowercase())
                {
                    self.current.mark_unknown(format!("it reads the secret variable {name}"));
                }
                ANY.into()
            }
        }
    }

    fn operate(&mut self, name: &str, operation: &Operation, state: &mut State) -> String {
        let lacks_tmpdir = self.surroundings.tmpdir.is_none() && !state.variables.contains_key("TMPDIR");
        let takes_default = name == "TMPDIR" && lacks_tmpdir && operation.operator == ":-";
        let mut value = if takes_default { String::new() } else { self.variable(name, state) };
        if let Some(index) = &operation.index {
            let index = self.value(index, state);
            if index != "@" && index != "*" {
                self.arithmetic(&index, state);
            }
            value = if name == "PIPESTATUS" { NUMBER } else { ANY }.into();
        }
        // The operand may never be expanded.
        let before = state.clone();
        let operand = self.value(&operation.operand, state);
        if operation.operator == ":" {
            self.arithmetic(&operand, state);
        }
        *state = state.clone().merged(&before);
        // With quotes or a tilde, the operand means something else than its text.
        let plain = operation.operand.iter().all(|part| matches!(part, Part::Unquoted(text) | Part::Quoted(text) if !text.contains(['~', ' ', '\t', '\n', '\\', '\''])));
        let is_set = !value.is_empty() && !value.contains([ANY, WORD, BELOW]);
        let literal = plain && !operand.contains(['*', '?', '[', '(']);
        let result = match operation.operator {
            _ if operation.length => Some(NUMBER.into()),
            "" | ":?" | "?" => Some(value),
            ":-" | "-" | ":=" | "=" if is_set => return value,
            ":-" | ":=" if value.is_empty() && plain => Some(operand),
            "%" | "%%" if literal => value
                .strip_suffix(&operand)
                .map(str::to_owned)
                .or((!has_placeholders(&value)).then_some(value)),
            "#" | "##" if literal && !has_placeholders(&value) => {
                Some(value.strip_prefix(&operand).unwrap_or(&value).to_owned())
            }
            _ => None,
        };
        let result = result.unwrap_or_else(|| ANY.into());
        if operation.operator.ends_with('=') {
            self.assign(name, &result, state);
        }
        result
    }

    pub(super) fn arithmetic_parts(&mut self, parts: &[Part], state: &mut State) {
        let text = self.value(parts, state);
        self.arithmetic(&text, state);
    }

    /// Bash evaluates a variable's text as arithmetic too, and `a[$(…)]` there runs a command. So
    /// every name must be known to hold a number.
    pub(super) fn arithmetic(&mut self, text: &str, state: &mut State) {
        let is_name_char = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == NUMBER;
        let mut readable = text.chars().all(|c| is_name_char(c) || " \t\n+-*/%<>=!&|^~?:,;()".contains(c));
        let assigns = text.contains("++") || text.contains("--") || text.contains('=');
        for clause in text.split(';') {
            // In `name = …`, the name is set without being read.
            let target = clause
                .split_once('=')
                .filter(|(name, value)| super::syntax::is_name(name.trim()) && !value.starts_with('='));
            let tokens = target.map_or(clause, |(_, value)| value).split(|c| !is_name_char(c));
            for name in tokens.filter(|token| {
                !token.is_empty() && !is_number(token) && !token.starts_with(|c: char| c.is_ascii_digit())
            }) {
                readable &= is_number(&self.variable(name, state));
                if assigns && state.variables.contains_key(name) {
                    self.assign(name, &NUMBER.to_string(), state);
                }
            }
            // If the arithmetic fails, as in a division by zero, the name keeps what it held.
            if let Some((name, value)) = target {
                let surely_set = is_number(value.trim()) && !value.trim().starts_with(['0', NUMBER])
                    || value.trim() == "0";
                let holds_number = surely_set || is_number(&self.variable(name.trim(), state));
                self.assign(name.trim(), &if holds_number { NUMBER } else { ANY }.to_string(), state);
            }
        }
        if !readable {
            self.current
                .mark_unknown("its arithmetic uses a value that may be no number, which bash would run");
        }
    }

    fn extended_test(&mut self, words: &[&Word], state: &mut State) {
        let before = state.clone();
        let values: Vec<_> = words.iter().map(|word| self.value(&word.parts, state)).collect();
        for (at, word) in words.iter().enumerate() {
            match word.unquoted_text() {
                Some("-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge") => {
                    [at.wrapping_sub(1), at + 1]
                        .iter()
                        .filter_map(|side| values.get(*side))
                        .for_each(|side| self.arithmetic(side, state));
                }
                Some("-v" | "-R") if !values.get(at + 1).is_some_and(|name| super::syntax::is_name(name)) => {
                    self.current.mark_unknown("`-v` evaluates an array's index")
                }
                _ => {}
            }
        }
        *state = state.clone().merged(&before);
    }
}
