//! The eBPF capture: programs that write compact events for the targets only, and that choose in the
//! kernel which waits get a stack.

mod btf;
mod command_lines;
mod error;
mod layout;
mod memory;
mod notes;
mod rarities;
mod rings;
mod settings;
mod sockets;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use aya::maps::{Array, HashMap, Map, MapData, MapError, RingBuf};
use aya::programs::{BtfTracePoint, Program};
use aya::{Btf, Ebpf, EbpfLoader, Endianness};
use offtrace_format::{Cpu, Tid};
use rustix::thread::CapabilitySet;

use super::targets::Selection;
use crate::base::host::{privilege, proc};
use crate::base::raw::{SiteKey, SiteRequest};
use crate::{ByteSize, Options};
use btf::KernelTypes;
use command_lines::CommandLineRing;
pub use error::LoadError;
use layout::{Event, KnownSocket, SOCKET_SLOTS, Settings, Shared, Site, scope, site_flag};
use memory::{Element, MappedArray};
use rarities::RarityRing;
pub use rings::EventRings;
use rings::RecordRings;
use sockets::DescriptionRing;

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
/// The same, for signals, exits, file locks and the kernel's own locks.
const PROCESS_HOOKS: &[&[&str]] = &[
    &["sched_process_exit"],
    &["signal_generate", "mark_victim"],
    &["flock_lock_inode", "fcntl_setlk"],
    &["contention_begin"],
];
/// The same, beside the socket calls.
const TCP_HOOKS: &[&[&str]] = &[&["tcp_retransmit_skb"]];
const TRANSFER_HOOKS: [&str; 3] = ["sock_send_length", "sock_recv_length", "sk_data_ready"];
/// It came with Linux 6.5. Before that, `sendfile` passes those hooks by.
const SPLICING_BY_SEND: &str = "splice_to_socket";
/// Each tracepoint with its program.
const SYSTEM_CALL_HOOKS: [(&str, &str); 5] = [
    ("sys_exit_accept", "accept_returns"),
    ("sys_exit_accept4", "accept_returns"),
    ("sys_exit_connect", "connect_returns"),
    ("sys_exit_splice", "splice_returns"),
    ("sys_enter_close", "close_begins"),
];

