//! One table of calls gets the same verdict, access and log entries through every way in.
//!
//! The table is `tests/cases/ways_in.jsonl`. The Python package's own tests run it too.

mod cli;
mod hooks;
mod http;
mod library;
mod proxy;
pub mod site;
mod table;
mod worker;

use docket_tests::is_installed;
use hooks::Host;
use site::Site;
use table::Row;

/// What a way cannot do; all but the last are by its nature. Every difference between the ways is in this type and the list below.
#[derive(Clone, Copy, PartialEq)]
enum Lacks {
    /// It is not told a tool's schema, so it leaves out the row that breaks one.
    Schemas,
    /// It is not told which arguments of an app's tool are paths, so it leaves out those rows.
    DeclaredPaths,
    /// A server's `read` or `write` is not docket's tool of that name, so it leaves out those rows.
    FileTools,
    /// The command runs outside docket's sandbox. It runs every row, and must log no access.
    Sandbox,
    /// It is not told which MCP server a tool belongs to. It runs every row, and logs the server as `unknown`.
    ServerNames,
}

/// Each line makes a test: its name, how many rows it runs, what it lacks, and how it makes the calls.
macro_rules! ways {
    ($($name:ident: $count:literal, [$($lacks:ident),*], $way:expr $(, if $can_run:expr)?;)*) => {$(
        #[test]
        fn $name() {
            $(if !$can_run {
                return;
            })?
            check($count, &[$(Lacks::$lacks),*], $way);
        }
    )*};
}

ways! {
    library_dispatch: 21, [], library::dispatch;
    library_gate: 21, [], library::gate;
    rust_client: 21, [], library::client;
    plain_http: 21, [], http::post;
    local_worker: 21, [], worker::local, if is_installed("python3");
    remote_worker: 21, [], worker::remote, if is_installed("python3");
    cli_exec_and_gate: 18, [Schemas, DeclaredPaths], cli::local;
    cli_with_server: 18, [Schemas, DeclaredPaths, Sandbox], cli::remote;
    claude_code_hook: 18, [Schemas, DeclaredPaths], |site, rows| Host::ClaudeCode.local(site, rows);
    codex_hook: 18, [Schemas, DeclaredPaths], |site, rows| Host::Codex.local(site, rows);
    gemini_hook: 18, [Schemas, DeclaredPaths], |site, rows| Host::Gemini.local(site, rows);
    copilot_hook: 18, [Schemas, DeclaredPaths], |site, rows| Host::Copilot.local(site, rows);
    cursor_hook: 18, [Schemas, DeclaredPaths, Sandbox, ServerNames], |site, rows| Host::Cursor.local(site, rows);
    hook_with_server: 18, [Schemas, DeclaredPaths, Sandbox], |site, rows| Host::ClaudeCode.remote(site, rows);
    mcp_proxy: 15, [DeclaredPaths, FileTools, Sandbox], proxy::call;
}

/// `way` makes the calls in order, and returns what the model would read of each.
fn check(count: usize, lacks: &[Lacks], way: fn(&Site, &[Row]) -> Vec<String>) {
    if !lacks.contains(&Lacks::Sandbox) && !site::has_namespaces("a way in that needs the sandbox") {
        return;
    }
    let site = Site::new();
    let mut rows = table::rows();
    rows.retain(|row| {
        !lacks.iter().any(|lack| match lack {
            Lacks::Schemas => row.schema.is_some(),
            Lacks::DeclaredPaths => row.reads_path.is_some(),
            Lacks::FileTools => row.is_file_tool(),
            Lacks::Sandbox | Lacks::ServerNames => false,
        })
    });
    assert_eq!(rows.len(), count);

    let replies = site.with_approver(&rows, || way(&site, &rows));
    let entries = site.scratch.entries();
    let logged = table::calls_in(&entries);
    assert_eq!((replies.len(), logged.len()), (count, count), "{replies:#?}\n{logged:#?}");

    let mut faults = Vec::new();
    for ((row, reply), logged) in rows.iter().zip(replies).zip(logged) {
        let mut expected = row.expected_log();
        if lacks.contains(&Lacks::Sandbox) {
            expected["access"].take();
        }
        if lacks.contains(&Lacks::ServerNames) {
            expected["tool"] = row.tool.replace("__shop__", "__unknown__").into();
        }
        if logged != expected {
            faults.push(format!("{}:\n  the log has {logged}\n  and not     {expected}", row.name));
        }
        let is_refusal = |text: &str| text.contains("REFUSED");
        if !reply.contains(&row.model_reads)
            || is_refusal(&reply) != is_refusal(&row.model_reads)
            || reply.contains(table::KEY)
        {
            faults.push(format!("{}:\n  the model reads {reply}\n  and not {}", row.name, row.model_reads));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(entries.iter().all(|entry| !entry.to_string().contains(table::KEY)), "the key is in the log");
    site.scratch.assert_verifies();
}
