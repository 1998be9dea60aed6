//! The two ends of a socket, whichever source has told them.

use std::net::SocketAddr;

use offtrace_format::{Pid, Socket, Text};

use crate::base::c_string::until_nul;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Tcp,
    Udp,
    Unix,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    Unnamed,
    Inet(SocketAddr),
    /// A path, or an abstract name with `@` for each NUL.
    Unix(Text),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SocketEnds {
    pub protocol: Protocol,
    pub local: Address,
    pub remote: Address,
    pub is_server: bool,
}

impl Address {
    /// An IPv6 socket can talk to an IPv4 one, and both then name their ends alike.
    pub fn inet(address: SocketAddr) -> Self {
        match address.port() {
            0 => Self::Unnamed,
            port => Self::Inet(SocketAddr::new(address.ip().to_canonical(), port)),
        }
    }

    /// From a `sun_path`.
    pub fn unix(name: &[u8]) -> Self {
        let at_for_nul = |&byte: &u8| if byte == 0 { b'@' } else { byte };
        match name {
            [] => Self::Unnamed,
            [0, ..] => Self::Unix(Text::new(name.iter().map(at_for_nul).collect::<Vec<_>>())),
            _ => Self::Unix(Text::new(until_nul(name))),
        }
    }

    pub fn text(&self) -> Text {
        match self {
            Self::Unnamed => Text::default(),
            Self::Inet(address) => Text::new(address.to_string()),
            Self::Unix(name) => name.clone(),
        }
    }
}

impl SocketEnds {
    /// Its other end could be in the same network namespace.
    pub fn may_be_local(&self) -> bool {
        match (&self.local, &self.remote) {
            (Address::Inet(local), Address::Inet(remote)) => {
                remote.ip().is_loopback() || remote.ip() == local.ip()
            }
            _ => self.protocol == Protocol::Unix,
        }
    }

    pub fn describe(&self, inode: u64, peer: Option<(Pid, Text)>) -> Socket {
        let protocol = Text::from(match self.protocol {
            Protocol::Tcp => "tcp",
            Protocol::Udp => "udp",
            Protocol::Unix => "unix",
        });
        let (local, remote) = (self.local.text(), self.remote.text());
        Socket { inode, protocol, local, remote, is_server: self.is_server, peer }
    }
}

/// From what a descriptor's link in `/proc` says: `socket:[4021]`.
pub fn socket_inode(target: &[u8]) -> Option<u64> {
    str::from_utf8(target.strip_prefix(b"socket:[")?.strip_suffix(b"]")?).ok()?.parse().ok()
}
