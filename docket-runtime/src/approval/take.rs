//! What an approver's answer does to its request, within the transaction that makes it the first or a late one.

use super::{Answered, Changes, Lasts, Presence, Rejected, Request, State, StoredRequest, lasting};
use crate::audit::Transaction;
use crate::base::error::Result;
use crate::rules::redact::Redacted;

pub(super) fn take_lasting(
    transaction: &mut Transaction,
    mut stored: StoredRequest,
    (lasts, shown): (Lasts, String),
    (person, reason): (Redacted, Option<Redacted>),
    presence: &Presence,
) -> Result<Result<Answered, Rejected>> {
    let request = &stored.request;
    match request.state {
        State::Pending => {}
        State::Granted if request.lasts == Some(lasts) => return Ok(Ok(Answered::of(stored.request, true))),
        _ => return Ok(Err(Rejected::TooLate(Box::new(stored.request)))),
    }
    if let Err(why) = request.describe_rule(lasts) {
        return Ok(Err(Rejected::NoRule(why)));
    }
    if lasts != Lasts::Always && request.details.offer.as_ref().is_none_or(|offer| offer.id != shown) {
        let why = "that is not the id of this request's offer, so nothing was saved; read the request again";
        return Ok(Err(Rejected::NoRule(why.into())));
    }
    stored.approve_lasting(transaction, &person, lasts, reason)?;
    if lasts == Lasts::Always {
        let Request { token, tool, details, .. } = &stored.request;
        let rules: Option<serde_json::Value> =
            details.always.as_ref().map(|text| serde_json::from_str(text)).transpose()?;
        transaction.append(
            &person,
            "policies.added",
            serde_json::json!({"approval": token, "tool": tool, "rules": rules}),
        )?;
        return Ok(Ok(Answered::of(stored.request, false)));
    }
    let saved = lasting::save(transaction, &stored, lasts, &person)?;
    let released = lasting::release_others(transaction, &stored, &saved, presence)?;
    Ok(Ok(Answered { saved: Some(saved), released, ..Answered::of(stored.request, false) }))
}

pub(super) fn take_answer(
    transaction: &mut Transaction,
    mut stored: StoredRequest,
    (grant, mut changes): (bool, Changes),
    person: Redacted,
    reason: Option<Redacted>,
) -> Result<Result<Answered, Rejected>> {
    let Request { state, hook, arguments, .. } = &stored.request;
    if *state == State::Pending && grant {
        changes.retain(|name, value| arguments.get(name) != Some(value));
        if let Some(name) = changes
            .keys()
            .find(|name| *hook != crate::rules::policy::Hook::PreToolCall || arguments.get(name).is_none())
        {
            return Ok(Err(Rejected::BadChange(format!("the call has no argument {name:?} to change"))));
        }
        if let Some((name, _)) =
            changes.iter().find(|(name, new)| arguments[name.as_str()].is_number() && !new.is_number())
        {
            return Ok(Err(Rejected::BadChange(format!("{name:?} is a number; give only its new digits"))));
        }
    }
    let repeated = match (stored.request.state, grant) {
        (State::Changed, true) if changes == stored.request.changes => true,
        (State::Granted, true) if !changes.is_empty() => {
            return Ok(Err(Rejected::Ended(Box::new(stored.request))));
        }
        (State::Pending, true) if !changes.is_empty() => {
            stored.change(transaction, &person, changes, reason).map(|()| false)?
        }
        (State::Pending, true) if stored.request.is_approved_by(&person) => true,
        (State::Pending, true) => stored.approve(transaction, &person, reason).map(|()| false)?,
        (State::Pending, false) => stored.deny(transaction, &person, reason).map(|()| false)?,
        (State::Granted, true) | (State::Denied, false) => true,
        _ => return Ok(Err(Rejected::Ended(Box::new(stored.request)))),
    };
    Ok(Ok(Answered::of(stored.request, repeated)))
}
