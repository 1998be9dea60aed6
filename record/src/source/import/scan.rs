//! The first pass over a `perf.data`: what kind of recording it is, and who appears in it.

use offtrace_format::{Cpu, Nanos, Pid, Text, Tid};
use rustc_hash::FxHashMap;

use super::coverage::Gap;
use super::decode::{Decoded, Decoder, kernel_reference};
use super::description::Description;
use crate::ImportError;
use crate::base::error::SIMPLEPERF_WITHOUT_SWITCHES;
use crate::base::raw::{Body, GlobalTid, Stamp};
use crate::source::perf_record::Parsed;

/// Records are put in order so many at a time.
pub const BLOCK_RECORDS: u64 = 1024;
const MAX_THREADS: usize = 1 << 21;

#[derive(Clone, Debug, Default)]
pub struct Acquaintance {
    pub pid: Pid,
    pub parent: Option<Pid>,
    /// Its earliest name, and when it had it.
    pub comm: Option<(Nanos, Text)>,
    pub forked: Option<Nanos>,
    /// When it was first seen to switch.
    pub active: Option<Nanos>,
    /// The time of its first switch record, and whether that is a switch-in.
    first_switch: Option<(Nanos, bool)>,
    /// The times of its first two samples of a switch.
    first_sample: Option<Nanos>,
    second_sample: Option<Nanos>,
}

impl Acquaintance {
    /// The time of its first switch record, if that is a switch-in.
    pub fn first_switch_in(&self) -> Option<Nanos> {
        self.first_switch.filter(|&(_, is_in)| is_in).map(|(time, _)| time)
    }

    /// perf turns events on one by one, so only a sample may tell how the first wait began.
    pub fn lacks_switch_out_at(&self, sampled: Nanos) -> bool {
        self.first_switch_in()
            .is_some_and(|back| sampled < back && self.second_sample.is_none_or(|at| back < at))
    }

    fn add_sample(&mut self, time: Nanos) {
        let later = self.first_sample.map(|first| first.max(time));
        self.second_sample = self.second_sample.into_iter().chain(later).min();
        self.first_sample = earliest(self.first_sample, time);
    }
}

/// Each boot moves the kernel, and the address of one symbol tells where to.
pub struct KernelMapping {
    pub symbol: String,
    pub address: u64,
    /// Under `--buildid-mmap` it is here, and not in the header.
    pub build_id: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Scan {
    pub first: Option<Nanos>,
    pub last: Nanos,
    pub threads: FxHashMap<Tid, Acquaintance>,
    pub switch_records: u64,
    pub has_wakeups: bool,
    pub has_waker_stacks: bool,
    pub has_stack_copies: bool,
    pub has_running: bool,
    pub has_user_mappings: bool,
    pub kernel: Option<KernelMapping>,
    /// Whole CPUs were recorded, and not single tasks. `finish` sets this and the next two.
    pub is_cpu_wide: bool,
    pub lacks_cpus: bool,
    pub gaps: Vec<Gap>,
    /// For each block, the earliest time in it. `finish` makes it the earliest after it.
    pub earliest: Vec<Nanos>,
    pub record_count: u64,
    /// Which thread each id of the initial PID namespace stood for, and until when.
    owners: FxHashMap<GlobalTid, Vec<(Nanos, Pid, Tid)>>,
    is_in_namespace: bool,
    has_switch_samples: bool,
    highest_cpu: Cpu,
    /// The time, and the leaving and the coming thread, of each CPU's last sample in the file.
    last_on: FxHashMap<Cpu, (Nanos, GlobalTid, GlobalTid)>,
    /// How often the thread that got a CPU left it next, and how often another.
    chained: [u64; 2],
}

impl Scan {
    pub fn add(&mut self, decoded: Option<(Stamp, Decoded)>) -> Result<(), ImportError> {
        if self.record_count.is_multiple_of(BLOCK_RECORDS) {
            self.earliest.push(Nanos::MAX);
        }
        self.record_count += 1;
        let Some((stamp, decoded)) =
            decoded.filter(|(_, of)| !matches!(of, Decoded::Record(Parsed::Unneeded)))
        else {
            return Ok(());
        };
        self.earliest
            .last_mut()
            .into_iter()
            .for_each(|earliest| *earliest = stamp.time.min(*earliest));
        self.last = self.last.max(stamp.time);
        self.highest_cpu = self.highest_cpu.max(stamp.cpu);
        match decoded {
            Decoded::Record(Parsed::Record(body)) => self.add_body(&stamp, body),
            Decoded::Mapping(file, build_id) => match kernel_reference(&file.path) {
                Some(symbol) => {
                    let (symbol, address) = (symbol.to_owned(), file.file_offset);
                    self.kernel.get_or_insert(KernelMapping { symbol, address, build_id });
                }
                None => self.has_user_mappings |= stamp.is_visible(),
            },
            Decoded::Record(_) => {}
        }
        match self.threads.len().max(self.owners.len()) > MAX_THREADS {
            true => Err(ImportError::Unsupported("it has more than two million threads")),
            false => Ok(()),
        }
    }

