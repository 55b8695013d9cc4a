//! What programs' options and operands mean, and which variables change what runs. It is all data:
//! the TOML files beside this one, and the user's own.

mod boundary;
mod description;
mod program;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::RwLock;

pub(super) use self::boundary::{Boundary, Use, WordPattern};
use self::description::Description;
pub(super) use self::description::{Language, OperandRole, OptionRole, Prints, TargetOperands, Targets};
pub(super) use self::program::Program;
pub(crate) use self::program::without_style;
use super::placeholders::has_placeholders;
use crate::base::problem::{Problem, Source};

/// The table of variables, whose name no program can have.
const VARIABLES: &str = "$";

/// The name and the TOML table of each shipped program, sorted by name. `build.rs` makes this index, so
/// that a hook parses only the tables of the programs in its one line.
static TABLES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/programs.rs"));

/// The same for the tables in `boundary/`, where a program may have several.
static BOUNDARIES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/boundaries.rs"));

fn shipped_boundaries(name: &str) -> impl Iterator<Item = Boundary> {
    let start = BOUNDARIES.partition_point(|(listed, _)| *listed < name);
    let tables = BOUNDARIES[start..].iter().take_while(move |(listed, _)| *listed == name);
    #[expect(clippy::expect_used, reason = "a test parses every shipped table")]
    tables.map(|(_, table)| toml::from_str::<Description>(table).expect("a shipped table").boundary)
}

/// Matches a word that is no path, so `*` also matches a slash.
pub(super) fn matches_glob(glob: &str, word: &str) -> bool {
    if !glob.contains(['*', '?', '[', '{']) {
        return glob == word;
    }
    fast_glob::glob_match(glob.replace('/', "\t"), word.replace('/', "\t"))
}

fn shipped_table(name: &str) -> Option<&'static str> {
    TABLES.binary_search_by_key(&name, |(listed, _)| *listed).ok().map(|at| TABLES[at].1)
}

/// The shipped descriptions with the user's on top.
#[derive(Debug, Default)]
pub(crate) struct Programs {
    own: HashMap<String, Description>,
    own_boundaries: HashMap<String, Vec<Boundary>>,
    built_boundaries: RwLock<HashMap<String, Arc<[Boundary]>>>,
    built: RwLock<HashMap<String, Arc<Program>>>,
    patterns: RwLock<HashMap<String, Option<regex::Regex>>>,
}

