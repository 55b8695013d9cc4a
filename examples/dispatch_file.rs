//! Sends each call in a file through `dispatch_tool`, then checks the log against what happened.
//!
//! A line is `{"tool": {"name", "description", "parameters"}, "arguments": {…}}`. Each tool writes,
//! and returns its arguments; a script approves what the policies hold. It uses a scratch home with
//! the starter policies, or the home given as a second argument.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader};

use docket_runtime::audit::Filter;
use docket_runtime::{Answer, Caller, Effect, Home, RefusalKind, Runtime, Tool, ToolCall};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct Row {
    tool: Definition,
    arguments: Value,
}

#[derive(Deserialize)]
struct Definition {
    name: String,
    #[serde(default)]
    description: String,
    parameters: Value,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut given = std::env::args_os().skip(1);
    let file = std::fs::File::open(given.next().ok_or("usage: dispatch_file CALLS.jsonl [HOME]")?)?;
    let scratch = tempfile::tempdir()?;
    let home = given.next().map_or_else(|| Home::at(scratch.path()), Home::at);
    home.init()?;
    let runtime = Runtime::builder()
        .home(home)
        .on_request(|_| {})
        .approver(|_| Some(Answer::grant("script")))
        .build()?;

    let caller = Caller::new("dispatch-file");
    let (mut ran, mut refused) = (Vec::new(), BTreeMap::<String, usize>::new());
    for (index, line) in BufReader::new(file).lines().enumerate() {
        let line = line?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            continue;
        }
        let Row { tool, arguments } =
            serde_json::from_str(line).map_err(|error| format!("line {}: {error}", index + 1))?;
        let echo = Tool::with_schema(
            &tool.name,
            &tool.description,
            Effect::Writes,
            tool.parameters,
            async |arguments: Value| Ok(arguments),
        );
        // One name has different schemas on different lines, so each line gets a registry of its own.
        let result = runtime
            .with_tools([echo])?
            .dispatch_tool(&caller, ToolCall::new(tool.name, arguments.to_string()))
            .await;
        match result.refusal() {
            None => ran.push(result.call),
            Some(refusal) => {
                eprintln!("line {}: {refusal}", index + 1);
                *refused.entry(refusal.kind.to_string()).or_default() += 1;
            }
        }
    }

    let entries = runtime.audit().last(usize::MAX, &Filter::default())?;
    let outcomes: HashMap<_, _> = entries
        .iter()
        .filter_map(|entry| Some((entry.detail["call"].as_str()?, entry.outcome.as_deref()?)))
        .collect();
    let recorded = ran.iter().filter(|call| outcomes.get(call.as_str()) == Some(&"ok")).count();
    let verification = runtime.audit().verify(None, &mut |_, _| {})?;
    println!("{} ran, {recorded} of them with a decision and an outcome in the log.", ran.len());
    refused.iter().for_each(|(kind, count)| println!("{count} refused as {kind}."));
    if let Some(fault) = verification.fault {
        return Err(fault.reason.into());
    }
    println!("The log verifies: {} entries.", verification.entries);
    if recorded < ran.len() || refused.contains_key(&RefusalKind::InvalidCall.to_string()) {
        return Err("some calls were invalid or went unrecorded".into());
    }
    Ok(())
}
