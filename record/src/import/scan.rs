//! The first pass over a `perf.data`: what kind of recording it is, and who appears in it.

use offtrace_format::{Cpu, Nanos, Pid, Text, Tid};
use rustc_hash::FxHashMap;

use super::decode::{Decoded, kernel_reference};
use crate::ImportError;
use crate::perf_record::Parsed;
use crate::raw::{Body, GlobalTid, Stamp};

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
    /// The symbol that tells where the kernel lay, and its address.
    pub kernel_reference: Option<(String, u64)>,
    /// For each block, the earliest time in it. `finish` makes it the earliest after it.
    pub earliest: Vec<Nanos>,
    pub record_count: u64,
    /// Which thread each id of the initial PID namespace stood for, and until when.
    owners: FxHashMap<GlobalTid, Vec<(Nanos, Pid, Tid)>>,
    is_in_namespace: bool,
    /// Who each CPU was last given to; how often that thread left it next, and how often another.
    next_on: FxHashMap<Cpu, GlobalTid>,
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
        match decoded {
            Decoded::Record(Parsed::Record(body)) => self.add_body(&stamp, body),
            Decoded::Mapping(file, _) => {
                let reference =
                    kernel_reference(&file.path).map(|name| (name.to_owned(), file.file_offset));
                self.kernel_reference = self.kernel_reference.take().or(reference);
            }
            Decoded::Record(_) => {}
        }
        match self.threads.len().max(self.owners.len()) > MAX_THREADS {
            true => Err(ImportError::Unsupported("it has more than two million threads")),
            false => Ok(()),
        }
    }

    /// Fails unless the recording tells when threads got a CPU as well as when they left it.
    pub fn finish(&mut self) -> Result<(), ImportError> {
        let mut later = Nanos::MAX;
        for earliest in self.earliest.iter_mut().rev() {
            later = std::mem::replace(earliest, later).min(later);
        }
        self.owners.values_mut().for_each(|owners| owners.sort_unstable());
        let [followed, broken] = self.chained;
        match (self.switch_records, self.owners.is_empty()) {
            (0, true) => Err(ImportError::NoSchedulerData),
            (0, false) if followed <= 4 * broken || self.next_on.len() as u64 > followed => {
                Err(ImportError::NoSwitchIns)
            }
            _ => Ok(()),
        }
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
            self.first = Some(self.first.map_or(time, |first| first.min(time)));
        }
        match &body {
            Body::SwitchIn(_) | Body::SwitchOut { .. } => self.switch_records += 1,
            Body::Waking { stack, .. } => {
                (self.has_wakeups, self.has_waker_stacks) =
                    (true, self.has_waker_stacks || stack.is_some());
            }
            Body::Running(..) => self.has_running = true,
            Body::Sample(sample) => {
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
        let earliest = |known: Option<Nanos>| Some(known.map_or(time, |known| known.min(time)));
        match body {
            Body::SwitchIn(_) | Body::SwitchOut { .. } | Body::Sample(_) => {
                thread.active = earliest(thread.active)
            }
            // perf makes up a fork, without a time, for each thread that exists already.
            Body::Fork { parent_pid, .. } if time == Nanos::ZERO => {
                thread.parent =
                    Some(parent_pid).filter(|&parent| parent != stamp.pid && parent.0 != 0);
            }
            Body::Fork { .. } => thread.forked = earliest(thread.forked),
            Body::Comm { name, .. }
                if thread.comm.as_ref().is_none_or(|(since, _)| time < *since) =>
            {
                thread.comm = Some((time, name));
            }
            _ => {}
        }
    }

    fn add_switch(&mut self, stamp: &Stamp, prev: GlobalTid, next: GlobalTid) {
        if let Some(expected) = self.next_on.insert(stamp.cpu, next) {
            self.chained[usize::from(expected != prev)] += 1;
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
