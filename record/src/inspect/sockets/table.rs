//! The sockets of one network namespace, from `/proc/TID/net`. Each list is read when first needed.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use offtrace_format::Tid;
use rustc_hash::FxHashMap;

use super::unix_peers::UnixPeers;
use crate::base::socket::{Address, Protocol, SocketEnds};

/// About 100,000 sockets.
const MAX_LIST_BYTES: u64 = 16 << 20;
/// In the `Flags` of a Unix socket.
const ACCEPTS_CONNECTIONS: u32 = 0x10000;

struct Entry {
    inode: u64,
    local: Address,
    remote: Address,
    is_listening: bool,
}

#[derive(Default)]
struct List {
    by_inode: FxHashMap<u64, (Address, Address)>,
    /// A listener's remote end is unnamed. Several can share a port or a relative path.
    by_ends: FxHashMap<(Address, Address), Vec<u64>>,
}

pub struct SocketTable {
    tid: Tid,
    lists: [OnceCell<List>; 3],
    unix_peers: OnceCell<Option<UnixPeers>>,
}

impl SocketTable {
    /// Of the namespace that this thread is in.
    pub fn new(tid: Tid) -> Self {
        Self { tid, lists: Default::default(), unix_peers: OnceCell::new() }
    }

    pub fn ends(&self, inode: u64) -> Option<SocketEnds> {
        [Protocol::Unix, Protocol::Tcp, Protocol::Udp].into_iter().find_map(|protocol| {
            let list = self.list(protocol);
            let (local, remote) = list.by_inode.get(&inode)?.clone();
            Some(if protocol == Protocol::Unix {
                let peer = self.unix_peer(inode).and_then(|peer| list.by_inode.get(&peer));
                let remote = peer.map_or(remote, |(name, _)| name.clone());
                // An accepted socket has its listener's name. Few clients have one at all.
                let is_server = local != Address::Unnamed
                    && (remote == Address::Unnamed || !list.listeners(&local).is_empty());
                SocketEnds { protocol, local, remote, is_server }
            } else {
                let is_server = protocol == Protocol::Tcp && !list.listeners(&local).is_empty();
                SocketEnds { protocol, local, remote, is_server }
            })
        })
    }

    /// The inode at the other end. Then, for a connection that is over or not accepted yet, those
    /// that listen there.
    pub fn other_ends(&self, inode: u64, ends: &SocketEnds) -> impl Iterator<Item = Vec<u64>> {
        let SocketEnds { protocol, local, remote, is_server } = ends;
        let connected = move || match protocol {
            Protocol::Unix => Some(vec![self.unix_peer(inode)?]),
            _ if *remote == Address::Unnamed => None,
            _ => self.list(*protocol).by_ends.get(&(remote.clone(), local.clone())).cloned(),
        };
        let listening = move || {
            let is_client = !is_server && *remote != Address::Unnamed && ends.may_be_local();
            is_client.then(|| self.list(*protocol).listeners(remote).to_vec())
        };
        std::iter::once_with(connected).chain(std::iter::once_with(listening)).flatten()
    }

    fn unix_peer(&self, inode: u64) -> Option<u64> {
        self.unix_peers.get_or_init(|| UnixPeers::open(self.tid).ok()).as_ref()?.of(inode)
    }

    fn list(&self, protocol: Protocol) -> &List {
        self.lists[protocol as usize].get_or_init(|| {
            let (names, parse): (&[_], fn(&[u8]) -> _) = match protocol {
                Protocol::Tcp => (&["tcp", "tcp6"], parse_inet),
                Protocol::Udp => (&["udp", "udp6"], parse_inet),
                Protocol::Unix => (&["unix"], parse_unix),
            };
            let open = |name| File::open(format!("/proc/{}/net/{name}", self.tid)).ok();
            let lines = |file: File| {
                BufReader::new(file.take(MAX_LIST_BYTES)).split(b'\n').map_while(Result::ok)
            };
            names.iter().filter_map(open).flat_map(lines).filter_map(|line| parse(&line)).collect()
        })
    }
}

impl List {
    /// Those on this very address, or else on its port of any.
    fn listeners(&self, address: &Address) -> &[u64] {
        let anywhere = [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()];
        let wildcards = anywhere.into_iter().filter_map(|ip| match address {
            Address::Inet(at) if ip.is_ipv6() || at.is_ipv4() => {
                Some(Address::Inet(SocketAddr::new(ip, at.port())))
            }
            _ => None,
        });
        let mut addresses = std::iter::once(address.clone()).chain(wildcards);
        addresses.find_map(|at| self.by_ends.get(&(at, Address::Unnamed))).map_or(&[], |all| all)
    }
}

