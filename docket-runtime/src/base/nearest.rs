//! Finds the names nearest to a mistyped one.

/// The candidates that resemble `name`, nearest first.
pub(crate) fn ranked<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let name: String = name.chars().take(128).flat_map(char::to_lowercase).collect();
    let mut scored: Vec<_> = candidates
        .into_iter()
        .map(|candidate| {
            let lower = candidate.to_lowercase();
            let typo = strsim::normalized_damerau_levenshtein(&name, &lower);
            (typo.max(strsim::sorensen_dice(&name, &lower)), candidate)
        })
        .filter(|(score, _)| *score >= 0.5)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().map(|(_, candidate)| candidate).collect()
}

/// What to write instead of `name`: the nearest choice, or else all of them.
pub(crate) fn instead_of(name: &str, choices: &[&str]) -> String {
    match ranked(name, choices.iter().copied()).first() {
        Some(choice) => format!("did you mean \"{choice}\"?"),
        None => format!("use one of: {}", choices.join(", ")),
    }
}
