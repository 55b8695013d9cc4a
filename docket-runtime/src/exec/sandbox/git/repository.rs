//! Finds the repository that a folder is in, and reads git's files. git itself is not run.

use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::base::platform::real_path;
use crate::exec::disk::Places;
use crate::rules::shell::tidy;

/// The repository that a workspace is in.
#[derive(Debug, Clone)]
pub(crate) struct Repository {
    pub(crate) top: PathBuf,
    /// Shared by all of its worktrees.
    pub(crate) common: PathBuf,
    /// The same, unless it is a linked worktree.
    pub(crate) own: PathBuf,
}

impl Repository {
    pub(crate) fn around(workspace: &Path) -> Option<Self> {
        let top = workspace.ancestors().find(|folder| folder.join(".git").exists())?;
        let entry = top.join(".git");
        let own = if entry.is_dir() { entry.canonicalize().ok()? } else { follow(&entry, "gitdir:")? };
        let common = match follow(&own.join("commondir"), "") {
            // A worktree's folder points back at it. Otherwise any `.git` file could make any folder writable.
            Some(common)
                if follow(&own.join("gitdir"), "") == entry.canonicalize().ok()
                    && own.starts_with(&common) =>
            {
                common
            }
            Some(_) => return None,
            None => own.clone(),
        };
        common.join("HEAD").is_file().then(|| Self { top: top.to_owned(), common, own })
    }

    /// The repository that a file belongs to, and the file's name in it.
    pub(super) fn of_file(file: &Path) -> Option<(Self, &Path)> {
        let repository = Self::around(file.parent()?)?;
        let name = file.strip_prefix(&repository.top).ok()?;
        Some((repository, name))
    }

    /// The folders that git may take hooks from, and the files that the links in them lead to.
    pub(super) fn hooks(&self) -> Vec<PathBuf> {
        let home = std::env::home_dir().unwrap_or_default();
        let own = [self.common.join("config"), self.own.join("config.worktree")];
        let files = own.into_iter().chain([".gitconfig", ".config/git/config"].map(|name| home.join(name)));
        let text: String = files.map(|file| text_of(real_path(file).as_ref()) + "\n").collect();
        // Asking git would cost each command a process.
        let named = |line: &str| {
            let (_, value) =
                line.split_once('=').filter(|(name, _)| name.trim().eq_ignore_ascii_case("hookspath"))?;
            let value = value.split([';', '#']).next()?.trim().trim_matches('"');
            Some(value.strip_prefix("~/").map_or_else(|| self.top.join(value), |rest| home.join(rest)))
        };
        let mut hooks: Vec<_> = text.lines().filter_map(named).chain([self.common.join("hooks")]).collect();
        let inside = hooks.iter().flat_map(|folder| entries(folder));
        let links = inside.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        hooks.extend(links.map(|link| link.path()).collect::<Vec<_>>());
        // Both a link and what it leads to decide what runs.
        let both = |hook: PathBuf| [tidy(&hook.to_string_lossy()), real_path(&hook)].map(PathBuf::from);
        hooks.into_iter().flat_map(both).collect()
    }

    /// The linked worktrees, each with its own git folder and its top.
    pub(super) fn worktrees(&self) -> Vec<(PathBuf, PathBuf)> {
        let with_top = |own: PathBuf| {
            let top = follow(&own.join("gitdir"), "")?.parent()?.to_owned();
            Some((own, top))
        };
        entries(&self.common.join("worktrees")).filter_map(|entry| with_top(entry.path())).collect()
    }
}

/// The workspace of an agent that starts in this folder: the top of its git repository, or else the folder
/// itself. A repository that holds the user's home or a temporary folder is too wide to be one.
pub fn workspace_for(folder: &Path) -> PathBuf {
    let real = real_path(std::path::absolute(folder).as_deref().unwrap_or(folder));
    let Places { home, temporary, .. } = Places::of_this_process();
    let is_narrow =
        |top: &PathBuf| !temporary.iter().chain([&home]).any(|wide| Path::new(wide).starts_with(top));
    let top = Repository::around(Path::new(&real)).map(|repository| repository.top);
    top.filter(|top| is_narrow(top) && top != Path::new(&real)).unwrap_or_else(|| folder.to_owned())
}

fn follow(pointer: &Path, prefix: &str) -> Option<PathBuf> {
    destination(pointer, &read_file(&pointer.canonicalize().ok()?, 8192).ok()?, prefix)
}

/// Where a pointer file with this content leads.
pub(super) fn destination(pointer: &Path, content: &[u8], prefix: &str) -> Option<PathBuf> {
    let path = std::str::from_utf8(content).ok()?.strip_prefix(prefix)?.trim();
    let path = PathBuf::from(real_path(pointer.parent()?.join(path)));
    // A `..` that is left comes after a folder that is missing, and so could lead anywhere.
    (!path.iter().any(|name| name == "..")).then_some(path)
}

/// Reads an ordinary file. A command may have left a link, a pipe or something huge in its place.
pub(super) fn read_file(path: &Path, most_bytes: u64) -> io::Result<Vec<u8>> {
    let flags = nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK;
    let file = std::fs::File::options().read(true).custom_flags(flags).open(path)?;
    let found = file.metadata()?;
    if !found.is_file() || found.len() > most_bytes {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut bytes = Vec::with_capacity(found.len() as usize);
    file.take(most_bytes).read_to_end(&mut bytes).map(|_| bytes)
}

/// The text of a file, or none.
pub(super) fn text_of(path: &Path) -> String {
    String::from_utf8_lossy(&read_file(path, 256 << 20).unwrap_or_default()).into_owned()
}

pub(super) fn entries(folder: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Whether this is the full id of one of git's objects.
pub(crate) fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
