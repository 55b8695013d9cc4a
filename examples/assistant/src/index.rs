//! Keeps the documents, and indexes them in the background: first their words, then their vectors.
//!
//! What is left to do is read from the database, so a restart goes on where the last run stopped.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use docket_runtime::agent::{Model, OpenAi};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::database::Database;
use crate::{Result, note, split};

const BATCH: u32 = 16;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Index {
    pub database: Database,
    pub embedder: Option<OpenAi>,
    pub timeout: Duration,
    has_work: Notify,
    /// Why indexing is stuck, while it is.
    trouble: Mutex<Option<String>>,
}

/// A document that can be indexed.
pub struct Document {
    name: String,
    text: String,
}

impl Document {
    pub fn read(name: &str, bytes: &[u8]) -> Result<Self, &'static str> {
        if !(1..=200).contains(&name.len()) || name.contains(char::is_control) {
            return Err("its name must be one line of up to 200 bytes");
        }
        if bytes.len() > split::LARGEST_DOCUMENT {
            return Err("it is over 1 MiB; split it into several");
        }
        let text = split::decode(bytes)?;
        if split::passages(&text).is_empty() {
            return Err("it has no paragraph of text or Markdown");
        }
        Ok(Self { name: name.into(), text })
    }
}

impl Index {
    pub fn new(database: Database, embedder: Option<OpenAi>, timeout: Duration) -> Self {
        Self { database, embedder, timeout, has_work: Notify::new(), trouble: Mutex::default() }
    }

    /// Vectors from another model cannot be compared, so they count as missing.
    pub fn embedder_name(&self) -> Option<&str> {
        self.embedder.as_ref().map(|embedder| embedder.names().1)
    }

    /// Queues the document, unless it is here already with the same text.
    pub fn add(&self, Document { name, text }: Document) -> Result<()> {
        let sql = "INSERT INTO documents VALUES (?1, ?2, true)
            ON CONFLICT DO UPDATE SET name = ?1, text = ?2, is_queued = true WHERE text != ?2";
        self.database.execute(sql, (name, text))?;
        self.has_work.notify_one();
        Ok(())
    }

    /// A document is named by its path below `folder`.
    pub fn add_folder(&self, folder: &Path) -> Result<()> {
        let (mut folders, mut is_empty) = (vec![folder.to_owned()], true);
        while let Some(next) = folders.pop() {
            for entry in
                next.read_dir().map_err(|error| format!("cannot read {}: {error}", next.display()))?
            {
                let entry = entry?;
                let path = entry.path();
                let name = path.strip_prefix(folder)?.to_string_lossy();
                if entry.file_name().to_string_lossy().starts_with('.') {
                    continue;
                }
                // A link to a folder is not followed, since it could lead in a circle.
                if entry.file_type()?.is_dir() {
                    folders.push(path);
                } else if [".md", ".txt"].iter().any(|end| name.to_lowercase().ends_with(end)) {
                    // One bad file must not keep the desk from starting.
                    match std::fs::read(&path).map(|bytes| Document::read(&name, &bytes)) {
                        Ok(Ok(document)) => self.add(document)?,
                        Ok(Err(why)) => note(format!("{name} is left out, since {why}")),
                        Err(error) => note(format!("{name} is left out: {error}")),
                    }
                    is_empty = false;
                } else {
                    note(format!("{name} is left out, since it is no .md or .txt file"));
                }
            }
        }
        if is_empty { Err(format!("{} has no .md or .txt file", folder.display()).into()) } else { Ok(()) }
    }

    /// Whether there was such a document.
    pub fn remove(&self, name: &str) -> Result<bool> {
        self.database.transaction(|database| {
            database.execute("DELETE FROM passages WHERE document = ?1", [name])?;
            Ok(database.execute("DELETE FROM documents WHERE name = ?1", [name])? > 0)
        })
    }

    pub fn status(&self) -> Result<Value> {
        let sql = "SELECT name, count(id), CASE WHEN is_queued THEN 'queued'
                WHEN ?1 NOT NULL AND max(embedded_by IS NOT ?1) THEN 'embedding' ELSE 'ready' END
            FROM documents LEFT JOIN passages ON document = name GROUP BY name ORDER BY name";
        let rows = self.database.rows::<(String, u32, String)>(sql, [self.embedder_name()])?.into_iter();
        let documents =
            rows.map(|(name, passages, state)| json!({"name": name, "passages": passages, "state": state}));
        Ok(json!({"documents": documents.collect::<Value>(), "trouble": self.trouble}))
    }

    pub async fn keep_up(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            // After a failure it tries one passage at a time, so that one that is always refused holds up no other.
            let step = self.step(if failures == 0 { BATCH } else { 1 }).await;
            if let Ok(mut trouble) = self.trouble.lock() {
                *trouble = step.as_ref().err().map(ToString::to_string);
            }
            failures = if step.is_ok() { 0 } else { failures + 1 };
            match step {
                Ok(true) => tokio::task::yield_now().await,
                Ok(false) => self.has_work.notified().await,
                Err(error) => {
                    if failures == 1 {
                        note(format!("indexing is held up, and will be tried again: {error}"));
                    }
                    let pause = LONGEST_PAUSE.min(Duration::from_secs(failures));
                    let _ = tokio::time::timeout(pause, self.has_work.notified()).await;
                }
            }
        }
    }

    /// Whether there was anything to do.
    async fn step(&self, batch: u32) -> Result<bool> {
        Ok(self.index_words()? || self.embed(batch).await?)
    }

    /// Swaps one document's passages in one transaction, so a search finds the old ones or the new.
    fn index_words(&self) -> Result<bool> {
        let queued =
            self.database.rows("SELECT name, text FROM documents WHERE is_queued LIMIT 1", [])?.pop();
        let Some::<(String, String)>((name, text)) = queued else { return Ok(false) };
        let passages = split::passages(&text);
        self.database.transaction(|database| {
            // It may have been replaced or removed since it was read.
            if database.execute(
                "UPDATE documents SET is_queued = false WHERE name = ?1 AND text = ?2",
                [&name, &text],
            )? > 0
            {
                database.execute("DELETE FROM passages WHERE document = ?1", [&name])?;
                let mut add =
                    database.prepare("INSERT INTO passages (document, section, text) VALUES (?1, ?2, ?3)")?;
                for (section, text) in &passages {
                    add.execute([&name, section, text])?;
                }
            }
            Ok(true)
        })
    }

    async fn embed(&self, batch: u32) -> Result<bool> {
        let Some(embedder) = &self.embedder else { return Ok(false) };
        let sql = "SELECT id, iif(section = '', text, section || ': ' || text) FROM passages
            WHERE embedded_by IS NOT ?1 ORDER BY random() LIMIT ?2";
        let rows = self.database.rows::<(i64, String)>(sql, (self.embedder_name(), batch))?;
        if rows.is_empty() {
            return Ok(false);
        }
        let (ids, texts): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let vectors = embedder.embed(&texts, self.timeout).await?;
        self.database.transaction(|database| {
            for (id, vector) in ids.iter().zip(vectors) {
                let bytes: Vec<_> = vector.into_iter().flat_map(f32::to_le_bytes).collect();
                let sql = "UPDATE passages SET vector = ?2, embedded_by = ?3 WHERE id = ?1";
                database.execute(sql, (id, bytes, self.embedder_name()))?;
            }
            Ok(true)
        })
    }
}
