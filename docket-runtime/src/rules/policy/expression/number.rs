//! Numbers in an expression. They are decimal, so that 0.1 + 0.2 is 0.3 and two long ids never round together.

use std::cmp::Ordering;
use std::fmt;

/// A quotient that does not end is cut after this many digits.
const QUOTIENT_DIGITS: u32 = 18;
const LARGEST_EXPONENT: i32 = 400;

/// `digits` times ten to the `exponent`. What does not fit is `None`, and is never rounded.
#[derive(Debug, Clone, Copy)]
pub(super) struct Number {
    /// It does not end in a zero.
    digits: i128,
    exponent: i32,
    /// Whether it is one of CEL's `int`s, as `7` or a size is. No number from JSON is.
    pub(super) is_int: bool,
}

impl Number {
    pub(super) fn int(whole: impl Into<i128>) -> Self {
        let (mut digits, mut exponent) = (whole.into(), 0);
        while digits != 0 && digits % 10 == 0 {
            (digits, exponent) = (digits / 10, exponent + 1);
        }
        Self { digits, exponent, is_int: true }
    }

    fn new(digits: i128, exponent: i32, is_int: bool) -> Option<Self> {
        let short = Self::int(digits);
        let exponent = if digits == 0 { 0 } else { exponent.checked_add(short.exponent)? };
        let fits = (-LARGEST_EXPONENT..=LARGEST_EXPONENT).contains(&exponent) && digits != i128::MIN;
        fits.then_some(Self { digits: short.digits, exponent, is_int })
    }

    /// Reads a number as JSON writes it.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let significant = all.trim_end_matches('0');
        let digits: i128 = if significant.is_empty() { 0 } else { significant.parse().ok()? };
        let shift = i32::try_from(whole.len()).ok()? - i32::try_from(significant.len()).ok()?;
        let exponent = exponent.parse::<i32>().ok()?.checked_add(shift)?;
        Self::new(if text.starts_with('-') { -digits } else { digits }, exponent, false)
    }

    pub(super) fn significant_digits(self) -> u32 {
        self.digits.unsigned_abs().checked_ilog10().map_or(0, |log| log + 1)
    }

    pub(super) fn is_whole(self) -> bool {
        self.exponent >= 0
    }

    pub(super) fn is_zero(self) -> bool {
        self.digits == 0
    }

    pub(super) fn to_i64(self) -> Option<i64> {
        self.digits_at(0)?.try_into().ok()
    }

    /// Without its fraction, as an `int`.
    pub(super) fn truncated(self) -> Self {
        if self.is_whole() {
            return Self { is_int: true, ..self };
        }
        Self::int(10_i128.checked_pow(self.exponent.unsigned_abs()).map_or(0, |unit| self.digits / unit))
    }

    pub(super) fn with_fraction(self) -> Self {
        Self { is_int: false, ..self }
    }

    pub(super) fn negated(self) -> Self {
        Self { digits: -self.digits, ..self }
    }

    /// Its digits when it is written with this exponent, which is at most its own.
    fn digits_at(self, exponent: i32) -> Option<i128> {
        if self.is_zero() {
            return Some(0);
        }
        self.digits.checked_mul(10_i128.checked_pow((self.exponent - exponent).try_into().ok()?)?)
    }

    pub(super) fn compare(self, other: Self) -> Ordering {
        let exponent = self.exponent.min(other.exponent);
        match (self.digits_at(exponent), other.digits_at(exponent)) {
            (Some(ours), Some(theirs)) => ours.cmp(&theirs),
            // The one that does not fit is the further from zero.
            (None, _) => self.digits.cmp(&0),
            (_, None) => 0.cmp(&other.digits),
        }
    }

    fn aligned(self, other: Self, combine: fn(i128, i128) -> Option<i128>) -> Option<Self> {
        let exponent = self.exponent.min(other.exponent);
        let digits = combine(self.digits_at(exponent)?, other.digits_at(exponent)?)?;
        Self::new(digits, exponent, self.is_int && other.is_int)
    }

    pub(super) fn plus(self, other: Self) -> Option<Self> {
        self.aligned(other, i128::checked_add)
    }

    pub(super) fn remainder(self, other: Self) -> Option<Self> {
        self.aligned(other, i128::checked_rem)
    }

    pub(super) fn times(self, other: Self) -> Option<Self> {
        let digits = self.digits.checked_mul(other.digits)?;
        Self::new(digits, self.exponent + other.exponent, self.is_int && other.is_int)
    }

    pub(super) fn divided_by(self, other: Self) -> Option<Self> {
        if self.is_int && other.is_int {
            let exponent = self.exponent.min(other.exponent);
            return Self::new(self.digits_at(exponent)?.checked_div(other.digits_at(exponent)?)?, 0, true);
        }
        let mut quotient = self.digits.checked_div(other.digits)?;
        let (mut rest, mut exponent) = (self.digits % other.digits, self.exponent - other.exponent);
        // A long whole part still gets a fraction, so that the half of an odd id is not whole.
        while rest != 0 && (quotient.abs() < 10_i128.pow(QUOTIENT_DIGITS - 1) || exponent > -6) {
            rest = rest.checked_mul(10)?;
            quotient = quotient.checked_mul(10)?.checked_add(rest / other.digits)?;
            (rest, exponent) = (rest % other.digits, exponent - 1);
        }
        Self::new(quotient, exponent, false)
    }
}

impl fmt::Display for Number {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, places) = (if self.digits < 0 { "-" } else { "" }, self.exponent.unsigned_abs() as usize);
        if self.is_whole() {
            return write!(formatter, "{}{}", self.digits, "0".repeat(places));
        }
        let digits = format!("{:0width$}", self.digits.unsigned_abs(), width = places + 1);
        let (whole, fraction) = digits.split_at(digits.len() - places);
        write!(formatter, "{sign}{whole}.{fraction}")
    }
}
