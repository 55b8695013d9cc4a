//! Lets git change protected files, as far as their new content can be trusted.
//!
//! Any code can make itself look like git, so being git only earns a try: what it writes goes to a file with no
//! name, which is put in place once it is complete and [`GitGuard`](crate::exec::sandbox::git::GitGuard) trusts it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::Supervisor;
use super::open::Opening;
use super::request::{Reply, Request, link_to};
use super::root::{Target, read_whole};
use crate::exec::sandbox::git::GitPart;
use crate::exec::sandbox::kept::{Kept, Why};
use crate::exec::sandbox::shields::{Found, Reading, Writing};
use crate::exec::sandbox::view::Shown;

/// The most files that may wait to be put in place.
const MOST_STAGED: usize = 64;

#[derive(Default)]
pub(super) struct Staging {
    /// Each is open for reading only.
    waiting: Vec<(PathBuf, File)>,
    /// What git has deleted in order to replace it. It comes back if its replacement is not trusted.
    removed: HashMap<PathBuf, (Vec<u8>, Mode)>,
}

impl Supervisor {
    pub(super) fn is_git(&self, request: &Request) -> bool {
        request.program().is_some_and(|program| {
            program.ends_with("git")
                && matches!(self.plan.shields.view.at(&program), Some((_, Shown::System | Shown::Toolchain)))
        })
    }

    /// A file that only tells git where to look may also come from a library, such as the one in `cargo new`.
    pub(super) fn may_stage(&self, request: &Request, writing: &Writing) -> bool {
        *writing == Writing::InGit(GitPart::Checked) || *writing == Writing::ByGit && self.is_git(request)
    }

    /// Whether git can read this content from its own objects anyway.
    pub(super) fn is_in_history(&self, target: &Target) -> bool {
        let git = &self.plan.shields.git;
        git.was_tracked(&target.path)
            && target.content().is_some_and(|content| git.may_install(&target.path, &content))
    }

    pub(super) fn git_may_remove(&self, target: &Target) -> bool {
        let may = self.plan.shields.git.may_remove(&target.path);
        if let Some((content, found)) = target.content().zip(target.found).filter(|_| may) {
            self.staging
                .lock()
                .removed
                .insert(target.path.clone(), (content, Mode::from_raw_mode(found.st_mode)));
        }
        may
    }

    pub(super) fn stage(&self, request: &Request, target: &Target, opening: Opening) -> Result<Reply> {
        if self.staging.lock().waiting.len() >= MOST_STAGED || target.exists() && !self.git_may_remove(target)
        {
            return Err(self.refuse(Kept::path(Why::Protected, &target.path)));
        }
        let mode = target.found.map_or(opening.mode, |found| Mode::from_raw_mode(found.st_mode));
        let unnamed =
            || self.root.open(&target.path.with_file_name(""), OFlags::TMPFILE | OFlags::RDWR, mode);
        // Not every file system has unnamed files. A copy is then put in place at the command's end.
        let file = request.as_creator(unnamed).or_else(|_| {
            let file = rustix::fs::memfd_create("staged", rustix::fs::MemfdFlags::CLOEXEC)?;
            rustix::fs::fchmod(&file, mode - (Mode::WGRP | Mode::WOTH)).map(|()| file)
        })?;
        let to_read = rustix::fs::open(link_to(&file), OFlags::CLOEXEC, Mode::empty())?;
        self.staging.lock().waiting.push((target.path.clone(), to_read.into()));
        Ok(opening.reply(file))
    }

    /// Puts in place each staged file that git has finished. This runs before each of the command's calls.
    pub(super) fn settle_staged(&self, is_the_end: bool) {
        let waiting = std::mem::take(&mut self.staging.lock().waiting);
        for (path, file) in waiting {
            match is_finished(&file) {
                false if !is_the_end => self.staging.lock().waiting.push((path, file)),
                is_finished => {
                    if self.install(&path, file, is_finished).is_err() {
                        self.plan.kept.add(Kept::path(Why::UntrustedContent, &path));
                        self.put_back(&path);
                    }
                }
            }
        }
    }

    fn install(&self, path: &Path, mut file: File, is_finished: bool) -> Result<()> {
        let content = file.rewind().ok().and_then(|()| read_whole(&file));
        let content = content
            .filter(|content| self.plan.shields.git.may_install(path, content))
            .ok_or(Errno::ACCESS)?;
        let target = self.root.at(path)?;
        // git has noted this very file's number and time in its index, and would take a copy for a change.
        let (folder, name) = target.entry()?;
        if is_finished
            && rustix::fs::linkat(CWD, link_to(&file), folder, name, AtFlags::SYMLINK_FOLLOW).is_ok()
        {
            return Ok(());
        }
        let mode = Mode::from_raw_mode(rustix::fs::fstat(&file)?.st_mode);
        self.replace(&target, mode, |copy| copy.write_all(&content))
    }

