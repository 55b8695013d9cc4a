//! What the page calls. A browser sends only its new message: the conversation is kept here, so it cannot be forged.

use std::net::SocketAddr;

use axum::Json;
use axum::extract::{ConnectInfo, State};
use axum::http::{HeaderMap, StatusCode};
use docket_runtime::Caller;
use docket_runtime::agent::{Stop, Visit, Visitor, VisitorLimits};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Shared;
use super::request::{Body, Problem, header, screened};
use crate::answer::EARLIER_TURNS;
use crate::sorter::UNSORTED;
use crate::tickets::Ticket;
use crate::{Desk, Result, note};

const PASS: &str = "x-visitor-pass";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    question: String,
}

/// Returns at once, and the page then looks for the reply. So a reload loses neither the pass nor the turn.
pub async fn ask(
    State(desk): Shared,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    Body(Question { question }): Body<Question>,
) -> Result<Json<Value>, Problem> {
    if question.trim().is_empty() {
        return Err(Problem::invalid("Please write a question."));
    }
    let visitor =
        desk.visitors.admit(visit(peer, &headers, &forwarded_for(&headers), question.len())).await?;
    // Once its pass has ended, nobody can read a conversation again.
    let lifetime = VisitorLimits::default().pass_lifetime.as_secs_f64();
    desk.database.execute("DELETE FROM turns WHERE at < unixepoch() - ?1", [lifetime])?;
    let masked = desk.runtime.redactor().text(question.trim());
    let sql = "INSERT INTO turns (visitor, question) VALUES (?1, ?2) RETURNING id";
    let (turn,): (i64,) = desk.database.rows(sql, (&visitor.id, masked.as_str()))?[0];

    let shown = shown_to(&desk, &visitor);
    tokio::spawn(async move {
        if let Err(problem) = answer(&desk, &visitor, turn, question.trim()).await {
            let sql = "UPDATE turns SET text = ?2 WHERE id = ?1";
            let _ = desk.database.execute(sql, (turn, problem.message)).inspect_err(|error| note(error));
        }
    });
    shown
}

async fn answer(desk: &Desk, visitor: &Visitor, turn: i64, question: &str) -> Result<usize, Problem> {
    // A question that the rules refused must not reach the model as history.
    let sql = "SELECT question, text FROM turns WHERE visitor = ?1 AND is_answered ORDER BY id DESC LIMIT ?2";
    let mut earlier = desk.database.rows(sql, (&visitor.id, EARLIER_TURNS as i64))?;
    earlier.reverse();
    let answer = desk.answers.ask(caller_for(visitor), earlier, question).await?;
    let sql = "UPDATE turns SET question = ?2, text = ?3, citations = ?4, is_answered = true WHERE id = ?1";
    Ok(desk
        .database
        .execute(sql, (turn, answer.question, answer.text, json!(answer.citations).to_string()))?)
}

pub async fn send_ticket(
    State(desk): Shared,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    Body(ticket): Body<Ticket>,
) -> Result<Json<Value>, Problem> {
    let bytes = ticket.subject.len() + ticket.details.len();
    let visitor = desk.visitors.admit_ticket(visit(peer, &headers, &forwarded_for(&headers), bytes)).await?;
    let mut ticket = without_secrets(&desk, &caller_for(&visitor), ticket).await?;
    ticket.label = match &desk.sorter {
        Some(sorter) => sorter.sort(&ticket.details).await?.into(),
        None => UNSORTED.into(),
    };
    if !desk.tickets.add(&visitor.id, &ticket)? {
        return Err(Problem::new(
            StatusCode::CONFLICT,
            "ticket_waits",
            "Your last ticket still waits for an answer.",
        ));
    }
    shown_to(&desk, &visitor)
}

/// docket masks a secret for the lead, but gives a tool the real thing. So it is taken out here, and what
/// is opened is what the lead has read.
async fn without_secrets(desk: &Desk, caller: &Caller, mut ticket: Ticket) -> Result<Ticket, Problem> {
    for text in [&mut ticket.subject, &mut ticket.details] {
        *text = screened(desk, caller, text).await.ok_or(Stop::InputRefused)?;
    }
    // docket refuses to write one of its own masks, which would stand in place of a real value.
    let masked = desk.runtime.redactor().value(&json!(ticket));
    let fields = json!(masked).to_string().replace("[REDACTED:", "[removed:");
    serde_json::from_str(&fields).and_then(serde_json::from_value).map_err(Problem::invalid)
}

pub async fn conversation(State(desk): Shared, headers: HeaderMap) -> Result<Json<Value>, Problem> {
    shown_to(&desk, &desk.visitors.recognise(header(&headers, PASS).unwrap_or_default())?)
}

/// What docket's guards go by. Nothing that costs money comes before them.
fn visit<'a>(peer: SocketAddr, headers: &'a HeaderMap, forwarded_for: &'a str, bytes: usize) -> Visit<'a> {
    let [origin, bot_token, pass] = ["origin", "x-bot-token", PASS].map(|name| header(headers, name));
    Visit { bytes, origin, peer: peer.ip(), forwarded_for, bot_token, pass }
}

fn forwarded_for(headers: &HeaderMap) -> String {
    let values = headers.get_all("x-forwarded-for").iter();
    Vec::from_iter(values.map(|value| String::from_utf8_lossy(value.as_bytes()))).join(",")
}

fn caller_for(visitor: &Visitor) -> Caller {
    Caller::new("chat").role("visitor").run(&visitor.id).context(json!({"visitor": visitor.id}))
}

fn shown_to(desk: &Desk, visitor: &Visitor) -> Result<Json<Value>, Problem> {
    let sql = "SELECT json_object('question', question, 'text', text, 'citations', json(citations))
        FROM turns WHERE visitor = ?1 ORDER BY id";
    let (turns, tickets) = (desk.database.json(sql, [&visitor.id])?, desk.tickets.of_visitor(&visitor.id)?);
    Ok(Json(json!({"pass": visitor.pass, "turns": turns, "tickets": tickets})))
}
