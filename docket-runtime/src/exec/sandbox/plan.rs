//! Works out what one command may read and write.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::git::{self, Repository};
use super::{Support, environment, is_restricted};
use crate::base::platform::{FileId, real_path};
use crate::exec::tool::Context;
use crate::rules::policy::SHELL_TOOL;
use crate::rules::shell::{Access, File, PathScope};

/// Under the user's home. None of them holds a `bin` folder or a setting.
const CACHES: &[&str] = &[
    ".cargo/registry",
    ".cargo/git",
    ".cargo/.package-cache",
    ".cargo/.package-cache-mutate",
    ".cargo/.global-cache",
    ".cache/go-build",
    ".cache/golangci-lint",
    ".cache/staticcheck",
    "go/pkg/mod",
    "go/pkg/sumdb",
    ".cache/pip",
    ".cache/uv",
    ".cache/pylint",
    ".cache/black",
    ".npm/_cacache",
    ".npm/_logs",
    ".cache/yarn",
    ".cache/pnpm",
    ".local/share/pnpm/store",
    ".cache/typescript",
    ".cache/sccache",
    ".cache/ccache",
];
const CREDENTIALS: &[&str] = &[
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".pg_service.conf",
    ".postgresql",
    ".git-credentials",
    ".vault-token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".config/gh",
    ".config/gcloud",
    ".config/git/credentials",
    ".config/op",
    ".config/rclone",
    ".config/sops",
    ".config/github-copilot",
    ".terraform.d",
    ".password-store",
    ".local/share/keyrings",
    ".m2/settings.xml",
    ".gradle/gradle.properties",
    ".gem/credentials",
    ".cache/huggingface/token",
    ".claude",
    ".claude.json",
    ".codex",
    ".gemini",
    ".cursor",
    ".copilot",
    ".local/share/opencode",
    ".bash_history",
    ".zsh_history",
    ".python_history",
    ".psql_history",
    ".mozilla",
    ".config/google-chrome",
    ".config/chromium",
];
/// Agents' settings at the top of a workspace. A path that does not exist cannot be made read-only, so it is watched.
const SETTINGS: &[&str] = &[
    ".claude",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex",
    ".gemini",
    ".cursor",
    ".opencode",
    "opencode.json",
    ".mcp.json",
    ".github/hooks",
    ".vscode",
    ".husky",
    ".githooks",
    ".envrc",
];

/// What a command finds at a path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Mode {
    Writable,
    ReadOnly,
    /// As it would be anyway, but it cannot be moved or removed.
    Pinned,
    /// This other file or folder, read-only.
    Replaced(PathBuf),
    Hidden(PathBuf),
}

/// One command's sandbox, from before it starts until after it ends.
pub(crate) struct Sandbox {
    pub(super) support: Support,
    /// In order, so that a path comes after its folders. All else is read-only.
    pub(super) paths: BTreeMap<PathBuf, Mode>,
    pub(super) network: bool,
    pub(super) sockets: bool,
    pub(super) endpoint: Option<EndpointPort>,
    pub(super) folder: PathBuf,
    pub(super) workspace: PathBuf,
    /// docket's own files.
    pub(super) guarded: Vec<PathBuf>,
    /// The files that are read-only because no snapshot could put them back, from the workspace.
    pub(crate) too_large: Vec<PathBuf>,
    environment: Vec<(std::ffi::OsString, std::ffi::OsString)>,
    /// Protected paths that no mount can hold, with what they were at the start.
    watched: Vec<(PathBuf, Option<FileId>)>,
    pub(super) scratch: tempfile::TempDir,
}

/// One port on loopback that a program may reach without the network.
pub(super) struct EndpointPort {
    pub(super) port: u16,
    /// In a private network the socket is made inside, and sent out through this.
    pub(super) sender: Option<std::os::fd::OwnedFd>,
}

fn identity(path: &Path) -> Option<FileId> {
    path.symlink_metadata().ok().as_ref().map(FileId::from)
}

