//! Takes each ticket through the checkpoint, where it waits for a lead.
//!
//! A ticket's call is made twice. The first time, docket parks it and asks the leads. Once they have
//! answered or the time is up, the same call runs the tool or says why not. So a ticket outlasts a restart.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use docket_runtime::{
    ApprovalMode, CallError, Caller, Clock, Effect, RefusalKind, Request, RunningCall, Runtime, State, Tool,
    ToolCall, ToolResult,
};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::database::Database;
use crate::{Result, note};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

/// Reading one checks it, so a lead's edit meets the same checks as a visitor's form.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ticket {
    #[serde(deserialize_with = "subject")]
    pub subject: String,
    #[serde(deserialize_with = "details")]
    pub details: String,
    #[serde(deserialize_with = "email")]
    pub email: String,
    /// The sorter sets this, whatever the form says.
    #[serde(default)]
    pub label: String,
}

fn subject<'a, D: Deserializer<'a>>(field: D) -> Result<String, D::Error> {
    let is_good = |text: &str| (5..=120).contains(&text.chars().count()) && !text.contains(char::is_control);
    read_if(field, is_good, "The subject must be one line of 5 to 120 characters.")
}

fn details<'a, D: Deserializer<'a>>(field: D) -> Result<String, D::Error> {
    let is_hidden = |c: char| c.is_control() && !c.is_ascii_whitespace();
    let is_good = |text: &str| (10..=2000).contains(&text.chars().count()) && !text.contains(is_hidden);
    read_if(field, is_good, "The details must be plain text of 10 to 2,000 characters.")
}

fn email<'a, D: Deserializer<'a>>(field: D) -> Result<String, D::Error> {
    let is_plain =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "._+-'".contains(c));
    let is_good = |text: &str| {
        let (name, domain) = text.split_once('@').unwrap_or_default();
        text.len() <= 254 && is_plain(name) && domain.contains('.') && domain.split('.').all(is_plain)
    };
    read_if(field, is_good, "Please give one e-mail address, such as name@example.com.")
}

fn read_if<'a, D: Deserializer<'a>>(
    field: D,
    is_good: impl Fn(&str) -> bool,
    fault: &str,
) -> Result<String, D::Error> {
    let text = String::deserialize(field)?.trim().to_owned();
    if is_good(&text) { Ok(text) } else { Err(D::Error::custom(fault)) }
}

/// Call your own ticket system here. This runs only after a lead's yes, and at most once for each ticket.
/// If it fails, the visitor reads that the ticket could not be opened.
async fn open_ticket(_number: i64, _ticket: &Ticket) -> Result<()> {
    Ok(())
}

/// The tool. It records its own success, with any edit of the lead's, since docket would refuse to repeat
/// the call after a crash, and a rule may withhold its result.
async fn open_and_record(database: Database, ticket: Ticket, call: RunningCall) -> Result<&'static str> {
    let number = call.context["ticket"].as_i64().ok_or("the call names no ticket")?;
    open_ticket(number, &ticket).await?;
    let sql =
        "UPDATE tickets SET state = 'opened', fields = ?2, ended_at = strftime('%FT%TZ') WHERE number = ?1";
    database.execute(sql, (number, json!(ticket).to_string()))?;
    Ok("The ticket is open.")
}

pub struct Tickets {
    runtime: Runtime,
    database: Database,
    /// A grant holds in one folder only, so that must not depend on where the desk was started.
    workspace: PathBuf,
}

impl Tickets {
    pub fn new(runtime: &Runtime, database: &Database, workspace: &Path) -> Result<Self> {
        let own = database.clone();
        let open = move |ticket, call| open_and_record(own.clone(), ticket, call);
        let runtime =
            runtime.with_tools([Tool::with_call("open_ticket", "Opens a ticket", Effect::Writes, open)])?;
        Ok(Self { runtime, database: database.clone(), workspace: workspace.into() })
    }

    /// False if this visitor has a ticket waiting already.
    pub fn add(&self, visitor: &str, ticket: &Ticket) -> Result<bool> {
        let sql = "INSERT INTO tickets (visitor, fields) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        Ok(self.database.execute(sql, (visitor, json!(ticket).to_string()))? > 0)
    }

