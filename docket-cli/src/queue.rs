//! The live queue of `docket approve`: one request at a time, one key to answer it.
//!
//! Requests are printed whole into the terminal's scrollback, above one status line.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, Event, KeyCode, KeyModifiers};
use crossterm::terminal::{self, Clear, ClearType};
use docket_runtime::{Answer, Lasts, Request};

use crate::approvals::{describe, describe_answer, time_left};
use crate::failure::{Exit, Failure};
use crate::fleet::describe_signal;
use crate::output::{FAINT, Output, Paint, STRONG, plain};
use docket_runtime::api::Backend;

/// A request takes keys only once it has been on screen, with no key pressed, for this long. So a
/// press that was meant for the one before, or a key held down, never answers it.
const SETTLE: Duration = Duration::from_millis(800);
const REFRESH: Duration = Duration::from_millis(200);

pub async fn run(backend: Backend, output: &Output) -> Result<Exit, Failure> {
    if output.json || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Failure::trouble(
            "the live queue needs a terminal; list requests with `docket approvals`, then run `docket approve TOKEN`",
        ));
    }
    let mut queue = Queue {
        person: backend.person().await?,
        backend,
        screen: Screen::enter()?,
        shown: None,
        lost_at: None,
        discards_typing: false,
        skipped: Vec::new(),
        others: 0,
        signals: Vec::new(),
    };
    loop {
        queue.refresh().await?;
        queue.screen.set_status(&queue.status())?;
        let mut wait = REFRESH;
        while event::poll(std::mem::take(&mut wait))? {
            let Event::Key(key) = event::read()? else { continue };
            let control = key.modifiers.contains(KeyModifiers::CONTROL);
            let quits = control && matches!(key.code, KeyCode::Char('c' | 'd'));
            let is_plain = key.modifiers.difference(KeyModifiers::SHIFT).is_empty();
            if quits || (is_plain && !queue.press(key.code).await?) {
                return Ok(Exit::Done);
            }
        }
    }
}

struct Queue {
    backend: Backend,
    person: String,
    screen: Screen,
    shown: Option<Shown>,
    /// When the request on screen last ended without an answer from here.
    lost_at: Option<Instant>,
    /// Set if a request ended while its reason was being typed. The rest of that reason must not answer the next.
    discards_typing: bool,
    /// Tokens sent to the back, the longest ago first.
    skipped: Vec<docket_runtime::RequestToken>,
    others: usize,
    /// The open signals that have been shown.
    signals: Vec<String>,
}

struct Shown {
    request: Request,
    takes_keys_from: Instant,
    /// A reason for denying it, while that is being typed.
    reason: Option<String>,
    /// Which rule is on screen, waiting for a yes.
    offers_rule: Option<Lasts>,
}

impl Shown {
    /// The lines that show the rule, or say why there is none.
    fn offer(&mut self, lasts: Lasts) -> Vec<String> {
        let rule = self.request.describe_rule(lasts);
        (self.offers_rule, self.takes_keys_from) = (rule.is_ok().then_some(lasts), Instant::now() + SETTLE);
        rule.unwrap_or_else(|why| vec![why]).iter().map(|line| format!("  {}", plain(line))).collect()
    }
}

impl Queue {
    async fn refresh(&mut self) -> Result<(), Failure> {
        let mut pending = self.backend.pending().await?;
        pending.retain(|request| {
            request.may_be_answered_by(&self.person) && !request.is_approved_by(&self.person)
        });
        self.others = pending.len().saturating_sub(1);
        let is_pending =
            |token: &docket_runtime::RequestToken| pending.iter().any(|request| request.token == *token);
        self.skipped.retain(is_pending);
        if let Some(Shown { request, reason, .. }) =
            self.shown.take_if(|shown| !is_pending(&shown.request.token))
        {
            (self.lost_at, self.discards_typing) = (Some(Instant::now()), reason.is_some());
            let ending = self.backend.request(&request.token).await.map_or_else(
                |gone| gone.to_string(),
                |request| match request.result_of_change() {
                    Some(result) => format!("{}. {}", request.ending(), result.trim_end_matches('.')),
                    None => request.ending(),
                },
            );
            self.screen.print(&[format!("{} is no longer waiting: {}.", request.token, plain(ending))])?;
        }
        if self.discards_typing {
            return Ok(());
        }
        // Only between requests, so that none is pushed off the screen.
        if self.shown.is_none() {
            self.show_signals().await?;
        }
        let place = |request: &Request| self.skipped.iter().position(|token| *token == request.token);
        if let Some(request) = pending.into_iter().min_by_key(place).filter(|_| self.shown.is_none()) {
            self.screen.print(&[vec![String::new()], describe(&request)].concat())?;
            self.shown = Some(Shown {
                request,
                takes_keys_from: Instant::now() + SETTLE,
                reason: None,
                offers_rule: None,
            });
        }
        Ok(())
    }

    /// Prints each signal once, and later how it was closed.
    async fn show_signals(&mut self) -> Result<(), Failure> {
        let open = self.backend.signals().await?;
        let closed: Vec<_> =
            self.signals.extract_if(.., |id| open.iter().all(|signal| signal.id != *id)).collect();
        for id in closed {
            let ending = self.backend.signal(&id).await.ok().and_then(|signal| signal.ending());
            self.screen
                .print(&[format!("{id} is closed: {}.", plain(ending.as_deref().unwrap_or("answered")))])?;
        }
        for signal in open {
            if !self.signals.contains(&signal.id) {
                let text = format!("\n{}", describe_signal(&signal));
                self.screen.print(&text.lines().map(str::to_owned).collect::<Vec<_>>())?;
                self.signals.push(signal.id);
            }
        }
        Ok(())
    }

