//! Reads the state and stack of a thread that may have been asleep for days.

use std::fs;
use std::ops::Range;

use offtrace_format::{Nanos, Pid, State, Text, Tid};
use rustc_hash::FxHashMap;

use super::request::Reach;
use super::runtime::language::{Frames, Unreadable};
use super::runtime::reader::RuntimeReader;
use super::system_call::{self, SystemCall};
use crate::base::anomaly::{Anomalies, AnomalyKind};
use crate::base::host::timed_reader::{Lock, TimedOut, TimedReader};
use crate::base::host::{clock, proc};
use crate::base::raw::{Body, InnerTid, Probed, Region, StackSnapshot};
use crate::base::runtime_stack::RuntimeStack;
use crate::inspect::runtimes::Runtimes;

const NEAR_BYTES: u64 = 256 << 10;
const FAR_BYTES: u64 = 1 << 20;
/// A frame's slots are read in no order, so a stack is read from so far below the one that lacked.
const SLOTS_BYTES: u64 = 512;
/// A process's mappings are read once for all its threads, and trusted this long.
const RANGES_LIFE: Nanos = Nanos::from_millis(1000);

pub struct ThreadReader {
    reads_user_stacks: bool,
    ranges: FxHashMap<Pid, Vec<Range<u64>>>,
    ranges_expire: Nanos,
    runtimes: Runtimes,
    runtime_readers: FxHashMap<Pid, RuntimeReader>,
}

impl ThreadReader {
    pub fn new(reads_user_stacks: bool, runtimes: Runtimes) -> Self {
        let (ranges, ranges_expire, runtime_readers) = Default::default();
        Self { reads_user_stacks, ranges, ranges_expire, runtimes, runtime_readers }
    }

    /// Returns as much as can be had without hanging: the state, then the kernel stack, then the
    /// rest.
    pub fn read(
        &mut self,
        (pid, tid): (Pid, Tid),
        reach: Reach,
        reader: &mut TimedReader,
        anomalies: &mut Anomalies,
    ) -> Option<(Body, Option<SystemCall>)> {
        let since = clock::now();
        let status = match proc::status(tid) {
            Some(status) if status.pid == pid && !status.has_exited() => status,
            // Out of descriptors, or `hidepid`: being unreadable is not being gone.
            None if proc::exists(tid) => return None,
            _ => return Some((Body::Gone { since }, None)),
        };
        let state = status.state;
        let unread =
            || Probed { since, state, kernel_names: Vec::new(), stack: Default::default() };
        if state == State::RUNNABLE {
            return Some((Body::Probed(unread().into()), None));
        }
        if since >= self.ranges_expire {
            (self.ranges, self.ranges_expire) = (FxHashMap::default(), since + RANGES_LIFE);
            self.runtime_readers.retain(|&pid, _| self.runtimes.get(pid).is_some());
        }
        let inner = status.inner_tid.unwrap_or(InnerTid(tid.0));
        let (ranges, runtime) = (self.ranges.remove(&pid), self.take_runtime_reader(pid));
        let mut user =
            UserReader { tid, inner, reach, ranges: ranges.unwrap_or_default(), runtime };
        let (mut probed, reads_user_stacks) = (unread(), self.reads_user_stacks);
        let (probed, call, read) = if user.runtime.is_some() {
            // Runtimes are read often, and each hand-over costs two switches.
            let read = reader.run(Lock::Mmap(pid), move || {
                let call = read_kernel_side(tid, &mut probed);
                let outcome = user.read(&mut probed.stack);
                (probed, call, Some((user, outcome)))
            });
            or_count(read, anomalies).unwrap_or_else(|| (unread(), None, None))
        } else {
            let read =
                reader.run(Lock::Exec(pid), move || (read_kernel_side(tid, &mut probed), probed));
            let (call, mut probed) = or_count(read, anomalies).unwrap_or_else(|| (None, unread()));
            let mut stack =
                StackSnapshot { registers: probed.stack.registers, ..Default::default() };
            let read = move || (user.read(&mut stack), user, stack);
            let is_wanted = reads_user_stacks && probed.stack.registers.is_some();
            let read = is_wanted.then(|| or_count(reader.run(Lock::Mmap(pid), read), anomalies));
            let read = read.flatten().map(|(outcome, user, stack)| {
                probed.stack = stack;
                (user, outcome)
            });
            (probed, call, read)
        };
        if let Some((user, outcome)) = read {
            known(outcome, anomalies);
            self.ranges.insert(pid, user.ranges);
            self.runtime_readers.extend(user.runtime.map(|runtime| (pid, runtime)));
        }
        Some((Body::Probed(probed.into()), call))
    }

