//! What the holder itself does. It is a fork of docket that never execs, so it must not allocate or take a lock.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketType};

use super::{checked, descriptors};
use crate::base::settings::SandboxSettings;

/// The most commands of one run that may have processes at once.
const MOST_COMMANDS: usize = 512;
const NAME: &CStr = c"docket-sandbox";

/// What a command tells its holder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Message {
    /// It has started as this process group, which is to be killed if docket goes away.
    Started(i32),
    /// It has ended, though its background processes may live on.
    Ended,
    /// Those are gone too, so the group's number may be given to another.
    Gone,
    EndRun,
    TcpSocket,
    Tcp6Socket,
    UdpSocket,
}

impl Message {
    const PLAIN: [Self; 6] =
        [Self::Ended, Self::Gone, Self::EndRun, Self::TcpSocket, Self::Tcp6Socket, Self::UdpSocket];

    pub(super) fn to_bytes(self) -> [u8; 4] {
        let number = match self {
            Self::Started(group) => group,
            plain => -(Self::PLAIN.iter().position(|other| *other == plain).unwrap_or(0) as i32),
        };
        number.to_ne_bytes()
    }

    fn from_bytes(bytes: [u8; 4]) -> Option<Self> {
        match i32::from_ne_bytes(bytes) {
            group @ 1.. => Some(Self::Started(group)),
            number => Self::PLAIN.get(number.unsigned_abs() as usize).copied(),
        }
    }
}

/// All that the holder needs, made ready before the fork.
pub(super) struct HolderSetup {
    has_network: bool,
    user_map: String,
    group_map: String,
    /// The highest process id, where the kernel keeps one for each namespace. It stops a fork bomb even for root.
    highest_id: Option<String>,
    idle_time: Duration,
    /// Where this process's arguments and variables lie in its memory.
    command_line: Range<usize>,
}

#[derive(Clone, Copy, Default)]
struct Command {
    group: i32,
    is_running: bool,
}

impl HolderSetup {
    pub(super) fn new(settings: &SandboxSettings, has_network: bool) -> Self {
        let (user, group) = (nix::unistd::geteuid(), nix::unistd::getegid());
        let system = rustix::system::uname();
        let version: Vec<u32> =
            system.release().to_string_lossy().split('.').take(2).flat_map(str::parse).collect();
        let status = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
        let field =
            |number: usize| status.rsplit(')').next()?.split_whitespace().nth(number - 3)?.parse().ok();
        Self {
            has_network,
            user_map: format!("{user} {user} 1"),
            group_map: format!("{group} {group} 1"),
            // Before Linux 6.14 this number is the whole machine's.
            highest_id: (version[..] >= [6, 14][..]).then(|| (settings.most_processes() + 300).to_string()),
            idle_time: settings.idle_time,
            command_line: field(48).zip(field(51)).map_or(0..0, |(start, end)| start..end),
        }
    }

    /// `first` is the connection of the command that starts it, and later ones come through `listener`.
    pub(super) fn start(
        &self,
        first: UnixStream,
        listener: Option<UnixListener>,
        stopped: File,
    ) -> io::Result<()> {
        let kinds =
            libc::CLONE_NEWPID | libc::CLONE_NEWIPC | if self.has_network { 0 } else { libc::CLONE_NEWNET };
        // SAFETY: the children make only system calls, on memory that was prepared before the fork.
        unsafe {
            let child = libc::fork();
            checked(child)?;
            if child == 0 {
                let mut kept = [
                    first.as_raw_fd(),
                    listener.as_ref().map_or(-1, AsRawFd::as_raw_fd),
                    stopped.as_raw_fd(),
                ];
                close_all_but(&mut kept);
                libc::setsid();
                // Root needs no user namespace, in which it would lose its rights over other users' files.
                let needs_user = libc::unshare(kinds) < 0;
                let started = (if needs_user { self.become_user(kinds) } else { Ok(()) }).and_then(|()| {
                    let holder = libc::fork();
                    if holder == 0 {
                        let _ = self.hold(needs_user, first.as_fd(), listener.as_ref(), &stopped);
                    }
                    checked(holder)
                });
                libc::_exit(started.err().and_then(|error| error.raw_os_error()).unwrap_or(0));
            }
            let mut status = 0;
            while libc::waitpid(child, &raw mut status, 0) < 0
                && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
            {}
            match libc::WEXITSTATUS(status) {
                0 => Ok(()),
                number => Err(io::Error::from_raw_os_error(number)),
            }
        }
    }

    fn become_user(&self, kinds: libc::c_int) -> io::Result<()> {
        // SAFETY: it takes a plain number.
        checked(unsafe { libc::unshare(kinds | libc::CLONE_NEWUSER) })?;
        write(c"/proc/self/setgroups", "deny")?;
        write(c"/proc/self/uid_map", &self.user_map)?;
        write(c"/proc/self/gid_map", &self.group_map)
    }

