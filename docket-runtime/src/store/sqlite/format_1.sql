CREATE TABLE audit (
    seq   INTEGER PRIMARY KEY,
    entry TEXT NOT NULL
);

-- The signed head, and the version of the policy set that the log last recorded.
CREATE TABLE state (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE requests (
    token      TEXT PRIMARY KEY,
    -- The call's digest, for as long as presenting that call resumes this request.
    resume_key TEXT,
    -- Milliseconds since 1970, for as long as the request or its grant is open.
    due        INTEGER,
    -- The process that waits on it, for as long as it is open.
    waiter     TEXT,
    pending    INTEGER NOT NULL,
    -- The entry that last changed it.
    changed    INTEGER NOT NULL,
    body       TEXT NOT NULL
);
CREATE UNIQUE INDEX requests_by_resume_key ON requests (resume_key) WHERE resume_key IS NOT NULL;
CREATE INDEX requests_by_due ON requests (due) WHERE due IS NOT NULL;
CREATE INDEX requests_by_waiter ON requests (waiter) WHERE waiter IS NOT NULL;
CREATE INDEX requests_by_change ON requests (changed);

-- Calls that their caller runs itself.
CREATE TABLE gated_calls (
    id   TEXT PRIMARY KEY,
    body TEXT NOT NULL
) WITHOUT ROWID;

-- Each caller's latest calls under each rule with a limit, numbered from 1.
CREATE TABLE passes (
    rule   TEXT NOT NULL,
    caller TEXT NOT NULL,
    number INTEGER NOT NULL,
    at     INTEGER NOT NULL,
    PRIMARY KEY (rule, caller, number)
) WITHOUT ROWID;

-- Small things that channels keep: hashed tokens, paired people, the messages sent for a request.
CREATE TABLE records (
    kind TEXT NOT NULL,
    key  TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, key)
) WITHOUT ROWID;
