//! The text of the bot's messages.
//!
//! No parse mode is used. All that a model or a person wrote stands in a `pre` entity, in which
//! Telegram finds no links, commands or mentions.

use teloxide::types::{InlineKeyboardButton, InlineKeyboardMarkup, LinkPreviewOptions, MessageEntity};

use crate::approval::{ChangedCall, Lasts, Request, State};
use crate::base::clock::{format_duration, until};
use crate::channel::outbox::describe;
use crate::rules::render::visible;

/// Of Telegram's 4,096 UTF-16 units, what is left for the request beside the heading and the outcome.
const ROOM: usize = 3000;
const ROOM_FOR_OUTCOME: usize = 500;
const ROOM_FOR_RESULT: usize = 450;

#[derive(Default)]
pub(super) struct Text {
    pub(super) text: String,
    pub(super) entities: Vec<MessageEntity>,
}

fn units(text: &str) -> usize {
    text.encode_utf16().count()
}

fn start_of(text: &str, room: usize) -> &str {
    let mut used = 0;
    &text[..text.find(|c: char| (used += c.len_utf16(), used > room).1).unwrap_or(text.len())]
}

impl Text {
    /// docket's own words.
    pub(super) fn own(mut self, text: &str) -> Self {
        self.text += text;
        self
    }

    /// Anyone else's.
    pub(super) fn quoted(mut self, text: &str, room: usize) -> Self {
        let text = start_of(text, room).trim_end();
        self.entities
            .extend((!text.is_empty()).then(|| MessageEntity::pre(None, units(&self.text), units(text))));
        self.own(text)
    }
}

pub(super) fn quoting(text: &str) -> Text {
    Text::default().quoted(&visible(text), 1000)
}

pub(super) fn no_preview() -> LinkPreviewOptions {
    LinkPreviewOptions {
        is_disabled: true,
        url: None,
        prefer_small_media: false,
        prefer_large_media: false,
        show_above_text: false,
    }
}

/// All of the request, if it does not fit in a message.
pub(super) fn attachment(request: &Request) -> Option<String> {
    Some(describe(request)).filter(|text| units(text) > ROOM)
}

pub(super) fn of_request(request: &Request) -> Text {
    let heading = match request.state {
        State::Pending => "Approval needed",
        State::Granted => "Approved",
        State::Denied => "Denied",
        State::Changed => match request.changed_call {
            Some(ChangedCall::Allowed) => "Approved with a change",
            Some(ChangedCall::Refused { .. }) => "Changed, but nothing ran",
            None => "Changed, and not yet run",
        },
        State::Expired => "Expired",
        State::Cancelled => "Cancelled",
    };
    let description = describe(request);
    let is_cut = units(&description) > ROOM;
    let text = Text::default()
        .own(&format!("{heading}: {}\n", request.token))
        .quoted(&description, if is_cut { ROOM / 3 } else { ROOM });
    let text = text.own(if is_cut {
        "\nThis is only the start. Read the attached file: it holds the whole call.\n"
    } else {
        "\n"
    });
    if request.state != State::Pending {
        let text = text.quoted(&visible(&request.ending()), ROOM_FOR_OUTCOME);
        return match request.result_of_change() {
            Some(result) => text.own("\n").quoted(&visible(&result), ROOM_FOR_RESULT),
            None => text,
        };
    }
    let approvers = request
        .approved_by
        .iter()
        .map(|person| format!("approved so far by {}\n", visible(person)))
        .collect::<String>();
    let within = format_duration(until(request.requested_at, request.expires_at));
    let deadline = format!(
        "\nDenied if nobody answers by {} UTC ({within} after it was made). A reply denies it, with your text as the reason.",
        request.expires_at.strftime("%Y-%m-%d %H:%M:%S")
    );
    let only_once =
        request.details.only_once.iter().map(|why| format!("Only once, because {}.\n", visible(why)));
    let approvers: String = only_once.chain([approvers]).collect();
    text.quoted(&approvers, ROOM_FOR_OUTCOME)
        .own(deadline.strip_prefix(if approvers.is_empty() { "\n" } else { "" }).unwrap_or(&deadline))
}

pub(super) fn buttons(request: &Request) -> InlineKeyboardMarkup {
    let button =
        |(label, action)| InlineKeyboardButton::callback(label, format!("{action}:{}", request.token));
    let mut rows = vec![[("Approve", "grant"), ("Deny", "deny")].map(button).to_vec()];
    if let Some(offer) = &request.details.offer {
        let for_run = offer.run.as_ref().map(|_| ("For this run…", "show-run"));
        rows.push(for_run.into_iter().chain([("For this project…", "show-project")]).map(button).collect());
    }
    InlineKeyboardMarkup::new(rows.into_iter().filter(|_| request.state == State::Pending))
}

/// The rule that a lasting answer would save, with the button that saves it. The error says why there is none.
pub(super) fn of_offer(request: &Request, lasts: Lasts) -> Result<(Text, InlineKeyboardMarkup), String> {
    let lines: Vec<_> = request.describe_rule(lasts)?.iter().map(|line| visible(line).into_owned()).collect();
    let text = Text::default()
        .own(&format!("Approve {} {lasts}?\n", request.token))
        .quoted(&lines.join("\n"), usize::MAX);
    let action = if lasts == Lasts::Run { "save-run" } else { "save-project" };
    let id = request.details.offer.as_ref().map_or("", |offer| &offer.id);
    let save = InlineKeyboardButton::callback(
        "Save the rule and approve",
        format!("{action}:{}:{id}", request.token),
    );
    Ok((text, InlineKeyboardMarkup::new([[save]])))
}
