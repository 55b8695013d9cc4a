//! A support desk: a public chat that answers from documents with citations, and opens a ticket only
//! when a lead approves. `docs/assistant.md` is its manual.
//!
//! ```sh
//! cargo run --bin assistant -- examples/assistant/manuals
//! ```
//!
//! A question goes from [`web`] to [`answer`], which uses [`search`]. A document goes through [`split`]
//! into the [`index`]. A ticket gets a label from the [`sorter`], and waits in [`tickets`].

mod answer;
mod database;
mod index;
mod options;
mod search;
mod setup;
mod sorter;
mod split;
mod tickets;
mod web;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use docket_runtime::agent::Visitors;
use docket_runtime::channel::{Server, Tokens};
use docket_runtime::{Runtime, ToolError, visible};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::answer::Answers;
use crate::database::Database;
use crate::index::Index;
use crate::options::{Options, Services};
use crate::sorter::Sorter;
use crate::tickets::Tickets;

type Result<T, E = ToolError> = std::result::Result<T, E>;

/// All that a request may need.
struct Desk {
    /// It has no tools. Each part that has one keeps it to itself.
    runtime: Runtime,
    database: Database,
    keys: Tokens,
    visitors: Visitors,
    index: Arc<Index>,
    answers: Answers,
    tickets: Arc<Tickets>,
    sorter: Option<Sorter>,
}

/// Tells whoever runs the desk. Much of what it tells comes from other machines, so it is escaped.
fn note(what: impl ToString) {
    eprintln!("assistant: {}", visible(&what.to_string()));
}

async fn run(options: Options) -> Result<()> {
    let services = Services::from_env()?;
    options.check(&services)?;
    let summary = services.summary();
    let Services { model, embedder, sorter, bot_check, widget } = services;
    let listener = TcpListener::bind(options.listen).await.map_err(|error| {
        format!("cannot listen on {}: {error}; choose another address with --listen", options.listen)
    })?;
    let address = listener.local_addr()?;

    let home = setup::home(&options.data)?;
    let runtime = Runtime::builder().home(home.clone()).build()?;
    let inbox = Server::bind(&runtime, &options.inbox).await.map_err(|error| format!("--inbox: {error}"))?;
    let database = Database::open(&options.data.join("desk.db"))?;
    let index = Arc::new(Index::new(database.clone(), embedder, runtime.config().model.timeout));
    let sorter = sorter.zip(options.held_out.as_deref());
    let desk = Desk {
        keys: setup::keys(&runtime, &options.data).await?,
        visitors: Visitors::new(&runtime, &options.origins(address), bot_check, options.limits())?,
        answers: Answers::new(&runtime, index.clone(), model, options.least_similarity),
        tickets: Arc::new(Tickets::new(&runtime, &database, home.path())?),
        sorter: sorter
            .map(|(base, held_out)| Sorter::new(&runtime, &database, base, held_out))
            .transpose()?,
        runtime,
        database,
        index,
    };
    if let Some(folder) = &options.documents {
        desk.index.add_folder(folder)?;
    }
    tokio::spawn(desk.index.clone().keep_up());
    tokio::spawn(desk.tickets.clone().keep_up());

    let (lead, data) = (setup::first_lead(&desk.runtime)?, options.data.display());
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    println!("Chat   http://{address}");
    println!("Inbox  {} (signs {lead} in, once)", inbox.sign_in_link(&lead).await?);
    println!("API    http://{address}/v1, with the key in {data}/client.key. Uploads take {data}/editor.key");
    println!("Log    {} audit\n\n{summary}", home.command());

    let routes = web::routes(desk, widget)?.into_make_service_with_connect_info::<SocketAddr>();
    // All that matters is on disk at every moment, so the desk can stop at once.
    tokio::select! {
        served = axum::serve(listener, routes) => served?,
        served = inbox.run(std::future::pending()) => served?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    run(Options::parse()).await.inspect_err(|error| note(error)).map_or(2, |()| 0).into()
}
