//! Folders that a tool can make again, which snapshots leave out.
//!
//! Such a folder is marked by its tool, is ignored, and holds nothing tracked. In doubt it is kept.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use jiff::Timestamp;
use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};

use super::disk::{Deadline, Status, digest, names_in, open_folder_at, read_plain};
use crate::exec::sandbox::git::{Repository, TrackedFolders};

/// From <https://bford.info/cachedir/>. Cargo, pytest, mypy, ruff, uv and tox write it.
const CACHE_TAG: &[u8] = b"Signature: 8a477f597d28d172789f06886806bc55";
/// What npm, pnpm and the two kinds of yarn leave in `node_modules`.
const NODE_MARKS: &[&str] = &[".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml"];
/// Nobody keeps data under these names. Their marks may be written last, or be as new as a copy of the project.
const USUAL_NAMES: &[&str] = &["node_modules", "__pycache__", "target", ".venv", "venv"];
/// What a tool may write just before its mark, and the marks themselves.
const WRITTEN_WITH_MARK: &[&str] = &[".gitignore", "CACHEDIR.TAG", "pyvenv.cfg"];
/// Two ticks of the clock that files' times come from, in nanoseconds.
const SAME_MOMENT: i128 = 8_000_000;
const MOST_LEVELS: usize = 32;
/// How much of one such folder is searched for a change. Tools write near its top, where the search starts.
const MOST_SEARCHED: usize = 5000;

/// `has` says whether a name is in the folder.
pub(super) fn is_marked(path: &Path, folder: &OwnedFd, has: impl Fn(&OsStr) -> bool) -> bool {
    let has = |name: &str| has(name.as_ref());
    let is_tagged = || read_plain(folder, "CACHEDIR.TAG", 4096).is_ok_and(|tag| tag.starts_with(CACHE_TAG));
    let is_marked = path.ends_with("__pycache__")
        || has("pyvenv.cfg")
        || (path.ends_with("node_modules") && NODE_MARKS.iter().any(|mark| has(mark)))
        || (has("CACHEDIR.TAG") && is_tagged());
    is_marked && !has(".git") && (has_usual_name(path) || !was_marked_late(folder))
}

fn has_usual_name(path: &Path) -> bool {
    USUAL_NAMES.iter().any(|name| path.ends_with(name))
}

/// Whether the folder holds a file from before its mark. A tool marks its own folder first, so this one was somebody's
/// data, which `python -m venv data` or a planted tag must not take out of the snapshots.
fn was_marked_late(folder: &OwnedFd) -> bool {
    // Its time of change, unlike its birth, is also new if the mark was moved here.
    let changed_at = |name| {
        rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
            .ok()
            .map(|found| nanoseconds(found.st_ctime, found.st_ctime_nsec as u32))
    };
    let Some(marked_at) = ["CACHEDIR.TAG", "pyvenv.cfg"].into_iter().filter_map(changed_at).min() else {
        return true;
    };
    holds_file_from_before(folder, marked_at - SAME_MOMENT, MOST_LEVELS)
}

/// A folder that is newer can hold an older file only if that was moved there, which a snapshot has seen.
fn holds_file_from_before(folder: &OwnedFd, time: i128, levels: usize) -> bool {
    let Some(names) = names_in(folder).ok().filter(|_| levels > 0) else { return true };
    names.iter().filter(|name| !WRITTEN_WITH_MARK.iter().any(|own| name == own)).any(|name| {
        match kind_and_birth(folder, name) {
            Some((FileType::RegularFile, born)) => born < time,
            Some((FileType::Directory, born)) if born < time => {
                let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let inner = rustix::fs::openat(folder, name, flags, Mode::empty());
                !inner.is_ok_and(|inner| !holds_file_from_before(&inner, time, levels - 1))
            }
            _ => false,
        }
    })
}

/// Where the system keeps no time of birth, the last write stands in for it.
fn kind_and_birth(folder: &OwnedFd, name: &OsStr) -> Option<(FileType, i128)> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::StatxFlags;
        let found =
            rustix::fs::statx(folder, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE | StatxFlags::BTIME);
        if let Some(found) = found.ok().filter(|found| found.stx_mask & StatxFlags::BTIME.bits() != 0) {
            return Some((
                FileType::from_raw_mode(found.stx_mode.into()),
                nanoseconds(found.stx_btime.tv_sec, found.stx_btime.tv_nsec),
            ));
        }
    }
    let found = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    Some((FileType::from_raw_mode(found.st_mode), nanoseconds(found.st_mtime, found.st_mtime_nsec as u32)))
}

fn nanoseconds(seconds: i64, rest: u32) -> i128 {
    i128::from(seconds) * 1_000_000_000 + i128::from(rest)
}

/// Whether snapshots leave out this folder, which is given from the workspace.
pub(crate) fn is_rebuildable(workspace: &Path, path: &Path) -> bool {
    let Ok(folder) = open_folder_at(&workspace.join(path)) else { return false };
    !path.iter().any(|name| name == ".git")
        && is_marked(path, &folder, |name| Status::at(&folder, name).is_ok())
        && GitsView::default().is_ignored_and_untracked(&Evidence::about(workspace, path))
}

