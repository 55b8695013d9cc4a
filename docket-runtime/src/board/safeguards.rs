//! Compares the workflow that an agent asks for with that of its own task. Pure.

use std::collections::BTreeSet;

use super::{Stage, StageKind, Workflow};

impl Stage {
    fn is_safeguard(&self) -> bool {
        self.kind == StageKind::Review || self.people || self.check.is_some()
    }

    fn does_the_job_of(&self, other: &Self) -> bool {
        (self.kind, &self.role) == (other.kind, &other.role)
            && self.people >= other.people
            && self.other_family >= other.other_family
            && (other.check.is_none() || self.check == other.check)
    }
}

impl Workflow {
    /// What this one lets a task do that `parent` does not.
    pub(super) fn weakness_beside(&self, parent: &Self) -> Option<String> {
        if self.setup.is_some() && self.setup != parent.setup {
            return Some("runs another setup".into());
        }
        let merges = |workflow: &'_ Self| -> Vec<_> {
            let stages = workflow.stages.iter().filter(|stage| stage.kind == StageKind::Integrate);
            stages
                .map(|stage| (workflow.branch.clone(), workflow.remote.clone(), stage.pull_request))
                .collect()
        };
        if merges(self).iter().any(|merge| !merges(parent).contains(merge)) {
            return Some("delivers its work to another place".into());
        }
        let safeguards = || parent.stages.iter().filter(|stage| stage.is_safeguard());
        for safeguard in safeguards() {
            let stands_in = |stage: &Stage| stage.does_the_job_of(safeguard);
            // Two reviews in a row are not matched by one.
            for before_merge in [true, false] {
                if self.fewest(&stands_in, before_merge) < parent.fewest(&stands_in, before_merge) {
                    let part = if safeguard.kind == StageKind::Review || safeguard.people {
                        "review"
                    } else {
                        "check"
                    };
                    return Some(format!(
                        "lacks the {part} of the stage {:?}, or has a weaker one",
                        safeguard.name
                    ));
                }
            }
        }
        None
    }

    /// The fewest stages of some kind that a task must pass on its way to an end, or up to and including its first merge.
    fn fewest(&self, counts: &dyn Fn(&Stage) -> bool, before_merge: bool) -> usize {
        let reach = |passed: usize, name| (passed + usize::from(counts(self.stage(name))), name);
        let (mut open, mut seen) =
            (BTreeSet::from([reach(0, self.stages[0].name.as_str())]), BTreeSet::new());
        while let Some((passed, name)) = open.pop_first() {
            let stage = self.stage(name);
            match stage.kind {
                _ if !seen.insert(name) => {}
                _ if stage.role.is_none() && !before_merge => return passed,
                StageKind::Integrate if before_merge => return passed,
                _ => open
                    .extend(stage.next.iter().chain(&stage.reject).map(|next| reach(passed, next.as_str()))),
            }
        }
        usize::MAX
    }
}
