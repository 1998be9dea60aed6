//! Tells which end of a connection a descriptor is.

use offtrace_format::{Descriptor, Nanos, Pid, Socket};
use rustc_hash::FxHashMap;

use crate::base::socket::socket_inode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It waits for requests.
    Server,
    /// It waits for connections or datagrams.
    Listener,
    /// It has connected to a named end, and waits for answers.
    Client,
    /// One of a pair, or a socket without a peer.
    Other,
}

#[derive(Default)]
struct Readings {
    /// Each with the time of its reading.
    inodes: FxHashMap<(Pid, u32), (Option<u64>, Nanos)>,
    ends: FxHashMap<u64, End>,
}

/// Each segment names the descriptors and sockets that are waited on again, so those of this one
/// and the last are enough.
#[derive(Default)]
pub struct Sockets([Readings; 2]);

impl Sockets {
    pub fn begin_segment(&mut self) {
        self.0[1] = std::mem::take(&mut self.0[0]);
    }

    pub fn take_descriptor(&mut self, pid: Pid, time: Nanos, reading: &Descriptor) {
        self.0[0]
            .inodes
            .insert((pid, reading.number), (socket_inode(reading.target.as_bytes()), time));
    }

    pub fn take_socket(&mut self, socket: &Socket) {
        let end = match socket.remote.as_bytes() {
            _ if socket.is_server && socket.protocol.as_bytes() == b"udp" => End::Listener,
            _ if socket.is_server => End::Server,
            [] => End::Other,
            _ => End::Client,
        };
        // A description is repeated when its peer is found, and does not tell a listener.
        let known = self.0[0].ends.entry(socket.inode).or_insert(end);
        if *known != End::Listener {
            *known = end;
        }
    }

    pub fn take_listener(&mut self, inode: u64) {
        self.0[0].ends.insert(inode, End::Listener);
    }

    /// The socket behind a descriptor, and when that was read.
    pub fn inode(&self, pid: Pid, number: u32) -> Option<(u64, Nanos)> {
        let &(inode, time) = self.0.iter().find_map(|of| of.inodes.get(&(pid, number)))?;
        Some((inode?, time))
    }

    pub fn end(&self, inode: u64) -> Option<End> {
        self.0.iter().find_map(|of| of.ends.get(&inode)).copied()
    }
}
