//! A socket that listens inside a private network, and is served from outside it.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use super::checked;

/// One descriptor, as `SCM_RIGHTS` carries it.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptor: RawFd,
}

/// Runs `pass` on a message of one byte that carries `rights`.
fn with_message(rights: &mut Rights, pass: impl FnOnce(*mut libc::msghdr) -> isize) -> io::Result<()> {
    let mut byte = 0u8;
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: all zeros is a valid `msghdr`.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
    (message.msg_control, message.msg_controllen) =
        (std::ptr::from_mut(rights).cast(), size_of::<Rights>() as _);
    checked(pass(&raw mut message) as i64)
}

/// Between fork and exec: listens on loopback, and sends the socket through `sender`.
pub(super) fn listen_and_send(port: u16, sender: RawFd) -> io::Result<()> {
    // SAFETY: all zeros is valid for both structures, and they outlive the calls. The socket closes at exec.
    unsafe {
        let socket = libc::socket(libc::AF_INET, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0);
        checked(socket)?;
        let mut address: libc::sockaddr_in = std::mem::zeroed();
        (address.sin_family, address.sin_port) = (libc::AF_INET as _, port.to_be());
        address.sin_addr.s_addr = libc::INADDR_LOOPBACK.to_be();
        checked(libc::bind(socket, (&raw const address).cast(), size_of_val(&address) as _))?;
        checked(libc::listen(socket, 128))?;
        let mut rights = Rights { header: std::mem::zeroed(), descriptor: socket };
        (rights.header.cmsg_level, rights.header.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        rights.header.cmsg_len = libc::CMSG_LEN(size_of::<RawFd>() as _) as _;
        with_message(&mut rights, |message| libc::sendmsg(sender, message, 0))
    }
}

pub(crate) fn receive_socket(receiver: &UnixStream) -> io::Result<OwnedFd> {
    // SAFETY: as above. A descriptor that has just been received belongs to nothing else.
    unsafe {
        let mut rights = Rights { header: std::mem::zeroed(), descriptor: -1 };
        let flags = libc::MSG_DONTWAIT | libc::MSG_CMSG_CLOEXEC;
        with_message(&mut rights, |message| libc::recvmsg(receiver.as_raw_fd(), message, flags))?;
        if rights.descriptor < 0 {
            Err(io::Error::other("no socket arrived"))
        } else {
            Ok(OwnedFd::from_raw_fd(rights.descriptor))
        }
    }
}
