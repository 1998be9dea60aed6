//! Each CPU's ring buffers. Large samples have their own, so they never crowd out switches.

use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;

use offtrace_format::Cpu;
use perf_event_open::config::{self, Proc};
use perf_event_open::count::Counter;
use perf_event_open::sample::Sampler;
use perf_event_open_sys::ioctls;

use super::events::EventFactory;
use super::parse::RingKind;
use crate::base::host::memory;
use crate::{ByteSize, Error, Notice, Options};

/// What the default rings of all CPUs take at most, unless that leaves less than their least sizes.
const TOTAL_BYTES: u64 = 320 << 20;
const STACK_RING_BYTES: RangeInclusive<u64> = 512 << 10..=16 << 20;
/// A sample reserves its whole copy of the stack, so one at every switch can fill 16 MiB in 5 ms.
const UNLIMITED_STACK_RING_BYTES: RangeInclusive<u64> = 512 << 10..=64 << 20;
const PROGRAMS_STACK_RING_BYTES: u64 = 4 << 20;
/// Holds what one CPU can switch between two rounds, however many CPUs there are.
const LEAST_TIMELINE_RING_BYTES: u64 = 1 << 20;
/// Up to this many samples a second, a running thread's ring is small and tells of each at once.
const LOW_SAMPLE_RATE: u32 = 200;
/// Two samples of the largest size.
const SMALLEST_STACK_RING_BYTES: u64 = 128 << 10;

/// The size of each kind of ring.
#[derive(Clone, Copy, Debug)]
pub struct RingSizes {
    requested: Option<ByteSize>,
    stack_bytes: u64,
    least_timeline_bytes: u64,
    /// The other default sizes follow from it.
    base_bytes: u64,
    has_few_samples: bool,
    is_rate_limited: bool,
}

impl RingSizes {
    pub fn new(options: &Options, cpus: usize, kinds: &[RingKind]) -> Self {
        let is_rate_limited = options.max_stack_rate.is_some();
        let range = if is_rate_limited { STACK_RING_BYTES } else { UNLIMITED_STACK_RING_BYTES };
        let total_bytes =
            memory::limit_bytes().map_or(TOTAL_BYTES, |limit| TOTAL_BYTES.min(limit / 8));
        let eighths: u64 = kinds.iter().map(|&kind| eighths(kind)).sum();
        let share = total_bytes * 8 / eighths / cpus.max(1) as u64;
        let stack_bytes = 1 << share.clamp(*range.start(), *range.end()).ilog2();
        let least_timeline_bytes =
            if total_bytes < TOTAL_BYTES { 0 } else { LEAST_TIMELINE_RING_BYTES };
        let has_few_samples = options.on_cpu_hz.is_none_or(|hz| hz <= LOW_SAMPLE_RATE);
        Self {
            requested: options.buffer_size,
            stack_bytes,
            least_timeline_bytes,
            base_bytes: stack_bytes,
            has_few_samples,
            is_rate_limited,
        }
    }

    /// The programs hold stacks to their rate at once, where the perf capture needs a round.
    pub fn expect_few_stacks(&mut self) {
        if self.is_rate_limited {
            self.stack_bytes = self.stack_bytes.min(PROGRAMS_STACK_RING_BYTES);
            self.base_bytes = self.base_bytes.min(2 * PROGRAMS_STACK_RING_BYTES);
        }
    }

    /// A power of two.
    pub fn of(&self, kind: RingKind) -> ByteSize {
        let bytes = match (self.requested, self.base_bytes / 8 * eighths(kind)) {
            (Some(ByteSize(bytes)), _) => bytes.next_power_of_two(),
            (None, _) if kind == RingKind::Stacks => self.stack_bytes,
            (None, bytes) if kind == RingKind::Running && self.has_few_samples => {
                (bytes / 4).max(SMALLEST_STACK_RING_BYTES)
            }
            (None, bytes) if kind == RingKind::Running => bytes.max(SMALLEST_STACK_RING_BYTES),
            (None, bytes) if kind == RingKind::Timeline => bytes.max(self.least_timeline_bytes),
            (None, bytes) => bytes,
        };
        ByteSize(bytes.max(rustix::param::page_size() as u64))
    }
}

/// A ring's default size, in eighths of the stack ring's.
fn eighths(kind: RingKind) -> u64 {
    match kind {
        RingKind::Stacks => 8,
        RingKind::Tasks | RingKind::Marks => 1,
        _ => 2,
    }
}

