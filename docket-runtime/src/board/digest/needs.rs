//! Gathers the open signals and the tasks that wait for a person into one line for each fault.

use super::faults::{Lines, Topic};
use super::period::Period;
use super::text::one_line;
use crate::base::error::Result;
use crate::board::budgets::budget_subject;
use crate::board::change::{blocked_subject, parse_all};
use crate::board::interruptions::crash_subject;
use crate::board::remedies::{answer_command, more_budget_command};
use crate::board::{Blocker, Cause, Controls, Signal, SignalKind, Status, Task};
use crate::rules::render::shell_word;
use crate::store::Store;

pub(super) fn find(store: &Store, period: &Period, signals: &[Signal]) -> Result<Lines> {
    let mut lines = Lines::default();
    if let Some(person) = Controls::read(store, period.until)?.paused_by {
        lines
            .about(&[], &format!("{person} has paused the swarm"))
            .commands
            .push("docket fleet resume".into());
    }
    // These tell of one task's trouble, so they join that task's line if it has one.
    let is_symptom = |signal: &&Signal| matches!(signal.kind, SignalKind::Spinning | SignalKind::NoDelivery);
    for signal in signals.iter().filter(|signal| !is_symptom(signal) && signal.kind != SignalKind::Blocked) {
        add_signal(&mut lines, signal, &[Topic::Subject(signal.subject.clone())]);
    }
    for task in parse_all::<Task>(store.tasks_for_people(i64::MAX.cast_unsigned())?)? {
        let own = signals.iter().find(|signal| signal.subject == blocked_subject(task.id));
        add_task(&mut lines, period, &task, own);
    }
    for signal in signals.iter().filter(is_symptom) {
        let topics: Vec<_> = signal.task.map(Topic::Task).into_iter().collect();
        match topics.first().and_then(|topic| lines.get(topic)) {
            Some(line) => {
                line.summary = format!("{}; also {}: {}", line.summary, signal.id, one_line(&signal.summary));
                line.signals.push(signal.id.clone());
            }
            None => add_signal(&mut lines, signal, &topics),
        }
    }
    Ok(lines)
}

fn add_signal(lines: &mut Lines, signal: &Signal, topics: &[Topic]) {
    let line = lines.about(topics, &signal.summary);
    line.tasks.extend(signal.task);
    line.signals.push(signal.id.clone());
    line.commands.extend(signal.commands().into_iter().take(1));
}

/// `signal` is the one that says that this task is blocked.
fn add_task(lines: &mut Lines, period: &Period, task: &Task, signal: Option<&Signal>) {
    let (id, why) = (task.id, task.reason.as_ref().map_or("no reason was given", |why| why.as_str()));
    let crashed = task.runs.last().filter(|run| matches!(period.cause_of(task, run), Some(Cause::Crashed)));
    let crash =
        crashed.and_then(|run| run.family.as_deref()).map(|family| Topic::Subject(crash_subject(family)));
    let (topics, summary, command) = match (task.status, &task.blocker, &task.parked_on) {
        (Status::Blocked, Some(Blocker::Budget), _) => (
            vec![Topic::Subject(budget_subject(task.root())), Topic::Task(id)],
            why.to_owned(),
            more_budget_command(task.root()),
        ),
        (Status::Blocked, Some(Blocker::Signal(subject)), _) => (
            vec![Topic::Subject(subject.clone())],
            format!("blocked: {why}"),
            format!("docket task unblock {id}"),
        ),
        (Status::Blocked, ..) => (
            crash.into_iter().chain([Topic::Task(id), Topic::Reason(why.to_owned())]).collect(),
            format!("blocked: {why}"),
            answer_command(id),
        ),
        (_, _, Some((token, _))) => (vec![], why.to_owned(), format!("docket approve {token}")),
        _ => {
            let role = task.role.as_deref().unwrap_or_default();
            (
                vec![Topic::Reason(format!("for {role} at {}", task.stage))],
                format!("ready for a person at the stage {}", task.stage),
                format!("docket task claim {id} --person --role {}", shell_word(role)),
            )
        }
    };
    let line = lines.about(&topics, &summary);
    // One answer frees all the tasks that share a blocker, unless its signal was dismissed.
    let is_answered = match task.blocker {
        Some(Blocker::Budget) => !line.commands.is_empty(),
        Some(Blocker::Signal(_)) => !line.signals.is_empty(),
        _ => false,
    };
    line.commands.extend((!is_answered).then_some(command));
    line.tasks.push(id);
    line.signals.extend(signal.map(|signal| signal.id.clone()));
}
