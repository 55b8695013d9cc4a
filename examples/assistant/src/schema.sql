PRAGMA journal_mode = WAL;

CREATE TABLE IF NOT EXISTS documents (
    name TEXT PRIMARY KEY COLLATE NOCASE,
    text TEXT NOT NULL,
    is_queued INTEGER NOT NULL
);

-- An id is never used twice, so a vector that comes late cannot land on a newer passage.
CREATE TABLE IF NOT EXISTS passages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    document TEXT NOT NULL COLLATE NOCASE,
    section TEXT NOT NULL,
    text TEXT NOT NULL,
    vector BLOB,
    embedded_by TEXT
);
CREATE INDEX IF NOT EXISTS passages_by_document ON passages (document);

CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(
    section, text, content = passages, content_rowid = id, tokenize = 'porter unicode61 remove_diacritics 2'
);
CREATE TRIGGER IF NOT EXISTS passage_added AFTER INSERT ON passages BEGIN
    INSERT INTO words (rowid, section, text) VALUES (new.id, new.section, new.text);
END;
CREATE TRIGGER IF NOT EXISTS passage_removed AFTER DELETE ON passages BEGIN
    INSERT INTO words (words, rowid, section, text) VALUES ('delete', old.id, old.section, old.text);
END;

-- The conversations of the page. `text` is NULL until the reply has come, and `citations` is JSON.
CREATE TABLE IF NOT EXISTS turns (
    id INTEGER PRIMARY KEY,
    visitor TEXT NOT NULL,
    question TEXT NOT NULL,
    text TEXT,
    citations TEXT NOT NULL DEFAULT '[]',
    is_answered INTEGER NOT NULL DEFAULT false,
    at INTEGER NOT NULL DEFAULT (unixepoch())
);
-- This runs at each start, when no reply can still be on its way.
UPDATE turns SET text = 'I was interrupted. Please ask again.' WHERE text IS NULL;
CREATE INDEX IF NOT EXISTS turns_by_visitor ON turns (visitor);

-- `fields` is JSON, and `request` is the token of docket's request for approval.
CREATE TABLE IF NOT EXISTS tickets (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    visitor TEXT NOT NULL,
    fields TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'waiting',
    request TEXT,
    reason TEXT,
    sent_at TEXT NOT NULL DEFAULT (strftime('%FT%TZ')),
    ended_at TEXT
);
CREATE INDEX IF NOT EXISTS tickets_by_visitor ON tickets (visitor);
CREATE UNIQUE INDEX IF NOT EXISTS one_waiting_ticket_each ON tickets (visitor) WHERE state = 'waiting';

-- The latest is in service.
CREATE TABLE IF NOT EXISTS adapters (model TEXT NOT NULL);
