//! A stage of the kind `integrate`: merges a task's work into its branch, or opens a pull request for it.
//! Only a reviewed commit is merged.

use super::attempt::Attempt;
use super::git::{Landing, Repository};
use super::report::{AttemptEnd, outage};
use crate::board::{Execution, StageKind};

impl Attempt {
    pub(super) async fn integrate(&self, repository: &Repository) -> Result<AttemptEnd, AttemptEnd> {
        let is_reviewed = self.workflow.stages.iter().all(|stage| stage.kind != StageKind::Review)
            || self.task.reviewed == self.task.commit;
        let Some(commit) = self.task.commit.as_ref().filter(|_| is_reviewed) else {
            return Ok(AttemptEnd::Block(
                "its latest work was not reviewed; a workflow needs a review after its last stage of work"
                    .into(),
            ));
        };
        let (target, base) = self.base(repository).await?;
        // A worker may have merged the commit, and crashed before it told the board.
        if !repository.contains(&base, commit).await {
            repository.add_worktree(&self.folder, &base).await?;
            let conflicts = repository.merge(&self.folder, commit, &self.merge_message(), true).await?;
            if !conflicts.is_empty() {
                return Ok(AttemptEnd::Reject {
                    reason: format!("it conflicts with newer work in: {}", conflicts.join(", ")),
                    no_fault: true,
                });
            }
            // The setup and the check run the task's code, which could move HEAD, so read it first.
            let merged = repository.head_of(&self.folder).await?;
            if self.stage().check.is_some() {
                self.enter(Execution::Checking, None).await?;
                if let Some(failure) = self.set_up_and_check().await? {
                    let waits = self.blame_branch(repository, (&base, Some(commit)), &failure).await?;
                    let reason = format!("once merged with newer work, {failure}");
                    return Ok(waits.unwrap_or(AttemptEnd::Reject { reason, no_fault: true }));
                }
            }
            if self.stage().pull_request {
                self.enter(Execution::Publishing, Some(format!("a pull request for {commit}"))).await?;
                let note = Some(self.open_pull_request(repository, &target, commit).await?);
                return Ok(AttemptEnd::Advance { to: None, commit: Some(commit.clone()), note });
            }
            self.enter(Execution::Publishing, Some(format!("merge {merged}"))).await?;
            match repository.land(&target, &base, &merged).await.map_err(outage)? {
                Landing::Done => {}
                Landing::Overtaken => return Ok(AttemptEnd::GiveBack),
                Landing::Refused(why) => {
                    return Ok(AttemptEnd::Block(format!("the branch cannot take the merge: {why}")));
                }
            }
        }
        Ok(AttemptEnd::Advance { to: None, commit: Some(commit.clone()), note: None })
    }
}
