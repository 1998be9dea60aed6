//! What threads did with their sockets, and what arrived on them. It never includes the bytes.

use super::Nanos;

/// See [`EventKind::SocketCall`](super::EventKind::SocketCall).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SocketCall {
    /// The socket, which a [`Socket`](super::Socket) of the segment describes.
    pub inode: u64,
    /// What happened to it.
    pub action: SocketAction,
}

/// What happened to a socket. A call has the time of its return, but a close that of its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocketAction {
    /// The thread sent so many bytes.
    Sent(u32),
    /// The thread received so many bytes. On a stream, 0 is its end.
    Received(u32),
    /// Data reached an empty queue, or a connection reached a listener, so long before the event.
    /// The event names a thread that has used the socket.
    Arrived(Nanos),
    /// The thread accepted this connection.
    Accepted,
    /// The thread's `connect` returned this error number, or 0.
    Connected(u32),
    /// The thread closed one of the socket's descriptors.
    Closed,
    /// A send or a receive failed with this error number.
    Failed(u32),
    /// So many bytes were sent over TCP by calls that the trace lacks.
    UnseenSent(u32),
    /// The same for bytes that were received.
    UnseenReceived(u32),
    /// The next byte that is sent has this TCP sequence number.
    SendsFrom(u32),
    /// The next byte that is received has this TCP sequence number.
    ReceivesFrom(u32),
    /// The socket is a listener.
    Listens,
    /// The Unix socket is connected to the one with this inode.
    OtherEnd(u64),
}
