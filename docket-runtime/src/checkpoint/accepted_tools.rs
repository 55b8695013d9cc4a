//! Definitions of other servers' tools that a person has read and accepted.

use serde_json::{Value, json};

use crate::audit::Transaction;
use crate::base::error::Result;
use crate::base::json::Sorted;
use crate::store::{Durability, block_on};

const ACCEPTED: &str = "accepted tool";

impl super::Checkpoint {
    /// Blocks until the store answers. Async code uses [`Self::is_accepted_async`], which gives the same.
    pub fn is_accepted(&self, server: &str, definition: &Value) -> Result<Option<bool>> {
        block_on(self.is_accepted_async(server, definition))
    }

    /// Whether exactly this definition is accepted for this server. `None` if none of its name ever was.
    pub async fn is_accepted_async(&self, server: &str, definition: &Value) -> Result<Option<bool>> {
        let (key, digest) = self.pin(server, definition);
        Ok(self.core.journal.record::<String>(ACCEPTED, &key).await?.map(|known| known == digest))
    }

    /// Records that `person` accepts a tool's definition, in place of any earlier one.
    pub async fn accept(&self, server: &str, definition: &Value, person: &str) -> Result<()> {
        let (key, digest) = self.pin(server, definition);
        let names = [server, definition["name"].as_str().unwrap_or_default(), person];
        let [server, tool, person] = names.map(|name| self.redactor().text(name).excerpt(500));
        let work = move |transaction: &mut Transaction| {
            transaction.append(
                &person,
                "tool.accepted",
                json!({"server": server, "tool": tool, "digest": digest}),
            )?;
            transaction.store.put_record(ACCEPTED, &key, &digest)
        };
        self.core.journal.write(Durability::Synced, work).await
    }

    fn pin(&self, server: &str, definition: &Value) -> (String, String) {
        let digest = |value: &Value| {
            self.core.journal.keys.digest(&serde_json::to_vec(&Sorted(value)).unwrap_or_default())
        };
        (digest(&json!([server, definition["name"]])), digest(definition))
    }
}
