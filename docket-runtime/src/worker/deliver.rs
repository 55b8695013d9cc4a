//! The end of a stage of work: commit what the agent left, see that it is something, check it and publish it.

use super::attempt::{Attempt, Start};
use super::blame::Failure;
use super::git::Repository;
use super::prompt::NO_CHANGE;
use super::report::{AttemptEnd, outage};
use crate::board::{Cause, Execution, Outcome, StageKind, TaskRun};

/// What an agent that has finished says of its work.
pub(super) struct Statement {
    pub(super) to: Option<String>,
    pub(super) note: Option<String>,
    /// Why there was nothing to change, should it have changed nothing.
    pub(super) excuse: Option<String>,
}

/// Whether a run at a stage of work published a commit, and then found the branch broken.
pub(super) fn has_left_work(run: &TaskRun) -> bool {
    run.outcome == Some(Outcome::Interrupted) && run.execution == Execution::Publishing
}

impl Attempt {
    /// Whether this stage's work is commits. A researcher's, or that of a tester who follows the implementer, need not be.
    pub(super) fn must_change_files(&self) -> bool {
        let (stage, stages) = (self.stage(), &self.workflow.stages);
        let is_merged = stages.iter().any(|other| other.kind == StageKind::Integrate)
            && stages.iter().any(|other| other.reject.as_ref() == Some(&stage.name));
        self.worker.repository.is_some()
            && stage.kind == StageKind::Work
            && (self.run.role == "implementer" || is_merged)
    }

    /// The run that finished this stage's work while the branch was broken, if nothing has come of that work since.
    fn run_that_left_work(&self) -> Option<&TaskRun> {
        let was_stopped = |run: &&TaskRun| {
            !run.failed && matches!(run.outcome, Some(Outcome::Interrupted | Outcome::Released))
        };
        self.task.runs.iter().rev().skip(1).take_while(was_stopped).find(|run| has_left_work(run))
    }

    /// Delivers kept work with no agent, if it now passes. `None` means that an agent is needed.
    pub(super) async fn deliver_kept_work(
        &self,
        repository: &Repository,
        start: &Start,
    ) -> Result<Option<AttemptEnd>, AttemptEnd> {
        let (Some(left), Some(kept)) = (self.run_that_left_work(), &self.task.commit) else {
            return Ok(None);
        };
        let was_answered =
            self.task.answers.iter().any(|answer| answer.question.as_deref() == left.note.as_deref());
        // Only an agent can settle a conflict, choose among next stages, or act on what a person said.
        if !start.conflicts.is_empty() || self.stage().next.len() > 1 || was_answered {
            return Ok(None);
        }
        self.enter(Execution::Checking, None).await?;
        let failure = match start.failed_setup.clone() {
            None => self.check().await?,
            failure => failure,
        };
        let Some(failure) = failure else {
            self.publish(repository, &start.head).await?;
            let note = format!("the work of run {} passes, now that the branch is mended", left.number);
            return Ok(Some(AttemptEnd::Advance {
                to: None,
                commit: Some(start.head.clone()),
                note: Some(note),
            }));
        };
        // If the branch has not moved, a person has asked for another try.
        if repository.contains(kept, &start.base).await {
            return Ok(None);
        }
        self.wait_for_branch(repository, start, &start.head, &failure).await
    }

    /// `before` is the worktree's [fingerprint](Self::fingerprint) from before the agent ran.
    pub(super) async fn deliver(
        &self,
        repository: &Repository,
        start: &Start,
        before: Option<&str>,
        Statement { to, mut note, excuse }: Statement,
    ) -> Result<AttemptEnd, AttemptEnd> {
        let is_fresh =
            !self.is_resumed() && start.conflicts.is_empty() && self.run_that_left_work().is_none();
        let is_untouched = is_fresh && before.is_some() && self.fingerprint().await?.as_deref() == before;
        let commit = self.commit_work(start).await?;
        let repeats_earlier = match self.task.commit.as_ref().filter(|_| self.is_resumed()) {
            Some(earlier) => repository.changed_files(earlier, &commit).await?.is_empty(),
            None => false,
        };
        let is_unchanged = is_untouched
            || (repeats_earlier && self.run_that_left_work().is_none())
            || repository.changed_files(&start.base, &commit).await?.is_empty();
        let is_lacking = is_unchanged && self.must_change_files();
        let excuse = match excuse {
            None if is_lacking => self.added_children().await,
            given => given,
        };
        let failure = match start.failed_setup {
            Some(_) => self.set_up_and_check().await?,
            None => self.check().await?,
        };
        if let Some(failure) = failure {
            // An agent that did nothing is not excused by a broken branch.
            let waits = match is_lacking && excuse.is_none() {
                true => None,
                false => self.wait_for_branch(repository, start, &commit, &failure).await?,
            };
            return Ok(waits.unwrap_or_else(|| AttemptEnd::Fail(failure.to_string())));
        }
        if is_lacking {
            let Some(excuse) = excuse else {
                return Ok(AttemptEnd::Fail(format!(
                    "it changed nothing, and did not say why; if nothing needs changing, end with a line `{NO_CHANGE} REASON`"
                )));
            };
            note = Some(format!("{NO_CHANGE} {excuse}"));
        }
        self.publish(repository, &commit).await?;
        Ok(AttemptEnd::Advance { to, commit: Some(commit), note })
    }

