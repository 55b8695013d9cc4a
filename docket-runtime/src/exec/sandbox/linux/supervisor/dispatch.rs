//! Sends each system call to the code that makes it.

use libc::AT_FDCWD;
use rustix::io::{Errno, Result};

use super::Supervisor;
use super::entries::Subject;
use super::open::Opening;
use super::request::{Reply, Request};
use super::root::LastLink::{Follow, Keep};
use crate::exec::sandbox::kept::{Kept, Why};
use crate::exec::sandbox::linux::system_calls::{FCHMODAT2, MOUNTING, RENAMEAT};

impl Supervisor {
    pub(super) fn dispatch(&self, request: &Request) -> Result<Reply> {
        let int = |argument| request.int(argument);
        // A path that follows the descriptor of its folder, and one that starts from the current folder.
        let (at, here) = (|argument| (int(argument), argument + 1), |argument| (AT_FDCWD, argument));
        match request.call {
            libc::SYS_openat => self.open(request, int(0), 1, Opening::new(int(2), int(3))),
            libc::SYS_mkdirat => self.make_folder(request, at(0), int(2)),
            libc::SYS_mknodat => self.make_node(request, at(0), int(2)),
            libc::SYS_symlinkat => self.make_link(request, at(1)),
            libc::SYS_linkat => self.make_hard_link(request, at(0), at(2), int(4)),
            libc::SYS_unlinkat => self.remove(request, at(0), int(2)),
            RENAMEAT => self.rename(request, at(0), at(2), 0),
            libc::SYS_renameat2 => self.rename(request, at(0), at(2), int(4)),
            libc::SYS_truncate => self.truncate(request),
            libc::SYS_fchmod => self.change_mode(request, Subject::Descriptor(int(0)), int(1)),
            libc::SYS_fchmodat => self.change_mode(request, Subject::Path(at(0), Follow), int(2)),
            libc::SYS_setxattr => self.set_attribute(request, Subject::Path(here(0), Follow)),
            libc::SYS_lsetxattr => self.set_attribute(request, Subject::Path(here(0), Keep)),
            libc::SYS_fsetxattr => self.set_attribute(request, Subject::Descriptor(int(0))),
            libc::SYS_rt_sigaction => Ok(self.restart_calls_of_shells(request)),
            libc::SYS_execve => self.execute(request, here(0)),
            libc::SYS_execveat => self.execute(request, at(0)),
            libc::SYS_ptrace | libc::SYS_perf_event_open => self.enter_process(int(1)),
            libc::SYS_process_vm_readv | libc::SYS_process_vm_writev => self.enter_process(int(0)),
            libc::SYS_connect => self.connect(request),
            libc::SYS_bind => self.bind(request),
            libc::SYS_listen => self.listen(request),
            libc::SYS_socket | libc::SYS_socketpair => self.make_socket(request),
            // Programs fall back on the older calls, as they do on an older kernel.
            libc::SYS_openat2 | FCHMODAT2 | libc::SYS_io_uring_setup => Err(Errno::NOSYS),
            libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => Err(Errno::OPNOTSUPP),
            call if MOUNTING.contains(&call) => {
                self.plan.kept.add(Kept::new(Why::SystemCall, "mounts, chroot or a sandbox of its own"));
                Err(Errno::PERM)
            }
            _ => self.dispatch_older_form(request),
        }
    }

    #[cfg(target_arch = "x86_64")]
    fn dispatch_older_form(&self, request: &Request) -> Result<Reply> {
        let (int, here) = (|argument| request.int(argument), |argument| (AT_FDCWD, argument));
        let creating = libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC;
        match request.call {
            libc::SYS_open => self.open(request, AT_FDCWD, 0, Opening::new(int(1), int(2))),
            libc::SYS_creat => self.open(request, AT_FDCWD, 0, Opening::new(creating, int(1))),
            libc::SYS_mkdir => self.make_folder(request, here(0), int(1)),
            libc::SYS_mknod => self.make_node(request, here(0), int(1)),
            libc::SYS_symlink => self.make_link(request, here(1)),
            libc::SYS_link => self.make_hard_link(request, here(0), here(1), 0),
            libc::SYS_unlink => self.remove(request, here(0), 0),
            libc::SYS_rmdir => self.remove(request, here(0), libc::AT_REMOVEDIR),
            libc::SYS_rename => self.rename(request, here(0), here(1), 0),
            libc::SYS_chmod => self.change_mode(request, Subject::Path(here(0), Follow), int(1)),
            _ => Err(Errno::PERM),
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn dispatch_older_form(&self, _: &Request) -> Result<Reply> {
        Err(Errno::PERM)
    }
}
