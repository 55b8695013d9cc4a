//! Tells a policy that was deleted from one that is only being saved, synced or checked out.
//!
//! At any one moment the two look the same. So when a rule that the home remembers is missing, the call
//! waits: either the rule comes back, or the folder stays unchanged for long enough to call it deleted.

use std::borrow::Borrow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::memory::{Contents, Seen};
use super::scan::{Scan, Stamp};
use crate::base::home::Home;
use crate::base::platform::changed_at;
use crate::rules::policy::{PROGRAMS_ENDING, PolicySet, Problem, Problems, Source};
use crate::rules::render::shell_word;

/// A missing rule counts as deleted once the folder has been unchanged for this long.
const DELETED_AFTER: Duration = Duration::from_secs(2);
/// The longest that a call waits for a folder that keeps changing.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(3);
/// Long enough for an ordinary save to end. It covers a broken file, and a new file that no call has seen.
const ONE_SAVE: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_millis(5);

/// A home's policy folder, and what it is known to have held.
pub(super) struct Folder {
    home: Option<Home>,
    fixed: Vec<Source>,
    may_store: bool,
    /// What this process has seen, which outlasts the removal of the whole home. `None` before the first look.
    seen: Mutex<Option<Contents>>,
    /// When a call last waited in vain. Those right after it do not wait again, or a busy folder would stall a server.
    gave_up: Mutex<Option<Instant>>,
}

pub(super) struct Settled<S> {
    pub(super) set: S,
    /// `None` if the files are too fresh for their stamps to be trusted.
    pub(super) stamps: Option<Vec<(PathBuf, Stamp)>>,
}

/// What sleeps while the folder is in the middle of a change.
#[derive(Clone, Copy)]
pub(super) enum Sleeper {
    Thread,
    Task,
}

/// What one look at the folder shows.
enum State {
    /// It holds all that it did.
    Whole,
    /// This rule or file may be about to come back.
    Lacks(String),
    /// It has had rules, and has no policy file left.
    Emptied,
}

impl Folder {
    pub(super) fn new(home: Option<Home>, fixed: Vec<Source>, may_store: bool) -> Self {
        Self { home, fixed, may_store, seen: Mutex::default(), gave_up: Mutex::default() }
    }

    /// An app's policies in code are no part of the home, so a set that has some gets no index there.
    pub(super) fn home_to_index(&self) -> Option<&Home> {
        self.home.as_ref().filter(|_| self.may_store && self.fixed.is_empty())
    }

    /// Reads the folder, again and again for up to `max_wait` if it is in the middle of a change.
    pub(super) async fn settle<S: Borrow<PolicySet>>(
        &self,
        max_wait: Duration,
        sleeper: Sleeper,
        parse: impl Fn(&Scan) -> Result<S, Problems>,
    ) -> Result<Settled<S>, Problems> {
        let has_just_given_up = self.gave_up.lock().is_some_and(|time| time.elapsed() < MAX_WAIT);
        let started = Instant::now();
        let settled =
            self.read(if has_just_given_up { Duration::ZERO } else { max_wait }, sleeper, parse).await;
        if settled.is_ok() {
            *self.gave_up.lock() = None;
        } else if started.elapsed() >= MAX_WAIT {
            *self.gave_up.lock() = Some(Instant::now());
        }
        settled
    }

    async fn read<S: Borrow<PolicySet>>(
        &self,
        max_wait: Duration,
        sleeper: Sleeper,
        parse: impl Fn(&Scan) -> Result<S, Problems>,
    ) -> Result<Settled<S>, Problems> {
        let Some(home) = &self.home else {
            return Ok(Settled {
                set: parse(&Scan::of_folder(&self.fixed, None))?,
                stamps: Some(Vec::new()),
            });
        };
        let (folder, started) = (home.policies(), Instant::now());
        let left_of = |limit: Duration| limit.min(max_wait).saturating_sub(started.elapsed());
        loop {
            // The memory is read first, so that it cannot know of a rule that is newer than the scan.
            let (mut expected, stored) = self.recall(home);
            let scanned = SystemTime::now();
            let scan = Scan::of_folder(&self.fixed, Some(&folder));
            let until_quiet_for = |long: Duration| long.saturating_sub(scan.quiet_for(scanned));
            let set = match parse(&scan) {
                Ok(set) => set,
                Err(_) if wait(sleeper, &scan, until_quiet_for(ONE_SAVE).min(left_of(MAX_WAIT))).await => {
                    continue;
                }
                Err(problems) => return Err(problems),
            };
            let found = Contents::of(home, set.borrow(), &scan.sources);
            let state = self.state(&scan, &expected, &found);
            expected.add(&found);
            self.seen.lock().get_or_insert_default().add(&expected);
            match state {
                State::Whole => {
                    let young = ONE_SAVE.saturating_sub(scan.same_names_for(scanned));
                    if wait(sleeper, &scan, young.min(left_of(ONE_SAVE))).await {
                        continue;
                    }
                }
                State::Emptied
                    if wait(sleeper, &scan, until_quiet_for(ONE_SAVE).min(left_of(MAX_WAIT))).await =>
                {
                    continue;
                }
                State::Emptied => return Err(emptied(home)),
                State::Lacks(lost) => {
                    let unsure_for = until_quiet_for(DELETED_AFTER);
                    if wait(sleeper, &scan, unsure_for.min(left_of(MAX_WAIT))).await {
                        continue;
                    }
                    let is_remembered = expected.first_missing_from(&found).is_some();
                    let unfinished = if unsure_for.is_zero() {
                        unfinished_change(&scan).filter(|_| is_remembered)
                    } else {
                        Some("the folder is still changing; try again in a moment".into())
                    };
                    if let Some(cause) = unfinished {
                        return Err(Problem::in_file(
                            folder.display(),
                            format!("{lost} is missing, and {cause}"),
                        )
                        .into());
                    }
                }
            }
            if self.may_store && stored.as_ref() != Some(&found) {
                // A home that cannot be written records no decision either, and that failure names the cause.
                let _ = found.store(home);
            }
            *self.seen.lock() = Some(found);
            let is_fresh = scan.stamps.iter().any(|(_, stamp)| stamp.is_too_fresh(scanned));
            return Ok(Settled { set, stamps: (!is_fresh).then_some(scan.stamps) });
        }
    }

