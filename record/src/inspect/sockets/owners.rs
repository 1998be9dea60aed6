//! Finds the process that has a socket.

use offtrace_format::{Pid, Text};

use crate::base::host::proc;
use crate::base::socket::socket_inode;
use crate::inspect::descriptor_index::DescriptorIndex;

const MAX_DESCRIPTORS: usize = 1 << 18;

#[derive(Default)]
pub struct Owners {
    index: DescriptorIndex,
    is_fresh: bool,
}

impl Owners {
    pub fn begin_round(&mut self) {
        self.is_fresh = false;
    }

    /// The process behind these sockets, as `asker`'s peer. Several of one name are a server and its
    /// workers, and the one with the lowest id stands for them. Otherwise there is no telling.
    pub fn find(&mut self, inodes: Vec<u64>, asker: Pid) -> Option<(Pid, Text)> {
        let mut owners = self.owners(&inodes);
        if owners.is_empty() && !inodes.is_empty() && !self.is_fresh {
            (self.index, self.is_fresh) = (DescriptorIndex::search(asker), true);
            owners = self.owners(&inodes);
        }
        let (&first, others) = owners.split_first()?;
        let comm = proc::comm(first.leader())?;
        let is_alike = |pid: &Pid| proc::comm(pid.leader()).as_ref() == Some(&comm);
        let is_clear = others.is_empty() || !owners.contains(&asker) && others.iter().all(is_alike);
        is_clear.then_some((first, comm))
    }

    fn owners(&self, inodes: &[u64]) -> Vec<Pid> {
        let holders = |inode| self.index.holders(format!("socket:[{inode}]").as_bytes());
        let mut owners = Vec::from_iter(inodes.iter().flat_map(holders).map(|file| file.pid));
        owners.sort_unstable();
        owners.dedup();
        owners
    }
}

/// The inode of each socket that these processes have, with its process.
pub fn open_sockets(pids: Vec<Pid>) -> impl Iterator<Item = (u64, Pid)> {
    let descriptors =
        pids.into_iter().flat_map(|pid| proc::descriptors(pid).map(move |number| (pid, number)));
    descriptors.take(MAX_DESCRIPTORS).filter_map(|(pid, number)| {
        Some((socket_inode(&proc::descriptor_target(pid.leader(), number)?)?, pid))
    })
}
