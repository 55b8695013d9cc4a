//! Card numbers: an issuer's prefix, its length, and the Luhn check. The check alone would mask
//! one id in ten.

use std::ops::Range;

use super::{Kind, Span};

pub(super) fn find(text: &str, spans: &mut Vec<Span>) {
    let bytes = text.as_bytes();
    let mut at = 0;
    while let Some(skipped) = bytes[at..].iter().position(u8::is_ascii_digit) {
        let start = at + skipped;
        at = match card_at(bytes, start) {
            Some(card) => {
                spans.push(Span { at: card.clone(), kind: Kind::Card });
                card.end
            }
            None => start + count_digits(&bytes[start..]),
        };
    }
}

fn count_digits(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|b| b.is_ascii_digit()).count()
}

/// The card that starts at `start`: one run of digits, or groups of which the first has four.
fn card_at(bytes: &[u8], start: usize) -> Option<Range<usize>> {
    let first = count_digits(&bytes[start..]);
    if !matches!(first, 4 | 13..=19)
        || continues(bytes[..start].iter().rev()) && !super::literal::after_escape(bytes, start)
    {
        return None;
    }
    let mut end = start + first;
    let mut digits = bytes[start..end].to_vec();
    loop {
        if is_card(&digits, first == 4) && !continues(bytes[end..].iter()) {
            return Some(start..end);
        }
        let group = bytes.get(end + 1..).map_or(0, count_digits);
        if first != 4
            || !(3..=6).contains(&group)
            || !b" -.".contains(&bytes[end])
            || digits.len() + group > 19
        {
            return None;
        }
        digits.extend(&bytes[end + 1..=end + group]);
        end += 1 + group;
    }
}

/// Whether the digits are only part of a hash, a UUID or a decimal, looking outward from them.
fn continues<'a>(mut outward: impl Iterator<Item = &'a u8>) -> bool {
    match outward.next() {
        Some(b'.') => outward.next().is_some_and(u8::is_ascii_digit),
        Some(b'-') => outward.take(4).take_while(|b| b.is_ascii_hexdigit()).count() == 4,
        next => next.is_some_and(u8::is_ascii_alphanumeric),
    }
}

fn is_card(digits: &[u8], grouped: bool) -> bool {
    let prefix = digits.iter().take(4).fold(0, |number, digit| number * 10 + u32::from(digit - b'0'));
    let issued = match digits.len() {
        13 => matches!(prefix, 4000..=4999),
        14 => matches!(prefix, 3000..=3059 | 3600..=3699 | 3800..=3999),
        15 => matches!(prefix, 3400..=3499 | 3700..=3799),
        16 => matches!(prefix, 2200..=2204 | 2221..=2720 | 3528..=3589 | 4000..=6999),
        // Ungrouped, 19 digits are far more often a database id.
        19 => grouped && matches!(prefix, 4000..=6999),
        _ => false,
    };
    let weigh = |(place, digit): (usize, &u8)| {
        let value = u32::from(digit - b'0') << (place % 2);
        value / 10 + value % 10
    };
    issued && digits.iter().rev().enumerate().map(weigh).sum::<u32>() % 10 == 0
}
