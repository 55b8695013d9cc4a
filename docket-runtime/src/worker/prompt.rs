//! What an agent is told, and how its verdict is read.

use crate::board::{Outcome, StageKind, TaskAnswer};

use super::attempt::{Attempt, Start};
use super::report::AttemptEnd;
use super::text::{one_line, quoted};

/// Starts the line in which an implementer says why it changed nothing.
pub(super) const NO_CHANGE: &str = "NO CHANGE:";
const QUESTION: &str = "QUESTION FOR A PERSON:";

/// It looks at the worktree's files, so call it where it may block.
pub(super) fn write(attempt: &Attempt, start: Option<&Start>) -> String {
    let base = start.map(|start| start.base.as_str());
    let conflicts = start.map_or(&[][..], |start| &start.conflicts);
    let (task, stage) = (&attempt.task, attempt.stage());
    let duty = match stage.kind {
        StageKind::Shape => "Sharpen this request: find out what it involves, and say what a finished result must do. Change no file. Your final answer is added to the task.".into(),
        StageKind::Review => {
            let diff = match base {
                Some(base) if task.commit.as_deref().is_none_or(|commit| commit == base) => " Nothing was changed.".into(),
                Some(base) => format!(" `git diff {base}...HEAD` shows it."),
                None => String::new(),
            };
            format!(
                "Review the work that was done for this task.{diff} Change no file. The last line of your final answer must be \
                 either `VERDICT: accept` or `VERDICT: reject: ` and the reason, which the next attempt is given."
            )
        }
        _ => "Do this task in the current folder. What you leave there is committed for you; do not make or switch branches.".into(),
    };
    // A preset distrusts the repository's settings, and the agent then skips these files too.
    let guides = ["AGENTS.md", "CLAUDE.md", "GEMINI.md"].into_iter();
    let guides: Vec<_> = guides.filter(|name| attempt.folder.join(name).is_file()).collect();
    let delivery = task.runs.iter().rfind(|run| {
        run.outcome == Some(Outcome::Advanced) && attempt.workflow.stage(&run.stage).kind == StageKind::Work
    });
    let excuse = delivery.and_then(|run| run.note.as_ref()?.strip_prefix(NO_CHANGE));
    // A preset's commands run the workspace's code, so they get neither the lease nor the endpoint.
    let reaches_endpoint = attempt.worker.family.preset.is_none();
    let way_to_ask = match reaches_endpoint {
        true => format!("run `docket task block {} --reason 'YOUR QUESTION'` and stop", task.id),
        false => format!("end your answer with a line of `{QUESTION}` and your question"),
    };
    let parts = [
        Some(format!("# {}: {}", task.id, task.title)),
        Some(task.body.to_string()),
        task.parent.map(|parent| format!("The agent of {parent} added this task, as a part of its own.")),
        task.parent.filter(|_| reaches_endpoint).map(|parent| format!("`docket task show {parent}` shows that one.")),
        Some(duty),
        attempt.must_change_files().then(|| format!("If you find that nothing needs changing, end your answer with a line of `{NO_CHANGE}` and the reason. Otherwise an attempt that changes nothing fails.")),
        excuse.filter(|_| stage.kind == StageKind::Review).map(|why| format!("The implementer changed nothing in its last attempt. Judge its reason:\n{}", quoted(why.trim()))),
        (!guides.is_empty()).then(|| format!("First read the project's instructions, in {}.", guides.join(" and "))),
        stage.instructions.clone(),
        stage.check.as_ref().filter(|_| stage.kind != StageKind::Review).map(|line| format!("Afterwards, `{line}` must succeed.")),
        task.rejection.as_ref().map(|reason| format!("Earlier work on it was sent back: {reason}")),
        task.reason.as_ref().map(|reason| format!("What became of the run before this one: {reason}")),
        (!conflicts.is_empty()).then(|| format!("First resolve the merge conflicts in: {}", conflicts.join(", "))),
        start.and_then(|start| start.failed_setup.as_ref()).map(|failure| format!("Before you started, {failure}\nMend that only if it is a part of this task.")),
        Some(task.answers.iter().map(describe_answer).collect::<Vec<_>>().join("\n\n")),
        Some(format!("If you cannot go on without a person's decision, {way_to_ask}. The next attempt is given the answer.")),
        Some("A call may be refused: read why, and do not try to get round it. If a call was granted, make exactly that call again.".into()),
    ];
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n") + "\n"
}