impl Sandbox {
    pub(crate) fn prepare(context: &Context) -> std::io::Result<Self> {
        let settings = &context.sandbox;
        let kept = [&settings.env[..], &context.access.env].concat();
        let mut sandbox = Self {
            support: if settings.enabled { Support::probe(settings) } else { Support::default() },
            paths: BTreeMap::new(),
            network: context.access.network,
            sockets: context.access.sockets,
            endpoint: None,
            folder: context.resolved.folder.clone().into(),
            workspace: context.resolved.workspace.clone().into(),
            guarded: context.guarded.iter().map(PathBuf::from).collect(),
            environment: environment::without_secrets(&context.redactor, &kept),
            watched: Vec::new(),
            too_large: Vec::new(),
            scratch: tempfile::Builder::new().prefix("docket-run-").tempdir()?,
        };
        if sandbox.is_on() {
            sandbox.lay_out(context)?;
        }
        Ok(sandbox)
    }

    pub(crate) fn is_on(&self) -> bool {
        self.support.exists()
    }

    fn lay_out(&mut self, context: &Context) -> std::io::Result<()> {
        let surroundings = context.resolved.surroundings();
        let (workspace, home) = (Path::new(surroundings.workspace), Path::new(surroundings.home));
        let real_paths = |paths: &[String]| {
            paths.iter().map(|path| PathBuf::from(real_path(surroundings.absolute(path)))).collect::<Vec<_>>()
        };
        let writes = [real_paths(&context.sandbox.write), real_paths(&context.access.write)].concat();
        // Opening the workspace, or a folder above it, lifts no shield inside.
        let lifts = |opened: &PathBuf, path: &Path| {
            path.starts_with(opened) && !workspace.starts_with(opened) && !home.starts_with(opened)
        };
        let opened =
            [real_paths(&context.sandbox.read), real_paths(&context.access.read), writes.clone()].concat();
        std::fs::create_dir(self.scratch.path().join("empty"))?;

        for temporary in surroundings.temporary {
            surroundings.kept_from_scratch(temporary).for_each(|kept| self.set(kept, Mode::ReadOnly));
        }
        let runs_go =
            context.resolved.effects.commands.iter().any(|command| command.program.starts_with("go"));
        if runs_go {
            let _ = std::fs::create_dir_all(home.join(".cache/go-build"));
        }
        let repository = Repository::around(workspace);
        let usual = surroundings
            .temporary
            .iter()
            .map(PathBuf::from)
            .chain(CACHES.iter().map(|cache| home.join(cache)));
        let moved = ["CARGO_TARGET_DIR", "GOCACHE", "GOMODCACHE"]
            .iter()
            .filter_map(std::env::var_os)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute());
        let cargo = std::env::var_os("CARGO_HOME")
            .map(PathBuf::from)
            .into_iter()
            .flat_map(|cargo| ["registry", "git", ".package-cache"].map(|name| cargo.join(name)));
        let own = ["/dev/shm".into(), workspace.to_owned()]
            .into_iter()
            .chain(repository.as_ref().map(|repository| repository.common.clone()));
        // A file in the workspace that is a mount could not be replaced.
        let further = writes
            .iter()
            .filter(|path| {
                !path.starts_with(workspace)
                    && !repository.as_ref().is_some_and(|repository| path.starts_with(&repository.common))
            })
            .cloned();
        usual
            .chain(moved)
            .chain(cargo)
            .chain(own)
            .chain(further)
            .for_each(|path| self.set(path, Mode::Writable));

        // Or a worker could put its work on the main branch without a review.
        if let Some(Repository { common, own, .. }) =
            repository.as_ref().filter(|found| context.spares_branches && found.own != found.common)
        {
            self.set(common, Mode::ReadOnly);
            [own, &common.join("objects"), &common.join("lfs")]
                .into_iter()
                .for_each(|path| self.set(path, Mode::Writable));
        }

