-- The same tables as in SQLite, whose files explain the columns. Keys sort by their bytes there too.
CREATE TABLE audit (seq BIGINT PRIMARY KEY, entry TEXT NOT NULL);

CREATE TABLE state (name TEXT COLLATE "C" PRIMARY KEY, value TEXT NOT NULL) WITH (fillfactor = 10);
-- Writers take turns by locking this row.
INSERT INTO state VALUES ('head', ''), ('format', '2');

CREATE TABLE requests (
    token      TEXT COLLATE "C" PRIMARY KEY,
    resume_key TEXT COLLATE "C",
    due        BIGINT,
    waiter     TEXT COLLATE "C",
    pending    BIGINT NOT NULL,
    changed    BIGINT NOT NULL,
    body       TEXT NOT NULL
);
CREATE UNIQUE INDEX requests_by_resume_key ON requests (resume_key) WHERE resume_key IS NOT NULL;
CREATE INDEX requests_by_due ON requests (due) WHERE due IS NOT NULL;
CREATE INDEX requests_by_waiter ON requests (waiter) WHERE waiter IS NOT NULL;
CREATE INDEX requests_by_change ON requests (changed);

CREATE TABLE gated_calls (id TEXT COLLATE "C" PRIMARY KEY, body TEXT NOT NULL);

CREATE TABLE passes (
    rule   TEXT COLLATE "C",
    caller TEXT COLLATE "C",
    number BIGINT,
    at     BIGINT NOT NULL,
    PRIMARY KEY (rule, caller, number)
);

CREATE TABLE records (kind TEXT COLLATE "C", key TEXT COLLATE "C", body TEXT NOT NULL, PRIMARY KEY (kind, key));

CREATE TABLE tasks (
    id      BIGINT PRIMARY KEY,
    status  TEXT NOT NULL,
    stage   TEXT NOT NULL,
    role    TEXT COLLATE "C",
    lane    TEXT COLLATE "C",
    rank    BIGINT NOT NULL,
    since   BIGINT NOT NULL,
    holder  TEXT COLLATE "C",
    due     BIGINT,
    request TEXT COLLATE "C",
    body    TEXT NOT NULL,
    trail   TEXT
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
CREATE INDEX tasks_to_claim ON tasks (role, lane, rank, since, id) WHERE role IS NOT NULL;
CREATE UNIQUE INDEX tasks_by_holder ON tasks (holder) WHERE holder IS NOT NULL;
CREATE INDEX tasks_by_due ON tasks (due) WHERE due IS NOT NULL;
CREATE INDEX tasks_by_request ON tasks (request) WHERE request IS NOT NULL;

CREATE TABLE board (key TEXT COLLATE "C" PRIMARY KEY, body TEXT NOT NULL) WITH (fillfactor = 50);

CREATE TABLE timeline (task BIGINT, seq BIGINT, PRIMARY KEY (task, seq));