    /// Splitting a task up is work too.
    async fn added_children(&self) -> Option<String> {
        let now = self.worker.backend.task(self.task.id).await.ok()??.task.children;
        let added: Vec<_> = now.iter().skip(self.task.children.len()).map(ToString::to_string).collect();
        (!added.is_empty()).then(|| format!("it added {} instead", added.join(", ")))
    }

    async fn wait_for_branch(
        &self,
        repository: &Repository,
        start: &Start,
        commit: &str,
        failure: &Failure,
    ) -> Result<Option<AttemptEnd>, AttemptEnd> {
        let end = self.blame_branch(repository, (&start.base, Some(commit)), failure).await?;
        if let Some(AttemptEnd::Interrupt { cause: Cause::BrokenBranch { work: Some(work), .. }, .. }) = &end
        {
            self.publish(repository, work).await?;
        }
        Ok(end)
    }

    async fn publish(&self, repository: &Repository, commit: &str) -> Result<(), AttemptEnd> {
        self.enter(Execution::Publishing, Some(format!("commit {commit}"))).await?;
        repository.publish(&self.workflow, self.task.id, self.run.number, commit).await.map_err(outage)
    }

    /// A hash of all that would be committed, so that what a setup leaves is not taken for the agent's work.
    pub(super) async fn fingerprint(&self) -> Result<Option<String>, AttemptEnd> {
        const SCRIPT: &str = r#"{
                git rev-parse 'HEAD^{tree}'
                git --no-optional-locks diff --binary --no-ext-diff --no-textconv HEAD
                git ls-files --others --exclude-standard
                git ls-files --others --exclude-standard -z | xargs -0 cksum --
            } 2>/dev/null | git hash-object --stdin"#;
        if self.worker.repository.is_none() {
            return Ok(None);
        }
        Ok(self.shell(SCRIPT, false, &[]).await?.ok())
    }

    /// Commits what the agent left. This runs in the sandbox, since the agent could have left anything in its worktree for git to run.
    /// If the agent has committed all by itself, an empty commit carries the trailers.
    async fn commit_work(&self, start: &Start) -> Result<String, AttemptEnd> {
        const SCRIPT: &str = r#"set -e
            git() { command git -c core.hooksPath=/dev/null -c commit.gpgSign=false -c gc.auto=0 -c maintenance.auto=false "$@"; }
            if [ $# -gt 3 ] && grep -s -l '^<<<<<<< ' -- "${@:4}"; then echo 'these still hold conflict markers'; exit 1; fi
            git diff --name-only --diff-filter=U -z | while read -r -d '' path; do
                if [ -e "$path" ] && [ ! "$path" -nt "$(git rev-parse --git-path MERGE_HEAD)" ]; then
                    echo "$path is still in conflict; change it, delete it, or keep it with git add"; exit 1
                fi
            done
            git add --all
            git ls-files --stage -z | grep -z '^160000 ' | while IFS=$'\t' read -r -d '' _ path; do
                if [ -e "$path/.git" ] && ! git config -f .gitmodules --get-regexp '\.path$' | cut -d' ' -f2- | grep -qxF -- "$path"; then
                    echo "$path is a repository of its own, so its files would be lost; leave no .git in it"; exit 1
                fi
            done
            if ! git diff --cached --quiet "$3" || ! git diff --cached --quiet HEAD || git rev-parse -q --verify MERGE_HEAD; then
                git -c user.name="$1" -c user.email=docket@localhost commit --quiet --allow-empty --message "$2"
            fi
            git rev-parse HEAD"#;
        let fixed = [self.run.worker.clone(), self.work_message(), start.head.clone()];
        let arguments = [&fixed[..], &start.conflicts].concat();
        let output = self
            .shell(SCRIPT, false, &arguments)
            .await?
            .map_err(|output| AttemptEnd::Fail(format!("its work cannot be committed: {output}")))?;
        let is_hash = |line: &&str| line.len() >= 40 && line.bytes().all(|byte| byte.is_ascii_hexdigit());
        output
            .lines()
            .last()
            .filter(is_hash)
            .map(str::to_owned)
            .ok_or_else(|| AttemptEnd::Fail("git named no commit".into()))
    }
}
