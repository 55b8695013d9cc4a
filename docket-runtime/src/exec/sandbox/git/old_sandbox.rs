//! Lets git work in the sandbox, without its hooks and config being writable, and without it
//! taking a hidden file's stand-in for a change.

use std::path::{Path, PathBuf};

use super::Repository;

/// The entries of a git folder that decide what git runs, or where it looks for those.
const CONTROLS: &[&str] = &["hooks", "config", "config.worktree", "commondir", "gitdir"];
pub(crate) const FILTER: [(&str, &str); 2] =
    [("filter.docket-hidden.clean", "git cat-file blob :%f"), ("filter.docket-hidden.required", "true")];

impl Repository {
    /// Writes a copy of `info` that makes git ignore the hidden files, or see them unchanged if it tracks them.
    pub(crate) fn write_info(&self, hidden: &[&Path], copy: &Path) -> std::io::Result<()> {
        std::fs::create_dir_all(self.common.join("info"))?;
        std::fs::create_dir(copy)?;
        for entry in
            std::fs::read_dir(self.common.join("info"))?.flatten().filter(|entry| entry.path().is_file())
        {
            std::fs::copy(entry.path(), copy.join(entry.file_name()))?;
        }
        // Anything but a plain character is matched by a wildcard, which needs no quoting.
        let as_pattern = |path: &Path| {
            path.as_os_str()
                .as_encoded_bytes()
                .iter()
                .map(|b| if b.is_ascii_alphanumeric() || b"/._-".contains(b) { char::from(*b) } else { '?' })
                .collect::<String>()
        };
        let patterns: Vec<_> =
            hidden.iter().filter_map(|path| path.strip_prefix(&self.top).ok()).map(as_pattern).collect();
        for (name, suffix) in [("exclude", ""), ("attributes", " filter=docket-hidden -text")] {
            let mut text = std::fs::read(copy.join(name)).unwrap_or_default();
            text.extend(patterns.iter().flat_map(|pattern| format!("\n/{pattern}{suffix}\n").into_bytes()));
            std::fs::write(copy.join(name), text)?;
        }
        Ok(())
    }
}

/// The controls of a git folder, its worktrees and its submodules, whether or not they exist.
pub(crate) fn controls(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut waiting = vec![(folder.to_owned(), 0)];
    while let Some((folder, depth)) = waiting.pop() {
        let is_git = folder.join("HEAD").is_file();
        found.extend(CONTROLS.iter().filter(|_| is_git).map(|name| folder.join(name)));
        // A submodule's name may hold slashes.
        let parents =
            if is_git { vec![folder.join("worktrees"), folder.join("modules")] } else { vec![folder] };
        let children = parents
            .iter()
            .flat_map(std::fs::read_dir)
            .flatten()
            .flatten()
            .filter(|entry| depth < 8 && entry.file_type().is_ok_and(|kind| kind.is_dir()));
        waiting.extend(children.map(|entry| (entry.path(), depth + 1)));
    }
    found
}
