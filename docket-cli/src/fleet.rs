//! `docket fleet` and `docket signals`: what a person sees of the swarm, and does about it.

use std::collections::BTreeSet;
use std::fmt;

use docket_runtime::Home;
use docket_runtime::board::{
    Budget, Code, Digest, Fleet, LiveWorker, Revocation, Signal, SignalAction, Spent, Sum, TrackRecord, Verb,
    format_dollars, repository_name,
};
use jiff::Timestamp;
use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::options::{BudgetOrNone, ServerOption, parse_time};
use crate::output::{BAD, FAINT, HELD, Output, Paint, STRONG, count, plain};
use crate::task::{answer, describe, ids};

const BAR: u64 = 30;

/// Show the board, its workers, spend and open signals; or steer them
#[derive(clap::Args)]
pub struct ShowFleet {
    #[command(subcommand)]
    order: Option<Order>,
    /// Give the digest from this time on, such as 12h ago: what merged, cost, failed and needs a person
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    #[command(flatten)]
    server: ServerOption,
}

#[derive(clap::Subcommand)]
enum Order {
    /// Stop all workers' claims; the attempts that are running go on
    Pause,
    /// End a pause
    Resume,
    /// Show or set what may be spent in any 24 hours
    Budget {
        /// Dollars such as '$50', tokens such as 20000000, or none
        amount: Option<BudgetOrNone>,
        /// For this family, in place of the whole swarm
        #[arg(long, value_name = "NAME")]
        family: Option<String>,
    },
    /// Give a family a role back; without one, end its rest and suspension, or else give back all its roles
    Restore { family: String, role: Option<String> },
    /// Take a role from a family for good
    Revoke { family: String, role: String },
    /// End all of a family's leases, and stop its claims until it is restored
    Suspend { family: String },
}

impl ShowFleet {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let backend = self.server.open(home)?;
        if let Some(since) = self.since {
            if self.order.is_some() {
                return Err(Failure::trouble("--since gives the digest, and goes with no other command"));
            }
            let digest = backend.digest(since).await?;
            output.result(&digest, || describe_digest(&digest));
            return Ok(Exit::Done);
        }
        let verb = match self.order {
            Some(Order::Pause) => Verb::Pause {},
            Some(Order::Resume) => Verb::Resume {},
            Some(Order::Budget { amount: Some(BudgetOrNone(budget)), family }) => {
                let reply = backend.act(&backend.at_terminal(), Verb::SetBudget { family, budget }).await?;
                let exit = answer(&reply, output);
                // A bare number is tokens, though someone may have meant dollars.
                if let Some(budget) = budget.filter(|_| reply.code == Code::Ok) {
                    output.text(format_args!("The budget for any 24 hours is {budget}."));
                }
                return Ok(exit);
            }
            Some(Order::Budget { amount: None, family }) => {
                let (fleet, family) = (backend.fleet().await?, family.map(|name| name.trim().to_lowercase()));
                let named = family.as_deref().map(|family| vec![DailySpend::of(&fleet, Some(family))]);
                for day in named.unwrap_or_else(|| DailySpend::all(&fleet)) {
                    output.result(
                        &json!({"family": day.family, "budget": day.budget, "spent": day.spent}),
                        || &day,
                    );
                }
                return Ok(Exit::Done);
            }
            Some(Order::Restore { family, role }) => Verb::Restore { family, role },
            Some(Order::Revoke { family, role }) => Verb::Revoke { family, role: Some(role) },
            Some(Order::Suspend { family }) => Verb::Revoke { family, role: None },
            None => {
                let fleet = backend.fleet().await?;
                output.result(&fleet, || describe_fleet(&fleet));
                return Ok(Exit::Done);
            }
        };
        Ok(answer(&backend.act(&backend.at_terminal(), verb).await?, output))
    }
}

/// List what a person should look at, or answer it
#[derive(clap::Args)]
pub struct Signals {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    server: ServerOption,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Close it, and change nothing
    Dismiss { id: String },
    /// End the lease on its task; that worker cannot claim the task again
    TakeBack { id: String },
    /// Let the tasks that it has blocked try again
    Retry { id: String },
    /// Suspend its family, until `docket fleet restore`
    Suspend { id: String },
}

