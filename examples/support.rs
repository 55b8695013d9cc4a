//! A support agent's calls, as a model would send them, going through one checkpoint.
//!
//! The calls are scripted. Everything else is real, in a scratch home that is deleted afterwards.

use std::io::IsTerminal;
use std::time::Duration;

use docket_runtime::audit::Filter;
use docket_runtime::{
    Answer, Approvals, Caller, Effect, Home, Request, Runtime, Tool, ToolCall, os_user, render_call,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;

#[derive(Deserialize, JsonSchema)]
struct Customer {
    /// The customer's e-mail address.
    email: String,
}

#[derive(Deserialize, JsonSchema)]
struct Ticket {
    title: String,
    /// What the customer reported.
    details: String,
}

const NEVER_DELETE: &str = r#"{
  "id": "never-delete-customers",
  "match": {"type": "tool", "names": ["delete_customer"]},
  "action": "block",
  "message": "Only the privacy team deletes customers."
}"#;

fn tools() -> [Tool; 3] {
    let lookup = async |customer: Customer| Ok(json!({"email": customer.email, "plan": "team"}));
    let open = async |ticket: Ticket| {
        Ok(format!("Opened T-1: {} ({} bytes of details)", ticket.title, ticket.details.len()))
    };
    let delete = async |customer: Customer| Ok(format!("Deleted {}", customer.email));
    [
        Tool::new("lookup_customer", "Finds a customer", Effect::Reads, lookup),
        Tool::new("open_ticket", "Opens a support ticket", Effect::Writes, open),
        Tool::new("delete_customer", "Deletes a customer", Effect::Writes, delete),
    ]
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let scratch = tempfile::Builder::new().prefix("docket-").tempdir()?;
    let home = Home::at(scratch.path());
    home.init()?;

    let (new_requests, requests) = mpsc::unbounded_channel();
    let runtime = Runtime::builder()
        .home(home.clone())
        .policy(NEVER_DELETE)
        .on_request(move |request| drop(new_requests.send(request.clone())))
        .build()?
        .with_tools(tools())?;
    let at_terminal = std::io::stdin().is_terminal();
    tokio::spawn(ask_here(requests, runtime.approvals(), home, at_terminal));

    let caller = Caller::new("helpdesk").role("support").timeout(Duration::from_secs(if at_terminal {
        120
    } else {
        3
    }));
    let customer = json!({"email": "ana@example.com"});
    let ticket =
        json!({"title": "Sync fails", "details": "It cannot reach postgres://app:s3cr3t-pw@db/main"});
    for (heading, name, arguments) in [
        ("A lookup only reads, so it passes.", "lookup_customer", &customer),
        ("A ticket waits for a person. The password in it is masked.", "open_ticket", &ticket),
        ("A policy forbids deleting a customer.", "delete_customer", &customer),
    ] {
        println!("\n{heading}\n  call:   {}", render_call(name, &runtime.redactor().value(arguments)));
        let from_model = json!({"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments.to_string()}});
        let result = runtime.dispatch_tool(&caller, ToolCall::from_openai(&from_model)).await;
        println!("  result: {}", result.text());
    }

    println!("\nAll of it is in the log.");
    for entry in runtime.audit().last(20, &Filter::default())? {
        println!(
            "  {}  {:18}  {:8}  {}",
            entry.seq,
            entry.action,
            entry.actor,
            entry.detail["tool"].as_str().unwrap_or("")
        );
    }
    let verification = runtime.audit().verify(None, &mut |_, _| {})?;
    match verification.fault {
        None => println!("The log verifies: {} entries.", verification.entries),
        Some(fault) => return Err(fault.reason.into()),
    }
    Ok(())
}

/// A channel of the app's own: it takes the answer from this terminal.
async fn ask_here(
    mut requests: mpsc::UnboundedReceiver<Request>,
    approvals: Approvals,
    home: Home,
    at_terminal: bool,
) {
    while let Some(Request { token, reason, .. }) = requests.recv().await {
        println!("  held:   {reason}\n  From another terminal: {} approve {token}", home.command());
        if !at_terminal {
            println!("  There is no terminal here to ask, so this times out in 3 seconds.");
            continue;
        }
        println!("  Or answer here. Approve? Type y or n, then Enter.");
        let (sender, line) = tokio::sync::oneshot::channel();
        // A plain thread, which does not keep the program alive if the answer comes from elsewhere.
        std::thread::spawn(move || sender.send(std::io::stdin().lines().next()));
        if let Ok(Some(Ok(line))) = line.await {
            let yes = ["y", "yes"].contains(&line.trim().to_lowercase().as_str());
            let answer = if yes { Answer::grant(os_user()) } else { Answer::deny(os_user()) };
            if let Err(error) = approvals.answer(&token, answer).await {
                eprintln!("{error}");
            }
        }
    }
}
