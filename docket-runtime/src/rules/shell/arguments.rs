//! Sorts a program's arguments into options and operands, by its description.

use super::placeholders::{Argument, has_placeholders, shown};
use super::programs::{OperandRole, OptionRole, Program};
use super::{Command, UsedOption};

const MOST_LETTERS_BEFORE_A_VALUE: usize = 16;

#[derive(Debug)]
pub(super) struct GivenOption {
    /// As it was written, in full if it was abbreviated.
    pub(super) name: String,
    /// `None` if it is not described.
    pub(super) role: Option<OptionRole>,
    pub(super) value: Option<Argument>,
}

#[derive(Debug, Default)]
pub(super) struct SortedArguments<'a> {
    pub(super) options: Vec<GivenOption>,
    pub(super) operands: Vec<&'a Argument>,
    /// From the operand or option that starts a subcommand or another command, with its role.
    pub(super) rest: Option<(OperandRole, Vec<Argument>)>,
    /// Whether a `--` ended the options.
    pub(super) separated: bool,
    /// Text that may be a file, because of an option beside it that is not described.
    pub(super) possible_paths: Vec<Argument>,
    /// Whether the last thing read is such an option, which may take what follows as its value.
    may_await_value: bool,
}

impl SortedArguments<'_> {
    pub(super) fn has(&self, role: OptionRole) -> bool {
        self.options.iter().any(|given| given.role == Some(role))
    }
}

impl OperandRole {
    fn starts_another(self) -> bool {
        matches!(self, Self::Subcommand | Self::Command | Self::Launch | Self::Program)
    }
}

impl Program {
    /// The last role listed goes for all further operands.
    pub(super) fn operand_role(&self, position: usize) -> OperandRole {
        self.description
            .operands
            .get(position)
            .or(self.description.operands.last())
            .copied()
            .unwrap_or(OperandRole::Maybe)
    }

