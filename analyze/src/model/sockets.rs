//! The sockets of all recordings, and the services that they lead to.

use offtrace_format::{Nanos, Pid, Socket, Text};
use rustc_hash::FxHashMap;

use crate::base::ids::{List, RecordingIx, SocketIx};
use crate::ingest::output::socket_bytes;

/// Past this many, the connections of one service share an entry that lacks the client's port.
const MAX_DETAILED: usize = 100_000;
/// The peer of such an entry, which has a name but no one id.
pub const ANY_PROCESS: Pid = Pid(0);

#[derive(Default)]
pub struct Sockets {
    all: List<SocketIx, Socket>,
    by_inode: FxHashMap<(RecordingIx, u64), SocketIx>,
    /// For a socket that was connected anew, what it was before, and until when. They are in order.
    earlier: FxHashMap<(RecordingIx, u64), Vec<(Nanos, SocketIx)>>,
    shared: FxHashMap<(Text, Text, Text, Option<Text>), SocketIx>,
    /// By the address that clients connect to.
    servers: FxHashMap<(RecordingIx, Text), Server>,
}

/// What all of a service's connections have in common, as far as their peers were found.
pub struct Server {
    pub comm: Option<Text>,
    pub pid: Option<Pid>,
}

impl Sockets {
    pub fn get(&self, at: SocketIx) -> &Socket {
        &self.all[at]
    }

    pub fn is_empty(&self) -> bool {
        self.by_inode.is_empty()
    }

    /// The socket as it was at `time`. Without a time, only one that has had a single peer is found.
    pub fn find(
        &self,
        recording: RecordingIx,
        inode: u64,
        time: Option<Nanos>,
    ) -> Option<SocketIx> {
        let key = (recording, inode);
        let then = match self.earlier.get(&key) {
            Some(earlier) => {
                let time = time?;
                earlier.get(earlier.partition_point(|&(until, _)| until <= time))
            }
            None => None,
        };
        then.map(|(_, at)| at).or_else(|| self.by_inode.get(&key)).copied()
    }

    pub fn server(&self, recording: RecordingIx, address: &Text) -> Option<&Server> {
        self.servers.get(&(recording, address.clone()))
    }

    /// Returns the bytes that this took. A later reading can add the peer, but not take it away.
    pub(super) fn add(&mut self, recording: RecordingIx, time: Nanos, socket: Socket) -> usize {
        let (key, mut bytes) = ((recording, socket.inode), socket_bytes(&socket));
        let mut known = self.by_inode.get(&key).copied();
        // A client's shared entry keeps its remote end, and only a client is connected anew.
        let has_moved =
            |&mut at: &mut SocketIx| is_client(&socket) && self.all[at].remote != socket.remote;
        if let Some(at) = known.take_if(has_moved) {
            // The search for a peer can end after the socket has moved on.
            if socket.peer.is_some() && is_client(&self.all[at]) {
                return 0;
            } else if is_client(&self.all[at]) {
                self.earlier.entry(key).or_default().push((time, at));
            }
        }
        if known.is_some_and(|at| self.all[at].peer.is_some() || socket.peer.is_none()) {
            return 0;
        }
        self.note_server(recording, &socket);
        let count = self.all.len();
        let at = match known {
            Some(at) if self.all[at].inode == socket.inode => {
                self.all[at] = socket;
                return 0;
            }
            None if count < MAX_DETAILED => self.all.push(socket),
            _ => self.share(socket),
        };
        if self.all.len() == count {
            bytes = size_of_val(&(key, at));
        }
        self.by_inode.insert(key, at);
        bytes
    }

    fn note_server(&mut self, recording: RecordingIx, socket: &Socket) {
        let Some((pid, comm)) = socket.peer.as_ref().filter(|_| is_client(socket)) else { return };
        let first = || Server { comm: Some(comm.clone()), pid: Some(*pid) };
        let server = self.servers.entry((recording, socket.remote.clone())).or_insert_with(first);
        server.comm.take_if(|known| known != comm);
        server.pid.take_if(|known| known != pid);
    }

    fn share(&mut self, mut socket: Socket) -> SocketIx {
        *if socket.is_server { &mut socket.remote } else { &mut socket.local } = Text::default();
        let (protocol, local, remote) = (&socket.protocol, &socket.local, &socket.remote);
        let comm = socket.peer.as_ref().map(|(_, comm)| comm.clone());
        let key = (protocol.clone(), local.clone(), remote.clone(), comm);
        let peer = socket.peer.take().map(|(_, comm)| (ANY_PROCESS, comm));
        *self
            .shared
            .entry(key)
            .or_insert_with(|| self.all.push(Socket { inode: 0, peer, ..socket }))
    }
}

/// It has connected to a named end, and so waits for answers and not for requests.
pub fn is_client(socket: &Socket) -> bool {
    !socket.is_server && !socket.remote.as_bytes().is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::ids::Position;

    #[test]
    fn a_socket_that_is_connected_anew_has_each_peer_for_its_time() {
        let (mut sockets, recording) = (Sockets::default(), RecordingIx::new(0));
        for (time, remote) in [(1, ""), (2, "192.0.2.1:53"), (10, "192.0.2.2:53")] {
            let (protocol, local, remote) = ("udp".into(), Text::default(), remote.into());
            sockets.add(
                recording,
                Nanos(time),
                Socket { inode: 7, protocol, local, remote, is_server: false, peer: None },
            );
        }
        let remote = |time: Option<u64>| {
            Some(sockets.get(sockets.find(recording, 7, time.map(Nanos))?).remote.to_utf8())
        };
        let expected = [Some("192.0.2.1:53".to_owned()), Some("192.0.2.2:53".to_owned()), None];
        assert_eq!([Some(9), Some(10), None].map(remote), expected);
    }

    #[test]
    fn a_crowd_of_connections_keeps_its_service_and_takes_little_room() {
        let (mut sockets, recording) = (Sockets::default(), RecordingIx::new(0));
        let mut connect = |inode: u64, peer: Option<u32>| {
            let (protocol, remote) = ("tcp".into(), "127.0.0.1:80".into());
            let (local, peer) =
                (Text::new(inode.to_string()), peer.map(|pid| (Pid(pid), "web".into())));
            sockets.add(
                recording,
                Nanos::ZERO,
                Socket { inode, protocol, local, remote, is_server: false, peer },
            )
        };
        let last = MAX_DETAILED as u64 + 9;
        let bytes: Vec<_> = (1..=last).map(|inode| connect(inode, None)).collect();
        assert!(bytes[0] > 4 * bytes[bytes.len() - 1]);
        connect(1, Some(7));
        connect(last, Some(8));
        connect(1, None);
        let socket = |inode| sockets.get(sockets.find(recording, inode, None).unwrap());
        assert_eq!((&socket(1).local, socket(1).peer.is_some()), (&"1".into(), true));
        assert_eq!((&socket(last).local, socket(last).peer.is_some()), (&"".into(), true));
        assert_eq!(socket(last - 1).peer, None);
        let server = sockets.server(recording, &socket(last).remote).unwrap();
        assert_eq!((&server.comm, server.pid), (&Some("web".into()), None));
    }
}
