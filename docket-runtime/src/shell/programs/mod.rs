//! What programs' options and operands mean, and which variables change what runs. It is all data:
//! the TOML files beside this one, and the user's own.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use parking_lot::RwLock;
use serde::Deserialize;

use super::SandboxAccess;
use super::marks::has_marks;
use crate::problem::{Problem, Source};

const SHIPPED: &[&str] = &[
    include_str!("system.toml"),
    include_str!("git.toml"),
    include_str!("building.toml"),
    include_str!("network.toml"),
];
/// The table of variables, whose name no program can have.
const VARIABLES: &str = "$";

/// Each shipped table's text, by its name. A table is parsed only when a line uses it.
static TABLES: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    let tables = SHIPPED.iter().flat_map(|file| file.split("\n[").skip(1));
    tables
        .filter_map(|table| table.split_once("]\n"))
        .flat_map(|(names, body)| names.trim_matches('"').split(", ").map(move |name| (name, body)))
        .collect()
});

/// What an option does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, PartialOrd, Ord)]
#[serde(rename_all = "snake_case")]
pub(super) enum OptionRole {
    /// It makes the program do something that cannot be followed.
    Unknown,
    Write,
    Folder,
    /// It is the module or program to run, with the rest as its arguments.
    Launch,
    /// `NAME=VALUE`, judged like a variable.
    Setting,
    /// The operands that would be read are written.
    InPlace,
    /// The destination of a copy or a move.
    Target,
    /// It takes the place of the first operand: as text, or from a file.
    Script,
    ScriptFile,
    /// With it, there is no such operand.
    NoScript,
    Read,
    /// A name, then a file to read.
    NameAndRead,
    NameAndValue,
    /// A path if it looks like one.
    Maybe,
    /// A glob for the names of the files that are read.
    Names,
    Value,
    /// A value only when attached: `-n5`, `--color=auto`.
    OptionalValue,
    Flag,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum OperandRole {
    Text,
    Read,
    Write,
    Delete,
    /// Sources, then a destination.
    Copy,
    Move,
    /// A path if it looks like one, as a build tool's arguments or git's `rev:path` may.
    Maybe,
    /// A program in the table's `language`, or a pattern.
    Script,
    /// A script's file, with the rest as its arguments.
    Program,
    /// Another command, which needs a rule of its own.
    Command,
    /// Another command, which the rule for this one must name.
    Launch,
    /// Each is run by itself, as `make`'s targets are.
    Task,
    Subcommand,
    Unknown,
}

/// What a program prints, where another command might use that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Prints {
    /// Paths under its operands.
    Paths,
    /// Names within them.
    Names,
    /// Some lines of its input.
    Input,
    Arguments,
    Word,
    /// Lines of one word each.
    Words,
    Number,
    Date,
    Folder,
    TemporaryPath,
}

/// Programs whose arguments are a language of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Language {
    Sed,
    Awk,
    Jq,
    Find,
    Xargs,
    Bash,
    Sh,
    GitCheckout,
}

/// One table, as it is written.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Description {
    like: Option<String>,
    pub(super) operands: Vec<OperandRole>,
    /// Options by role, with spaces between options and commas between one option's spellings.
    options: BTreeMap<OptionRole, String>,
    /// Options end at the first operand.
    pub(super) options_first: bool,
    /// `-name` is one long option, not several short ones.
    pub(super) single_dash: bool,
    /// An operand's first character, and the option that it stands for.
    pub(super) prefixes: BTreeMap<char, String>,
    pub(super) language: Option<Language>,
    pub(super) aliases: BTreeMap<String, String>,
    /// It changes the files that it is given.
    pub(super) rewrites: bool,
    /// Options after `--` go to another program, and still count.
    pub(super) passes_on: bool,
    pub(super) wrapper: bool,
    pub(super) runs_code: bool,
    pub(super) writes_here: bool,
    /// It uses no file but those that it names, wherever it runs.
    pub(super) self_contained: bool,
    pub(super) scripts: Vec<String>,
    pub(super) needs: SandboxAccess,
    pub(super) prints: Option<Prints>,
    /// The only options that leave `prints` true.
    pub(super) prints_with: String,
    /// With one of these, it prints the paths of files.
    pub(super) lists_with: String,
    /// For the table `"$"`: globs of risky names, and patterns of values that are harmless even so.
    risky: String,
    harmless: BTreeMap<String, String>,
    /// For the table `"$"`: folders whose programs are known by their plain names.
    folders: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Program {
    pub(super) about: Description,
    /// In the order of their roles, so the most telling comes first.
    pub(super) options: Vec<(OptionRole, Vec<String>)>,
}

