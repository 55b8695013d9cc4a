CREATE TABLE tasks (
    id      INTEGER PRIMARY KEY,
    status  TEXT NOT NULL,
    stage   TEXT NOT NULL,
    -- While it can be claimed: by which role, on which terms, and in which order.
    role    TEXT,
    lane    TEXT,
    rank    INTEGER NOT NULL,
    since   INTEGER NOT NULL,
    holder  TEXT,
    -- When its lease ends, or the request that it is parked on.
    due     INTEGER,
    request TEXT,
    body    TEXT NOT NULL,
    -- The latest calls of its attempt. The log does not vouch for this column.
    trail   TEXT
);
CREATE INDEX tasks_to_claim ON tasks (role, lane, rank, since, id) WHERE role IS NOT NULL;
CREATE UNIQUE INDEX tasks_by_holder ON tasks (holder) WHERE holder IS NOT NULL;
CREATE INDEX tasks_by_due ON tasks (due) WHERE due IS NOT NULL;
CREATE INDEX tasks_by_request ON tasks (request) WHERE request IS NOT NULL;

-- The rest of the board: workflows, families, signals and dependencies.
CREATE TABLE board (
    key  TEXT PRIMARY KEY,
    body TEXT NOT NULL
) WITHOUT ROWID;

-- The entries about each task.
CREATE TABLE timeline (
    task INTEGER NOT NULL,
    seq  INTEGER NOT NULL,
    PRIMARY KEY (task, seq)
) WITHOUT ROWID;