    /// Fails unless the recording tells when threads got a CPU as well as when they left it.
    pub fn finish(
        &mut self,
        decoder: &Decoder,
        description: &Description,
    ) -> Result<(), ImportError> {
        let mut later = Nanos::MAX;
        for earliest in self.earliest.iter_mut().rev() {
            later = std::mem::replace(earliest, later).min(later);
        }
        self.owners.values_mut().for_each(|owners| owners.sort_unstable());
        let [followed, broken] = self.chained;
        let is_chained = followed > 4 * broken && self.last_on.len() as u64 <= followed;
        if self.switch_records == 0 && (self.owners.is_empty() || !is_chained) {
            return Err(match (description.is_of_simpleperf, self.has_switch_samples) {
                (true, _) => ImportError::Unsupported(SIMPLEPERF_WITHOUT_SWITCHES),
                (false, true) => ImportError::NoSwitchIns,
                (false, false) => ImportError::NoSchedulerData,
            });
        }
        self.find_gaps(decoder, description)
    }

    fn find_gaps(&mut self, decoder: &Decoder, of: &Description) -> Result<(), ImportError> {
        let source = decoder.switch_source(self.switch_records > 0);
        self.is_cpu_wide = self.switch_records == 0 || decoder.has_cpu_wide_switches;
        self.lacks_cpus = self.is_cpu_wide && (1..of.cpus as usize).contains(&source.instances);
        if source.is_overwritten {
            let is_per_thread = of.command.iter().any(|word| word.as_bytes() == b"--per-thread");
            self.gaps = decoder.overwritten.gaps(decoder.has_cpus && !is_per_thread)?;
            self.gaps.retain(|gap| Some(gap.until) > self.first);
        }
        if self.lacks_cpus {
            // Any number will do that no recorded CPU has. A switch at the very end is covered too.
            self.gaps.push(Gap { cpu: Cpu(self.highest_cpu.0 + 1), until: self.last + Nanos(1) });
        }
        Ok(())
    }

    /// The thread that an id in a payload stands for at `time`.
    pub fn local(&self, global: GlobalTid, time: Nanos) -> Option<(Pid, Tid)> {
        let owners = self.owners.get(&global).map_or(&[][..], Vec::as_slice);
        let owner =
            owners.get(owners.partition_point(|&(until, ..)| until < time)).or(owners.last());
        owner.map(|&(_, pid, tid)| (pid, tid)).or_else(|| {
            // One that never leaves its CPU again is known only by its own records.
            let thread = self.threads.get(&Tid(global.0)).filter(|_| !self.is_in_namespace)?;
            Some((thread.pid, Tid(global.0)))
        })
    }

    fn add_body(&mut self, stamp: &Stamp, body: Body) {
        let time = stamp.time;
        if !matches!(body, Body::Fork { .. } | Body::Comm { by_exec: false, .. } | Body::Loss(_))
            && time > Nanos::ZERO
        {
            self.first = earliest(self.first, time);
        }
        match &body {
            Body::SwitchIn(_) | Body::SwitchOut { .. } => self.switch_records += 1,
            Body::Waking { stack, .. } => {
                (self.has_wakeups, self.has_waker_stacks) =
                    (true, self.has_waker_stacks || stack.is_some());
            }
            Body::Running(..) => self.has_running = true,
            Body::Sample(sample) => {
                self.has_switch_samples = true;
                self.has_stack_copies |= !sample.stack.memory.is_empty();
                sample
                    .fields
                    .iter()
                    .for_each(|fields| self.add_switch(stamp, fields.prev, fields.next));
            }
            _ => {}
        }
        if !stamp.is_visible() {
            return;
        }
        let thread = self
            .threads
            .entry(stamp.tid)
            .or_insert(Acquaintance { pid: stamp.pid, ..Default::default() });
        match body {
            Body::SwitchIn(_) | Body::SwitchOut { .. } => {
                let switch = (time, matches!(body, Body::SwitchIn(_)));
                thread.first_switch = earliest(thread.first_switch, switch);
                thread.active = earliest(thread.active, time);
            }
            Body::Sample(_) => {
                thread.add_sample(time);
                thread.active = earliest(thread.active, time);
            }
            // perf makes up a fork, without a time, for each thread that exists already.
            Body::Fork { parent_pid, .. } if time == Nanos::ZERO => {
                thread.parent =
                    Some(parent_pid).filter(|&parent| parent != stamp.pid && parent.0 != 0);
            }
            Body::Fork { .. } => thread.forked = earliest(thread.forked, time),
            Body::Comm { name, .. }
                if thread.comm.as_ref().is_none_or(|(since, _)| time < *since) =>
            {
                thread.comm = Some((time, name));
            }
            _ => {}
        }
    }

    fn add_switch(&mut self, stamp: &Stamp, prev: GlobalTid, next: GlobalTid) {
        if let Some((time, left, came)) = self.last_on.insert(stamp.cpu, (stamp.time, prev, next)) {
            // Under --overwrite the newest record comes first.
            let follows = if time <= stamp.time { came == prev } else { next == left };
            self.chained[usize::from(!follows)] += 1;
        }
        if stamp.is_visible() {
            self.is_in_namespace |= prev.0 != stamp.tid.0;
            let owners = self.owners.entry(prev).or_default();
            match owners
                .iter_mut()
                .rev()
                .take(4)
                .find(|(_, pid, tid)| (*pid, *tid) == (stamp.pid, stamp.tid))
            {
                Some((until, ..)) => *until = stamp.time.max(*until),
                None => owners.push((stamp.time, stamp.pid, stamp.tid)),
            }
        }
    }
}

fn earliest<T: Ord + Copy>(known: Option<T>, new: T) -> Option<T> {
    Some(known.map_or(new, |known| known.min(new)))
}
