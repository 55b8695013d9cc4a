//! What docket serves on a run's loopback for one command: the ports that it was given, the proxy, and name lookups.
//!
//! Each command has an address of its own there, to which no other command can connect. So a port that a person
//! has opened for one command is not open to the rest of the run.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::names::Names;
use super::sockets::in_family_of;
use crate::exec::sandbox::linux::holder::Holder;
use crate::exec::sandbox::linux::holder_process::Message;
use crate::exec::sandbox::plan::Plan;
use crate::exec::sandbox::proxy::Proxy;
use crate::rules::policy::HostRequest;
use crate::rules::shell::SandboxAccess;

/// The start of the addresses that commands get for themselves.
const OWN_ADDRESSES: [u8; 2] = [127, 77];
/// A server on a port that the kernel has picked is for its own command, and nobody will look for it.
const FIRST_CHOSEN_BY_KERNEL: u16 = 32768;
const MOST_CONNECTIONS: usize = 512;
const MOST_REFUSALS_CHECKED: u32 = 2;

pub(super) struct Network {
    holder: Arc<Holder>,
    address: Ipv4Addr,
    /// `None` if the command has the machine's own network.
    pub(super) names: Option<Names>,
    /// Where the proxy listens: as a proxy, and as each host and port that the command has connected to directly.
    proxied: Mutex<BTreeMap<Option<(String, u16)>, SocketAddrV4>>,
    forwarded: Vec<Forwarded>,
    /// One clone for each connection that is being forwarded.
    connections: Arc<()>,
    tries: Mutex<BTreeMap<u16, u32>>,
    listening: Mutex<BTreeSet<u16>>,
}

struct Forwarded {
    port: u16,
    listener: TcpListener,
    /// Whether it leads from the sandbox to the machine, or the other way.
    leads_out: bool,
}

