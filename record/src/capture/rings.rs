//! Each CPU's two ring buffers. Large samples have their own, so they never crowd out switches.

use std::io;
use std::os::fd::AsRawFd;

use offtrace_format::{Cpu, Ring};
use perf_event_open::config::{self, Proc};
use perf_event_open::count::Counter;
use perf_event_open::sample::Sampler;

use super::events::EventFactory;
use crate::{ByteSize, Error, Notice};

/// What the default rings of all CPUs take at most, up to 256 CPUs.
const TOTAL_BYTES: u64 = 320 << 20;
const STACK_RING_BYTES: std::ops::RangeInclusive<u64> = 1 << 20..=16 << 20;
/// Two samples of the largest size.
const SMALLEST_STACK_RING_BYTES: u64 = 128 << 10;
/// `_IO('$', 5)`, which the crate has no method for.
const PERF_EVENT_IOC_SET_OUTPUT: libc::Ioctl = 0x2405;

/// The reading end of a ring.
pub struct RingReader {
    pub cpu: Cpu,
    pub ring: Ring,
    pub size_bytes: usize,
    pub sampler: Sampler,
    /// For polling.
    pub descriptor: std::fs::File,
}

/// The rings, as something that events can be pointed at.
pub struct Rings {
    owners: Vec<(Cpu, Ring, Counter)>,
    pub stack_ring_size: ByteSize,
}

impl Rings {
    /// Maps the rings. Default ones shrink until they fit the limit on locked memory.
    pub fn map(
        factory: &EventFactory,
        cpus: &[Cpu],
        requested: Option<ByteSize>,
        notices: &mut Vec<Notice>,
    ) -> Result<(Self, Vec<RingReader>), Error> {
        if let Some(ByteSize(bytes)) = requested {
            let bytes = bytes.next_power_of_two();
            return Self::map_sized(factory, cpus, bytes, bytes);
        }
        let wanted_bytes = default_stack_ring_bytes(cpus.len());
        let mut bytes = wanted_bytes;
        loop {
            match Self::map_sized(factory, cpus, bytes / 4, bytes) {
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
        timeline_bytes: u64,
        stack_bytes: u64,
    ) -> Result<(Self, Vec<RingReader>), Error> {
        let page_bytes = rustix::param::page_size() as u64;
        let (mut owners, mut readers) = (Vec::new(), Vec::new());
        for &cpu in cpus {
            for (ring, bytes) in [(Ring::Timeline, timeline_bytes), (Ring::Stacks, stack_bytes)] {
                let bytes = bytes.max(page_bytes);
                let failed = |source| Error::from_kernel("open a ring buffer", source);
                let target = (Proc::CURRENT, config::Cpu(cpu.0)).into();
                let owner = factory.ring_owner(target, (bytes / 8) as u32).map_err(failed)?;
                let sampler = owner
                    .sampler((bytes / page_bytes).ilog2() as u8)
                    .map_err(|source| Error::Ring { size: ByteSize(bytes), source })?;
                let descriptor = owner.file().try_clone().map_err(failed)?;
                readers.push(RingReader {
                    cpu,
                    ring,
                    size_bytes: bytes as usize,
                    sampler,
                    descriptor,
                });
                owners.push((cpu, ring, owner));
            }
        }
        Ok((Self { owners, stack_ring_size: ByteSize(stack_bytes) }, readers))
    }

    /// Makes `event` write into one of `cpu`'s rings.
    pub fn connect(&self, event: &Counter, cpu: Cpu, ring: Ring) -> io::Result<()> {
        let owner = self.owners.iter().find(|owner| (owner.0, owner.1) == (cpu, ring));
        let (.., owner) = owner.ok_or(io::ErrorKind::NotFound)?;
        let (event, owner) = (event.file().as_raw_fd(), owner.file().as_raw_fd());
        // SAFETY: this request takes a descriptor by value and touches no memory of ours.
        match unsafe { libc::ioctl(event, PERF_EVENT_IOC_SET_OUTPUT, owner) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// A timeline ring is a quarter of this.
fn default_stack_ring_bytes(cpus: usize) -> u64 {
    let share = TOTAL_BYTES * 4 / 5 / cpus.max(1) as u64;
    1 << share.clamp(*STACK_RING_BYTES.start(), *STACK_RING_BYTES.end()).ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_rings_stay_under_the_stated_total() {
        for cpus in 1..=256 {
            let stack_bytes = default_stack_ring_bytes(cpus);
            assert!(stack_bytes.is_power_of_two());
            assert!((stack_bytes + stack_bytes / 4) * cpus as u64 <= 320 << 20, "{cpus} CPUs");
        }
    }
}
