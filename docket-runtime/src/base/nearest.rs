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

/// For JSON whose other fields are ignored: the first field of a call that is plainly meant as a missing one, and that one.
pub(crate) fn misspelt_field(json: &str, known: &[&'static str]) -> Option<(String, &'static str)> {
    const ALSO_WRITTEN: [(&str, &str); 8] = [
        ("args", "arguments"),
        ("params", "arguments"),
        ("parameters", "arguments"),
        ("input", "arguments"),
        ("ctx", "context"),
        ("runid", "run"),
        ("expected", "expect"),
        ("readonly", "read_only"),
    ];
    let keys: std::collections::BTreeMap<String, serde::de::IgnoredAny> = serde_json::from_str(json).ok()?;
    keys.keys().filter(|key| !known.contains(&key.as_str())).take(100).find_map(|key| {
        let plain = key.to_lowercase().replace(['_', '-'], "");
        let is_meant = |name: &&str| {
            let is_typo =
                name.len() > 5 && plain.len() < 20 && strsim::damerau_levenshtein(&plain, name) == 1;
            plain == **name || is_typo || ALSO_WRITTEN.contains(&(&plain, name))
        };
        known
            .iter()
            .copied()
            .filter(|name| !keys.contains_key(*name))
            .find(is_meant)
            .map(|name| (key.clone(), name))
    })
}
