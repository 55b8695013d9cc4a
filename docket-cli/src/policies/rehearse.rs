//! `docket policies test`.

use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};

use docket_runtime::policy::{Hook, Verdict};
use docket_runtime::{DescribedCall, Home, Played, Rehearsal, Rehearsed, Scenario, ToolSpec};
use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::input;
use crate::options::CallerOptions;
use crate::output::{self, BAD, FAINT, Output, Paint, count, plain, shorten};

/// Give the verdict on a call or a text; with neither, run every policy's examples
///
/// Nothing runs and nothing is stored. Any verdict is status 0; a failed example, or a line of --calls whose "expect" is not met, is 1.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("input").args(["hook", "tool", "command", "calls"])), after_help = "\
Examples:
  docket policies test
  docket policies test --tool refund --args '{\"amount\": 900}'
  docket policies test --command 'git push --force'
  docket policies test pre_output support 'Your card is 4111 1111 1111 1111'")]
pub struct Test {
    /// pre_input, pre_tool_call, post_tool_call or pre_output
    #[arg(requires = "text")]
    hook: Option<Hook>,
    /// The role to judge the text for
    #[arg(value_name = "ROLE")]
    text_role: Option<String>,
    /// The text; at pre_tool_call, a rendered call
    #[arg(allow_hyphen_values = true)]
    text: Option<String>,
    /// Judge a call to this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Its arguments: a JSON object, @FILE, or - for standard input
    #[arg(long, value_name = "JSON", requires = "tool", allow_hyphen_values = true)]
    args: Option<String>,
    /// The tool only reads
    #[arg(long, requires = "tool")]
    read_only: bool,
    /// Judge a shell line, as docket exec would here
    #[arg(long, value_name = "LINE", allow_hyphen_values = true)]
    command: Option<String>,
    /// Judge each line of a file: {"tool": NAME, "arguments": {…}} or {"command": LINE}; lines with a "run" are played in order; - is standard input
    #[arg(long, value_name = "FILE")]
    calls: Option<PathBuf>,
    /// Use this file or folder in place of the home's policies; may be repeated
    #[arg(long, value_name = "PATH")]
    policies: Vec<PathBuf>,
    #[command(flatten)]
    caller: CallerOptions,
}

impl Test {
    pub fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let config = home.config()?;
        let limits = config.limits;
        let rehearsal =
            Rehearsal::new(super::load(home, &self.policies)?, config, Some(home)).running_commands();
        let rehearsal =
            if self.policies.is_empty() { super::with_answers(rehearsal, home) } else { rehearsal };
        let caller = self.caller.caller();
        let rehearsed = if let (Some(hook), Some(role), Some(text)) = (self.hook, self.text_role, self.text) {
            rehearsal.text(hook, &caller.role(role), &text)
        } else if let Some(tool) = self.tool {
            let arguments = input::arguments(self.args.unwrap_or_default(), &limits)?;
            rehearsal.call(&caller, DescribedCall::new(ToolSpec::named(&tool, self.read_only), arguments))
        } else if let Some(line) = self.command {
            rehearsal.call(&caller, DescribedCall::command(&line))
        } else if let Some(file) = self.calls {
            // Arguments inside a JSON string can take several times their size.
            return each_call(
                rehearsal.scenario(caller)?,
                &file,
                limits.argument_bytes.saturating_mul(4).max(1 << 20),
                output,
            );
        } else {
            return Ok(examples(&rehearsal, output));
        };
        output.result(&rehearsed, || explain(&rehearsed));
        Ok(Exit::Done)
    }
}

fn explain(Rehearsed { verdict, limited, rendered, .. }: &Rehearsed) -> String {
    let mut lines = vec![
        format!("{}  {}", output::action(verdict.action), plain(&verdict.reason)),
        format!("  {}", plain(rendered)),
    ];
    for found in &verdict.matches {
        lines.push(format!(
            "  {} {} ({}): {}",
            Paint(FAINT, "matched"),
            plain(&found.rule.id),
            found.rule.action,
            plain(&found.why)
        ));
    }
    lines.extend(shadows(verdict));
    lines.extend(limited.iter().map(|id| {
        format!(
            "  {} {}: it applies once its `limit` is reached or its `after` has happened",
            Paint(FAINT, "watched by"),
            plain(id)
        )
    }));
    lines.join("\n")
}

