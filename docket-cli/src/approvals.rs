//! `docket approvals`, `approve` and `deny`.

use std::time::{Duration, Instant};

use docket_runtime::{
    Answer, Answered, ApprovalDetails, ChangedCall, Home, Lasts, Part, Request, State, format_duration, until,
};
use jiff::Timestamp;
use serde_json::json;

use crate::failure::{Exit, Failure};
use crate::options::ServerOption;
use crate::output::{BAD, FAINT, GOOD, HELD, Output, Paint, STRONG, plain};
use docket_runtime::api::Backend;

/// How long to wait for a waiting caller to have its changed call judged.
const WAIT_FOR_VERDICT: Duration = Duration::from_secs(5);

/// Approve a request; without a token, work through a live queue
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("lasting").args(["span", "always"])))]
pub struct Approve {
    /// The request's token, or a unique start of it
    token: Option<String>,
    /// A note for the log
    #[arg(long, value_name = "TEXT", requires = "token")]
    reason: Option<String>,
    /// For a run or a project: show the rule that would allow such calls there; with --yes, save it and approve
    #[arg(long = "for", value_name = "SPAN", requires = "token")]
    span: Option<Span>,
    /// Show the narrowest rule that would always allow this call; with --yes, save it and approve
    #[arg(long, requires = "token", conflicts_with = "reason")]
    always: bool,
    /// Save the rule that --for or --always shows
    #[arg(long, requires = "lasting")]
    yes: bool,
    /// Approve it with this argument changed, such as amount=50; may be repeated
    #[arg(long = "set", value_name = "NAME=VALUE", requires = "token", conflicts_with = "always", value_parser = Answer::parse_change)]
    changes: Vec<(String, serde_json::Value)>,
    #[command(flatten)]
    server: ServerOption,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Span {
    Once,
    Run,
    Project,
}

/// Deny a request
#[derive(clap::Args)]
pub struct Deny {
    /// The request's token, or a unique start of it
    token: String,
    /// Why; the model is told
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: Option<String>,
    #[command(flatten)]
    server: ServerOption,
}

impl Approve {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let backend = self.server.open(home)?;
        let Some(token) = self.token else { return crate::queue::run(backend, output).await };
        let grant = Answer::grant(backend.person().await?).changing(self.changes.into_iter().collect());
        let grant = grant.because(self.reason.unwrap_or_default());
        let lasts = match self.span {
            Some(Span::Run) => Lasts::Run,
            Some(Span::Project) => Lasts::Project,
            None if self.always => Lasts::Always,
            Some(Span::Once) | None => return answer(&backend, &token, grant, output).await,
        };
        lasting(&backend, &token, (lasts, self.yes), grant, output).await
    }
}

impl Deny {
    pub async fn run(self, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
        let backend = self.server.open(home)?;
        answer(
            &backend,
            &self.token,
            Answer::deny(backend.person().await?).because(self.reason.unwrap_or_default()),
            output,
        )
        .await
    }
}

async fn answer(
    backend: &Backend,
    token: &str,
    answer: Answer,
    output: &mut Output,
) -> Result<Exit, Failure> {
    let mut answered = backend.answer(token, answer).await?;
    wait_for_verdict(backend, &mut answered.request).await;
    let Request { token, state, rendered, changed_call, .. } = &answered.request;
    let fields = json!({"token": token, "state": state, "repeated": answered.repeated, "rendered": rendered, "changed_call": changed_call});
    output.result(&fields, || format!("{}\n  {}", describe_answer(&answered), plain(rendered)));
    if *state == State::Changed {
        let changes = answered.request.changes.clone().into();
        output.text(format_args!("  {}", plain(docket_runtime::render_call("but with", &changes))));
    }
    Ok(Exit::Done)
}

/// Brings a changed request up to date until its call has been judged. The answer stands even if that cannot be learned.
async fn wait_for_verdict(backend: &Backend, request: &mut Request) {
    let deadline = Instant::now() + WAIT_FOR_VERDICT;
    while request.state == State::Changed
        && !request.parked
        && request.changed_call.is_none()
        && Instant::now() < deadline
    {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let Ok(latest) = backend.request(&request.token).await else { return };
        *request = latest;
    }
}

/// Shows the rule, and with `save` also saves it and approves.
async fn lasting(
    backend: &Backend,
    token: &str,
    (lasts, save): (Lasts, bool),
    grant: Answer,
    output: &mut Output,
) -> Result<Exit, Failure> {
    let request = backend.request(token).await?;
    request.describe_rule(lasts).map_err(Failure::no)?.iter().for_each(|line| output.text(plain(line)));
    let ApprovalDetails { always, offer, .. } = &request.details;
    let offer = offer.as_ref().filter(|_| lasts != Lasts::Always);
    let policy = offer.map(|offer| &offer.rules).or(always.as_ref());
    if !save {
        output.result(&json!({"saved": false, "policy": policy, "offer": offer}), || match request.state {
            State::Pending => "Nothing is saved or approved yet. To do both, add --yes.".to_owned(),
            _ => format!("{} was already {}.", request.token, plain(request.ending())),
        });
        return Ok(Exit::No);
    }
    let answered = backend.answer(&request.token, grant.lasting(lasts, &request)).await?;
    let Answered { saved, released, file, repeated, .. } = &answered;
    let fields = json!({
        "saved": true, "policy": policy, "file": file, "answer": saved, "released": released,
        "token": request.token, "state": answered.request.state, "repeated": repeated,
    });
    output.result(&fields, || describe_answer(&answered));
    Ok(Exit::Done)
}

