//! What an editor's key can do: keep the documents, read the tickets, and choose the adapter.

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use docket_runtime::ToolResult;
use serde_json::{Value, json};

use super::Shared;
use super::request::{Body, Editor, Problem};
use crate::Desk;
use crate::index::Document;
use crate::sorter::{Adapter, Sorter};

pub async fn documents(State(desk): Shared, _: Editor) -> Result<Json<Value>, Problem> {
    Ok(Json(desk.index.status()?))
}

pub async fn upload(
    State(desk): Shared,
    _: Editor,
    Path(name): Path<String>,
    body: Result<Bytes, BytesRejection>,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let bytes =
        body.map_err(|why| Problem::new(why.status(), "size", "Send the whole document, of up to 1 MiB."))?;
    let document = tokio::task::block_in_place(|| Document::read(&name, &bytes));
    desk.index
        .add(document.map_err(|why| Problem::invalid(format!("The document is refused, since {why}.")))?)?;
    Ok((StatusCode::ACCEPTED, Json(json!({"name": name}))))
}

pub async fn remove(State(desk): Shared, _: Editor, Path(name): Path<String>) -> Result<StatusCode, Problem> {
    let missing = || Problem::new(StatusCode::NOT_FOUND, "not_found", "No document has that name.");
    desk.index.remove(&name)?.then_some(StatusCode::NO_CONTENT).ok_or_else(missing)
}

pub async fn tickets(State(desk): Shared, _: Editor) -> Result<Json<Value>, Problem> {
    Ok(Json(json!({"tickets": desk.tickets.all()?})))
}

pub async fn adapter(State(desk): Shared, _: Editor) -> Result<Json<Value>, Problem> {
    Ok(Json(json!({"model": sorter(&desk)?.in_service()?})))
}

pub async fn use_adapter(
    State(desk): Shared,
    Editor(caller): Editor,
    Body(Adapter { model }): Body<Adapter>,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let unmeasured =
        |why| Problem::new(StatusCode::BAD_GATEWAY, "unmeasured", format!("It could not be measured: {why}"));
    let (result, scores) = sorter(&desk)?.offer(caller, &model).await.map_err(unmeasured)?;
    Ok((status_of(&result), Json(json!({"result": result.text(), "scores": scores}))))
}

pub async fn remove_adapter(
    State(desk): Shared,
    Editor(caller): Editor,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let result = sorter(&desk)?.remove(&caller).await;
    Ok((status_of(&result), Json(json!({"result": result.text()}))))
}

fn status_of(result: &ToolResult) -> StatusCode {
    if result.output.is_ok() { StatusCode::OK } else { StatusCode::FORBIDDEN }
}

fn sorter(desk: &Desk) -> Result<&Sorter, Problem> {
    let fix = "Start the desk with SORTER_BASE_URL, SORTER_MODEL and --held-out.";
    desk.sorter.as_ref().ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "no_sorter", fix))
}
