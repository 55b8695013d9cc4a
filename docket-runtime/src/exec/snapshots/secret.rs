//! Tells secret files by the shipped rule, which the sandbox uses too.

use std::path::Path;

use crate::exec::sandbox::is_secret_file;
use crate::rules::shell::{Access, File, Files, PathScope, Surroundings};

/// A walk follows no links, so the rule has nothing to look up.
struct NoLookups;

impl Files for NoLookups {
    fn link(&self, _: &str) -> Option<Option<String>> {
        Some(None)
    }

    fn is_folder(&self, _: &str) -> bool {
        false
    }

    fn names_in(&self, _: &str) -> Vec<String> {
        Vec::new()
    }
}

pub(super) fn is_secret(workspace: &Path, path: &Path) -> bool {
    // To the rules, some control characters stand for the unknown parts of a word.
    let text = |path: &Path| path.to_string_lossy().replace(|c: char| c.is_ascii_control(), "_");
    let (path, workspace) = (text(&workspace.join(path)), text(workspace));
    let surroundings = Surroundings {
        workspace: &workspace,
        folder: &workspace,
        home: &workspace,
        tmpdir: None,
        temporary: &[],
        files: &NoLookups,
    };
    is_secret_file(&File { path, access: Access::Read, scope: PathScope::Content, link: None }, &surroundings)
}