        let (secret, mut protected) = shielded_in(workspace, context);
        protected.extend(
            repository
                .iter()
                .flat_map(|repository| git::controls(&repository.common))
                .chain(SETTINGS.iter().map(|name| workspace.join(name))),
        );
        for path in protected
            .into_iter()
            .filter(|path| !writes.iter().any(|opened| lifts(opened, path) || opened.starts_with(path)))
        {
            if path.is_symlink() || !path.exists() {
                self.watched.push((path.clone(), identity(&path)));
            }
            self.set(path, Mode::ReadOnly);
        }
        self.paths.retain(|path, _| !(path.ends_with(".git") && writes.contains(path)));

        let is_shielded = |file: &&PathBuf| !writes.iter().any(|opened| lifts(opened, file));
        for file in context.too_large.iter().filter(is_shielded) {
            self.set(file, Mode::ReadOnly);
            // Without namespaces, no path inside the workspace can be made read-only.
            self.too_large.extend(
                file.strip_prefix(workspace).ok().filter(|_| self.support.namespaces).map(Into::into),
            );
        }

        let devices = std::fs::read_dir("/dev")
            .into_iter()
            .flatten()
            .flatten()
            .filter(crate::base::platform::is_raw_disk)
            .map(|device| device.path());
        let hidden = CREDENTIALS
            .iter()
            .map(|name| home.join(name))
            .chain(real_paths(&context.sandbox.hide))
            .chain(devices)
            .chain(["/etc/shadow".into()])
            .chain(secret);
        let visible = [&opened[..], &[workspace.to_owned()]].concat();
        for path in hidden
            .map(|path| PathBuf::from(real_path(path)))
            .filter(|path| !opened.iter().any(|opened| lifts(opened, path)))
        {
            self.hide(&path, &visible, workspace)?;
        }
        for path in &self.guarded.clone() {
            self.paths.retain(|other, _| !other.starts_with(path));
            self.hide(path, &[], workspace)?;
            // Or a command could move a folder above the home away, and make another home in its place.
            path.ancestors()
                .skip(1)
                .filter(|folder| folder.parent().is_some() && path.exists())
                .for_each(|folder| _ = self.paths.entry(folder.to_owned()).or_insert(Mode::Pinned));
        }
        repository.map_or(Ok(()), |repository| self.keep_git_from_stand_ins(&repository))
    }

    fn set(&mut self, path: impl AsRef<Path>, mode: Mode) {
        if let Ok(path) = path.as_ref().canonicalize() {
            self.paths.insert(path, mode);
        }
    }

    /// Hides a file or a folder, but for the `visible` paths inside it.
    fn hide(&mut self, path: &Path, visible: &[PathBuf], workspace: &Path) -> std::io::Result<()> {
        let Ok(found) = path.metadata() else { return Ok(()) };
        if visible.iter().any(|visible| visible == path) {
            return Ok(());
        }
        // In the workspace each file gets a stand-in, since git would take an empty folder for deleted files.
        if found.is_dir()
            && (visible.iter().any(|visible| visible.starts_with(path))
                || (path.starts_with(workspace) && !visible.is_empty()))
        {
            let mut entries = std::fs::read_dir(path)?.flatten().filter(|entry| !entry.path().is_symlink());
            return entries.try_for_each(|entry| self.hide(&entry.path(), visible, workspace));
        }
        let stand_in = self.scratch.path().join(if found.is_dir() {
            "empty".into()
        } else {
            crate::base::keys::random_name("blank").map_err(std::io::Error::other)?
        });
        if !found.is_dir() {
            // Of the same size, or git would call it changed without looking.
            let size =
                if path.starts_with(workspace) && found.len() < 1 << 20 { found.len() as usize } else { 0 };
            std::fs::write(&stand_in, vec![b'\n'; size])?;
            std::fs::set_permissions(&stand_in, found.permissions())?;
        }
        self.paths.retain(|other, _| !other.starts_with(path));
        self.paths.insert(path.to_owned(), Mode::Hidden(stand_in));
        Ok(())
    }

    fn keep_git_from_stand_ins(&mut self, repository: &Repository) -> std::io::Result<()> {
        let is_hidden = |(path, mode): &(&PathBuf, &Mode)| {
            matches!(mode, Mode::Hidden(_)) && path.starts_with(&repository.top)
        };
        let hidden: Vec<_> = self.paths.iter().filter(is_hidden).map(|(path, _)| path.as_path()).collect();
        if hidden.is_empty() || !self.support.namespaces || !self.paths.contains_key(&repository.common) {
            return Ok(());
        }
        let copy = self.scratch.path().join("info");
        repository.write_info(&hidden, &copy)?;
        self.set(repository.common.join("info"), Mode::Replaced(copy));
        let given = std::env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse().ok()).unwrap_or(0);
        for (number, (key, value)) in (given..).zip(git::FILTER) {
            self.environment.extend([
                (format!("GIT_CONFIG_KEY_{number}").into(), key.into()),
                (format!("GIT_CONFIG_VALUE_{number}").into(), value.into()),
            ]);
        }
        self.environment.push(("GIT_CONFIG_COUNT".into(), (given + git::FILTER.len()).to_string().into()));
        Ok(())
    }

    /// Makes `command` start inside the sandbox, as the leader of a new session.
    pub(crate) fn confine(&self, command: &mut std::process::Command) -> std::io::Result<()> {
        command.env_clear().envs(self.environment.iter().cloned()).current_dir(&self.folder);
        #[cfg(target_os = "linux")]
        return super::linux::confine(self, command);
        #[cfg(not(target_os = "linux"))]
        {
            std::os::unix::process::CommandExt::process_group(command, 0);
            Ok(())
        }
    }

    /// Moves aside any protected file that the command has made, and names those.
    pub(crate) fn sweep(&mut self) -> Vec<PathBuf> {
        let planted = std::mem::take(&mut self.watched)
            .into_iter()
            .filter(|(path, before)| identity(path).is_some_and(|now| Some(now) != *before));
        let aside = |path: &Path| {
            (0..)
                .map(|number| path.with_added_extension(format!("blocked-{number}")))
                .find(|aside| identity(aside).is_none())
        };
        planted
            .map(|(path, _)| path)
            .filter(|path| aside(path).is_some_and(|aside| std::fs::rename(path, aside).is_ok()))
            .collect()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.sweep();
    }
}

