//! The parts of perf's records that live rings and `perf.data` have in common.

use offtrace_format::{Pid, Text, Tid};
use perf_event_open_sys::bindings as abi;

use crate::base::c_string::until_nul;
use crate::base::raw::{Body, Departure, MappedFile, ShortComm, Stamp};
use crate::source::tracepoint::Clue;

/// di, bp, sp and ip.
#[cfg(target_arch = "x86_64")]
pub const REGISTER_MASK: u64 = 1 << abi::PERF_REG_X86_DI
    | 1 << abi::PERF_REG_X86_BP
    | 1 << abi::PERF_REG_X86_SP
    | 1 << abi::PERF_REG_X86_IP;
/// x0, x29, lr, sp and pc.
#[cfg(target_arch = "aarch64")]
pub const REGISTER_MASK: u64 = 1 | 1 << 29 | 1 << 30 | 1 << 31 | 1 << 32;

#[derive(Debug)]
pub enum Parsed {
    Record(Body),
    /// The sample of a switch-out that tells its site, and the name of the thread that leaves.
    Departure(Departure, Option<ShortComm>),
    Clue(Clue),
    Mapping(MappedFile),
    Lost {
        count: u64,
    },
    Unneeded,
}

/// Any record but a sample. `stamp` names the running task, and some records are about another.
pub fn side_record(
    kind: u32,
    misc: u16,
    mut bytes: Bytes,
    mut stamp: Stamp,
) -> Option<(Stamp, Parsed)> {
    let misc = u32::from(misc);
    let parsed = match kind {
        abi::PERF_RECORD_SWITCH | abi::PERF_RECORD_SWITCH_CPU_WIDE => {
            Parsed::Record(match misc & abi::PERF_RECORD_MISC_SWITCH_OUT {
                0 => Body::SwitchIn(None),
                _ => Body::SwitchOut {
                    preempted: misc & abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0,
                    departure: None,
                },
            })
        }
        abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT => {
            let (pid, parent_pid) = (Pid(bytes.u32()?), Pid(bytes.u32()?));
            let (tid, parent_tid) = (Tid(bytes.u32()?), Tid(bytes.u32()?));
            (stamp.pid, stamp.tid) = (pid, tid);
            let fork = Body::Fork { parent_pid, parent_tid };
            Parsed::Record(if kind == abi::PERF_RECORD_FORK { fork } else { Body::Exit })
        }
        abi::PERF_RECORD_COMM => {
            (stamp.pid, stamp.tid) = (Pid(bytes.u32()?), Tid(bytes.u32()?));
            let name = Text::new(until_nul(bytes.0));
            Parsed::Record(Body::Comm {
                name,
                by_exec: misc & abi::PERF_RECORD_MISC_COMM_EXEC != 0,
            })
        }
        abi::PERF_RECORD_MMAP | abi::PERF_RECORD_MMAP2
            if misc & abi::PERF_RECORD_MISC_MMAP_DATA == 0 =>
        {
            (stamp.pid, stamp.tid) = (Pid(bytes.u32()?), Tid(bytes.u32()?));
            Parsed::Mapping(mapping(bytes, kind == abi::PERF_RECORD_MMAP2)?)
        }
        abi::PERF_RECORD_LOST => Parsed::Lost { count: bytes.skip(8)?.u64()? },
        _ => Parsed::Unneeded,
    };
    Some((stamp, parsed))
}

fn mapping(mut bytes: Bytes, has_inode: bool) -> Option<MappedFile> {
    let (start, length, file_offset) = (bytes.u64()?, bytes.u64()?, bytes.u64()?);
    let inode = if has_inode { Bytes(bytes.take(32)?).skip(8)?.u64()? } else { 0 };
    let path = Text::new(until_nul(bytes.0));
    Some(MappedFile {
        start,
        end: start.saturating_add(length),
        file_offset,
        inode,
        path,
        code_copy: None,
    })
}

pub fn call_chain(bytes: &mut Bytes) -> Option<(Vec<u64>, Vec<u64>)> {
    let count = usize::try_from(bytes.u64()?).ok()?;
    let (entries, _) = bytes.take(count.checked_mul(8)?)?.as_chunks::<8>();
    let (mut kernel, mut user, mut context) = (Vec::new(), Vec::new(), 0);
    for (at, entry) in entries.iter().copied().map(u64::from_le_bytes).enumerate() {
        let chain = match context {
            // From here up, an entry says whose addresses follow.
            _ if entry >= abi::PERF_CONTEXT_MAX => {
                context = entry;
                continue;
            }
            abi::PERF_CONTEXT_KERNEL => &mut kernel,
            abi::PERF_CONTEXT_USER => &mut user,
            _ => continue,
        };
        chain.reserve(entries.len() - at);
        chain.push(entry);
    }
    Some((kernel, user))
}

/// The ring reserves the full size, but only the first part is the target's stack.
pub fn stack_copy(mut bytes: Bytes<'_>) -> Option<&[u8]> {
    match usize::try_from(bytes.u64()?).ok()? {
        0 => Some(&[]),
        reserved => bytes.take(reserved)?.get(..usize::try_from(bytes.u64()?).ok()?),
    }
}

/// The unread rest of a record.
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn skip(&mut self, count: usize) -> Option<&mut Self> {
        self.take(count).map(|_| self)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.take(2)?.try_into().ok().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.take(4)?.try_into().ok().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.take(8)?.try_into().ok().map(u64::from_le_bytes)
    }

    pub fn payload(&mut self) -> Option<&'a [u8]> {
        let size = self.u32()?;
        self.take(size as usize)
    }
}
