//! A Bot API server with Telegram's documented limits and errors.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::extract::{FromRequest, Multipart, Path, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use docket_tests::{eventually, host};
use serde_json::{Value, json};

pub const TOKEN: &str = "123456:TEST-only_not-a-real-bot";

#[derive(Default)]
pub struct World {
    /// The bot's messages as they now stand. A message's id is its index.
    pub messages: Vec<Value>,
    pub documents: Vec<String>,
    pub toasts: Vec<String>,
    /// Requests that broke a rule of the API.
    pub violations: Vec<String>,
    /// Errors for the next calls of a method.
    pub faults: HashMap<&'static str, VecDeque<Value>>,
    pub migrated: HashMap<i64, i64>,
    /// The error that every call about one of these chats gets.
    pub closed: HashMap<i64, Value>,
    pub has_webhook: bool,
    pub is_down: bool,
    pub refused_while_down: usize,
    updates: VecDeque<Value>,
    all_updates: Vec<Value>,
    last_sent: HashMap<i64, Instant>,
    no_sending_until: Option<Instant>,
}

#[derive(Clone)]
pub struct BotApi {
    world: Arc<Mutex<World>>,
    pub url: String,
}

pub fn error(code: u16, description: &str) -> Value {
    json!({"ok": false, "error_code": code, "description": description})
}

pub fn too_many(seconds: u64) -> Value {
    let mut error = error(429, &format!("Too Many Requests: retry after {seconds}"));
    error["parameters"] = json!({"retry_after": seconds});
    error
}

fn chat(id: i64) -> Value {
    if id > 0 {
        json!({"id": id, "type": "private"})
    } else {
        json!({"id": id, "type": "group", "title": "Ops"})
    }
}

fn user(id: i64) -> Value {
    json!({"id": id, "is_bot": false, "first_name": "Tester"})
}

fn message(id: usize, in_chat: i64, text: &str) -> Value {
    json!({"message_id": id, "date": 1_700_000_000, "chat": chat(in_chat), "text": text})
}

impl BotApi {
    pub fn start() -> Self {
        let world = Arc::<Mutex<World>>::default();
        world.lock().unwrap().messages.push(json!({"text": ""}));
        Self {
            url: host(
                Router::new().route("/{bot}/{method}", axum::routing::post(serve)).with_state(world.clone()),
            ),
            world,
        }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub fn environment<'a>(&'a self, more: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
        let own = [
            ("DOCKET_TELEGRAM_TOKEN", TOKEN),
            ("DOCKET_TELEGRAM_API_URL", &self.url),
            ("NO_PROXY", "127.0.0.1"),
        ];
        [&own, more].concat()
    }

    /// Waits for a message that holds all of `words`.
    pub fn message_with(&self, words: &[&str]) -> (usize, Value) {
        let fits =
            |message: &Value| words.iter().all(|word| message["text"].as_str().unwrap().contains(word));
        eventually(&format!("a message with {words:?}"), || {
            self.world().messages.iter().cloned().enumerate().rfind(|(_, message)| fits(message))
        })
    }

    fn push(&self, kind: &str, content: Value) {
        let mut world = self.world();
        let update = json!({"update_id": world.all_updates.len() + 1, kind: content});
        world.all_updates.push(update.clone());
        world.updates.push_back(update);
    }

    pub fn say(&self, from: i64, in_chat: i64, text: &str, reply_to: Option<usize>) {
        let mut said = message(1_000_000, in_chat, text);
        said["from"] = user(from);
        reply_to.into_iter().for_each(|id| said["reply_to_message"] = message(id, in_chat, "earlier"));
        self.push("message", said);
    }

    pub fn deliver_again(&self, text: &str) {
        let mut world = self.world();
        let update = world.all_updates.iter().find(|update| update["message"]["text"] == text).cloned();
        world.updates = update.into_iter().collect();
    }

    pub fn press(&self, from: i64, data: &str) {
        self.push(
            "callback_query",
            json!({"id": "1", "from": user(from), "chat_instance": "1", "data": data}),
        );
    }

    /// Presses a message's button, and returns what the bot answers.
    pub fn press_button(&self, from: i64, message: &Value, label: &str) -> String {
        let rows = message["reply_markup"]["inline_keyboard"].as_array().unwrap();
        let button = rows
            .iter()
            .flat_map(|row| row.as_array().unwrap())
            .find(|button| button["text"] == label)
            .unwrap();
        let before = self.world().toasts.len();
        self.press(from, button["callback_data"].as_str().unwrap());
        eventually("the press is answered", || self.world().toasts.get(before).cloned())
    }
}

