//! `docket policies` and `docket init`.

mod import;
mod rehearse;
mod review;
mod shadow;
mod upgrade;

use std::io::Write;
use std::path::{Path, PathBuf};

use docket_runtime::policy::{self, PolicySet, Problems};
use docket_runtime::{Home, Installed, Rehearsal, ShippedPolicy};
use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::output::{self, BAD, FAINT, GOOD, HELD, Output, Paint, count, plain};

#[derive(clap::Args)]
pub struct Init {
    /// Write the allowlist alone: ask about every other command, and about downloads
    #[arg(long)]
    strict: bool,
}

impl Init {
    fn run(self, home: &Home, output: &mut Output) -> Result<(), Failure> {
        report(&if self.strict { home.init_strict()? } else { home.init()? }, output);
        output.text(
            "\nSee them with `docket policies list`, and the optional ones with `docket policies add`.",
        );
        let offered = home.policies_on_offer();
        let beyond = ShippedPolicy::all().filter(ShippedPolicy::is_beyond_the_allowlist);
        if self.strict {
            for policy in beyond.filter(|policy| !offered.contains(&policy.name)) {
                output::note(format_args!(
                    "This home already has {}; delete that file to keep the allowlist alone.",
                    policy.name
                ));
            }
        } else if !offered.is_empty() {
            let names = offered.join(" ");
            output.text(format_args!(
                "This home is not new, so it gets more only from `docket policies add {names}`."
            ));
        }
        Ok(())
    }
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the starter policies; never overwrites
    Init(Init),
    /// Add policies that come with docket; without a name, list the optional ones
    Add {
        /// Such as personal-data
        names: Vec<String>,
    },
    /// Bring unedited starter policies up to date, and show how edited ones differ
    Upgrade,
    /// List the policies in force
    List,
    /// Print one policy
    Show {
        /// The policy's id
        id: String,
    },
    /// Check policy files, and name the rules that can never take effect
    Validate {
        /// Files or folders [default: the home's policies]
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    Test(Box<rehearse::Test>),
    Replay(review::Replay),
    Shadow(shadow::Shadow),
    Suggest(review::Suggest),
    Import(import::Import),
    /// Print the JSON Schema of a policy file, for editors
    Schema,
}

impl Command {
    pub fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        match self {
            Self::Init(init) => init.run(home, output)?,
            Self::Add { names } if names.is_empty() => list_optional(output),
            Self::Add { names } => report(
                &home.install(names.iter().map(|name| shipped(name)).collect::<Result<Vec<_>, _>>()?)?,
                output,
            ),
            Self::Upgrade => return upgrade::run(home, output),
            Self::List => list(&load(home, &[])?, output),
            Self::Show { id } => {
                let policies = load(home, &[])?;
                let rule = policies.rule(&id).map_err(Failure::no)?;
                output.result(&rule.written, || format!("{:#}", rule.written));
            }
            Self::Validate { files } => return Ok(validate(load(home, &files), output)),
            Self::Test(test) => return test.run(home, output),
            Self::Replay(replay) => return replay.run(home, output),
            Self::Shadow(shadow) => return shadow.run(home, output),
            Self::Suggest(suggest) => return suggest.run(home, output),
            Self::Import(import) => return import.run(output),
            Self::Schema => {
                let schema: serde_json::Value =
                    serde_json::from_str(policy::SCHEMA).map_err(Failure::trouble)?;
                output.result(&schema, || policy::SCHEMA.trim_end());
            }
        }
        Ok(Exit::Done)
    }
}

pub fn note_if_none(home: &Home) {
    if !std::fs::read_dir(home.policies()).is_ok_and(|mut all| all.next().is_some()) {
        output::note(
            "There are no policies yet, so every command will be held. `docket init` writes the allowlist.",
        );
    }
}

/// The given files, or else the home's.
fn load(home: &Home, files: &[PathBuf]) -> Result<PolicySet, Problems> {
    if files.is_empty() { home.load_policies() } else { PolicySet::load(files) }
}