impl FromIterator<Entry> for List {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        let mut list = Self::default();
        // A socket that no process has, as in `TIME_WAIT`, has the inode 0.
        for Entry { inode, local, remote, is_listening } in entries {
            if inode != 0 && (is_listening || remote != Address::Unnamed) {
                list.by_ends.entry((local.clone(), remote.clone())).or_default().push(inode);
            }
            list.by_inode.insert(inode, (local, remote));
        }
        list
    }
}

/// `0: 0100007F:1538 00000000:0000 0A 00000000:00000000 00:00000000 00000000 0 0 4021 ...`
fn parse_inet(line: &[u8]) -> Option<Entry> {
    let mut fields = str::from_utf8(line).ok()?.split_whitespace().skip(1);
    let (local, remote) = (parse_address(fields.next()?)?, parse_address(fields.next()?)?);
    let inode = fields.nth(6)?.parse().ok()?;
    Some(Entry { inode, local, is_listening: remote == Address::Unnamed, remote })
}

/// The address is printed as 32-bit words in the host's byte order.
fn parse_address(text: &str) -> Option<Address> {
    let (words, port) = text.split_once(':')?;
    let bits = u128::from_str_radix(words, 16).ok()?;
    let word = |at: usize| ((bits >> (32 * at)) as u32).to_ne_bytes();
    let ip = match words.len() {
        8 => IpAddr::from(word(0)),
        _ => IpAddr::from(*[3, 2, 1, 0].map(word).as_flattened().first_chunk::<16>()?),
    };
    Some(Address::inet(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?)))
}

/// `0000000000000000: 00000002 00000000 00010000 0001 01  4021 /run/a path`
fn parse_unix(line: &[u8]) -> Option<Entry> {
    let (mut fields, mut rest) = ([""; 7], line);
    for field in &mut fields {
        let mut parts = rest.trim_ascii_start().splitn(2, |&byte| byte == b' ');
        (*field, rest) = (str::from_utf8(parts.next()?).ok()?, parts.next().unwrap_or_default());
    }
    let is_listening = u32::from_str_radix(fields[3], 16).ok()? & ACCEPTS_CONNECTIONS != 0;
    let (inode, local) = (fields[6].parse().ok()?, Address::unix(rest));
    Some(Entry { inode, local, remote: Address::Unnamed, is_listening })
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsFd;
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;
    use crate::base::host::proc;

    fn inode(socket: impl AsFd) -> u64 {
        rustix::fs::fstat(socket).unwrap().st_ino
    }

    /// The ends of the client and of the accepted socket, once each is known to lead to the other.
    fn connection([listener, client, accepted]: [u64; 3]) -> [SocketEnds; 2] {
        let table = SocketTable::new(proc::own_tid());
        let [near, far] = [client, accepted].map(|inode| table.ends(inode).unwrap());
        assert_eq!(Vec::from_iter(table.other_ends(client, &near)), [[accepted], [listener]]);
        assert_eq!(Vec::from_iter(table.other_ends(accepted, &far)), [[client]]);
        assert!(!near.is_server && far.is_server);
        [near, far]
    }

    #[test]
    fn both_ends_of_a_connection_lead_to_each_other() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let (client, accepted) = (TcpStream::connect(address).unwrap(), listener.accept().unwrap());
        let [near, far] = connection([inode(&listener), inode(&client), inode(&accepted.0)]);
        assert_eq!([near.remote, far.remote], [address, accepted.1].map(Address::Inet));

        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a name");
        let listener = UnixListener::bind(&path).unwrap();
        let (client, accepted) = (UnixStream::connect(&path).unwrap(), listener.accept().unwrap());
        let [near, _] = connection([inode(&listener), inode(&client), inode(&accepted.0)]);
        assert_eq!(near.remote, Address::unix(path.as_os_str().as_encoded_bytes()));
    }

    #[test]
    fn a_listener_here_is_not_the_peer_of_a_connection_to_another_host() {
        let line = "0: 00000000000000000000000000000000:1538 00000000000000000000000000000000:0000 \
                    0A 0:0 0:0 0 0 0 7";
        let table = SocketTable::new(Tid(0));
        table.lists[0].get_or_init(|| parse_inet(line.as_bytes()).into_iter().collect());
        let others = |remote: &str| {
            let [local, remote] = ["192.0.2.1:999", remote].map(|at| at.parse().unwrap());
            let (local, remote) = (Address::Inet(local), Address::Inet(remote));
            let ends = SocketEnds { protocol: Protocol::Tcp, local, remote, is_server: false };
            table.other_ends(1, &ends).flatten().collect::<Vec<_>>()
        };
        assert_eq!(others("192.0.2.1:5432"), [7]);
        assert_eq!(others("192.0.2.2:5432"), []);
        let mapped = parse_address("0000000000000000FFFF00000100007F:0050");
        assert_eq!(mapped, Some(Address::Inet("127.0.0.1:80".parse().unwrap())));
    }
}
