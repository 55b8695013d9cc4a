//! Gives each ticket one of a fixed set of labels, with an adapter that has earned its place.
//!
//! The desk measures an adapter itself, and gives the scores to the rules as the call's context. So
//! whoever asks for an adapter cannot choose them.

use std::collections::BTreeSet;
use std::future::ready;
use std::path::Path;
use std::time::Duration;

use docket_runtime::agent::{Model, OpenAi};
use docket_runtime::{Caller, Effect, Runtime, Tool, ToolCall, ToolResult};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell};

use crate::database::Database;
use crate::{Result, note, split};

pub const UNSORTED: &str = "unsorted";
const WAIT_FOR_LABEL: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
struct Labelled {
    text: String,
    label: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
pub struct Adapter {
    /// The name under which the sorter's server offers it.
    pub model: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct NoArguments {}

pub struct Sorter {
    runtime: Runtime,
    database: Database,
    base: OpenAi,
    held_out: Vec<Labelled>,
    labels: Vec<String>,
    base_accuracy: OnceCell<f64>,
    /// One offer at a time, so that each is compared with the adapter that it would replace.
    offers: Mutex<()>,
}

impl Sorter {
    pub fn new(runtime: &Runtime, database: &Database, base: OpenAi, held_out: &Path) -> Result<Self> {
        let held_out = read_tickets(held_out).map_err(|error| format!("{}: {error}", held_out.display()))?;
        let labels = Vec::from_iter(BTreeSet::from_iter(held_out.iter().map(|ticket| ticket.label.clone())));
        let own = database.clone();
        let add = move |Adapter { model }| {
            ready(own.execute("INSERT INTO adapters VALUES (?1)", [model]).map(|_| "It is in service."))
        };
        let own = database.clone();
        let remove = move |_: NoArguments| {
            ready(own.execute("DELETE FROM adapters", []).map(|_| "No adapter is in service."))
        };
        let tools = [
            Tool::new("use_adapter", "Sorts tickets with this adapter", Effect::Writes, add),
            Tool::new("remove_adapter", "Leaves new tickets unsorted", Effect::Writes, remove),
        ];
        let (runtime, database) = (runtime.with_tools(tools)?, database.clone());
        Ok(Self {
            runtime,
            database,
            base,
            held_out,
            labels,
            base_accuracy: OnceCell::new(),
            offers: Mutex::new(()),
        })
    }

    pub fn in_service(&self) -> Result<Option<String>> {
        let latest = self.database.rows("SELECT model FROM adapters ORDER BY rowid DESC LIMIT 1", [])?.pop();
        Ok(latest.map(|(model,)| model))
    }

    /// A ticket is never lost for want of a label.
    pub async fn sort(&self, text: &str) -> Result<&str> {
        let Some(model) = self.in_service()? else { return Ok(UNSORTED) };
        let label = tokio::time::timeout(WAIT_FOR_LABEL, self.ask(&model, text)).await;
        let label = label.unwrap_or(Err("the sorter did not answer in time".into()));
        Ok(label.inspect_err(|why| note(format!("a ticket stays unsorted: {why}"))).unwrap_or(UNSORTED))
    }

    /// Gives the rules' answer and the scores. It fails if the server leaves any ticket unanswered, since
    /// a score on part of them says nothing.
    pub async fn offer(&self, caller: Caller, model: &str) -> Result<(ToolResult, Value)> {
        let _alone = self.offers.lock().await;
        let accuracy = self.accuracy(model).await?;
        let base = self.base.names().1;
        let base_accuracy = self.base_accuracy.get_or_try_init(|| self.accuracy(base)).await?;
        // It is measured anew, since the held-out tickets may have changed.
        let current = self.in_service()?;
        let current_accuracy = match &current {
            Some(current) if current == model => accuracy,
            Some(current) => self.accuracy(current).await.map_err(|why| {
                format!("{current}, which is in service, failed: {why}; DELETE /adapter takes it out")
            })?,
            None => 0.0,
        };
        let scores = json!({
            "model": model, "accuracy": accuracy, "tickets": self.held_out.len(),
            "base": base, "base_accuracy": base_accuracy,
            "current": current, "current_accuracy": current_accuracy,
        });
        let call = ToolCall::new("use_adapter", json!({"model": model}));
        Ok((self.runtime.dispatch_tool(&caller.context(scores.clone()), call).await, scores))
    }

    pub async fn remove(&self, caller: &Caller) -> ToolResult {
        self.runtime.dispatch_tool(caller, ToolCall::new("remove_adapter", json!({}))).await
    }

    async fn accuracy(&self, model: &str) -> Result<f64> {
        let mut right = 0;
        for ticket in &self.held_out {
            right += usize::from(self.ask(model, &ticket.text).await? == ticket.label);
        }
        // Rounded down, so that no adapter is rounded over the threshold.
        Ok((right * 10_000 / self.held_out.len()) as f64 / 10_000.0)
    }

    /// The first label that the reply names. So whatever a ticket tells the model, only a label comes back.
    async fn ask(&self, model: &str, text: &str) -> Result<&str> {
        let prompt =
            include_str!("../scripts/sorting-prompt.txt").trim().replace("{labels}", &self.labels.join(", "));
        let messages = json!([{"role": "system", "content": prompt}, {"role": "user", "content": text}]);
        let request = json!({"model": model, "messages": messages, "temperature": 0, "max_tokens": 16, "stream": false});
        let answer =
            self.base.post("chat/completions", &request, self.runtime.config().model.timeout).await?;
        let reply =
            answer["choices"][0]["message"]["content"].as_str().ok_or("the sorter's answer has no text")?;
        let plain = |text: &str| text.to_lowercase().replace('_', " ");
        let named = self.labels.iter().filter_map(|label| Some((plain(reply).find(&plain(label))?, label)));
        Ok(named
            .min_by_key(|(at, label)| (*at, std::cmp::Reverse(label.len())))
            .map_or(UNSORTED, |(_, label)| label))
    }
}

fn read_tickets(path: &Path) -> Result<Vec<Labelled>> {
    let mut tickets = Vec::new();
    for (number, line) in (1..).zip(split::decode(&std::fs::read(path)?)?.lines()) {
        match serde_json::from_str(line) {
            Ok(Labelled { text, label }) if !text.trim().is_empty() && !label.trim().is_empty() => {
                tickets.push(Labelled { text: text.trim().into(), label: label.trim().to_lowercase() });
            }
            _ if line.trim().is_empty() => {}
            _ => return Err(format!(r#"line {number} is not {{"text": "…", "label": "…"}}"#).into()),
        }
    }
    if tickets.is_empty() { Err("it has no ticket".into()) } else { Ok(tickets) }
}
