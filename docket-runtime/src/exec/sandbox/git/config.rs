//! Tells the harmless changes to a repository's settings from the rest. git itself reads and writes the
//! text, so docket cannot understand it otherwise than git will.

use std::collections::{BTreeMap, BTreeSet};

use super::program::Git;

/// Each setting's values, in order. git prints sections and names in lower case.
pub(super) type Settings = BTreeMap<String, Vec<String>>;

/// Settings that name no program and no path, and that turn no check off. `*` is a subsection.
const HARMLESS: &[&str] = &[
    "branch.*.description",
    "branch.*.merge",
    "branch.*.rebase",
    "branch.autosetupmerge",
    "branch.autosetuprebase",
    "branch.sort",
    "color.ui",
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.quotepath",
    "core.repositoryformatversion",
    "core.safecrlf",
    "core.symlinks",
    "diff.algorithm",
    "diff.renames",
    "fetch.prune",
    "gc.auto",
    "init.defaultbranch",
    "lfs.repositoryformatversion",
    "maintenance.auto",
    "merge.conflictstyle",
    "merge.ff",
    "pull.ff",
    "pull.rebase",
    "push.autosetupremote",
    "rebase.autosquash",
    "rebase.autostash",
    "rerere.enabled",
    "submodule.*.active",
    "submodule.active",
    "user.email",
    "user.name",
];
/// What `git init` and `git clone` write besides.
const HARMLESS_WHEN_NEW: &[&str] = &["core.bare", "extensions.objectformat", "remote.*.tagopt"];

/// What is known of the repository whose settings change.
pub(super) struct Circumstances<'a> {
    /// Whether this run made it.
    pub(super) is_new: bool,
    /// Whether it was the sandbox that saved a remote's address.
    pub(super) has_added: &'a dyn Fn(&str) -> bool,
    /// Whether a submodule may have its files in this folder.
    pub(super) is_worktree: &'a dyn Fn(&str) -> bool,
}

pub(super) struct Saved {
    pub(super) text: Vec<u8>,
    pub(super) left_out: Vec<String>,
    pub(super) new_addresses: Vec<String>,
}

pub(super) fn read(git: &Git, text: &[u8]) -> Option<Settings> {
    let mut settings = Settings::new();
    if text.is_empty() {
        return Some(settings);
    }
    let list =
        git.output(git.command().args(["config", "--no-includes", "--file", "-", "--list", "-z"]), text)?;
    for setting in String::from_utf8_lossy(&list).split_terminator('\0') {
        let (key, value) = setting.split_once('\n').unwrap_or((setting, "true"));
        settings.entry(key.to_owned()).or_default().push(value.to_owned());
    }
    Some(settings)
}

/// `None` if git cannot read one of the texts.
pub(super) fn keep_harmless(
    git: &Git,
    old: &[u8],
    new: &[u8],
    circumstances: &Circumstances,
) -> Option<Saved> {
    let (before, after) = (read(git, old)?, read(git, new)?);
    let values = |settings: &Settings, key: &str| settings.get(key).cloned().unwrap_or_default();
    let keys: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let (kept, left_out): (Vec<_>, Vec<_>) = keys
        .into_iter()
        .filter(|key| before.get(*key) != after.get(*key))
        .partition(|key| is_harmless(key, &values(&after, key), &before, circumstances));
    let mut text = new.to_vec();
    if !left_out.is_empty() {
        let file = git.folder().join("settings");
        std::fs::write(&file, old).ok()?;
        let change = |arguments: &[&str]| {
            git.output(git.command().args(["config", "--file", "settings"]).args(arguments), b"")
        };
        for key in &kept {
            if before.contains_key(*key) {
                change(&["--unset-all", "--", key])?;
            }
            values(&after, key)
                .iter()
                .try_for_each(|value| change(&["--add", "--", key, value]).map(drop))?;
        }
        text = std::fs::read(file).ok()?;
    }
    let addresses = kept.into_iter().filter(|key| key.ends_with(".url")).flat_map(|key| values(&after, key));
    Some(Saved {
        text,
        left_out: left_out.into_iter().cloned().collect(),
        new_addresses: addresses.collect(),
    })
}

/// Whether any repository may be given this setting.
pub(super) fn is_always_harmless(key: &str, value: &str) -> bool {
    let circumstances = Circumstances { is_new: false, has_added: &|_| false, is_worktree: &|_| false };
    let is_address = key.to_ascii_lowercase().ends_with(".url");
    !is_address && is_harmless(key, &[value.to_owned()], &Settings::new(), &circumstances)
}

/// Whether `key` may be given these values. With none, it is removed.
fn is_harmless(key: &str, values: &[String], before: &Settings, circumstances: &Circumstances) -> bool {
    let Some(((section, _), (start, name))) = key.split_once('.').zip(key.rsplit_once('.')) else {
        return false;
    };
    let subsection = start.get(section.len() + 1..);
    let pattern =
        format!("{section}{}.{name}", if subsection.is_some() { ".*" } else { "" }).to_ascii_lowercase();
    let all = |test: &dyn Fn(&str) -> bool| values.iter().all(|value| test(value));
    let is_not_the_users = || {
        let addresses = before.get(&format!("{start}.url"));
        circumstances.is_new
            || addresses.into_iter().flatten().all(|address| (circumstances.has_added)(address))
    };
    match pattern.as_str() {
        // Editors keep notes of their own there, which go when the branch is deleted.
        _ if section == "branch" && subsection.is_some() && values.is_empty() => true,
        "branch.*.remote" => all(&|remote| remote == "." || is_name(remote)),
        "remote.*.url" => subsection.is_some_and(is_name) && is_not_the_users() && all(&is_plain_address),
        "submodule.*.url" => is_not_the_users() && all(&is_plain_address),
        "remote.*.fetch" => {
            let own_refs = format!("refs/remotes/{}/", subsection.unwrap_or_default());
            let stays_in_own_refs = |refspec: &str| {
                let (from, to) = refspec.split_once(':').unwrap_or_default();
                to.starts_with(&own_refs)
                    || (to.starts_with("refs/tags/") && from.trim_start_matches('+') == to)
            };
            (!values.is_empty() || is_not_the_users()) && all(&stays_in_own_refs)
        }
        "push.default" => all(&|mode| mode != "matching"),
        "core.worktree" => all(circumstances.is_worktree),
        pattern => {
            HARMLESS.contains(&pattern) || (circumstances.is_new && HARMLESS_WHEN_NEW.contains(&pattern))
        }
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphanumeric())
        && text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
}

/// Other forms, such as `ext::` and unknown schemes, make git start a helper program.
fn is_plain_address(address: &str) -> bool {
    let rest = match address.split_once("://") {
        Some(("https" | "http" | "ssh" | "git" | "file", rest)) => rest,
        Some(_) => return false,
        None => address,
    };
    !rest.is_empty()
        && !rest.starts_with('-')
        && !rest.contains("::")
        && !rest.contains("@-")
        && !rest.contains(char::is_control)
}
