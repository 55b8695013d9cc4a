//! A support assistant: it answers from manuals with citations, and opens a ticket only when a lead approves.
//!
//! ```sh
//! cargo run --example assistant -- examples/assistant/manuals "I forgot my password"
//! cargo run --example assistant -- examples/assistant/manuals --evaluate examples/assistant/questions.jsonl
//! ```
//!
//! It uses the model `DOCKET_MODEL` at `OPENAI_BASE_URL`, with `OPENAI_API_KEY`. The leads are the
//! group `support-leads` in docket's `config.toml`.

mod index;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use docket_runtime::agent::{Agent, Conversation, Model, OpenAi, Stop};
use docket_runtime::{Caller, Effect, Runtime, Tool, ToolError, visible};
use index::Index;
use serde::{Deserialize, Serialize};

type Result<T> = std::result::Result<T, ToolError>;

const ROOM_FOR_PASSAGES: usize = 6000;
const LEAST_RIGHT: f64 = 0.75;
const INSTRUCTIONS: &str = "You are a support assistant. Answer only from the numbered passages below, and cite them \
like [1]. If they do not hold the answer, say so. Open a ticket only if the user asks for one.";

#[derive(Deserialize, Serialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Ticket {
    #[schemars(length(min = 5, max = 120), pattern(r"^[^\r\n]*$"))]
    title: String,
    #[schemars(length(min = 10, max = 4000))]
    description: String,
    /// 1 is the most urgent.
    #[schemars(range(min = 1, max = 4))]
    priority: u8,
}

/// Stands where a call to your ticket system goes.
fn open_ticket(ticket: Ticket) -> Result<&'static str> {
    let mut file = std::fs::File::options().create(true).append(true).open("tickets.jsonl")?;
    writeln!(file, "{}", serde_json::to_string(&ticket)?)?;
    Ok("The ticket is open.")
}

struct Assistant {
    index: Index,
    runtime: Runtime,
    model: Option<Arc<dyn Model>>,
}

struct Answer {
    text: String,
    /// What the text cites, in order of relevance.
    sources: Vec<String>,
}

impl Assistant {
    async fn answer(&self, question: &str) -> Result<Answer> {
        let passages = self.index.search(question, ROOM_FOR_PASSAGES)?;
        let numbered = (1..)
            .zip(&passages)
            .map(|(number, passage)| format!("[{number}] {}", passage.text))
            .collect::<Vec<_>>()
            .join("\n");
        let caller = Caller::new("assistant").role("support");
        let (text, own_citations) = match &self.model {
            None if passages.is_empty() => ("The manuals say nothing about that.".into(), Vec::new()),
            None => (self.runtime.screen_output(&caller, &numbered).await?.text, Vec::new()),
            Some(model) => {
                let agent = Agent::new(model.clone(), format!("{INSTRUCTIONS}\n\n{numbered}"));
                let turn = self
                    .runtime
                    .run_agent_turn(&caller, &agent, &mut Conversation::default(), question)
                    .await;
                match turn.stop {
                    Stop::ModelFailed | Stop::Failed => return Err(turn.reason.to_string().into()),
                    _ => (turn.text, turn.citations),
                }
            }
        };
        // An endpoint that retrieves for itself numbers its own sources.
        let sources = if own_citations.is_empty() {
            let cited = (1..).zip(&passages).filter(|(number, _)| text.contains(&format!("[{number}]")));
            cited
                .map(|(number, passage)| format!("[{number}] {}: {}", passage.file, passage.section))
                .collect()
        } else {
            let source = |citation: &serde_json::Value| {
                citation["source"].as_str().map(|source| format!("[{}] {source}", citation["index"]))
            };
            own_citations
                .iter()
                .map(|citation| source(citation).unwrap_or_else(|| citation.to_string()))
                .collect()
        };
        Ok(Answer { text, sources })
    }

    /// An answer is right if its first source is the expected section, or if it has none where none is expected.
    async fn evaluate(&self, questions: &str) -> Result<bool> {
        #[derive(Deserialize)]
        struct Case {
            question: String,
            section: Option<String>,
        }
        let (mut right, mut all) = (0, 0);
        for case in serde_json::Deserializer::from_str(questions.trim_start_matches('\u{feff}')).into_iter() {
            let Case { question, section } = case?;
            let sources = self.answer(&question).await?.sources;
            let cited =
                sources.first().map(|source| source.split_once(": ").map_or("", |(_, section)| section));
            all += 1;
            if cited == section.as_deref() {
                right += 1
            } else {
                println!("wrong: {question} (cited {cited:?})")
            }
        }
        println!("{right} of {all} right");
        Ok(f64::from(right) / f64::from(all) >= LEAST_RIGHT)
    }
}

async fn run() -> Result<bool> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [manuals, words @ ..] = &arguments[..] else {
        return Err("give a folder of manuals, then a question or --evaluate FILE".into());
    };
    let mut index = Index::open(Path::new(":memory:"))?;
    index.read_folder(Path::new(manuals))?;
    let variable = |name| std::env::var(name).unwrap_or_default();
    let model: Option<Arc<dyn Model>> = match variable("OPENAI_BASE_URL").as_str() {
        "" => {
            eprintln!("OPENAI_BASE_URL is not set, so there is no model. The answers quote the manuals.");
            None
        }
        base => Some(Arc::new(OpenAi::new(base, &variable("OPENAI_API_KEY"), &variable("DOCKET_MODEL"))?)),
    };
    let tool = Tool::blocking("open_ticket", "Opens a support ticket", Effect::Writes, open_ticket);
    let runtime = Runtime::builder().policy(include_str!("policies.json")).tool(tool).build()?;
    let assistant = Assistant { index, runtime, model };
    if let [flag, file] = words
        && flag == "--evaluate"
    {
        return assistant.evaluate(&std::fs::read_to_string(file)?).await;
    }
    let Answer { text, sources } = assistant.answer(&words.join(" ")).await?;
    text.lines()
        .chain([""])
        .chain(sources.iter().map(String::as_str))
        .for_each(|line| println!("{}", visible(line)));
    Ok(true)
}

#[tokio::main]
async fn main() -> ExitCode {
    let is_good = run().await.inspect_err(|error| eprintln!("assistant: {error}"));
    is_good.map_or(2, |is_good| u8::from(!is_good)).into()
}
