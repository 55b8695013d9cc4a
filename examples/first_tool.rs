use docket_runtime::{Caller, Effect, Runtime, Tool, ToolCall};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Ticket {
    title: String,
}

#[tokio::main]
async fn main() -> Result<(), docket_runtime::Error> {
    let open = async |ticket: Ticket| Ok(format!("opened: {}", ticket.title));
    let tool = Tool::new("open_ticket", "Opens a support ticket", Effect::Writes, open);
    let runtime = Runtime::builder().tool(tool).build()?;

    let call = ToolCall::new("open_ticket", r#"{"title": "Printer jam"}"#);
    let result = runtime.dispatch_tool(&Caller::new("helpdesk"), call).await;
    println!("{}", result.text());
    Ok(())
}
