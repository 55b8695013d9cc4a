//! Finds the passages for a question: by its words, and by its meaning if there are embeddings.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use docket_runtime::agent::Passage;

use crate::index::Index;
use crate::{Result, note};

const MOST_PASSAGES: usize = 5;
const MOST_WORDS: usize = 100;
/// What BM25 for each word of the question is worth beside a cosine. In a question in another
/// language few words match, so its meaning decides.
const WEIGHT_OF_WORDS: f64 = 0.15;
const WAIT_FOR_EMBEDDING: Duration = Duration::from_secs(10);
/// Words that would make every passage match.
const FILLER: &str = "a an and are be can did do does for from get have how i in is it me my of on or that the there \
    this to was we were what when where which who why will with you your";

/// The best passages first. It may find none.
pub async fn search(index: &Index, question: &str, least_similarity: f64) -> Result<Vec<Passage>> {
    let mut scores = by_words(index, question)?;
    // Words alone still give an answer while the embeddings are down.
    let by_meaning = by_meaning(index, question).await;
    for (id, cosine) in
        by_meaning.inspect_err(|why| note(format!("searching by words only: {why}"))).unwrap_or_default()
    {
        if cosine >= least_similarity || scores.contains_key(&id) {
            *scores.entry(id).or_default() += cosine;
        }
    }
    let mut ranked = Vec::from_iter(scores);
    ranked.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    let mut passages = Vec::new();
    for (id, score) in ranked.into_iter().take(4 * MOST_PASSAGES) {
        let rows = index.database.rows("SELECT document, section, text FROM passages WHERE id = ?1", [id])?;
        // Four places are plenty, and a longer run of digits could be masked as a card's number.
        let score = (score * 1e4).round() / 1e4;
        add_new(
            &mut passages,
            rows.into_iter().map(|(source, section, text)| Passage { source, section, text, score }),
        );
    }
    passages.truncate(MOST_PASSAGES);
    Ok(passages)
}

/// Documents often repeat a paragraph, and once is enough.
pub fn add_new(passages: &mut Vec<Passage>, more: impl IntoIterator<Item = Passage>) {
    for passage in more {
        if passages.iter().all(|other| other.text != passage.text) {
            passages.push(passage);
        }
    }
}

fn by_words(index: &Index, question: &str) -> Result<BTreeMap<i64, f64>> {
    let question = question.to_lowercase();
    let is_gap = |c: char| c.is_whitespace() || c.is_control() || c.is_ascii_punctuation() || c == '’';
    let is_telling = |word: &&str| {
        word.contains(char::is_alphanumeric) && !FILLER.split(' ').any(|filler| filler == *word)
    };
    // A word has no quote left in it, so in quotes it is never read as query syntax.
    let words = question.split(is_gap).filter(is_telling).take(MOST_WORDS).map(|word| format!("\"{word}\""));
    let words = Vec::from_iter(BTreeSet::from_iter(words));
    if words.is_empty() {
        return Ok(BTreeMap::new());
    }
    let sql = "SELECT rowid, -bm25(words, 2, 1) * ?2 AS score FROM words WHERE words MATCH ?1 ORDER BY score DESC LIMIT 200";
    Ok(index
        .database
        .rows::<(i64, f64)>(sql, (words.join(" OR "), WEIGHT_OF_WORDS / words.len() as f64))?
        .into_iter()
        .collect())
}

/// Compares the question with every passage. Past some ten thousand of them, use a vector index.
async fn by_meaning(index: &Index, question: &str) -> Result<Vec<(i64, f64)>> {
    let Some(embedder) = &index.embedder else { return Ok(Vec::new()) };
    let embedded =
        tokio::time::timeout(WAIT_FOR_EMBEDDING, embedder.embed(&[question.into()], index.timeout)).await;
    let asked = embedded.map_err(|_| "the embeddings did not come in time")??.concat();
    let sql = "SELECT id, vector FROM passages WHERE embedded_by = ?1 AND length(vector) = 4 * ?2";
    let cosine = |bytes: &[u8]| {
        bytes
            .as_chunks()
            .0
            .iter()
            .zip(&asked)
            .map(|(one, other)| f32::from_le_bytes(*one) * other)
            .sum::<f32>()
    };
    let rows =
        index.database.rows::<(i64, Vec<u8>)>(sql, (index.embedder_name(), u32::try_from(asked.len())?))?;
    Ok(rows.iter().map(|(id, vector)| (*id, cosine(vector).into())).collect())
}
