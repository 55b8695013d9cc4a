//! Works out which of the machine's folders one command sees. All else is absent.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Component, Path, PathBuf};

use super::git::Repository;
use super::places;
use super::run_folder::RunFolder;
use crate::base::platform::real_path;
use crate::exec::tool::Context;

const MOST_LINKS: usize = 40;

/// What a command finds at a path, and below it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Shown {
    System,
    /// Read-only, as `System` is, but the user's own.
    Toolchain,
    /// The workspace, its git folder or one of its worktrees.
    Workspace,
    /// A temporary folder of the machine. Only some of its entries are the command's.
    Temporary,
    /// Opened by a rule, a person or a setting.
    Opened {
        writable: bool,
    },
    /// This folder of docket's, in place of the user's home.
    Home(PathBuf),
    /// This folder of the workspace's own, over the user's cache if that is `layered`.
    Cache {
        own: PathBuf,
        layered: bool,
    },
    /// This file or folder of docket's, read-only, such as a copy of the user's settings.
    Copy(PathBuf),
    /// An empty folder to write in, which ends with the command.
    Memory,
    /// An empty folder, which covers the real one.
    Empty,
    /// An empty folder, unless the real one is shown anyway.
    Folder,
    Link(PathBuf),
    Devices,
    Terminals,
    Processes,
    /// Its sockets can be used, but its files cannot be opened.
    Sockets,
}

/// The paths that a command sees, each after the folders above it.
#[derive(Debug, Default)]
pub(super) struct View {
    pub(super) paths: BTreeMap<PathBuf, Shown>,
    pub(super) home: PathBuf,
    pub(super) workspace: PathBuf,
    /// What the settings and the command's access open, with links followed. Writing includes reading.
    pub(super) readable: Vec<PathBuf>,
    pub(super) writable: Vec<PathBuf>,
    /// A command may have made the links in these, so they are never followed to show more.
    untrusted: Vec<PathBuf>,
    /// Many paths share their first folders, which need to be looked at only once.
    known_as_no_link: HashSet<PathBuf>,
}

impl View {
    pub(super) fn new(
        context: &Context,
        run: &RunFolder,
        scratch_home: &Path,
        worktrees: Vec<PathBuf>,
    ) -> io::Result<Self> {
        let surroundings = context.resolved.surroundings();
        let opened = |lists: &[&Vec<String>]| {
            let all = lists.iter().copied().flatten();
            all.map(|path| PathBuf::from(real_path(surroundings.absolute(path)))).collect::<Vec<_>>()
        };
        let (settings, access) = (&context.sandbox, &context.access);
        let mut view = Self {
            home: surroundings.home.into(),
            workspace: surroundings.workspace.into(),
            readable: opened(&[&settings.read, &access.read, &settings.write, &access.write]),
            writable: opened(&[&settings.write, &access.write]),
            untrusted: [&worktrees[..], &[surroundings.workspace.into()]].concat(),
            ..Self::default()
        };
        view.show_machine(context);
        view.show_home(scratch_home);
        view.show_toolchains(context);
        if may_use_caches(context) {
            view.show_caches(run)?;
        }
        view.show_work(worktrees);
        view.show_opened(context);
        view.paths.entry(real_path(surroundings.folder).into()).or_insert(Shown::Folder);
        for guarded in context.guarded.iter().map(Path::new).filter(|guarded| guarded.is_dir()) {
            if view.shows_real(guarded) && !view.workspace.starts_with(guarded) {
                view.paths.retain(|path, _| !path.starts_with(guarded));
                view.paths.insert(guarded.to_owned(), Shown::Empty);
            }
        }
        Ok(view)
    }

