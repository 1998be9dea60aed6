//! What TCP itself knows of a delay.

use bincode::{Decode, Encode};

use super::{Nanos, Text};

/// See [`EventKind::TcpDelay`](super::EventKind::TcpDelay). Its counts are of the time from `since`
/// to the event.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct TcpDelay {
    /// The connection, which a [`Socket`](super::Socket) of the segment describes.
    pub inode: u64,
    /// When it was given data to send, or began to connect, or its last delay ended.
    pub since: Nanos,
    /// Until then, some of that data had yet to leave for the last time, or lay in a queue on the way.
    pub held_until: Nanos,
    /// The bytes that the peer has acknowledged.
    pub sent_bytes: u64,
    /// The segments that were sent again.
    pub retransmits: u32,
    /// The segments that arrived ahead of a missing one.
    pub out_of_order: u32,
    /// How long the peer's receive window has kept it from sending.
    pub window_limited: Nanos,
    /// The shortest round trip that it has measured, or 0.
    pub min_rtt: Nanos,
    /// Its SYN has got no answer yet.
    pub is_connecting: bool,
    /// It has neither `TCP_NODELAY` nor `TCP_CORK`.
    pub has_nagle: bool,
}

/// See [`EventKind::ListenOverflow`](super::EventKind::ListenOverflow).
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ListenOverflow {
    /// Where its clients connect to.
    pub address: Text,
    /// The length of its accept queue, as `listen` has set it.
    pub backlog: u32,
    /// The packets that it has dropped since its last such event.
    pub drops: u32,
}
