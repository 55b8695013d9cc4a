//! Gives a command copies of the user's settings for git and the package managers, without their secrets.

use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;

use super::places;
use super::stand_in::without_secret_lines;
use super::view::{Shown, View, paths_in};
use crate::exec::tool::Context;

const MOST_FILES: usize = 200;
const LARGEST_FILE: u64 = 1 << 20;
/// git's settings that name a further file of settings.
const NAMES_SETTINGS: &[&str] = &["path", "excludesfile", "attributesfile", "template"];

/// One of the user's files of settings.
pub(super) struct Setting {
    pub(super) path: PathBuf,
    pub(super) copy: PathBuf,
    /// Whether the copy lacks a secret that the file has.
    pub(super) is_trimmed: bool,
}

/// Puts the copies in the scratch home. Those of files outside the user's home go to `elsewhere`, and into the view.
pub(super) fn copy_all(
    context: &Context,
    view: &mut View,
    scratch_home: &Path,
    elsewhere: &Path,
) -> io::Result<Vec<Setting>> {
    let mut waiting = view.in_home(places::SETTINGS);
    waiting.extend(paths_in(places::SETTING_VARIABLES));
    let (home, mut copied) = (Dir::open_ambient_dir(scratch_home, cap_std::ambient_authority())?, Vec::new());
    while let Some(path) = waiting.pop().filter(|_| copied.len() < MOST_FILES) {
        let Some(found) = path.metadata().ok().filter(|found| found.is_file() && found.len() <= LARGEST_FILE)
        else {
            continue;
        };
        if view.shows_real(&path) && !matches!(view.at(&path), Some((_, Shown::Temporary)))
            || copied.iter().any(|other: &Setting| other.path == path)
        {
            continue;
        }
        let Ok(bytes) = std::fs::read(&path) else { continue };
        let text = String::from_utf8_lossy(&bytes);
        let is_gits = path.to_string_lossy().contains("git");
        if is_gits {
            for hooks in named_by_git(&text, &path, &view.home, "hookspath") {
                view.show_toolchain(&hooks);
            }
            waiting.extend(NAMES_SETTINGS.iter().flat_map(|key| named_by_git(&text, &path, &view.home, key)));
        }
        // A push that has been given the network may log in through git's settings.
        let shown = match is_gits && context.access.network {
            true => text.to_string(),
            false => without_secret_lines(&text, &context.redactor),
        };
        let copy = match path.strip_prefix(&view.home) {
            Ok(inside) if matches!(view.at(&path), Some((_, Shown::Home(_)))) => {
                // The run's own change to its copy stands until the user changes theirs.
                let copied_at = home.symlink_metadata(inside).and_then(|copy| copy.modified());
                if !copied_at.is_ok_and(|at| found.modified().is_ok_and(|changed| changed < at.into_std())) {
                    // A command may have put a link in the way, which spoils only its own copy.
                    let _ = home.create_dir_all(inside.parent().unwrap_or(inside));
                    let _ = home.remove_file(inside);
                    let mut new = cap_std::fs::OpenOptions::new();
                    let file = home.open_with(inside, new.write(true).create_new(true));
                    let _ = file.and_then(|mut file| io::Write::write_all(&mut file, shown.as_bytes()));
                }
                scratch_home.join(inside)
            }
            _ => {
                let Some(real) = view.follow(&path) else { continue };
                let copy = elsewhere.join(format!("setting-{}", copied.len()));
                std::fs::write(&copy, &shown)?;
                view.paths.insert(real, Shown::Copy(copy.clone()));
                copy
            }
        };
        copied.push(Setting { is_trimmed: shown != text, path, copy });
    }
    Ok(copied)
}

/// The paths that a file of git's settings gives for `key`.
fn named_by_git(text: &str, file: &Path, home: &Path, key: &str) -> Vec<PathBuf> {
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    let values = pairs.filter(|(name, _)| name.trim().eq_ignore_ascii_case(key));
    let place = |value: &str| match value.strip_prefix("~/") {
        Some(rest) => home.join(rest),
        None => file.with_file_name("").join(value),
    };
    let paths = values.map(|(_, value)| place(value.trim().trim_matches('"')));
    paths.map(|path| crate::rules::shell::tidy(&path.to_string_lossy()).into()).collect()
}
