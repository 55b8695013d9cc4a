//! Finds out whether a failed setup or check is the fault of the task's work, or of the branch that it starts from.
//!
//! That the branch fails too is not enough: a check may demand what the task is to make. So the branch is blamed if it
//! once passed, or if it fails in the same way and nothing ties that failure to the task.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::attempt::Attempt;
use super::git::Repository;
use super::report::AttemptEnd;
use super::text::{FAILURE, Pattern, compiled, without_numbers};
use crate::board::{Cause, TaskId};

/// How many commits back it looks for one that passed.
const STEPS_BACK: [usize; 4] = [1, 2, 4, 16];
const MOST_REMEMBERED: usize = 1000;

/// A setup or a check that has failed.
#[derive(Clone)]
pub(super) struct Failure {
    is_setup: bool,
    line: String,
    /// Its status on the first line, and then the end of what it printed.
    output: String,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let what = if self.is_setup { "setup" } else { "check" };
        write!(f, "the {what} `{}` failed: {}", self.line, self.output)
    }
}

impl Failure {
    /// What stays the same when the same thing fails again, among other tests that pass.
    fn essence(&self) -> BTreeSet<String> {
        static WORKTREE: Pattern = Pattern::new(|| compiled(r"task-[0-9]+\.[0-9]+(?:\.trial)?"));
        let plain = |line| without_numbers(&WORKTREE.replace_all(line, ""));
        let all: BTreeSet<_> = self.output.lines().map(str::trim).map(plain).collect();
        let failing: BTreeSet<_> = all.iter().filter(|line| FAILURE.is_match(line)).cloned().collect();
        if failing.is_empty() { all } else { failing }
    }

    /// Whether it says what is wrong, and that is not merely something that has yet to be made.
    fn shows_a_defect(&self) -> bool {
        static ABSENCE: Pattern = Pattern::new(|| {
            compiled(
                r"no such file|not found|can(?:not|'t) (?:find|open|import)|could not find|no module named|not exist|missing|no tests?\b|not implemented",
            )
        });
        self.output.trim().contains('\n') && !ABSENCE.is_match(&self.output)
    }

    fn names(&self, path: &str) -> bool {
        names(&self.line, path) || names(&self.output, path)
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c)).map(|word| word.trim_end_matches('.'))
}

fn names(text: &str, path: &str) -> bool {
    let file = path.rsplit('/').next().unwrap_or(path);
    words(text).any(|word| word == file)
}

/// How one commit fares by itself.
#[derive(Default)]
struct Trial {
    failure: OnceCell<Option<Failure>>,
    /// The tasks whose work on top of it has failed in the same way.
    alike: Mutex<BTreeSet<TaskId>>,
    /// The tasks that it has been blamed for.
    waiting: Mutex<BTreeSet<TaskId>>,
}

/// A worker's trials, by commit, setup and check, so that each is run once.
#[derive(Default)]
pub(super) struct Trials(Mutex<HashMap<[Option<String>; 3], Arc<Trial>>>);

impl Attempt {
    pub(super) async fn set_up(&self) -> Result<Option<Failure>, AttemptEnd> {
        self.run_line(self.workflow.setup.as_ref(), true).await
    }

    pub(super) async fn check(&self) -> Result<Option<Failure>, AttemptEnd> {
        self.run_line(self.stage().check.as_ref(), false).await
    }

    pub(super) async fn set_up_and_check(&self) -> Result<Option<Failure>, AttemptEnd> {
        match self.set_up().await? {
            None => self.check().await,
            failure => Ok(failure),
        }
    }

    async fn run_line(&self, line: Option<&String>, is_setup: bool) -> Result<Option<Failure>, AttemptEnd> {
        let Some(line) = line else { return Ok(None) };
        let Err(output) = self.shell(line, is_setup, &[]).await? else { return Ok(None) };
        let failure = Failure { is_setup, line: line.clone(), output };
        self.recording.lock().section(&format!("in {}", self.folder.display()), &failure.to_string());
        Ok(Some(failure))
    }

    /// Runs the setup, and the check unless `like` is a failed setup, in a worktree of its own.
    async fn try_apart(
        &self,
        repository: &Repository,
        (commit, merged): (&str, Option<&str>),
        like: &Failure,
    ) -> Result<Option<Failure>, AttemptEnd> {
        let apart = Self { folder: self.folder.with_added_extension("trial"), ..self.clone() };
        repository.add_worktree(&apart.folder, commit).await?;
        let failure = match merged {
            Some(work) if !repository.merge(&apart.folder, work, "Try", false).await?.is_empty() => {
                Some(like.clone())
            }
            _ if like.is_setup => apart.set_up().await?,
            _ => apart.set_up_and_check().await?,
        };
        repository.remove_worktree(&apart.folder).await;
        Ok(failure)
    }

