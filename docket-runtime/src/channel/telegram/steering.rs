//! An approver's orders to the board: adding a task, answering a blocked one, and pausing the swarm.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use teloxide::prelude::*;
use teloxide::types::{InlineKeyboardButton, InlineKeyboardMarkup};

use super::Telegram;
use super::message::{Text, quoting};
use crate::audit::Transaction;
use crate::base::clock::after;
use crate::base::error::{Error, Result};
use crate::board::{Actor, Code, NewTask, Reply, SignalKind, Status, TaskId, Verb, repository_name};
use crate::rules::render::visible;
use crate::store::Durability;

pub(super) const COMMANDS: [&str; 4] = ["task", "unblock", "pause", "resume"];
pub(super) const HELP: &str = "/task TITLE adds a task, and further lines are its body. The first line may also have repository=NAME, workflow=NAME and budget=$5.\nA reply to the signal of a blocked task answers it, as does /unblock ID TEXT.\n/pause stops all claims, and /resume ends that.";
pub(super) const NOT_AN_APPROVER: &str = "You may not steer the swarm here.";
const DRAFTS: &str = "telegram draft";
const DRAFT_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const MOST_BUTTONS: usize = 20;

/// A task that waits for its repository to be chosen. Its texts are masked.
#[derive(Serialize, Deserialize)]
struct Draft {
    task: NewTask,
    repositories: Vec<String>,
    expires_at: Timestamp,
}

/// What the bot says to an order.
pub(super) struct Response {
    pub(super) text: Text,
    pub(super) buttons: Option<InlineKeyboardMarkup>,
}

impl From<Text> for Response {
    fn from(text: Text) -> Self {
        Self { text, buttons: None }
    }
}

/// The first line is the title, with options anywhere in it. The rest is the body.
fn parse_task(text: &str) -> Result<NewTask, String> {
    let (line, body) = text.split_once('\n').unwrap_or((text, ""));
    let (mut task, mut title) = (NewTask { body: body.into(), ..NewTask::default() }, Vec::new());
    for word in line.split_whitespace() {
        let (name, value) = word.split_once('=').unwrap_or_default();
        match name.to_lowercase().as_str() {
            "repository" | "repo" => task.repository = Some(value.into()),
            "workflow" => task.workflow = Some(value.into()),
            "budget" => {
                task.budget =
                    Some(value.parse().map_err(|_| "Write budget=$5, or budget=2000000 for tokens.")?)
            }
            // A mistyped option must not leave a task without its budget.
            name if ["repository", "workflow", "budget"]
                .iter()
                .any(|own| strsim::osa_distance(own, name) == 1) =>
            {
                return Err(format!("{name} is no option; there are repository=, workflow= and budget=."));
            }
            _ => title.push(word),
        }
    }
    task.title = title.join(" ");
    if task.title.is_empty() { Err("Write /task and then a title.".into()) } else { Ok(task) }
}

impl Telegram {
    /// `None` for a stranger.
    pub(super) async fn person(&self, user: UserId) -> Result<Option<Actor>> {
        let name = self.people().await?.remove(&user.0);
        Ok(name.map(|name| Actor::Person(self.checkpoint.config().approvers.name_of(&name).to_owned())))
    }

    /// The inner error says why it was not done. A malformed order is one of those, since its update must not come again.
    async fn order(&self, person: &Actor, verb: Verb) -> Result<Result<Reply, String>> {
        match self.checkpoint.board().act(person, verb).await {
            Ok(reply) if reply.code == Code::Ok => Ok(Ok(reply)),
            Ok(reply) => Ok(Err(reply.reason.unwrap_or_else(|| reply.code.to_string()))),
            Err(Error::Setup(fault)) => Ok(Err(fault)),
            Err(error) => Err(error),
        }
    }

    /// `key` is the same if Telegram delivers the message again.
    pub(super) async fn on_order(
        &self,
        user: UserId,
        command: &str,
        rest: &str,
        key: &str,
    ) -> Result<Response> {
        let Some(person) = self.person(user).await? else {
            return Ok(Text::default().own(NOT_AN_APPROVER).into());
        };
        let (verb, done) = match command {
            "task" => return self.on_task(&person, rest, key).await,
            "unblock" => {
                let (id, note) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
                let Ok(id) = id.parse();
                return self.unblock(&person, id, note).await.map(Response::from);
            }
            // More words may have been meant as a limit on the order, which it does not have.
            _ if !rest.is_empty() => {
                return Ok(Text::default()
                    .own("Nothing was done. Send that command alone: it is for the whole swarm.")
                    .into());
            }
            "pause" => {
                (Verb::Pause {}, "Paused. The attempts that are running go on. /resume ends the pause.")
            }
            _ => (Verb::Resume {}, "Workers may claim tasks again."),
        };
        Ok(self
            .order(&person, verb)
            .await?
            .map_or_else(|why| quoting(&why), |_| Text::default().own(done))
            .into())
    }

    async fn on_task(&self, person: &Actor, text: &str, key: &str) -> Result<Response> {
        let mut task = match parse_task(text) {
            Ok(task) => NewTask { key: Some(format!("telegram {key}")), ..task },
            Err(fault) => return Ok(quoting(&fault).into()),
        };
        if task.repository.is_none() {
            let known = self.checkpoint.board().repositories().await?;
            let mut paths: Vec<_> = known.into_iter().map(|checkout| checkout.path).collect();
            paths.sort();
            if paths.len() > 1 {
                return self.ask_for_repository(task, paths, key).await;
            }
            task.repository = paths.pop();
        }
        Ok(quoting(&self.add(person, task).await?.unwrap_or_else(|why| why)).into())
    }

