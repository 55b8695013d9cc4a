//! Looks up on this machine what the `contained` match needs to know of a line that is bound for the sandbox.

use std::collections::{BTreeSet, VecDeque};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use super::effects::ResolvedEffects;
use super::sandbox::{RunFolder, Support, is_secret_file, is_system_path, is_toolchain_path};
use super::snapshots::{Snapshots, is_rebuildable};
use crate::base::home::Home;
use crate::base::platform::real_path;
use crate::base::settings::{SandboxSettings, SnapshotSettings};
use crate::rules::policy::{NewCode, SandboxFacts, code_files, is_script_name};
use crate::rules::shell::{Access, File, PathScope, Surroundings, as_glob, has_placeholders, shown, within};

/// Calls that name no run count as one run for this long.
const UNNAMED_RUN: Duration = Duration::from_secs(24 * 3600);
const LARGEST_SCRIPT: u64 = 256 << 10;
/// How many scripts are followed from one that the line runs.
const MOST_SCRIPTS: usize = 50;
/// A folder with more entries than this is not taken for the run's own.
const MOST_ENTRIES: usize = 200_000;

/// The sandbox and the snapshots that await one line.
#[derive(Debug)]
pub(crate) struct Containment {
    sandbox: SandboxSettings,
    snapshots: Option<Snapshots>,
    /// The run's name in the snapshots, and its folder.
    run: Option<(String, RunFolder)>,
    /// Why the line's snapshot has failed.
    no_snapshot: Option<String>,
    facts: OnceLock<Arc<SandboxFacts>>,
}

impl Containment {
    /// Nothing is read yet. `run` is the name that the run's sandbox has, and the home that it keeps its state in.
    pub(crate) fn new(
        (sandbox, snapshots): (&SandboxSettings, &SnapshotSettings),
        home: Option<&Home>,
        workspace: &Path,
        run: Option<(&str, Option<&Home>)>,
        no_snapshot: Option<String>,
    ) -> Self {
        let without_owner = |run: &str| run.split('\0').next().unwrap_or_default().to_owned();
        Self {
            sandbox: sandbox.clone(),
            snapshots: home.map(|home| Snapshots::of(home, snapshots)),
            run: run.map(|(run, home)| (without_owner(run), RunFolder::of(home, workspace, run))),
            no_snapshot,
            facts: OnceLock::new(),
        }
    }

    pub(crate) fn facts(&self, resolved: &ResolvedEffects) -> Arc<SandboxFacts> {
        self.facts.get_or_init(|| Arc::new(self.look(resolved))).clone()
    }

    fn look(&self, resolved: &ResolvedEffects) -> SandboxFacts {
        if !Support::probe(&self.sandbox).namespaces {
            return SandboxFacts::lacking("it does not get the full sandbox here (see `docket doctor`)");
        }
        let unkept = |why: &str| SandboxFacts {
            is_full: true,
            ..SandboxFacts::lacking(&format!("it has no snapshot ({why})"))
        };
        let Some(snapshots) = &self.snapshots else { return unkept("docket has no home to keep one in") };
        if let Some(why) =
            self.no_snapshot.clone().or_else(|| snapshots.refusal(Path::new(&resolved.workspace)))
        {
            return unkept(&why);
        }
        let (effects, surroundings) = (&resolved.effects, &resolved.surroundings());
        let disk = Disk { snapshots, run: self.run.as_ref(), surroundings };
        let is_shown = |path: &&String| {
            // To bash, these stand for connections.
            let is_connection = path.starts_with("/dev/tcp/") || path.starts_with("/dev/udp/");
            within(path, surroundings.workspace).is_none()
                && !is_connection
                && (is_system_path(path) || is_toolchain_path(path, surroundings.home))
        };
        let is_absent = |path: &&String| {
            let opened = self.sandbox.read.iter().chain(&self.sandbox.write);
            let mut opened = opened.map(|folder| real_path(surroundings.absolute(folder)));
            // A word such as `/` or `..` is more often text than a folder to work on.
            within(path, surroundings.workspace).or(within(surroundings.workspace, path)).is_none()
                && Path::new(path).exists()
                && !is_shown(path)
                && !opened.any(|folder| within(path, &folder).is_some())
        };
        let guessed = effects.files().filter(|file| file.scope == PathScope::Guess).map(|file| &file.path);
        let read = effects.files().filter(|file| file.access == Access::Read).map(|file| &file.path);
        let trees: BTreeSet<_> = effects.commands.iter().flat_map(|command| &command.deletes_trees).collect();
        let scripts: BTreeSet<_> =
            effects.commands.iter().flat_map(|command| code_files(command, effects)).collect();
        SandboxFacts {
            is_full: true,
            shortfall: None,
            shown: read.filter(is_shown).cloned().collect(),
            absent: guessed.filter(is_absent).cloned().collect(),
            disposable: trees.into_iter().filter(|tree| disk.is_disposable(tree)).cloned().collect(),
            new_code: scripts.into_iter().map(|script| (script.clone(), disk.new_code(script))).collect(),
        }
    }
}

struct Disk<'a> {
    snapshots: &'a Snapshots,
    run: Option<&'a (String, RunFolder)>,
    surroundings: &'a Surroundings<'a>,
}

