//! `docket run`: the agent loop, with the built-in tools.

use std::io::ErrorKind;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use docket_runtime::agent::{Agent, Anthropic, Conversation, Event, Model, OpenAi, OpenAiApi, Stop};
use docket_runtime::{Home, ModelSettings, Runtime, Thinking, builtin, visible};

use crate::failure::{Exit, Failure};
use crate::interrupt::unless_interrupted;
use crate::options::{ApprovalOptions, CallerOptions};
use crate::output::{Output, note, plain};

const INSTRUCTIONS: &str = "You work in a project's folder, with the tools given. A call may be refused: read why, and \
do not try to get round it. When you are done, say in a few words what you did.";

/// Give a model a task, with the built-in tools behind the checkpoint
#[derive(clap::Args)]
#[command(after_help = "\
Environment:
  OPENAI_API_KEY, OPENAI_BASE_URL         for --api openai, and any server like it
  ANTHROPIC_API_KEY, ANTHROPIC_BASE_URL   for --api anthropic")]
pub struct Run {
    /// The task. Without one, the parked turn in --conversation is resumed
    #[arg(required_unless_present_any = ["conversation", "prompt_file"])]
    prompt: Option<String>,
    /// The task, from a file; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    prompt_file: Option<PathBuf>,
    /// The model's name
    #[arg(long, env = "DOCKET_MODEL")]
    model: String,
    /// [default: anthropic if only its variables are set, else openai]
    #[arg(long, value_parser = ["openai", "openai-chat", "openai-responses", "anthropic"])]
    api: Option<String>,
    /// How hard the model reasons, such as low or high [default: the model's own]
    #[arg(long, value_name = "LEVEL")]
    reasoning_effort: Option<String>,
    /// adaptive, off, or a budget of tokens [default: the model's own]
    #[arg(long, value_name = "MODE")]
    thinking: Option<Thinking>,
    /// The most tokens in one reply, thinking included
    #[arg(long, value_name = "N")]
    max_tokens: Option<NonZeroU32>,
    /// Go on from this file, if it is there, and save to it
    #[arg(long, value_name = "FILE", required_if_eq("park", "true"))]
    conversation: Option<PathBuf>,
    #[command(flatten)]
    approval: ApprovalOptions,
    #[command(flatten)]
    caller: CallerOptions,
}

impl Run {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        docket_runtime::api::Backend::refuse_server()?;
        let (model, key) = self.model()?;
        let builder = Runtime::builder().home(home.clone()).tools(builtin::tools());
        // A local server's key is often a word such as "none", which must not be masked everywhere.
        let runtime = if key.len() < 16 { builder } else { builder.secret(key) }.build()?;
        let settings = self.settings(runtime.config().model.clone());
        let agent = Agent::new(model, INSTRUCTIONS).settings(settings).on_event(|event| match event {
            Event::Called { tool, refusal: None } => note(plain(format_args!("ran {tool}"))),
            Event::Called { tool, refusal: Some(refusal) } => note(plain(format_args!("{tool}: {refusal}"))),
            _ => {}
        });
        let runtime = match self.caller.lease.as_deref().filter(|lease| !lease.is_empty()) {
            Some(lease) => runtime.offering_task_add(lease)?,
            None => runtime.into(),
        };
        let caller = self.approval.apply(self.caller.caller());
        let mut conversation = self.conversation.as_deref().map(load).transpose()?.unwrap_or_default();
        // Before any tool runs, so that a file that cannot be written loses nothing.
        self.conversation.iter().try_for_each(|file| crate::input::save_json(file, &conversation))?;
        let written = self
            .prompt_file
            .map(|file| crate::input::read_text(&file, runtime.config().turn.input_bytes))
            .transpose()?;
        let turn = match &written.or(self.prompt) {
            Some(prompt) => {
                unless_interrupted(runtime.run_agent_turn(&caller, &agent, &mut conversation, prompt)).await
            }
            None => unless_interrupted(runtime.resume_agent_turn(&caller, &agent, &mut conversation)).await,
        };
        self.conversation.iter().try_for_each(|file| crate::input::save_json(file, &conversation))?;
        if let Err(error) = runtime.end_conversation(&caller, &conversation).await {
            note(plain(format_args!("docket: {error}")));
        }
        let turn = turn?;
        output.data(&turn);
        if turn.stop == Stop::Answered {
            turn.text.lines().for_each(|line| output.text(visible(&line.replace('\t', "    "))));
        } else {
            note(plain(format_args!("docket: stopped: {}", turn.reason)));
        }
        note(turn.usage.map_or("tokens: unknown".into(), |usage| {
            format!("tokens: {} in, {} out", usage.input, usage.output)
        }));
        Ok(if matches!(turn.stop, Stop::ModelFailed | Stop::Failed) {
            Exit::Trouble
        } else {
            Exit::done_if(turn.stop == Stop::Answered)
        })
    }

    /// Each flag overrides its setting in `config.toml`.
    fn settings(&self, mut settings: ModelSettings) -> ModelSettings {
        settings.reasoning_effort = self.reasoning_effort.clone().or(settings.reasoning_effort);
        settings.thinking = self.thinking.or(settings.thinking);
        settings.max_tokens = self.max_tokens.or(settings.max_tokens);
        settings
    }

    fn model(&self) -> Result<(Arc<dyn Model>, String), Failure> {
        let variables = |api: &str| {
            ["BASE_URL", "API_KEY"]
                .map(|name| std::env::var(format!("{api}_{name}")).ok().filter(|value| !value.is_empty()))
        };
        let is_set = |api| variables(api).iter().any(Option::is_some);
        let is_anthropic =
            self.api.as_ref().map_or(is_set("ANTHROPIC") && !is_set("OPENAI"), |api| api == "anthropic");
        let api = if is_anthropic { "ANTHROPIC" } else { "OPENAI" };
        if !is_set(api) {
            return Err(Failure::trouble(format!("set {api}_API_KEY, or {api}_BASE_URL for a local server")));
        }
        let [base, key] = variables(api);
        let key = key.unwrap_or_default();
        let model: Arc<dyn Model> = if is_anthropic {
            Arc::new(Anthropic::new(
                base.as_deref().unwrap_or("https://api.anthropic.com"),
                &key,
                &self.model,
            )?)
        } else {
            let model =
                OpenAi::new(base.as_deref().unwrap_or("https://api.openai.com/v1"), &key, &self.model)?;
            Arc::new(match self.api.as_deref() {
                Some("openai-chat") => model.api(OpenAiApi::Chat),
                Some("openai-responses") => model.api(OpenAiApi::Responses),
                _ => model,
            })
        };
        Ok((model, key))
    }
}

fn load(file: &Path) -> Result<Conversation, Failure> {
    let unreadable = |why: &dyn std::fmt::Display| {
        Failure::trouble(format!("{} is not a saved conversation ({why}); name another file", file.display()))
    };
    match std::fs::read_to_string(file) {
        Ok(text) if text.trim().is_empty() => Ok(Conversation::default()),
        Ok(text) => {
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| unreadable(&error))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Conversation::default()),
        Err(error) => Err(unreadable(&error)),
    }
}
