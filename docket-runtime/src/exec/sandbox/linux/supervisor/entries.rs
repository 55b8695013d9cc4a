//! Makes, removes and renames the entries of folders for a command, and changes their modes and sizes.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, ResolveFlags, XattrFlags};
use rustix::io::{Errno, Result};

use super::Supervisor;
use super::request::{Reply, Request, link_to, path_of};
use super::root::{LastLink, Target};
use crate::exec::sandbox::git::GitPart;
use crate::exec::sandbox::kept::{Kept, Why};
use crate::exec::sandbox::shields::{Found, Reading, Writing};
use crate::exec::sandbox::view::Shown;
use crate::rules::shell::Access;

const LARGEST_ATTRIBUTE: usize = 64 << 10;

/// Which of a call's arguments name a path: the descriptor that it starts from, and the number of its text.
pub(super) type Place = (i32, usize);

/// How a call names the file whose mode or attributes it changes.
#[derive(Clone, Copy)]
pub(super) enum Subject {
    Path(Place, LastLink),
    Descriptor(i32),
}

impl Supervisor {
    /// `if_dots` are the errors for a path that ends in `.` and in `..`, which is no entry that can be changed.
    fn entry_at(
        &self,
        request: &Request,
        (start, argument): Place,
        if_dots: [Errno; 2],
    ) -> Result<Target<'_>> {
        let text = request.text(argument)?;
        let mut names = text.as_encoded_bytes().rsplit(|byte| *byte == b'/').filter(|name| !name.is_empty());
        match names.next() {
            Some(b".") => Err(if_dots[0]),
            Some(b"..") => Err(if_dots[1]),
            _ => self.root.resolve(request, start, &text, LastLink::Keep),
        }
    }

    fn new_entry(&self, request: &Request, place: Place) -> Result<Target<'_>> {
        let target = self.entry_at(request, place, [Errno::EXIST; 2])?;
        if target.exists() { Err(Errno::EXIST) } else { self.check_folder_of(&target).map(|()| target) }
    }

    fn make(
        &self,
        request: &Request,
        target: &Target,
        call: impl FnOnce(OwnedFd, &OsStr) -> Result<()>,
    ) -> Result<Reply> {
        let (folder, name) = target.entry()?;
        request.as_creator(|| call(folder, &name))?;
        self.plan.shields.made(&target.path);
        Ok(Reply::Done)
    }

    pub(super) fn make_folder(&self, request: &Request, place: Place, mode: i32) -> Result<Reply> {
        let target = self.new_entry(request, place)?;
        match self.plan.shields.writing(&target.path, &target) {
            Writing::Open => {}
            ref writing if self.may_stage(request, writing) => {}
            other => return Err(self.refuse_writing(&target.path, other)),
        }
        self.make(request, &target, |folder, name| rustix::fs::mkdirat(folder, name, mode_of(mode)))
    }

    pub(super) fn make_node(&self, request: &Request, place: Place, mode: i32) -> Result<Reply> {
        let target = self.new_entry(request, place)?;
        self.check_writing(&target)?;
        let kind = match mode.cast_unsigned() & libc::S_IFMT {
            0 | libc::S_IFREG => FileType::RegularFile,
            libc::S_IFIFO => FileType::Fifo,
            libc::S_IFSOCK => FileType::Socket,
            _ => return Err(Errno::PERM),
        };
        self.make(request, &target, |folder, name| rustix::fs::mknodat(folder, name, kind, mode_of(mode), 0))
    }

    pub(super) fn make_link(&self, request: &Request, place: Place) -> Result<Reply> {
        let (leads_to, target) = (request.text(0)?, self.new_entry(request, place)?);
        let (shields, path) = (&self.plan.shields, &target.path);
        let is_trusted = || shields.git.may_install_link(path, leads_to.as_encoded_bytes());
        match shields.writing(path, &target) {
            Writing::Open if !shields.must_be_no_link(path) && !shields.is_in_git(path) => {}
            Writing::Open | Writing::ByGit | Writing::InGit(_) if is_trusted() => {}
            other => return Err(self.refuse_writing(&target.path, other)),
        }
        self.make(request, &target, |folder, name| rustix::fs::symlinkat(&leads_to, folder, name))
    }

    pub(super) fn make_hard_link(
        &self,
        request: &Request,
        from: Place,
        to: Place,
        flags: i32,
    ) -> Result<Reply> {
        let mut text = request.text(from.1)?;
        let mut last = if flags & libc::AT_SYMLINK_FOLLOW == 0 { LastLink::Keep } else { LastLink::Follow };
        if text.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            (text, last) = (format!("/proc/thread-self/fd/{}", from.0).into(), LastLink::Follow);
        }
        let (mut old, new) = (self.root.resolve(request, from.0, &text, last)?, self.new_entry(request, to)?);
        if matches!(self.plan.shields.writing(&new.path, &new), Writing::InGit(_)) {
            return Err(Errno::XDEV);
        }
        self.check_arrival(&old, &new)?;
        // A file that was made without a name gets its first one.
        let is_unnamed = |file: &OwnedFd| rustix::fs::fstat(file).is_ok_and(|found| found.st_nlink == 0);
        if let Some(open) =
            old.descriptor.take_if(|open| open.mode.contains(Mode::WUSR) && is_unnamed(&open.file))
        {
            let link = link_to(&open.file);
            return self.make(request, &new, |folder, name| {
                rustix::fs::linkat(CWD, link, folder, name, AtFlags::SYMLINK_FOLLOW)
            });
        }
        if !old.exists() {
            return Err(self.missing(&old.path, Access::Read));
        }
        // A second name would be a way to read or change a file that is shielded. Programs copy when told that the
        // two names are on different disks.
        let shields = &self.plan.shields;
        if shields.writing(&old.path, &old) != Writing::Open
            || !matches!(shields.reading(&old.path, &old), Reading::Open)
        {
            return Err(Errno::XDEV);
        }
        self.move_or_link(&old, &new, |(from, old), (to, new)| {
            rustix::fs::linkat(from, old, to, new, AtFlags::empty())
        })
    }

    pub(super) fn remove(&self, request: &Request, place: Place, flags: i32) -> Result<Reply> {
        let if_dots = if flags == 0 { [Errno::ISDIR; 2] } else { [Errno::INVAL, Errno::NOTEMPTY] };
        let target = self.entry_at(request, place, if_dots)?;
        match (target.exists(), target.is_folder()) {
            (false, _) => return Err(self.missing_for_change(&target.path)),
            (_, true) if flags == 0 => return Err(Errno::ISDIR),
            // Programs try to remove the folders above a file, and expect that to fail.
            (_, true) if self.root.names_in(&target.path).is_ok_and(|names| !names.is_empty()) => {
                return Err(Errno::NOTEMPTY);
            }
            _ => {}
        }
        match self.plan.shields.writing(&target.path, &target) {
            Writing::Open => self.check_not_pinned(&target)?,
            Writing::ByGit if self.is_git(request) && self.git_may_remove(&target) => {}
            Writing::InGit(_)
                if target.path.iter().any(|name| name == ".git")
                    && self.plan.shields.git.may_remove(&target.path) => {}
            other => return Err(self.refuse_writing(&target.path, other)),
        }
        let (folder, name) = target.entry()?;
        self.taking_away(&target, || {
            rustix::fs::unlinkat(folder, name, AtFlags::from_bits_retain(flags.cast_unsigned()))
        })
    }

    pub(super) fn rename(&self, request: &Request, from: Place, to: Place, flags: i32) -> Result<Reply> {
        let (old, new) =
            (self.entry_at(request, from, [Errno::BUSY; 2])?, self.entry_at(request, to, [Errno::BUSY; 2])?);
        let flags = RenameFlags::from_bits_retain(flags.cast_unsigned());
        if !old.exists() {
            return Err(self.missing_for_change(&old.path));
        }
        if new.exists() && flags.contains(RenameFlags::NOREPLACE) {
            return Err(Errno::EXIST);
        }
        self.check_folder_of(&new)?;
        match self.plan.shields.writing(&new.path, &new) {
            Writing::InGit(GitPart::Config) if flags.is_empty() => return self.save_git_config(&old, &new),
            ref writing if flags.is_empty() && self.may_stage(request, writing) => {
                return self.install_by_rename(&old, &new);
            }
            // Programs then copy it file by file, and each is judged.
            _ if old.kind() != Some(FileType::RegularFile)
                && [&old, &new].iter().any(|end| self.plan.shields.is_in_git(&end.path)) =>
            {
                return Err(Errno::XDEV);
            }
            _ => self.check_move(&old, &new)?,
        }
        if flags.contains(RenameFlags::EXCHANGE) {
            self.check_move(&new, &old)?;
        }
        let rename =
            |(from, old): Entry, (to, new): Entry| rustix::fs::renameat_with(from, old, to, new, flags);
        self.taking_away(&old, || self.move_or_link(&old, &new, rename).map(drop))
    }

    fn check_move(&self, old: &Target, new: &Target) -> Result<()> {
        let shields = &self.plan.shields;
        self.check_writing(old)?;
        self.check_arrival(old, new)?;
        self.check_not_pinned(old)?;
        let mut waiting = vec![(old.path.clone(), new.path.clone())];
        let is_free_below = |path| shields.is_unshielded_below(path);
        let is_searched = old.is_folder() && !(is_free_below(&old.path) && is_free_below(&new.path));
        if !old.is_folder() && !matches!(shields.reading(&old.path, old), Reading::Open) {
            return Err(self.refuse(Kept::path(Why::Protected, &old.path)));
        }
        // What is in a folder gets a new path along with it, and must be no less shielded there.
        while let Some((from, to)) = waiting.pop().filter(|_| is_searched) {
            for name in self.root.names_in(&from)? {
                let (entry, to) = (self.root.at(&from.join(&name))?, to.join(&name));
                let is_misplaced_link =
                    entry.kind() == Some(FileType::Symlink) && shields.must_be_no_link(&to);
                if is_misplaced_link || !shields.may_carry(&entry.path, &to, &entry, &entry.as_missing()) {
                    let is_shielded_now = shields.writing(&entry.path, &entry) != Writing::Open;
                    return Err(self.refuse(Kept::path(
                        Why::Protected,
                        if is_shielded_now { &entry.path } else { &to },
                    )));
                }
                waiting.extend(entry.is_folder().then_some((entry.path, to)));
            }
        }
        Ok(())
    }

    fn check_arrival(&self, old: &Target, new: &Target) -> Result<()> {
        let shields = &self.plan.shields;
        if old.kind() == Some(FileType::Symlink)
            && (shields.must_be_no_link(&new.path) || shields.is_in_git(&new.path))
        {
            return Err(self.refuse(Kept::path(Why::Protected, &new.path)));
        }
        self.check_writing(new)?;
        self.check_not_pinned(new)
    }

    fn check_not_pinned(&self, target: &Target) -> Result<()> {
        match target.exists() && self.plan.shields.is_pinned(&target.path) {
            true => Err(self.refuse(Kept::path(Why::ReadOnly, &target.path))),
            false => Ok(()),
        }
    }

    /// The workspace and the temporary folder are separate mounts in the sandbox, though outside they may share one.
    fn move_or_link(
        &self,
        old: &Target,
        new: &Target,
        call: impl Fn(Entry, Entry) -> Result<()>,
    ) -> Result<Reply> {
        let ((from, old_name), (to, new_name)) = (old.entry()?, new.entry()?);
        let outside = |target: &Target| {
            let folder = target.path.parent().filter(|_| self.plan.shields.view.shows_real(&target.path));
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            rustix::fs::openat2(
                CWD,
                folder.ok_or(Errno::XDEV)?,
                flags,
                Mode::empty(),
                ResolveFlags::NO_SYMLINKS,
            )
        };
        match call((&from, &old_name), (&to, &new_name)) {
            Err(Errno::XDEV) => call((&outside(old)?, &old_name), (&outside(new)?, &new_name))?,
            done => done?,
        }
        self.plan.shields.made(&new.path);
        Ok(Reply::Done)
    }

    /// Keeps the marks on temporary files from piling up.
    fn taking_away(&self, target: &Target, call: impl FnOnce() -> Result<()>) -> Result<Reply> {
        let shields = &self.plan.shields;
        let is_marked = matches!(shields.view.at(&target.path), Some((top, Shown::Temporary)) if target.path.parent() == Some(top));
        let identity = is_marked.then(|| shields.temporary.identity_to_forget(&target.path)).flatten();
        call()?;
        identity.iter().for_each(|identity| shields.temporary.forget(identity));
        Ok(Reply::Done)
    }

    fn missing_for_change(&self, path: &Path) -> Errno {
        if let Some(kept) = self.plan.shields.missed(path, Access::Read) {
            self.plan.kept.add(if kept.why == Why::Absent {
                Kept { why: Why::ReadOnly, ..kept }
            } else {
                kept
            });
        }
        Errno::NOENT
    }

    pub(super) fn truncate(&self, request: &Request) -> Result<Reply> {
        let target = self.root.resolve(request, libc::AT_FDCWD, &request.text(0)?, LastLink::Follow)?;
        target.found.ok_or_else(|| self.missing_for_change(&target.path))?;
        self.check_writing(&target)?;
        self.unshare_package_file(&target)?;
        let file = self.root.open(
            &target.path,
            OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY,
            Mode::empty(),
        )?;
        rustix::fs::ftruncate(file, request.arguments[1]).map(|()| Reply::Done)
    }

    /// A mode decides whether git runs a hook, and who else may read a secret.
    pub(super) fn change_mode(&self, request: &Request, subject: Subject, mode: i32) -> Result<Reply> {
        let is_same = |found: &rustix::fs::Stat| found.st_mode & 0o7777 == mode_of(mode).as_raw_mode();
        let file = self.file_to_change(request, subject, is_same)?;
        rustix::fs::chmod(link_to(&file), mode_of(mode)).map(|()| Reply::Done)
    }

    /// An access list is a mode by another name.
    pub(super) fn set_attribute(&self, request: &Request, subject: Subject) -> Result<Reply> {
        let (name, length) = (request.text(1)?, request.arguments[3] as usize);
        if length > LARGEST_ATTRIBUTE {
            return Err(Errno::TOOBIG);
        }
        // The supervisor may have rights over the others that the command has given up.
        if !["user.", "system."].iter().any(|kind| name.as_encoded_bytes().starts_with(kind.as_bytes())) {
            return Err(Errno::PERM);
        }
        let (value, flags) = (request.bytes(request.arguments[2], length)?, request.int(4).cast_unsigned());
        let file = self.file_to_change(request, subject, |_| false)?;
        rustix::fs::setxattr(link_to(&file), &name, &value, XattrFlags::from_bits_retain(flags))
            .map(|()| Reply::Done)
    }

    fn file_to_change(
        &self,
        request: &Request,
        subject: Subject,
        is_no_change: impl Fn(&rustix::fs::Stat) -> bool,
    ) -> Result<OwnedFd> {
        let (file, path) = match subject {
            Subject::Descriptor(number) => {
                let file = request.duplicate(number)?;
                let path = path_of(&file)?;
                (file, path)
            }
            Subject::Path((start, argument), last) => {
                let target = self.root.resolve(request, start, &request.text(argument)?, last)?;
                match target.descriptor {
                    Some(open) => (open.file, target.path),
                    None if !target.exists() => return Err(self.missing_for_change(&target.path)),
                    None if target.kind() == Some(FileType::Symlink) => return Err(Errno::OPNOTSUPP),
                    None => (self.root.open(&target.path, OFlags::PATH, Mode::empty())?, target.path),
                }
            }
        };
        let found = rustix::fs::fstat(&file)?;
        if found.st_nlink == 0 || !path.is_absolute() || is_no_change(&found) {
            return Ok(file);
        }
        let target = self.root.at(&path)?;
        // The descriptor may be one from outside, whose name means another file in here.
        if target.found.is_none_or(|named| named.st_ino != found.st_ino) {
            return Err(Errno::PERM);
        }
        match self.plan.shields.writing(&path, &target) {
            Writing::Open => Ok(file),
            // git tries out a new repository's config to learn whether the disk keeps modes.
            Writing::InGit(GitPart::Config | GitPart::Checked) => Ok(file),
            other => Err(self.refuse_writing(&path, other)),
        }
    }
}

type Entry<'e> = (&'e OwnedFd, &'e OsStr);

fn mode_of(argument: i32) -> Mode {
    Mode::from_bits_truncate(argument.cast_unsigned() & 0o7777)
}