impl Disk<'_> {
    fn workspace(&self) -> &Path {
        Path::new(self.surroundings.workspace)
    }

    /// Whether nobody's work is lost with this folder. A glob counts if all that it matches does.
    fn is_disposable(&self, tree: &str) -> bool {
        let names: Vec<_> = tree.split('/').collect();
        let Some(at) = names.iter().position(|name| has_placeholders(name)) else {
            return self.is_disposable_path(tree);
        };
        let folder = names[..at].join("/");
        if folder.is_empty() {
            return false;
        }
        let matches_are_disposable = || {
            let (glob, files) = (as_glob(names[at]), self.surroundings.files);
            // The shell's `*` passes over names that start with a dot.
            let is_meant = |name: &String| {
                (names[at].starts_with('.') || !name.starts_with('.')) && fast_glob::glob_match(&glob, name)
            };
            files.names_in(&folder).into_iter().filter(is_meant).all(|name| {
                let path = [&[folder.as_str(), name.as_str()], &names[at + 1..]].concat().join("/");
                !has_placeholders(&name) && self.is_disposable(&path)
            })
        };
        // A part of which not even the start is known could be any path below the folder.
        self.is_disposable_path(&folder) || (!shown(names[at]).starts_with('…') && matches_are_disposable())
    }

    fn is_disposable_path(&self, path: &str) -> bool {
        // Removing one file is no deletion in bulk, and the other checks see that file.
        if !Path::new(path).is_dir()
            || self.surroundings.scratch_path(path).is_some_and(|rest| !rest.is_empty())
        {
            return true;
        }
        let Some(inside) = within(path, self.surroundings.workspace).filter(|rest| !rest.is_empty()) else {
            return false;
        };
        let mut with_those_above = Path::new(inside).ancestors().filter(|path| !path.as_os_str().is_empty());
        with_those_above.any(|folder| is_rebuildable(self.workspace(), folder))
            || std::fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
            || self.was_made_by_run(Path::new(inside))
    }

    /// The snapshots tell that the run made the folder, and the files' ages that it moved nothing older there.
    fn was_made_by_run(&self, folder: &Path) -> bool {
        let Some((run, started)) = self.run.and_then(|(name, run)| Some((name, run.started_at()?))) else {
            return false;
        };
        let changes = self.snapshots.changes_since(self.workspace(), Some(run), started);
        if !changes.iter().any(|change| change.path == folder && change.before.is_none()) {
            return false;
        }
        let (mut waiting, mut seen) = (vec![self.workspace().join(folder)], 0);
        while let Some(path) = waiting.pop() {
            let Ok(found) = path.symlink_metadata() else { continue };
            seen += 1;
            if seen > MOST_ENTRIES || !found.created().is_ok_and(|born| born >= started) {
                return false;
            }
            if found.is_dir() {
                let Ok(entries) = std::fs::read_dir(&path) else { return false };
                waiting.extend(entries.flatten().map(|entry| entry.path()));
            }
        }
        true
    }

    /// What the run has changed of this script, and of the scripts that it names.
    fn new_code(&self, script: String) -> Vec<NewCode> {
        let (mut waiting, mut seen, mut code) = (VecDeque::from([script]), BTreeSet::new(), Vec::new());
        while let Some(path) = waiting.pop_front().filter(|_| seen.len() < MOST_SCRIPTS) {
            let path = real_path(path);
            let is_writable = within(&path, self.surroundings.workspace_of(&path)).is_some()
                || self.surroundings.scratch_path(&path).is_some();
            let file =
                File { path: path.clone(), access: Access::Read, scope: PathScope::Content, link: None };
            let Some(found) = std::fs::metadata(&path).ok().filter(Metadata::is_file) else { continue };
            if !is_writable || !seen.insert(path.clone()) || is_secret_file(&file, self.surroundings) {
                continue;
            }
            let Some(start) = start_of(&path).filter(|start| !start.starts_with(b"\x7fELF")) else {
                continue;
            };
            let text = String::from_utf8_lossy(&start).into_owned();
            waiting.extend(self.scripts_named_in(&text, &path));
            if self.was_changed_by_run(&path, &found) {
                code.push(NewCode { path, text: Some(text).filter(|_| found.len() <= LARGEST_SCRIPT) });
            }
        }
        code
    }

    fn scripts_named_in(&self, text: &str, script: &str) -> BTreeSet<String> {
        let words = text.split(|letter: char| !letter.is_alphanumeric() && !"_-./".contains(letter));
        let names = words.filter(|word| is_script_name(word) || word.starts_with("./"));
        let folders = [script.rsplit_once('/').unwrap_or_default().0, self.surroundings.workspace];
        let paths =
            names.take(MOST_SCRIPTS * 4).flat_map(|name| folders.map(|folder| format!("{folder}/{name}")));
        paths.filter(|path| !path.contains("/node_modules/")).collect()
    }

    /// A change by anyone else since the run began counts too, which costs an approval at worst.
    fn was_changed_by_run(&self, path: &str, found: &Metadata) -> bool {
        // No program can set this time back.
        let changed_at = SystemTime::UNIX_EPOCH
            + Duration::new(
                found.ctime().try_into().unwrap_or(0),
                found.ctime_nsec().try_into().unwrap_or(0),
            );
        let is_since_start = |run: &RunFolder| {
            run.path().exists() && run.started_at().is_none_or(|started| changed_at >= started)
        };
        if self.run.is_some_and(|(_, run)| is_since_start(run)) {
            return true;
        }
        // Calls with no run have no start. Under a server, a run's file tools may write before its folder is made.
        let run = self.run.map(|(name, _)| name.as_str());
        let is_recent = !changed_at.elapsed().is_ok_and(|age| age > UNNAMED_RUN);
        is_recent
            && within(path, self.surroundings.workspace).is_none_or(|inside| {
                let changes = self.snapshots.changes_since(self.workspace(), run, changed_at);
                changes.iter().any(|change| change.path == Path::new(inside))
            })
    }
}

fn start_of(path: &str) -> Option<Vec<u8>> {
    use std::io::Read;
    let mut start = Vec::new();
    std::fs::File::open(path).ok()?.take(LARGEST_SCRIPT).read_to_end(&mut start).ok()?;
    Some(start)
}
