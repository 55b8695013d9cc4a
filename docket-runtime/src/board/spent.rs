//! What runs have used, added up, and how that compares with a budget. Pure.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::usage::Usage;
use super::{Budget, format_dollars};

/// In millionths of a dollar for a million tokens, for a family with no `price`. It errs on the high side.
pub(super) const ASSUMED_PRICE: u64 = 10_000_000;

/// The usage of some runs. What was not measured is counted apart, and never as zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Spent {
    /// See [`Usage::tokens`].
    pub tokens: u64,
    /// The cost that agents reported, in millionths of a US dollar.
    pub micro_usd: u64,
    /// The cost of the runs that reported only tokens, at their family's price.
    pub estimated_micro_usd: u64,
    /// The runs that ended with no report of their tokens.
    pub runs_without_tokens: u64,
    /// The runs that ended with no report of either tokens or cost.
    pub runs_without_cost: u64,
}

impl Spent {
    /// `is_due` says that the run has ended, and may have used a model.
    pub(super) fn of_run(usage: Usage, price: u64, is_due: bool) -> Self {
        let [input, output, cache_read, cache_write, _] = usage.counts().map(|count| count.unwrap_or(0));
        let tokens = input + output + cache_write;
        // Vendors charge about a tenth for what they read from a cache.
        let estimate = (u128::from(tokens + cache_read / 10) * u128::from(price)).div_ceil(1_000_000);
        let lacks_tokens = is_due && usage.tokens().is_none();
        Self {
            tokens,
            micro_usd: usage.micro_usd.unwrap_or(0),
            estimated_micro_usd: usage.micro_usd.map_or(u64::try_from(estimate).unwrap_or(u64::MAX), |_| 0),
            runs_without_tokens: lacks_tokens.into(),
            runs_without_cost: (lacks_tokens && usage.micro_usd.is_none()).into(),
        }
    }

    /// With what the run's agent says that it has used, where that is more. What is unmeasured stays so.
    pub(super) fn at_least(self, own_usage: Option<Usage>, price: u64) -> Self {
        let floor = Self::of_run(own_usage.unwrap_or_default(), price, false);
        let Self { micro_usd, estimated_micro_usd, .. } =
            if floor.cost() > self.cost() { floor } else { self };
        Self { tokens: self.tokens.max(floor.tokens), micro_usd, estimated_micro_usd, ..self }
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            tokens: with(self.tokens, other.tokens),
            micro_usd: with(self.micro_usd, other.micro_usd),
            estimated_micro_usd: with(self.estimated_micro_usd, other.estimated_micro_usd),
            runs_without_tokens: with(self.runs_without_tokens, other.runs_without_tokens),
            runs_without_cost: with(self.runs_without_cost, other.runs_without_cost),
        }
    }

    /// Both together.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub(super) fn replacing(self, before: Self, now: Self) -> Self {
        self.combine(before, u64::saturating_sub).plus(now)
    }

    /// Whether nothing was used, and nothing is unknown.
    pub fn is_nothing(&self) -> bool {
        *self == Self::default()
    }

    /// The reported and the estimated cost.
    pub fn cost(&self) -> u64 {
        self.micro_usd.saturating_add(self.estimated_micro_usd)
    }

    /// In the budget's unit: what is known to be used, how many runs are not, and the budget itself.
    pub(super) fn against(&self, budget: Budget) -> (u64, u64, u64) {
        match budget {
            Budget::Tokens(most) => (self.tokens, self.runs_without_tokens, most),
            Budget::MicroUsd(most) => (self.cost(), self.runs_without_cost, most),
        }
    }

    /// What is known to be used, in words and in the budget's unit.
    pub(super) fn in_unit_of(&self, budget: Budget) -> String {
        match budget {
            Budget::Tokens(_) => format!("{} tokens", self.tokens),
            Budget::MicroUsd(_) if self.estimated_micro_usd == 0 => format_dollars(self.cost()),
            Budget::MicroUsd(_) => format!(
                "about {} (estimated from tokens, by the family's `price`)",
                format_dollars(self.cost())
            ),
        }
    }
}

/// Such as `about $1.20, 300000 tokens, 1 run unmeasured`.
impl fmt::Display for Spent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let about = if self.estimated_micro_usd > 0 { "about " } else { "" };
        let runs = crate::base::plural::count(self.runs_without_cost, "run", "runs");
        let parts = [
            (self.cost() > 0).then(|| format!("{about}{}", format_dollars(self.cost()))),
            (self.tokens > 0).then(|| format!("{} tokens", self.tokens)),
            (self.runs_without_cost > 0).then(|| format!("{runs} unmeasured")),
        ];
        f.write_str(
            &parts.into_iter().flatten().reduce(|all, part| all + ", " + &part).unwrap_or("no spend".into()),
        )
    }
}
