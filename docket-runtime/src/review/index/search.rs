//! Finds entries of the log.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::words::Words;
use super::{Current, Field, PAGE, ingest};
use crate::audit::{CALL_ALLOWED, Entry, MALFORMED};
use crate::base::error::Result;
use crate::store::index::Term;

const MOST_ENTRIES: usize = 500;

/// Which entries to give. All that is given must match.
#[derive(Clone, Default, Deserialize, JsonSchema)]
pub(crate) struct LogQuery {
    /// Words to look for, in what an entry shows or in its detail. Put a phrase in double quotes.
    q: Option<String>,
    /// At or after this time.
    #[schemars(with = "Option<String>")]
    since: Option<Timestamp>,
    /// At or before this time.
    #[schemars(with = "Option<String>")]
    until: Option<Timestamp>,
    /// By this agent or person.
    agent: Option<String>,
    /// In a run of this name.
    run: Option<String>,
    /// In the run with this id.
    run_id: Option<String>,
    /// About this tool.
    tool: Option<String>,
    /// That the rule with this id matched, in force or in shadow.
    rule: Option<String>,
    /// With this verdict.
    verdict: Option<String>,
    /// With this action, such as `approval.granted`. `refusal` gives the refused calls without those that were only parked.
    action: Option<String>,
    /// About this task.
    task: Option<String>,
    /// About the request with this token.
    request: Option<String>,
    /// Only entries before the one with this number.
    pub(crate) before: Option<u64>,
    /// How many entries to give: 100 by default, and at most 500.
    limit: Option<usize>,
    /// Stop after looking at so many entries, and say in `next` where to go on. Without it, the search goes on until it has `limit`.
    pub(crate) scan: Option<u64>,
}

/// Entries of the log, newest first.
#[derive(Default, Serialize, JsonSchema)]
pub(crate) struct FoundEntries {
    pub(crate) entries: Vec<FoundEntry>,
    /// The `before` that gives the next ones. Absent if there are no more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) next: Option<u64>,
    /// The number of the log's last entry.
    pub(crate) head: u64,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct FoundEntry {
    /// One that is not well-formed has the action `malformed`.
    pub(crate) entry: Entry,
    /// What the entry is about, in words.
    subject: String,
    /// Its other details, in words.
    remarks: String,
    /// The id of its run.
    #[serde(skip_serializing_if = "Option::is_none")]
    run_id: Option<u64>,
}

impl LogQuery {
    pub(crate) fn limit(&self) -> usize {
        self.limit.unwrap_or(100).min(MOST_ENTRIES)
    }

    fn terms(&self) -> Vec<Term> {
        let task = self.task.as_ref().map(|task| {
            task.parse().map_or_else(|_| task.clone(), |id: crate::board::TaskId| id.to_string())
        });
        let given = [
            (Field::Request, &self.request),
            (Field::Run, &self.run_id),
            (Field::RunName, &self.run),
            (Field::Task, &task),
            (Field::Rule, &self.rule),
            (Field::Agent, &self.agent),
            (Field::Tool, &self.tool),
            (Field::Verdict, &self.verdict),
            (Field::Action, &self.action),
        ];
        let term = |(field, value): (Field, &Option<String>)| {
            Some(field.term(value.as_deref().filter(|value| !value.trim().is_empty())?))
        };
        given.into_iter().filter_map(term).collect()
    }

    fn is_in_time(&self, entry: &Entry) -> bool {
        entry.action == MALFORMED
            || (self.since.is_none_or(|since| entry.ts >= since)
                && self.until.is_none_or(|until| entry.ts <= until))
    }
}

impl Current<'_> {
    /// Gives up to `count` entries, and looks at no more than `scan`.
    pub(crate) fn search(&mut self, query: &LogQuery, count: usize, mut scan: u64) -> Result<FoundEntries> {
        let (terms, words) = (query.terms(), Words::of(query.q.as_deref()));
        let until =
            query.until.map(|until| self.file.last_until(until.as_millisecond())).transpose()?.flatten();
        let since = query.since.map(|since| self.file.first_from(since.as_millisecond())).transpose()?;
        let first = since.map_or(1, |first| first.unwrap_or(u64::MAX));
        let mut last = self
            .head
            .min(query.before.map_or(u64::MAX, |before| before.saturating_sub(1)))
            .min(until.unwrap_or(u64::MAX));
        let mut entries = Vec::new();
        while last >= first && entries.len() < count && scan > 0 {
            let start = match terms.is_empty() {
                true => last
                    .saturating_sub(
                        if words.is_empty() { (count - entries.len()) as u64 } else { PAGE }.min(scan) - 1,
                    )
                    .max(first),
                false => match self.latest_with_all(&terms, last)? {
                    (latest, true) if latest >= first => latest,
                    (latest, _) => {
                        (last, scan) = (latest, scan - 1);
                        continue;
                    }
                },
            };
            let end = if terms.is_empty() { last } else { start };
            (last, scan) = (start - 1, scan.saturating_sub(end - start + 1));
            for (seq, bytes) in self.entries.between(start, end)?.iter().rev() {
                if entries.len() == count {
                    last = *seq;
                    break;
                }
                entries.extend(self.if_wanted(Entry::shown(*seq, bytes), query, &words)?);
            }
        }
        Ok(FoundEntries { entries, next: (last >= first).then_some(last + 1), head: self.head })
    }

    /// One step towards the latest entry that has every term: none after the one that it gives does, and it says if that one does.
    fn latest_with_all(&self, terms: &[Term], mut at_most: u64) -> Result<(u64, bool)> {
        let mut has_all = true;
        for (place, term) in terms.iter().enumerate() {
            let Some(latest) = self.file.latest_with(*term, at_most)? else { return Ok((0, false)) };
            has_all &= place == 0 || latest == at_most;
            at_most = latest;
        }
        Ok((at_most, has_all))
    }

    fn if_wanted(&self, mut entry: Entry, query: &LogQuery, words: &Words) -> Result<Option<FoundEntry>> {
        if !query.is_in_time(&entry) {
            return Ok(None);
        }
        if entry.action == CALL_ALLOWED {
            let outcome =
                self.file.linked(Field::Call.term(entry.text("call")))?.and_then(|(_, outcome)| outcome);
            entry.outcome = Some(outcome.unwrap_or_else(|| "unknown".into()));
        }
        let (subject, remarks) = (entry.subject(), entry.remarks());
        let Entry { seq, ts, actor, action, detail, .. } = &entry;
        if !words.is_empty()
            && !words.are_in(
                &format!("{seq} {ts:.3} {actor} {action} {subject} {remarks} {detail}").to_lowercase(),
            )
        {
            return Ok(None);
        }
        Ok(Some(FoundEntry { run_id: ingest::run_of(&self.file, &entry)?, entry, subject, remarks }))
    }
}