impl Signals {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let backend = self.server.open(home)?;
        let (signal, action) = match self.action {
            Some(Action::Dismiss { id }) => (id, SignalAction::Dismiss),
            Some(Action::TakeBack { id }) => (id, SignalAction::TakeBack),
            Some(Action::Retry { id }) => (id, SignalAction::Retry),
            Some(Action::Suspend { id }) => (id, SignalAction::Suspend),
            None => {
                let open = backend.signals().await?;
                open.iter().for_each(|signal| output.result(signal, || describe_signal(signal)));
                if open.is_empty() {
                    output.text("No signal is open.");
                }
                return Ok(Exit::Done);
            }
        };
        Ok(answer(&backend.act(&backend.at_terminal(), Verb::Answer { signal, action }).await?, output))
    }
}

/// With the commands that answer it.
pub fn describe_signal(signal: &Signal) -> String {
    let commands: Vec<_> = signal.commands().iter().map(|command| format!("`{command}`")).collect();
    let answers = Paint(FAINT, format!("Answer with {}.", commands.join(" or ")));
    format!("{}  {}\n  {answers}", Paint(HELD, &signal.id), signal.describe())
}

fn join_sections(sections: impl IntoIterator<Item = (&'static str, Vec<String>)>) -> String {
    let filled = sections.into_iter().filter(|(_, lines)| !lines.is_empty());
    filled
        .map(|(title, lines)| format!("{}\n{}", Paint(STRONG, title), lines.join("\n")))
        .collect::<Vec<_>>()
        .join("\n\n")
}

fn describe_digest(digest: &Digest) -> String {
    let escaped = |lines: Vec<String>| lines.iter().map(|line| plain(line).to_string()).collect();
    let sections = digest.sections().into_iter().map(|(title, lines)| (title, escaped(lines)));
    format!("{}\n\n{}", digest.headline(), join_sections(sections))
}

/// What one family, or the whole swarm, has spent in the last 24 hours.
struct DailySpend<'a> {
    family: Option<&'a str>,
    budget: Option<Budget>,
    spent: Spent,
}

impl<'a> DailySpend<'a> {
    fn of(fleet: &Fleet, family: Option<&'a str>) -> Self {
        let controls = &fleet.controls;
        let hours = fleet.spend.iter().flat_map(|hour| &hour.families);
        let counted = hours.filter(|(name, _)| family.is_none_or(|family| family == *name));
        Self {
            family,
            budget: family
                .map_or(controls.daily_budget, |family| controls.family_budgets.get(family).copied()),
            spent: counted.fold(Spent::default(), |all, (_, spent)| all.plus(*spent)),
        }
    }

    /// The swarm's, then that of each family that has spent something or has a budget.
    fn all(fleet: &'a Fleet) -> Vec<Self> {
        let spenders = fleet.spend.iter().flat_map(|hour| hour.families.keys());
        let families: BTreeSet<_> = spenders.chain(fleet.controls.family_budgets.keys()).collect();
        let names = [None].into_iter().chain(families.into_iter().map(|name| Some(name.as_str())));
        names.map(|family| Self::of(fleet, family)).collect()
    }
}

impl fmt::Display for DailySpend<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let budget = self.budget.map_or("no budget".into(), |budget| format!("budget {budget}"));
        write!(f, "{}: {}; {budget}", plain(self.family.unwrap_or("In all")), self.spent)
    }
}

fn describe_worker(worker: &LiveWorker) -> String {
    let roles = worker.roles.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    let place = worker.repository.as_deref().map(|path| format!(" in {}", repository_name(path)));
    let state = if worker.tasks.is_empty() { "idle".into() } else { format!("on {}", ids(&worker.tasks)) };
    let (name, family, jobs) = (&worker.name, &worker.family, count(worker.jobs, "job", "jobs"));
    plain(format!("{name} ({family}) as {roles}{}, {jobs}, {state}", place.unwrap_or_default())).to_string()
}

fn stoppages(fleet: &Fleet) -> Vec<String> {
    let controls = &fleet.controls;
    let pause = controls
        .paused_by
        .iter()
        .map(|by| format!("{by} has paused the swarm; `docket fleet resume` ends that"));
    let rests = controls.resting.iter().map(|(family, rest)| {
        let reason = rest.reason.split_whitespace().collect::<Vec<_>>().join(" ");
        format!("{family} is out of credit, and rests until {:.0}: {reason}", rest.until)
    });
    let branches = controls.broken.iter().map(|broken| {
        let place = broken.repository.as_deref().map(|own| format!(" of {}", repository_name(own)));
        format!(
            "the branch {}{} is broken at {:.10}",
            broken.branch,
            place.unwrap_or_default(),
            broken.commit
        )
    });
    pause.chain(rests).chain(branches).map(|line| Paint(HELD, line).to_string()).collect()
}

