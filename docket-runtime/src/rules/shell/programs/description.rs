//! The keys of a table that describes a program, and how one table builds on another.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Boundary;
use crate::rules::shell::SandboxAccess;

/// What an option does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, PartialOrd, Ord)]
#[serde(rename_all = "snake_case")]
pub(in crate::rules::shell) enum OptionRole {
    /// It makes the program do something that cannot be followed.
    Unknown,
    /// Its value is code in the program's own language, which takes the place of a script's file.
    Code,
    Write,
    /// A folder that a tool fills, and may empty first.
    Output,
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
    /// A file that lists the files to read.
    FileList,
    /// A name, then a file to read.
    NameAndRead,
    NameAndValue,
    /// A path if it looks like one.
    Maybe,
    /// Text to send, or after `@` a file to read.
    Data,
    /// A glob for the names of the files that are read.
    Names,
    Value,
    /// A value only when attached: `-n5`, `--color=auto`.
    OptionalValue,
    Flag,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::rules::shell) enum OperandRole {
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
pub(in crate::rules::shell) enum Prints {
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
pub(in crate::rules::shell) enum Language {
    Sed,
    Awk,
    Jq,
    Find,
    Xargs,
    Bash,
    Sh,
    GitCheckout,
    Date,
}

/// Where the arguments of a network program say what it connects to. Each list has spaces between its options.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(in crate::rules::shell) struct Targets {
    pub(in crate::rules::shell) operands: TargetOperands,
    /// The options whose value is a target.
    pub(in crate::rules::shell) options: String,
    /// With one of these, as with a proxy, it may connect somewhere else.
    pub(in crate::rules::shell) elsewhere_with: String,
    /// With one of these it connects to nothing, and waits for others.
    pub(in crate::rules::shell) listens_with: String,
    pub(in crate::rules::shell) loopback_by_default: bool,
    /// A target that is a path is the folder of a Unix socket.
    pub(in crate::rules::shell) socket_folders: bool,
    /// For each HTTP method, the options that choose it. Without one it is `GET`, if this is not empty.
    pub(in crate::rules::shell) methods: BTreeMap<String, String>,
    /// The options whose value is the HTTP method.
    pub(in crate::rules::shell) method_options: String,
}

/// Which operands are targets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::rules::shell) enum TargetOperands {
    #[default]
    All,
    First,
    /// Any argument that is a URL, or a database's connection string.
    Urls,
}

/// One table, as it is written.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(in crate::rules::shell) struct Description {
    pub(super) like: Option<String>,
    /// It is taken out when the table is read.
    pub(super) boundary: Boundary,
    pub(in crate::rules::shell) operands: Vec<OperandRole>,
    /// Options by role, with spaces between options and commas between one option's spellings.
    pub(super) options: BTreeMap<OptionRole, String>,
    /// Options end at the first operand.
    pub(in crate::rules::shell) options_first: bool,
    /// `-name` is one long option, not several short ones.
    pub(in crate::rules::shell) single_dash: bool,
    /// An operand's first character, and the option that it stands for.
    pub(in crate::rules::shell) prefixes: BTreeMap<char, String>,
    pub(in crate::rules::shell) language: Option<Language>,
    pub(in crate::rules::shell) aliases: BTreeMap<String, String>,
    /// It changes the files that it is given.
    pub(in crate::rules::shell) rewrites: bool,
    /// Options after `--` go to another program, and still count.
    pub(in crate::rules::shell) passes_on: bool,
    /// `@FILE` stands for the arguments in that file.
    pub(in crate::rules::shell) argument_files: bool,
    /// It runs the project's git hooks.
    pub(in crate::rules::shell) runs_hooks: bool,
    /// The options with which the project's checks do not run.
    pub(in crate::rules::shell) skips_checks: String,
    pub(in crate::rules::shell) wrapper: bool,
    pub(in crate::rules::shell) runs_code: bool,
    pub(in crate::rules::shell) writes_here: bool,
    /// It uses no file but those that it names, wherever it runs.
    pub(in crate::rules::shell) self_contained: bool,
    pub(in crate::rules::shell) scripts: Vec<String>,
    pub(in crate::rules::shell) needs: SandboxAccess,
    pub(in crate::rules::shell) targets: Option<Targets>,
    /// It can do more than its table says, so it is trusted no more than a program that has none.
    pub(in crate::rules::shell) incomplete: bool,
    pub(in crate::rules::shell) prints: Option<Prints>,
    /// The only options that leave `prints` true.
    pub(in crate::rules::shell) prints_with: String,
    /// With one of these, it prints the paths of files.
    pub(in crate::rules::shell) lists_with: String,
    /// For the table `"$"`: globs of risky names, and patterns of values that are harmless even so.
    pub(super) risky: String,
    pub(super) harmless: BTreeMap<String, String>,
    /// For the table `"$"`: folders whose programs are known by their plain names.
    pub(super) folders: Vec<String>,
    /// For the table `"$"`: globs of the variables that turn git hooks off, and of those whose names suggest it.
    pub(super) skips_hooks: String,
    pub(super) may_skip_hooks: String,
    /// For the table `"$"`: globs of the names of folders that hold only what tools build.
    pub(super) outputs: String,
}

impl Description {
    /// Lists are joined. Elsewhere, what `self` says holds.
    pub(super) fn on_top_of(mut self, base: Self) -> Self {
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
            argument_files: self.argument_files || base.argument_files,
            runs_hooks: self.runs_hooks || base.runs_hooks,
            skips_checks: format!("{} {}", self.skips_checks, base.skips_checks),
            skips_hooks: format!("{} {}", self.skips_hooks, base.skips_hooks),
            may_skip_hooks: format!("{} {}", self.may_skip_hooks, base.may_skip_hooks),
            outputs: format!("{} {}", self.outputs, base.outputs),
            wrapper: self.wrapper || base.wrapper,
            runs_code: self.runs_code || base.runs_code,
            writes_here: self.writes_here || base.writes_here,
            self_contained: self.self_contained || base.self_contained,
            scripts: [self.scripts, base.scripts].concat(),
            targets: self.targets.or(base.targets),
            incomplete: self.incomplete || base.incomplete,
            prints: self.prints.or(base.prints),
            prints_with: format!("{} {}", self.prints_with, base.prints_with),
            lists_with: format!("{} {}", self.lists_with, base.lists_with),
            risky: format!("{} {}", self.risky, base.risky),
            folders: [self.folders, base.folders].concat(),
            ..self
        }
    }
}