impl Network {
    pub(super) fn open(holder: Arc<Holder>, access: &SandboxAccess) -> io::Result<Self> {
        let mut network = Self {
            holder,
            address: Ipv4Addr::LOCALHOST,
            names: None,
            proxied: Mutex::default(),
            forwarded: Vec::new(),
            connections: Arc::default(),
            tries: Mutex::default(),
            listening: Mutex::default(),
        };
        if access.network {
            return Ok(network);
        }
        // Binding the resolver's port also claims the address.
        let names = network.holder.socket(Message::UdpSocket)?;
        for _ in 0..100 {
            let [high, low] = crate::base::keys::random().map_err(io::Error::other)?;
            network.address = Ipv4Addr::new(OWN_ADDRESSES[0], OWN_ADDRESSES[1], high, low);
            if rustix::net::bind(&names, &SocketAddrV4::new(network.address, 53)).is_ok() {
                network.names = Names::new(names.into());
                break;
            }
        }
        for port in access.ports.iter().map(|port| port.get()) {
            let listener = network.listen_inside()?;
            network.forwarded.push(Forwarded { port, listener, leads_out: true });
        }
        for port in access.listen.iter().map(|port| port.get()) {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
                io::Error::other(format!("port {port} of this machine cannot be used: {error}"))
            })?;
            listener.set_nonblocking(true)?;
            network.forwarded.push(Forwarded { port, listener, leads_out: false });
        }
        Ok(network)
    }

    fn listen_inside(&self) -> io::Result<TcpListener> {
        let socket = self.holder.socket(Message::TcpSocket)?;
        rustix::net::bind(&socket, &SocketAddrV4::new(self.address, 0))?;
        rustix::net::listen(&socket, 512)?;
        let listener = TcpListener::from(socket);
        listener.set_nonblocking(true).map(|()| listener)
    }

    /// The command's `/etc/resolv.conf`, which sends its lookups here, so that the result can name the hosts.
    pub(super) fn resolver_settings(&self) -> Option<String> {
        self.names.as_ref().map(|_| format!("nameserver {}\nsearch .\n", self.address))
    }

    /// The address at which the proxy serves this command, as a proxy or as the `destination` itself.
    pub(super) fn proxy_address(
        &self,
        proxy: &Proxy,
        destination: Option<HostRequest>,
    ) -> io::Result<SocketAddrV4> {
        let key = destination.as_ref().map(|host| (host.host.clone(), host.port.unwrap_or(0)));
        let mut proxied = self.proxied.lock();
        if let Some(address) = proxied.get(&key) {
            return Ok(*address);
        }
        if proxied.len() >= MOST_CONNECTIONS {
            return Err(Errno::NOBUFS.into());
        }
        let listener = self.listen_inside()?;
        let address = SocketAddrV4::new(self.address, listener.local_addr()?.port());
        proxy.serve(listener, destination)?;
        Ok(*proxied.entry(key).or_insert(address))
    }

    /// Where a connection to this address on loopback goes.
    pub(super) fn route(&self, wanted: SocketAddr, is_stream: bool) -> Result<SocketAddr, Errno> {
        let opened =
            self.forwarded.iter().find(|one| one.leads_out && is_stream && one.port == wanted.port());
        match (opened.map(|one| one.listener.local_addr()), wanted.ip().to_canonical()) {
            (Some(Ok(SocketAddr::V4(inside))), _) => Ok(in_family_of(wanted, inside)),
            (_, IpAddr::V4(host)) if host.octets().starts_with(&OWN_ADDRESSES) && host != self.address => {
                Err(Errno::CONNREFUSED)
            }
            // The kernel takes this for the address that the socket was bound to, which may be another command's.
            (_, IpAddr::V4(host)) if host.is_unspecified() => {
                Ok(in_family_of(wanted, SocketAddrV4::new(Ipv4Addr::LOCALHOST, wanted.port())))
            }
            (_, IpAddr::V6(host)) if host.is_unspecified() => Ok((Ipv6Addr::LOCALHOST, wanted.port()).into()),
            _ => Ok(wanted),
        }
    }

    /// Looking for a port on the machine is slow, and a program may try one many times while its server starts.
    pub(super) fn is_first_refusal_due(&self, port: u16) -> bool {
        let mut tries = self.tries.lock();
        let count = tries.entry(port).or_default();
        *count = count.saturating_add(1);
        *count <= MOST_REFUSALS_CHECKED
    }

    pub(super) fn note_listening(&self, port: u16) {
        if self.names.is_some()
            && port < FIRST_CHOSEN_BY_KERNEL
            && !self.forwarded.iter().any(|one| one.port == port)
        {
            self.listening.lock().insert(port);
        }
    }

    /// The ports that the command has served on, but that the machine cannot reach.
    pub(super) fn unlisted_ports(&self) -> BTreeSet<u16> {
        self.listening.lock().clone()
    }

    /// What to wait on. [`Self::serve`] takes a place in this list.
    pub(super) fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.forwarded.iter().map(|one| one.listener.as_fd()).chain(self.names.as_ref().map(Names::socket))
    }

    pub(super) fn serve(&self, place: usize, plan: &Plan) {
        match (self.forwarded.get(place), &self.names) {
            (Some(forwarded), _) => self.forward(forwarded),
            (None, Some(names)) => names.answer_next(plan),
            (None, None) => {}
        }
    }

    fn forward(&self, &Forwarded { port, ref listener, leads_out }: &Forwarded) {
        let Ok((near, _)) = listener.accept() else { return };
        let (holder, counted) = (self.holder.clone(), self.connections.clone());
        if Arc::strong_count(&counted) > MOST_CONNECTIONS {
            return;
        }
        let connect = move |(kind, host): (Message, IpAddr)| {
            if leads_out {
                return TcpStream::connect((host, port));
            }
            let socket: OwnedFd = holder.socket(kind)?;
            rustix::net::connect(&socket, &SocketAddr::new(host, port))?;
            Ok(socket.into())
        };
        let _ = std::thread::Builder::new().spawn(move || {
            let loopbacks = [
                (Message::TcpSocket, Ipv4Addr::LOCALHOST.into()),
                (Message::Tcp6Socket, Ipv6Addr::LOCALHOST.into()),
            ];
            // An open connection must not keep the holder, and so the run, alive.
            let far = loopbacks.into_iter().flat_map(connect).next();
            if let Some(far) = far {
                std::thread::scope(|scope| {
                    let _ = std::thread::Builder::new().spawn_scoped(scope, || pass_on(&near, &far));
                    pass_on(&far, &near);
                });
            }
            drop(counted);
        });
    }
}

fn pass_on(mut from: &TcpStream, mut to: &TcpStream) {
    let _ = to.set_nodelay(true);
    let copied = io::copy(&mut from, &mut to);
    let _ = to.shutdown(if copied.is_ok() { Shutdown::Write } else { Shutdown::Both });
}

/// The TCP ports that something listens on, by the tables that `read` gives from a `/proc/net`.
pub(super) fn listening_ports(read: impl Fn(&str) -> Option<Vec<u8>>) -> BTreeSet<u16> {
    let tables = ["tcp", "tcp6"].into_iter().filter_map(read).flatten().collect::<Vec<_>>();
    let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, "0A", ..] => u16::from_str_radix(local.rsplit(':').next()?, 16).ok(),
        _ => None,
    };
    String::from_utf8_lossy(&tables).lines().filter_map(port).collect()
}
