//! Takes the lines of secret files out of what a search of a folder has found.

use std::collections::{HashMap, VecDeque};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use crate::checkpoint::{Caller, Rehearsal};
use crate::exec::disk::Machine;
use crate::exec::effects::ResolvedEffects;
use crate::exec::tool::DescribedCall;
use crate::rules::policy::PolicySet;
use crate::rules::shell::{Access, Command, File, PathScope};

const MASK: &str = "[REDACTED: a line of a secret file]";
const SEARCHERS: &[&str] = &["grep", "egrep", "fgrep", "rgrep", "zgrep", "ugrep", "rg", "ag", "ack", "diff"];
const MOST_ENTRIES: usize = 20_000;
const MOST_BYTES_OF_A_FILE: u64 = 256 << 10;
/// Shorter text turns up in other files by chance, so it counts only as a whole line.
const SHORTEST_PART: usize = 8;

/// Hides the lines that a search found in files which the sandbox would have hidden.
/// A file that the call names is left alone, since the rules have judged that.
pub struct SecretLines<'a> {
    policies: &'a PolicySet,
    role: String,
    tool: String,
    place: ResolvedEffects,
    named: Vec<String>,
    /// The folders that are searched.
    roots: Vec<PathBuf>,
    /// For each text that was tried as a file's name: whether that file is secret, if it exists.
    names: HashMap<String, Option<bool>>,
    /// The lines of the secret files, read once some output names no file.
    contents: Option<Vec<String>>,
    /// Whether the file in the last heading is secret, for output that names each file once.
    heading: Option<bool>,
}

impl<'a> SecretLines<'a> {
    /// A quick test of a shell line. If it is false, [`Self::of`] would find no search.
    pub fn may_be_needed_for(line: &str) -> bool {
        let unquoted = line.replace(['\'', '"', '\\'], "");
        unquoted.split(|c: char| !c.is_alphanumeric()).any(|word| SEARCHERS.contains(&word))
    }

    /// `None` if the call searches no folder.
    pub fn of(rehearsal: &'a Rehearsal, caller: &Caller, call: DescribedCall) -> Option<Self> {
        let tool = call.tool.name.clone();
        let effects = rehearsal.effects(caller, call).ok()?;
        let machine = Arc::new(Machine::this(Arc::default(), Box::default()));
        let mut this = Self {
            policies: rehearsal.policies(),
            role: caller.role.clone(),
            place: ResolvedEffects::empty(&caller.workspace, caller.options.folder.as_deref(), machine),
            named: effects.files().map(|file| file.path.clone()).collect(),
            roots: Vec::new(),
            names: HashMap::new(),
            contents: None,
            heading: None,
            tool,
        };
        for command in effects.commands.iter().filter(|command| this.tool == "grep" || searches(command)) {
            let is_given_paths = command.files.iter().any(|file| Path::new(&file.path).exists());
            if is_given_paths {
                this.roots.extend(command.files.iter().map(|file| PathBuf::from(&file.path)));
            } else if !command.is_fed {
                // It searches the folder that it runs in, which a `cd` earlier in the line may have named.
                this.roots.extend(this.named.iter().chain([&this.place.folder]).map(PathBuf::from));
            }
        }
        let roots = std::mem::take(&mut this.roots);
        this.roots = roots.into_iter().filter(|root| root.is_dir() && !this.is_shielded(root)).collect();
        (!this.roots.is_empty()).then_some(this)
    }

    /// The same as [`Self::hide_in`], for every string in a result.
    pub fn hide_in_value(&mut self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.hide_in(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in_value(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.hide_in_value(field)),
            _ => {}
        }
    }

    /// The text, with a mask in place of each such line. It may be given in pieces of whole lines.
    pub fn hide_in(&mut self, text: &str) -> String {
        let mut shown = String::with_capacity(text.len());
        for whole in text.split_inclusive('\n') {
            let line = whole.trim_end_matches(['\r', '\n']);
            match self.harmless_start(&without_colours(line)) {
                Some(start) => shown.extend([start, MASK, &whole[line.len()..]]),
                None => shown.push_str(whole),
            }
        }
        shown
    }

