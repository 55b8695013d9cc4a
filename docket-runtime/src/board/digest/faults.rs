//! Gathers failed attempts into one line for each fault.

use std::collections::HashMap;

use super::Fault;
use super::period::Period;
use super::text::one_line;
use crate::base::error::Result;
use crate::board::budgets::daily_subject;
use crate::board::interruptions::{crash_subject, obstruction_subject};
use crate::board::{BrokenBranch, Cause, Controls, Outcome, Status, Task, TaskId, TaskRun, repository_name};
use crate::store::Store;

/// What a line is about. One line may be about several of these.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Topic {
    /// The fault that a signal with this subject tells of.
    Subject(String),
    /// All that went wrong in one task.
    Task(TaskId),
    /// The same words, from several tasks.
    Reason(String),
    /// A family's wait for credit.
    Rest(String),
}

#[derive(Default)]
pub(super) struct Lines {
    faults: Vec<Fault>,
    places: HashMap<Topic, usize>,
}

impl Lines {
    pub(super) fn get(&mut self, topic: &Topic) -> Option<&mut Fault> {
        self.faults.get_mut(*self.places.get(topic)?)
    }

    /// The line about the first of these topics that has one, or else a new line. From now on it is about them all.
    pub(super) fn about(&mut self, topics: &[Topic], summary: &str) -> &mut Fault {
        let at = topics.iter().find_map(|topic| self.places.get(topic).copied()).unwrap_or_else(|| {
            self.faults.push(Fault { summary: one_line(summary), ..Fault::default() });
            self.faults.len() - 1
        });
        for topic in topics {
            self.places.entry(topic.clone()).or_insert(at);
        }
        &mut self.faults[at]
    }

    pub(super) fn into_faults(mut self) -> Vec<Fault> {
        for fault in &mut self.faults {
            fault.tasks.sort();
            fault.tasks.dedup();
        }
        self.faults
    }
}

impl Fault {
    fn count_attempt(&mut self, task: TaskId) {
        self.attempts += 1;
        self.tasks.push(task);
    }
}

/// A fault that has a line among the `needs` is counted there.
pub(super) fn find(store: &Store, period: &Period, needs: &mut Lines) -> Result<Lines> {
    let mut failed = Lines::default();
    add_families(store, period, &mut failed)?;
    for task in &period.tasks {
        for run in task.runs.iter().rev().filter(|run| period.saw_the_end_of(run)) {
            let Some((topics, summary)) = fault_of(period, task, run) else { continue };
            match topics.iter().find(|topic| needs.get(topic).is_some()) {
                Some(topic) => needs.get(topic).into_iter().for_each(|line| line.count_attempt(task.id)),
                None => failed.about(&topics, &summary).count_attempt(task.id),
            }
        }
    }
    Ok(failed)
}

fn add_families(store: &Store, period: &Period, failed: &mut Lines) -> Result<()> {
    for (family, rest) in Controls::read(store, period.until)?.resting {
        let summary =
            format!("{family} is out of credit, and rests until {:.0}: {}", rest.until, rest.reason);
        failed.about(&[Topic::Rest(family)], &summary);
    }
    for entry in &period.about_families {
        let [family, role, reason] = ["family", "role", "reason"].map(|field| entry.text(field));
        if entry.action == "family.resting" {
            let summary = format!("{family} ran out of credit, and has rested: {reason}");
            failed.about(&[Topic::Rest(family.to_owned())], &summary);
        } else {
            let topic = Topic::Reason(format!("{family} as {role}"));
            failed.about(&[topic], &format!("{family} as {role}: {reason}"));
        }
    }
    Ok(())
}

/// The topics and the words of what ended a run, unless it ended well or by a person's wish.
fn fault_of(period: &Period, task: &Task, run: &TaskRun) -> Option<(Vec<Topic>, String)> {
    let who = run.family.as_deref().unwrap_or(&run.worker);
    let why = run.note.as_ref().map_or("it gave no reason", |note| note.as_str());
    let of_task = |what: String| {
        let ending = if task.status == Status::Done { "; a later attempt succeeded" } else { "" };
        let summary = format!("{what}: {}{ending}", one_line(why));
        (vec![Topic::Task(task.id), Topic::Reason(summary.clone())], summary)
    };
    Some(match (period.cause_of(task, run), run.outcome?) {
        (Some(Cause::Crashed), _) => {
            (vec![Topic::Subject(crash_subject(who))], format!("the agent of {who} crashed: {why}"))
        }
        (Some(Cause::OutOfCredit { .. }), _) => {
            (vec![Topic::Rest(who.to_owned())], format!("{who} ran out of credit: {why}"))
        }
        (Some(Cause::BrokenBranch { branch, commit, .. }), _) => {
            let repository = task.repository.clone().or(run.repository.clone());
            let place = repository.as_deref().map(|own| format!(" of {}", repository_name(own)));
            let summary =
                format!("the branch {branch}{} failed its check by itself", place.unwrap_or_default());
            let broken =
                BrokenBranch { repository, branch: branch.clone(), remote: None, commit: commit.clone() };
            (vec![Topic::Subject(broken.subject())], summary)
        }
        (Some(Cause::Outage | Cause::Misconfigured), _) => (
            vec![Topic::Subject(obstruction_subject(who, &run.role))],
            format!("{who} could not go on as {}: {why}", run.role),
        ),
        (Some(Cause::WrongRepository), _) => return None,
        // Only a daily budget interrupts a run without its worker's word.
        (None, Outcome::Interrupted) => {
            let topics = [Some(who), None].map(daily_subject).map(Topic::Subject);
            (topics.into(), why.to_owned())
        }
        (None, Outcome::Rejected) => of_task(format!("sent back by {who}")),
        (None, _) if run.failed => of_task(format!("{who} failed as {}", run.role)),
        (None, _) => return None,
    })
}