fn each_call(
    mut scenario: Scenario,
    file: &Path,
    longest: usize,
    output: &mut Output,
) -> Result<Exit, Failure> {
    let (mut met, mut unmet, mut warnings) = (0u64, 0u64, std::collections::HashSet::new());
    let mut calls = input::open(file)?;
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        let length = calls
            .by_ref()
            .take(longest as u64)
            .read_until(b'\n', &mut line)
            .map_err(input::unreadable(file))?;
        // Once a line expects something, the status must cover the whole file, whoever reads the output.
        if length == 0 || (!output.is_open() && met + unmet == 0) {
            break;
        }
        let played = match str::from_utf8(&line) {
            _ if length == longest && !line.ends_with(b"\n") => {
                calls.skip_until(b'\n').map_err(input::unreadable(file))?;
                scenario.unreadable(number, &format!("over the limit of {longest} bytes"), met + unmet > 0)
            }
            Ok(text) if text.trim_start_matches('\u{feff}').trim().is_empty() => continue,
            Ok(text) => scenario.play(number, text)?,
            // A whole file in another encoding must not pass as one that expects nothing.
            Err(_) => scenario.unreadable(number, "not UTF-8 text; save the file as UTF-8", true),
        };
        if let Some(warning) = played
            .warning
            .as_ref()
            .filter(|warning| warnings.len() < 20 && warnings.insert(warning.to_string()))
        {
            output::note(format_args!("docket: line {number}: {}", plain(warning)));
        }
        met += u64::from(played.met == Some(true));
        unmet += u64::from(played.met == Some(false));
        output.result(&played, || describe(&played));
        // A program on the other end of a pipe may wait for each verdict.
        if file == Path::new("-") {
            output.flush();
        }
    }
    if met + unmet > 0 {
        output.text(format_args!("{} as expected, {unmet} not.", count(met, "line", "lines")));
    }
    Ok(Exit::done_if(unmet == 0))
}

fn describe(Played { line, rehearsed, expected, met, .. }: &Played) -> String {
    let Rehearsed { verdict, rendered, .. } = rehearsed;
    let (action, call) = (output::action(verdict.action), plain(shorten(rendered, 120)));
    let mut lines = vec![format!("{action:16}  {call}  {}", Paint(FAINT, &verdict.reason))];
    lines.extend(shadows(verdict));
    if *met == Some(false) {
        let why = expected.as_ref().map_or("cannot be read".into(), |expected| format!("expects {expected}"));
        lines.push(format!("  {} line {line} {why}", Paint(BAD, "FAILED")));
    }
    lines.join("\n")
}

fn shadows(verdict: &Verdict) -> impl Iterator<Item = String> {
    let rules = verdict.shadow.iter().flat_map(|shadow| &shadow.rules);
    rules.map(|rule| format!("  {} ({}) {}", Paint(FAINT, "in shadow"), rule.action, plain(&rule.reason)))
}

fn examples(rehearsal: &Rehearsal, output: &mut Output) -> Exit {
    let (mut passed, mut failed) = (0u64, 0u64);
    for result in rehearsal.examples() {
        let Some(failure) = &result.failure else {
            passed += 1;
            continue;
        };
        failed += 1;
        let heading = format!("{} in {}: an example {failure}", result.policy, result.file);
        output.result(&result, || {
            format!("{} {}\n  {}", Paint(BAD, "FAILED"), plain(heading), plain(&result.example))
        });
    }
    output.result(&json!({"ok": failed == 0, "passed": passed, "failed": failed}), || {
        format!("{} passed, {failed} failed.", count(passed, "example", "examples"))
    });
    Exit::done_if(failed == 0)
}
