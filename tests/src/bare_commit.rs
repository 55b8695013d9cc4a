//! The floor for a hook: a process that opens SQLite and commits one synced row.

fn main() -> rusqlite::Result<()> {
    let database = rusqlite::Connection::open("bare.db")?;
    database.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE IF NOT EXISTS rows (body TEXT);
         INSERT INTO rows VALUES ('one')",
    )
}