    /// All that the folder should hold, and the part of it that is stored in the home.
    fn recall(&self, home: &Home) -> (Contents, Option<Contents>) {
        let seen = self.seen.lock().clone();
        let Some(mut seen) = seen else {
            let Seen { contents, is_stored } = Seen::recall(home, &self.fixed);
            return (contents.clone(), is_stored.then_some(contents));
        };
        let stored = Contents::stored(home);
        if let Some(stored) = &stored {
            seen.add(stored);
        }
        (seen, stored)
    }

    fn state(&self, scan: &Scan, expected: &Contents, found: &Contents) -> State {
        let mut files = scan.sources.iter().skip(self.fixed.len());
        let has_policy_file = files.any(|source| !source.name.to_lowercase().ends_with(PROGRAMS_ENDING));
        match (expected.first_missing_from(found), unfinished_save(scan)) {
            _ if !has_policy_file && !expected.rules.is_empty() => State::Emptied,
            (Some(lost), _) => State::Lacks(format!("'{lost}'")),
            // The file that is being saved may be one that no call has seen yet.
            (None, Some(leftover)) => State::Lacks(format!("the file behind {}", leftover.display())),
            (None, None) => State::Whole,
        }
    }
}

/// Sleeps until the folder changes, but no longer than `longest`. False if that is no time at all.
async fn wait(sleeper: Sleeper, scan: &Scan, longest: Duration) -> bool {
    let started = Instant::now();
    while started.elapsed() < longest {
        match sleeper {
            Sleeper::Thread => std::thread::sleep(POLL),
            Sleeper::Task => tokio::time::sleep(POLL).await,
        }
        if !scan.stamps.iter().all(|(path, stamp)| stamp.still_holds_for(path)) {
            break;
        }
    }
    !longest.is_zero()
}

/// A leftover whose arrival was the last change in its folder. An editor's backup from an earlier save is older.
fn unfinished_save(scan: &Scan) -> Option<&PathBuf> {
    let changed = |path: &Path| path.metadata().ok().as_ref().map(changed_at);
    scan.leftovers.iter().find(|leftover| {
        changed(leftover).is_none_or(|time| Some(time + ONE_SAVE / 2) >= leftover.parent().and_then(changed))
    })
}

/// A sign that a save or a checkout has paused or died halfway, with the fix.
fn unfinished_change(scan: &Scan) -> Option<String> {
    if let Some(leftover) = unfinished_save(scan) {
        return Some(format!(
            "{} shows that a save has not finished; finish it, or delete that file if the policy is meant to be gone",
            leftover.display()
        ));
    }
    let places: Vec<_> = scan.stamps.iter().filter_map(|(path, _)| path.canonicalize().ok()).collect();
    let repositories: std::collections::BTreeSet<_> = places
        .iter()
        .filter_map(|place| place.ancestors().map(|above| above.join(".git")).find(|git| git.is_dir()))
        .collect();
    let mut marks = repositories
        .iter()
        .flat_map(|git| ["index.lock", "rebase-merge", "rebase-apply"].map(|mark| git.join(mark)));
    let mark = marks.find(|mark| mark.exists())?;
    Some(format!("{} shows that git is changing the folder; let it finish, or abort it", mark.display()))
}

fn emptied(home: &Home) -> Problems {
    let folder = home.policies();
    let quoted = shell_word(&folder.to_string_lossy()).into_owned();
    let message = format!(
        "this home has had policies, and all of them are gone. Put them back, or run `{} init` for the starter \
         ones. If it is meant to have none, run `mkdir -p {quoted} && echo '[]' > {quoted}/none.json`",
        home.command()
    );
    Problem::in_file(folder.display(), message).into()
}
