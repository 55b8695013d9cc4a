//! The rows of the board. Each has a key and a seal, by which the log vouches for it.

use std::ops::ControlFlow;

use sha2::{Digest, Sha256};

use super::Store;
use super::sql::{Row, cells};
use crate::base::error::Result;

pub(super) const TASK: &str = "SELECT body, trail FROM tasks WHERE id = ?1";
pub(super) const BOARD_ROW: &str = "SELECT body FROM board WHERE key = ?1";
pub(super) const BOARD_FOLDER: &str =
    "SELECT body FROM board WHERE key > ?1 || '/' AND key < ?1 || '0' ORDER BY key";
pub(super) const PUT_BOARD_ROW: &str =
    "INSERT INTO board (key, body) VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET body = ?2";
pub(super) const ADD_TO_TIMELINE: &str = "INSERT INTO timeline (task, seq) VALUES (?1, ?2)";

/// The start of a row's SHA-256.
pub(crate) type Seal = [u8; 16];

pub(crate) fn seal_of(bytes: &[u8]) -> Seal {
    Sha256::digest(bytes).first_chunk().copied().unwrap_or_default()
}

pub(crate) struct TaskRow<'a> {
    pub(crate) id: u64,
    pub(crate) status: &'a str,
    pub(crate) stage: &'a str,
    pub(crate) role: Option<&'a str>,
    /// Ready tasks with the same role and terms wait in one queue, which this names. Its column is `lane`.
    pub(crate) claim_queue: Option<&'a str>,
    pub(crate) rank: i64,
    pub(crate) since: i64,
    pub(crate) holder: Option<&'a str>,
    pub(crate) due: Option<i64>,
    pub(crate) request: Option<&'a str>,
    pub(crate) body: &'a str,
}

impl TaskRow<'_> {
    /// Part of the stored format: it must never change.
    pub(crate) fn sealed(&self) -> (String, Seal) {
        let Self { id, status, stage, role, claim_queue, rank, since, holder, due, request, body } = self;
        let mut bytes =
            serde_json::to_vec(&(status, stage, role, claim_queue, rank, since, holder, due, request))
                .unwrap_or_default();
        bytes.extend(body.as_bytes());
        (format!("task-{id}"), seal_of(&bytes))
    }
}

/// The first task of a claim queue.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueHead {
    pub(crate) rank: i64,
    pub(crate) since: i64,
    id: i64,
    pub(crate) claim_queue: String,
    /// Only the first queue's head comes with its body. Most boards have one queue for a role.
    body: Option<String>,
}

impl QueueHead {
    fn read(row: &dyn Row) -> Result<Self> {
        let [rank, since, id] = [1, 2, 3].map(|column| row.number(column).unwrap_or_default());
        Ok(Self { rank, since, id, claim_queue: row.string(0)?, body: None })
    }
}

/// The tasks that are ready for one role, on the same terms.
pub(crate) struct ReadyQueue {
    pub(crate) role: String,
    pub(crate) claim_queue: String,
    /// When the one that has waited longest became ready.
    pub(crate) since: i64,
    pub(crate) length: u64,
    pub(crate) first_id: u64,
}

/// What a claim needs to know to choose a task, read in one query.
#[derive(Default)]
pub(crate) struct ClaimOptions {
    pub(crate) queue_heads: Vec<QueueHead>,
    /// The bodies of the claimant's task, of its family, and of the board's controls.
    pub(crate) held: Option<String>,
    pub(crate) family: Option<String>,
    pub(crate) controls: Option<String>,
    pub(crate) has_due_tasks: bool,
}

/// Tasks whose deadline has passed, was set by a clock that ran ahead by more than `SLACK`, or whose request has ended.
macro_rules! due_tasks {
    () => {
        "SELECT id FROM tasks WHERE due <= ?1 UNION ALL
         SELECT id FROM tasks WHERE due > ?1 + 300000 AND since > ?1 + 300000 UNION ALL
         SELECT id FROM tasks WHERE request IS NOT NULL AND (SELECT pending FROM requests WHERE token = tasks.request) = 0"
    };
}

const _: () = assert!(crate::base::clock::SLACK.as_millis() == 300_000);

impl Store {
    pub(crate) fn put_task(&self, row: &TaskRow, is_new: bool) -> Result<()> {
        let TaskRow { id, status, stage, role, claim_queue, rank, since, holder, due, request, body } = *row;
        let sql = if is_new {
            "INSERT INTO tasks (id, status, stage, role, lane, rank, since, holder, due, request, body)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)"
        } else {
            "UPDATE tasks SET status = ?2, stage = ?3, role = ?4, lane = ?5, rank = ?6, since = ?7, holder = ?8, due = ?9,
             request = ?10, body = ?11 WHERE id = ?1"
        };
        if role.is_some() {
            self.notify();
        }
        self.execute(
            sql,
            cells![id, status, stage, role, claim_queue, rank, since, holder, due, request, body],
        )
    }

    /// Its body, and the recent calls under its lease.
    pub(crate) fn task(&self, id: u64) -> Result<Option<(String, Option<String>)>> {
        let read = |row: &dyn Row| Ok((row.string(0)?, row.text(1).map(str::to_owned)));
        Ok(self.all(TASK, cells![id], read)?.pop())
    }

