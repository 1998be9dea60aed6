//! Parses perf records where they lie in the ring.
//!
//! All events ask for the task and the time, so every record but a sample ends with those.

use offtrace_format::{Cpu, Nanos, Pid, Text, Tid};

use super::rings::Lane;
use crate::raw::{Body, Capture, Counts, MappedFile, Registers, Stamp, SwitchSample, until_nul};
use crate::tracepoint::{SwitchLayout, WakingLayout};

const RECORD_MMAP: u32 = 1;
const RECORD_LOST: u32 = 2;
const RECORD_COMM: u32 = 3;
const RECORD_EXIT: u32 = 4;
const RECORD_FORK: u32 = 7;
const RECORD_SAMPLE: u32 = 9;
const RECORD_MMAP2: u32 = 10;
const RECORD_SWITCH: u32 = 14;
const RECORD_SWITCH_CPU_WIDE: u32 = 15;

const MISC_MMAP_DATA: u16 = 1 << 13;
const MISC_COMM_EXEC: u16 = 1 << 13;
const MISC_SWITCH_OUT: u16 = 1 << 13;
const MISC_SWITCH_OUT_PREEMPT: u16 = 1 << 14;

/// From here up, an entry of a call chain says whose addresses follow.
const FIRST_CONTEXT: u64 = -4095_i64 as u64;
const CONTEXT_KERNEL: u64 = -128_i64 as u64;
const CONTEXT_USER: u64 = -512_i64 as u64;
const REGS_ABI_NONE: u64 = 0;
const REGS_ABI_64: u64 = 2;

/// di, bp, sp and ip.
#[cfg(target_arch = "x86_64")]
pub const REGISTER_MASK: u64 = 1 << 5 | 1 << 6 | 1 << 7 | 1 << 8;
/// x0, x29, lr, sp and pc.
#[cfg(target_arch = "aarch64")]
pub const REGISTER_MASK: u64 = 1 | 1 << 29 | 1 << 30 | 1 << 31 | 1 << 32;

#[derive(Debug)]
pub enum Parsed {
    Record(Body),
    Mapping(MappedFile),
    Lost { count: u64 },
    Unneeded,
}

#[derive(Clone, Debug)]
pub struct Parser {
    pub switch: Option<SwitchLayout>,
    pub waking: Option<WakingLayout>,
    pub has_stack_copy: bool,
    pub running_period: Nanos,
}

impl Parser {
    /// `None` is a record that does not have the layout that was asked for.
    pub fn parse(
        &self,
        record: &[u8],
        (cpu, lane): (Cpu, Lane),
        keep_stack_copy: bool,
    ) -> Option<(Stamp, Parsed)> {
        let mut bytes = Bytes(record);
        let (kind, misc, _size) = (bytes.u32()?, bytes.u16()?, bytes.u16()?);
        if kind == RECORD_SAMPLE {
            let stamp = bytes.stamp(cpu)?;
            return Some((
                stamp,
                Parsed::Record(self.sample(bytes, &stamp, lane, keep_stack_copy)?),
            ));
        }
        let (body, trailer) = bytes.0.split_last_chunk::<16>()?;
        side_record(kind, misc, Bytes(body), Bytes(trailer).stamp(cpu)?)
    }

    fn sample(&self, mut bytes: Bytes, stamp: &Stamp, lane: Lane, keep_copy: bool) -> Option<Body> {
        if matches!(lane, Lane::SoftwareCounts | Lane::HardwareCounts) {
            return Some(Body::Counts(counts(bytes, lane == Lane::HardwareCounts)?.into()));
        } else if lane == Lane::Timeline {
            let (wakee, waker) = self.waking.as_ref()?.decode(bytes.payload()?, stamp)?;
            return Some(Body::Waking { wakee, waker, stack: None });
        }
        let (kernel, chain) = call_chain(&mut bytes)?;
        let payload = bytes.payload()?;
        let registers = registers(&mut bytes)?;
        let memory = if self.has_stack_copy && keep_copy { stack_copy(bytes)? } else { &[] };
        let stack = Capture { kernel, chain, registers, memory: memory.to_vec() };

        if lane == Lane::Running {
            return Some(Body::Running(self.running_period, stack.into()));
        } else if let Some(layout) = self.waking.as_ref().filter(|layout| layout.matches(payload)) {
            let (wakee, waker) = layout.decode(payload, stamp)?;
            return Some(Body::Waking { wakee, waker, stack: Some(Box::new(stack)) });
        }
        let fields = match &self.switch {
            Some(layout) => Some(layout.decode(payload)?),
            None => None,
        };
        Some(Body::Sample(Box::new(SwitchSample { period: 1, fields, stack })))
    }
}

