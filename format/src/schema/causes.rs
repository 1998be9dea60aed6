//! What lay behind a wait: a lock's holder, a socket's other end, a quota or a rival for the CPU.

use bincode::{Decode, Encode};

use super::{Nanos, Pid, Text, Tid};

/// See [`EventKind::Holder`](super::EventKind::Holder). The lock itself named its owner, at an
/// instant inside the thread's wait. A segment's opening repeats the last one of an open wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Holder {
    /// The owner, recorded or not. For a file lock it is the leader of the process.
    pub tid: Tid,
    /// The lock belongs to the whole process, as a file lock does.
    pub is_process: bool,
}

/// See [`EventKind::LockName`](super::EventKind::LockName). It holds for the segment, or until an
/// exec.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct LockName {
    /// The address of the futex.
    pub address: u64,
    /// The symbol, not demangled.
    pub symbol: Text,
    /// How far into the symbol the futex lies.
    pub offset: u64,
}

/// See [`EventKind::Socket`](super::EventKind::Socket). It holds for the segment.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Socket {
    /// The number in a descriptor's `socket:[4021]`.
    pub inode: u64,
    /// `tcp`, `udp` or `unix`.
    pub protocol: Text,
    /// Its own end: `127.0.0.1:5432`, `[::1]:80`, a path or `@name`. Empty if it has no name.
    pub local: Text,
    /// The other end, in the same form. Empty also if there is none.
    pub remote: Text,
    /// It listens, or was accepted by one that does. So the other end is a client.
    pub is_server: bool,
    /// The process at the other end and its name, if that is on this host and visible.
    pub peer: Option<(Pid, Text)>,
}

/// See [`EventKind::Throttled`](super::EventKind::Throttled). It comes before the switch-in that
/// ends the wait.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Throttled {
    /// When that began, no earlier than the wait.
    pub since: Nanos,
    /// The cgroup whose quota was used up: the thread's own, or an ancestor.
    pub cgroup: Text,
    /// The CPU time that the cgroup gets in each period.
    pub quota: Nanos,
    /// The length of a period.
    pub period: Nanos,
}

/// See [`EventKind::Rival`](super::EventKind::Rival). It comes before the switch-in that ends the
/// wait.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Rival {
    /// When the other thread got the CPU, which may be earlier than the wait.
    pub since: Nanos,
    /// The other thread.
    pub tid: Tid,
}
