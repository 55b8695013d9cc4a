//! The `path` match: a resolved file that a call touches.

use super::glob::{Glob, alternatives};
use super::matcher::MatchMode;
use crate::rules::shell::{
    Access, File, Files, PathScope, Surroundings, as_glob, has_placeholders, shown, within,
};

#[derive(Debug)]
pub(super) struct Paths {
    pub(super) globs: Vec<PathGlob>,
    /// `None` matches both reading and writing.
    pub(super) access: Option<Access>,
    /// `"tracked": false`
    pub(super) skips_tracked: bool,
    /// `"public": false`
    pub(super) skips_public: bool,
}

/// A disk on which every file counts as tracked and public, or none does, without a look at it.
pub(super) struct Assumed<'a> {
    pub(super) files: &'a dyn Files,
    pub(super) tracked: bool,
}

impl Files for Assumed<'_> {
    fn link(&self, path: &str) -> Option<Option<String>> {
        self.files.link(path)
    }

    fn is_folder(&self, path: &str) -> bool {
        self.files.is_folder(path)
    }

    fn names_in(&self, folder: &str) -> Vec<String> {
        self.files.names_in(folder)
    }

    fn was_tracked(&self, _: &str) -> bool {
        self.tracked
    }

    fn is_public(&self, _: &str) -> bool {
        self.tracked
    }

    fn own_worktrees(&self) -> &[String] {
        self.files.own_worktrees()
    }
}

#[derive(Debug)]
pub(super) struct PathGlob {
    written: String,
    start: Start,
    components: Vec<Glob>,
    /// For a glob such as `**/.env`: text, in lower case, that every plain path which it matches contains.
    required_text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Start {
    Workspace,
    Home,
    Root,
    Temporary,
}

impl PathGlob {
    pub(super) fn read(text: &str) -> Result<Vec<Self>, String> {
        let read_one = |written: String| {
            let starts = [
                ("~", Start::Home),
                ("$HOME", Start::Home),
                ("$TMPDIR", Start::Temporary),
                ("$WORKSPACE", Start::Workspace),
                ("/", Start::Root),
            ];
            let found = starts.iter().find_map(|(prefix, start)| Some((*start, within(&written, prefix)?)));
            let (start, rest) = found.unwrap_or((Start::Workspace, &written));
            if rest.starts_with(['$', '~', '!']) {
                return Err("a glob starts from the workspace, /, ~ or $TMPDIR; to leave files out, use a \"not\" match".to_owned());
            }
            let names = rest
                .split('/')
                .filter(|name| !matches!(*name, "" | "."))
                .chain(rest.ends_with('/').then_some("**"));
            let components: Vec<_> = names.map(Glob::new).collect::<Result<_, _>>()?;
            if components
                .iter()
                .skip_while(|component| component.is_literal())
                .any(|component| component.as_str() == "..")
            {
                return Err("`..` cannot follow a wildcard; write the path out".to_owned());
            }
            let is_anywhere = start == Start::Workspace && written.starts_with("**/");
            let texts = components.iter().filter(|_| is_anywhere).map(Glob::required_text);
            let required_text = texts.max_by_key(|text| text.len()).unwrap_or_default().to_ascii_lowercase();
            Ok(Self { start, components, written, required_text })
        };
        alternatives(text.trim())?.into_iter().map(read_one).collect()
    }