    fn put_back(&self, path: &Path) {
        if let Some((content, mode)) = self.staging.lock().removed.remove(path)
            && let Some(target) = self.root.at(path).ok().filter(|target| !target.exists())
        {
            let _ = self.replace(&target, mode, |file| file.write_all(&content));
        }
    }

    /// For git's own small files, which it writes under another name first.
    pub(super) fn install_by_rename(&self, old: &Target, new: &Target) -> Result<Reply> {
        let content = self.content_to_move(old)?;
        if !self.plan.shields.git.may_install(&new.path, &content)
            || new.exists() && !self.git_may_remove(new)
        {
            return Err(self.refuse(Kept::path(Why::UntrustedContent, &new.path)));
        }
        self.move_copy(old, new, &content)
    }

    /// Saves the harmless changes. If there are others, git is told that it has failed.
    pub(super) fn save_git_config(&self, old: &Target, new: &Target) -> Result<Reply> {
        let (harmless, left_out) =
            self.plan.shields.git.harmless_config(&new.path, &self.content_to_move(old)?);
        self.move_copy(old, new, &harmless)?;
        let refuse =
            |name| self.refuse(Kept { shown_as: Some(name), ..Kept::path(Why::GitSetting, &new.path) });
        left_out.into_iter().map(refuse).last().map_or(Ok(Reply::Done), Err)
    }

    fn content_to_move(&self, old: &Target) -> Result<Vec<u8>> {
        self.check_writing(old)?;
        let is_readable = matches!(self.plan.shields.reading(&old.path, old), Reading::Open);
        old.content().filter(|_| is_readable).ok_or(Errno::ACCESS)
    }

    /// The command may still have the old file open, so only a copy of what was checked takes effect.
    fn move_copy(&self, old: &Target, new: &Target, content: &[u8]) -> Result<Reply> {
        let mode = new.found.or(old.found).map_or(Mode::RUSR, |found| Mode::from_raw_mode(found.st_mode));
        self.replace(new, mode, |file| file.write_all(content))?;
        let (folder, name) = old.entry()?;
        rustix::fs::unlinkat(folder, name, AtFlags::empty()).map(|()| Reply::Done)
    }

    /// `git add -A` would fail as a whole on a file that it cannot read. So when it reads the repository's own list
    /// of ignored files, it gets one that also has the untracked secret files, and the result names those.
    pub(super) fn git_exclusions(&self, request: &Request, target: &Target) -> Option<Vec<u8>> {
        let takes_files = |word: &[u8]| word == b"add" || word == b"stash";
        if !target.path.ends_with("info/exclude")
            || !self.is_git(request)
            || !request.command_line().split(|byte| *byte == 0).any(takes_files)
        {
            return None;
        }
        let (shields, top) = (&self.plan.shields, request.path_of(libc::AT_FDCWD).ok()?);
        let mut content = target.content()?;
        for path in shields.git.untracked_files_in(&top) {
            let (Ok(inside), Ok(file)) = (path.strip_prefix(&top), self.root.at(&path)) else { continue };
            if file.kind() == Some(FileType::RegularFile)
                && !matches!(shields.reading(&path, &file), Reading::Open)
            {
                // Any but a plain character is matched by a wildcard, which needs no quoting.
                let plain = |byte: &u8| {
                    if byte.is_ascii_alphanumeric() || b"/._-".contains(byte) { *byte } else { b'?' }
                };
                content.extend(
                    b"\n/".iter().copied().chain(inside.as_os_str().as_encoded_bytes().iter().map(plain)),
                );
                self.plan.kept.add(Kept::path(Why::LeftOutOfGit, &path));
            }
        }
        content.push(b'\n');
        Some(content)
    }
}

/// Whether nothing can change the file any more: nobody has it open for writing, and it has no name.
fn is_finished(file: &File) -> bool {
    // SAFETY: these take plain numbers. The kernel grants a lease for reading only while there is no writer, and
    // sends the chosen signal, which does nothing, if one comes before the lease is given up.
    unsafe {
        const SET_SIGNAL: libc::c_int = 10;
        libc::fcntl(file.as_raw_fd(), SET_SIGNAL, libc::SIGURG);
        libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_UNLCK) == 0
            && rustix::fs::fstat(file).is_ok_and(|found| found.st_nlink == 0)
    }
}