    fn hold(
        &self,
        has_user: bool,
        first: BorrowedFd,
        listener: Option<&UnixListener>,
        stopped: &File,
    ) -> io::Result<()> {
        let open = |path: &CStr| rustix::fs::open(path, OFlags::RDONLY, Mode::empty());
        let all = [
            open(c"/proc/self/ns/user")?,
            open(c"/proc/self/ns/pid")?,
            open(c"/proc/self/ns/ipc")?,
            open(c"/proc/self/ns/net")?,
        ];
        let all = all.each_ref().map(AsFd::as_fd);
        let namespaces = &all[usize::from(!has_user)..all.len() - usize::from(self.has_network)];
        if !self.has_network {
            raise_loopback()?;
        }
        if let Some(highest) = &self.highest_id {
            let _ = write(c"/proc/sys/kernel/pid_max", highest);
        }
        self.leave_docket_behind();
        descriptors::send(first, namespaces)?;
        self.serve(first.as_raw_fd(), listener.map_or(-1, AsRawFd::as_raw_fd), namespaces);
        // SAFETY: these take plain numbers. With `SIGCHLD` ignored, `wait` returns once no child is left.
        unsafe {
            libc::kill(-1, libc::SIGKILL);
            while libc::wait(std::ptr::null_mut()) > 0 {}
            libc::futimens(stopped.as_raw_fd(), std::ptr::null());
        }
        Ok(())
    }

    /// This process has docket's keys in its memory, and a command line that `pkill -f` would take for the command's.
    fn leave_docket_behind(&self) {
        // SAFETY: the range is this process's own arguments and variables, which it never reads again.
        unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::prctl(libc::PR_SET_NAME, NAME.as_ptr());
            libc::chdir(c"/".as_ptr());
            (1..32).for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
            libc::signal(libc::SIGCHLD, libc::SIG_IGN);
            if self.command_line.len() > NAME.count_bytes() {
                let start = std::ptr::with_exposed_provenance_mut::<u8>(self.command_line.start);
                start.write_bytes(0, self.command_line.len());
                start.copy_from(NAME.as_ptr().cast(), NAME.count_bytes());
            }
        }
    }

    /// Returns when the sandbox is to end.
    fn serve(&self, first: RawFd, listener: RawFd, namespaces: &[BorrowedFd]) {
        let watch = |fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        let (mut watched, mut commands) = ([watch(-1); MOST_COMMANDS], [Command::default(); MOST_COMMANDS]);
        (watched[0], watched[1]) = (watch(listener), watch(first));
        let mut last_active = Instant::now();
        while let Some(last) = watched.iter().rposition(|one| one.fd >= 0).filter(|last| *last > 0) {
            let is_busy = commands.iter().any(|command| command.is_running);
            let left = self.idle_time.saturating_sub(last_active.elapsed());
            if !is_busy && left.is_zero() {
                return;
            }
            let wait = if is_busy { -1 } else { (left.as_millis() + 1).try_into().unwrap_or(i32::MAX) };
            // SAFETY: the array is longer than the count. The descriptors in it are this process's own, and open.
            unsafe {
                libc::poll(watched.as_mut_ptr(), last as libc::nfds_t + 1, wait);
                if is_busy {
                    last_active = Instant::now();
                }
                for (one, command) in
                    watched[1..=last].iter_mut().zip(&mut commands[1..]).filter(|(one, _)| one.revents != 0)
                {
                    let mut bytes = [0; 4];
                    let is_whole = libc::recv(one.fd, bytes.as_mut_ptr().cast(), 4, libc::MSG_DONTWAIT) == 4;
                    match Message::from_bytes(bytes).filter(|_| is_whole) {
                        Some(Message::Started(group)) => *command = Command { group, is_running: true },
                        Some(Message::Ended) => command.is_running = false,
                        Some(Message::Gone) => *command = Command::default(),
                        Some(Message::EndRun) => return,
                        Some(kind) => send_socket(BorrowedFd::borrow_raw(one.fd), kind),
                        None => {
                            if command.group > 1 {
                                libc::kill(-command.group, libc::SIGKILL);
                            }
                            libc::close(one.fd);
                            (*one, *command) = (watch(-1), Command::default());
                        }
                    }
                }
                if watched[0].revents != 0
                    && let connection @ 0.. =
                        libc::accept(listener, std::ptr::null_mut(), std::ptr::null_mut())
                {
                    match watched[1..].iter_mut().find(|one| one.fd < 0) {
                        Some(free)
                            if descriptors::send(BorrowedFd::borrow_raw(connection), namespaces).is_ok() =>
                        {
                            *free = watch(connection);
                        }
                        _ => _ = libc::close(connection),
                    }
                }
            }
        }
    }
}

fn send_socket(to: BorrowedFd, kind: Message) {
    let family = if kind == Message::Tcp6Socket { AddressFamily::INET6 } else { AddressFamily::INET };
    let kind = if kind == Message::UdpSocket { SocketType::DGRAM } else { SocketType::STREAM };
    let socket = rustix::net::socket(family, kind, None).ok();
    let _ = descriptors::send(to, socket.as_ref().map(AsFd::as_fd).as_slice());
}

/// Whoever started docket waits for its pipes to close.
unsafe fn close_all_but(kept: &mut [RawFd]) {
    kept.sort_unstable();
    let mut next = 0;
    for &end in kept.iter().filter(|fd| **fd >= 0).chain(&[RawFd::MAX]) {
        if next < end {
            // SAFETY: the caller never uses the other descriptors again.
            unsafe { libc::syscall(libc::SYS_close_range, next, end - 1, 0) };
        }
        next = end.saturating_add(1);
    }
}

fn write(path: &CStr, text: &str) -> io::Result<()> {
    let file = rustix::fs::open(path, OFlags::WRONLY, Mode::empty())?;
    Ok(rustix::io::write(file, text.as_bytes()).map(drop)?)
}

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid `ifreq`, and it outlives the call.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        (request.ifr_name[0], request.ifr_name[1]) = (b'l' as libc::c_char, b'o' as libc::c_char);
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as libc::c_short;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request))
    }
}
