//! One attempt at one task: prepare, run the agent, check, publish, and report.
//!
//! A step that returns `Err(AttemptEnd)` ends the attempt early, in that way.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::blame::Failure;
use super::git::{Repository, TargetBranch};
use super::report::{AttemptEnd, outage};
use super::transcript::Recording;
use super::{Phase, Report, Worker, off_thread, prompt};
use crate::api::Failed;
use crate::base::ids::LeaseToken;
use crate::board::usage::Usage;
use crate::board::{
    Cause, Code, Execution, Outcome, Reply, Stage, StageKind, Status, Task, TaskRun, Verb, Workflow,
};
use crate::checkpoint::Caller;
use crate::rules::redact::Redactor;

/// Clones are the same attempt.
#[derive(Clone)]
pub(super) struct Attempt {
    pub(super) worker: Arc<Worker>,
    pub(super) task: Task,
    pub(super) run: TaskRun,
    pub(super) lease: LeaseToken,
    pub(super) workflow: Workflow,
    pub(super) folder: PathBuf,
    pub(super) usage: Arc<Mutex<Usage>>,
    /// Masks the lease, and the secrets that the agent is given.
    pub(super) redactor: Redactor,
    /// The branch that the work starts from, once that is known.
    pub(super) branch: Arc<OnceLock<String>>,
    pub(super) recording: Arc<Mutex<Recording>>,
    /// Held while the transcript is written.
    pub(super) saving: Arc<Mutex<()>>,
}

/// A worktree as its agent finds it.
#[derive(Clone)]
pub(super) struct Start {
    /// The newest commit of the branch, which the work is measured against.
    pub(super) base: String,
    /// The commit that is checked out.
    pub(super) head: String,
    /// The files that conflict with the branch.
    pub(super) conflicts: Vec<String>,
    pub(super) failed_setup: Option<Failure>,
}

/// Whether the attempt that began with this run is at work, or parked and yet to be taken up.
pub(super) fn is_open(task: &Task, attempt: u32) -> bool {
    let is_unfinished =
        |run: &TaskRun| run.began_with == attempt && matches!(run.outcome, None | Some(Outcome::Parked));
    matches!(task.status, Status::Held | Status::Parked | Status::Ready)
        && task.runs.last().is_some_and(is_unfinished)
}

impl Attempt {
    /// `None` if the board's answer is incomplete.
    pub(super) fn new(worker: &Arc<Worker>, claimed: Reply) -> Option<Self> {
        let (task, lease, workflow) = (claimed.task?, claimed.lease?, claimed.workflow?);
        let run = task.holder()?.clone();
        let folder = match &worker.repository {
            Some(repository) => repository.worktree(task.id, run.began_with),
            None => worker.folder.clone(),
        };
        let is_secret = |name: &String| {
            worker.family.env.contains(name) || name.ends_with("_KEY") || name.ends_with("_TOKEN")
        };
        let secrets = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .filter(|(name, value)| is_secret(name) && value.trim().len() >= 8)
            .map(|(_, value)| value);
        let redactor =
            Redactor::with_secrets(&secrets.chain([lease.to_string()]).collect::<Vec<_>>()).ok()?;
        let (worker, usage, branch) = (worker.clone(), Arc::default(), Arc::default());
        let (recording, saving) = Default::default();
        Some(Self { worker, task, run, lease, workflow, folder, usage, redactor, branch, recording, saving })
    }

    /// Runs work that reads or writes this attempt's files on a thread where it may block.
    pub(super) async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, Failed> {
        let attempt = self.clone();
        off_thread(move || work(&attempt)).await
    }

    /// Whether a worker has claimed the task, and done nothing else.
    pub(super) fn is_untouched(&self) -> bool {
        self.run.execution == Execution::Claimed && self.run.gated_by.is_some()
    }

    /// Whether it takes up an attempt that was parked.
    pub(super) fn is_resumed(&self) -> bool {
        self.run.began_with != self.run.number
    }

    /// What the log calls the run that the agent's calls belong to.
    pub(super) fn run_name(&self) -> String {
        format!("{}.{}", self.task.id, self.run.began_with)
    }

