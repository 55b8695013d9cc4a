//! `docket task`: the board's verbs.

use std::path::{Path, PathBuf};

use docket_runtime::LeaseToken;
use docket_runtime::board::{
    Actor, Budget, Checkout, Claim, Code, History, Listing, NewTask, Reply, Task, TaskEdit, TaskId, TaskRun,
    Verb, repository_name,
};
use docket_runtime::usage::{Dialect, Usage};
use docket_runtime::{Home, format_duration, until};

use crate::failure::{Exit, Failure};
use crate::input;
use crate::options::{BudgetOrNone, ServerOption};
use crate::output::{FAINT, Output, Paint, STRONG, note, plain, shorten};
use docket_runtime::api::Backend;

const STATUSES: [&str; 8] = ["open", "waiting", "ready", "held", "parked", "blocked", "done", "cancelled"];

/// Add, claim and move the tasks on the board
#[derive(clap::Args)]
#[command(after_help = "\
Each verb answers with a code, and is safe to repeat. Status 0 is ok. Status 1 is one of: empty,
not_eligible, illegal_transition, lease_lost, blocked, already_holding, not_found.")]
pub struct Tasks {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    server: ServerOption,
}

#[derive(clap::Args)]
struct Held {
    id: TaskId,
    /// What the claim printed
    #[arg(long, env = "DOCKET_LEASE", hide_env_values = true)]
    lease: LeaseToken,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add a task, and print its id
    Add {
        /// What to do, in a line
        title: String,
        /// What to do, in full: text, @FILE, or - for standard input
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        body: Option<String>,
        /// default, git, or a file's name in the home's workflows folder
        #[arg(long, value_name = "NAME")]
        workflow: Option<String>,
        /// Higher comes first
        #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
        priority: i32,
        /// A task that must be done first
        #[arg(long, value_name = "ID", value_delimiter = ',')]
        after: Vec<TaskId>,
        /// A capability that a family needs for it
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        needs: Vec<String>,
        /// Makes this safe to repeat: the same key gives the same task
        #[arg(long)]
        key: Option<String>,
        /// What it and its children may spend: dollars such as '$5', or tokens such as 2000000
        #[arg(long, value_name = "AMOUNT")]
        budget: Option<Budget>,
        /// A repository that the board knows, or a folder in one [default: the current one]
        #[arg(long, value_name = "NAME|PATH")]
        repository: Option<String>,
        /// Makes it a child of the task that this lease holds
        #[arg(long, env = "DOCKET_LEASE", hide_env_values = true)]
        lease: Option<String>,
    },
    /// Change a task; its next attempt sees the change
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Edit {
        id: TaskId,
        #[arg(long, value_name = "TEXT", group = "change", allow_hyphen_values = true)]
        title: Option<String>,
        /// Text, @FILE, or - for standard input
        #[arg(long, value_name = "TEXT", group = "change", allow_hyphen_values = true)]
        body: Option<String>,
        #[arg(long, group = "change", allow_negative_numbers = true)]
        priority: Option<i32>,
        /// All the capabilities that it now needs; '' for none
        #[arg(long, value_name = "NAME", group = "change", value_delimiter = ',')]
        needs: Option<Vec<String>>,
        /// Dollars such as '$5', tokens such as 2000000, or none
        #[arg(long, value_name = "AMOUNT", group = "change")]
        budget: Option<BudgetOrNone>,
        /// A repository that the board knows, or a folder in one
        #[arg(long, value_name = "NAME|PATH", group = "change")]
        repository: Option<String>,
        /// Something to tell its next attempts
        #[arg(long, value_name = "TEXT", group = "change", allow_hyphen_values = true)]
        note: Option<String>,
    },
    /// List the tasks, oldest first
    List {
        #[arg(long, value_parser = STATUSES, ignore_case = true)]
        status: Option<String>,
        #[arg(long)]
        stage: Option<String>,
    },
    /// Show a task with its runs, and its timeline of moves, tool calls and approvals
    Show { id: TaskId },
    /// Show what an agent was told and printed in one run, and the calls that it made
    Transcript(crate::transcript::ShowTranscript),
    /// Check and list the workflows
    Workflows,
    /// Take the lease on the next task that you may do
    Claim {
        /// This very task, in place of the next
        id: Option<TaskId>,
        #[arg(long, value_name = "NAME", required_unless_present = "person")]
        worker: Option<String>,
        /// The worker's model and harness [default: its name]
        #[arg(long, value_name = "NAME")]
        family: Option<String>,
        /// Claim as yourself: outside the ladder, and by default for an hour
        #[arg(long, conflicts_with_all = ["worker", "family"])]
        person: bool,
        #[arg(long)]
        role: String,
        /// How long the lease lasts without a heartbeat [default: 5m]
        #[arg(long, value_name = "DURATION")]
        lease: Option<String>,
    },
    /// Renew a lease
    Heartbeat(Held),
    /// Report progress, and renew the lease
    Progress {
        #[command(flatten)]
        held: Held,
        #[arg(long, value_name = "TEXT")]
        note: String,
    },
    /// Move a task on; at a review, this accepts the work
    Advance {
        #[command(flatten)]
        held: Held,
        /// Another legal stage than the usual next
        #[arg(long, value_name = "STAGE")]
        to: Option<String>,
        /// The whole hash of the commit that holds the work
        #[arg(long, value_name = "HASH")]
        commit: Option<String>,
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
    /// Send a task back
    Reject {
        #[command(flatten)]
        held: Held,
        /// For the next attempt
        #[arg(long, value_name = "TEXT", default_value = "no reason was given", allow_hyphen_values = true)]
        reason: String,
        /// Spare its author's track record
        #[arg(long)]
        no_fault: bool,
    },
    /// Give a task up
    Release {
        #[command(flatten)]
        held: Held,
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        reason: Option<String>,
        /// Do not count it as a failed attempt
        #[arg(long)]
        no_fault: bool,
    },
    /// Report all that a run has used so far, from the agent's output, also after the lease has ended
    Spend {
        #[command(flatten)]
        held: Held,
        #[arg(long)]
        dialect: Dialect,
        /// - is standard input
        file: PathBuf,
    },
    /// Leave a task for a person
    Block {
        id: TaskId,
        /// A worker's lease; a person needs none
        #[arg(long, env = "DOCKET_LEASE", hide_env_values = true)]
        lease: Option<LeaseToken>,
        #[arg(long, value_name = "TEXT", default_value = "no reason was given", allow_hyphen_values = true)]
        reason: String,
    },
    /// Let a blocked task go on, with its attempts afresh
    Unblock {
        id: TaskId,
        /// Your answer, for its next attempts
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        note: Option<String>,
        /// Its new budget, which counts what it has spent: dollars such as '$5', or tokens
        #[arg(long, value_name = "AMOUNT")]
        budget: Option<Budget>,
    },
    /// Call a task off, and end any lease on it
    Cancel {
        id: TaskId,
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        reason: Option<String>,
    },
}

impl Tasks {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let (backend, mut worker_name) = (self.server.open(home)?, None);
        let read_body =
            |body: Option<String>| body.map(|body| input::arguments(body, &backend.limits())).transpose();
        let verb = match self.command {
            Command::List { status, stage } => {
                return list(&backend, Listing { status, stage, ..Listing::default() }, output).await;
            }
            Command::Show { id } => {
                let Some(history) = backend.task(id).await? else {
                    return Ok(answer(&Reply::no(Code::NotFound, "there is no such task"), output));
                };
                output.result(&history, || describe_history(&history));
                return Ok(Exit::Done);
            }
            Command::Transcript(transcript) => return transcript.run(home, &backend, output).await,
            Command::Workflows => return list_workflows(home, output),
            Command::Add {
                title,
                body,
                workflow,
                priority,
                after,
                needs,
                key,
                budget,
                repository,
                lease,
            } => {
                let body = read_body(body)?.unwrap_or_default();
                let lease = lease.filter(|lease| !lease.is_empty()).map(LeaseToken::from);
                let (repository, checkout) = match (repository, &lease) {
                    (Some(named), None) => repository_called(named)?,
                    (None, None) => (None, current_repository()),
                    (named, Some(_)) => (named, None),
                };
                Verb::Add(NewTask {
                    title,
                    body,
                    workflow,
                    priority,
                    after,
                    needs,
                    key,
                    budget,
                    repository,
                    checkout,
                    lease,
                })
            }
            Command::Edit { id, title, body, priority, mut needs, budget, repository, note } => {
                needs.iter_mut().for_each(|needs| needs.retain(|need| !need.trim().is_empty()));
                let (repository, checkout) =
                    repository.map(repository_called).transpose()?.unwrap_or_default();
                let (body, no_budget) = (read_body(body)?, matches!(budget, Some(BudgetOrNone(None))));
                let budget = budget.and_then(|budget| budget.0);
                Verb::Edit(TaskEdit {
                    task: id,
                    title,
                    body,
                    priority,
                    needs,
                    budget,
                    no_budget,
                    repository,
                    checkout,
                    note,
                })
            }
            Command::Claim { id, worker, family, role, lease, .. } => {
                worker_name = worker;
                Verb::Claim(Claim {
                    role,
                    family,
                    task: id,
                    lease,
                    checkout: current_repository(),
                    ..Claim::default()
                })
            }
            Command::Heartbeat(Held { id, lease }) => Verb::Heartbeat { task: id, lease },
            Command::Progress { held: Held { id, lease }, note } => {
                Verb::Progress { task: id, lease, note: Some(note), execution: None }
            }
            Command::Advance { held: Held { id, lease }, to, commit, note } => {
                Verb::Advance { task: id, lease, to, commit, branch: None, note }
            }
            Command::Reject { held: Held { id, lease }, reason, no_fault } => {
                Verb::Reject { task: id, lease, reason, no_fault }
            }
            Command::Release { held: Held { id, lease }, reason, no_fault } => {
                Verb::Release { task: id, lease, reason, no_fault }
            }
            Command::Spend { held: Held { id, lease }, dialect, file } => {
                let usage = Usage::parse(dialect, input::open(&file)?).map_err(input::unreadable(&file))?;
                if usage == Usage::default() {
                    note(format_args!(
                        "docket: that holds no usage in the dialect {dialect}, so it measures nothing"
                    ));
                }
                Verb::Spend { task: id, lease, usage }
            }
            Command::Block { id, lease, reason } => Verb::Block { task: id, lease, reason },
            Command::Unblock { id, note, budget } => Verb::Unblock { task: id, note, budget },
            Command::Cancel { id, reason } => Verb::Cancel { task: id, reason },
        };
        let is_new = matches!(verb, Verb::Add(_));
        let reply =
            backend.act(&worker_name.map_or_else(|| backend.at_terminal(), Actor::Worker), verb).await?;
        let Some(task) = reply.task.as_ref().filter(|_| is_new) else { return Ok(answer(&reply, output)) };
        // A new task is printed as a task, and as an answer like any other.
        let mut fields = serde_json::json!(task);
        (fields["code"], fields["task"]) = (serde_json::json!(reply.code), serde_json::json!(task));
        output.result(&fields, || task.id);
        Ok(Exit::Done)
    }
}

