//! Gathers all that one command's sandbox is made from.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::git::GitGuard;
use super::kept::KeptList;
use super::proxy::Proxy;
use super::run_folder::{PassingFolder, RunFolder};
use super::shields::Shields;
use super::temporary::{OwnFolder, TemporaryFiles};
use super::view::{View, may_use_caches};
use super::{Support, settings};
use crate::base::keys::random_name;
use crate::base::platform::create_private_folder;
use crate::base::settings::SandboxSettings;
use crate::exec::tool::Context;
use crate::rules::shell::{Access, SandboxAccess};

pub(super) struct Plan {
    pub(super) support: Support,
    pub(super) settings: SandboxSettings,
    pub(super) access: SandboxAccess,
    /// Where the command starts.
    pub(super) folder: PathBuf,
    pub(super) shields: Shields,
    pub(super) kept: Arc<KeptList>,
    pub(super) proxy: Option<Proxy>,
    pub(super) has_run: bool,
    pub(super) run: RunFolder,
    /// The command's own folder. For a command without a run, it is the run's folder too.
    pub(super) scratch: PassingFolder,
}

impl Plan {
    pub(super) fn new(context: &Context, support: Support) -> io::Result<Self> {
        let (resolved, own_name) = (&context.resolved, random_name("command").map_err(io::Error::other)?);
        let workspace = Path::new(&resolved.workspace);
        let run = RunFolder::of(context.home.as_ref(), workspace, context.run.as_ref().unwrap_or(&own_name));
        run.create()?;
        run.sweep_if_due();
        let scratch =
            PassingFolder(if context.run.is_some() { run.path().join(&own_name) } else { run.path().into() });
        // Earlier commands may have prepared the run's home and temporary folder for one that has more access.
        let is_clean = context.has_extra_access();
        let home = if is_clean { &scratch.0 } else { run.path() }.join("home");
        [&scratch.0, &home].into_iter().try_for_each(|folder| create_private_folder(folder))?;
        let shared_by = if is_clean { &scratch.0 } else { run.workspace_folder() }.to_string_lossy();
        let surroundings = resolved.surroundings();
        let temporary = surroundings.tmpdir.filter(|tmpdir| Path::new(tmpdir).is_dir()).unwrap_or("/tmp");
        let temporary = OwnFolder::open(&Path::new(temporary).canonicalize()?, &shared_by)?;

        let mut git = GitGuard::new(workspace, &run)?;
        if context.access.network {
            git.expect_fetches(&resolved.effects);
        }
        let mut view = View::new(context, &run, &home, git.worktrees_to_show(&resolved.effects))?;
        let copies = settings::copy_all(context, &mut view, &home, &scratch.0)?;
        let kept = Arc::<KeptList>::default();
        let needs_proxy = support.namespaces && (may_use_caches(context) || !context.access.hosts.is_empty());
        let proxy = needs_proxy
            .then(|| Proxy::new(context, &mut view, &scratch.0, kept.clone()))
            .transpose()?
            .flatten();
        let temporary = TemporaryFiles::new(temporary, &run, resolved);
        let plan = Self {
            support,
            settings: context.sandbox.clone(),
            access: context.access.clone(),
            folder: resolved.folder.clone().into(),
            shields: Shields::new(context, &run, view, git, temporary, copies),
            kept,
            proxy,
            has_run: context.run.is_some(),
            run,
            scratch,
        };
        // A test such as `[ -f ~/notes ]` opens nothing, so the supervisor would not see it.
        for file in resolved.effects.files().filter(|_| support.namespaces) {
            plan.note_if_missed(Path::new(&file.path));
        }
        Ok(plan)
    }

    pub(super) fn note_if_missed(&self, path: &Path) {
        let is_copied = self.shields.settings.iter().any(|setting| setting.path == path);
        if let Some(kept) = self.shields.missed(path, Access::Read).filter(|_| !is_copied) {
            self.kept.add(kept);
        }
    }
}