    fn matches(&self, path: &str, scope: PathScope, surroundings: &Surroundings, mode: MatchMode) -> bool {
        let below = |base: &str, components: &[Glob]| match within(path, base) {
            Some(rest) => matches_below(components, rest, scope, mode),
            None => mode == MatchMode::Broad && scope == PathScope::Tree && within(base, path).is_some(),
        };
        let floats = self.components.first().is_some_and(|first| first.as_str() == "**")
            || !self.written.contains('/');
        let base = match self.start {
            Start::Temporary => {
                return surroundings
                    .scratch_path(path)
                    .is_some_and(|rest| matches_below(&self.components, rest, scope, mode));
            }
            // In a rule that restricts, a glob that is only a name, or starts with `**/`, matches
            // anywhere on the disk. For a file in the workspace it is not tried on the folders above
            // the workspace.
            Start::Workspace if floats && mode == MatchMode::Broad => {
                let rest = within(path, surroundings.workspace_of(path)).unwrap_or(path);
                let mut tails =
                    std::iter::once(rest).chain(rest.match_indices('/').map(|(at, _)| &rest[at..]));
                return if self.written.contains('/') {
                    matches_below(&self.components, rest, PathScope::Entry, mode)
                } else {
                    tails.any(|tail| matches_below(&self.components, tail, PathScope::Entry, mode))
                };
            }
            Start::Workspace if self.written.starts_with("..") => surroundings.workspace,
            Start::Workspace => surroundings.workspace_of(path),
            Start::Home => surroundings.home,
            Start::Root => "/",
        };
        if below(base, &self.components) {
            return true;
        }
        // The glob's own folder may be a link, which is followed. An agent can make links in the
        // workspace, so a link there is followed only for a rule that restricts.
        let fixed = self.components.iter().take_while(|component| component.is_literal()).count();
        let folder = || {
            self.components[..fixed]
                .iter()
                .fold(base.to_owned(), |folder, name| format!("{folder}/{}", name.as_str()))
        };
        let follows = fixed > 0
            && (mode == MatchMode::Broad || self.start != Start::Workspace || self.written.starts_with(".."));
        follows && surroundings.resolve(&folder()).is_some_and(|base| below(&base, &self.components[fixed..]))
    }
}

/// In the broad mode, a glob for a folder also matches what is in it, and `folder/*` also matches the
/// folder.
fn matches_below(mut globs: &[Glob], path: &str, scope: PathScope, mode: MatchMode) -> bool {
    let broad = mode == MatchMode::Broad;
    while let [before @ .., last] = globs
        && broad
        && matches!(last.as_str(), "*" | "**")
    {
        globs = before;
    }
    let mut names = path.split('/').filter(|name| !name.is_empty());
    let (mut at, mut retry) = (0, None);
    loop {
        if globs.get(at).is_some_and(|glob| glob.as_str() == "**") {
            at += 1;
            retry = Some((at, names.clone()));
            continue;
        }
        let Some(name) = names.next().filter(|_| !(broad && at == globs.len())) else {
            // Moving a folder moves what the glob names inside it.
            return at == globs.len() || (broad && scope == PathScope::Tree && retry.is_none());
        };
        if globs.get(at).is_some_and(|glob| name_matches(glob, name, mode)) {
            at += 1;
        } else if let Some((after_stars, skipped)) = &mut retry {
            skipped.next();
            (at, names) = (*after_stars, skipped.clone());
        } else {
            return false;
        }
    }
}

/// A name in the call may itself be a glob that the shell will expand. In the broad mode it matches if
/// it aims at the rule's name, as `.en*` does at `.env`.
fn name_matches(glob: &Glob, name: &str, mode: MatchMode) -> bool {
    if !has_placeholders(name) {
        return glob.matches(name, mode);
    }
    let text = shown(name);
    if mode == MatchMode::Narrow {
        return text != "…" && glob.matches(&text, mode);
    }
    let wanted = glob.as_str().replace('*', "");
    let aims = !text.starts_with(['*', '…'])
        && text.starts_with('.') == wanted.starts_with('.')
        && as_glob(name).contains(|c| c != '*');
    glob.matches(&text, mode)
        || glob.matches(&text.replace('*', ""), mode)
        || (aims && Glob::new(&as_glob(name)).is_ok_and(|name| name.matches(&wanted, mode)))
}

impl Paths {
    /// Whether it is plain to see that `other`, which restricts, matches whatever these do.
    pub(super) fn are_within(&self, other: &Self) -> bool {
        let contains = |outer: &PathGlob, inner: &PathGlob| {
            let is_wild = |glob: &&Glob| matches!(glob.as_str(), "*" | "**");
            let fixed = &outer.components
                [..outer.components.len() - outer.components.iter().rev().take_while(is_wild).count()];
            outer.start == inner.start
                && fixed.len() <= inner.components.len()
                && fixed.iter().zip(&inner.components).all(|(outer, inner)| {
                    outer.as_str() == inner.as_str()
                        || (!matches!(inner.as_str(), "**" | "..") && outer.contains(inner))
                })
        };
        other.access.is_none_or(|access| self.access == Some(access))
            && (self.skips_tracked || !other.skips_tracked)
            && (self.skips_public || !other.skips_public)
            && self.globs.iter().all(|inner| other.globs.iter().any(|outer| contains(outer, inner)))
    }

    /// `path` is the file's own, or the name by which it was reached.
    pub(super) fn find(
        &self,
        file: &File,
        path: &str,
        surroundings: &Surroundings,
        mode: MatchMode,
    ) -> Option<&str> {
        let globs = self.globs.iter().filter(|_| self.access.is_none_or(|access| access == file.access));
        // The sandbox asks this for each file that a command opens, and most globs can be ruled out at a glance.
        let is_plain = mode == MatchMode::Broad && path.is_ascii() && !has_placeholders(path);
        let plain = is_plain.then(|| path.to_ascii_lowercase());
        globs
            .filter(|glob| plain.as_ref().is_none_or(|plain| plain.contains(&glob.required_text)))
            .find(|glob| glob.matches(path, file.scope, surroundings, mode))
            .filter(|_| !self.skips(file, surroundings, mode))
            .map(|glob| glob.written.as_str())
    }

    fn skips(&self, file: &File, surroundings: &Surroundings, mode: MatchMode) -> bool {
        let files = surroundings.files;
        let may_be_public = self.skips_public && file.access == Access::Read;
        if has_placeholders(&file.path) {
            return mode == MatchMode::Narrow && (self.skips_tracked || may_be_public);
        }
        (self.skips_tracked && files.was_tracked(&file.path))
            || (may_be_public && files.is_public(&file.path))
    }
}