    /// What may be shown of a line from a secret file. `None` for any other line.
    fn harmless_start<'l>(&mut self, line: &'l str) -> Option<&'l str> {
        let number = line_number(line);
        if let Some(is_secret) = self.heading.filter(|_| !number.is_empty()) {
            return is_secret.then_some(number);
        }
        self.heading = self.is_secret(line.strip_prefix("File: ").unwrap_or(line));
        if self.heading.is_some() {
            return None;
        }
        // Gemini starts a command's output so.
        let start = if line.starts_with("Output: ") { "Output: ".len() } else { 0 };
        // A name may hold the marks that end one, so the longest that fits is meant.
        let ends: Vec<_> =
            line[start..].match_indices([':', '-', '\0']).take(32).map(|(at, _)| start + at).collect();
        for end in ends.into_iter().rev() {
            if let Some(is_secret) = self.is_secret(&line[start..end]) {
                return is_secret.then(|| &line[..=end]);
            }
        }
        let found = line[start..].trim_start_matches(line_number(&line[start..])).trim();
        let is_in = |secret: &String| {
            secret == found
                || (secret.len() >= SHORTEST_PART && line.contains(secret.as_str()))
                || (found.len() >= SHORTEST_PART && secret.contains(found))
        };
        if self.contents.is_none() && !found.is_empty() {
            self.contents = Some(self.read_secret_files());
        }
        self.contents.iter().flatten().any(is_in).then(|| &line[..start])
    }

    /// `None` if no file has this name, from any folder that the search may have started in.
    fn is_secret(&mut self, name: &str) -> Option<bool> {
        if name.is_empty() || name.len() > 1024 {
            return None;
        }
        if let Some(known) = self.names.get(name) {
            return *known;
        }
        let above_roots = self.roots.iter().flat_map(|root| root.ancestors().take(4));
        let files = above_roots.chain([Path::new(&self.place.folder)]).map(|folder| folder.join(name));
        let known = files.filter(|file| file.is_file()).map(|file| self.is_unnamed_secret(&file)).max();
        self.names.insert(name.to_owned(), known);
        known
    }

    fn is_unnamed_secret(&self, file: &Path) -> bool {
        let real = crate::base::platform::real_path(file);
        !self.named.contains(&real) && self.is_shielded(Path::new(&real))
    }

    fn is_shielded(&self, path: &Path) -> bool {
        let path = path.to_string_lossy().into_owned();
        let file = File { path, access: Access::Read, scope: PathScope::Entry, link: None };
        crate::exec::sandbox::is_restricted(
            self.policies,
            &self.role,
            &self.tool,
            &file,
            &self.place.surroundings(),
        )
    }

    /// Looks in the nearest folders first, and not in those that a tool has filled.
    fn read_secret_files(&self) -> Vec<String> {
        let (mut folders, mut budget) = (VecDeque::from(self.roots.clone()), MOST_ENTRIES);
        let mut lines = Vec::new();
        while let Some(folder) = folders.pop_front().filter(|_| budget > 0) {
            for entry in std::fs::read_dir(folder).into_iter().flatten().flatten().take(budget) {
                budget -= 1;
                let path = entry.path();
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    let is_generated = path.ends_with("node_modules")
                        || path.ends_with(".git")
                        || ["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(|mark| path.join(mark).exists());
                    folders.extend((!is_generated).then_some(path));
                } else if self.is_shielded(&path) && path.is_file() && self.is_unnamed_secret(&path) {
                    lines.extend(lines_of(&path));
                }
            }
        }
        lines
    }
}

fn searches(command: &Command) -> bool {
    let has = |word: &str| command.arguments.iter().any(|argument| argument == word);
    SEARCHERS.contains(&command.name()) || (command.name() == "git" && (has("grep") || has("--no-index")))
}

/// Leaves out lines such as `{`, which say nothing.
fn lines_of(path: &Path) -> Vec<String> {
    let mut bytes = Vec::new();
    _ = std::fs::File::open(path).and_then(|file| file.take(MOST_BYTES_OF_A_FILE).read_to_end(&mut bytes));
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    lines.filter(|line| line.len() > 2 && line.contains(char::is_alphanumeric)).map(str::to_owned).collect()
}

/// The `12:`, `12-` or `L12:` that starts a line; empty if none does.
fn line_number(line: &str) -> &str {
    let digits = line.strip_prefix('L').unwrap_or(line);
    let rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
    if rest.len() < digits.len() && rest.starts_with([':', '-']) {
        &line[..=line.len() - rest.len()]
    } else {
        ""
    }
}

fn without_colours(line: &str) -> String {
    let mut pieces = line.split("\u{1b}[");
    let first = pieces.next();
    let rest =
        pieces.map(|piece| piece.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, text)| text));
    first.into_iter().chain(rest).collect()
}