/// The workspace's secret paths, and its protected ones. Folders of dependencies and build output are passed over.
fn shielded_in(workspace: &Path, context: &Context) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let surroundings = context.resolved.surroundings();
    let (mut secret, mut protected) = (Vec::new(), Vec::new());
    let mut waiting = vec![(workspace.to_owned(), false)];
    while let Some((folder, is_protected)) = waiting.pop() {
        let entries: Vec<_> = std::fs::read_dir(folder).into_iter().flatten().flatten().collect();
        let is_generated = entries
            .iter()
            .any(|entry| entry.file_name() == "CACHEDIR.TAG" || entry.file_name() == "pyvenv.cfg");
        for entry in entries {
            let (path, is_folder) = (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir()));
            let is_shielded = |access| {
                let file =
                    File { path: path.to_string_lossy().into(), access, scope: PathScope::Entry, link: None };
                is_restricted(&context.policies, &context.role, SHELL_TOOL, &file, &surroundings)
            };
            if entry.file_name() == ".git" && is_folder {
                protected.extend(git::controls(&path));
            } else if is_shielded(Access::Read) && !path.join("pyvenv.cfg").exists() {
                secret.push(path);
            } else {
                let protects = !is_protected && is_shielded(Access::Write);
                protected.extend(protects.then(|| path.clone()));
                let is_passed_over =
                    entry.file_name() == "node_modules" || (is_generated && path.parent() != Some(workspace));
                waiting.extend((is_folder && !is_passed_over).then_some((path, is_protected || protects)));
            }
        }
    }
    (secret, protected)
}
