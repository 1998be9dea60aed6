//! Parses the records of the recorder's own events, where they lie in the ring.
//!
//! All events ask for the task and the time, so every record but a sample ends with those.

use std::hash::BuildHasher;

use offtrace_format::{Cpu, Nanos, Pid, Ring, State, Tid};
use perf_event_open_sys::bindings as abi;
use rustc_hash::FxBuildHasher;

use crate::base::raw::{
    Body, BreakpointEvent, Counts, Departure, GlobalTid, Operand, Registers, SiteKey,
    StackSnapshot, Stamp, SwitchSample,
};
use crate::source::perf_record::{Bytes, Parsed, call_chain, side_record, stack_copy};
use crate::source::tracepoint::{ClueLayout, SwitchLayout, WakingLayout};

/// cx, di, sp and ip.
#[cfg(target_arch = "x86_64")]
pub const SITE_REGISTER_MASK: u64 = 1 << abi::PERF_REG_X86_CX
    | 1 << abi::PERF_REG_X86_DI
    | 1 << abi::PERF_REG_X86_SP
    | 1 << abi::PERF_REG_X86_IP;
/// x0, x8, sp and pc.
#[cfg(target_arch = "aarch64")]
pub const SITE_REGISTER_MASK: u64 = 1 | 1 << 8 | 1 << 31 | 1 << 32;

/// What a ring holds. Its samples need no id to be told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingKind {
    /// Forks, exits, names and mappings, which a flood of switches must not crowd out.
    Tasks,
    Timeline,
    Stacks,
    Running,
    SoftwareCounts,
    HardwareCounts,
    /// The hits of breakpoints, whose records also name their event.
    Marks,
}

impl RingKind {
    /// What a loss in it means.
    pub fn ring(self) -> Ring {
        if matches!(self, Self::Tasks | Self::Timeline) { Ring::Timeline } else { Ring::Stacks }
    }
}

/// What tells of the switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switches {
    FromPrograms,
    /// One CPU-wide sample has both threads and the site. It is the cheapest without eBPF.
    FromSamples,
    /// Switch records of a CPU or a cgroup, and a sample for the site.
    FromRecords,
    /// The same for each task, which needs the least privilege.
    OfEachTask,
}

#[derive(Clone, Debug)]
pub struct Parser {
    pub switches: Switches,
    pub switch: Option<SwitchLayout>,
    pub waking: Option<WakingLayout>,
    pub clues: Vec<ClueLayout>,
    pub has_stack_copy: bool,
    pub running_period: Nanos,
}

/// What the reader decides about a sample before its stack is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    All,
    Addresses,
    Nothing,
}

impl Parser {
    /// `None` is a record that does not have the layout that was asked for. `keep` is asked with the
    /// thread that a stack is taken for.
    #[inline]
    pub fn parse(
        &self,
        record: &[u8],
        (cpu, kind): (Cpu, RingKind),
        keep: impl FnOnce(Tid) -> Keep,
    ) -> Option<(Stamp, Parsed)> {
        let mut bytes = Bytes(record);
        let (record_type, misc, _size) = (bytes.u32()?, bytes.u16()?, bytes.u16()?);
        if record_type != abi::PERF_RECORD_SAMPLE {
            let id_bytes = if kind == RingKind::Marks { 8 } else { 0 };
            let rest = bytes.take(bytes.0.len().checked_sub(id_bytes)?)?;
            let (body, trailer) = rest.split_last_chunk::<16>()?;
            return side_record(record_type, misc, Bytes(body), stamp(&mut Bytes(trailer), cpu)?);
        }
        let mut stamp = stamp(&mut bytes, cpu)?;
        let body = match kind {
            RingKind::Tasks => None,
            RingKind::Marks => Some(Body::Hit(BreakpointEvent(bytes.u64()?))),
            RingKind::Timeline => return Some((stamp, self.timeline_sample(bytes, &stamp)?)),
            RingKind::Stacks | RingKind::Running => {
                self.stack_sample(bytes, &mut stamp, kind, keep)?
            }
            RingKind::SoftwareCounts | RingKind::HardwareCounts => {
                Some(Body::Counts(counts(bytes, kind == RingKind::HardwareCounts)?))
            }
        };
        Some((stamp, body.map_or(Parsed::Unneeded, Parsed::Record)))
    }

    #[inline]
    fn timeline_sample(&self, mut bytes: Bytes, stamp: &Stamp) -> Option<Parsed> {
        let payload = bytes.payload()?;
        if let Some(layout) = self.waking.as_ref().filter(|layout| layout.matches(payload)) {
            let (wakee, waker) = layout.decode(payload, stamp)?;
            return Some(Parsed::Record(Body::Waking { wakee, waker, name: None, stack: None }));
        }
        if let Some(clue) = self.clues.iter().find_map(|layout| layout.decode(payload)) {
            return Some(Parsed::Clue(clue));
        }
        let (mut departure, name) = match &self.switch {
            Some(layout) => {
                layout.decode(payload).map(|of| (Departure::from(&of), Some(of.prev_comm)))?
            }
            None => Default::default(),
        };
        let (site, argument) = site(bytes, departure.state)?;
        departure.site = site;
        if let Some(argument) = argument.filter(|_| departure.state != State::RUNNABLE) {
            departure.operand = Operand::Unclassified(argument);
        }
        Some(Parsed::Departure(departure, name))
    }

