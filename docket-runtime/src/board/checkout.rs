//! Finds the repository that a folder is in.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::Checkout;

fn git(folder: &Path, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new("git");
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR"] {
        command.env_remove(name);
    }
    let output = command.args(arguments).current_dir(folder).stdin(Stdio::null()).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    output.status.success().then(|| text.trim_end_matches('\n').to_owned())
}

fn main_worktree(folder: &Path) -> Option<PathBuf> {
    let real = |option| folder.join(git(folder, &["rev-parse", option])?).canonicalize().ok();
    let shared = real("--git-common-dir")?;
    // A submodule's git folder is elsewhere, and its settings lead back. A bare repository has no worktree.
    real("--show-toplevel")
        .filter(|_| real("--git-dir").as_ref() == Some(&shared))
        .or_else(|| shared.parent().filter(|_| shared.ends_with(".git")).map(Path::to_owned))
        .or_else(|| shared.join(git(&shared, &["config", "core.worktree"])?).canonicalize().ok())
        .or(Some(shared))
}

/// A remote on this disk gets its real path, which is the same from every clone.
fn resolved(top: &Path, address: &str) -> String {
    let path = address.strip_prefix("file://").unwrap_or(address);
    let is_local = path.split_once(':').is_none_or(|(server, _)| server.contains('/'));
    match is_local.then(|| top.join(path).canonicalize()) {
        Some(Ok(real)) => real.to_string_lossy().into_owned(),
        _ => address.to_owned(),
    }
}

impl Checkout {
    /// The repository that `folder` is in, also from a subfolder or a linked worktree. Outside git, its path is empty.
    /// It runs git, so it blocks for a moment.
    pub fn of(folder: impl AsRef<Path>) -> Self {
        let folder = folder.as_ref();
        let Some(top) = main_worktree(folder) else { return Self::default() };
        let listed = git(folder, &["config", "--null", "--get-regexp", r"^remote\..*\.url$"]);
        let mut checkout = Self { path: top.to_string_lossy().into_owned(), ..Self::default() };
        for (key, address) in
            listed.iter().flat_map(|all| all.split('\0')).filter_map(|one| one.split_once('\n'))
        {
            if let Some(name) = key.strip_prefix("remote.").and_then(|rest| rest.strip_suffix(".url")) {
                checkout.remotes.entry(name.to_owned()).or_insert_with(|| resolved(&top, address));
            }
        }
        checkout
    }
}