/// A group's first two members are the events that take the readings.
fn counts(mut bytes: Bytes, is_hardware: bool) -> Option<Counts> {
    let (members, running) = (bytes.u64()?, Nanos(bytes.u64()?));
    let mut counts = Counts { is_hardware, running, ..Counts::default() };
    bytes.skip(16)?;
    for value in counts.values.iter_mut().take(usize::try_from(members.checked_sub(2)?).ok()?) {
        *value = bytes.u64()?;
    }
    Some(counts)
}

/// Any record but a sample. `stamp` names the running task, and some records are about another.
pub fn side_record(
    kind: u32,
    misc: u16,
    mut bytes: Bytes,
    mut stamp: Stamp,
) -> Option<(Stamp, Parsed)> {
    let parsed = match kind {
        RECORD_SWITCH | RECORD_SWITCH_CPU_WIDE => Parsed::Record(match misc & MISC_SWITCH_OUT {
            0 => Body::SwitchIn,
            _ => Body::SwitchOut { preempted: misc & MISC_SWITCH_OUT_PREEMPT != 0 },
        }),
        RECORD_FORK | RECORD_EXIT => {
            let (pid, parent_pid) = (Pid(bytes.u32()?), Pid(bytes.u32()?));
            let (tid, parent_tid) = (Tid(bytes.u32()?), Tid(bytes.u32()?));
            (stamp.pid, stamp.tid) = (pid, tid);
            let fork = Body::Fork { parent_pid, parent_tid };
            Parsed::Record(if kind == RECORD_FORK { fork } else { Body::Exit })
        }
        RECORD_COMM => {
            (stamp.pid, stamp.tid) = (Pid(bytes.u32()?), Tid(bytes.u32()?));
            let name = Text::new(until_nul(bytes.0));
            Parsed::Record(Body::Comm { name, by_exec: misc & MISC_COMM_EXEC != 0 })
        }
        RECORD_MMAP | RECORD_MMAP2 if misc & MISC_MMAP_DATA == 0 => {
            (stamp.pid, stamp.tid) = (Pid(bytes.u32()?), Tid(bytes.u32()?));
            Parsed::Mapping(mapping(bytes, kind == RECORD_MMAP2)?)
        }
        RECORD_LOST => Parsed::Lost { count: bytes.skip(8)?.u64()? },
        _ => Parsed::Unneeded,
    };
    Some((stamp, parsed))
}

fn mapping(mut bytes: Bytes, has_inode: bool) -> Option<MappedFile> {
    let (start, length, file_offset) = (bytes.u64()?, bytes.u64()?, bytes.u64()?);
    let inode = if has_inode { Bytes(bytes.take(32)?).skip(8)?.u64()? } else { 0 };
    let path = Text::new(until_nul(bytes.0));
    Some(MappedFile { start, end: start.saturating_add(length), file_offset, inode, path })
}

pub fn call_chain(bytes: &mut Bytes) -> Option<(Vec<u64>, Vec<u64>)> {
    let count = usize::try_from(bytes.u64()?).ok()?;
    let (entries, _) = bytes.take(count.checked_mul(8)?)?.as_chunks::<8>();
    let (mut kernel, mut user, mut context) = (Vec::new(), Vec::new(), 0);
    for (at, entry) in entries.iter().copied().map(u64::from_le_bytes).enumerate() {
        let chain = match context {
            _ if entry >= FIRST_CONTEXT => {
                context = entry;
                continue;
            }
            CONTEXT_KERNEL => &mut kernel,
            CONTEXT_USER => &mut user,
            _ => continue,
        };
        chain.reserve(entries.len() - at);
        chain.push(entry);
    }
    Some((kernel, user))
}

fn registers(bytes: &mut Bytes) -> Option<Option<Registers>> {
    let abi = bytes.u64()?;
    if abi == REGS_ABI_NONE {
        return Some(None);
    }
    let registers = Registers::from_values(std::iter::from_fn(|| bytes.u64()))?;
    Some((abi == REGS_ABI_64).then_some(registers))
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

    fn stamp(&mut self, cpu: Cpu) -> Option<Stamp> {
        Some(Stamp { cpu, pid: Pid(self.u32()?), tid: Tid(self.u32()?), time: Nanos(self.u64()?) })
    }
}