    pub(super) fn stage(&self) -> &Stage {
        self.workflow.stage(&self.task.stage)
    }

    /// Who the agent is to the checkpoint, whatever it says of itself.
    pub(super) fn caller(&self) -> Caller {
        let project = self.worker.repository.as_ref().map(|repository| repository.top.clone());
        let caller = Caller::new(&self.run.worker).role(&self.run.role).workspace(&self.folder);
        Caller { project, ..caller.sparing_branches() }
    }

    pub(super) async fn run(&self) -> (AttemptEnd, Report) {
        // Dropping the work ends its whole process group.
        let end = tokio::select! {
            end = Box::pin(self.work()) => end.unwrap_or_else(|early| early),
            end = self.hold_lease() => end,
            never = self.keep_transcript_saved() => never,
            () = self.worker.until(Phase::Stopping) => AttemptEnd::GiveBack,
        };
        // If this fails, the sandbox still ends once it is idle.
        let _ = self.end_run().await;
        let report = self.report(end.clone()).await;
        if let (Some(repository), Code::Ok, AttemptEnd::Advance { commit, .. }) =
            (&self.worker.repository, report.code, &end)
        {
            repository.update_task_branch(self.task.id, commit.as_deref(), self.stage().kind).await;
        }
        (end, report)
    }

    /// Ends what the agent's commands have left running, so that nothing writes while its work is committed and checked.
    async fn end_run(&self) -> Result<bool, AttemptEnd> {
        let caller = self.caller().run(self.run_name());
        self.worker
            .checkpoint
            .end_run(&caller)
            .await
            .map_err(|error| AttemptEnd::Misconfigured(error.to_string()))
    }

    async fn work(&self) -> Result<AttemptEnd, AttemptEnd> {
        self.enter(Execution::Preparing, Some(format!("in {}", self.folder.display()))).await?;
        let (stage, repository) = (self.stage(), self.worker.repository.as_ref());
        let needs_git = self.task.commit.is_some()
            || self.workflow.stages.iter().any(|stage| stage.kind == StageKind::Integrate);
        match repository {
            None if needs_git => {
                return Err(AttemptEnd::Misconfigured(format!(
                    "{} needs its git repository; start this worker there",
                    self.task.id
                )));
            }
            Some(repository) if stage.kind == StageKind::Integrate => {
                return self.integrate(repository).await;
            }
            _ => {}
        }
        let (start, failed_setup) = match repository {
            Some(repository) => {
                let start = self.prepare(repository).await?;
                let failed_setup = start.failed_setup.clone();
                (Some(start), failed_setup)
            }
            None => (None, self.set_up().await?),
        };
        let in_git = repository.zip(start.as_ref());
        match (stage.kind, in_git, failed_setup) {
            (_, None, Some(failure)) => return Ok(AttemptEnd::Fail(failure.to_string())),
            (StageKind::Review, _, failed_setup) => self.check_before_review(in_git, failed_setup).await?,
            (_, Some((repository, start)), _) => self.settle_without_agent(repository, start).await?,
            (_, None, None) => {}
        }
        let before = self.fingerprint().await?;
        self.worker.checkpoint.core.recorder.prepare(self.caller().workspace).await;
        self.enter(Execution::Running, None).await?;
        let for_prompt = start.clone();
        let prompt = self.off_thread(move |attempt| prompt::write(attempt, for_prompt.as_ref())).await?;
        let end = self.run_agent(&prompt, before.as_deref()).await;
        self.end_run().await?;
        let check = Verb::Check { task: self.task.id, lease: self.lease.clone() };
        if self.tell_board(check).await.request.is_some() {
            return Ok(AttemptEnd::Park);
        }
        let statement = end?;
        let commit = match (stage.kind, in_git) {
            (StageKind::Work, Some((repository, start))) => {
                return self.deliver(repository, start, before.as_deref(), statement).await;
            }
            (StageKind::Review, _) => self.task.commit.clone(),
            _ => match self.check().await? {
                Some(failure) => return Ok(AttemptEnd::Fail(failure.to_string())),
                None => None,
            },
        };
        Ok(AttemptEnd::Advance { to: statement.to, commit, note: statement.note })
    }

