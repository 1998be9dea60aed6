//! Asks `sock_diag` for the other end of a Unix socket, which `/proc` does not list.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use offtrace_format::Tid;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::base::host::proc;

const SOCK_DIAG_BY_FAMILY: u32 = 20;
const UDIAG_SHOW_NAME: u32 = 1;
const UDIAG_SHOW_PEER: u32 = 4;
const UNIX_DIAG_NAME: u32 = 0;
const UNIX_DIAG_PEER: u32 = 2;
const ANY: u32 = u32::MAX;

pub struct UnixPeers(OwnedFd);

impl UnixPeers {
    /// A netlink socket sees the network namespace that it was made in, so for that of another
    /// thread a short-lived one moves there.
    pub fn open(tid: Tid) -> io::Result<Self> {
        let make = || {
            let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
            Ok(Self(net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?))
        };
        let [own, wanted] = [proc::own_tid(), tid].map(proc::network_namespace);
        if fs::read_link(own)? == fs::read_link(&wanted)? {
            return make();
        }
        let wanted = File::open(wanted)?;
        let visitor = std::thread::Builder::new().spawn(move || {
            move_into_link_name_space(wanted.as_fd(), Some(LinkNameSpaceType::Network))?;
            make()
        })?;
        visitor.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
    }

    pub fn of(&self, inode: u64) -> Option<u64> {
        let (attribute, peer) = self.first_attribute(inode, UDIAG_SHOW_PEER)?;
        (attribute == UNIX_DIAG_PEER && peer != 0).then_some(peer.into())
    }

    /// It is connected, and neither end has a name.
    pub fn is_of_pair(&self, inode: u64) -> bool {
        let is_unnamed = |end| {
            self.first_attribute(end, UDIAG_SHOW_NAME)
                .is_some_and(|(attribute, _)| attribute != UNIX_DIAG_NAME)
        };
        self.of(inode).is_some_and(|peer| is_unnamed(inode) && is_unnamed(peer))
    }

    /// Its type and its first word. The messages are written as the 32-bit words of a little-endian host.
    fn first_attribute(&self, inode: u64, shown: u32) -> Option<(u32, u32)> {
        let header = [40, SOCK_DIAG_BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16, 0, 0];
        let request = [libc::AF_UNIX as u32, ANY, inode as u32, shown, ANY, ANY];
        let message: Vec<u8> =
            header.into_iter().chain(request).flat_map(u32::to_le_bytes).collect();
        net::send(&self.0, &message, SendFlags::empty()).ok()?;
        let mut reply = [[0; 4]; 32];
        net::recv(&self.0, reply.as_flattened_mut(), RecvFlags::DONTWAIT).ok()?;
        // The header and the socket take four words each. What was asked for comes first after them.
        let [_, kind, _, _, _, _, _, _, attribute, word, ..] = reply.map(u32::from_le_bytes);
        (kind as u16 == SOCK_DIAG_BY_FAMILY as u16).then_some((attribute >> 16, word))
    }
}