    /// The nearest entry that decides what is at `path`, with that entry's own path.
    pub(super) fn at<'p>(&self, path: &'p Path) -> Option<(&'p Path, &Shown)> {
        let decides = |shown: &&Shown| !matches!(shown, Shown::Folder | Shown::Link(_));
        path.ancestors().find_map(|folder| Some((folder, self.paths.get(folder).filter(decides)?)))
    }

    /// Whether the command sees the machine's own file at this path.
    pub(super) fn shows_real(&self, path: &Path) -> bool {
        use Shown::{Devices, Opened, Sockets, System, Temporary, Toolchain, Workspace};
        matches!(
            self.at(path),
            Some((_, System | Toolchain | Workspace | Temporary | Opened { .. } | Devices | Sockets))
        )
    }

    /// Whether something is shown at or below `path`, which therefore must stay where it is.
    pub(super) fn leads_to_something(&self, path: &Path) -> bool {
        let later =
            self.paths.range::<Path, _>((std::ops::Bound::Included(path), std::ops::Bound::Unbounded));
        let mut below = later.take_while(|(shown, _)| shown.starts_with(path));
        below.any(|(_, shown)| *shown != Shown::Folder)
    }

    /// The real places of a list from [`places`], also where a variable has moved them.
    pub(super) fn in_home(&self, list: &str) -> Vec<PathBuf> {
        let moved: Vec<_> = places::MOVED_FOLDERS
            .iter()
            .filter_map(|(usual, variable)| Some((usual, paths_in(variable).next()?)))
            .collect();
        let mut paths = Vec::new();
        for name in list.split_whitespace().map(Path::new) {
            paths.push(self.home.join(name));
            paths
                .extend(moved.iter().filter_map(|(usual, to)| Some(to.join(name.strip_prefix(usual).ok()?))));
        }
        paths.into_iter().map(|path| path.components().collect()).collect()
    }

    fn show_machine(&mut self, context: &Context) {
        for folder in places::SYSTEM {
            self.show(Path::new(folder), Shown::System);
        }
        let own = [
            ("/dev", Shown::Devices),
            ("/dev/pts", Shown::Terminals),
            ("/dev/shm", Shown::Memory),
            ("/proc", Shown::Processes),
        ];
        own.into_iter().for_each(|(path, shown)| self.show(Path::new(path), shown));
        if context.access.network {
            self.show(Path::new("/etc/resolv.conf"), Shown::System);
        }
        if context.access.sockets {
            self.show(Path::new("/var/run"), Shown::Sockets);
        }
        let surroundings = context.resolved.surroundings();
        for temporary in surroundings.temporary {
            self.show(Path::new(temporary), Shown::Temporary);
            self.untrusted.push(temporary.into());
            self.paths
                .extend(surroundings.kept_from_scratch(temporary).map(|kept| (kept.into(), Shown::Empty)));
        }
    }

    fn show_home(&mut self, scratch_home: &Path) {
        if self.home.parent().is_some() && !self.home.starts_with(&self.workspace) {
            self.paths.insert(self.home.clone(), Shown::Home(scratch_home.to_owned()));
        }
        paths_in("HOME").for_each(|home| _ = self.follow(&home));
        for moved in places::MOVED_FOLDERS.iter().flat_map(|(_, variable)| paths_in(variable)) {
            if let Some(real) =
                self.follow(&moved).filter(|real| self.is_apart(real) && !real.starts_with(&self.home))
                && (real.exists() || !self.shows_real(&real))
            {
                self.paths.insert(real, Shown::Memory);
            }
        }
    }

    fn show_toolchains(&mut self, context: &Context) {
        let mut folders = self.in_home(places::TOOLCHAINS);
        folders.extend(paths_in(places::TOOLCHAIN_VARIABLES));
        for programs in paths_in("PATH") {
            if let Some(top) = programs.parent().filter(|top| programs.ends_with("bin") && self.is_apart(top))
            {
                let beside = |names: &'static str| names.split_whitespace().map(|name| top.join(name));
                // Beside `~/.local/bin` is the data of all the user's applications.
                folders
                    .extend(beside(places::BESIDE_PROGRAMS).filter(|path| !path.ends_with(".local/share")));
                folders.extend(
                    beside(places::MARKS_OF_INSTALLATION).any(|mark| mark.exists()).then(|| top.to_owned()),
                );
            }
            // A program that the line names may be a link to anywhere.
            let named = context.resolved.effects.commands.iter().map(|command| &command.program);
            let named = named.filter(|name| !name.is_empty() && !name.contains('/')).take(16);
            folders.extend([programs.clone()].into_iter().chain(named.map(|name| programs.join(name))));
        }
        folders.sort();
        folders.dedup();
        folders.iter().for_each(|folder| self.show_toolchain(folder));
    }

    pub(super) fn show_toolchain(&mut self, path: &Path) {
        if !path.exists() {
            return;
        }
        if let Some(real) = self.follow(path).filter(|real| self.is_apart(real))
            && !matches!(self.at(&real), Some((_, Shown::System | Shown::Toolchain)))
        {
            self.paths.insert(real, Shown::Toolchain);
        }
    }

    fn show_caches(&mut self, run: &RunFolder) -> io::Result<()> {
        let shared = [self.in_home(places::CACHES), paths_in(places::CACHE_VARIABLES).collect()].concat();
        let layered = shared.into_iter().filter(|cache| cache.is_dir()).map(|cache| (cache, true));
        let roots = self.in_home(places::CACHE_ROOTS).into_iter().chain(paths_in(places::CACHE_VARIABLES));
        for (cache, layered) in roots.map(|root| (root, false)).chain(layered) {
            // A missing folder cannot be made inside one that is read-only.
            if let Some(real) = self.follow(&cache).filter(|real| self.is_apart(real))
                && (real.is_dir() || !self.shows_real(&real))
            {
                let own = run.cache(&real)?;
                self.paths.insert(real, Shown::Cache { own, layered });
            }
        }
        Ok(())
    }

    fn show_work(&mut self, worktrees: Vec<PathBuf>) {
        let repository = Repository::around(&self.workspace)
            .filter(|found| !self.home.starts_with(&found.top) || found.top == self.workspace);
        if let Some(Repository { top, common, .. }) = repository {
            // git would take the files beside the workspace for deleted if they were absent.
            self.insert(top, Shown::Opened { writable: false });
            if !common.starts_with(&self.workspace) {
                self.insert(common, Shown::Workspace);
            }
        }
        let outside =
            worktrees.into_iter().filter(|tree| !tree.starts_with(&self.workspace) && tree.is_dir());
        for tree in outside.chain([self.workspace.clone()]).collect::<Vec<_>>() {
            self.insert(tree, Shown::Workspace);
        }
        paths_in("PWD").for_each(|folder| _ = self.follow(&folder));
    }

    fn show_opened(&mut self, context: &Context) {
        let (settings, access) = (&context.sandbox, &context.access);
        for path in [&settings.read, &access.read, &settings.write, &access.write].into_iter().flatten() {
            self.follow(Path::new(&context.resolved.surroundings().absolute(path)));
        }
        let reads = self.readable.iter().map(|path| (path.clone(), false));
        let mut opened: Vec<_> = reads.chain(self.writable.iter().map(|path| (path.clone(), true))).collect();
        opened.sort();
        for (path, writable) in opened {
            // What is yet to be made needs its folder. The shields keep the rest of that folder as it is.
            let Some(found) =
                path.ancestors().find(|found| found.exists()).filter(|found| writable || *found == path)
            else {
                continue;
            };
            let is_enough = match self.at(found) {
                Some((_, Shown::Workspace | Shown::Temporary | Shown::Devices | Shown::Processes)) => true,
                Some((_, Shown::Opened { writable: true })) => true,
                Some((_, Shown::Cache { .. })) => !writable && self.is_layered(found),
                _ => !writable && self.shows_real(found),
            };
            if !is_enough {
                if writable && found == path {
                    let is_in_the_way =
                        |shown: &Shown| matches!(shown, Shown::Toolchain | Shown::Cache { .. });
                    self.paths.retain(|below, shown| !(below.starts_with(found) && is_in_the_way(shown)));
                }
                self.insert(found.to_owned(), Shown::Opened { writable });
            }
        }
    }

    fn is_layered(&self, path: &Path) -> bool {
        matches!(self.at(path), Some((_, Shown::Cache { layered: true, .. })))
    }

    /// Whether showing this path leaves the home, the workspace and the temporary folders as they are.
    fn is_apart(&self, path: &Path) -> bool {
        !self.home.starts_with(path)
            && !path.starts_with(&self.workspace)
            && !self.untrusted.iter().any(|folder| folder.starts_with(path))
    }

    fn show(&mut self, path: &Path, shown: Shown) {
        if let Some(real) = path.exists().then(|| self.follow(path)).flatten()
            && self.at(&real).is_none_or(|(_, above)| *above != shown)
        {
            self.insert(real, shown);
        }
    }

    /// Nothing can be mounted on the root itself, so it is shown by its entries.
    fn insert(&mut self, path: PathBuf, shown: Shown) {
        if path.parent().is_some() {
            self.paths.insert(path, shown);
            return;
        }
        let entries = std::fs::read_dir("/").into_iter().flatten().flatten().map(|entry| entry.path());
        for entry in
            entries.filter(|entry| !["/proc", "/dev", "/sys"].iter().any(|own| entry == Path::new(own)))
        {
            if entry.is_symlink() {
                self.follow(&entry);
            } else if self.paths.get(&entry) != Some(&Shown::Temporary) {
                self.paths.insert(entry, shown.clone());
            }
        }
    }

    /// Shows each link on the way to `path`, and returns where it leads. It need not exist.
    pub(super) fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let (mut real, mut rest) = (PathBuf::from("/"), path.to_owned());
        'links: for _ in 0..MOST_LINKS {
            let mut components = rest.components();
            while let Some(component) = components.next() {
                match component {
                    Component::ParentDir => _ = real.pop(),
                    other => real.push(other),
                }
                if self.known_as_no_link.contains(&real) {
                    continue;
                }
                let Ok(target) = real.read_link() else {
                    self.known_as_no_link.insert(real.clone());
                    continue;
                };
                let is_covered =
                    matches!(self.at(&real), Some((_, Shown::Empty | Shown::Home(_) | Shown::Toolchain)));
                let is_untrusted = |folder: &PathBuf| {
                    real.starts_with(folder)
                        && !(is_covered && self.paths.get(folder) == Some(&Shown::Temporary))
                };
                if self.untrusted.iter().any(is_untrusted) {
                    return None;
                }
                if !self.shows_real(&real) {
                    self.paths.insert(real.clone(), Shown::Link(target.clone()));
                }
                real.pop();
                rest = target.join(components.as_path());
                continue 'links;
            }
            return Some(real);
        }
        None
    }
}

/// The absolute paths that these variables hold.
pub(super) fn paths_in(variables: &str) -> impl Iterator<Item = PathBuf> {
    let values = variables.split_whitespace().filter_map(std::env::var_os);
    values
        .flat_map(|value| std::env::split_paths(&value).collect::<Vec<_>>())
        .filter(|path| path.is_absolute())
}

/// Mounting the caches is most of a sandbox's start, and `cat` or `grep` in the workspace never looks at them.
pub(super) fn may_use_caches(context: &Context) -> bool {
    let resolved = &context.resolved;
    let only_reads_workspace = |command: &crate::rules::shell::Command| {
        (command.described || !command.needs_rule)
            && !(command.runs_code || command.writes_here)
            && command.unknown.is_none()
            && command.needs.is_empty()
            && command.files.iter().all(|file| Path::new(&file.path).starts_with(&resolved.workspace))
            && places::USE_NO_CACHE.split_whitespace().chain([""]).any(|name| name == command.program)
    };
    resolved.effects.commands.is_empty() || !resolved.effects.commands.iter().all(only_reads_workspace)
}