fn current_repository() -> Option<Checkout> {
    Some(Checkout::of(".")).filter(|checkout| !checkout.path.is_empty())
}

/// A name for the board to look up, or else the repository of a folder here. A bare word means a folder only if
/// that is the top of a repository, since a subfolder of this one may share its name with another.
fn repository_called(name: String) -> Result<(Option<String>, Option<Checkout>), Failure> {
    let Some(folder) = Path::new(&name).canonicalize().ok().filter(|folder| folder.is_dir()) else {
        return Ok((Some(name), None));
    };
    let (checkout, is_path) = (Checkout::of(&folder), name.contains('/') || name == "." || name == "..");
    if is_path && checkout.path.is_empty() {
        return Err(Failure::no(format!("{name} is in no git repository; name one, or a folder in one")));
    }
    Ok(if is_path || folder == Path::new(&checkout.path) {
        (None, Some(checkout))
    } else {
        (Some(name), None)
    })
}

/// Prints the board's answer.
pub fn answer(reply: &Reply, output: &mut Output) -> Exit {
    output.data(reply);
    if reply.code != Code::Ok {
        let why = reply.reason.as_deref().unwrap_or("there is nothing to claim in that role");
        if !output.json {
            note(format_args!("{}: {why}", reply.code));
        }
    } else if reply.task.is_none() {
        output.text("Done.");
    }
    reply.task.iter().for_each(|task| output.text(describe(task)));
    reply.lease.iter().for_each(|lease| output.text(format_args!("DOCKET_LEASE={lease}")));
    Exit::done_if(reply.code == Code::Ok)
}

