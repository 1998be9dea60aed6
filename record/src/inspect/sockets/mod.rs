//! Finds the ends of sockets, and the processes at their other ends.

mod owners;
mod table;
pub mod unix_peers;

use std::path::PathBuf;
use std::time::Duration;

use offtrace_format::{Pid, Socket};
use rustc_hash::FxHashMap;

use super::request::AwaitedSocket;
use super::searcher::Search;
use crate::base::host::{clock, proc};
use crate::base::raw::{Batch, Body, Raw, Stamp};
use owners::Owners;
pub use owners::open_sockets;
use table::SocketTable;

#[derive(Default)]
pub struct PeerSearch {
    owners: Owners,
}

impl Search for PeerSearch {
    type Question = AwaitedSocket;
    const THREAD_NAME: &str = "record-sockets";
    const MAX_QUEUED: usize = 4096;
    const MAX_ROUND: usize = 4096;
    const BURST: Duration = Duration::from_millis(100);

    /// Each network namespace's lists are read once for the round.
    fn answer(&mut self, round: &[AwaitedSocket]) -> Batch {
        let mut tables: FxHashMap<PathBuf, SocketTable> = FxHashMap::default();
        let mut sockets = Vec::new();
        self.owners.begin_round();
        for question in round {
            let AwaitedSocket { pid, tid, inode, .. } = *question;
            let namespace =
                |tid| Some((tid, std::fs::read_link(proc::network_namespace(tid)).ok()?));
            let Some((tid, namespace)) = namespace(tid).or_else(|| namespace(pid.leader())) else {
                continue;
            };
            let table = tables.entry(namespace).or_insert_with(|| SocketTable::new(tid));
            let Some(ends) = question.ends.clone().or_else(|| table.ends(inode)) else { continue };
            let peer = table.other_ends(inode, &ends).find_map(|end| self.owners.find(end, pid));
            if peer.is_some() || question.ends.is_none() {
                sockets.push((pid, ends.describe(inode, peer)));
            }
        }
        let time = clock::now();
        let record = |(pid, socket): (Pid, Socket)| Raw {
            stamp: Stamp { time, pid, tid: pid.leader(), ..Stamp::default() },
            body: Body::Socket(socket.into()),
        };
        Batch { records: sockets.into_iter().map(record).collect(), ..Batch::default() }
    }
}
