//! The sandbox for a program that is not a tool call: a worker's agent, or a workflow's own command.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;

use super::plan::{EndpointPort, Sandbox};
use crate::exec::tool::Context;

/// One program's sandbox. Keep it until the program has ended.
pub struct Confinement {
    sandbox: Sandbox,
}

/// The loopback socket on which a worker serves its agent's endpoint.
pub struct EndpointSocket {
    port: u16,
    source: SocketSource,
}

enum SocketSource {
    Bound(TcpListener),
    /// The program has a private network. The socket is made in there as it starts, and arrives through this.
    #[cfg(target_os = "linux")]
    SentFromInside(std::os::unix::net::UnixStream),
}

impl EndpointSocket {
    /// A free port, for a program that shares this machine's network.
    pub fn on_loopback() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        Ok(Self { port: listener.local_addr()?.port(), source: SocketSource::Bound(listener) })
    }

    /// The port that the program connects to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Call this once the program has started.
    pub fn into_listener(self) -> io::Result<TcpListener> {
        match self.source {
            SocketSource::Bound(listener) => Ok(listener),
            #[cfg(target_os = "linux")]
            SocketSource::SentFromInside(receiver) => super::linux::receive_socket(&receiver).map(Into::into),
        }
    }
}

impl Confinement {
    pub(crate) fn new(context: &Context) -> io::Result<Self> {
        Ok(Self { sandbox: Sandbox::prepare(context)? })
    }

    /// Lets the program reach one port on its loopback, even if it has no network. Call this before [`Self::apply`].
    pub fn open_endpoint_port(&mut self) -> io::Result<EndpointSocket> {
        let Sandbox { support, network, .. } = self.sandbox;
        #[cfg(target_os = "linux")]
        if support.namespaces && !network {
            // In a private network any port is free. This one is unlikely to be wanted by a test.
            let port = 47331;
            let (receiver, sender) = std::os::unix::net::UnixStream::pair()?;
            self.sandbox.endpoint = Some(EndpointPort { port, sender: Some(sender.into()) });
            return Ok(EndpointSocket { port, source: SocketSource::SentFromInside(receiver) });
        }
        if support.exists() && !network && support.landlock < 4 {
            return Err(io::Error::other(
                "this system's sandbox cannot open one port alone; give the family `network = true`",
            ));
        }
        let socket = EndpointSocket::on_loopback()?;
        self.sandbox.endpoint = Some(EndpointPort { port: socket.port, sender: None });
        Ok(socket)
    }

    /// Makes `command` start inside, in the workspace, as the leader of a new process group. It replaces the
    /// command's environment, so set variables afterwards.
    pub fn apply(&self, command: &mut Command) -> io::Result<()> {
        self.sandbox.confine(command)
    }
}

/// Ends the process group of this leader when it is dropped.
pub struct ProcessGroup(pub u32);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        crate::base::platform::kill_group(self.0);
    }
}
