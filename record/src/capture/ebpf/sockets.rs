//! Reads the ends that the programs have noted for each socket.

use std::net::{IpAddr, SocketAddr};

use aya::maps::{HashMap, MapData};

use super::layout::{End, Ends};
use crate::socket::{Address, Protocol, SocketEnds};

pub struct NotedSockets(pub(super) HashMap<MapData, u64, Ends>);

impl NotedSockets {
    pub fn get(&self, inode: u64) -> Option<SocketEnds> {
        let Ends { family, protocol, backlog, local, remote } = self.0.get(&inode, 0).ok()?;
        let inet = |ip: fn(&End) -> Option<IpAddr>| {
            let address = |end| Some(Address::inet(SocketAddr::new(ip(end)?, end.number)));
            let protocol = match protocol.into() {
                libc::IPPROTO_TCP | libc::IPPROTO_MPTCP => Protocol::Tcp,
                libc::IPPROTO_UDP => Protocol::Udp,
                _ => return None,
            };
            let (local, remote) = (address(&local)?, address(&remote)?);
            Some(SocketEnds { protocol, local, remote, is_server: backlog > 0 })
        };
        let path = |end: &End| end.name.get(..end.number.into()).map(Address::unix);
        match family.into() {
            libc::AF_INET => inet(|end| end.name.first_chunk::<4>().map(|&ip| ip.into())),
            libc::AF_INET6 => inet(|end| end.name.first_chunk::<16>().map(|&ip| ip.into())),
            libc::AF_UNIX => Some(SocketEnds::unix(path(&local)?, path(&remote)?)),
            _ => None,
        }
    }
}
