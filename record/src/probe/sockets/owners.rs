//! Finds the process that has a socket. Only the descriptors of every process tell that.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use offtrace_format::{Pid, Text};

use crate::host::proc;
use crate::socket::socket_inode;

const MAX_DESCRIPTORS: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Reference {
    inode: u64,
    pid: Pid,
    descriptor: u32,
}

#[derive(Default)]
pub struct Owners {
    /// In order.
    references: Vec<Reference>,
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
            self.scan();
            owners = self.owners(&inodes);
        }
        let (&first, others) = owners.split_first()?;
        let comm = proc::comm(first.leader())?;
        let is_alike = |pid: &Pid| proc::comm(pid.leader()).as_ref() == Some(&comm);
        let is_clear = others.is_empty() || !owners.contains(&asker) && others.iter().all(is_alike);
        is_clear.then_some((first, comm))
    }

    /// Those that still have one of them.
    fn owners(&self, inodes: &[u64]) -> Vec<Pid> {
        let references = inodes.iter().flat_map(|&inode| {
            let from = self.references.partition_point(|reference| reference.inode < inode);
            self.references[from..].iter().take_while(move |reference| reference.inode == inode)
        });
        let holds = |&&Reference { inode, pid, descriptor }: &&Reference| {
            inode_behind(format!("/proc/{pid}/fd/{descriptor}").as_ref()) == Some(inode)
        };
        let mut owners: Vec<Pid> = references.filter(holds).map(|of| of.pid).collect();
        owners.sort_unstable();
        owners.dedup();
        owners
    }

    fn scan(&mut self) {
        let descriptors = proc::processes().into_iter().flat_map(|pid| {
            let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
            entries.map(move |entry| (pid, entry))
        });
        let references = descriptors.take(MAX_DESCRIPTORS).filter_map(|(pid, entry)| {
            let descriptor = entry.file_name().to_str()?.parse().ok()?;
            Some(Reference { inode: inode_behind(&entry.path())?, pid, descriptor })
        });
        (self.references, self.is_fresh) = (references.collect(), true);
        self.references.sort_unstable();
    }
}

fn inode_behind(link: &Path) -> Option<u64> {
    socket_inode(fs::read_link(link).ok()?.as_os_str().as_bytes())
}
