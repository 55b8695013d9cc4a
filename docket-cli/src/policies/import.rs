//! `docket policies import`.

use std::path::{Path, PathBuf};

use docket_runtime::policy::{self, Fate, Remark};
use serde_json::{Value, json};

use crate::failure::{Exit, Failure};
use crate::input;
use crate::output::{Output, count, note};

const LARGEST_FILE: usize = 8 << 20;

/// Convert Claude Code's permissions, or the original docket's policies, and print the result
///
/// What cannot be carried over is listed. The status is 1 if that includes a rule that restricts.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  docket policies import .claude/settings.json --out imported.json")]
pub struct Import {
    /// A settings.json, or policies in JSON or YAML; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Write the policies to this new file; nothing is written if a restriction would be lost
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Import {
    pub fn run(self, output: &mut Output) -> Result<Exit, Failure> {
        let mut import = policy::Import::default();
        for file in &self.files {
            let unfit = |why: String| Failure::no(format_args!("cannot import {}: {why}", file.display()));
            let documents = documents(file, &input::read_text(file, LARGEST_FILE)?).map_err(unfit)?;
            documents
                .iter()
                .try_for_each(|document| import.add(document, own_folder(file)))
                .map_err(unfit)?;
        }
        let policy::Import { policies, remarks, .. } = &import;
        match &self.out {
            Some(file) if import.is_safe() => super::save_new(file, policies)?,
            Some(_) => {}
            None => output.text(format_args!("{:#}", json!(policies))),
        }
        policies.iter().for_each(|policy| output.data(&json!({"policy": policy})));
        output.flush();
        for remark @ Remark { rule, fate, reason, .. } in remarks {
            output.data(remark);
            let fate = match fate {
                Fate::Lost => "LOST",
                Fate::Skipped => "Not carried over",
                Fate::Changed => "Carried over with a difference",
            };
            note(format_args!("{fate}: {rule}: {reason}"));
        }
        match import.is_safe() {
            true => note(format_args!(
                "{} converted. Once in the home's policy folder, they apply in every workspace.",
                count(policies.len(), "policy", "policies")
            )),
            false => {
                note("A restriction would be lost. Mend it in the source, or take it out and write it anew.")
            }
        }
        Ok(Exit::done_if(import.is_safe()))
    }
}

fn documents(file: &Path, text: &str) -> Result<Vec<Value>, String> {
    if text.len() > LARGEST_FILE {
        return Err(format!("it is over the limit of {} MiB", LARGEST_FILE >> 20));
    }
    let text = text.trim_start_matches('\u{feff}');
    let documents = if file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json")) {
        let source = policy::Source { name: String::new(), text: text.into() };
        let unfit =
            |at: policy::Problem| format!("it is not plain JSON, at line {}: {}", at.line, at.message);
        vec![policy::Import::read_json(&source).map_err(unfit)?]
    } else {
        // In the original, `on` is a key and `no` is a word. `0777` is meant as it is written.
        let options = serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true, with_snippet: false };
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
            format!("it is not YAML ({})", error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
        })?
    };
    if documents.is_empty() { Err("it is empty".into()) } else { Ok(documents) }
}

/// In the user's own settings, a path with one leading slash starts from their folder.
fn own_folder(file: &Path) -> Option<&'static str> {
    let folder = std::env::home_dir()?.join(".claude").canonicalize().ok()?;
    (std::path::absolute(file).ok()?.parent()?.canonicalize().ok()? == folder).then_some("~/.claude")
}
