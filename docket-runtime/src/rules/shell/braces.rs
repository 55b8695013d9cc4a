//! Brace expansion: `a{b,c}` and `{1..3}`.

use super::syntax::Part;

const MOST_BRACES: usize = 64;
const MOST_RESULTS: usize = 1024;
/// Results times their length.
const MOST_ATOMS: usize = 1 << 20;

/// An unquoted character, or a part that braces do not look into.
#[derive(Clone, Copy)]
pub(super) enum Atom<'w> {
    Char(char),
    Part(&'w Part),
}

impl Atom<'_> {
    fn is(self, expected: char) -> bool {
        matches!(self, Self::Char(c) if c == expected)
    }
}

/// `Ok(None)` if there is nothing to expand.
pub(super) fn expand(parts: &[Part]) -> Result<Option<Vec<Vec<Atom<'_>>>>, &'static str> {
    let unquoted_text =
        || parts.iter().filter_map(|part| if let Part::Unquoted(text) = part { Some(text) } else { None });
    if !unquoted_text().any(|text| text.contains('{'))
        || !unquoted_text().any(|text| text.contains(',') || text.contains(".."))
    {
        return Ok(None);
    }
    let mut atoms = Vec::new();
    for part in parts {
        match part {
            Part::Unquoted(text) => atoms.extend(text.chars().map(Atom::Char)),
            other => atoms.push(Atom::Part(other)),
        }
    }
    // Braces come first, so `$a{b,c}` names the variables `ab` and `ac`.
    let joins_a_name = |pair: &[Atom]| {
        matches!(pair[0], Atom::Char('$') | Atom::Part(Part::Variable { operation: None, quoted: false, .. }))
            && "{,}".chars().any(|c| pair[1].is(c))
    };
    if atoms.iter().filter(|atom| atom.is('{')).count() > MOST_BRACES || atoms.windows(2).any(joins_a_name) {
        return Err(UNCLEAR);
    }
    let most = MOST_RESULTS.min(MOST_ATOMS / atoms.len());
    let (mut waiting, mut done) = (vec![(atoms, 0)], Vec::new());
    while let Some((atoms, from)) = waiting.pop() {
        match first_choice(&atoms, from)? {
            None => done.push(atoms),
            Some((open, close, choices)) if done.len() + waiting.len() + choices.len() <= most => {
                waiting.extend(
                    choices
                        .iter()
                        .rev()
                        .map(|choice| ([&atoms[..open], choice, &atoms[close + 1..]].concat(), open)),
                );
            }
            Some(_) => return Err(TOO_MANY),
        }
    }
    Ok(Some(done))
}

const UNCLEAR: &str = "its braces can be expanded in more than one way";
const TOO_MANY: &str = "its braces expand to too many words";

type Choice<'w> = (usize, usize, Vec<Vec<Atom<'w>>>);

fn first_choice<'w>(atoms: &[Atom<'w>], from: usize) -> Result<Option<Choice<'w>>, &'static str> {
    for open in (from..atoms.len()).filter(|at| atoms[*at].is('{')) {
        let (mut level, mut cuts) = (0, vec![open]);
        for (at, atom) in atoms.iter().enumerate().skip(open + 1) {
            match atom {
                Atom::Char('{') => level += 1,
                Atom::Char('}') if level > 0 => level -= 1,
                Atom::Char(',') if level == 0 => cuts.push(at),
                Atom::Char('}') if cuts.len() > 1 => {
                    cuts.push(at);
                    return Ok(Some((
                        open,
                        at,
                        cuts.windows(2).map(|cut| atoms[cut[0] + 1..cut[1]].to_vec()).collect(),
                    )));
                }
                Atom::Char('}') => match sequence(&atoms[open + 1..at])? {
                    Some(items) => {
                        return Ok(Some((
                            open,
                            at,
                            items.iter().map(|item| item.chars().map(Atom::Char).collect()).collect(),
                        )));
                    }
                    // Bash may look on for a later brace, as in `{a},b}`.
                    None if has_stray_close(&atoms[at + 1..]) => return Err(UNCLEAR),
                    None => break,
                },
                _ => {}
            }
        }
    }
    Ok(None)
}

fn has_stray_close(atoms: &[Atom]) -> bool {
    atoms
        .iter()
        .try_fold(0usize, |level, atom| {
            (level + usize::from(atom.is('{'))).checked_sub(usize::from(atom.is('}')))
        })
        .is_none()
}

fn sequence(inside: &[Atom]) -> Result<Option<Vec<String>>, &'static str> {
    let text: String = inside.iter().map(|atom| if let Atom::Char(c) = atom { *c } else { '?' }).collect();
    let Some((first, last)) = text.split_once("..") else { return Ok(None) };
    let number = |text: &str| text.parse::<i64>().ok().filter(|number| number.to_string() == text);
    let letter = |text: &str| text.parse::<char>().ok().filter(char::is_ascii_alphabetic);
    let (first, last, as_letters) = match (number(first).zip(number(last)), letter(first).zip(letter(last))) {
        (Some((first, last)), _) => (first, last, false),
        (_, Some((first, last))) if first.is_lowercase() == last.is_lowercase() => {
            (first as i64, last as i64, true)
        }
        _ => return Err(UNCLEAR),
    };
    if first.abs_diff(last) >= MOST_RESULTS as u64 {
        return Err(TOO_MANY);
    }
    let items = (0..=first.abs_diff(last).cast_signed()).map(|step| first + step * (last - first).signum());
    Ok(Some(
        items
            .map(|item| if as_letters { char::from(item as u8).to_string() } else { item.to_string() })
            .collect(),
    ))
}