impl Programs {
    /// Adds one of the user's files.
    pub(crate) fn read(&mut self, source: &Source) -> Result<(), Problem> {
        let problem = |offset, message: String| {
            let (line, column) = crate::base::json::position(&source.text, offset);
            Problem { file: source.name.clone(), line, column, message }
        };
        let tables: BTreeMap<String, toml::Spanned<Description>> = toml::from_str(&source.text)
            .map_err(|error| problem(error.span().map_or(0, |at| at.start), error.message().to_owned()))?;
        for (names, table) in &tables {
            let is_described = |name: &str| {
                shipped_table(name).is_some()
                    || shipped_boundaries(name).next().is_some()
                    || self.own_boundaries.contains_key(name)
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
            let mut description = table.get_ref().clone();
            let mut boundary = std::mem::take(&mut description.boundary);
            let has_boundary = boundary != Boundary::default();
            if let Some(list) = boundary.lists_used().iter().find(|list| !self.has_list(list)) {
                let message =
                    format!("there is no list `${list}`; add `boundary.words.{list}` to the table \"$\"");
                return Err(problem(table.span().start, message));
            }
            for name in names.split(", ") {
                if let [program, subcommands @ ..] = &name.split(' ').collect::<Vec<_>>()[..]
                    && has_boundary
                {
                    let tables = self.own_boundaries.entry((*program).to_owned()).or_default();
                    tables.push(boundary.clone().under(subcommands));
                }
                // A table with only `boundary` keys does not say which files the program uses.
                if !has_boundary || description != Description::default() {
                    let earlier = self.own.remove(name).unwrap_or_default();
                    self.own.insert(name.to_owned(), description.clone().on_top_of(earlier));
                }
            }
        }
        Ok(())
    }

    /// Every set of `boundary` keys that applies to a program, those of what the user says it is `like` too.
    pub(super) fn boundaries(&self, name: &str) -> Arc<[Boundary]> {
        if let Some(tables) = self.built_boundaries.read().get(name) {
            return tables.clone();
        }
        let names = std::iter::successors(Some(name), |name| self.own.get(*name)?.like.as_deref()).take(8);
        let own = |name: &str| self.own_boundaries.get(name).into_iter().flatten().cloned();
        let tables: Arc<[_]> = names.flat_map(|name| own(name).chain(shipped_boundaries(name))).collect();
        if !tables.is_empty() {
            self.built_boundaries.write().insert(name.to_owned(), tables.clone());
        }
        tables
    }

    fn has_list(&self, list: &str) -> bool {
        let own = self.own_boundaries.get(VARIABLES).into_iter().flatten().cloned();
        own.chain(shipped_boundaries(VARIABLES)).any(|table| table.words.contains_key(list))
    }

    /// Whether `is_wanted` holds for a glob in one of the lists under `boundary.words`.
    pub(super) fn any_listed(&self, list: &str, is_wanted: impl Fn(&str) -> bool) -> bool {
        let tables = self.boundaries(VARIABLES);
        tables
            .iter()
            .filter_map(|table| table.words.get(list))
            .flat_map(|globs| globs.split_whitespace())
            .any(is_wanted)
    }

    pub(super) fn is_listed(&self, list: &str, word: &str) -> bool {
        let word = word.to_lowercase();
        self.any_listed(list, |glob| !glob.starts_with('!') && matches_glob(glob, &word))
            && !self
                .any_listed(list, |glob| glob.strip_prefix('!').is_some_and(|glob| matches_glob(glob, &word)))
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<Program>> {
        if let Some(program) = self.built.read().get(name) {
            return Some(program.clone());
        }
        let program = Arc::new(Program::new(self.describe(name, 0)?));
        self.built.write().insert(name.to_owned(), program.clone());
        Some(program)
    }

    fn describe(&self, name: &str, depth: usize) -> Option<Description> {
        #[expect(clippy::expect_used, reason = "a test parses every shipped table")]
        let shipped =
            shipped_table(name).map(|table| toml::from_str::<Description>(table).expect("a shipped table"));
        let description =
            self.own.get(name).cloned().into_iter().chain(shipped).reduce(Description::on_top_of)?;
        let base =
            description.like.as_ref().filter(|_| depth < 8).and_then(|like| self.describe(like, depth + 1));
        Some(match base {
            Some(base) => description.on_top_of(base),
            None => description,
        })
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
            && table.description.risky.split_whitespace().any(|glob| fast_glob::glob_match(glob, &upper))
            && !self.is_harmless(name, value)
    }

    /// Whether the table lists this value of a variable, or of a setting such as git's `color.ui`.
    pub(super) fn is_harmless(&self, name: &str, value: &str) -> bool {
        let Some(table) = self.get(VARIABLES) else { return false };
        let mut patterns = table
            .description
            .harmless
            .iter()
            .filter(|(names, _)| names.split_whitespace().any(|glob| fast_glob::glob_match(glob, name)));
        let value = &value.replace(super::placeholders::NUMBER, "1");
        patterns.any(|(_, pattern)| {
            let compile = || regex::Regex::new(&format!("^(?:{pattern})$")).ok();
            pattern == ".*"
                || !has_placeholders(value)
                    && self
                        .patterns
                        .write()
                        .entry(pattern.clone())
                        .or_insert_with(compile)
                        .as_ref()
                        .is_some_and(|regex| regex.is_match(value))
        })
    }

    /// Whether this value of a variable is known to turn git hooks off.
    pub(super) fn skips_hooks(&self, name: &str, value: &str) -> bool {
        self.lists(|table| &table.skips_hooks, name) && !self.is_harmless(name, value)
    }

    /// Like [`Self::skips_hooks`], but also true if the name suggests that a project's own hook reads
    /// the variable to skip itself.
    pub(super) fn may_skip_hooks(&self, name: &str, value: &str) -> bool {
        self.skips_hooks(name, value)
            || (self.lists(|table| &table.may_skip_hooks, name) && !self.is_harmless(name, value))
    }

    pub(super) fn is_output_folder(&self, name: &str) -> bool {
        self.lists(|table| &table.outputs, name)
    }

    fn lists(&self, globs: fn(&Description) -> &String, name: &str) -> bool {
        self.get(VARIABLES).is_some_and(|table| {
            globs(&table.description).split_whitespace().any(|glob| fast_glob::glob_match(glob, name))
        })
    }

    pub(super) fn is_trusted_folder(&self, folder: &str, home: &str) -> bool {
        let is_listed = |listed: &String| {
            listed.strip_prefix('~').map_or(listed == folder, |rest| folder.strip_prefix(home) == Some(rest))
        };
        self.get(VARIABLES).is_some_and(|table| table.description.folders.iter().any(is_listed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHIPPED: &[&str] = &[
        include_str!("system.toml"),
        include_str!("git.toml"),
        include_str!("building.toml"),
        include_str!("network.toml"),
    ];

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

    #[test]
    fn every_shipped_boundary_is_valid_and_describes_nothing_else() {
        for (name, table) in BOUNDARIES {
            let mut programs = Programs::default();
            programs.read(&Source { name: (*name).into(), text: format!("[{name:?}]{table}") }).unwrap();
            assert!(programs.own.is_empty() && programs.own_boundaries.contains_key(*name), "{name}");
        }
    }
}
