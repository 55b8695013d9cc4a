//! Connects a command's sockets. Those of its own run work, and the machine's stay closed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::net::{IpAddr, SocketAddr, SocketAddrV4};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketAddrAny, SocketAddrUnix, SocketType, sockopt};

use super::Supervisor;
use super::request::{Reply, Request, errno_of, last_error, link_to, path_of};
use super::root::LastLink;
use crate::base::platform::real_path;
use crate::exec::sandbox::kept::{Kept, Why};
use crate::exec::sandbox::proxy::{self, Proxy};
use crate::exec::sandbox::shields::Found;
use crate::exec::sandbox::view::Shown;
use crate::rules::policy::HostRequest;

/// Libraries look for these in passing, to look up names or to write to the system's log.
const SYSTEM_SERVICES: &[&str] =
    &["/run/nscd", "/run/systemd", "/run/dbus", "/run/user", "/dev/log", "/var/lib/sss"];
/// From `linux/un.h`: opens the file that a socket is bound to.
const OPEN_BOUND_FILE: libc::Ioctl = 0x89E0;

impl Supervisor {
    /// The supervisor connects the socket itself, since the command could change the address after it was judged.
    pub(super) fn connect(&self, request: &Request) -> Result<Reply> {
        let length = usize::try_from(request.int(2))
            .ok()
            .filter(|length| (2..=128).contains(length))
            .ok_or(Errno::INVAL)?;
        let (socket, given) =
            (request.duplicate(request.int(0))?, request.bytes(request.arguments[1], length)?);
        // SAFETY: the buffer has that length, which is within that of any address.
        let address = unsafe { SocketAddrAny::read(given.as_ptr().cast(), length as u32) };
        if address.address_family() == AddressFamily::UNIX {
            return self.connect_to_path(request, socket, &given[2..], address);
        }
        let wanted = match SocketAddr::try_from(address.clone()) {
            Ok(wanted) => wanted,
            // The kernel takes a shorter form of an IPv6 address too, which must not slip past unread.
            Err(_) if address.address_family() == AddressFamily::INET6 => return Err(Errno::INVAL),
            Err(_) => return connect(socket, address, |_| {}),
        };
        let is_stream = sockopt::socket_type(&socket)? == SocketType::STREAM;
        let (host, plan) = (wanted.ip().to_canonical(), self.plan.clone());
        if plan.access.network {
            return connect(socket, address, move |is_refused| {
                if is_stream && !is_refused {
                    plan.kept.add(Kept::new(Why::Reached, host));
                }
            });
        }
        let name = self.network.names.as_ref().and_then(|names| names.name_at(host));
        if is_stream && let Some(address) = self.through_proxy(wanted, name.as_deref())? {
            return connect(socket, in_family_of(wanted, address).into(), |_| {});
        }
        if !host.is_loopback() && !host.is_unspecified() {
            // Programs connect a datagram socket just to learn which of their addresses would be used.
            if name.is_none() {
                let called = Proxy::names_for(host).pop().unwrap_or_default();
                self.plan.kept.add(Kept::new(Why::Host, called).incidental(!is_stream));
            }
            return Err(Errno::NETUNREACH);
        }
        let address = self.network.route(wanted, is_stream)?;
        let is_unchecked = is_stream && self.network.is_first_refusal_due(wanted.port());
        connect(socket, address.into(), move |is_refused| {
            let kept = Kept::new(Why::Port, wanted.port());
            if !is_refused {
                // A program tries each of loopback's addresses, and has found the run's own server at this one.
                plan.kept.withdraw(&kept);
            } else if is_unchecked && is_open_on_machine(wanted.port()) {
                plan.kept.add(kept);
            }
        })
    }

