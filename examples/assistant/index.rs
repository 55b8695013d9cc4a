//! Manuals as passages, in SQLite's full-text index.

use std::path::Path;

use rusqlite::Connection;

use crate::Result;

const MOST_PASSAGES: i64 = 5;
/// Words that would make every passage match.
const FILLER: &str = "a an and are be can do does for from get have how i in is it me my of on or the to what when who why with";

pub struct Index(Connection);

pub struct Passage {
    pub file: String,
    pub section: String,
    pub text: String,
}

impl Index {
    pub fn open(path: &Path) -> Result<Self> {
        let database = Connection::open(path)?;
        database.execute_batch("CREATE VIRTUAL TABLE IF NOT EXISTS passages USING fts5(file UNINDEXED, section, text, tokenize = porter)")?;
        Ok(Self(database))
    }

    /// Makes the index hold exactly the folder's `.md` and `.txt` files, one passage for each paragraph.
    pub fn read_folder(&mut self, folder: &Path) -> Result<()> {
        let transaction = self.0.transaction()?;
        transaction.execute("DELETE FROM passages", [])?;
        for entry in
            folder.read_dir().map_err(|error| format!("cannot read {}: {error}", folder.display()))?
        {
            let (path, file) =
                entry.map(|entry| (entry.path(), entry.file_name().to_string_lossy().into_owned()))?;
            if path
                .extension()
                .is_some_and(|ending| ending.eq_ignore_ascii_case("md") || ending.eq_ignore_ascii_case("txt"))
            {
                let text =
                    std::fs::read_to_string(&path).map_err(|error| format!("cannot read {file}: {error}"))?;
                for (section, paragraph) in paragraphs(text.trim_start_matches('\u{feff}')) {
                    transaction
                        .execute("INSERT INTO passages VALUES (?1, ?2, ?3)", [&file, section, &paragraph])?;
                }
            }
        }
        if !transaction
            .query_row("SELECT EXISTS (SELECT 1 FROM passages)", [], |row| row.get::<_, bool>(0))?
        {
            return Err(format!("{} holds no manuals; put .md or .txt files in it", folder.display()).into());
        }
        Ok(transaction.commit()?)
    }

    /// The best passages first. The least relevant are dropped until the rest fit in `room` bytes.
    pub fn search(&self, question: &str, room: usize) -> Result<Vec<Passage>> {
        let is_telling = |word: &&str| {
            !word.is_empty() && !FILLER.split(' ').any(|filler| filler.eq_ignore_ascii_case(word))
        };
        // Quoted, so that no word is read as query syntax.
        let words = question
            .split(|c: char| !c.is_alphanumeric())
            .filter(is_telling)
            .take(100)
            .map(|word| format!("\"{word}\""));
        let query = words.chain(["\"\"".into()]).collect::<Vec<_>>().join(" OR ");
        let mut statement = self.0.prepare("SELECT file, section, text FROM passages WHERE passages MATCH ?1 ORDER BY bm25(passages, 0, 2, 1) LIMIT ?2")?;
        let rows = statement.query_map((query, MOST_PASSAGES), |row| {
            Ok(Passage { file: row.get(0)?, section: row.get(1)?, text: row.get(2)? })
        })?;
        let mut passages = rows.collect::<rusqlite::Result<Vec<_>>>()?;
        while passages.len() > 1 && passages.iter().map(|passage| passage.text.len()).sum::<usize>() > room {
            passages.pop();
        }
        passages.iter_mut().for_each(|passage| passage.text.truncate(passage.text.floor_char_boundary(room)));
        Ok(passages)
    }
}

/// Each with the heading that it stands under.
fn paragraphs(text: &str) -> Vec<(&str, String)> {
    let (mut all, mut section, mut lines) = (Vec::new(), "", Vec::new());
    for line in text.lines().map(str::trim).chain([""]) {
        if !line.is_empty() && !line.starts_with('#') {
            lines.push(line);
            continue;
        }
        all.extend((!lines.is_empty()).then(|| (section, std::mem::take(&mut lines).join(" "))));
        if !line.is_empty() {
            section = line.trim_start_matches('#').trim();
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indexing_again_replaces_passages_and_an_empty_folder_is_refused() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let mut index = Index::open(&folder.path().join("index.db"))?;
        assert!(index.read_folder(folder.path()).is_err());
        for text in [
            "# Keys\n\nOld keys.",
            "\u{feff}# Keys\r\nNew keys,\r\nbrass keys.\r\n\r\n# Doors\r\nDoors take keys too, as a rule.",
        ] {
            std::fs::write(folder.path().join("a.MD"), text)?;
            index.read_folder(folder.path())?;
        }
        let texts = |room| {
            index
                .search("\"keys* NEAR(", room)
                .map(|all| all.into_iter().map(|passage| passage.text).collect::<Vec<_>>())
        };
        assert_eq!(texts(100)?, ["New keys, brass keys.", "Doors take keys too, as a rule."]);
        assert_eq!(texts(30)?, ["New keys, brass keys."]);
        assert!(index.search("the?", 100)?.is_empty());
        Ok(())
    }
}
