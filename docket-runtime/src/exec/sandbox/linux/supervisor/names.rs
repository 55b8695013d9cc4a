//! Answers a command's name lookups, so that a program which knows nothing of proxies still gets through, and a
//! result can name the hosts that were not reached.
//!
//! A host that may be reached gets a made-up address, and a connection to that goes to the proxy.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use parking_lot::Mutex;

use crate::exec::sandbox::kept::{Kept, Why};
use crate::exec::sandbox::plan::Plan;
use crate::rules::policy::HostRequest;

/// The start of a range that is set aside for tests, and so is nobody's.
const FIRST_MADE_UP: Ipv4Addr = Ipv4Addr::new(198, 19, 200, 1);
const MOST_NAMES: usize = 4096;
/// See RFC 1035, section 4.1, for these.
const HEADER: usize = 12;
const ADDRESS_IN_INTERNET: [u8; 4] = [0, 1, 0, 1];
const NO_SUCH_NAME: u8 = 3;

pub(super) struct Names {
    socket: UdpSocket,
    /// Each has the made-up address of its place in this list.
    known: Mutex<Vec<String>>,
}

impl Names {
    pub(super) fn new(socket: UdpSocket) -> Option<Self> {
        socket.set_nonblocking(true).ok().map(|()| Self { socket, known: Mutex::default() })
    }

    pub(super) fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    pub(super) fn name_at(&self, address: IpAddr) -> Option<String> {
        let IpAddr::V4(address) = address else { return None };
        self.known.lock().get(address.to_bits().checked_sub(FIRST_MADE_UP.to_bits())? as usize).cloned()
    }

    pub(super) fn answer_next(&self, plan: &Plan) {
        let mut query = [0; 512];
        let Ok((length @ HEADER.., asker)) = self.socket.recv_from(&mut query) else { return };
        let (query, mut labels, mut at) = (&query[..length], Vec::new(), HEADER);
        while let Some(label) = query
            .get(at)
            .filter(|size| **size > 0)
            .and_then(|size| query.get(at + 1..=at + usize::from(*size)))
        {
            labels.push(String::from_utf8_lossy(label));
            at += label.len() + 1;
        }
        let Some(mut reply) = query.get(..at + 5).map(<[u8]>::to_vec) else { return };
        let address = self.address_of(&labels.join("."), plan);
        (reply[2], reply[3]) =
            (0x80 | query[2] & 0x01, 0x80 | if address.is_some() { 0 } else { NO_SUCH_NAME });
        reply[6..HEADER].fill(0);
        if let Some(address) = address.filter(|_| reply.ends_with(&ADDRESS_IN_INTERNET)) {
            // One answer: the question's name and kind, a minute to live, and four bytes.
            reply[7] = 1;
            reply.extend(
                [&[0xc0, HEADER as u8][..], &ADDRESS_IN_INTERNET, &[0, 0, 0, 60, 0, 4], &address.octets()]
                    .concat(),
            );
        }
        let _ = self.socket.send_to(&reply, asker);
    }

    fn address_of(&self, name: &str, plan: &Plan) -> Option<Ipv4Addr> {
        let host = HostRequest::to(name, None)?;
        // Programs look up their own machine's name and addresses in passing.
        let is_own = host.host.eq_ignore_ascii_case(&crate::base::platform::host_name());
        if is_own || ["arpa", "localhost"].contains(&host.host.rsplit('.').next()?) {
            return None;
        }
        let Some(proxy) = &plan.proxy else {
            plan.kept.add(Kept::new(Why::Host, host.host));
            return None;
        };
        let mut known = self.known.lock();
        let place = known.iter().position(|other| *other == host.host).unwrap_or(known.len());
        if place == known.len() {
            known.push(Some(&host).filter(|host| place < MOST_NAMES && proxy.admits(host))?.host.clone());
        }
        Some(Ipv4Addr::from_bits(FIRST_MADE_UP.to_bits() + place as u32))
    }
}
