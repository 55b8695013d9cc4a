//! The home's `policies.index`: the outline of its policies as they were last read. It is only a cache.
//!
//! Its first line is a digest of the rest, of the policy files and of the code that read them. So one that is out of
//! date, cut short or from another docket is passed over, and made again.

use std::io::Write;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use crate::base::home::Home;
use crate::rules::policy::{PolicySet, READER_VERSION, Source};

fn file(home: &Home) -> PathBuf {
    home.path().join("policies.index")
}

fn digest(sources: &[Source], version: &str, outline: &str) -> String {
    let names = sources.iter().map(|source| source.name.as_str());
    let parts = [READER_VERSION, version, outline].into_iter().chain(names);
    hex::encode(
        parts.fold(Sha256::new(), |digest, part| digest.chain_update(part).chain_update([0])).finalize(),
    )
}

/// `version` is that of the sources.
pub(super) fn load(home: &Home, sources: &[Source], version: &str) -> Option<PolicySet> {
    let text = std::fs::read_to_string(file(home)).ok()?;
    let (_, outline) =
        text.split_once('\n').filter(|(first, rest)| *first == digest(sources, version, rest))?;
    PolicySet::from_outline(serde_json::from_str(outline).ok()?, sources, version.to_owned())
}

/// A failure only makes the next process slower.
pub(super) fn store(home: &Home, sources: &[Source], set: &PolicySet) -> Option<()> {
    let outline = serde_json::to_string(&set.outline(sources)?).ok()?;
    let mut draft = tempfile::NamedTempFile::new_in(home.path()).ok()?;
    draft.write_all(format!("{}\n{outline}", digest(sources, set.version(), &outline)).as_bytes()).ok()?;
    draft.persist(file(home)).ok().map(drop)
}
