//! What an agent is told, and how its verdict is read.

use crate::board::StageKind;

use super::attempt::Attempt;
use super::report::AttemptEnd;

/// It looks at the worktree's files, so call it where it may block.
pub(super) fn write(attempt: &Attempt, base: Option<&str>, conflicts: &[String]) -> String {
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
    let parts = [
        Some(format!("# {}: {}", task.id, task.title)),
        Some(task.body.to_string()),
        Some(duty),
        (!guides.is_empty()).then(|| format!("First read the project's instructions, in {}.", guides.join(" and "))),
        stage.instructions.clone(),
        stage.check.as_ref().filter(|_| stage.kind != StageKind::Review).map(|line| format!("Afterwards, `{line}` must succeed.")),
        task.rejection.as_ref().map(|reason| format!("Earlier work on it was sent back: {reason}")),
        task.reason.as_ref().map(|reason| format!("What became of the run before this one: {reason}")),
        (!conflicts.is_empty()).then(|| format!("First resolve the merge conflicts in: {}", conflicts.join(", "))),
        Some("A call may be refused: read why, and do not try to get round it. If a call was granted, make exactly that call again.".into()),
    ];
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n") + "\n"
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
