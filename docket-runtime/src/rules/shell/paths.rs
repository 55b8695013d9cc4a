//! Resolves the paths that a call names: through the current folder, `..`, links and globs.

use super::placeholders::{self, ANY, Argument, BELOW, GLOBS, WORD, has_placeholders};
use super::walk::Walk;
use super::{Access, File, PathScope};

/// What a process substitution expands to. It ends in the placeholder for a number.
pub(super) const PIPE: &str = "/dev/fd/6\u{2}";
const MOST_LINKS: usize = 40;
const LONGEST_PATH: usize = 4096;
const FUEL_PER_FILE: usize = 100;

/// The file system, as far as the analyser may see it.
pub(crate) trait Files {
    /// `Some(None)` for a file that exists and is no link.
    fn link(&self, path: &str) -> Option<Option<String>>;
    fn is_folder(&self, path: &str) -> bool;
    fn names_in(&self, folder: &str) -> Vec<String>;

    /// Whether git tracked this file of the workspace when the run began.
    fn was_tracked(&self, _path: &str) -> bool {
        false
    }

    /// Whether the file's content shows that it holds no secret, as a certificate's does.
    fn is_public(&self, _path: &str) -> bool {
        false
    }

    /// The git worktrees outside the workspace that the run has added.
    fn own_worktrees(&self) -> &[String] {
        &[]
    }
}

/// Where a call is made. All paths are absolute, and but for `folder` have no links.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub(crate) workspace: &'a str,
    /// The current folder, which is usually the workspace.
    pub(crate) folder: &'a str,
    pub(crate) home: &'a str,
    /// The value of `$TMPDIR`.
    pub(crate) tmpdir: Option<&'a str>,
    pub(crate) temporary: &'a [String],
    pub(crate) files: &'a dyn Files,
}

/// The rest of `path` below `folder`, if it is that folder or lies in it.
pub(crate) fn within<'p>(path: &'p str, folder: &str) -> Option<&'p str> {
    let rest = path.strip_prefix(folder.trim_end_matches('/'))?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

pub(super) fn join(folder: &str, path: &str) -> String {
    if path.starts_with('/') { path.to_owned() } else { format!("{}/{path}", folder.trim_end_matches('/')) }
}

/// Removes `.` and `..` without looking at links, as `cd` does.
pub(crate) fn tidy(path: &str) -> String {
    let mut tidy = String::with_capacity(path.len());
    for component in path.split('/') {
        match component {
            "" | "." => {}
            ".." => tidy.truncate(tidy.rfind('/').unwrap_or(0)),
            name => tidy.extend(["/", name]),
        }
    }
    if tidy.is_empty() { "/".into() } else { tidy }
}

impl Surroundings<'_> {
    /// A path from a tool's arguments or a policy: absolute, from `~`, or from the current folder.
    pub(crate) fn absolute(&self, path: &str) -> String {
        within(path, "~").map_or_else(|| join(self.folder, path), |rest| join(self.home, rest))
    }

    /// The workspace as it counts for this path: a worktree that the run has added stands in for it.
    pub(crate) fn workspace_of(&self, path: &str) -> &str {
        let worktrees = if within(path, self.workspace).is_some() { &[] } else { self.files.own_worktrees() };
        worktrees.iter().find(|top| within(path, top).is_some()).map_or(self.workspace, String::as_str)
    }

    /// The rest of `path` below a temporary folder. A home or a project that happens to lie there is no scratch space.
    pub(crate) fn scratch_path<'p>(&self, path: &'p str) -> Option<&'p str> {
        let rest_below = |temporary: &String| {
            within(path, temporary)
                .filter(|_| !self.kept_from_scratch(temporary).any(|kept| within(path, &kept).is_some()))
        };
        self.temporary.iter().find_map(rest_below)
    }

    /// The entries of a temporary folder that lead to the home or to the workspace.
    pub(crate) fn kept_from_scratch(&self, temporary: &str) -> impl Iterator<Item = String> {
        let entry = |folder: &str| {
            Some(join(
                temporary,
                within(folder, temporary)?.split('/').next().filter(|name| !name.is_empty())?,
            ))
        };
        [entry(self.home), entry(self.workspace)].into_iter().flatten()
    }

    /// Follows links as the system would. `None` for a loop, or for `..` after a part that is not known.
    pub(crate) fn resolve(&self, path: &str) -> Option<String> {
        let (mut done, rest) = within(path, self.workspace)
            .map_or((String::new(), path), |rest| (self.workspace.trim_end_matches('/').to_owned(), rest));
        let mut waiting: Vec<std::borrow::Cow<str>> = rest.rsplit('/').map(Into::into).collect();
        let (mut links, mut vague) = (0, false);
        // Nothing exists below a path that is missing.
        let mut missing_at = usize::MAX;
        while let Some(component) = waiting.pop() {
            match &*component {
                "" | "." => {}
                ".." if vague => return None,
                ".." => {
                    done.truncate(done.rfind('/').unwrap_or(0));
                    missing_at = if done.len() < missing_at { usize::MAX } else { missing_at };
                }
                name => {
                    let parent = done.len();
                    done.extend(["/", name]);
                    vague |= has_placeholders(name);
                    // A link such as `/proc/self` leads elsewhere for each process, so docket's view of
                    // it says nothing about the command's.
                    vague |= done == "/proc" || done == "/dev";
                    match (!vague && done.len() < missing_at).then(|| self.files.link(&done)) {
                        Some(Some(Some(target))) => {
                            links += 1;
                            if links > MOST_LINKS || has_placeholders(&target) {
                                return None;
                            }
                            done.truncate(if target.starts_with('/') { 0 } else { parent });
                            waiting.extend(target.rsplit('/').map(|component| component.to_owned().into()));
                        }
                        Some(None) => missing_at = done.len(),
                        _ => {}
                    }
                }
            }
        }
        Some(if done.is_empty() { "/".into() } else { done })
    }

    /// `path` is absolute.
    pub(crate) fn file(&self, path: &str, access: Access, scope: PathScope) -> Option<File> {
        let resolved = self.resolve(path).filter(|_| path.len() <= LONGEST_PATH)?;
        Some(File {
            link: Some(tidy(path)).filter(|named| *named != resolved),
            path: resolved,
            access,
            scope,
        })
    }
}

