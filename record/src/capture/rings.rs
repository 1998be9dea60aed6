//! Each CPU's ring buffers. Large samples have their own, so they never crowd out switches.

use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;

use offtrace_format::{Cpu, Ring};
use perf_event_open::config::{self, Proc};
use perf_event_open::count::Counter;
use perf_event_open::sample::Sampler;

use super::events::EventFactory;
use crate::{ByteSize, Error, Notice};

/// What the default rings of all CPUs take at most, up to 256 CPUs.
const TOTAL_BYTES: u64 = 320 << 20;
const STACK_RING_BYTES: RangeInclusive<u64> = 512 << 10..=16 << 20;
/// A sample reserves its whole copy of the stack, so an unthinned storm fills 16 MiB in 5 ms.
const UNTHINNED_STACK_RING_BYTES: RangeInclusive<u64> = 512 << 10..=64 << 20;
/// Two samples of the largest size.
const SMALLEST_STACK_RING_BYTES: u64 = 128 << 10;
/// `_IO('$', 5)`, which the crate has no method for.
const PERF_EVENT_IOC_SET_OUTPUT: libc::Ioctl = 0x2405;

/// What a ring holds. Its samples have one layout, and need no id to be told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Timeline,
    Stacks,
    Running,
    SoftwareCounts,
    HardwareCounts,
}

impl Lane {
    /// What a loss in it means.
    pub fn ring(self) -> Ring {
        if self == Self::Timeline { Ring::Timeline } else { Ring::Stacks }
    }

    /// Its default size, in quarters of the stack ring's.
    fn quarters(self) -> u64 {
        if self == Self::Stacks { 4 } else { 1 }
    }
}

/// The reading end of a ring.
pub struct RingReader {
    pub cpu: Cpu,
    pub lane: Lane,
    pub size_bytes: usize,
    pub sampler: Sampler,
    /// For polling.
    pub descriptor: File,
}

/// The rings, as something that events can be pointed at.
pub struct Rings {
    owners: Vec<(Cpu, Lane, Counter)>,
    pub stack_ring_size: ByteSize,
}

impl Rings {
    /// Maps the rings. Default ones shrink until they fit the limit on locked memory.
    pub fn map(
        factory: &EventFactory,
        cpus: &[Cpu],
        more_lanes: &[Lane],
        requested: Option<ByteSize>,
        notices: &mut Vec<Notice>,
    ) -> Result<(Self, Vec<RingReader>), Error> {
        let mut lanes = [&[Lane::Timeline, Lane::Stacks], more_lanes].concat();
        lanes.extend(factory.samples_running().then_some(Lane::Running));
        if let Some(ByteSize(bytes)) = requested {
            return Self::map_sized(factory, cpus, &lanes, |_| bytes.next_power_of_two());
        }
        let wanted_bytes =
            default_stack_ring_bytes(cpus.len(), &lanes, factory.sparse_period.is_some());
        let mut bytes = wanted_bytes;
        loop {
            let size = |lane: Lane| match bytes / 4 * lane.quarters() {
                size if lane == Lane::Running => size.max(SMALLEST_STACK_RING_BYTES),
                size => size,
            };
            match Self::map_sized(factory, cpus, &lanes, size) {
                Err(Error::Ring { .. }) if bytes > SMALLEST_STACK_RING_BYTES => bytes /= 2,
                result => {
                    notices.extend(
                        (bytes < wanted_bytes).then_some(Notice::SmallRings(ByteSize(bytes))),
                    );
                    return result;
                }
            }
        }
    }

    fn map_sized(
        factory: &EventFactory,
        cpus: &[Cpu],
        lanes: &[Lane],
        size_bytes: impl Fn(Lane) -> u64,
    ) -> Result<(Self, Vec<RingReader>), Error> {
        let page_bytes = rustix::param::page_size() as u64;
        let (mut owners, mut readers) = (Vec::new(), Vec::new());
        for &cpu in cpus {
            for &lane in lanes {
                let bytes = size_bytes(lane).max(page_bytes);
                let failed = |source| Error::from_kernel("open a ring buffer", source);
                let target = (Proc::CURRENT, config::Cpu(cpu.0)).into();
                let owner = factory.ring_owner(target, (bytes / 8) as u32).map_err(failed)?;
                let sampler = owner
                    .sampler((bytes / page_bytes).ilog2() as u8)
                    .map_err(|source| Error::Ring { size: ByteSize(bytes), source })?;
                let descriptor = owner.file().try_clone().map_err(failed)?;
                readers.push(RingReader {
                    cpu,
                    lane,
                    size_bytes: bytes as usize,
                    sampler,
                    descriptor,
                });
                owners.push((cpu, lane, owner));
            }
        }
        Ok((Self { owners, stack_ring_size: ByteSize(size_bytes(Lane::Stacks)) }, readers))
    }

    /// Makes `event` write into one of `cpu`'s rings.
    pub fn connect(&self, event: &File, cpu: Cpu, lane: Lane) -> io::Result<()> {
        let owner = self.owners.iter().find(|owner| (owner.0, owner.1) == (cpu, lane));
        let (.., owner) = owner.ok_or(io::ErrorKind::NotFound)?;
        let (event, owner) = (event.as_raw_fd(), owner.file().as_raw_fd());
        // SAFETY: this request takes a descriptor by value and touches no memory of ours.
        match unsafe { libc::ioctl(event, PERF_EVENT_IOC_SET_OUTPUT, owner) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

fn default_stack_ring_bytes(cpus: usize, lanes: &[Lane], is_thinned: bool) -> u64 {
    let range = if is_thinned { STACK_RING_BYTES } else { UNTHINNED_STACK_RING_BYTES };
    let quarters: u64 = lanes.iter().map(|lane| lane.quarters()).sum();
    let share = TOTAL_BYTES * 4 / quarters / cpus.max(1) as u64;
    1 << share.clamp(*range.start(), *range.end()).ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_rings_stay_under_the_stated_total() {
        let lanes = [
            Lane::Timeline,
            Lane::Stacks,
            Lane::Running,
            Lane::SoftwareCounts,
            Lane::HardwareCounts,
        ];
        for (cpus, count) in (1..=256).flat_map(|cpus| (2..=5).map(move |count| (cpus, count))) {
            let stack_bytes = default_stack_ring_bytes(cpus, &lanes[..count], false);
            assert!(stack_bytes.is_power_of_two());
            let cpu_bytes = stack_bytes + stack_bytes / 4 * (count as u64 - 1);
            assert!(cpu_bytes * cpus as u64 <= 320 << 20, "{cpus} CPUs, {count} rings");
        }
    }
}
