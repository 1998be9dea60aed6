//! Reads the state and stack of a thread that may have been asleep for days.

use std::fs;
use std::ops::Range;

use offtrace_format::{Nanos, Pid, State, Text, Tid};
use rustc_hash::FxHashMap;

use super::system_call::{self, SystemCall};
use crate::host::timed_reader::{Lock, TimedOut, TimedReader};
use crate::host::{clock, proc};
use crate::raw::{Body, Probed, Registers, StackSnapshot};

const MAX_STACK_BYTES: u64 = 256 << 10;
/// A process's mappings are read once for all its threads, and trusted this long.
const RANGES_LIFE: Nanos = Nanos::from_millis(1000);

pub struct ThreadReader {
    reads_user_stacks: bool,
    ranges: FxHashMap<Pid, Vec<Range<u64>>>,
    ranges_expire: Nanos,
}

impl ThreadReader {
    pub fn new(reads_user_stacks: bool) -> Self {
        Self { reads_user_stacks, ranges: FxHashMap::default(), ranges_expire: Nanos::ZERO }
    }

    /// Returns as much as can be had without hanging: the state, then the kernel stack, then the rest.
    pub fn read(
        &mut self,
        pid: Pid,
        tid: Tid,
        reader: &mut TimedReader,
        mut timed_out: impl FnMut(TimedOut),
    ) -> Option<(Body, Option<SystemCall>)> {
        let since = clock::now();
        let state = match proc::status(tid) {
            Some(status) if status.pid == pid && !status.has_exited() => status.state,
            // Out of descriptors, or `hidepid`: being unreadable is not being gone.
            None if proc::exists(tid) => return None,
            _ => return Some((Body::Gone { since }, None)),
        };
        let mut probed =
            Probed { since, state, kernel_names: Vec::new(), stack: StackSnapshot::default() };
        let mut call = None;
        if state != State::RUNNABLE {
            // The registers first: reading them waits until the thread is off its CPU.
            let read =
                reader.run(Lock::Exec(pid), move || (system_call::read(tid), kernel_names(tid)));
            let (entry, names) = read.map_err(&mut timed_out).unwrap_or_default();
            (probed.stack.registers, probed.kernel_names) = (entry.map(|entry| entry.0), names);
            call = entry.and_then(|entry| entry.1);
        }
        if let Some(Registers { sp, .. }) =
            probed.stack.registers.filter(|_| self.reads_user_stacks)
        {
            if since >= self.ranges_expire {
                (self.ranges, self.ranges_expire) = (FxHashMap::default(), since + RANGES_LIFE);
            }
            let mut ranges = self.ranges.remove(&pid).unwrap_or_default();
            let read =
                reader.run(Lock::Mmap(pid), move || (stack_memory(tid, sp, &mut ranges), ranges));
            let (memory, ranges) = read.map_err(&mut timed_out).unwrap_or_default();
            probed.stack.memory = memory;
            self.ranges.insert(pid, ranges);
        }
        Some((Body::Probed(Box::new(probed)), call))
    }
}

fn kernel_names(tid: Tid) -> Vec<Text> {
    let stack = fs::read_to_string(format!("/proc/{tid}/task/{tid}/stack")).unwrap_or_default();
    // `[<0>] do_nanosleep+0x5e/0x140`
    let name = |line: &str| Some(Text::from(line.split_once("] ")?.1.split_once('+')?.0));
    stack.lines().filter_map(name).collect()
}

/// Reads upward from `sp` until its mapping ends. The next one may be a file's or a device's, where
/// a read waits or has effects. It takes the target's mmap lock.
fn stack_memory(tid: Tid, sp: u64, ranges: &mut Vec<Range<u64>>) -> Vec<u8> {
    let end_in = |ranges: &[Range<u64>]| {
        let range = ranges.get(ranges.partition_point(|range| range.end <= sp))?;
        range.contains(&sp).then_some(range.end)
    };
    let end = end_in(ranges).or_else(|| {
        *ranges = proc::mapped_ranges(tid);
        end_in(ranges)
    });
    let mut memory = vec![0_u8; end.map_or(0, |end| (end - sp).min(MAX_STACK_BYTES)) as usize];
    let length = proc::read_memory(tid, sp, &mut memory);
    memory.truncate(length);
    memory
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
        let memory = stack_memory(proc::own_tid(), start + 24, &mut Vec::new());
        assert_eq!(memory.len(), 2 * page - 24);
    }
}
