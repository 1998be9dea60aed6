//! What the kernel tells only when something is slow.

use offtrace_format::{KernelLock, Tid};

use super::ShortComm;
use crate::base::socket::Address;

/// A listener whose accept queue is full, or that has ever dropped a packet.
#[derive(Debug)]
pub struct CrowdedListener {
    pub inode: u64,
    pub address: Address,
    pub backlog: u32,
    /// Since it began to listen.
    pub drops: u32,
    pub is_full: bool,
    pub is_target: bool,
}

/// A lock of the kernel that the thread is about to wait for.
#[derive(Debug)]
pub struct ContendedLock {
    pub lock: KernelLock,
    pub holder: Option<(Tid, ShortComm)>,
}