    /// The inner `None` is a sample that is not wanted.
    fn stack_sample(
        &self,
        mut bytes: Bytes,
        stamp: &mut Stamp,
        kind: RingKind,
        keep: impl FnOnce(Tid) -> Keep,
    ) -> Option<Option<Body>> {
        let mut chain = Bytes(bytes.0);
        let depth = usize::try_from(bytes.u64()?).ok()?;
        let payload = bytes.skip(depth.checked_mul(8)?)?.payload()?;
        let (mut period, mut wakee, mut fields) = (1, None, None);
        if kind == RingKind::Running {
        } else if self.switches == Switches::FromPrograms {
            // It takes the time of its event, which came a moment earlier.
            let mut payload = Bytes(payload);
            (stamp.time, period) = (Nanos(payload.u64()?), payload.u32()?);
            wakee = Some(GlobalTid(payload.u32()?)).filter(|&tid| tid != GlobalTid::IDLE);
        } else if let Some(layout) = self.waking.as_ref().filter(|layout| layout.matches(payload)) {
            wakee = Some(layout.decode(payload, stamp)?.0);
        } else if let Some(layout) = &self.switch {
            fields = Some(layout.decode(payload)?);
        }
        let keep = match wakee {
            None if !stamp.is_visible() => Keep::Nothing,
            None => keep(stamp.tid),
            Some(GlobalTid(tid)) if self.switches == Switches::FromSamples => keep(Tid(tid)),
            Some(_) => keep(Tid(0)),
        };
        if keep == Keep::Nothing {
            return Some(None);
        }
        let (kernel, chain) = call_chain(&mut chain)?;
        let registers = registers(&mut bytes)?;
        let is_cut = self.has_stack_copy && keep == Keep::Addresses;
        let memory = if self.has_stack_copy && !is_cut { stack_copy(bytes)? } else { &[] };
        let stack = StackSnapshot {
            kernel,
            chain,
            registers,
            memory: memory.to_vec(),
            is_cut,
            ..StackSnapshot::default()
        };
        Some(Some(match wakee {
            _ if kind == RingKind::Running => Body::Running(self.running_period, stack.into()),
            Some(wakee) => Body::WakerStack(wakee, stack.into()),
            None if period == 0 => Body::Resumed(Some(stack.into())),
            None => Body::Sample(SwitchSample { period, fields, stack }.into()),
        }))
    }
}

fn stamp(bytes: &mut Bytes, cpu: Cpu) -> Option<Stamp> {
    Some(Stamp { cpu, pid: Pid(bytes.u32()?), tid: Tid(bytes.u32()?), time: Nanos(bytes.u64()?) })
}

/// A wait's site and first argument. A thread without user registers has many stacks at one site.
#[inline]
fn site(mut bytes: Bytes, state: State) -> Option<(Option<SiteKey>, Option<u64>)> {
    let diffuse = Some((Some(SiteKey::diffuse(FxBuildHasher.hash_one(state))), None));
    let abi = bytes.u64()?;
    if abi == abi::PERF_SAMPLE_REGS_ABI_NONE.into() {
        return diffuse;
    }
    let [first, second, sp, ip] = [bytes.u64()?, bytes.u64()?, bytes.u64()?, bytes.u64()?];
    // `syscall` leaves the return address in cx, but the call's number is in no register that perf
    // tells. aarch64 has the number, and no sign of whether it is in a call.
    let (argument, call, is_in_call) = match cfg!(target_arch = "x86_64") {
        true => (second, u64::from(first == ip), first == ip),
        false => (first, second, state != State::RUNNABLE),
    };
    if state == State::RUNNABLE && !is_in_call {
        return diffuse;
    }
    let site = SiteKey::exact(FxBuildHasher.hash_one((ip, sp, call, state)));
    Some((Some(site), (abi == abi::PERF_SAMPLE_REGS_ABI_64.into()).then_some(argument)))
}

fn registers(bytes: &mut Bytes) -> Option<Option<Registers>> {
    let abi = bytes.u64()?;
    if abi == abi::PERF_SAMPLE_REGS_ABI_NONE.into() {
        return Some(None);
    }
    let registers = Registers::from_values(std::iter::from_fn(|| bytes.u64()))?;
    Some((abi == abi::PERF_SAMPLE_REGS_ABI_64.into()).then_some(registers))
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
