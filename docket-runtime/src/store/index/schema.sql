-- How far the log has been read, and the hash of that entry.
CREATE TABLE progress (seq INTEGER NOT NULL, hash TEXT NOT NULL);

-- The entries that have each term, such as one agent or one rule. A term is a hash.
CREATE TABLE postings (term INTEGER, seq INTEGER, PRIMARY KEY (term, seq)) WITHOUT ROWID;

-- Each entry that is later than all before it, and each that is earlier than one before it, as when a clock was set back.
CREATE TABLE times (at INTEGER PRIMARY KEY, seq INTEGER NOT NULL);
CREATE TABLE backdated (seq INTEGER PRIMARY KEY, at INTEGER NOT NULL);

-- The run that a call, a request or a name leads to, and how a call ended.
CREATE TABLE links (term INTEGER PRIMARY KEY, run INTEGER NOT NULL, outcome TEXT);

-- A run's id is the number of its first decision.
CREATE TABLE runs (id INTEGER PRIMARY KEY, last INTEGER NOT NULL, has_changes INTEGER NOT NULL, body TEXT NOT NULL);
CREATE INDEX runs_by_last ON runs (last);
CREATE INDEX runs_with_changes ON runs (last) WHERE has_changes;
CREATE TABLE run_files (run INTEGER, path INTEGER, PRIMARY KEY (run, path)) WITHOUT ROWID;

CREATE TABLE tasks (
    id           INTEGER PRIMARY KEY,
    status       TEXT NOT NULL,
    stage        TEXT NOT NULL,
    -- The stage's place in its workflow.
    position     INTEGER NOT NULL,
    repository   TEXT NOT NULL,
    needs_person INTEGER NOT NULL,
    since        INTEGER NOT NULL,
    body         TEXT NOT NULL,
    words        TEXT NOT NULL
);
CREATE INDEX tasks_by_status ON tasks (status, id);
CREATE INDEX tasks_by_stage ON tasks (stage, id);
CREATE INDEX tasks_by_repository ON tasks (repository, id);
CREATE INDEX open_tasks ON tasks (id) WHERE status NOT IN ('done', 'cancelled');
CREATE INDEX tasks_for_people ON tasks (id) WHERE needs_person;
CREATE INDEX done_tasks ON tasks (since) WHERE status = 'done';

CREATE TABLE task_counts (
    status TEXT, stage TEXT, position INTEGER, repository TEXT, needs_person INTEGER, tasks INTEGER NOT NULL,
    PRIMARY KEY (status, stage, position, repository, needs_person)
) WITHOUT ROWID;
CREATE TRIGGER count_task AFTER INSERT ON tasks BEGIN
    INSERT INTO task_counts VALUES (new.status, new.stage, new.position, new.repository, new.needs_person, 1)
    ON CONFLICT DO UPDATE SET tasks = tasks + 1;
END;
CREATE TRIGGER uncount_task AFTER DELETE ON tasks BEGIN
    UPDATE task_counts SET tasks = tasks - 1
    WHERE (status, stage, position, repository, needs_person) = (old.status, old.stage, old.position, old.repository, old.needs_person);
END;

-- How often something happened in each minute.
CREATE TABLE tallies (minute INTEGER, event TEXT, times INTEGER NOT NULL, PRIMARY KEY (minute, event)) WITHOUT ROWID;