    pub fn of_visitor(&self, visitor: &str) -> Result<Value> {
        let sql = "SELECT json_object('number', number, 'subject', fields ->> 'subject', 'state', state, 'reason', reason)
            FROM tickets WHERE visitor = ?1 ORDER BY number";
        self.database.json(sql, [visitor])
    }

    pub fn all(&self) -> Result<Value> {
        let sql = "SELECT json_set(fields, '$.number', number, '$.visitor', visitor, '$.state', state,
            '$.reason', reason, '$.sent_at', sent_at, '$.ended_at', ended_at) FROM tickets ORDER BY number";
        self.database.json(sql, [])
    }

    pub async fn keep_up(self: Arc<Self>) {
        loop {
            let looked =
                self.move_on().await.inspect_err(|error| note(format!("tickets are held up: {error}")));
            tokio::time::sleep(if looked.is_ok() { LOOK_EVERY } else { PAUSE_AFTER_FAILURE }).await;
        }
    }

    /// Makes the call for each ticket that is new, or whose leads have had their say.
    async fn move_on(&self) -> Result<()> {
        let sql = "SELECT number, visitor, fields, request FROM tickets WHERE state = 'waiting'";
        let is_with_the_leads =
            |request: Request| request.state == State::Pending && Clock::default().now() < request.expires_at;
        for (number, visitor, fields, token) in
            self.database.rows::<(i64, String, String, Option<String>)>(sql, [])?
        {
            if !self.request(token.as_deref()).await?.is_some_and(is_with_the_leads) {
                self.call(number, &visitor, fields).await?;
            }
        }
        Ok(())
    }

    async fn call(&self, number: i64, visitor: &str, fields: String) -> Result<()> {
        let caller = Caller::new("ticket-form")
            .role("form")
            .run(visitor)
            .context(json!({"visitor": visitor, "ticket": number}))
            .workspace(&self.workspace);
        // With the key, the tool never runs twice for one ticket.
        let parking =
            caller.clone().approval(ApprovalMode::Park).idempotency_key(format!("{visitor} {number}"));
        let result = self.runtime.dispatch_tool(&parking, ToolCall::new("open_ticket", fields)).await;
        let (state, token) =
            (state_after(&result)?, result.refusal().and_then(|refusal| refusal.token.as_deref()));
        let reason = if state == "denied" { self.reason_for_visitor(caller, token).await? } else { None };
        let sql = "UPDATE tickets SET state = ?2, request = ?3, reason = ?4,
            ended_at = iif(?2 = 'waiting', NULL, strftime('%FT%TZ')) WHERE number = ?1 AND state = 'waiting'";
        self.database.execute(sql, (number, state, token, reason)).map(drop)
    }

    /// The lead's reason, if it passes the rules for a reply.
    async fn reason_for_visitor(&self, caller: Caller, token: Option<&str>) -> Result<Option<String>> {
        let Some(said) = self.request(token).await?.and_then(|request| request.answer_reason) else {
            return Ok(None);
        };
        let screened = self.runtime.screen_output(&caller.approval(ApprovalMode::Refuse), &said).await;
        Ok(screened.ok().map(|screened| screened.text))
    }

    async fn request(&self, token: Option<&str>) -> Result<Option<Request>> {
        let Some(token) = token else { return Ok(None) };
        Ok(self.runtime.approvals().get_async(token).await?.ok())
    }
}

fn state_after(result: &ToolResult) -> Result<&'static str> {
    let refusal = match &result.output {
        Ok(_) => return Ok("opened"),
        // If what a rule withholds was a success, the tool has recorded it already.
        Err(CallError::Failed(_) | CallError::Withheld(_)) => return Ok("failed"),
        Err(CallError::Refused(refusal)) => refusal,
    };
    match refusal.kind {
        RefusalKind::ApprovalParked => Ok("waiting"),
        RefusalKind::ApprovalTimeout => Ok("unanswered"),
        RefusalKind::ApprovalDenied => Ok("denied"),
        // These pass once docket's home is mended, so the ticket goes on waiting.
        RefusalKind::GateFailed | RefusalKind::PolicyInvalid | RefusalKind::LogTampered => {
            Err(result.text().into())
        }
        // A rule blocked it, say, or a lead's edit was not valid.
        _ => Ok("failed"),
    }
}
