#![allow(dead_code, reason = "the sandbox does not use it yet")]
//! What a run's sandbox keeps on disk between its commands, in the home's `sandboxes` folder.

use std::io;
use std::path::{Path, PathBuf};

use crate::base::home::Home;
use crate::base::keys::hashed;
use crate::base::platform::create_private_folder;

/// One run's state. No command sees this folder itself, only the scratch home inside it.
#[derive(Debug, Clone)]
pub(crate) struct RunFolder {
    path: PathBuf,
    of_workspace: PathBuf,
}

impl RunFolder {
    /// Nothing is read or made. Runs of one name in different workspaces are different runs.
    pub(crate) fn of(home: Option<&Home>, workspace: &Path, run: &str) -> Self {
        let of_workspace = Self::of_workspace(home, workspace);
        Self { path: of_workspace.join("runs").join(short_name(run)), of_workspace }
    }

    /// The folder for what outlasts a run, such as the workspace's build caches.
    pub(crate) fn of_workspace(home: Option<&Home>, workspace: &Path) -> PathBuf {
        let all = match home {
            Some(home) => home.path().join("sandboxes"),
            None => std::env::home_dir().unwrap_or_else(std::env::temp_dir).join(".cache/docket/sandboxes"),
        };
        all.join(short_name(&workspace.to_string_lossy()))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn workspace_folder(&self) -> &Path {
        &self.of_workspace
    }

    pub(crate) fn create(&self) -> io::Result<()> {
        create_private_folder(&self.path)
    }
}

fn short_name(text: &str) -> String {
    hashed(text)[..24].to_owned()
}
