//! The kernel's counters for disks, memory and CPUs, and the names of what a process runs on and in.
//!
//! A reading holds the growth from its `since` to the event's time.

use bincode::{Decode, Encode};

use super::{Nanos, Pid, Text};

/// See [`EventKind::KernelLock`](super::EventKind::KernelLock).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum KernelLock {
    /// The `mmap_lock` of the thread's address space.
    AddressSpace,
    /// An inode's `i_rwsem`, with the last two names of its path.
    Inode(Text),
    /// Any other, with its symbol if it has one.
    Other(Text),
}

/// See [`EventKind::FileDevice`](super::EventKind::FileDevice). It holds for the segment.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct FileDevice {
    /// As a [`Descriptor`](super::Descriptor) has it.
    pub path: Text,
    /// The whole disk, such as `sda`. For a file system without one, its type.
    pub device: Text,
}

/// See [`EventKind::DiskLoad`](super::EventKind::DiskLoad).
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct DiskLoad {
    /// When the last reading was taken.
    pub since: Nanos,
    /// As in [`FileDevice`].
    pub device: Text,
    /// The reads and writes that it has completed.
    pub requests: u64,
    /// Their size.
    pub bytes: u64,
    /// Their times in its queue and in the device, summed.
    pub request_time: Nanos,
    /// The time in which it had any request.
    pub busy: Nanos,
    /// Of the processes with a file open on it, the one that has read and written most.
    pub top_user: Option<DiskUser>,
}

/// A process, recorded or not, that keeps a disk busy.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct DiskUser {
    /// Its id.
    pub pid: Pid,
    /// Its name.
    pub comm: Text,
    /// The name of its child, if the I/O is that of its short-lived children.
    pub child: Option<Text>,
    /// What it has read and written, on any disk.
    pub bytes: u64,
}

/// See [`EventKind::IoLimit`](super::EventKind::IoLimit).
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct IoLimit {
    /// When the last reading was taken.
    pub since: Nanos,
    /// The process's own, or an ancestor.
    pub cgroup: Text,
    /// As in [`FileDevice`].
    pub device: Text,
    /// It limits writes, and not reads.
    pub is_for_writes: bool,
    /// It counts bytes, and not requests.
    pub is_in_bytes: bool,
    /// How many it allows in a second.
    pub per_second: u64,
    /// How many the cgroup has used.
    pub used: u64,
}

/// See [`EventKind::MemoryLimit`](super::EventKind::MemoryLimit).
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct MemoryLimit {
    /// When the last reading was taken.
    pub since: Nanos,
    /// The process's own, or an ancestor.
    pub cgroup: Text,
    /// The lower of `memory.high` and `memory.max`.
    pub limit_bytes: u64,
    /// How often the cgroup has run into it.
    pub hits: u64,
    /// What it has read in again, soon after that was dropped or swapped out.
    pub refaulted_bytes: u64,
}

/// See [`EventKind::HostLoad`](super::EventKind::HostLoad).
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct HostLoad {
    /// When the last reading was taken.
    pub since: Nanos,
    /// The time that its CPUs have worked, summed.
    pub cpu_time: Nanos,
    /// The time that they wanted to work, and the hypervisor ran something else.
    pub stolen: Nanos,
    /// The bytes that were scanned for reclaim because the host as a whole lacked memory.
    pub scanned_bytes: u64,
    /// What was read in again, soon after it was dropped from the page cache.
    pub refaulted_bytes: u64,
    /// What was read back from swap.
    pub swapped_in_bytes: u64,
    /// How often a thread had to compact memory itself.
    pub compactions: u64,
}

/// See [`EventKind::Container`](super::EventKind::Container). What is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Container {
    /// The 64 hexadecimal digits in its cgroup's path.
    pub id: Text,
    /// Its own name.
    pub name: Text,
    /// `NAMESPACE/NAME`.
    pub pod: Text,
    /// As it is spelled in its cgroup's path.
    pub pod_uid: Text,
}

impl Container {
    /// Its pod, or else its own name.
    pub fn group(&self) -> &Text {
        if self.pod.as_bytes().is_empty() { &self.name } else { &self.pod }
    }

    /// `name` is that of its pod, with or without the namespace, its own, or both with `/` between them.
    pub fn is_called(&self, name: &str) -> bool {
        let name = name.trim().trim_start_matches("pod/");
        let (pod, own) = (self.pod.to_utf8(), self.name.to_utf8());
        let short = pod.split_once('/').map_or("", |(_, short)| short);
        let of_pod = name.strip_suffix(&format!("/{own}")).unwrap_or(name);
        !name.is_empty()
            && (name == own || [&*pod, short].iter().any(|&it| it == name || it == of_pod))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_goes_by_its_pod_or_by_its_own_name() {
        let container =
            Container { name: "web".into(), pod: "shop/cart-7d".into(), ..Container::default() };
        for name in
            ["web", "cart-7d", " pod/cart-7d", "shop/cart-7d", "shop/cart-7d/web", "cart-7d/web"]
        {
            assert!(container.is_called(name), "{name}");
        }
        for name in ["", "shop", "cart", "test/cart-7d", "cart-7d/log"] {
            assert!(!container.is_called(name), "{name}");
        }
    }
}
