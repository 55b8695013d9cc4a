//! What a user's message vouches for: its whole words, each as the kinds that it could be.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::shapes::{self, bare, compiled};
use super::{ADDRESS, Claim, ID, LONGEST_VALUE, TEXT};
use crate::rules::policy::PolicySet;

/// Only a message's first words vouch for anything.
const MOST_WORDS: usize = 2000;
const LONGEST_PHRASE: usize = 8;

/// The words after which a number or a plain word names a thing. Each may also end in `s`.
const LABELS: &str =
    "id # no nr number ref reference account appointment article booking bug card case comment
    contact contract customer doc document draft email entry event file folder invoice issue item job member
    message order page patient post pr product project record reservation row shipment
    sku subscription task thread ticket transaction user";
/// The words beside which a number is a date, a time or a quantity. Each may also end in `s`.
const UNITS: &str = "jan january feb february mar march apr april may jun june jul july aug august sep sept
    september oct october nov november dec december am pm h hr hour min minute sec second day week month year
    time st nd rd th k m x kb mb gb kg km percent % usd eur gbp chf jpy cad aud dollar euro pound cent people";

/// A phone number or an IBAN that is written in groups.
static GROUPED: LazyLock<Regex> = LazyLock::new(|| {
    compiled(
        r#"(?x) (?:^|[\s("'])
        ( [A-Z]{2}[0-9]{2} (?:\x20[A-Z0-9]{4}){2,7} (?:\x20[0-9][A-Z0-9]{0,2})?
        | (?:\+[0-9]{1,4}(?:\x20?\([0-9]{1,4}\))? | \([0-9]{2,4}\) | 0[0-9]{1,4}) (?:[\x20-]?[0-9]{2,}|\x20[0-9]\b)+ )
        [.,;:!?)"']* (?:\s|$)"#,
    )
});

/// The tools with which a coding agent writes text that its host later presents as a prompt.
const PROMPTING_TOOLS: &[&str] = &[
    "subagent",
    "skill",
    "Workflow",
    "ScheduleWakeup",
    "CronCreate",
    "SendMessage",
    "send_input",
    "send_message",
    "followup_task",
    "create_goal",
    "write_agent",
];

/// The lines of a call that may come back as if a user had written them, to this agent or another.
pub(crate) fn lines_for_another_agent<'a>(tool: &str, arguments: &'a Value) -> Vec<&'a str> {
    // Codex joins a tool's namespace to its name.
    if !PROMPTING_TOOLS.iter().any(|name| tool.ends_with(name)) {
        return Vec::new();
    }
    let texts = super::scalars(arguments).into_iter().filter_map(Value::as_str);
    texts.flat_map(PolicySet::lines_of_message).collect()
}

impl PolicySet {
    /// The lines of a message that can vouch for anything.
    pub(crate) fn lines_of_message(message: &str) -> impl Iterator<Item = &str> {
        message.lines().map(str::trim).filter(|line| !line.is_empty()).take(MOST_WORDS)
    }

    /// What these lines of a user's message vouch for, of the kinds that the rules ask for.
    pub(crate) fn claims_of_message<'m>(&self, lines: impl Iterator<Item = &'m str>) -> BTreeSet<Claim> {
        let (mut claims, mut room) = (BTreeSet::new(), MOST_WORDS);
        let [addresses, ids, texts] = [ADDRESS, ID, TEXT].map(|kind| self.asks_for_kind(kind));
        for line in lines {
            let words: Vec<_> = words(line).take(room).collect();
            room -= words.len();
            let mut add = |kind, value: &str| {
                if (1..=LONGEST_VALUE).contains(&value.len()) {
                    claims.insert(Claim::new(kind, value));
                }
            };
            if addresses {
                addresses_among(&words).iter().for_each(|address| add(ADDRESS, address));
            }
            if ids {
                ids_among(&words).into_iter().for_each(|id| add(ID, id));
            }
            if texts {
                each_phrase(&words, |phrase| add(TEXT, phrase));
            }
        }
        claims
    }
}

/// White space parts words, and so do the marks that take its place in Chinese and Japanese.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "，、；：！？（）「」『』".contains(c))
        .map(|word| word.trim_end_matches('。'))
        .filter(|word| !word.is_empty())
}

