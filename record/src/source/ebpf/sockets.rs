//! Reads the programs' descriptions of sockets.

use std::net::{IpAddr, SocketAddr};

use aya::maps::{MapData, RingBuf};
use offtrace_format::{Nanos, Tid};

use super::layout::{self, Description, End};
use crate::base::raw::{Body, SocketDescription, Stamp};
use crate::base::socket::{Address, Protocol, SocketEnds};
use crate::source::collector::Collector;

pub struct DescriptionRing(pub RingBuf<MapData>);

impl DescriptionRing {
    /// While there is no room they stay in the ring, which holds the programs' next ones back.
    pub fn drain(&mut self, collector: &mut Collector) {
        while collector.has_room()
            && let Some(bytes) = self.0.next()
        {
            let Some(found) = layout::read::<Description>(&bytes) else { continue };
            let Some(ends) = ends(&found) else { continue };
            let description = SocketDescription {
                inode: found.inode.into(),
                ends,
                is_listening: found.is_listening != 0,
                peer_inode: (found.peer_inode != 0).then_some(found.peer_inode.into()),
                early_arrival: (found.early_arrival != 0).then_some(Nanos(found.early_arrival)),
            };
            let stamp = Stamp { time: Nanos(found.time), tid: Tid(found.tid), ..Stamp::default() };
            collector.push(stamp, Body::SocketDescribed(description.into()));
        }
    }
}

fn ends(description: &Description) -> Option<SocketEnds> {
    let Description { family, protocol, is_server, local, remote, .. } = description;
    let is_server = *is_server != 0;
    let inet = |ip: fn(&End) -> Option<IpAddr>| {
        let address = |end| Some(Address::inet(SocketAddr::new(ip(end)?, end.number)));
        let protocol = match (*protocol).into() {
            libc::IPPROTO_TCP | libc::IPPROTO_MPTCP => Protocol::Tcp,
            libc::IPPROTO_UDP => Protocol::Udp,
            _ => return None,
        };
        Some(SocketEnds { protocol, local: address(local)?, remote: address(remote)?, is_server })
    };
    let path = |end: &End| end.name.get(..end.number.into()).map(Address::unix);
    match (*family).into() {
        libc::AF_INET => inet(|end| end.name.first_chunk::<4>().map(|&ip| ip.into())),
        libc::AF_INET6 => inet(|end| end.name.first_chunk::<16>().map(|&ip| ip.into())),
        libc::AF_UNIX => Some(SocketEnds {
            protocol: Protocol::Unix,
            local: path(local)?,
            remote: path(remote)?,
            is_server,
        }),
        _ => None,
    }
}
