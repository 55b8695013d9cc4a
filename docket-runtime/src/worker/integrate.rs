//! A stage of the kind `integrate`: merges a task's work into its branch. Only a reviewed commit is merged.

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
            repository.add_worktree(self.task.id, self.run.began_with, &base).await?;
            let conflicts = repository
                .merge(&self.folder, commit, &format!("Merge {}: {}", self.task.id, self.task.title), true)
                .await?;
            if !conflicts.is_empty() {
                return Ok(AttemptEnd::Reject {
                    reason: format!("it conflicts with newer work in: {}", conflicts.join(", ")),
                    no_fault: true,
                });
            }
            // The setup and the check run the task's code, which could move HEAD, so read it first.
            let merged = repository.head_of(&self.folder).await?;
            if self.stage().check.is_some() {
                self.set_up().await?;
            }
            if let Some(reason) = self.check().await? {
                return Ok(AttemptEnd::Reject {
                    reason: format!("once merged with newer work, {reason}"),
                    no_fault: true,
                });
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