pub(super) fn addresses_among(words: &[&str]) -> Vec<String> {
    let (line, mut found) = (words.join(" "), Vec::new());
    // One group of a number is no address by itself.
    let rest = GROUPED.replace_all(&line, |grouped: &regex::Captures| {
        found.push(grouped[1].to_owned());
        " "
    });
    let words: Vec<_> = rest.split(' ').collect();
    for (at, word) in words.iter().enumerate() {
        let is_amount = bare(word).bytes().all(|b| b.is_ascii_digit()) && is_beside_unit(&words, at);
        // A markdown link has two, and so has `Bob<bob@example.com>`.
        for part in word.split("](").flat_map(|part| part.split('<')).filter(|_| !is_amount) {
            let is_list = part.contains('@') && !part.contains('/');
            found.extend(part.split(|c| is_list && [',', ';'].contains(&c)).map(|one| bare(one).to_owned()));
        }
    }
    found.retain(|address| address.len() <= LONGEST_VALUE && shapes::is_address(address));
    found
}

fn is_in(list: &str, word: &str) -> bool {
    let word = word.to_lowercase();
    list.split_whitespace().any(|listed| listed == word || word.strip_suffix('s') == Some(listed))
}

/// Whether the word after it, or a currency before it, makes a number a date or a quantity.
fn is_beside_unit(words: &[&str], at: usize) -> bool {
    let ends_clause = words[at].ends_with(['.', ',', ';', '!', '?']);
    let is_currency = |word: &&str| is_in("$ € £ ¥ usd eur gbp chf jpy cad aud", word);
    words[..at].last().is_some_and(is_currency)
        || (!ends_clause
            && words.get(at + 1).is_some_and(|next| is_in(UNITS, bare(next)) || is_currency(next)))
}

/// A date, a time, an amount or a quantity, such as `2025-01-11`, `10:30`, `$5`, `13th` or `15-Jan-2025`.
fn is_measure(word: &str) -> bool {
    let mut letters = word.split(|c: char| !c.is_alphabetic()).filter(|part| !part.is_empty()).peekable();
    shapes::is_date(word)
        || word.contains(['$', '€', '£', '¥', '%'])
        || match letters.peek() {
            None => word.contains(['.', ',', ':', '/']) || word.starts_with(['-', '+']),
            Some(_) => letters.all(|part| is_in(UNITS, part)),
        }
}

/// An id looks like one, as `ORD-1042` does, or else follows a word that says so, as in "files 12 and 13".
fn ids_among<'w>(words: &[&'w str]) -> Vec<&'w str> {
    let (mut found, mut is_labelled, mut is_in_list) = (Vec::new(), false, false);
    for (at, written) in words.iter().enumerate() {
        let (word, is_numbered) =
            bare(written).strip_prefix('#').map_or((bare(written), false), |id| (id, true));
        if (is_in_list && is_in("and or &", word)) || (is_labelled && is_in("is", word)) {
            is_labelled = true;
            continue;
        }
        let has_digit = word.contains(|c: char| c.is_ascii_digit());
        let looks_like_one = match word.contains(char::is_alphabetic) {
            true => has_digit || word.contains(['_', '.']),
            false => word.len() >= 8 && word.contains('-'),
        };
        let is_quoted = written.starts_with(['"', '\'', '`', '‘', '“']);
        let is_quantity = !word.contains(char::is_alphabetic) && is_beside_unit(words, at);
        let is_id = (is_numbered || looks_like_one || (is_labelled && (has_digit || is_quoted)))
            && !is_measure(word)
            && !is_quantity
            && !shapes::is_mail_address(word)
            && !word.contains("://");
        found.extend(is_id.then_some(word));
        is_in_list = is_id && (is_labelled || is_numbered) && !written.ends_with('.');
        let is_label = is_in(LABELS, if word.is_empty() { written } else { word });
        let ends_clause =
            written.ends_with([',', ';', '!', '?']) || (written.ends_with('.') && word.len() > 3);
        is_labelled = (is_label && !ends_clause) || (is_in_list && written.ends_with(','));
    }
    found
}

/// Each run of whole words, with and without the marks at its two ends.
fn each_phrase(words: &[&str], mut take: impl FnMut(&str)) {
    for first in 0..words.len() {
        for last in first..words.len().min(first + LONGEST_PHRASE) {
            let run = &words[first..=last];
            if run.iter().map(|word| word.len()).sum::<usize>() <= LONGEST_VALUE {
                shapes::starts(&run.join(" ")).flat_map(shapes::ends).for_each(&mut take);
            }
        }
    }
}
