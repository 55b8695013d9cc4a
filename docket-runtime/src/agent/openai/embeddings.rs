//! The Embeddings API.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::OpenAi;

#[derive(Deserialize)]
struct Embedding {
    /// Some servers leave it out, and keep the order.
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl OpenAi {
    /// A vector for each text, in their order. Each has length 1, so a dot product is a cosine.
    /// `timeout` is for each try.
    pub async fn embed(&self, texts: &[String], timeout: Duration) -> Result<Vec<Vec<f32>>, String> {
        let body = json!({"model": self.model, "input": texts, "encoding_format": "float"});
        let answer = self.post("embeddings", &body, timeout).await?;
        let mut all = Vec::<Embedding>::deserialize(&answer["data"]).unwrap_or_default();
        all.sort_by_key(|one| one.index);
        let width = all.first().map(|first| first.embedding.len());
        let unit = |Embedding { embedding, .. }| {
            let length = embedding.iter().map(|x| x * x).sum::<f32>().sqrt();
            (length.is_normal() && Some(embedding.len()) == width)
                .then(|| embedding.iter().map(|x| x / length).collect())
        };
        let vectors: Option<Vec<_>> = all.into_iter().map(unit).collect();
        vectors.filter(|vectors| vectors.len() == texts.len()).ok_or_else(|| {
            "the answer does not have one embedding for each text; check the address and the model's name"
                .into()
        })
    }
}