    /// Where to connect in place of `wanted`, if that is the proxy, or a host that the proxy may reach.
    fn through_proxy(&self, wanted: SocketAddr, name: Option<&str>) -> Result<Option<SocketAddrV4>> {
        let Some(proxy) = &self.plan.proxy else { return Ok(None) };
        let (address, port) = (wanted.ip().to_canonical(), wanted.port());
        let to = |name: &str| HostRequest::to(name, Some(port));
        let destination = match name {
            _ if SocketAddr::new(address, port) == proxy::ADDRESS.into() => None,
            Some(name) => Some(to(name).filter(|host| proxy.admits(host)).ok_or(Errno::NETUNREACH)?),
            None => {
                // A mirror may be on the machine's loopback, but a server of the run's own comes first.
                let is_meant = |host: &HostRequest| {
                    proxy.may_reach(host)
                        && (!address.is_loopback() || proxy.may_reach_loopback(host, address))
                };
                let found = Proxy::names_for(address).iter().filter_map(|name| to(name)).find(is_meant);
                match found.filter(|_| !address.is_loopback() || !self.ports_of_run().contains(&port)) {
                    None => return Ok(None),
                    found => found,
                }
            }
        };
        self.network.proxy_address(proxy, destination).map(Some).map_err(|error| errno_of(&error))
    }

    pub(super) fn ports_of_run(&self) -> BTreeSet<u16> {
        super::network::listening_ports(|table| {
            self.root.at(&Path::new("/proc/1/net").join(table)).ok()?.content()
        })
    }

    fn connect_to_path(
        &self,
        request: &Request,
        socket: OwnedFd,
        name: &[u8],
        address: SocketAddrAny,
    ) -> Result<Reply> {
        let access = &self.plan.access;
        let name = match name.split(|byte| *byte == 0).next() {
            Some(name @ [_, ..]) => OsStr::from_bytes(name),
            // A name that is no path belongs to a network, and only the machine's has other people's.
            _ if access.sockets || !access.network => return connect(socket, address, |_| {}),
            _ => {
                return Err(
                    self.refuse(Kept::new(Why::Socket, String::from_utf8_lossy(name).replace('\0', "@")))
                );
            }
        };
        let target = self.root.resolve(request, libc::AT_FDCWD, name, LastLink::Follow)?;
        let file = match target.exists() {
            true => self.root.open(&target.path, OFlags::PATH, Mode::empty())?,
            false => rustix::fs::openat(CWD, &target.path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?,
        };
        let real = if target.exists() { target.path.clone() } else { PathBuf::from(real_path(&target.path)) };
        if self.plan.shields.guarded.iter().any(|guarded| real.starts_with(guarded)) {
            return Err(self.refuse(Kept::path(Why::Guarded, &real)));
        }
        if !(access.sockets || target.exists() && self.is_own_socket(&real, &file)) {
            let is_incidental = SYSTEM_SERVICES.iter().any(|service| real.starts_with(service));
            return Err(self.refuse(Kept::path(Why::Socket, &real).incidental(is_incidental)));
        }
        // The file must stay open until the socket is connected through it.
        connect(socket, SocketAddrUnix::new(link_to(&file))?.into(), move |_| drop(file))
    }

    fn is_own_socket(&self, path: &Path, file: &OwnedFd) -> bool {
        let shields = &self.plan.shields;
        // A command with the machine's network has a temporary folder to itself, and leaves no marks.
        shields.is_unshielded_below(path)
            || self.plan.access.network && path.starts_with(&shields.temporary.own.path)
            || socket_fact(file).is_some_and(|fact| self.plan.run.run_marks().has(&fact))
    }

    /// The kernel makes the socket's file, so that the socket has the very name that it asked for. Such a file has no
    /// content, so little is lost if the command changes the name after this look at it.
    pub(super) fn bind(&self, request: &Request) -> Result<Reply> {
        let given =
            request.bytes(request.arguments[1], request.arguments[2].min(128) as usize).unwrap_or_default();
        let name = given
            .strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())
            .and_then(|name| name.split(|byte| *byte == 0).next());
        let target = name.and_then(|name| {
            self.root.resolve(request, libc::AT_FDCWD, OsStr::from_bytes(name), LastLink::Keep).ok()
        });
        if let Some(target) = target.filter(|target| !target.exists()) {
            self.check_folder_of(&target)?;
            self.check_writing(&target)?;
            self.plan.shields.made(&target.path);
        }
        Ok(Reply::Proceed)
    }

