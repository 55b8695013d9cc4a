//! Adds up an agent's reports, so that each token counts once however often it is reported.

use std::collections::HashMap;

use super::Usage;

/// What one line of an agent's output says about usage.
pub(super) enum Report {
    /// All that a session has used so far. It covers the requests that were reported before it.
    Total(Usage),
    /// One request to the model, with its id. The same request may be reported again as its reply grows.
    Request(Option<String>, Usage),
}

#[derive(Debug, Default)]
pub(super) struct Tally {
    /// The latest total of each session.
    totals: HashMap<String, Usage>,
    /// In the order of their first reports.
    requests: Vec<Usage>,
    /// Where each id is in `requests`.
    places: HashMap<String, usize>,
    /// How many of `requests` the totals cover.
    covered: usize,
}

impl Tally {
    pub(super) fn add(&mut self, session: &str, report: Report) {
        match report {
            // An agent that crashes, or fills its context, may report that it has used nothing.
            Report::Total(usage) if usage.tokens() == Some(0) && self.totals.contains_key(session) => {}
            Report::Total(usage) => {
                self.totals.insert(session.into(), usage);
                self.covered = self.requests.len();
            }
            Report::Request(id, usage) => {
                let next = self.requests.len();
                let place = id.map_or(next, |id| *self.places.entry(id).or_insert(next));
                match self.requests.get_mut(place) {
                    Some(known) => *known = known.or_larger(usage),
                    None => self.requests.push(usage),
                }
            }
        }
    }

    /// The totals and the requests since them, but never less than all the requests add up to.
    pub(super) fn sum(&self) -> Usage {
        let by_totals =
            self.totals.values().chain(&self.requests[self.covered..]).copied().reduce(Usage::plus);
        let by_requests = self.requests.iter().copied().reduce(Usage::plus);
        by_totals.unwrap_or_default().or_larger(by_requests.unwrap_or_default())
    }
}
