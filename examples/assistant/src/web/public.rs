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
use crate::answer::{Answer, EARLIER_TURNS};
use crate::sorter::UNSORTED;
use crate::tickets::Ticket;
use crate::{Desk, Result};

const PASS: &str = "x-visitor-pass";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    question: String,
}

pub async fn ask(
    State(desk): Shared,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    Body(Question { question }): Body<Question>,
) -> Result<Json<Value>, Problem> {
    if question.trim().is_empty() {
        return Err(Problem::invalid("Please write a question."));
    }
    let visitor = admit(&desk, peer, &headers, question.len()).await?;
    let turns = turns_of(&desk, &visitor)?;
    let earlier = turns[turns.len().saturating_sub(EARLIER_TURNS)..].iter();
    let earlier = earlier.map(|turn| (turn.question.clone(), turn.text.clone())).collect();
    let answer = desk.answers.ask(caller_for(&visitor), earlier, question.trim()).await?;

    // Once its pass has ended, nobody can read a conversation again.
    let lifetime = VisitorLimits::default().pass_lifetime.as_secs_f64();
    desk.database.execute("DELETE FROM turns WHERE at < unixepoch() - ?1", [lifetime])?;
    desk.database.execute(
        "INSERT INTO turns (visitor, answer) VALUES (?1, ?2)",
        (&visitor.id, json!(answer).to_string()),
    )?;
    shown_to(&desk, &visitor)
}

pub async fn send_ticket(
    State(desk): Shared,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    Body(mut ticket): Body<Ticket>,
) -> Result<Json<Value>, Problem> {
    let visitor = admit(&desk, peer, &headers, ticket.subject.len() + ticket.details.len()).await?;
    let details = screened(&desk, &caller_for(&visitor), &ticket.details).await.ok_or(Stop::InputRefused)?;
    ticket.label = match &desk.sorter {
        Some(sorter) => sorter.sort(&details).await?.into(),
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

pub async fn conversation(State(desk): Shared, headers: HeaderMap) -> Result<Json<Value>, Problem> {
    shown_to(&desk, &desk.visitors.recognise(header(&headers, PASS).unwrap_or_default())?)
}

/// Runs docket's guards. Nothing that costs money comes before this.
async fn admit(desk: &Desk, peer: SocketAddr, headers: &HeaderMap, bytes: usize) -> Result<Visitor, Problem> {
    let forwarded =
        headers.get_all("x-forwarded-for").iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
    let forwarded_for = &forwarded.collect::<Vec<_>>().join(",");
    let [origin, bot_token, pass] = ["origin", "x-bot-token", PASS].map(|name| header(headers, name));
    Ok(desk.visitors.admit(Visit { bytes, origin, peer: peer.ip(), forwarded_for, bot_token, pass }).await?)
}

fn caller_for(visitor: &Visitor) -> Caller {
    Caller::new("chat").role("visitor").run(&visitor.id).context(json!({"visitor": visitor.id}))
}

fn turns_of(desk: &Desk, visitor: &Visitor) -> Result<Vec<Answer>> {
    let rows = desk
        .database
        .rows::<(String,)>("SELECT answer FROM turns WHERE visitor = ?1 ORDER BY rowid", [&visitor.id])?;
    rows.iter().map(|(answer,)| Ok(serde_json::from_str(answer)?)).collect()
}

fn shown_to(desk: &Desk, visitor: &Visitor) -> Result<Json<Value>, Problem> {
    let (turns, tickets) = (turns_of(desk, visitor)?, desk.tickets.of_visitor(&visitor.id)?);
    Ok(Json(json!({"pass": visitor.pass, "turns": turns, "tickets": tickets})))
}