/// The attached programs. Dropping this, or the recorder's death, takes them out of the kernel.
pub struct Programs {
    object: Ebpf,
    shared: MappedArray<Shared>,
    marks: MappedArray<AtomicU64>,
    sites: HashMap<MapData, u64, Site>,
    stacks: HashMap<MapData, u32, i32>,
    sockets: Array<MapData, KnownSocket>,
    pub has_resume_hook: bool,
    /// The sends, receives and arrivals of the targets' sockets are recorded.
    pub sees_transfers: bool,
    /// The tracepoints that this kernel lacks, or at which it has refused a program.
    pub missing_hooks: Vec<&'static str>,
    skipped_socket_calls: u64,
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
        let cpu_count = cpus.iter().map(|cpu| cpu.0 + 1).max().unwrap_or(1);
        let types = KernelTypes::parse(&btf).ok_or(LoadError::NoBtf)?;
        let settings = settings::choose(&types, options, selection, ring_slots, cpu_count)?;
        let sees_transfers = options.sockets && types.has(SPLICING_BY_SEND);
        drop(types);
        let mut object = EbpfLoader::new()
            .override_global("settings", &settings, true)
            .map_max_entries("cpus", cpu_count)
            .map_max_entries("events", cpu_count.saturating_mul(ring_slots))
            .map_max_entries("notes", cpu_count.saturating_mul(1 << settings.note_ring_bits))
            .load(OBJECT)
            .map_err(LoadError::refused)?;
        let mut programs = Self {
            shared: map_array(&object, "shared")?,
            marks: map_array(&object, "marks")?,
            sites: take_table(&mut object, "sites")?,
            stacks: take_table(&mut object, "stacks")?,
            sockets: take_map(&mut object, "sockets")?,
            has_resume_hook: settings.has_resume_hook != 0,
            sees_transfers,
            missing_hooks: Vec::new(),
            skipped_socket_calls: 0,
            object,
        };
        let btf = Btf::parse(&{ btf }, Endianness::default()).map_err(LoadError::refused)?;
        programs.attach_all(&{ btf }, &settings, options)?;
        let descriptions: RingBuf<MapData> = take_map(&mut programs.object, "descriptions")?;
        let ring = take_map(&mut programs.object, "command_lines")?;
        let rarities = take_map(&mut programs.object, "rarities")?;
        let object = &programs.object;
        let rings = EventRings::new(
            map_array(object, "shared")?,
            map_array(object, "cpus")?,
            map_array(object, "events")?,
            map_array(object, "notes")?,
            RecordRings {
                descriptions: DescriptionRing(descriptions),
                command_lines: CommandLineRing { ring, policy: options.command_lines },
                rarities: RarityRing { ring: rarities, policy: options.command_lines },
            },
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
        let mut hooks =
            vec!["sched_waking", "sched_switch", "sched_process_fork", "sched_process_exec"];
        if settings.scope == scope::CGROUP {
            hooks.extend(["cgroup_attach_task", "cgroup_mkdir"]);
        }
        hooks.extend(self.has_resume_hook.then_some("sched_exit_tp"));
        hooks.extend(TRANSFER_HOOKS.iter().filter(|_| self.sees_transfers));
        for name in hooks {
            attach(self.tracepoint(name)?, name, btf)?;
        }
        self.calibrate()?;
        if !options.wakeups {
            self.tracepoint("sched_waking")?.unload().map_err(LoadError::refused)?;
        }
        let for_wakers = WAKER_HOOKS.iter().filter(|_| options.wakeups);
        let for_sockets = if self.sees_transfers { TCP_HOOKS } else { &[] };
        for group in QUOTA_HOOKS.iter().chain(PROCESS_HOOKS).chain(for_wakers).chain(for_sockets) {
            let is_missing = |name: &&&str| {
                self.tracepoint(name).and_then(|program| attach(program, name, btf)).is_err()
            };
            let missing = group.iter().find(is_missing);
            self.missing_hooks.extend(missing);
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

    /// The programs for the socket calls that are neither sends nor receives, with their tracepoints.
    pub fn system_call_programs(&mut self) -> io::Result<Vec<(&'static str, File)>> {
        let load = |&(tracepoint, name): &(&'static str, &str)| {
            Ok((tracepoint, self.load_for_perf(name)?))
        };
        SYSTEM_CALL_HOOKS.iter().map(load).collect()
    }

    /// The programs describe it when data first arrives. One that they know already stays as it is.
    pub fn follow_socket(&mut self, inode: u64, user: Tid) {
        let (inode, slot) = (inode as u32, inode as u32 % SOCKET_SLOTS);
        if self.sockets.get(&slot, 0).is_ok_and(|known| known.inode != inode) {
            let _ = self.sockets.set(
                slot,
                KnownSocket { inode, tid: user.0, ..KnownSocket::default() },
                0,
            );
        }
    }

    /// A program is not run on a CPU where it has been interrupted or preempted.
    pub fn take_skipped_socket_calls(&mut self) -> u64 {
        let skipped = |name: &&str| {
            let descriptor = self.object.program(name)?.fd().ok()?.as_fd().as_raw_fd();
            let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
            info.lines()
                .find_map(|line| line.strip_prefix("recursion_misses:")?.trim().parse::<u64>().ok())
        };
        let total = TRANSFER_HOOKS.iter().filter_map(skipped).sum();
        total - std::mem::replace(&mut self.skipped_socket_calls, total).min(total)
    }

    /// Makes the programs take `cpu`'s stacks through this `BPF_OUTPUT` event.
    pub fn send_stacks_to(&mut self, cpu: Cpu, event: &File) -> io::Result<()> {
        self.stacks.insert(cpu.0, event.as_raw_fd(), 0).map_err(io::Error::other)
    }

    /// A program for a perf event, which then samples only the targets.
    pub fn sample_filter(&mut self) -> io::Result<File> {
        self.load_for_perf("running_sample")
    }

    fn load_for_perf(&mut self, name: &str) -> io::Result<File> {
        let program = self.object.program_mut(name).ok_or(io::ErrorKind::NotFound)?;
        let one_line = |error| io::Error::other(LoadError::of_program(name, error));
        if program.fd().is_err() {
            match program {
                Program::PerfEvent(program) => program.load().map_err(one_line)?,
                Program::TracePoint(program) => program.load().map_err(one_line)?,
                _ => return Err(io::ErrorKind::InvalidInput.into()),
            }
        }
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
    pub fn steer(&mut self, request: &SiteRequest) {
        let flag = |flag, is_set: &bool| if *is_set { flag } else { 0 };
        match request {
            SiteRequest::Resample(key) => drop(self.sites.remove(&key.get())),
            SiteRequest::SampleOften { key, is_interpreted } => {
                self.add_flag(*key, site_flag::MIXED, |site| {
                    site.flags |= flag(site_flag::INTERPRETED, is_interpreted);
                    site.due = 0;
                })
            }
            SiteRequest::CheckCallers { key, returns, is_interpreted } => {
                self.add_flag(*key, site_flag::UNWOUND, |site| {
                    site.flags |= flag(site_flag::INTERPRETED, is_interpreted);
                    site.flags |= flag(site_flag::WHOLE, &returns.is_whole);
                    (site.returns, site.return_count) = (returns.slots, returns.count);
                })
            }
            SiteRequest::CheckAlways(key) => self.add_flag(*key, site_flag::SHARED, |_| ()),
        }
    }

    /// `change` is made too, unless the site has the flag already.
    fn add_flag(&mut self, key: SiteKey, flag: u8, change: impl FnOnce(&mut Site)) {
        if let Ok(mut site) = self.sites.get(&key.get(), 0)
            && site.flags & flag == 0
        {
            site.flags |= flag;
            change(&mut site);
            let _ = self.sites.insert(key.get(), site, 0);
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

fn take_map<T: TryFrom<Map, Error = MapError>>(
    object: &mut Ebpf,
    name: &str,
) -> Result<T, LoadError> {
    let map = object.take_map(name).ok_or_else(|| LoadError::missing(name))?;
    map.try_into().map_err(LoadError::refused)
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