    /// Says what came of it.
    async fn add(&self, person: &Actor, task: NewTask) -> Result<Result<String, String>> {
        let added = self.order(person, Verb::Add(task)).await?;
        Ok(added
            .and_then(|reply| reply.task.ok_or_else(String::new))
            .map_err(|why| format!("Not added: {why}"))
            .map(|task| {
                let place = task.repository.as_deref().map(|own| format!(" in {}", repository_name(own)));
                let budget = task.budget.map_or("no budget".into(), |budget| format!("a budget of {budget}"));
                let (id, place) = (task.id, place.unwrap_or_default());
                format!("Added {id}{place}, with the workflow {} and {budget}: {}", task.workflow, task.title)
            }))
    }

    async fn ask_for_repository(
        &self,
        task: NewTask,
        repositories: Vec<String>,
        key: &str,
    ) -> Result<Response> {
        let is_unique =
            |name: &str| repositories.iter().filter(|own| repository_name(own) == name).count() == 1;
        let button = |(at, path): (usize, &String)| {
            let label = Some(repository_name(path)).filter(|name| is_unique(name)).unwrap_or(path);
            [InlineKeyboardButton::callback(label, format!("add:{key}:{at}"))]
        };
        let buttons =
            InlineKeyboardMarkup::new(repositories.iter().enumerate().take(MOST_BUTTONS).map(button));
        let redactor = self.checkpoint.board().core.redactor.clone();
        let [title, body] = [&task.title, &task.body].map(|text| redactor.text(text).to_string());
        let text = Text::default()
            .own("Which repository is this task for? For another, send it again with repository=NAME.\n")
            .quoted(&visible(&title), 1000);
        let (task, key) = (NewTask { title, body, ..task }, key.to_owned());
        let keep = move |transaction: &mut Transaction| {
            for (old, draft) in transaction.store.records::<Draft>(DRAFTS)? {
                if draft.expires_at < transaction.now {
                    transaction.store.delete_record(DRAFTS, &old)?;
                }
            }
            let expires_at = after(transaction.now, DRAFT_LIFETIME);
            transaction.store.put_record(DRAFTS, &key, &Draft { task, repositories, expires_at })
        };
        self.checkpoint.core.journal.write(Durability::Synced, keep).await?;
        Ok(Response { text, buttons: Some(buttons) })
    }

    /// `choice` is a draft's key and the number of a repository. Says what came of it.
    pub(super) async fn choose_repository(&self, press: &CallbackQuery, choice: &str) -> Result<String> {
        let Some(person) = self.person(press.from.id).await? else { return Ok(NOT_AN_APPROVER.into()) };
        let (key, at) = choice.split_once(':').unwrap_or_default();
        let draft = self.checkpoint.core.journal.record::<Draft>(DRAFTS, key).await?;
        let chosen =
            draft.filter(|draft| self.checkpoint.core.clock.now() < draft.expires_at).and_then(|draft| {
                let repository = draft.repositories.get(at.parse::<usize>().ok()?)?.clone();
                Some(NewTask { repository: Some(repository), ..draft.task })
            });
        let Some(task) = chosen else { return Ok("That is too old. Send the task again.".into()) };
        let told = self.add(&person, task).await?.unwrap_or_else(|why| why);
        if let Some(shown) = &press.message {
            // If this fails, another press gives the same task.
            let Text { text, entities } = quoting(&told);
            let _ = self.bot.edit_message_text(shown.chat().id, shown.id(), text).entities(entities).await;
        }
        Ok(told)
    }

    /// The text is a note for the next attempt, and may start with `budget=AMOUNT`.
    async fn unblock(&self, person: &Actor, task: TaskId, text: &str) -> Result<Text> {
        let (first, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
        let (budget, note) = match first.to_lowercase().strip_prefix("budget=").map(str::parse) {
            Some(Ok(budget)) => (Some(budget), rest),
            Some(Err(_)) => return Ok(Text::default().own("Write budget=$5, or budget=2000000 for tokens.")),
            None => (None, text),
        };
        Ok(match self.order(person, Verb::Unblock { task, note: Some(note.into()), budget }).await? {
            Ok(Reply { task: Some(task), .. }) if task.status != Status::Blocked => {
                Text::default().own(&format!("{} has your answer, and is {}.", task.id, task.status))
            }
            Ok(reply) => quoting(
                reply
                    .task
                    .and_then(|task| task.reason)
                    .as_ref()
                    .map_or("It is still blocked.", |why| why.as_str()),
            ),
            Err(why) => quoting(&why),
        })
    }

    /// A reply to the message of a signal. It can do no more than unblock that signal's task.
    pub(super) async fn on_reply_to_signal(&self, user: UserId, id: &str, text: &str) -> Result<Text> {
        let Some(person) = self.person(user).await? else { return Ok(Text::default().own(NOT_AN_APPROVER)) };
        let Some(signal) = self.checkpoint.board().signal(id).await?.filter(|signal| signal.answer.is_none())
        else {
            return Ok(Text::default().own("That signal is closed, so nothing was answered."));
        };
        match (signal.kind, signal.task) {
            (SignalKind::BudgetSpent, Some(task)) if text.trim_start().starts_with('$') => {
                self.unblock(&person, task, &format!("budget={}", text.trim_start())).await
            }
            (SignalKind::Blocked | SignalKind::BudgetSpent, Some(task)) => {
                self.unblock(&person, task, text).await
            }
            _ => Ok(Text::default().own("A reply does not answer that signal. Use its buttons.")),
        }
    }
}
