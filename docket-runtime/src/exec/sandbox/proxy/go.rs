//! Limits what is asked of Go's registry.
//!
//! It fetches a module from whatever host the module's path names, so a path could carry data to anyone's server.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::exec::sandbox::RunFolder;
use crate::exec::sandbox::git::committed_before_run;
use crate::exec::sandbox::view::{View, paths_in};
use crate::exec::tool::Context;

/// Sites whose owners are known, and which do not tell the author of a module what was asked for.
const FORGES: &str = "github.com gitlab.com bitbucket.org codeberg.org git.sr.ht golang.org google.golang.org
    cloud.google.com gopkg.in go.uber.org k8s.io sigs.k8s.io go.opentelemetry.io go.etcd.io honnef.co mvdan.cc gorm.io
    modernc.org gotest.tools go.yaml.in filippo.io rsc.io";

#[derive(Default)]
pub(super) struct KnownModules {
    /// The lists of modules in the folder that the command starts in, and in those above it.
    lists: Vec<PathBuf>,
    /// Where the user's own downloads are.
    caches: Vec<PathBuf>,
    run: Option<RunFolder>,
    listed: OnceLock<Vec<String>>,
}

impl KnownModules {
    pub(super) fn of(context: &Context, view: &View) -> Self {
        let named = context.resolved.effects.files().map(|file| Path::new(&file.path));
        let starts = named.take(20).chain([Path::new(&context.resolved.folder)]);
        let folders = starts.flat_map(Path::ancestors).filter(|folder| folder.starts_with(&view.workspace));
        let mut lists: Vec<_> = folders
            .flat_map(|folder| ["go.sum", "go.mod", "go.work.sum"].map(|name| folder.join(name)))
            .collect();
        lists.sort();
        lists.dedup();
        let caches = view.in_home("go/pkg/mod").into_iter().chain(paths_in("GOMODCACHE"));
        Self {
            lists,
            caches: caches
                .filter(|cache| !cache.starts_with(&view.workspace))
                .map(|cache| cache.join("cache/download"))
                .collect(),
            run: Some(RunFolder::of(context.home.as_ref(), &view.workspace, "")),
            listed: OnceLock::new(),
        }
    }

    /// `path` is a request's, from the registry's own. The error is the module that may not be asked for.
    pub(super) fn check(&self, path: &str) -> Result<(), String> {
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        let in_checksums =
            path.strip_prefix("sumdb/").and_then(|rest| Some(rest.split_once('/')?.1)).unwrap_or(&path);
        if path.split('/').any(|name| ["", ".", ".."].contains(&name)) || path.contains(['\\', '%', ';']) {
            return Err(path.into_owned());
        }
        if ["supported", "latest"].contains(&in_checksums) || in_checksums.starts_with("tile/") {
            return Ok(());
        }
        let escaped = in_checksums
            .strip_prefix("lookup/")
            .unwrap_or(&path)
            .split('@')
            .next()
            .unwrap_or_default()
            .trim_end_matches('/');
        // The registry writes a capital letter as `!` and the small one.
        let module = escaped.replace('!', "").to_ascii_lowercase();
        let is_on_forge = FORGES.split_whitespace().any(|forge| Path::new(&module).starts_with(forge));
        let is_downloaded = || self.caches.iter().any(|cache| cache.join(escaped).join("@v").is_dir());
        let is_listed = || {
            self.listed().iter().any(|listed| {
                Path::new(listed).starts_with(&module) || Path::new(&module).starts_with(listed)
            })
        };
        if is_on_forge || is_downloaded() || is_listed() { Ok(()) } else { Err(module) }
    }

    fn listed(&self) -> &[String] {
        self.listed.get_or_init(|| {
            let present = self.lists.iter().filter(|list| list.is_file());
            let texts = present.filter_map(|list| committed_before_run(list, self.run.as_ref()?));
            texts.flat_map(|text| modules_in(&String::from_utf8_lossy(&text))).collect()
        })
    }
}

/// Each word that a version follows.
fn modules_in(text: &str) -> Vec<String> {
    let words: Vec<_> = text.split_whitespace().collect();
    let is_version = |word: &str| {
        word.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    words
        .windows(2)
        .filter(|pair| pair[0].contains('.') && is_version(pair[1]))
        .map(|pair| pair[0].to_ascii_lowercase())
        .collect()
}