async fn serve(
    State(world): State<Arc<Mutex<World>>>,
    Path((bot, method)): Path<(String, String)>,
    request: Request,
) -> Response {
    let method = method.to_lowercase();
    let mut given = json!({});
    if method == "senddocument" {
        let mut form = Multipart::from_request(request, &()).await.unwrap();
        while let Some(field) = form.next_field().await.unwrap() {
            let name = if field.file_name().is_some() { "file" } else { field.name().unwrap() }.to_owned();
            let text = field.text().await.unwrap();
            given[name] = serde_json::from_str(&text).unwrap_or(text.into());
        }
    } else if let Ok(Json(body)) = Json::from_request(request, &()).await {
        given = body;
    }
    let held_until = Instant::now() + Duration::from_millis(300);
    loop {
        let answer = {
            let mut world = world.lock().unwrap();
            if world.is_down {
                world.refused_while_down += 1;
                return (StatusCode::NOT_FOUND, format!("<html>no route to /{bot}</html>")).into_response();
            }
            if bot == format!("bot{TOKEN}") {
                world.handle(&method, &given)
            } else {
                Err(error(401, "Unauthorized"))
            }
        };
        match answer {
            Ok(none) if none == json!([]) && Instant::now() < held_until => {
                tokio::time::sleep(Duration::from_millis(2)).await
            }
            Ok(result) => return Json(json!({"ok": true, "result": result})).into_response(),
            Err(error) => {
                let status = StatusCode::from_u16(error["error_code"].as_u64().unwrap() as u16).unwrap();
                return (status, Json(error)).into_response();
            }
        }
    }
}

impl World {
    fn handle(&mut self, method: &str, given: &Value) -> Result<Value, Value> {
        if let Some(fault) = self.faults.get_mut(method).and_then(VecDeque::pop_front) {
            let wait = fault["parameters"]["retry_after"].as_u64();
            self.no_sending_until = wait.map(|seconds| Instant::now() + Duration::from_secs(seconds));
            return Err(fault);
        }
        let in_chat = given["chat_id"].as_i64().unwrap_or_default();
        if let Some(error) = self.closed.get(&in_chat) {
            return Err(error.clone());
        }
        if let Some(new) = self.migrated.get(&in_chat) {
            let mut error = error(400, "Bad Request: group chat was upgraded to a supergroup chat");
            error["parameters"] = json!({"migrate_to_chat_id": new});
            return Err(error);
        }
        match method {
            "getme" => Ok(json!({
                "id": 123_456, "is_bot": true, "first_name": "docket", "username": "test_bot", "can_join_groups": true,
                "can_read_all_group_messages": false, "supports_inline_queries": false, "has_main_web_app": false,
            })),
            "deletewebhook" => Ok((self.has_webhook = false, true).1.into()),
            "getupdates" if self.has_webhook => Err(error(
                409,
                "Conflict: can't use getUpdates method while webhook is active; use deleteWebhook to delete the webhook first",
            )),
            "getupdates" => {
                self.updates.retain(|update| update["update_id"].as_i64() >= given["offset"].as_i64());
                Ok(self.updates.iter().take(100).cloned().collect())
            }
            "answercallbackquery" => {
                let text = given["text"].as_str().unwrap_or_default();
                self.require(text.encode_utf16().count() <= 200, "MESSAGE_TOO_LONG")?;
                self.toasts.push(text.into());
                Ok(true.into())
            }
            "senddocument" => {
                self.take_turn(in_chat)?;
                self.documents.push(given["file"].as_str().unwrap().into());
                Ok(message(2_000_000, in_chat, "a file"))
            }
            "sendmessage" => {
                self.check(given)?;
                self.take_turn(in_chat)?;
                self.messages.push(given.clone());
                Ok(message(self.messages.len() - 1, in_chat, "sent"))
            }
            "editmessagetext" => {
                self.check(given)?;
                let id = given["message_id"].as_u64().unwrap() as usize;
                self.require(self.messages[id]["chat_id"] == in_chat, "message to edit not found")?;
                self.require(self.messages[id]["text"] != given["text"], "message is not modified")?;
                self.messages[id] = given.clone();
                Ok(message(id, in_chat, "edited"))
            }
            _ => Err(error(404, "Not Found")),
        }
    }

    fn require(&mut self, holds: bool, or_else: &str) -> Result<(), Value> {
        self.violations.extend((!holds).then(|| or_else.to_owned()));
        holds.then_some(()).ok_or_else(|| error(400, &format!("Bad Request: {or_else}")))
    }

    fn check(&mut self, given: &Value) -> Result<(), Value> {
        let units = given["text"].as_str().unwrap().encode_utf16().count() as u64;
        self.require((1..=4096).contains(&units), "message is too long, or empty")?;
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let end = |entity: &Value| entity["offset"].as_u64().unwrap() + entity["length"].as_u64().unwrap();
        self.require(
            list(&given["entities"]).iter().all(|entity| end(entity) <= units),
            "can't parse entities",
        )?;
        let buttons: Vec<_> = list(&given["reply_markup"]["inline_keyboard"]).iter().flat_map(list).collect();
        self.require(
            buttons.iter().all(|button| button["callback_data"].as_str().unwrap().len() <= 64),
            "BUTTON_DATA_INVALID",
        )
    }

    /// One message a second in a chat.
    fn take_turn(&mut self, in_chat: i64) -> Result<(), Value> {
        self.require(
            self.no_sending_until.is_none_or(|until| Instant::now() >= until),
            "sent before retry_after",
        )?;
        if self.last_sent.get(&in_chat).is_some_and(|last| last.elapsed() < Duration::from_secs(1)) {
            return Err(too_many(1));
        }
        self.last_sent.insert(in_chat, Instant::now());
        Ok(())
    }
}