    fn status(&self) -> String {
        if self.discards_typing {
            return Paint(
                STRONG,
                "That request has ended, so your reason is not sent. Press Enter or Esc to go on.",
            )
            .to_string();
        }
        let Some(Shown { request, takes_keys_from, reason, offers_rule }) = &self.shown else {
            return Paint(FAINT, "Waiting for requests. Press q to quit.").to_string();
        };
        let left = format!("{} left", time_left(request));
        let more = if self.others > 0 { format!(", {} more", self.others) } else { String::new() };
        let offered =
            [(Lasts::Run, "[t] this run "), (Lasts::Project, "[p] project "), (Lasts::Always, "[a] always ")];
        let lasting = offered.iter().filter(|(lasts, _)| request.describe_rule(*lasts).is_ok());
        let keys = match offers_rule {
            Some(lasts) => format!("[y] save this rule and approve {lasts}  [n] go back"),
            None => format!(
                "[y] approve [n] deny {}[r] reason [s] skip [q] quit",
                lasting.map(|(_, key)| *key).collect::<String>()
            ),
        };
        match reason {
            Some(reason) => format!(
                "{left}. Reason (Enter denies, Esc goes back): {}",
                plain(&reason[reason.ceil_char_boundary(reason.len().saturating_sub(60))..])
            ),
            None if Instant::now() < *takes_keys_from => format!("{left}{more}. {}", Paint(FAINT, "…")),
            None => format!("{left}{more}. {}", Paint(STRONG, keys)),
        }
    }

    /// False to quit.
    async fn press(&mut self, key: KeyCode) -> Result<bool, Failure> {
        let starts_late_reason =
            matches!(key, KeyCode::Char('r' | 'R')) && self.lost_at.is_some_and(|at| at.elapsed() < SETTLE);
        if self.discards_typing || starts_late_reason {
            self.discards_typing = !matches!(key, KeyCode::Enter | KeyCode::Esc);
            // The next request is shown afresh afterwards.
            self.shown = None;
            return Ok(true);
        }
        let typing = self.shown.as_ref().is_some_and(|shown| shown.reason.is_some());
        let Some(shown) = self.shown.as_mut().filter(|_| typing || key != KeyCode::Char('q')) else {
            return Ok(key != KeyCode::Char('q'));
        };
        if Instant::now() < shown.takes_keys_from {
            shown.takes_keys_from = Instant::now() + SETTLE;
            return Ok(true);
        }
        let token = shown.request.token.clone();
        if let Some(lasts) = shown.offers_rule.take() {
            if matches!(key, KeyCode::Char('y' | 'Y')) {
                let grant = Answer::grant(&self.person).lasting(lasts, &shown.request);
                self.answer(&token, grant).await?;
            }
            return Ok(true);
        }
        match (&mut shown.reason, key) {
            (None, KeyCode::Char('t' | 'T')) => self.screen.print(&shown.offer(Lasts::Run))?,
            (None, KeyCode::Char('p' | 'P')) => self.screen.print(&shown.offer(Lasts::Project))?,
            (None, KeyCode::Char('a' | 'A')) => self.screen.print(&shown.offer(Lasts::Always))?,
            (Some(reason), KeyCode::Enter) => {
                let denial = Answer::deny(&self.person).because(&*reason);
                self.answer(&token, denial).await?;
            }
            (Some(_), KeyCode::Esc) => shown.reason = None,
            (Some(reason), KeyCode::Backspace) => drop(reason.pop()),
            (Some(reason), KeyCode::Char(letter)) => reason.push(letter),
            (None, KeyCode::Char('y' | 'Y')) => self.answer(&token, Answer::grant(&self.person)).await?,
            (None, KeyCode::Char('n' | 'N')) => self.answer(&token, Answer::deny(&self.person)).await?,
            (None, KeyCode::Char('r' | 'R')) => shown.reason = Some(String::new()),
            (None, KeyCode::Char('s' | 'S')) if self.others > 0 => {
                self.skipped.retain(|skipped| *skipped != token);
                self.skipped.push(token);
                self.shown = None;
            }
            // Perhaps typing that was meant for another window, in which a "y" may follow.
            (None, _) => shown.takes_keys_from = Instant::now() + SETTLE,
            (Some(_), _) => {}
        }
        Ok(true)
    }

    async fn answer(&mut self, token: &str, answer: Answer) -> Result<(), Failure> {
        let answered = self.backend.answer(token, answer).await;
        self.shown = None;
        let told = answered.map_or_else(
            |failure| plain(failure.to_string()).to_string(),
            |answered| describe_answer(&answered),
        );
        Ok(self.screen.print(&told.lines().map(str::to_owned).collect::<Vec<_>>())?)
    }
}

/// The terminal in raw mode, until this is dropped.
struct Screen {
    status: String,
}

impl Screen {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        // Pasted text then arrives as one event, not as keys.
        crossterm::execute!(io::stdout(), EnableBracketedPaste)?;
        Ok(Self { status: String::new() })
    }

    fn print(&mut self, lines: &[String]) -> io::Result<()> {
        self.status.clear();
        let mut stdout = io::stdout();
        write!(stdout, "\r{}{}\r\n", Clear(ClearType::CurrentLine), lines.join("\r\n"))?;
        stdout.flush()
    }

    fn set_status(&mut self, status: &str) -> io::Result<()> {
        if self.status != status {
            status.clone_into(&mut self.status);
            let line = format!("\r{}{status}", Clear(ClearType::CurrentLine));
            crossterm::execute!(
                io::stdout(),
                terminal::DisableLineWrap,
                crossterm::style::Print(line),
                terminal::EnableLineWrap
            )?;
        }
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.set_status("");
        let _ = crossterm::execute!(io::stdout(), DisableBracketedPaste);
        let _ = terminal::disable_raw_mode();
    }
}
