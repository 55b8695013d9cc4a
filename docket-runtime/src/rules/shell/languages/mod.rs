//! Programs whose arguments are a language of their own, which no table of options can describe.

mod awk;
mod find;
mod sed;

use super::arguments::SortedArguments;
use super::invoke::Folders;
use super::paths::join;
use super::placeholders::{ANY, Argument, NUMBER, has_placeholders, is_placeholder};
use super::programs::{Language, OperandRole, OptionRole};
use super::state::{State, Stream};
use super::walk::Walk;
use super::{Access, PathScope, UsedOption};

impl Walk<'_> {
    /// `Some` if this has also dealt with the command that the program starts.
    pub(super) fn language(
        &mut self,
        language: Language,
        sorted: &SortedArguments,
        operands: &[(&Argument, OperandRole)],
        folders: &Folders,
    ) -> Option<Stream> {
        match language {
            Language::Sed => {
                self.embedded_script(language, sorted, operands, folders);
                self.script_after_a_suffix(sorted, folders);
            }
            Language::Awk | Language::Jq => self.embedded_script(language, sorted, operands, folders),
            Language::Bash | Language::Sh => {
                return Some(self.shell(sorted, language == Language::Bash, folders));
            }
            Language::Xargs => return Some(self.xargs(sorted, folders)),
            Language::GitCheckout => self.git_checkout(sorted, folders),
            Language::Date => self.date(sorted),
            Language::Find => {}
        }
        None
    }

    fn embedded_script(
        &mut self,
        language: Language,
        sorted: &SortedArguments,
        operands: &[(&Argument, OperandRole)],
        folders: &Folders,
    ) {
        let given = sorted
            .options
            .iter()
            .filter(|given| given.role == Some(OptionRole::Script))
            .filter_map(|given| given.value.as_ref());
        let pieces = given.chain(
            operands.iter().filter(|(_, role)| *role == OperandRole::Script).map(|(operand, _)| *operand),
        );
        let script = pieces.map(|piece| piece.text.replace(NUMBER, "1")).collect::<Vec<_>>().join("\n");
        let script = if script.contains(|c| is_placeholder(c) && !super::placeholders::GLOBS.contains(&c))
            || (sorted.has(OptionRole::ScriptFile) && language != Language::Jq)
        {
            self.current.inline_code.push(script);
            return self.current.mark_unknown("its script cannot be known beforehand");
        } else {
            super::placeholders::shown(&script)
        };
        let used = match language {
            Language::Sed => sed::files(&script),
            Language::Awk => awk::check(&script).map(|()| Vec::new()),
            _ => check_jq(&script).map(|()| Vec::new()),
        };
        match used {
            Ok(files) => files.into_iter().for_each(|(path, access)| {
                self.touch(&Argument::new(path), folders, access, PathScope::Content)
            }),
            Err(why) => {
                self.current.mark_unknown(why);
                self.current.inline_code.push(script.into_owned());
            }
        }
    }

    /// BSD reads `sed -i p 'w FILE' a` as a suffix, a script and a file.
    fn script_after_a_suffix(&mut self, sorted: &SortedArguments, folders: &Folders) {
        if let [suffix, script, _, ..] = sorted.operands[..]
            && sorted.has(OptionRole::InPlace)
            && !sorted.has(OptionRole::Script)
            && !suffix.text.contains('/')
            && !self.exists(&script.text, folders)
        {
            for (path, access) in sed::files(&script.text).unwrap_or_default() {
                self.touch(&Argument::new(path), folders, access, PathScope::Content);
            }
        }
    }

    fn shell(&mut self, sorted: &SortedArguments, is_bash: bool, folders: &Folders) -> Stream {
        let has = |name: &str| sorted.options.iter().any(|given| given.name == name);
        if sorted.options.iter().any(|given| {
            given.name == "-o"
                && !given.value.as_ref().is_some_and(|value| {
                    ["pipefail", "errexit", "nounset", "xtrace"].contains(&value.text.as_str())
                })
        }) {
            self.current.mark_unknown("it changes how the shell reads commands");
        }
        let state = State::new(folders.clone());
        match (sorted.rest.as_ref().map(|(_, rest)| rest.as_slice()), self.input.clone()) {
            (Some([script, rest @ ..]), _) if has("-c") => {
                self.current.needs_rule &= !self.current.described;
                if has_placeholders(&script.text) || script.text.starts_with('+') {
                    self.current.mark_unknown("what it will run cannot be known beforehand");
                    self.current.inline_code.push(script.text.clone());
                }
                let given = rest.get(1..).unwrap_or_default();
                let arguments = rest
                    .iter()
                    .all(|argument| !argument.splits && !argument.text.contains(super::placeholders::GLOBS))
                    .then(|| given.to_vec().into());
                return self.subshell(|walk| {
                    walk.text(
                        &super::placeholders::shown(&script.text),
                        State { arguments, ..state },
                        is_bash,
                    )
                    .output
                });
            }
            // `bash -n` only checks the syntax.
            (Some([script, ..]), _) if has("-n") && !script.text.starts_with('+') => {
                self.current.needs_rule &= !self.current.described;
                self.touch(script, folders, Access::Read, PathScope::Content);
            }
            (Some(script), _) => {
                self.current.needs_rule &= !self.current.described;
                let source = self.current.source.clone();
                self.deeper(|walk| walk.part(source, |walk| walk.run_script(script, folders)));
            }
            (None, _) if has("--version") => self.current.needs_rule &= !self.current.described,
            (None, input) => {
                self.note_code_from_input("it runs commands from its input");
                if let Stream::Text(text) = input {
                    self.input = Stream::Unknown;
                    self.subshell(|walk| walk.text(&super::placeholders::shown(&text), state, is_bash));
                }
            }
        }
        Stream::Unknown
    }

    fn xargs(&mut self, sorted: &SortedArguments, folders: &Folders) -> Stream {
        let option =
            |names: &[&str]| sorted.options.iter().find(|given| names.contains(&given.name.as_str()));
        let placeholder = option(&["-I", "-i", "--replace"])
            .map(|given| given.value.as_ref().map_or("{}", |value| &value.text));
        let whole_lines = placeholder.is_some() || option(&["-0", "--null"]).is_some();
        let unknown = || vec![Argument { text: ANY.into(), splits: placeholder.is_none() }];
        let items = match std::mem::take(&mut self.input) {
            _ if option(&["-a", "--arg-file", "-d", "--delimiter"]).is_some() => unknown(),
            Stream::Lines(lines) => {
                lines.iter().map(|line| Argument { text: line.clone(), splits: !whole_lines }).collect()
            }
            // With a limit on each run's arguments, any word could come first.
            Stream::Text(text)
                if !whole_lines
                    && !has_placeholders(&text)
                    && !text.contains(['"', '\'', '\\'])
                    && sorted.options.is_empty() =>
            {
                text.split_ascii_whitespace().map(Argument::new).collect()
            }
            _ => unknown(),
        };
        let template =
            sorted.rest.as_ref().map_or_else(|| vec![Argument::new("echo")], |(_, rest)| rest.clone());
        self.current.needs_rule &= !self.current.described;
        match placeholder {
            Some(placeholder) if placeholder.is_empty() || has_placeholders(placeholder) => {
                self.current.mark_unknown("its placeholder is not known")
            }
            Some(placeholder) => {
                items.iter().for_each(|item| self.run_with(&template, placeholder, &item.text, folders))
            }
            // Twice, because with several items an earlier one can take another role than the last.
            None if items.iter().any(|item| has_placeholders(&item.text)) => {
                drop(self.wrapped(&[template, items.clone(), items].concat(), folders, true))
            }
            None => drop(self.wrapped(&[template, items].concat(), folders, true)),
        }
        Stream::Unknown
    }

    fn run_with(&mut self, template: &[Argument], placeholder: &str, item: &str, folders: &Folders) {
        let uses: usize = template.iter().map(|argument| argument.text.matches(placeholder).count()).sum();
        if !template.is_empty() && self.spend(uses * item.len()) {
            let fill = |argument: &Argument| Argument {
                text: argument.text.replace(placeholder, item),
                splits: argument.splits,
            };
            self.wrapped(&template.iter().map(fill).collect::<Vec<_>>(), folders, true);
        }
    }

    /// An operand that is no `+FORMAT` sets the clock, unless BSD's `-j` is given.
    fn date(&mut self, sorted: &SortedArguments) {
        let only_prints = sorted.options.iter().any(|given| given.name == "-j");
        if !only_prints && sorted.operands.iter().any(|operand| !operand.text.starts_with('+')) {
            self.current.mark_unknown("it sets the system's clock");
        }
    }

    /// `git checkout NAME` switches branch, unless NAME is a file, whose changes it then discards.
    /// Where it only switches, rules also see it with the option `--switch`.
    fn git_checkout(&mut self, sorted: &SortedArguments, folders: &Folders) {
        let could_be_a_file = |name: &str| {
            let has_extension = name
                .rsplit_once('.')
                .is_some_and(|(_, end)| !end.contains('/') && !end.starts_with(|c: char| c.is_ascii_digit()));
            let exists = |folder: &String| {
                has_placeholders(folder) || self.surroundings.files.link(&join(folder, name)).is_some()
            };
            has_placeholders(name)
                || has_extension
                || name.contains([':', '*', '?', '[', '\\'])
                || name.ends_with('/')
                || folders.iter().any(exists)
        };
        if matches!(sorted.operands[..], [only] if !sorted.separated && !could_be_a_file(&only.text)) {
            self.current.options.push(UsedOption::named("--switch"));
        }
    }
}

fn check_jq(script: &str) -> Result<(), &'static str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let uses = |word: &str, follows: fn(&str) -> bool| {
        script.match_indices(word).any(|(at, _)| {
            let after = &script[at + word.len()..];
            !script[..at].ends_with(|c| is_word(c) || c == '.' || c == '"')
                && !after.starts_with(is_word)
                && follows(after)
        })
    };
    let names_a_file = |after: &str| after.trim_start().starts_with(['"', '#']);
    if uses("ENV", |_| true)
        || uses("env", |after| !after.starts_with(':'))
        || uses("import", names_a_file)
        || uses("include", names_a_file)
    {
        return Err("its filter reads the environment or other files");
    }
    Ok(())
}
