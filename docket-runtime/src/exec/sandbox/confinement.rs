//! The sandbox for a program that is not a tool call: a worker's agent, or a workflow's own command.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixStream;
use std::process::Command;

use super::plan::{Door, Sandbox};
use crate::exec::tool::Context;

/// In a private network any port is free. This one is unlikely to be wanted by a test.
const PRIVATE_PORT: u16 = 47331;

/// One program's sandbox. Keep it until the program has ended.
pub struct Confinement {
    sandbox: Sandbox,
    /// The door's socket, or where it will arrive from inside.
    door: Option<Result<TcpListener, UnixStream>>,
}

impl Confinement {
    pub(crate) fn new(context: &Context) -> io::Result<Self> {
        Ok(Self { sandbox: Sandbox::prepare(context)?, door: None })
    }

    /// Lets the program reach one port on its loopback, even if it has no network. Returns the port.
    pub fn open_door(&mut self) -> io::Result<u16> {
        let Sandbox { support, network, .. } = self.sandbox;
        if support.namespaces && !network {
            let (ours, theirs) = UnixStream::pair()?;
            (self.door, self.sandbox.door) =
                (Some(Err(ours)), Some(Door { port: PRIVATE_PORT, way_out: Some(theirs.into()) }));
            return Ok(PRIVATE_PORT);
        }
        if support.exists() && !network && support.landlock < 4 {
            return Err(io::Error::other(
                "this system's sandbox cannot open one port alone; give the family `network = true`",
            ));
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        (self.door, self.sandbox.door) = (Some(Ok(listener)), Some(Door { port, way_out: None }));
        Ok(port)
    }

    /// Makes `command` start inside, in the workspace, as the leader of a new process group. It replaces the
    /// command's environment, so set variables afterwards.
    pub fn apply(&self, command: &mut Command) -> io::Result<()> {
        self.sandbox.confine(command)
    }

    /// Once the program has started: the socket at which it will knock.
    pub fn take_door(&mut self) -> io::Result<TcpListener> {
        match self.door.take() {
            Some(Ok(listener)) => Ok(listener),
            #[cfg(target_os = "linux")]
            Some(Err(way_in)) => super::linux::receive_socket(&way_in).map(TcpListener::from),
            _ => Err(io::Error::other("no door was opened")),
        }
    }
}

/// Ends the process group of this leader when it is dropped.
pub struct ProcessGroup(pub u32);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        crate::base::platform::kill_group(self.0);
    }
}