    /// Notes which sockets are the run's own, and which ports it serves.
    pub(super) fn listen(&self, request: &Request) -> Result<Reply> {
        let socket = request.duplicate(request.int(0))?;
        if let Ok(address) = SocketAddr::try_from(rustix::net::getsockname(&socket)?) {
            self.network.note_listening(address.port());
            return Ok(Reply::Proceed);
        }
        // SAFETY: the call takes no memory, and the descriptor that it returns belongs to nothing else.
        let file = unsafe {
            Some(libc::ioctl(socket.as_raw_fd(), OPEN_BOUND_FILE))
                .filter(|number| *number >= 0)
                .map(|number| OwnedFd::from_raw_fd(number))
        };
        if let Some((fact, path)) = file.and_then(|file| socket_fact(&file).zip(path_of(&file).ok())) {
            self.plan.run.run_marks().add(&fact);
            self.plan.shields.made(&path);
        }
        Ok(Reply::Proceed)
    }

    /// A Unix datagram socket can send to any other by its path, unseen. So a command gets one only while the
    /// machine has no such socket where the command could find it.
    pub(super) fn make_socket(&self, request: &Request) -> Result<Reply> {
        if request.int(0) != libc::AF_UNIX {
            return Err(Errno::AFNOSUPPORT);
        }
        let table = std::fs::read("/proc/self/net/unix").map_err(|_| Errno::PERM)?;
        let table = String::from_utf8_lossy(&table);
        let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let names = rows.filter(|row| row.len() > 7 && row[4] == "0002").map(|row| row[7..].join(" "));
        let is_in_reach = |name: &String| match name.as_bytes()[0] {
            b'@' => self.plan.access.network,
            b'/' => {
                let path = PathBuf::from(real_path(name));
                self.plan.shields.view.shows_real(&path)
                    && !matches!(self.plan.shields.view.at(&path), Some((_, Shown::Memory)))
            }
            _ => true,
        };
        match names.filter(|_| !self.plan.access.sockets).find(is_in_reach) {
            Some(name) => Err(self.refuse(Kept::new(Why::Socket, name))),
            None => Ok(Reply::Proceed),
        }
    }
}

/// `then` is told whether the other side has refused.
fn connect(
    socket: OwnedFd,
    address: SocketAddrAny,
    then: impl FnOnce(bool) + Send + 'static,
) -> Result<Reply> {
    let may_block = !rustix::fs::fcntl_getfl(&socket)?.contains(OFlags::NONBLOCK);
    let connect = move || {
        // SAFETY: the address outlives the call, and has that length.
        let result =
            match unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.addr_len()) } {
                0 => Ok(Reply::Done),
                _ => Err(last_error()),
            };
        // On loopback the refusal has arrived by now, also for a socket that does not wait for it.
        let mut state = [PollFd::new(&socket, PollFlags::OUT)];
        let has_failed = rustix::event::poll(&mut state, Some(&Timespec::default())).is_ok()
            && state[0].revents().contains(PollFlags::ERR);
        then(has_failed || matches!(result, Err(Errno::CONNREFUSED)));
        result
    };
    if may_block { Ok(Reply::Later(Box::new(connect))) } else { connect() }
}

fn socket_fact(file: &OwnedFd) -> Option<String> {
    let found = std::fs::metadata(link_to(file)).ok()?;
    Some(format!("socket {:?} {:?}", crate::base::platform::FileId::from(&found), found.created().ok()))
}

/// Whether something outside the sandbox listens on this port. It reads the kernel's table, and connects to nothing.
fn is_open_on_machine(port: u16) -> bool {
    super::network::listening_ports(|table| std::fs::read(format!("/proc/self/net/{table}")).ok())
        .contains(&port)
}

/// For a socket of the same family as `like`.
pub(super) fn in_family_of(like: SocketAddr, address: SocketAddrV4) -> SocketAddr {
    let host =
        if like.is_ipv4() { IpAddr::from(*address.ip()) } else { address.ip().to_ipv6_mapped().into() };
    SocketAddr::new(host, address.port())
}
