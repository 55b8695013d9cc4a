//! The messages of a task's commits, whose trailers name who did the work and who accepted it.

use super::attempt::Attempt;
use super::deliver::has_left_work;
use super::text::{Pattern, compiled, one_line};
use crate::board::{Outcome, StageKind, TaskRun};

fn trailer(key: &str, run: &TaskRun) -> String {
    let kind = run.family.as_ref().map_or("a person".into(), |family| format!("family {family}"));
    one_line(&format!("{key}: {} ({kind})", run.worker))
}

impl Attempt {
    /// The task's title, as one line that cannot be read as a trailer.
    pub(super) fn subject(&self) -> String {
        static LIKE_A_TRAILER: Pattern = Pattern::new(|| compiled(r"^(?:[\w-]+-by|task) ?:|^[-#]"));
        let title = one_line(&self.task.title);
        if LIKE_A_TRAILER.is_match(&title) { format!("Do {}: {title}", self.task.id) } else { title }
    }

    pub(super) fn work_message(&self) -> String {
        format!("{}\n\nTask: {}\n{}", self.subject(), self.task.id, trailer("Implemented-by", &self.run))
    }

    pub(super) fn merge_message(&self) -> String {
        format!("Merge {}: {}\n\n{}", self.task.id, one_line(&self.task.title), self.trailers())
    }

    /// All whose work is in the commit, and all who accepted that very commit.
    pub(super) fn trailers(&self) -> String {
        let (mut authors, mut reviewers) = (Vec::new(), Vec::new());
        for run in &self.task.runs {
            let has_advanced = run.outcome == Some(Outcome::Advanced);
            match self.workflow.stage(&run.stage).kind {
                StageKind::Work if has_advanced || has_left_work(run) => {
                    reviewers.clear();
                    // A run that only checked kept work again wrote none of it.
                    if run.family.is_none() || run.may_have_used_a_model() {
                        authors.push(trailer("Implemented-by", run));
                    }
                }
                StageKind::Review if has_advanced => reviewers.push(trailer("Reviewed-by", run)),
                _ => {}
            }
        }
        let mut lines = vec![format!("Task: {}", self.task.id)];
        for line in authors.into_iter().chain(reviewers) {
            if !lines.contains(&line) {
                lines.push(line);
            }
        }
        lines.join("\n")
    }
}
