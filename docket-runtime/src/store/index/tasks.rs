//! A line for each task, and how many there are of each sort.

use super::{IndexFile, bound, number};
use crate::base::error::Result;

pub(crate) struct IndexedTask<'a> {
    pub(crate) id: u64,
    pub(crate) status: &'a str,
    pub(crate) stage: &'a str,
    pub(crate) position: u32,
    pub(crate) repository: &'a str,
    pub(crate) needs_person: bool,
    pub(crate) since: i64,
    pub(crate) body: &'a str,
    /// What a search looks in.
    pub(crate) words: &'a str,
}

#[derive(Default)]
pub(crate) struct TaskFilter<'a> {
    /// A status, or `open` for all but done and cancelled.
    pub(crate) status: Option<&'a str>,
    pub(crate) stage: Option<&'a str>,
    pub(crate) repository: Option<&'a str>,
    pub(crate) needs_person: bool,
}

pub(crate) struct TaskCountRow {
    pub(crate) stage: String,
    pub(crate) status: String,
    pub(crate) tasks: u64,
}

impl TaskFilter<'_> {
    /// A condition on `?1` to `?3` that names only what is asked for, so that an index can serve it.
    fn condition(&self) -> String {
        let status = match self.status {
            None => "?1 IS NULL",
            Some("open") => "?1 = 'open' AND status NOT IN ('done', 'cancelled')",
            Some(_) => "status = ?1",
        };
        let stage = if self.stage.is_some() { "stage = ?2" } else { "?2 IS NULL" };
        let repository = if self.repository.is_some() { "repository = ?3" } else { "?3 IS NULL" };
        let person = if self.needs_person { "AND needs_person" } else { "" };
        format!("{status} AND {stage} AND {repository} {person}")
    }
}

impl IndexFile {
    pub(crate) fn put_task(&self, task: &IndexedTask) -> Result<()> {
        let IndexedTask { id, status, stage, position, repository, needs_person, since, body, words } = *task;
        self.execute("DELETE FROM tasks WHERE id = ?1", [bound(id)])?;
        let values = (bound(id), status, stage, position, repository, needs_person, since, body, words);
        self.execute("INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)", values).map(drop)
    }

    /// The id, the body and the words of the tasks before this one, newest first.
    pub(crate) fn tasks_before(
        &self,
        id: u64,
        filter: &TaskFilter,
        count: usize,
    ) -> Result<Vec<(u64, String, String)>> {
        let sql = format!(
            "SELECT id, body, words FROM tasks WHERE {} AND id < ?4 ORDER BY id DESC LIMIT ?5",
            filter.condition()
        );
        let values = (filter.status, filter.stage, filter.repository, bound(id), bound(count as u64));
        self.all(&sql, values, |row| Ok((number(row, 0)?, row.get(1)?, row.get(2)?)))
    }

    /// The bodies of the tasks that were done from this time on, newest first.
    pub(crate) fn tasks_done_from(&self, at: i64, count: usize) -> Result<Vec<String>> {
        let sql = "SELECT body FROM tasks INDEXED BY done_tasks WHERE status = 'done' AND since >= ?1 ORDER BY since DESC LIMIT ?2";
        self.all(sql, (at, bound(count as u64)), |row| row.get(0))
    }

    /// In the order of the workflows' stages.
    pub(crate) fn count_tasks(&self, filter: &TaskFilter) -> Result<Vec<TaskCountRow>> {
        let sql = format!(
            "SELECT stage, status, sum(tasks) FROM task_counts WHERE {} AND tasks > 0 GROUP BY stage, status
             ORDER BY min(min(position)) OVER (PARTITION BY stage), stage, status",
            filter.condition()
        );
        self.all(&sql, (filter.status, filter.stage, filter.repository), |row| {
            Ok(TaskCountRow { stage: row.get(0)?, status: row.get(1)?, tasks: number(row, 2)? })
        })
    }

    pub(crate) fn repositories(&self) -> Result<Vec<String>> {
        let sql =
            "SELECT DISTINCT repository FROM task_counts WHERE tasks > 0 AND repository != '' ORDER BY 1";
        self.all(sql, [], |row| row.get(0))
    }
}
