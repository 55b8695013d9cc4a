//! Finds which of many ASCII words a text holds, in any case.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use aho_corasick::{AhoCorasick, AhoCorasickKind};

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
    automaton: OnceLock<Option<AhoCorasick>>,
}

impl Words {
    pub(crate) fn new(words: Vec<String>) -> Self {
        Self { words, ..Self::default() }
    }

    /// Tells `found` the number of each word in `text`, at least once.
    pub(crate) fn find(&self, text: &str, mut found: impl FnMut(usize)) {
        if let Some(automaton) = self.automaton_for(text) {
            return automaton.find_overlapping_iter(text).for_each(|word| found(word.pattern().as_usize()));
        }
        let lower = text.to_ascii_lowercase();
        self.words
            .iter()
            .enumerate()
            .filter(|(_, word)| lower.contains(*word))
            .for_each(|(number, _)| found(number));
    }

    fn automaton_for(&self, text: &str) -> Option<&AhoCorasick> {
        let cost = text.len() + START;
        if self.automaton.get().is_none()
            && self.searched.fetch_add(cost, Ordering::Relaxed) + cost < WORTH_BUILDING
        {
            return None;
        }
        let build = || {
            let is_small = self.words.iter().map(String::len).sum::<usize>() <= MOST_FOR_A_TABLE;
            let kind = if is_small { AhoCorasickKind::DFA } else { AhoCorasickKind::ContiguousNFA };
            AhoCorasick::builder()
                .ascii_case_insensitive(true)
                .prefilter(false)
                .kind(Some(kind))
                .build(&self.words)
                .ok()
        };
        self.automaton.get_or_init(build).as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_automaton_finds_what_the_plain_search_does() {
        let words = Words::new(["drop", "op t", "table", "x"].map(String::from).into());
        for _ in 0..100 {
            let mut found = std::collections::BTreeSet::new();
            words.find("é DROP Tables", |number| _ = found.insert(number));
            assert_eq!(found, [0, 1, 2].into());
        }
        assert!(words.automaton.get().is_some());
    }
}
