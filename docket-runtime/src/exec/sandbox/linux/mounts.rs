//! Builds a command's root folder from its [`View`].
//!
//! The list is made before the fork. Mounting runs between fork and exec, so it must not allocate or take a lock.

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};

use super::checked;
use crate::exec::sandbox::view::{Shown, View};

pub(super) struct Mounts {
    root: CString,
    steps: Vec<Step>,
}

struct Step {
    /// The names on the way from the root.
    folders: Vec<CString>,
    name: CString,
    action: Action,
}

enum Action {
    Folder,
    Link(CString),
    Bind(Bind),
    /// A new file system, or else the bind.
    New {
        kind: &'static CStr,
        options: CString,
        otherwise: Option<Bind>,
    },
}

struct Bind {
    source: CString,
    is_folder: bool,
    is_writable: bool,
}

fn text(path: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(path.as_ref().as_bytes())?)
}

impl Mounts {
    /// `scratch` is a folder of the command's own, on the same disk as its workspace's caches.
    pub(super) fn new(view: &View, scratch: &Path) -> io::Result<Self> {
        let bind = |source: &Path, is_writable| {
            Ok::<_, io::Error>(Bind { source: text(source)?, is_folder: source.is_dir(), is_writable })
        };
        let new = |kind, options: &CStr| Action::New { kind, options: options.into(), otherwise: None };
        let mut steps = Vec::new();
        for (path, shown) in &view.paths {
            let action = match shown {
                Shown::System | Shown::Toolchain | Shown::Devices | Shown::Sockets => {
                    Action::Bind(bind(path, false)?)
                }
                Shown::Workspace | Shown::Temporary => Action::Bind(bind(path, true)?),
                Shown::Opened { writable } => Action::Bind(bind(path, *writable)?),
                Shown::Home(own) | Shown::Cache { own, layered: false } => Action::Bind(bind(own, true)?),
                Shown::Copy(copy) => Action::Bind(bind(copy, false)?),
                Shown::Cache { own, layered: true } => {
                    let work = scratch.join(format!("overlay-{}", steps.len()));
                    std::fs::create_dir(&work)?;
                    let [lower, upper, work] = [path, own, &work].map(|path| escaped(path));
                    // Without `volatile`, the end of each command would sync the whole disk.
                    let options = format!(
                        "lowerdir={lower},upperdir={upper},workdir={work},userxattr,volatile,index=off"
                    );
                    Action::New {
                        kind: c"overlay",
                        options: text(options)?,
                        otherwise: Some(bind(own, true)?),
                    }
                }
                Shown::Memory => new(c"tmpfs", c"size=25%"),
                Shown::Empty => new(c"tmpfs", c"size=1m,mode=755"),
                Shown::Terminals => new(c"devpts", c"ptmxmode=0666,mode=0620"),
                // Some containers refuse a new /proc. The supervisor keeps the old one's other processes closed.
                Shown::Processes => {
                    Action::New { kind: c"proc", options: c"".into(), otherwise: Some(bind(path, false)?) }
                }
                Shown::Folder => Action::Folder,
                Shown::Link(target) => Action::Link(text(target)?),
            };
            let mut folders = path.iter().skip(1).map(text).collect::<io::Result<Vec<_>>>()?;
            steps.extend(folders.pop().map(|name| Step { folders, name, action }));
        }
        let root = scratch.join("root");
        std::fs::create_dir(&root)?;
        Ok(Self { root: text(root)?, steps })
    }

    /// Call this in a new mount namespace. It makes the folder this process's root, and returns it.
    pub(super) fn enter(&self) -> io::Result<OwnedFd> {
        rustix::mount::mount_change(c"/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE)?;
        rustix::mount::mount(c"tmpfs", &self.root, c"tmpfs", MountFlags::NOSUID, c"size=1m,mode=755")?;
        // Or binding a folder above it, such as the temporary one, would bring a second copy of the sandbox along.
        rustix::mount::mount_change(&self.root, MountPropagationFlags::UNBINDABLE)?;
        let root = open_folder(CWD, &self.root)?;
        for step in &self.steps {
            match step.take(&root) {
                // It has gone since the view was made, or a command has left a file where its folder belongs.
                Err(error)
                    if [io::ErrorKind::NotFound, io::ErrorKind::NotADirectory].contains(&error.kind()) => {}
                taken => taken?,
            }
        }
        rustix::process::fchdir(&root)?;
        rustix::process::pivot_root(c".", c".")?;
        rustix::mount::unmount(c".", UnmountFlags::DETACH)?;
        Ok(root)
    }
}

impl Step {
    /// A command may have put a link in its scratch home where a folder was. No link is followed here.
    fn take(&self, root: &OwnedFd) -> io::Result<()> {
        let mut parent = None;
        for name in &self.folders {
            parent = Some(folder_in(parent.as_ref().unwrap_or(root), name)?);
        }
        let parent = parent.as_ref().unwrap_or(root);
        match &self.action {
            Action::Folder => _ = folder_in(parent, &self.name),
            Action::Link(target) => _ = rustix::fs::symlinkat(target, parent, &self.name),
            Action::Bind(bind) => self.bind(parent, bind)?,
            Action::New { kind, options, otherwise } => {
                rustix::process::fchdir(folder_in(parent, &self.name)?)?;
                let mounted = rustix::mount::mount(*kind, c".", *kind, MountFlags::NOSUID, &**options);
                match (mounted, otherwise) {
                    (Err(_), Some(bind)) => self.bind(parent, bind)?,
                    (mounted, _) => mounted?,
                }
            }
        }
        Ok(())
    }

    fn bind(&self, parent: &OwnedFd, bind: &Bind) -> io::Result<()> {
        let whole =
            OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
        let tree = rustix::mount::open_tree(CWD, &bind.source, whole)?;
        if !bind.is_writable {
            make_read_only(&tree)?;
        }
        if bind.is_folder {
            folder_in(parent, &self.name)?;
        } else {
            let _ = rustix::fs::mknodat(parent, &self.name, rustix::fs::FileType::RegularFile, Mode::RUSR, 0);
        }
        Ok(rustix::mount::move_mount(tree, c"", parent, &self.name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
    }
}

fn open_folder(parent: impl AsFd, name: &CStr) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(parent, name, flags, Mode::empty())
}

fn folder_in(parent: &OwnedFd, name: &CStr) -> rustix::io::Result<OwnedFd> {
    match open_folder(parent, name) {
        Err(Errno::NOENT) => {
            let _ = rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(0o755));
            open_folder(parent, name)
        }
        opened => opened,
    }
}

fn make_read_only(tree: &OwnedFd) -> io::Result<()> {
    let attributes =
        libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the string and the structure outlive the call, and the size is the structure's.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const attributes,
            size_of_val(&attributes),
        )
    })
}

/// For an overlay's options.
fn escaped(path: &Path) -> String {
    path.to_string_lossy().replace('\\', "\\\\").replace(',', "\\,").replace(':', "\\:")
}
