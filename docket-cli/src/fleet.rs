//! `docket fleet` and `docket signals`: what a person sees of the swarm, and does about it.

use docket_runtime::Home;
use docket_runtime::board::{Fleet, Revocation, Signal, SignalAction, Sum, TrackRecord, Verb};

use crate::failure::{Exit, Failure};
use crate::options::ServerOption;
use crate::output::{BAD, FAINT, HELD, Output, Paint, STRONG, plain};
use crate::task::{answer, describe};

const BAR: u64 = 30;

/// Show the board, who holds what, track records, spend and open signals
#[derive(clap::Args)]
pub struct ShowFleet {
    #[command(subcommand)]
    order: Option<Order>,
    #[command(flatten)]
    server: ServerOption,
}

#[derive(clap::Subcommand)]
enum Order {
    /// Give a family a role back; without one, end its suspension, or else give back all its roles
    Restore { family: String, role: Option<String> },
    /// Take a role from a family for good
    Revoke { family: String, role: String },
    /// End all of a family's leases, and stop its claims until it is restored
    Suspend { family: String },
}

impl ShowFleet {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let backend = self.server.open(home)?;
        let verb = match self.order {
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
    /// Suspend its family, until `docket fleet restore`
    Suspend { id: String },
}

impl Signals {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let backend = self.server.open(home)?;
        let (signal, action) = match self.action {
            Some(Action::Dismiss { id }) => (id, SignalAction::Dismiss),
            Some(Action::TakeBack { id }) => (id, SignalAction::TakeBack),
            Some(Action::Suspend { id }) => (id, SignalAction::Suspend),
            None => {
                let open = backend.signals().await?;
                open.iter().for_each(|signal| output.result(signal, || describe_signal(signal)));
                output.text(if open.is_empty() { "No signal is open." } else { HOW_TO_ANSWER });
                return Ok(Exit::Done);
            }
        };
        Ok(answer(&backend.act(&backend.at_terminal(), Verb::Answer { signal, action }).await?, output))
    }
}

pub const HOW_TO_ANSWER: &str = "Answer with `docket signals dismiss ID`, `take-back ID` or `suspend ID`.";

pub fn describe_signal(signal: &Signal) -> String {
    format!("{}  {}", Paint(HELD, &signal.id), signal.describe())
}

fn describe_fleet(fleet: &Fleet) -> String {
    if fleet.counts.is_empty() {
        return "The board is empty. `docket task add TITLE` adds a task.".into();
    }
    let stages = fleet.counts.chunk_by(|a, b| a.stage == b.stage).map(|counts| {
        let statuses: Vec<_> =
            counts.iter().map(|count| format!("{} {}", count.tasks, count.status)).collect();
        format!("{:10} {}", plain(&counts[0].stage), plain(statuses.join(", ")))
    });
    let mut signals: Vec<_> = fleet.signals.iter().map(describe_signal).collect();
    signals.extend((!signals.is_empty()).then(|| HOW_TO_ANSWER.into()));
    let sections = [
        ("Board", stages.collect()),
        ("Held", fleet.held.iter().map(describe).collect()),
        ("Needs a person", fleet.needs_a_person.iter().map(describe).collect()),
        ("Track records", track_records(fleet)),
        ("Tokens for each measured run", chart(&fleet.records)),
        ("Signals", signals),
    ];
    let filled = sections.into_iter().filter(|(_, lines): &(_, Vec<String>)| !lines.is_empty());
    filled
        .map(|(title, lines)| format!("{}\n{}", Paint(STRONG, title), lines.join("\n")))
        .collect::<Vec<_>>()
        .join("\n\n")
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
        let tokens = total(record.tokens, |tokens| tokens.to_string());
        let cost = total(record.micro_usd, |micro| {
            format!("${:.*}", if (1..5000).contains(&micro) { 6 } else { 2 }, micro as f64 / 1e6)
        });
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
    records.iter().filter(|record| record.runs > 0).map(bar).collect()
}
