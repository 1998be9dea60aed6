//! Reads the state and stack of a thread that may have been asleep for days.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use offtrace_format::{Nanos, Pid, State, Text, Tid};
use rustc_hash::FxHashMap;

use super::runtime::{RuntimeReader, Unreadable};
use super::system_call::{self, SystemCall};
use crate::anomaly::{Anomalies, AnomalyKind};
use crate::host::timed_reader::{Lock, TimedOut, TimedReader};
use crate::host::{clock, proc};
use crate::raw::{Body, InnerTid, Probed, Region, StackSnapshot};
use crate::runtime_stack::RuntimeStack;
use crate::runtimes::{Language, Runtimes};

const MAX_STACK_BYTES: u64 = 256 << 10;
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
    /// rest. `elsewhere` is an address in another part of the stack, which is read too.
    pub fn read(
        &mut self,
        (pid, tid): (Pid, Tid),
        elsewhere: Option<u64>,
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
        let mut probed =
            Probed { since, state, kernel_names: Vec::new(), stack: StackSnapshot::default() };
        let mut call = None;
        if state != State::RUNNABLE {
            // The registers first: reading them waits until the thread is off its CPU.
            let read =
                reader.run(Lock::Exec(pid), move || (system_call::read(tid), kernel_names(tid)));
            let (entry, names) = or_count(read, anomalies).unwrap_or_default();
            (probed.stack.registers, probed.kernel_names) = (entry.map(|entry| entry.0), names);
            call = entry.and_then(|entry| entry.1);
        }
        if let Some(registers) = probed.stack.registers.filter(|_| self.reads_user_stacks) {
            if since >= self.ranges_expire {
                (self.ranges, self.ranges_expire) = (FxHashMap::default(), since + RANGES_LIFE);
                self.runtime_readers.retain(|&pid, _| self.runtimes.get(pid).is_some());
            }
            let mut ranges = self.ranges.remove(&pid).unwrap_or_default();
            let (mut runtime, sp) = (self.take_runtime_reader(pid), registers.sp);
            let inner = status.inner_tid.unwrap_or(InnerTid(tid.0));
            let read = reader.run(Lock::Mmap(pid), move || {
                let top = stack_memory(tid, sp, 0, &mut ranges);
                let is_beyond = |&at: &u64| at.wrapping_sub(sp) >= top.bytes.len() as u64;
                let more = elsewhere.filter(is_beyond);
                let more = more.map(|at| stack_memory(tid, at, SLOTS_BYTES, &mut ranges));
                let frames = runtime.as_mut().map(|runtime| runtime.read(tid, inner));
                (top, more, frames, ranges, runtime)
            });
            if let Some((top, more, frames, ranges, runtime)) = or_count(read, anomalies) {
                (probed.stack.memory, probed.stack.more_memory) = (top.bytes, Vec::from_iter(more));
                probed.stack.runtime = frames.and_then(|frames| known(frames, anomalies));
                self.ranges.insert(pid, ranges);
                self.runtime_readers.extend(runtime.map(|runtime| (pid, runtime)));
            }
        }
        Some((Body::Probed(Box::new(probed)), call))
    }

    /// The Python frames of a thread that runs. They change under the reading, so two must agree.
    pub fn read_running(
        &mut self,
        (pid, tid): (Pid, Tid),
        reader: &mut TimedReader,
        anomalies: &mut Anomalies,
    ) -> Option<Body> {
        self.runtimes
            .get(pid)
            .filter(|of| of.language == Language::Python && self.reads_user_stacks)?;
        let status = proc::status(tid).filter(|of| of.pid == pid && of.state == State::RUNNABLE)?;
        let (inner, mut runtime) =
            (status.inner_tid.unwrap_or(InnerTid(tid.0)), self.take_runtime_reader(pid)?);
        let read = reader
            .run(Lock::Mmap(pid), move || ([(); 2].map(|()| runtime.read(tid, inner)), runtime));
        let ([first, second], runtime) = or_count(read, anomalies)?;
        self.runtime_readers.insert(pid, runtime);
        let (first, second) = (known(first, anomalies)?, second.ok()?);
        let is_steady =
            first.frames().map(|of| &of.function).eq(second.frames().map(|of| &of.function));
        (is_steady && !first.truncated).then_some(Body::RunningIn(first))
    }

    fn take_runtime_reader(&mut self, pid: Pid) -> Option<RuntimeReader> {
        let runtime = self.runtimes.get(pid)?;
        let known =
            self.runtime_readers.remove(&pid).filter(|of| Arc::ptr_eq(&of.runtime, &runtime));
        Some(known.unwrap_or_else(|| RuntimeReader::new(runtime)))
    }
}

fn or_count<T>(read: Result<T, TimedOut>, anomalies: &mut Anomalies) -> Option<T> {
    read.map_err(|_| anomalies.count(AnomalyKind::ProcTimeout)).ok()
}

fn known(
    read: Result<RuntimeStack, Unreadable>,
    anomalies: &mut Anomalies,
) -> Option<Box<RuntimeStack>> {
    if matches!(read, Err(Unreadable::UnknownVersion)) {
        anomalies.count(AnomalyKind::UnknownRuntime);
    }
    read.ok().map(Box::new)
}

fn kernel_names(tid: Tid) -> Vec<Text> {
    let stack = fs::read_to_string(format!("/proc/{tid}/task/{tid}/stack")).unwrap_or_default();
    // `[<0>] do_nanosleep+0x5e/0x140`
    let name = |line: &str| Some(Text::from(line.split_once("] ")?.1.split_once('+')?.0));
    stack.lines().filter_map(name).collect()
}

/// Reads from up to `below` bytes under `address` until its mapping ends. The next one may be a
/// file's or a device's, where a read waits or has effects. It takes the target's mmap lock.
fn stack_memory(tid: Tid, address: u64, below: u64, ranges: &mut Vec<Range<u64>>) -> Region {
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
    let mut bytes = vec![0_u8; (end - start).min(MAX_STACK_BYTES) as usize];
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
        let memory = stack_memory(proc::own_tid(), start + 24, 0, &mut Vec::new()).bytes;
        assert_eq!(memory.len(), 2 * page - 24);
    }
}