    /// Adds the words and options that it finds to `command`.
    pub(super) fn sort<'a>(&self, arguments: &'a [Argument], command: &mut Command) -> SortedArguments<'a> {
        let mut sorted = SortedArguments::default();
        let mut waiting = arguments.iter();
        let mut is_certain = command.certain_words == command.words.len();
        while let Some(argument) = waiting.next() {
            let takes_options =
                !sorted.separated && (sorted.operands.is_empty() || !self.description.options_first);
            let prefix = argument.text.chars().next().and_then(|first| self.description.prefixes.get(&first));
            let is_option = argument.text.starts_with('-') && argument.text.len() > 1;
            if takes_options && argument.text == "--" {
                sorted.separated = !self.description.passes_on;
                sorted.may_await_value = false;
            } else if is_option && (takes_options || self.passes_on_a_write(argument)) {
                let start = sorted.options.len();
                self.read_option(argument, &mut waiting, &mut sorted, command);
                is_certain &=
                    sorted.options[start..].iter().all(|given| given.role.is_some() || given.value.is_some());
                if let Some(launch) =
                    sorted.options.last().filter(|given| given.role == Some(OptionRole::Launch))
                {
                    sorted.rest =
                        Some((OperandRole::Launch, launch.value.iter().chain(waiting).cloned().collect()));
                    break;
                }
            } else if sorted.operands.is_empty()
                && prefix.is_some_and(String::is_empty)
                && !has_placeholders(&argument.text)
                && !argument.text.contains('/')
            {
                // Such as cargo's `+nightly`: neither a word nor an option.
            } else {
                command.open_ended |= takes_options && argument.may_be_an_option();
                let role = self.operand_role(sorted.operands.len());
                if role.starts_another() && !(role == OperandRole::Program && sorted.has(OptionRole::Code)) {
                    sorted.rest = Some((role, std::iter::once(argument).chain(waiting).cloned().collect()));
                    break;
                }
                if let Some(option) = prefix {
                    let mut used = UsedOption::named(option);
                    used.spellings.extend(self.option(option).into_iter().flat_map(|(_, all)| all).cloned());
                    command.options.push(used);
                }
                if std::mem::take(&mut sorted.may_await_value)
                    && matches!(role, OperandRole::Text | OperandRole::Script)
                    && self.uses_files()
                {
                    sorted.possible_paths.push(argument.clone());
                }
                sorted.operands.push(argument);
                command.words.push(argument.text.clone());
                is_certain &= !argument.splits;
                command.certain_words += usize::from(is_certain);
            }
        }
        // Any option of a program that starts other code may change what that is.
        let starts_code = self.description.operands.iter().any(|role| role.starts_another());
        let undescribed = sorted.options.iter().find(|given| given.role.is_none());
        if (starts_code && undescribed.is_some()) || (sorted.rest.is_some() && !is_certain) {
            let culprit = undescribed.map_or("an argument", |given| &given.name);
            command.mark_unknown(format!(
                "`{}` is not described, so it is unclear what the program starts",
                shown(culprit)
            ));
        }
        sorted
    }

    /// In `npm run build -- --outDir src`, the option reaches a tool that writes there.
    fn passes_on_a_write(&self, argument: &Argument) -> bool {
        use OptionRole::{InPlace, Output, Write};
        let name = argument.text.split('=').next().unwrap_or_default();
        self.description.runs_code && matches!(self.option(name), Some((Write | Output | InPlace, _)))
    }

    fn read_option(
        &self,
        argument: &Argument,
        waiting: &mut std::slice::Iter<Argument>,
        sorted: &mut SortedArguments,
        command: &mut Command,
    ) {
        let text = argument.text.as_str();
        command.open_ended |= argument.splits;
        let attached = |value: &str| Argument::new(value);
        let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        if text.starts_with("--")
            || self.description.single_dash
            || (name.len() > 2 && self.option(name).is_some())
        {
            let name = if self.description.single_dash && name.starts_with("--") { &name[1..] } else { name };
            command.open_ended |= has_placeholders(name);
            return self.add_option(name, value.map(attached), waiting, sorted, command);
        }
        // `-5`, as in `head -5`.
        if text[1..].chars().all(|c| c.is_ascii_digit() || c == super::placeholders::NUMBER)
            && self.option(text).is_none()
        {
            sorted.may_await_value = false;
            return sorted.options.push(GivenOption {
                name: "-0".into(),
                role: Some(OptionRole::Flag),
                value: None,
            });
        }
        for (at, letter) in text.char_indices().skip(1).take(256) {
            let name = format!("-{letter}");
            command.open_ended |= has_placeholders(&name) || at >= 256;
            let rest = &text[at + letter.len_utf8()..];
            let ends_here = self
                .option(&name)
                .is_some_and(|(role, _)| !matches!(role, OptionRole::Flag | OptionRole::Unknown));
            let value = (ends_here && !rest.is_empty()).then(|| attached(rest));
            self.add_option(&name, value, waiting, sorted, command);
            // The rest of `-f/etc/passwd` is a value, though it could be read as more letters.
            if sorted.may_await_value && !rest.is_empty() && at <= MOST_LETTERS_BEFORE_A_VALUE {
                sorted.possible_paths.push(attached(rest));
            }
            if ends_here || rest.starts_with('/') {
                sorted.may_await_value = false;
                break;
            }
        }
    }

    fn add_option(
        &self,
        name: &str,
        mut value: Option<Argument>,
        waiting: &mut std::slice::Iter<Argument>,
        sorted: &mut SortedArguments,
        command: &mut Command,
    ) {
        use OptionRole::*;
        let exact = self.option(name);
        // An option that only looks like an abbreviation is not trusted to take a harmless value, since
        // that value would then not be judged as a file.
        let known = exact.or_else(|| self.abbreviated(name).find(|(role, _)| *role < Names || *role == Flag));
        let role = known.map(|(role, _)| *role).filter(|role| exact.is_some() || *role != Flag);
        let next = waiting.as_slice().first().filter(|_| value.is_none());
        if let Some(next) = next.filter(|next| self.is_value_or_option(name, role, &next.text)) {
            command.mark_unknown(format!(
                "`{}` may be an option, or the value of `{}`",
                shown(&next.text),
                shown(name)
            ));
        }
        // In `nl -s -w FILE`, `-w` may be the value of `-s`, and what looks like its own value a file.
        let may_be_a_value = sorted.may_await_value
            && matches!(role, Some(Value | Script | Names))
            && !matches!(self.operand_role(usize::MAX), OperandRole::Text | OperandRole::Maybe);
        sorted.possible_paths.extend(next.filter(|_| may_be_a_value).cloned());
        let values = match role {
            None | Some(Unknown | InPlace | NoScript | OptionalValue | Flag) => 0,
            Some(NameAndRead | NameAndValue) => 2,
            Some(_) => usize::from(value.is_none()),
        };
        for taken in waiting.take(values) {
            command.open_ended |= taken.splits;
            // If a glob matches several files, all but the first are operands.
            if taken.text.contains(super::placeholders::GLOBS)
                && !taken.text.contains('=')
                && self.description.operands.iter().any(|role| *role != OperandRole::Text)
            {
                sorted.options.push(GivenOption {
                    name: name.to_owned(),
                    role: Some(if role == Some(Write) { Write } else { Read }),
                    value: Some(taken.clone()),
                });
            }
            value = Some(taken.clone());
        }
        let others = known.into_iter().flat_map(|(_, spellings)| spellings).filter(|other| *other != name);
        command.options.push(UsedOption {
            spellings: std::iter::once(name.to_owned()).chain(others.cloned()).collect(),
            value: value.as_ref().map(|value| value.text.clone()),
            skips_checks: self.skips_checks_with(name),
            may_take_value: matches!(role, None | Some(Unknown)) && value.is_none(),
        });
        sorted.may_await_value = role.is_none() && value.is_none() && !name.starts_with("--no-");
        sorted.options.push(GivenOption { name: name.to_owned(), role, value });
    }

    /// Whether programs differ on what `next` is after the option `name`, and that matters.
    fn is_value_or_option(&self, name: &str, role: Option<OptionRole>, next: &str) -> bool {
        let next = next.split('=').next().unwrap_or_default();
        next.starts_with('-')
            && match role {
                // `git apply --excl --check` does not check.
                None => {
                    self.abbreviated(name).any(|(role, _)| *role == OptionRole::Value)
                        && !self.description.runs_code
                }
                // `-n` takes a value in `git log`, but none in `git shortlog -n --output=FILE`.
                Some(OptionRole::Value) => self
                    .option(next)
                    .or_else(|| self.abbreviated(next).next())
                    .is_some_and(|(role, _)| role.is_risky()),
                Some(_) => false,
            }
    }
}
