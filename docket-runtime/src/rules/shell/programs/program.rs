//! One described program, and the ways in which its options can be spelt.

use super::description::{Description, OperandRole, OptionRole};

/// An option's role, and its spellings.
type Described = (OptionRole, Vec<String>);

#[derive(Debug)]
pub(in crate::rules::shell) struct Program {
    pub(in crate::rules::shell) description: Description,
    /// Sorted by role, so the riskiest meaning of a spelling is found first.
    options: Vec<Described>,
    /// For a build tool: each risky long option as [`without_style`] writes it, and its place in
    /// `options`.
    loose: Vec<(String, usize)>,
}

/// What `--out-dir`, `--outDir` and `-outdir` have in common.
pub(crate) fn without_style(option: &str) -> String {
    option.replace(['-', '_'], "").to_lowercase()
}

impl OptionRole {
    /// Whether it can make a program write or run something.
    pub(in crate::rules::shell) fn is_risky(self) -> bool {
        self < Self::Script
    }
}

impl Program {
    pub(super) fn new(description: Description) -> Self {
        let listed = description.options.iter().flat_map(|(role, all)| {
            all.split_whitespace().map(|option| (*role, option.split(',').map(str::to_owned).collect()))
        });
        let options: Vec<Described> = listed.collect();
        let mut loose = Vec::new();
        for (at, (role, spellings)) in options.iter().enumerate() {
            if description.runs_code && role.is_risky() && *role != OptionRole::Folder {
                loose.extend(
                    spellings.iter().filter(|name| name.len() > 2).map(|name| (without_style(name), at)),
                );
            }
        }
        Self { description, options, loose }
    }

    pub(in crate::rules::shell) fn option(&self, name: &str) -> Option<&Described> {
        let exact = self.options.iter().find(|(_, spellings)| spellings.iter().any(|known| known == name));
        exact.or_else(|| self.loosely_spelt(name))
    }

    /// Many build tools take `--out-dir`, `--outDir` and `-outdir` alike, and their descriptions may
    /// give a glob for a family of options. Such a guess only ever makes an option riskier.
    fn loosely_spelt(&self, name: &str) -> Option<&Described> {
        if self.loose.is_empty() || name.len() <= 2 || name.starts_with("--no-") {
            return None;
        }
        let name = without_style(name);
        self.loose
            .iter()
            .find(|(glob, _)| fast_glob::glob_match(glob, &name))
            .map(|(_, at)| &self.options[*at])
    }

    /// Most programs take any unambiguous start of a long option.
    pub(in crate::rules::shell) fn abbreviated<'p>(
        &'p self,
        name: &str,
    ) -> impl Iterator<Item = &'p Described> {
        let is_long = name.len() > 2 && name.starts_with("--");
        self.options.iter().filter(move |(_, spellings)| {
            is_long && spellings.iter().any(|known| known.starts_with(name) && !known.contains('*'))
        })
    }

    pub(in crate::rules::shell) fn has_risky_options(&self) -> bool {
        self.options.first().is_some_and(|(role, _)| role.is_risky())
    }

    /// False for a program such as `echo`, to which a path is only text.
    pub(in crate::rules::shell) fn uses_files(&self) -> bool {
        self.description.operands.iter().any(|role| *role != OperandRole::Text)
            || self.options.iter().any(|(role, _)| matches!(role, OptionRole::Read | OptionRole::Write))
    }

    pub(in crate::rules::shell) fn skips_checks_with(&self, name: &str) -> bool {
        let mut listed = self.description.skips_checks.split_whitespace();
        listed.any(|option| option == name || (name.starts_with("--") && option.starts_with(name)))
    }
}
