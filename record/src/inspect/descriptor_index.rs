//! Tells which processes have a pipe, a socket or a file open. Only all their descriptors show that.

use std::hash::BuildHasher;

use offtrace_format::{Nanos, Pid};
use rustc_hash::FxBuildHasher;

use crate::base::host::{clock, proc};

/// A search reads no more than so many, which takes about half a second.
const MAX_DESCRIPTORS: usize = 1 << 17;
/// The rest of a process with more is read after all other processes.
const MAX_AT_FIRST: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpenFile {
    key: u64,
    pub pid: Pid,
    pub descriptor: u32,
}

#[derive(Default)]
pub struct DescriptorIndex {
    /// In order.
    entries: Vec<OpenFile>,
    /// When the search began, and how long it took.
    pub read_at: Nanos,
    pub cost: Nanos,
    /// It was not given up.
    pub is_complete: bool,
}

/// A file's path differs between mount namespaces, so only its last name counts.
fn key(target: &[u8]) -> u64 {
    let name = target.strip_suffix(b" (deleted)").unwrap_or(target);
    FxBuildHasher.hash_one(name.rsplit(|&byte| byte == b'/').next())
}

impl DescriptorIndex {
    /// Those who share a descriptor were mostly forked at about the same time, so the processes
    /// with ids close to `near` come first.
    pub fn search(near: Pid) -> Self {
        let (read_at, mut pids) = (clock::now(), proc::processes());
        pids.retain(|&pid| pid != proc::own_pid());
        pids.sort_unstable_by_key(|pid| pid.0.abs_diff(near.0));
        Self { read_at, ..Self::of(&pids, MAX_DESCRIPTORS) }.timed()
    }

    fn of(pids: &[Pid], mut budget: usize) -> Self {
        let (mut entries, mut large) = (Vec::new(), Vec::new());
        let mut read = |pid: Pid, skipped, limit: usize, budget: &mut usize| {
            let before = *budget;
            for descriptor in proc::descriptors(pid).skip(skipped).take(limit.min(before)) {
                *budget -= 1;
                let target = proc::descriptor_target(pid.leader(), descriptor);
                let target =
                    target.filter(|of| !of.starts_with(b"anon_inode:") && of != b"/dev/null");
                entries.extend(target.map(|target| OpenFile {
                    key: key(&target),
                    pid,
                    descriptor,
                }));
            }
            before - *budget
        };
        for &pid in pids {
            if budget > 0 && read(pid, 0, MAX_AT_FIRST, &mut budget) == MAX_AT_FIRST {
                large.push(pid);
            }
        }
        for pid in large {
            read(pid, MAX_AT_FIRST, usize::MAX, &mut budget);
        }
        entries.sort_unstable();
        Self { entries, is_complete: budget > 0, ..Self::default() }
    }

    fn timed(self) -> Self {
        Self { cost: clock::now() - self.read_at, ..self }
    }

    /// The descriptors that had this target, or a file of the same name, and still have it.
    pub fn holders(&self, target: &[u8]) -> impl Iterator<Item = OpenFile> + use<'_> {
        let wanted = key(target);
        let later = &self.entries[self.entries.partition_point(|entry| entry.key < wanted)..];
        later.iter().copied().take_while(move |entry| entry.key == wanted).filter(|entry| {
            proc::descriptor_target(entry.pid.leader(), entry.descriptor)
                .is_some_and(|now| key(&now) == entry.key)
        })
    }

    pub fn all(&self) -> impl Iterator<Item = OpenFile> {
        self.entries.iter().copied()
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn both_ends_of_a_pipe_are_found_unless_the_budget_ends_first() {
        let (reader, writer) = std::io::pipe().unwrap();
        let ends = [reader.as_raw_fd(), writer.as_raw_fd()].map(i32::unsigned_abs);
        let target = proc::descriptor_target(proc::own_tid(), ends[0]).unwrap();
        let found = |budget| {
            let index = DescriptorIndex::of(&[proc::own_pid()], budget);
            (
                index.holders(&target).map(|file| file.descriptor).collect::<Vec<_>>(),
                index.is_complete,
            )
        };
        assert_eq!(found(1 << 16), (vec![ends[0].min(ends[1]), ends[0].max(ends[1])], true));
        assert_eq!(found(2), (vec![], false));
    }
}