impl Walk<'_> {
    /// Records that the current command uses `path`, from any of `folders`.
    pub(super) fn touch(&mut self, path: &Argument, folders: &[String], access: Access, scope: PathScope) {
        let is_stream = match path.text.as_str() {
            "" | "/dev/null" | PIPE => true,
            "/dev/stdout" | "/dev/stderr" | "/dev/fd/1" | "/dev/fd/2" => access == Access::Write,
            "/dev/stdin" | "/dev/fd/0" | "/dev/zero" | "/dev/random" | "/dev/urandom" => {
                access == Access::Read
            }
            _ => false,
        };
        let bases = if path.text.starts_with('/') { &folders[..1] } else { folders };
        for full in bases.iter().filter(|_| !is_stream).map(|folder| join(folder, &path.text)) {
            if let Err(why) = self.touch_absolute(&full, access, scope)
                && scope != PathScope::Guess
            {
                self.current.mark_unknown(format!("{why} `{}`", placeholders::shown(&path.text)));
            }
        }
    }

    pub(super) fn exists(&mut self, path: &str, folders: &[String]) -> bool {
        self.spend(FUEL_PER_FILE)
            && folders.iter().any(|folder| self.surroundings.files.link(&join(folder, path)).is_some())
    }

    fn touch_absolute(&mut self, path: &str, access: Access, scope: PathScope) -> Result<(), &'static str> {
        const UNKNOWN: &str = "it cannot be known which file is meant by";
        // In older versions of bash, `.*` also matches `..`.
        let may_climb = |component: &str| {
            component.starts_with('.')
                && component.contains(GLOBS)
                && fast_glob::glob_match(placeholders::as_glob(component), "..")
        };
        if path.contains([ANY, WORD])
            || (access == Access::Write && path.contains(BELOW))
            || path.split('/').rev().skip(1).any(may_climb)
            || !self.spend(FUEL_PER_FILE + path.len())
        {
            return Err(UNKNOWN);
        }
        // A glob would later pass such a name on as an option.
        if access == Access::Write && path.rsplit('/').next().is_some_and(|name| name.starts_with('-')) {
            return Err("a file whose name starts with a dash is made by");
        }
        let mut named = vec![path.to_owned()];
        if path.contains(GLOBS) && !path.contains(BELOW) {
            named.extend(self.matches_of(path));
            named.extend(path.contains(placeholders::CLASS).then(|| placeholders::shown(path).into_owned()));
        }
        for path in named {
            self.current.files.push(self.surroundings.file(&path, access, scope).ok_or(UNKNOWN)?);
        }
        Ok(())
    }

    /// The files that an absolute glob matches now.
    pub(super) fn matches_of(&mut self, pattern: &str) -> Vec<String> {
        let mut found = vec![String::new()];
        for component in pattern.split('/').filter(|component| !component.is_empty()) {
            if !has_placeholders(component) {
                found.iter_mut().for_each(|path| path.extend(["/", component]));
                self.spend(found.len() * component.len());
                continue;
            }
            let glob = placeholders::as_glob(component);
            for folder in std::mem::take(&mut found) {
                let names = if self.spend(FUEL_PER_FILE) {
                    self.surroundings.files.names_in(&format!("{folder}/"))
                } else {
                    Vec::new()
                };
                self.spend(names.len() * 8);
                let matches = |name: &&String| {
                    (component.starts_with('.') || !name.starts_with('.'))
                        && fast_glob::glob_match(&glob, name)
                };
                found.extend(names.iter().filter(matches).map(|name| format!("{folder}/{name}")));
            }
        }
        self.spend(found.len() * FUEL_PER_FILE);
        found
    }
}