fn describe_fleet(fleet: &Fleet) -> String {
    let empty =
        fleet.counts.is_empty().then(|| "The board is empty. `docket task add TITLE` adds a task.".into());
    let days = DailySpend::all(fleet);
    let is_told = days.iter().any(|day| day.budget.is_some() || !day.spent.is_nothing());
    let stages = fleet.counts.chunk_by(|a, b| a.stage == b.stage).map(|counts| {
        let statuses: Vec<_> =
            counts.iter().map(|count| format!("{} {}", count.tasks, count.status)).collect();
        format!("{:10} {}", plain(&counts[0].stage), plain(statuses.join(", ")))
    });
    join_sections([
        ("Stopped", stoppages(fleet)),
        ("Board", stages.chain(empty).collect()),
        ("Workers", fleet.workers.iter().map(describe_worker).collect()),
        ("Held", fleet.held.iter().map(describe).collect()),
        ("Needs a person", fleet.needs_a_person.iter().map(describe).collect()),
        ("Spent in the last 24 hours", days.iter().filter(|_| is_told).map(ToString::to_string).collect()),
        ("Track records", track_records(fleet)),
        ("Tokens for each measured run", chart(&fleet.records)),
        ("Signals", fleet.signals.iter().map(describe_signal).collect()),
    ])
}

/// As an integrator's runs do, which start no agent.
fn has_used_no_model(record: &TrackRecord) -> bool {
    [record.tokens, record.micro_usd].iter().all(|sum| sum.unmeasured == 0 && sum.total.unwrap_or(0) == 0)
}

fn name_width(records: &[TrackRecord]) -> usize {
    records.iter().map(|record| name_of(record).chars().count()).max().unwrap_or(0).max("family, role".len())
}

fn name_of(record: &TrackRecord) -> String {
    format!("{}, {}", record.family, record.role)
}

/// A total that leaves some runs out is only a lower bound.
fn total(sum: Sum, write: impl Fn(u64) -> String) -> String {
    sum.total.map_or("unknown".into(), |total| {
        format!("{}{}", if sum.unmeasured > 0 { "≥" } else { "" }, write(total))
    })
}

fn track_records(fleet: &Fleet) -> Vec<String> {
    let width = name_width(&fleet.records);
    let heading = format!(
        "{:width$}  runs  delivered  dropped  accepted  rejected      tokens      cost  unmeasured",
        "family, role"
    );
    let row = |record: &TrackRecord| {
        let TrackRecord { runs, delivered, dropped, accepted, rejected, .. } = record;
        let [tokens, cost] = if has_used_no_model(record) {
            ["-".into(), "-".into()]
        } else {
            [total(record.tokens, |tokens| tokens.to_string()), total(record.micro_usd, format_dollars)]
        };
        let lost = match record.revoked {
            Some(Revocation::Until(end)) => format!("  revoked until {end:.0}"),
            Some(Revocation::ForGood) => "  revoked for good".into(),
            None => String::new(),
        };
        let mark = record
            .gated_by
            .iter()
            .filter(|how| docket_runtime::worker::sees_only_some_calls(how))
            .map(|how| format!("  [{how}]"))
            .collect::<String>();
        format!(
            "{:width$}  {runs:4}  {delivered:9}  {dropped:7}  {accepted:8}  {rejected:8}  {tokens:>10}  {cost:>8}  {:10}{}{}",
            plain(name_of(record)),
            record.tokens.unmeasured,
            Paint(HELD, mark),
            Paint(BAD, lost),
        )
    };
    let heading = (!fleet.records.is_empty()).then(|| Paint(FAINT, heading).to_string());
    let suspended =
        fleet.suspended.iter().map(|family| Paint(BAD, format_args!("{family} is suspended")).to_string());
    heading.into_iter().chain(fleet.records.iter().map(row)).chain(suspended).collect()
}

fn chart(records: &[TrackRecord]) -> Vec<String> {
    let (width, most) = (
        name_width(records),
        records.iter().filter_map(|record| record.tokens.mean()).max().unwrap_or(0).max(1),
    );
    let bar = |record: &TrackRecord| {
        let measured = record
            .tokens
            .mean()
            .map(|mean| format!("{} {mean}", "█".repeat((mean * BAR).div_ceil(most) as usize)));
        let missing = Some(record.tokens.unmeasured)
            .filter(|runs| *runs > 0)
            .map(|runs| format!("  ({runs} of {} unmeasured)", record.runs));
        format!(
            "{:width$}  {}{}",
            plain(name_of(record)),
            measured.unwrap_or("unknown".into()),
            Paint(FAINT, missing.unwrap_or_default())
        )
    };
    records.iter().filter(|record| record.runs > 0 && !has_used_no_model(record)).map(bar).collect()
}