/// What git would say of marked folders. It reads each file once, and none of the user's settings.
#[derive(Default)]
pub(super) struct GitsView {
    rules: Mutex<HashMap<PathBuf, Option<Gitignore>>>,
    tracked: Mutex<HashMap<PathBuf, Option<TrackedFolders>>>,
}

/// The files that decide whether one folder is ignored and untracked.
pub(super) struct Evidence {
    folder: PathBuf,
    top: PathBuf,
    git_folder: Option<PathBuf>,
    /// Each file of ignore rules with the folder that they start from, strongest first.
    rule_files: Vec<(PathBuf, PathBuf)>,
}

impl Evidence {
    pub(super) fn about(workspace: &Path, path: &Path) -> Self {
        let folder = workspace.join(path);
        let repository = Repository::around(&folder);
        let top = repository.as_ref().map_or(workspace, |repository| &repository.top).to_owned();
        let above = folder.ancestors().take_while(|above| above.starts_with(&top));
        let mut rule_files: Vec<_> =
            above.map(|above| (above.join(".gitignore"), above.to_owned())).collect();
        rule_files.extend(repository.as_ref().map(|found| (found.common.join("info/exclude"), top.clone())));
        Self { folder, top, git_folder: repository.map(|repository| repository.own), rule_files }
    }

    /// Stays the same while the files do. `None` if one changed too lately to be sure of that.
    pub(super) fn digest(&self, file_clock: i128) -> Option<u64> {
        let index = self.git_folder.as_ref().map(|folder| folder.join("index"));
        let files = self.rule_files.iter().map(|(file, _)| file).chain(&index);
        let found: Vec<_> = files.map(|file| Status::of_path(file)).collect();
        let stamps: Vec<_> = found.iter().map(|status| status.map(|status| status.stamp)).collect();
        found.iter().flatten().all(|status| status.settles_at < file_clock).then(|| digest(stamps))
    }
}

impl GitsView {
    pub(super) fn is_ignored_and_untracked(&self, evidence: &Evidence) -> bool {
        let Evidence { folder, top, .. } = evidence;
        let is_untracked = |git_folder: &PathBuf| {
            let mut known = self.tracked.lock();
            let tracked = known.entry(git_folder.clone()).or_insert_with(|| TrackedFolders::read(git_folder));
            let inside = folder.strip_prefix(top).unwrap_or(folder);
            tracked.as_ref().is_some_and(|tracked| !tracked.contains(inside))
        };
        let mut with_those_above = folder.ancestors().take_while(|above| above != top);
        (ignores_itself(folder) || with_those_above.any(|path| self.is_ignored(path, evidence)))
            && evidence.git_folder.as_ref().is_none_or(is_untracked)
    }

    fn is_ignored(&self, path: &Path, evidence: &Evidence) -> bool {
        let mut known = self.rules.lock();
        for (file, start) in evidence.rule_files.iter().filter(|(_, start)| start != path) {
            let Ok(inside) = path.strip_prefix(start) else { continue };
            if let Some(rules) = known.entry(file.clone()).or_insert_with(|| read_rules(file)) {
                let found = rules.matched(inside, true);
                if !found.is_none() {
                    return found.is_ignore();
                }
            }
        }
        false
    }
}

fn rule_text(file: &Path) -> Option<String> {
    let bytes = read_plain(CWD, file, 1 << 20).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

fn read_rules(file: &Path) -> Option<Gitignore> {
    let mut rules = GitignoreBuilder::new(".");
    for line in rule_text(file)?.lines() {
        // git also passes over a line that it cannot read.
        let _ = rules.add_line(None, line);
    }
    rules.build().ok()
}

/// Python's tools put a `.gitignore` of `*` into the folders that they make.
fn ignores_itself(folder: &Path) -> bool {
    rule_text(&folder.join(".gitignore")).is_some_and(|text| {
        text.lines().any(|line| line.trim_end() == "*") && !text.lines().any(|line| line.starts_with('!'))
    })
}

/// Whether the path, or something under it, changed at `time` or later. For a missing path, its folder tells.
pub(super) fn has_changed_since(path: &Path, time: Timestamp, deadline: Deadline) -> bool {
    let Some((found, status)) = path.ancestors().find_map(|path| Some((path, Status::of_path(path)?))) else {
        return true;
    };
    if status.has_changed_since(time) || found != path || status.kind != FileType::Directory {
        return status.has_changed_since(time);
    }
    let (mut waiting, mut searched) = (VecDeque::from([path.to_owned()]), 0);
    while let Some(path) = waiting.pop_front().filter(|_| searched < MOST_SEARCHED && !deadline.has_passed())
    {
        let Ok(folder) = open_folder_at(&path) else { continue };
        for name in names_in(&folder).unwrap_or_default().into_iter().take(MOST_SEARCHED) {
            searched += 1;
            match Status::at(&folder, &name) {
                Ok(status) if status.has_changed_since(time) => return true,
                Ok(status) if status.kind == FileType::Directory => waiting.push_back(path.join(name)),
                _ => {}
            }
        }
    }
    false
}