/// Also with the answers that people have given for projects. A store that cannot be read only costs those.
fn with_answers(mut rehearsal: Rehearsal, home: &Home) -> Rehearsal {
    if let Err(error) = rehearsal.add_lasting_answers(home) {
        output::note(format_args!("docket: the answers for projects are left out: {error}"));
    }
    rehearsal
}

/// All at once, since the folder may be a running checkpoint's.
fn save_new(file: &Path, policies: &impl serde::Serialize) -> Result<(), Failure> {
    let write = || -> std::io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(std::path::absolute(file)?.with_file_name(""))?;
        writeln!(draft, "{:#}", json!(policies))?;
        draft.as_file().sync_all()?;
        Ok(draft.persist_noclobber(file).map(drop)?)
    };
    write().map_err(|error| {
        Failure::trouble(format_args!("cannot write {}: {error}; name a new file", file.display()))
    })
}

fn shipped(name: &str) -> Result<ShippedPolicy, Failure> {
    let found =
        ShippedPolicy::all().find(|policy| policy.name.eq_ignore_ascii_case(name.trim_end_matches(".json")));
    found.ok_or_else(|| {
        Failure::no(format_args!("docket ships no policy named {name:?}; `docket policies add` lists them"))
    })
}

fn report(installed: &[Installed], output: &mut Output) {
    for file in installed {
        let verb = if file.written { Paint(GOOD, "wrote") } else { Paint(FAINT, "kept") };
        output.result(file, || format!("{verb:5} {}", plain(file.path.display())));
    }
}

fn list_optional(output: &mut Output) {
    for policy in ShippedPolicy::all().filter(|policy| policy.optional) {
        let written: serde_json::Value = serde_json::from_str(policy.text).unwrap_or_default();
        let description = written.get(0).unwrap_or(&written)["description"].as_str().unwrap_or_default();
        output.result(&json!({"name": policy.name, "description": description}), || {
            format!("{}\n  {}", policy.name, Paint(FAINT, description))
        });
    }
}

fn list(policies: &PolicySet, output: &mut Output) {
    let width = policies.rules().iter().map(|rule| rule.id.chars().count()).max().unwrap_or(0);
    for rule in policies.rules() {
        let roles: Vec<_> = rule.roles().collect();
        let fields = json!({"id": rule.id, "hook": rule.hook, "action": rule.action, "applies_to": roles, "message": rule.message, "file": rule.file, "shadow": rule.is_shadow});
        let file = std::path::Path::new(&rule.file).file_name().unwrap_or_default().display();
        let only_for = if roles == ["*"] { String::new() } else { format!("  for {}", roles.join(", ")) };
        let only_for = if rule.is_shadow { only_for + "  in shadow" } else { only_for };
        output.result(&fields, || {
            format!(
                "{:width$}  {:16}  {:14}  {}{}",
                plain(&rule.id),
                output::action(rule.action),
                rule.hook,
                Paint(FAINT, file),
                plain(only_for)
            )
        });
    }
    if policies.rules().is_empty() {
        output.text(
            "There are no policies, so only the defaults apply. `docket init` writes the starter ones.",
        );
    }
}

fn validate(loaded: Result<PolicySet, Problems>, output: &mut Output) -> Exit {
    match &loaded {
        Ok(policies) => {
            let (number, version) = (policies.rules().len(), policies.version());
            let idle = policies.idle_rules();
            for rule in &idle {
                let warning = format!(
                    "'{}' in {} can never take effect as written: {}",
                    rule.id, rule.file, rule.reason
                );
                output.text(format_args!("{} {}", Paint(HELD, "warning:"), plain(warning)));
            }
            let text = || {
                format!(
                    "{} {}, version {version}",
                    Paint(GOOD, "Valid:"),
                    count(number, "policy", "policies")
                )
            };
            output.result(&json!({"ok": true, "policies": number, "version": version, "idle": idle}), text);
        }
        Err(Problems(problems)) => {
            for problem in problems {
                let fields = json!({"ok": false, "file": problem.file, "line": problem.line, "column": problem.column, "message": problem.message});
                output.result(&fields, || format!("{} {}", Paint(BAD, "error:"), plain(problem)));
            }
        }
    }
    Exit::done_if(loaded.is_ok())
}