    pub(crate) fn set_recent_calls(&self, id: u64, trail: Option<&str>) -> Result<()> {
        self.execute("UPDATE tasks SET trail = ?2 WHERE id = ?1", cells![id, trail])
    }

    pub(crate) fn last_task(&self) -> Result<u64> {
        self.count("SELECT max(id) FROM tasks", &[])
    }

    /// One query, whose cost grows with the number of claim queues and not with their length.
    pub(crate) fn claim_options(
        &self,
        now: i64,
        role: &str,
        holder: &str,
        family_key: &str,
    ) -> Result<ClaimOptions> {
        let sql = concat!(
            "WITH RECURSIVE fronts (id) AS (
                 SELECT (SELECT id FROM tasks WHERE role = ?2 ORDER BY lane, rank, since, id LIMIT 1)
                 UNION ALL
                 SELECT (SELECT id FROM tasks WHERE role = ?2 AND lane > front.lane ORDER BY lane, rank, since, id LIMIT 1)
                 FROM fronts CROSS JOIN tasks AS front WHERE front.id = fronts.id)
             SELECT lane, rank, since, tasks.id, 'front' FROM fronts CROSS JOIN tasks WHERE tasks.id = fronts.id
             UNION ALL SELECT body, 0, 0, id, 'first' FROM tasks WHERE id = (SELECT id FROM fronts LIMIT 1)
             UNION ALL SELECT body, 0, 0, 0, 'held' FROM tasks WHERE holder = ?3
             UNION ALL SELECT body, 0, 0, 0, 'family' FROM board WHERE key = ?4
             UNION ALL SELECT body, 0, 0, 0, 'controls' FROM board WHERE key = 'controls'
             UNION ALL SELECT '', 0, 0, 0, 'due' WHERE EXISTS (",
            due_tasks!(),
            ")"
        );
        let (mut found, mut first) = (ClaimOptions::default(), None);
        self.each(sql, cells![now, role, holder, family_key], &mut |row| {
            match row.text(4) {
                Some("front") => found.queue_heads.push(QueueHead::read(row)?),
                Some("first") => first = row.number(3).zip(Some(row.string(0)?)),
                Some("held") => found.held = Some(row.string(0)?),
                Some("family") => found.family = Some(row.string(0)?),
                Some("controls") => found.controls = Some(row.string(0)?),
                _ => found.has_due_tasks = true,
            }
            Ok(ControlFlow::Continue(()))
        })?;
        for head in &mut found.queue_heads {
            head.body = first.take_if(|(id, _)| *id == head.id).map(|(_, body)| body);
        }
        Ok(found)
    }

    /// The first task of the next lower priority in the same queue.
    pub(crate) fn next_head(&self, role: &str, head: &QueueHead) -> Result<Option<QueueHead>> {
        let sql = "SELECT lane, rank, since, id FROM tasks WHERE role = ?1 AND lane = ?2 AND rank > ?3 ORDER BY rank, since, id LIMIT 1";
        Ok(self.all(sql, cells![role, head.claim_queue.as_str(), head.rank], QueueHead::read)?.pop())
    }

    /// The body of the task at the head of that queue.
    pub(crate) fn task_at(&self, head: QueueHead) -> Result<Option<String>> {
        match head.body {
            None => Ok(self.task(head.id.cast_unsigned())?.map(|(body, _)| body)),
            body => Ok(body),
        }
    }

    /// Some of the tasks whose lease has run out, or whose request has ended.
    pub(crate) fn due_tasks(&self, now: i64) -> Result<Vec<u64>> {
        self.all(concat!(due_tasks!(), " LIMIT 256"), cells![now], |row| {
            Ok(row.number(0).unwrap_or(0).cast_unsigned())
        })
    }

    pub(crate) fn ready_queues(&self) -> Result<Vec<ReadyQueue>> {
        let sql = "SELECT role, lane, min(since), count(*), min(id) FROM tasks WHERE role IS NOT NULL GROUP BY role, lane";
        self.all(sql, &[], |row| {
            let [since, length, first_id] = [2, 3, 4].map(|column| row.number(column).unwrap_or(0));
            let (length, first_id) = (length.cast_unsigned(), first_id.cast_unsigned());
            Ok(ReadyQueue { role: row.string(0)?, claim_queue: row.string(1)?, since, length, first_id })
        })
    }

    pub(crate) fn held_tasks(&self) -> Result<Vec<String>> {
        self.texts("SELECT body FROM tasks WHERE holder IS NOT NULL", &[])
    }

    /// An empty `status` or `stage` is any. The status `open` is all but done and cancelled.
    pub(crate) fn tasks(&self, status: &str, stage: &str, after: u64, count: u64) -> Result<Vec<String>> {
        // Only a query without the other cases can use the index on the status.
        let sql = match status {
            "" | "open" => {
                "SELECT body FROM tasks WHERE id > ?3 AND (?2 = '' OR stage = ?2)
                 AND (?1 = '' OR status NOT IN ('done', 'cancelled')) ORDER BY id LIMIT ?4"
            }
            _ => {
                "SELECT body FROM tasks WHERE status = ?1 AND id > ?3 AND (?2 = '' OR stage = ?2) ORDER BY id LIMIT ?4"
            }
        };
        self.texts(sql, cells![status, stage, after, count])
    }