async fn list(backend: &Backend, mut listing: Listing, output: &mut Output) -> Result<Exit, Failure> {
    listing.limit = Some(1000);
    while output.is_open() {
        let page = backend.tasks(&listing).await?;
        page.iter().for_each(|task| output.result(task, || describe(task)));
        match page.last() {
            Some(last) => listing.after = Some(last.id),
            None if listing.after.is_none() => {
                let is_filtered = listing.status.is_some() || listing.stage.is_some();
                output.text(if is_filtered {
                    "No task matches."
                } else {
                    "No tasks. `docket task add TITLE` adds one."
                });
                break;
            }
            None => break,
        }
    }
    Ok(Exit::Done)
}

fn list_workflows(home: &Home, output: &mut Output) -> Result<Exit, Failure> {
    for workflow in home.workflows().map_err(Failure::no)? {
        let stages = workflow
            .stages
            .iter()
            .map(|stage| stage.role.iter().fold(stage.name.clone(), |name, role| format!("{name} ({role})")));
        output.result(&workflow, || {
            format!("{:10}  {}", plain(&workflow.name), plain(stages.collect::<Vec<_>>().join(" → ")))
        });
    }
    Ok(Exit::Done)
}

/// On one line.
pub fn describe(task: &Task) -> String {
    let waits_for = ids(&task.waiting_for);
    let remark = match task.holder() {
        Some(run) => format!(
            "{}, {}, {} left",
            who(run),
            run.execution,
            format_duration(until(jiff::Timestamp::now(), run.until))
        ),
        None if !waits_for.is_empty() => format!("after {waits_for}"),
        None => {
            task.reason.as_ref().or(task.rejection.as_ref()).map(|why| shorten(why, 160)).unwrap_or_default()
        }
    };
    let line = format!("{:9} {:10} {:9} {}", task.id, plain(&task.stage), task.status, plain(&task.title));
    let spent = Some(task.spent).filter(|spent| !spent.is_nothing());
    let remarks = [
        task.repository.as_deref().map(|repository| format!("in {}", repository_name(repository))),
        task.parent.map(|parent| format!("child of {parent}")),
        task.budget.map(|budget| format!("budget {budget}")),
        spent.map(|spent| spent.to_string()),
        task.pull_request.as_ref().map(ToString::to_string),
        Some(remark).filter(|remark| !remark.is_empty()),
    ];
    let remarks = remarks.into_iter().flatten().collect::<Vec<_>>().join("; ");
    if remarks.is_empty() { line } else { format!("{line}  {}", Paint(FAINT, remarks)) }
}