    /// A review's check runs first, so that the reviewer cannot change its result, and a failure costs no tokens.
    async fn check_before_review(
        &self,
        in_git: Option<(&Repository, &Start)>,
        failed_setup: Option<Failure>,
    ) -> Result<(), AttemptEnd> {
        let is_setup = failed_setup.is_some();
        let failure = match failed_setup {
            None if self.stage().check.is_some() && !self.is_resumed() => {
                self.enter(Execution::Checking, None).await?;
                self.check().await?
            }
            failure => failure,
        };
        let Some(failure) = failure else { return Ok(()) };
        if let Some((repository, Start { base, head, .. })) = in_git {
            if self.passes_once_merged(repository, (base, head), &failure).await? {
                return Ok(());
            }
            self.blame_branch(repository, (base, Some(head)), &failure).await?.map_or(Ok(()), Err)?;
        }
        let reason = failure.to_string();
        Err(if is_setup { AttemptEnd::Fail(reason) } else { AttemptEnd::Reject { reason, no_fault: false } })
    }

    /// Ends the attempt if kept work now passes, or if the setup has failed and no agent could help that.
    async fn settle_without_agent(&self, repository: &Repository, start: &Start) -> Result<(), AttemptEnd> {
        self.deliver_kept_work(repository, start).await?.map_or(Ok(()), Err)?;
        // A conflict may be in the very files that the setup reads, and the agent must still get to settle it.
        let Some(failure) = start.failed_setup.as_ref().filter(|_| start.conflicts.is_empty()) else {
            return Ok(());
        };
        let is_work = self.stage().kind == StageKind::Work;
        match self.blame_branch(repository, (&start.base, None), failure).await? {
            Some(_) if is_work && self.may_mend_setup(repository, &start.base, failure).await? => Ok(()),
            end => Err(end.unwrap_or_else(|| AttemptEnd::Fail(failure.to_string()))),
        }
    }

    /// The branch that the work belongs on, and its newest commit.
    pub(super) async fn base(&self, repository: &Repository) -> Result<(TargetBranch, String), AttemptEnd> {
        let found = async {
            let target = repository.target(&self.workflow, &self.task).await?;
            let base = repository.base(&target, self.task.id).await.map_err(outage)?;
            Ok::<_, AttemptEnd>((target, base))
        };
        let found = found.await;
        // The commit may be on a remote that is out of reach.
        if let (None, Some(commit)) = (&self.task.repository, &self.task.commit)
            && !matches!(found, Err(AttemptEnd::Outage(_)))
            && !repository.has(commit).await
        {
            let reason = format!("its commit {commit:.10} is not in {}", repository.top.display());
            return Err(AttemptEnd::Interrupt { cause: Cause::WrongRepository, reason });
        }
        let (target, base) = found?;
        self.branch.get_or_init(|| target.name.clone());
        if self.task.runs.iter().rev().nth(1).is_some_and(|run| run.outcome == Some(Outcome::Interrupted)) {
            self.doubt_trials_of(&base);
        }
        Ok((target, base))
    }

    async fn prepare(&self, repository: &Repository) -> Result<Start, AttemptEnd> {
        let (_, base) = self.base(repository).await?;
        let mut head = self.task.commit.clone().unwrap_or_else(|| base.clone());
        let (mut conflicts, mut failed_setup) = (Vec::new(), None);
        if self.is_resumed() && tokio::fs::metadata(&self.folder).await.is_ok_and(|found| found.is_dir()) {
            let unmerged = self.shell("git diff --name-only --diff-filter=U -z", false, &[]).await?;
            conflicts.extend(unmerged.unwrap_or_default().split_terminator('\0').map(str::to_owned));
        } else {
            repository.add_worktree(&self.folder, &head).await?;
            if self.task.commit.is_some() && self.stage().kind == StageKind::Work {
                conflicts = repository.merge(&self.folder, &base, "Bring the work up to date", false).await?;
                head = repository.head_of(&self.folder).await?;
            }
            failed_setup = self.set_up().await?;
        }
        Ok(Start { base, head, conflicts, failed_setup })
    }
}
