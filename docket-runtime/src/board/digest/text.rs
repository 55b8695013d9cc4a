//! The digest in words, alike on every channel. Control characters are escaped, and no text can start a line of its own.

use std::fmt;

use super::{Contributor, Delivery, Digest, Fault};
use crate::base::plural::count;
use crate::board::repository_name;
use crate::rules::render::visible;

/// In bytes. An error's end often says the most, so that is kept too.
const KEPT_START: usize = 280;
const KEPT_END: usize = 140;
const MOST_TASKS_NAMED: usize = 6;
const MOST_COMMANDS: usize = 3;

pub(super) fn one_line(text: &str) -> String {
    let line = visible(&text.split_whitespace().collect::<Vec<_>>().join(" ")).into_owned();
    if line.len() <= KEPT_START + KEPT_END + " … ".len() {
        return line;
    }
    let (start, end) = (line.floor_char_boundary(KEPT_START), line.ceil_char_boundary(line.len() - KEPT_END));
    format!("{} … {}", &line[..start], &line[end..])
}

/// Such as `a, b and 3 more`.
fn first_few(all: &[impl ToString], most: usize) -> String {
    let named = all.iter().take(most).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if all.len() > most { format!("{named} and {} more", all.len() - most) } else { named }
}

impl fmt::Display for Contributor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.family.as_ref().filter(|family| **family != self.name) {
            Some(family) => write!(f, "{} ({})", visible(&self.name), visible(family)),
            None => f.write_str(&visible(&self.name)),
        }
    }
}

impl fmt::Display for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(repository) = &self.repository {
            write!(f, "{}: ", one_line(repository_name(repository)))?;
        }
        write!(f, "{} {}", self.task, one_line(&self.title))?;
        self.implementer.iter().try_for_each(|who| write!(f, "; by {who}"))?;
        match self.reviewers.as_slice() {
            [] => f.write_str("; not reviewed")?,
            reviewers => write!(f, "; reviewed by {}", first_few(reviewers, MOST_TASKS_NAMED))?,
        }
        self.branch.iter().try_for_each(|branch| write!(f, "; for {}", one_line(branch)))?;
        self.pull_request.iter().try_for_each(|address| write!(f, "; {}", one_line(address)))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_named = matches!(self.tasks[..], [only] if self.summary.starts_with(&format!("{only} ")));
        if !self.tasks.is_empty() && !is_named {
            write!(f, "{}: ", first_few(&self.tasks, MOST_TASKS_NAMED))?;
        }
        f.write_str(&self.summary)?;
        if self.attempts > 1 {
            write!(f, " ({} attempts)", self.attempts)?;
        }
        let unsaid = self.commands.iter().filter(|command| !self.summary.contains(&format!("`{command}`")));
        let commands: Vec<_> = unsaid.map(|command| format!("`{}`", visible(command))).collect();
        if commands.is_empty() { Ok(()) } else { write!(f, " → {}", first_few(&commands, MOST_COMMANDS)) }
    }
}

impl Digest {
    /// The period and its counts on one line, with nothing that a model wrote.
    pub fn headline(&self) -> String {
        let [since, until] = [self.since, self.until].map(|time| time.strftime("%Y-%m-%d %H:%M"));
        let opened = Some(self.pull_requests.len()).filter(|opened| *opened > 0);
        let parts = [
            Some(format!("{} merged", self.merged.len())),
            opened.map(|opened| count(opened as u64, "pull request", "pull requests")),
            (!self.done.is_empty()).then(|| format!("{} done", self.done.len())),
            Some(count(self.failed.len() as u64, "fault", "faults")),
            Some(format!("{} for a person", self.needs_a_person.len())),
        ];
        format!(
            "Digest from {since} to {until} UTC: {}",
            parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
        )
    }

    /// The title and the lines of each part that has any.
    pub fn sections(&self) -> Vec<(&'static str, Vec<String>)> {
        fn lines(all: &[impl ToString]) -> Vec<String> {
            all.iter().map(ToString::to_string).collect()
        }
        let by_family =
            self.spent_by_family.iter().map(|(family, spent)| format!("{}: {spent}", visible(family)));
        let mut sections = vec![
            ("Merged", lines(&self.merged)),
            ("Pull requests", lines(&self.pull_requests)),
            ("Done", lines(&self.done)),
            ("Cost", [format!("In all: {}", self.spent)].into_iter().chain(by_family).collect()),
            ("Failed", lines(&self.failed)),
            ("Needs a person", lines(&self.needs_a_person)),
        ];
        sections.retain(|(_, lines)| !lines.is_empty());
        sections
    }
}
