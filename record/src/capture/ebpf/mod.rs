//! The eBPF capture: programs that write compact events for the targets only, and that choose in the
//! kernel which waits get a stack.

mod btf;
mod error;
mod layout;
mod memory;
mod rings;
mod settings;
mod sockets;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use aya::maps::{HashMap, Map, MapData};
use aya::programs::{BtfTracePoint, Program};
use aya::{Btf, Ebpf, EbpfLoader, Endianness};
use offtrace_format::{Cpu, Tid};
use rustix::thread::CapabilitySet;

use super::targets::Selection;
use crate::host::{privilege, proc};
use crate::raw::SiteRequest;
use crate::{ByteSize, Options};
pub use error::LoadError;
use layout::{Event, Settings, Shared, Site, scope};
use memory::{Element, MappedArray};
pub use rings::EventRings;
pub use sockets::NotedSockets;

const OBJECT: &[u8] = aya::include_bytes_aligned!("programs/scheduler.o");
const CALIBRATION_TRIES: usize = 20;
/// Where the count of hard interrupts begins: most kernels have the first, the newest the second.
const HARDIRQ_SHIFTS: [u32; 2] = [16, 24];
/// On x86-64 the top bit of the preempt count is a flag.
const COUNT_BITS: u32 = u32::MAX >> 1;
/// A process that is forked while its parent is being marked is found in the next round.
const MAX_MARKING_ROUNDS: usize = 8;
/// Hooks that tell what lies behind a wait. A kernel may lack some. Each needs those before it in
/// its group, which take back what it notes.
const QUOTA_HOOKS: &[&[&str]] =
    &[&["hrtimer_expire_exit", "hrtimer_expire_entry"], &["sched_migrate_task"]];
/// The same, for wake-ups alone.
const WAKER_HOOKS: &[&[&str]] = &[
    &["timer_expire_exit", "timer_expire_entry"],
    &["napi_poll", "netif_receive_skb", "netif_rx"],
];

/// The attached programs. Dropping this, or the recorder's death, takes them out of the kernel.
pub struct Programs {
    object: Ebpf,
    shared: MappedArray<Shared>,
    marks: MappedArray<AtomicU64>,
    sites: HashMap<MapData, u64, Site>,
    stacks: HashMap<MapData, u32, i32>,
}

impl Programs {
    /// They write nothing until [`start`](Self::start). `ring_size` is a power of two.
    pub fn load(
        options: &Options,
        selection: Option<&Selection>,
        cpus: &[Cpu],
        ring_size: ByteSize,
    ) -> Result<(Self, EventRings), LoadError> {
        let has_both = privilege::has(CapabilitySet::BPF) && privilege::has(CapabilitySet::PERFMON);
        if !has_both && !privilege::has(CapabilitySet::SYS_ADMIN) {
            return Err(LoadError::Unprivileged);
        }
        let btf = std::fs::read("/sys/kernel/btf/vmlinux").map_err(|_| LoadError::NoBtf)?;
        let ring_slots = (ring_size.0 / size_of::<Event>() as u64) as u32;
        let settings = settings::choose(&btf, options, selection, ring_slots)?;
        let cpu_count = cpus.iter().map(|cpu| cpu.0 + 1).max().unwrap_or(1);
        let mut object = EbpfLoader::new()
            .override_global("settings", &settings, true)
            .map_max_entries("cpus", cpu_count)
            .map_max_entries("events", cpu_count.saturating_mul(ring_slots))
            .load(OBJECT)
            .map_err(LoadError::refused)?;
        let mut programs = Self {
            shared: map_array(&object, "shared")?,
            marks: map_array(&object, "marks")?,
            sites: take_table(&mut object, "sites")?,
            stacks: take_table(&mut object, "stacks")?,
            object,
        };
        let btf = Btf::parse(&{ btf }, Endianness::default()).map_err(LoadError::refused)?;
        programs.attach_all(&{ btf }, &settings, options)?;
        let object = &programs.object;
        let rings = EventRings::new(
            map_array(object, "shared")?,
            map_array(object, "cpus")?,
            map_array(object, "events")?,
        );
        options.max_stack_rate.inspect(|&rate| rings.set_busy_rate(rate));
        Ok((programs, rings))
    }

    fn attach_all(
        &mut self,
        btf: &Btf,
        settings: &Settings,
        options: &Options,
    ) -> Result<(), LoadError> {
        let hooks: &[&str] = match settings.scope {
            scope::PROCESSES => &["sched_process_fork"],
            scope::THREADS => &["sched_process_fork", "sched_process_exec"],
            scope::CGROUP => &["cgroup_attach_task", "cgroup_mkdir"],
            _ => &[],
        };
        for name in ["sched_waking", "sched_switch"].iter().chain(hooks) {
            attach(self.tracepoint(name)?, name, btf)?;
        }
        // Older kernels lack it.
        let _ = attach(self.tracepoint("sched_exit_tp")?, "sched_exit_tp", btf);
        self.calibrate()?;
        if !options.wakeups {
            self.tracepoint("sched_waking")?.unload().map_err(LoadError::refused)?;
        }
        for group in QUOTA_HOOKS.iter().chain(WAKER_HOOKS.iter().filter(|_| options.wakeups)) {
            let _ = group.iter().try_for_each(|name| attach(self.tracepoint(name)?, name, btf));
        }
        Ok(())
    }