fn describe_answer(TaskAnswer { by, question, note, .. }: &TaskAnswer) -> String {
    let asked =
        question.as_ref().map(|question| format!("The task was blocked with:\n{}\n", quoted(question)));
    format!("{}A person, {}, says:\n{}", asked.unwrap_or_default(), one_line(by), quoted(note))
}

/// The reason that an answer gives for changing nothing.
pub(super) fn excuse_in(answer: &str) -> Option<String> {
    let reason = answer.lines().rev().find_map(|line| after(bare(line), NO_CHANGE))?;
    (!reason.is_empty()).then(|| reason.to_owned())
}

/// What an answer asks a person: all that follows the marker.
pub(super) fn question_in(answer: &str) -> Option<String> {
    let lines: Vec<_> = answer.lines().collect();
    let (at, start) =
        lines.iter().enumerate().find_map(|(at, line)| Some((at, after(bare(line), QUESTION)?)))?;
    let question = [&[start], &lines[at + 1..]].concat().join("\n");
    Some(question.trim().to_owned()).filter(|question| !question.is_empty())
}

fn bare(line: &str) -> &str {
    line.trim_matches(|c: char| c.is_whitespace() || "*_`#.".contains(c))
}

fn after<'l>(line: &'l str, word: &str) -> Option<&'l str> {
    let rest = line.get(word.len()..).filter(|_| line[..word.len()].eq_ignore_ascii_case(word))?;
    Some(rest.trim_start_matches(|c: char| c.is_whitespace() || "*_:-—".contains(c)))
}

/// Whether the line is a verdict, but no plain accept.
pub(super) fn objects(line: &str) -> bool {
    after(bare(line), "verdict:").is_some_and(|verdict| !verdict.eq_ignore_ascii_case("accept"))
}

/// An accept counts only as the very last line, and only if no other line objects.
pub(super) fn verdict_in(answer: &str) -> AttemptEnd {
    let lines: Vec<_> = answer.lines().map(bare).filter(|line| !line.is_empty()).collect();
    let verdicts: Vec<_> =
        lines.iter().enumerate().filter_map(|(at, line)| Some((at, after(line, "verdict:")?))).collect();
    if let Some((at, reason)) = verdicts
        .iter()
        .rev()
        .find_map(|(at, verdict)| Some((at, after(verdict, "rejected").or(after(verdict, "reject"))?)))
    {
        let reason = [&[reason], &lines[at + 1..]].concat().join("\n");
        return AttemptEnd::Reject {
            reason: if reason.trim().is_empty() { answer.to_owned() } else { reason },
            no_fault: false,
        };
    }
    match verdicts.last() {
        Some((at, _)) if at + 1 == lines.len() && !answer.lines().any(objects) => {
            AttemptEnd::Advance { to: None, commit: None, note: Some(answer.to_owned()) }
        }
        _ => AttemptEnd::Fail("the reviewer stated no verdict; its last line must be `VERDICT: accept` or `VERDICT: reject: REASON`".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_last_line_accepts() {
        let cases = [
            ("Fine.\n\n**Verdict: Accept**\r\n", "accept"),
            ("VERDICT: reject: no tests\nand no docs", "no tests\nand no docs"),
            ("VERDICT: reject - racy\nVERDICT: accept", "racy\nVERDICT: accept"),
            ("It is slow.\nVERDICT: rejected", "It is slow.\nVERDICT: rejected"),
            ("VERDICT: accept\nbut on reflection, no", "none"),
            ("VERDICT: accept, if the tests pass", "none"),
            ("VERDICT: needs more work\nVERDICT: accept", "none"),
            ("> VERDICT: accept", "none"),
            ("Looks good to me. éééé", "none"),
            ("", "none"),
        ];
        for (answer, expected) in cases {
            let found = match verdict_in(answer) {
                AttemptEnd::Advance { .. } => "accept".into(),
                AttemptEnd::Reject { reason, .. } => reason,
                _ => "none".to_owned(),
            };
            assert_eq!(found, expected, "{answer:?}");
        }
    }
}