impl Program {
    pub(super) fn option(&self, name: &str) -> Option<&(OptionRole, Vec<String>)> {
        self.options.iter().find(|(_, spellings)| spellings.iter().any(|spelling| spelling == name))
    }

    /// Whether some option could make it write or run something.
    pub(super) fn has_risky_options(&self) -> bool {
        self.options.first().is_some_and(|(role, _)| *role < OptionRole::Script)
    }
}

/// The shipped descriptions with the user's on top.
#[derive(Debug, Default)]
pub(crate) struct Programs {
    own: HashMap<String, Description>,
    built: RwLock<HashMap<String, Arc<Program>>>,
    patterns: RwLock<HashMap<String, Option<regex::Regex>>>,
}

impl Programs {
    /// Adds one of the user's files.
    pub(crate) fn read(&mut self, source: &Source) -> Result<(), Problem> {
        let problem = |offset, message: String| {
            let (line, column) = crate::json::position(&source.text, offset);
            Problem { file: source.name.clone(), line, column, message }
        };
        let tables: BTreeMap<String, toml::Spanned<Description>> = toml::from_str(&source.text)
            .map_err(|error| problem(error.span().map_or(0, |at| at.start), error.message().to_owned()))?;
        for (names, table) in &tables {
            let is_described = |name: &str| {
                TABLES.contains_key(name)
                    || self.own.contains_key(name)
                    || tables.keys().any(|names| names.split(", ").any(|other| other == name))
            };
            if let Some(like) = table.get_ref().like.as_ref().filter(|like| !is_described(like)) {
                return Err(problem(
                    table.span().start,
                    format!("no program {like:?} is described; correct `like`"),
                ));
            }
            if let Some(error) =
                table.get_ref().harmless.values().find_map(|pattern| regex::Regex::new(pattern).err())
            {
                return Err(problem(table.span().start, format!("invalid pattern in `harmless`: {error}")));
            }
            for name in names.split(", ") {
                let earlier = self.own.remove(name).unwrap_or_default();
                self.own.insert(name.to_owned(), table.get_ref().clone().on_top_of(earlier));
            }
        }
        Ok(())
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<Program>> {
        if let Some(program) = self.built.read().get(name) {
            return Some(program.clone());
        }
        let about = self.describe(name, 0)?;
        let listed = about.options.iter().flat_map(|(role, all)| {
            all.split_whitespace().map(|option| (*role, option.split(',').map(str::to_owned).collect()))
        });
        let program = Arc::new(Program { options: listed.collect(), about });
        self.built.write().insert(name.to_owned(), program.clone());
        Some(program)
    }

    fn describe(&self, name: &str, depth: usize) -> Option<Description> {
        #[expect(clippy::expect_used, reason = "a test parses every shipped table")]
        let shipped =
            TABLES.get(name).map(|table| toml::from_str::<Description>(table).expect("a shipped table"));
        let about = self.own.get(name).cloned().into_iter().chain(shipped).reduce(Description::on_top_of)?;
        let base = about.like.as_ref().filter(|_| depth < 8).and_then(|like| self.describe(like, depth + 1));
        Some(base.into_iter().fold(about, Description::on_top_of))
    }

    pub(super) fn is_risky_variable(&self, name: &str, value: &str, home: &str) -> bool {
        if name == "PATH" {
            return !value.split(':').all(|folder| self.is_trusted_folder(folder, home));
        }
        let Some(table) = self.get(VARIABLES) else { return true };
        // Environment variables are upper case, but for these. Scripts use lower case for their own.
        let is_local = name.contains(char::is_lowercase)
            && !name.to_lowercase().starts_with("npm_config_")
            && !name.ends_with("_proxy");
        let upper = name.to_uppercase();
        !is_local
            && table.about.risky.split_whitespace().any(|glob| fast_glob::glob_match(glob, &upper))
            && !self.is_harmless(name, value)
    }

    /// Whether the table lists this value of a variable, or of a setting such as git's `color.ui`.
    pub(super) fn is_harmless(&self, name: &str, value: &str) -> bool {
        let Some(table) = self.get(VARIABLES) else { return false };
        let mut patterns = table
            .about
            .harmless
            .iter()
            .filter(|(names, _)| names.split_whitespace().any(|glob| fast_glob::glob_match(glob, name)));
        let value = &value.replace(super::marks::NUMBER, "1");
        patterns.any(|(_, pattern)| {
            let compile = || regex::Regex::new(&format!("^(?:{pattern})$")).ok();
            pattern == ".*"
                || !has_marks(value)
                    && self
                        .patterns
                        .write()
                        .entry(pattern.clone())
                        .or_insert_with(compile)
                        .as_ref()
                        .is_some_and(|regex| regex.is_match(value))
        })
    }

    pub(super) fn is_trusted_folder(&self, folder: &str, home: &str) -> bool {
        let is_listed = |listed: &String| {
            listed.strip_prefix('~').map_or(listed == folder, |rest| folder.strip_prefix(home) == Some(rest))
        };
        self.get(VARIABLES).is_some_and(|table| table.about.folders.iter().any(is_listed))
    }
}

impl Description {
    /// Lists are joined. Elsewhere, what `self` says holds.
    fn on_top_of(mut self, base: Self) -> Self {
        for (role, options) in base.options {
            self.options.entry(role).or_default().extend([" ", &options]);
        }
        self.prefixes.extend(base.prefixes);
        self.aliases.extend(base.aliases);
        self.harmless.extend(base.harmless);
        self.needs.add(&base.needs);
        Self {
            like: self.like.or(base.like),
            operands: if self.operands.is_empty() { base.operands } else { self.operands },
            options_first: self.options_first || base.options_first,
            single_dash: self.single_dash || base.single_dash,
            language: self.language.or(base.language),
            rewrites: self.rewrites || base.rewrites,
            passes_on: self.passes_on || base.passes_on,
            wrapper: self.wrapper || base.wrapper,
            runs_code: self.runs_code || base.runs_code,
            writes_here: self.writes_here || base.writes_here,
            self_contained: self.self_contained || base.self_contained,
            scripts: [self.scripts, base.scripts].concat(),
            prints: self.prints.or(base.prints),
            prints_with: format!("{} {}", self.prints_with, base.prints_with),
            lists_with: format!("{} {}", self.lists_with, base.lists_with),
            risky: format!("{} {}", self.risky, base.risky),
            folders: [self.folders, base.folders].concat(),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shipped_table_is_valid_and_is_found_by_its_name() {
        let mut programs = Programs::default();
        for text in SHIPPED {
            programs.read(&Source { name: "shipped".into(), text: (*text).into() }).unwrap();
        }
        assert_eq!(programs.own.len(), TABLES.len());
        assert_eq!(
            SHIPPED
                .iter()
                .flat_map(|file| file.lines())
                .filter(|line| line.starts_with('['))
                .map(|line| line.split(", ").count())
                .sum::<usize>(),
            TABLES.len()
        );
        assert!(programs.own.keys().all(|name| Programs::default().get(name).is_some()));
    }
}