    fn tracepoint(&mut self, name: &str) -> Result<&mut BtfTracePoint, LoadError> {
        match self.object.program_mut(name) {
            Some(Program::BtfTracePoint(program)) => Ok(program),
            _ => Err(LoadError::missing(name)),
        }
    }

    /// The layout of the preempt count differs between kernels. A timer wakes this thread from a
    /// hard interrupt, and shows it; with `PREEMPT_RT` it does not.
    fn calibrate(&self) -> Result<(), LoadError> {
        let shared = &self.shared[0];
        shared.calibrating_tid.store(proc::own_tid().0, Ordering::SeqCst);
        let shift = (0..CALIBRATION_TRIES).find_map(|_| {
            std::thread::sleep(Duration::from_micros(500));
            let count = shared.calibration_count.load(Ordering::SeqCst) & COUNT_BITS;
            count.checked_ilog2().filter(|shift| HARDIRQ_SHIFTS.contains(shift))
        });
        let shift = shift.ok_or(LoadError::UnknownInterrupts)?;
        shared.hardirq_mask.store(COUNT_BITS >> shift << shift, Ordering::SeqCst);
        Ok(())
    }

    pub fn take_sockets(&mut self) -> Option<NotedSockets> {
        take_table(&mut self.object, "sockets").ok().map(NotedSockets)
    }

    /// Makes the programs take `cpu`'s stacks through this `BPF_OUTPUT` event.
    pub fn send_stacks_to(&mut self, cpu: Cpu, event: &File) -> io::Result<()> {
        self.stacks.insert(cpu.0, event.as_raw_fd(), 0).map_err(io::Error::other)
    }

    /// A program for a perf event, which then samples only the targets.
    pub fn sample_filter(&mut self) -> io::Result<File> {
        let Some(Program::PerfEvent(program)) = self.object.program_mut("running_sample") else {
            return Err(io::ErrorKind::NotFound.into());
        };
        let one_line = |error| io::Error::other(LoadError::refused(error));
        program.load().map_err(one_line)?;
        Ok(program.fd().map_err(one_line)?.as_fd().try_clone_to_owned()?.into())
    }

    /// Events flow from now on: for the selection, or else for the children of `launcher`.
    pub fn start(&self, selection: Option<&Selection>, launcher: Option<Tid>) {
        let launcher = launcher.filter(|_| selection.is_none());
        self.shared[0].launcher_tid.store(launcher.map_or(0, |tid| tid.0), Ordering::SeqCst);
        if let Some(Selection::Cgroup(cgroup)) = selection {
            self.follow_cgroup(cgroup.inode());
        }
        self.shared[0].is_on.store(1, Ordering::SeqCst);
        for _ in 0..MAX_MARKING_ROUNDS {
            let ids: Vec<u32> = match selection {
                Some(Selection::Threads(tasks)) => tasks.iter().map(|task| task.tid.0).collect(),
                Some(processes @ Selection::Processes { .. }) => {
                    processes.processes().iter().map(|pid| pid.0).collect()
                }
                _ => return,
            };
            if ids.into_iter().filter(|&id| self.mark(id)).count() == 0 {
                return;
            }
        }
    }

    /// Returns whether the mark is new.
    fn mark(&self, id: u32) -> bool {
        let (word, bit) = (self.marks.get(id as usize / 64), 1 << (id % 64));
        word.is_some_and(|word| word.fetch_or(bit, Ordering::SeqCst) & bit == 0)
    }

    pub fn follow_cgroup(&self, id: u64) {
        self.shared[0].cgroup_id.store(id, Ordering::SeqCst);
    }

    /// A site that the kernel has forgotten needs nothing: it is sampled as a new one.
    pub fn steer(&mut self, request: SiteRequest) {
        match request {
            SiteRequest::Resample(key) => drop(self.sites.remove(&key.get())),
            SiteRequest::SampleOften(key) => {
                if let Ok(mut site @ Site { is_mixed: 0, .. }) = self.sites.get(&key.get(), 0) {
                    (site.is_mixed, site.due) = (1, 0);
                    let _ = self.sites.insert(key.get(), site, 0);
                }
            }
            SiteRequest::CheckCallers(key, found) => {
                if let Ok(mut site @ Site { is_unwound: 0, .. }) = self.sites.get(&key.get(), 0) {
                    (site.is_unwound, site.returns) = (1, found.slots);
                    (site.return_count, site.near_words) = (found.count, found.near_words);
                    let _ = self.sites.insert(key.get(), site, 0);
                }
            }
        }
    }
}

fn attach(program: &mut BtfTracePoint, name: &str, btf: &Btf) -> Result<(), LoadError> {
    program
        .load(name, btf)
        .and_then(|()| program.attach())
        .map(drop)
        .map_err(|error| LoadError::of_program(name, error))
}

fn map_array<T: Element>(object: &Ebpf, name: &str) -> Result<MappedArray<T>, LoadError> {
    match object.map(name) {
        Some(Map::Array(data)) => MappedArray::new(data).map_err(LoadError::refused),
        _ => Err(LoadError::missing(name)),
    }
}

/// aya fills an array of perf events only with events of its own, so that is written as a table.
fn take_table<K: aya::Pod, V: aya::Pod>(
    object: &mut Ebpf,
    name: &str,
) -> Result<HashMap<MapData, K, V>, LoadError> {
    match object.take_map(name) {
        Some(Map::LruHashMap(data) | Map::PerfEventArray(data)) => {
            Map::HashMap(data).try_into().map_err(LoadError::refused)
        }
        _ => Err(LoadError::missing(name)),
    }
}