    fn trial_of(&self, commit: &str, like: &Failure) -> Arc<Trial> {
        let check = self.stage().check.clone().filter(|_| !like.is_setup);
        let mut trials = self.worker.trials.0.lock();
        if trials.len() >= MOST_REMEMBERED {
            trials.clear();
        }
        trials.entry([Some(commit.to_owned()), self.workflow.setup.clone(), check]).or_default().clone()
    }

    /// If this task has waited for the commit before, a person has asked for another try, so it is tried afresh.
    pub(super) fn doubt_trials_of(&self, commit: &str) {
        self.worker.trials.0.lock().retain(|[tried, ..], trial| {
            tried.as_deref() != Some(commit) || !trial.waiting.lock().contains(&self.task.id)
        });
    }

    async fn failure_of(
        &self,
        repository: &Repository,
        commit: &str,
        like: &Failure,
    ) -> Result<Option<Failure>, AttemptEnd> {
        let trial = self.trial_of(commit, like);
        trial.failure.get_or_try_init(|| self.try_apart(repository, (commit, None), like)).await.cloned()
    }

    async fn last_passing(
        &self,
        repository: &Repository,
        base: &str,
        like: &Failure,
    ) -> Result<Option<String>, AttemptEnd> {
        let line = repository.first_parents(base, STEPS_BACK[STEPS_BACK.len() - 1]).await?;
        for commit in STEPS_BACK.iter().filter_map(|steps| line.get(*steps).or(line.last())) {
            if self.failure_of(repository, commit, like).await?.is_none() {
                return Ok(Some(commit.clone()));
            }
        }
        Ok(None)
    }

    fn task_text(&self) -> String {
        format!("{}\n{}", self.task.title, self.task.body)
    }

    /// Whether the task names a file that the failure names.
    fn is_about(&self, failure: &Failure) -> bool {
        let is_file =
            |word: &&str| word.contains('.') && word.len() > 3 && word.contains(char::is_alphabetic);
        words(&self.task_text()).filter(is_file).any(|file| failure.names(file))
    }

    /// Whether an agent should start though the setup fails on the branch, since its task may be the one that mends it.
    pub(super) async fn may_mend_setup(
        &self,
        repository: &Repository,
        base: &str,
        failure: &Failure,
    ) -> Result<bool, AttemptEnd> {
        Ok(self.is_about(failure)
            || names(&self.task_text().to_lowercase(), "setup")
            || self.last_passing(repository, base, failure).await?.is_some())
    }

    /// Whether `work` fails only because it started from a commit that has since been mended.
    pub(super) async fn passes_once_merged(
        &self,
        repository: &Repository,
        (base, work): (&str, &str),
        failure: &Failure,
    ) -> Result<bool, AttemptEnd> {
        let start = repository.fork_point(base, work).await?;
        Ok(start != base
            && self.failure_of(repository, &start, failure).await?.is_some()
            && self.failure_of(repository, base, failure).await?.is_none()
            && self.try_apart(repository, (base, Some(work)), failure).await?.is_none())
    }

    /// How the attempt ends if the failure is the branch's. At a stage of work, the task keeps `work`.
    pub(super) async fn blame_branch(
        &self,
        repository: &Repository,
        (base, work): (&str, Option<&str>),
        failure: &Failure,
    ) -> Result<Option<AttemptEnd>, AttemptEnd> {
        if failure.line.contains("DOCKET_TASK") {
            return Ok(None);
        }
        let Some(own) = self.failure_of(repository, base, failure).await? else { return Ok(None) };
        let changed = match work {
            Some(work) => repository.changed_files(base, work).await?,
            None => Vec::new(),
        };
        let is_same = own.essence() == failure.essence();
        let is_broken = if own.is_setup {
            // A setup runs before any work, so it cannot demand some.
            true
        } else if let Some(passing) = self.last_passing(repository, base, failure).await? {
            let is_being_mended = |file: &String| {
                let (is_touched, is_asked_for) = (changed.contains(file), names(&self.task_text(), file));
                (is_touched && !is_same) || (is_asked_for && (is_touched || own.names(file)))
            };
            !repository.changed_files(&passing, base).await?.iter().any(is_being_mended)
        } else if is_same && !self.is_about(&own) && !changed.iter().any(|file| own.names(file)) {
            let trial = self.trial_of(base, failure);
            let mut alike = trial.alike.lock();
            alike.insert(self.task.id);
            own.shows_a_defect() || alike.len() > 1
        } else {
            false
        };
        self.trial_of(base, failure).waiting.lock().extend(is_broken.then_some(self.task.id));
        let branch = self.branch.get().cloned().unwrap_or_default();
        let reason = format!("the branch {branch} is broken without this task's work: {own}");
        let work = work.filter(|_| !changed.is_empty()).map(str::to_owned);
        let cause = Cause::BrokenBranch { branch, commit: base.to_owned(), work };
        Ok(is_broken.then_some(AttemptEnd::Interrupt { cause, reason }))
    }
}