/// The reading end of a ring.
pub struct MappedRing {
    pub cpu: Cpu,
    pub kind: RingKind,
    /// Its descriptor is ready at every record, and not only when it fills.
    pub tells_of_each: bool,
    pub size_bytes: usize,
    pub sampler: Sampler,
    /// For polling.
    pub descriptor: File,
}

/// The rings, as something that events can be pointed at.
pub struct Rings {
    cpus: Vec<Cpu>,
    owners: Vec<(Cpu, RingKind, Counter)>,
    pub stack_ring_size: ByteSize,
}

impl Rings {
    /// Maps the rings. Default ones shrink until they fit the limit on locked memory.
    pub fn map(
        factory: &EventFactory,
        cpus: &[Cpu],
        kinds: &[RingKind],
        wanted: RingSizes,
        notices: &mut Vec<Notice>,
    ) -> Result<(Self, Vec<MappedRing>), Error> {
        let mut sizes = wanted;
        loop {
            let can_shrink =
                sizes.requested.is_none() && sizes.stack_bytes > SMALLEST_STACK_RING_BYTES;
            match Self::map_sized(factory, cpus, kinds, sizes) {
                Err(Error::Ring { .. }) if can_shrink => {
                    sizes.stack_bytes /= 2;
                    sizes.base_bytes /= 2;
                    sizes.least_timeline_bytes /= 2;
                }
                result => {
                    let has_shrunk = sizes.stack_bytes < wanted.stack_bytes;
                    notices.extend(
                        has_shrunk.then_some(Notice::SmallRings(ByteSize(sizes.stack_bytes))),
                    );
                    return result;
                }
            }
        }
    }

    fn map_sized(
        factory: &EventFactory,
        cpus: &[Cpu],
        kinds: &[RingKind],
        sizes: RingSizes,
    ) -> Result<(Self, Vec<MappedRing>), Error> {
        let page_bytes = rustix::param::page_size() as u64;
        let (mut owners, mut rings) = (Vec::new(), Vec::new());
        for &cpu in cpus {
            for &kind in kinds {
                let size = sizes.of(kind);
                let failed = |source| Error::from_kernel("open a ring buffer", source);
                let target = (Proc::CURRENT, config::Cpu(cpu.0)).into();
                let tells_of_each = kind == RingKind::Running && sizes.has_few_samples;
                let wake_at_bytes = if tells_of_each { 1 } else { (size.0 / 8) as u32 };
                let owner = factory.ring_owner(target, wake_at_bytes).map_err(failed)?;
                let sampler = owner
                    .sampler((size.0 / page_bytes).ilog2() as u8)
                    .map_err(|source| Error::Ring { size, source })?;
                let descriptor = owner.file().try_clone().map_err(failed)?;
                rings.push(MappedRing {
                    cpu,
                    kind,
                    tells_of_each,
                    size_bytes: size.0 as usize,
                    sampler,
                    descriptor,
                });
                owners.push((cpu, kind, owner));
            }
        }
        Ok((
            Self { cpus: cpus.to_vec(), owners, stack_ring_size: sizes.of(RingKind::Stacks) },
            rings,
        ))
    }

    pub fn cpus(&self) -> &[Cpu] {
        &self.cpus
    }

    /// Makes `event` write into one of `cpu`'s rings.
    pub fn connect(&self, event: &File, cpu: Cpu, kind: RingKind) -> io::Result<()> {
        let owner = self.owners.iter().find(|owner| (owner.0, owner.1) == (cpu, kind));
        let (.., owner) = owner.ok_or(io::ErrorKind::NotFound)?;
        // SAFETY: this request takes a descriptor by value and touches no memory of ours.
        match unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), owner.file().as_raw_fd()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Target;

    #[test]
    fn default_rings_stay_under_the_stated_total_and_have_room_for_switches() {
        use RingKind::*;
        let kinds = [Tasks, Timeline, Stacks, Running, SoftwareCounts, HardwareCounts];
        let options = Options { max_stack_rate: None, ..Options::new(Target::All) };
        for (cpus, count) in (1..=1024).flat_map(|cpus| (3..=6).map(move |count| (cpus, count))) {
            let sizes = RingSizes::new(&options, cpus, &kinds[..count]);
            let bytes: Vec<u64> = kinds[..count].iter().map(|&kind| sizes.of(kind).0).collect();
            assert!(sizes.of(Timeline).0 >= 1 << 20);
            assert!(bytes.iter().all(|bytes| bytes.is_power_of_two()));
            assert!(
                bytes.iter().sum::<u64>() <= ((320 << 20) / cpus as u64).max(2 << 20) + (1 << 20),
                "{cpus} CPUs, {count} rings"
            );
        }
    }
}