pub async fn list(server: &ServerOption, home: &Home, output: &mut Output) -> Result<Exit, Failure> {
    let pending = server.open(home)?.pending().await?;
    for request in &pending {
        output
            .result(request, || format!("{}\n  {} left\n", describe(request).join("\n"), time_left(request)));
    }
    output.text(match pending.len() {
        0 => "No request is waiting.".into(),
        _ => format!("Answer with `{0} approve TOKEN` or `{0} deny TOKEN`.", plain(home.command())),
    });
    Ok(Exit::Done)
}

/// All of a request, line by line.
pub fn describe(request: &Request) -> Vec<String> {
    let Request { token, agent, role, run, workspace, rendered, reason, hook, tool, .. } = request;
    let run = run.as_ref().map(|run| format!(", in the run {run}")).unwrap_or_default();
    let mut lines = vec![format!(
        "{}  {}",
        Paint(HELD, token),
        Paint(FAINT, format_args!("from {agent} as {role}, in {workspace}{run}"))
    )];
    if *hook != docket_runtime::policy::Hook::PreToolCall {
        lines.push(format!("  This text is held at {hook} {}", plain(tool)));
    }
    lines.push(format!("  {}", Paint(STRONG, rendered)));
    lines.extend(request.context_line().map(|line| format!("  {}", plain(line))));
    let ApprovalDetails { parts, diff, replaces, access, only_once, .. } = &request.details;
    lines.extend(replaces.iter().map(|replaces| format!("  It {}.", Paint(HELD, replaces))));
    for Part { command, covered, .. } in parts.iter().filter(|_| parts.len() > 1) {
        lines.push(format!(
            "    {} {}",
            if *covered { Paint(FAINT, "allowed") } else { Paint(HELD, "   held") },
            plain(command)
        ));
    }
    for line in diff.iter().flat_map(|diff| diff.split_terminator('\n')) {
        let style = match line.bytes().next() {
            Some(b'+') => GOOD,
            Some(b'-') => BAD,
            _ => FAINT,
        };
        lines.push(format!("    {}", Paint(style, line.replace('\t', "    "))));
    }
    lines.push(format!("  {}", plain(reason)));
    lines.extend(access.iter().map(|access| format!("  If approved, it gets: {}", Paint(HELD, access))));
    lines.extend(
        only_once.iter().map(|why| format!("  {}", Paint(FAINT, format_args!("Only once, because {why}.")))),
    );
    lines.extend(request.requirements.iter().map(|needed| format!("  Needs {}.", plain(needed))));
    lines.extend(request.approved_by.iter().map(|person| format!("  Approved so far by {}.", plain(person))));
    lines
}

pub fn describe_answer(answered: &Answered) -> String {
    let Answered { saved, released, file, .. } = answered;
    let in_file = file.iter().map(|file| format!("Saved as {}.", plain(file.display())));
    let in_store = saved.iter().map(|saved| {
        format!("Saved {} as {1}; `docket answers revoke {1}` takes it back.", saved.lasts, saved.id)
    });
    let others = released.iter().map(|token| format!("It also covers {token}."));
    in_file.chain(in_store).chain([describe_ending(answered)]).chain(others).collect::<Vec<_>>().join("\n")
}

fn describe_ending(Answered { request, repeated, .. }: &Answered) -> String {
    let Request { token, state, parked, .. } = request;
    match (state, repeated) {
        (State::Pending, _) => {
            format!("{} {token} needs more approvals before it runs.", Paint(HELD, "Counted."))
        }
        (State::Changed, _) => {
            let style = match request.changed_call {
                Some(ChangedCall::Allowed) => GOOD,
                Some(ChangedCall::Refused { .. }) => BAD,
                None => HELD,
            };
            let word = if *repeated { "Already changed" } else { "Changed" };
            format!("{word} {token}. {}", Paint(style, request.result_of_change().unwrap_or_default()))
        }
        (_, true) => format!("{token} was already {}.", plain(request.ending())),
        (State::Granted, _) if *parked => format!(
            "{} {token}. It runs if its agent returns within {}.",
            Paint(GOOD, "Approved"),
            time_left(request)
        ),
        (State::Granted, _) => format!("{} {token}.", Paint(GOOD, "Approved")),
        (State::Denied, _) => format!("{} {token}.", Paint(BAD, "Denied")),
        _ => format!("{token} was {}.", plain(request.ending())),
    }
}

pub fn time_left(request: &Request) -> String {
    let seconds = until(Timestamp::now(), request.expires_at).as_secs_f64().ceil();
    format_duration(Duration::from_secs_f64(seconds))
}
