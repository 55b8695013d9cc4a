//! Finds which of many ASCII words a text holds, in any case.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use aho_corasick::Anchored;
use aho_corasick::automaton::Automaton;
use aho_corasick::dfa::DFA;
use aho_corasick::nfa::contiguous::NFA;

/// Until this many bytes have been searched, searching word by word is quicker than building an
/// automaton. A hook, which judges one call, never gets that far.
const WORTH_BUILDING: usize = 8 << 10;
/// What starting a search costs, in bytes.
const START: usize = 200;
/// With more letters than this in all, the quickest automaton takes too much memory.
const MOST_FOR_A_TABLE: usize = 50_000;

#[derive(Debug, Default)]
pub(crate) struct Words {
    /// In lower case.
    words: Vec<String>,
    searched: AtomicUsize,
    automaton: OnceLock<Option<Searcher>>,
}

#[derive(Debug)]
enum Searcher {
    Table(DFA),
    Compact(NFA),
}

/// Steps through the text itself, since the crate's iterator over overlapping matches is slower. Folding
/// the case here halves the table.
fn search(automaton: &impl Automaton, text: &str, found: &mut impl FnMut(usize)) -> Option<()> {
    let mut state = automaton.start_state(Anchored::No).ok()?;
    for byte in text.bytes() {
        state = automaton.next_state(Anchored::No, state, byte.to_ascii_lowercase());
        if automaton.is_match(state) {
            (0..automaton.match_len(state))
                .for_each(|at| found(automaton.match_pattern(state, at).as_usize()));
        }
    }
    Some(())
}

impl Words {
    pub(crate) fn new(words: Vec<String>) -> Self {
        Self { words, ..Self::default() }
    }

    /// Tells `found` the number of each word in `text`, at least once.
    pub(crate) fn find(&self, text: &str, mut found: impl FnMut(usize)) {
        let searched = self.automaton_for(text).and_then(|searcher| match searcher {
            Searcher::Table(automaton) => search(automaton, text, &mut found),
            Searcher::Compact(automaton) => search(automaton, text, &mut found),
        });
        if searched.is_some() {
            return;
        }
        let lower = text.to_ascii_lowercase();
        self.words
            .iter()
            .enumerate()
            .filter(|(_, word)| lower.contains(*word))
            .for_each(|(number, _)| found(number));
    }

    fn automaton_for(&self, text: &str) -> Option<&Searcher> {
        let cost = text.len() + START;
        if self.automaton.get().is_none()
            && self.searched.fetch_add(cost, Ordering::Relaxed) + cost < WORTH_BUILDING
        {
            return None;
        }
        let build = || {
            let words = &self.words;
            if words.iter().map(String::len).sum::<usize>() <= MOST_FOR_A_TABLE {
                DFA::builder().prefilter(false).build(words).ok().map(Searcher::Table)
            } else {
                NFA::builder().prefilter(false).build(words).ok().map(Searcher::Compact)
            }
        };
        self.automaton.get_or_init(build).as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_automaton_finds_what_the_plain_search_does() {
        for unused in ["x".to_owned(), "x".repeat(MOST_FOR_A_TABLE)] {
            let words = Words::new(["drop", "op t", "table", "able", &unused].map(String::from).into());
            for _ in 0..100 {
                let mut found = std::collections::BTreeSet::new();
                words.find("é DROP Tables", |number| _ = found.insert(number));
                assert_eq!(found, [0, 1, 2, 3].into());
            }
            assert!(words.automaton.get().is_some_and(Option::is_some));
        }
    }
}