    /// The interpreted frames of a thread that runs. They change under the reading, so only those count
    /// on which two agree.
    pub fn read_running(
        &mut self,
        (pid, tid): (Pid, Tid),
        reader: &mut TimedReader,
        anomalies: &mut Anomalies,
    ) -> Option<RuntimeStack> {
        self.runtimes
            .get(pid)
            .filter(|of| of.has(Frames::Interpreted) && self.reads_user_stacks)?;
        let status = proc::status(tid).filter(|of| of.pid == pid && of.state == State::RUNNABLE)?;
        let (inner, mut runtime) =
            (status.inner_tid.unwrap_or(InnerTid(tid.0)), self.take_runtime_reader(pid)?);
        let read = reader.run(Lock::Mmap(pid), move || {
            ([(); 2].map(|()| runtime.read(tid, inner, &[Frames::Interpreted])), runtime)
        });
        let ([first, second], runtime) = or_count(read, anomalies)?;
        self.runtime_readers.insert(pid, runtime);
        let (mut first, second) = (known(first, anomalies)?, second.ok()?);
        first.keep_common(&second);
        (!first.truncated && first.frames().next().is_some()).then_some(first)
    }

    fn take_runtime_reader(&mut self, pid: Pid) -> Option<RuntimeReader> {
        let runtimes = self.runtimes.get(pid)?;
        Some(RuntimeReader::renewed(self.runtime_readers.remove(&pid), runtimes))
    }
}

fn or_count<T>(read: Result<T, TimedOut>, anomalies: &mut Anomalies) -> Option<T> {
    read.map_err(|_| anomalies.count(AnomalyKind::ProcTimeout)).ok()
}

fn known<T>(read: Result<T, Unreadable>, anomalies: &mut Anomalies) -> Option<T> {
    if matches!(read, Err(Unreadable::UnknownVersion)) {
        anomalies.count(AnomalyKind::UnknownRuntime);
    }
    read.ok()
}

/// The registers first: reading them waits until the thread is off its CPU.
fn read_kernel_side(tid: Tid, probed: &mut Probed) -> Option<SystemCall> {
    let entry = system_call::read(tid);
    (probed.stack.registers, probed.kernel_names) = (entry.map(|entry| entry.0), kernel_names(tid));
    entry?.1
}

/// What the thread that may hang takes with it to read a user stack, and brings back.
struct UserReader {
    tid: Tid,
    inner: InnerTid,
    reach: Reach,
    ranges: Vec<Range<u64>>,
    runtime: Option<RuntimeReader>,
}

impl UserReader {
    /// Fills in a snapshot that has its registers. The error is that of the runtime's frames.
    fn read(&mut self, stack: &mut StackSnapshot) -> Result<(), Unreadable> {
        let sp = stack.registers.ok_or(Unreadable::NotNow)?.sp;
        let bytes = if self.reach == Reach::Far { FAR_BYTES } else { NEAR_BYTES };
        stack.memory = stack_memory(self.tid, sp, (0, bytes), &mut self.ranges).bytes;
        if let Reach::AlsoFrom(at) = self.reach
            && at.wrapping_sub(sp) >= stack.memory.len() as u64
        {
            let more = stack_memory(self.tid, at, (SLOTS_BYTES, NEAR_BYTES), &mut self.ranges);
            stack.more_memory.push(more);
        }
        if let Some(runtime) = &mut self.runtime {
            stack.runtime = Some(
                runtime
                    .read(
                        self.tid,
                        self.inner,
                        &[Frames::Interpreted, Frames::Anchored, Frames::Linked],
                    )?
                    .into(),
            );
        }
        Ok(())
    }
}

fn kernel_names(tid: Tid) -> Vec<Text> {
    let stack = fs::read_to_string(format!("/proc/{tid}/task/{tid}/stack")).unwrap_or_default();
    // `[<0>] do_nanosleep+0x5e/0x140`
    let name = |line: &str| Some(Text::from(line.split_once("] ")?.1.split_once('+')?.0));
    stack.lines().filter_map(name).collect()
}

/// Reads from up to `below` bytes under `address` until its mapping ends. The next one may be a
/// file's or a device's, where a read waits or has effects. It takes the target's mmap lock.
fn stack_memory(
    tid: Tid,
    address: u64,
    (below, max_bytes): (u64, u64),
    ranges: &mut Vec<Range<u64>>,
) -> Region {
    let find = |ranges: &[Range<u64>]| {
        let range = ranges.get(ranges.partition_point(|range| range.end <= address))?;
        range.contains(&address).then(|| range.start.max(address.saturating_sub(below))..range.end)
    };
    let Range { start, end } = find(ranges)
        .or_else(|| {
            *ranges = proc::writable_ranges(tid);
            find(ranges)
        })
        .unwrap_or_default();
    let mut bytes = vec![0_u8; (end - start).min(max_bytes) as usize];
    let length = proc::read_memory(tid, start, &mut bytes);
    bytes.truncate(length);
    Region { start, bytes }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_is_read_to_the_end_of_its_mapping_and_no_further() {
        use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect};
        let (page, access) = (rustix::param::page_size(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the pages are new, and only the kernel reads them.
        let start = unsafe {
            let start =
                mmap_anonymous(std::ptr::null_mut(), 4 * page, access, MapFlags::PRIVATE).unwrap();
            // Other rights make the second half another mapping, which can still be read.
            mprotect(start.byte_add(2 * page), 2 * page, MprotectFlags::READ).unwrap();
            start as u64
        };
        let memory =
            stack_memory(proc::own_tid(), start + 24, (0, NEAR_BYTES), &mut Vec::new()).bytes;
        assert_eq!(memory.len(), 2 * page - 24);
    }
}