pub fn ids<'a>(tasks: impl IntoIterator<Item = &'a TaskId>) -> String {
    tasks.into_iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

fn describe_usage(run: &TaskRun) -> String {
    match run.usage.and_then(|usage| usage.tokens()) {
        _ if run.spent.cost() > 0 => run.spent.to_string(),
        Some(tokens) => format!("{tokens} tokens"),
        None if run.may_have_used_a_model() => "unmeasured".into(),
        None => "no spend".into(),
    }
}

fn who(run: &TaskRun) -> String {
    let gate = run.gated_by.as_ref().map(|how| format!("; {how}")).unwrap_or_default();
    format!("{} ({}{gate})", run.worker, run.family.as_deref().unwrap_or("a person"))
}

fn describe_history(History { task, timeline, spent_in_all, .. }: &History) -> String {
    let is_in_a_tree = task.parent.is_some() || !task.children.is_empty();
    let shared = is_in_a_tree.then(|| format!("; with all of {}'s tree: {spent_in_all}", task.root()));
    let spent = (!spent_in_all.is_nothing()).then(|| format!("{}{}", task.spent, shared.unwrap_or_default()));
    let budget = task.budget.map(|budget| budget.to_string());
    let answers = task.answers.iter().map(|answer| {
        let question = answer.question.as_ref().map(|question| format!("asked: {question}\n"));
        format!("{}{}: {}", question.unwrap_or_default(), answer.by, answer.note)
    });
    let mut lines = vec![describe(task)];
    let facts = [
        ("workflow", Some(format!("{}, priority {}", task.workflow, task.priority))),
        ("repository", task.repository.clone()),
        ("parent", task.parent.map(|parent| parent.to_string())),
        ("children", Some(ids(&task.children))),
        ("budget", budget.or(task.parent.map(|_| format!("that of {}", task.root())))),
        ("spent", spent),
        ("needs", Some(task.terms.needs.join(", "))),
        ("branch", task.branch.clone()),
        ("commit", task.commit.clone()),
        ("opened as", task.pull_request.as_ref().map(ToString::to_string)),
        ("sent back", task.rejection.as_ref().map(ToString::to_string)),
        ("reason", task.reason.as_ref().map(ToString::to_string)),
        ("answers", Some(answers.collect::<Vec<_>>().join("\n"))),
        ("body", Some(task.body.to_string())),
    ];
    for (name, text) in facts {
        let labels = std::iter::once(name).chain(std::iter::repeat(""));
        lines.extend(
            labels
                .zip(text.unwrap_or_default().lines())
                .map(|(label, line)| format!("  {:10} {}", Paint(FAINT, label), plain(line))),
        );
    }
    lines.extend((!task.runs.is_empty()).then(|| format!("\n{}", Paint(STRONG, "Runs"))));
    for run in &task.runs {
        let outcome = run.outcome.map_or_else(|| "held".into(), |outcome| outcome.to_string());
        let tokens = describe_usage(run);
        lines.push(format!(
            "{:>4}  attempt {}  {:12} {outcome:10} {tokens:16} {}",
            run.number,
            run.attempt,
            plain(&run.role),
            plain(who(run))
        ));
    }
    lines.extend((!timeline.is_empty()).then(|| format!("\n{}", Paint(STRONG, "Timeline"))));
    lines.extend(timeline.iter().map(crate::audit::describe));
    lines.join("\n")
}