    pub(crate) fn tasks_for_people(&self, count: u64) -> Result<Vec<String>> {
        let sql = r#"SELECT body FROM tasks WHERE id IN (
                         SELECT id FROM tasks WHERE status = 'blocked' UNION ALL
                         SELECT id FROM tasks WHERE request IS NOT NULL AND status = 'parked' UNION ALL
                         SELECT id FROM tasks WHERE role IS NOT NULL AND lane LIKE '%"people":true%')
                     ORDER BY id LIMIT ?1"#;
        self.texts(sql, cells![count])
    }

    /// By stage and status.
    pub(crate) fn count_tasks(&self) -> Result<Vec<(String, String, u64)>> {
        self.all("SELECT stage, status, count(*) FROM tasks GROUP BY stage, status", &[], |row| {
            Ok((row.string(0)?, row.string(1)?, row.number(2).unwrap_or(0).cast_unsigned()))
        })
    }

    pub(crate) fn board_row(&self, key: &str) -> Result<Option<String>> {
        self.text(BOARD_ROW, cells![key])
    }

    /// The bodies of the rows whose keys start with `folder/`.
    pub(crate) fn board_rows(&self, folder: &str) -> Result<Vec<String>> {
        self.texts(BOARD_FOLDER, cells![folder])
    }

    /// The bodies of the rows whose keys sort from `first` to `last`.
    pub(crate) fn board_rows_between(&self, first: &str, last: &str) -> Result<Vec<String>> {
        self.texts("SELECT body FROM board WHERE key >= ?1 AND key <= ?2 ORDER BY key", cells![first, last])
    }

    /// `None` deletes it.
    pub(crate) fn set_board_row(&self, key: &str, body: Option<&str>) -> Result<()> {
        match body {
            Some(body) => self.execute(PUT_BOARD_ROW, cells![key, body]),
            None => self.execute("DELETE FROM board WHERE key = ?1", cells![key]),
        }
    }

    pub(crate) fn add_to_timeline(&self, task: u64, seq: u64) -> Result<()> {
        self.execute(ADD_TO_TIMELINE, cells![task, seq])
    }

    /// The latest entries about a task, newest first.
    pub(crate) fn timeline(&self, task: u64, count: u64) -> Result<Vec<(u64, Vec<u8>)>> {
        let sql = "SELECT seq, entry FROM timeline JOIN audit USING (seq) WHERE task = ?1 ORDER BY timeline.seq DESC LIMIT ?2";
        self.all(sql, cells![task, count], super::entries::numbered)
    }

    /// The task and the number of each entry after `seq` that is on a timeline.
    pub(crate) fn each_on_a_timeline(&self, seq: u64, mut visit: impl FnMut(u64, u64)) -> Result<()> {
        let sql = "SELECT task, seq FROM timeline WHERE (task, seq) > (?1, ?2) AND seq > ?3 ORDER BY task, seq LIMIT 4096";
        let mut last = [i64::MIN; 2];
        loop {
            let read = |row: &dyn Row| Ok([0, 1].map(|column| row.number(column).unwrap_or(i64::MAX)));
            let page = self.all(sql, cells![last[0], last[1], seq], read)?;
            page.iter().for_each(|[task, seq]| visit(task.cast_unsigned(), seq.cast_unsigned()));
            match page.last() {
                Some(end) if *end > last => last = *end,
                _ => return Ok(()),
            }
        }
    }

    pub(crate) fn delete_timelines_up_to(&self, seq: u64) -> Result<()> {
        self.execute("DELETE FROM timeline WHERE seq <= ?1", cells![seq])
    }

    /// Every row of the board, until `visit` breaks.
    pub(crate) fn each_seal(&self, mut visit: impl FnMut(String, Seal) -> ControlFlow<()>) -> Result<()> {
        let sql = "SELECT id, status, stage, role, lane, rank, since, holder, due, request, body FROM tasks WHERE id > ?1 ORDER BY id LIMIT 512";
        self.each_in_pages(sql, i64::MIN, &mut |row| {
            let [status, stage, body] = [1, 2, 10].map(|column| row.text(column).unwrap_or_default());
            let [role, claim_queue, holder, request] = [3, 4, 7, 9].map(|column| row.text(column));
            let [id, rank, since] = [0, 5, 6].map(|column| row.number(column).unwrap_or(i64::MIN));
            let (id, due) = (id.cast_unsigned(), row.number(8));
            let (key, seal) =
                TaskRow { id, status, stage, role, claim_queue, rank, since, holder, due, request, body }
                    .sealed();
            Ok(visit(key, seal))
        })?;
        self.each("SELECT key, body FROM board", &[], &mut |row| {
            Ok(visit(row.string(0)?, seal_of(row.bytes(1).unwrap_or_default())))
        })
    }
}
