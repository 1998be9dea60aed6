//! Opens events on the targets and points them at the rings.

use std::fs::File;
use std::io;

use offtrace_format::{Cpu, Tid};
use perf_event_open::config::{self, Proc, Target};
use perf_event_open::count::Counter;
use rustc_hash::FxHashSet;
use rustix::process::{Resource, getrlimit};

use super::events::{EventFactory, Reach};
use super::parse::{RingKind, Switches};
use super::rings::Rings;
use super::uprobes::{self, Breakpoint};
use crate::Notice;
use crate::base::host::cgroup::Cgroup;
use crate::base::raw::BreakpointEvent;
use crate::source::targets::Selection;

/// Threads born while attaching need another round. A target that breeds faster than that gets
/// CPU-wide events.
const MAX_ROUNDS: usize = 8;
/// Kept for /proc and the output, beside a quarter of the limit for the targets' binaries.
const SPARE_DESCRIPTORS: u64 = 64;
/// Beyond this, attaching takes long and every fork in the target has many events to copy.
const MAX_TASK_EVENTS: u64 = 8192;

/// An open event, which records until it is dropped.
pub struct Attached {
    pub cpu: Cpu,
    pub kind: RingKind,
    pub role: Role,
    pub is_of_cgroup: bool,
    /// It is on a thread, and outlasts its CPU's going offline.
    pub is_of_task: bool,
    pub event: Counter,
}

/// When an event is enabled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Always,
    /// Below the largest rate of stacks.
    EverySwitch,
    /// Above it.
    SomeSwitches,
    WakerStacks,
}

pub struct Attacher<'a> {
    factory: &'a EventFactory,
    rings: &'a Rings,
    cpus: &'a [Cpu],
    attached: Vec<Attached>,
}

impl<'a> Attacher<'a> {
    pub fn new(factory: &'a EventFactory, rings: &'a Rings, cpus: &'a [Cpu]) -> Self {
        Self { factory, rings, cpus, attached: Vec::new() }
    }

    pub fn into_events(self) -> Vec<Attached> {
        self.attached
    }

    /// Opens the perf capture's events. Returns whether they see whole CPUs.
    pub fn attach(
        &mut self,
        selection: Option<&Selection>,
        launcher: Option<Tid>,
        notices: &mut Vec<Notice>,
    ) -> io::Result<bool> {
        let before = self.attached.len();
        let is_attached = match (selection, launcher) {
            // It fails where the perf_event controller is not in that hierarchy.
            (Some(Selection::Cgroup(cgroup)), _) => self
                .attach_cgroup(cgroup)
                .map_err(|cause| notices.push(Notice::NoCgroupEvents(cause.to_string())))
                .is_ok(),
            // A task's own event costs each of its switches a microsecond, even if it writes nothing.
            _ if self.factory.switches != Switches::OfEachTask => false,
            (Some(Selection::All), _) | (None, None) => false,
            (Some(selection), _) => self.attach_tasks(selection)?,
            // Dormant events on a thread of ours. Its child inherits them, and the exec wakes them.
            (None, Some(Tid(parent))) => {
                self.attach_each_cpu(|cpu| (Proc(parent), cpu).into(), Reach::Launched, true)?;
                true
            }
        };
        if !is_attached {
            self.attached.truncate(before);
            self.attach_whole_cpus()?;
        }
        Ok(!is_attached)
    }

    pub fn attach_whole_cpus(&mut self) -> io::Result<()> {
        self.attach_each_cpu(|cpu| (Proc::ALL, cpu).into(), Reach::Itself, true)
    }

    pub fn attach_cgroup(&mut self, cgroup: &Cgroup) -> io::Result<()> {
        let (before, folder) = (self.attached.len(), File::open(&cgroup.folder)?);
        self.attach_each_cpu(|cpu| (config::Cgroup(&folder), cpu).into(), Reach::Itself, true)?;
        self.attached[before..].iter_mut().for_each(|event| event.is_of_cgroup = true);
        Ok(())
    }

    /// Opens what the eBPF capture leaves to perf. `filter` is a program for samples of running time.
    pub fn attach_for_programs(
        &mut self,
        filter: Option<&File>,
        mut take_stack_event: impl FnMut(Cpu, &File) -> io::Result<()>,
    ) -> io::Result<()> {
        self.attach_each_cpu(|cpu| (Proc::ALL, cpu).into(), Reach::Itself, false)?;
        for &cpu in self.cpus {
            let stacks = self.factory.requested_stacks(whole(cpu))?;
            take_stack_event(cpu, stacks.file())?;
            self.keep(stacks, cpu, RingKind::Stacks, Role::Always)?;
            if let Some(samples) = self.factory.running_samples(whole(cpu), Reach::Itself) {
                let samples = samples?;
                filter.map_or(Ok(()), |program| samples.attach_bpf(program))?;
                self.keep(samples, cpu, RingKind::Running, Role::Always)?;
            }
        }
        Ok(())
    }

    /// Returns whether wake-ups are recorded. The recording goes on without them.
    pub fn add_wakeups(&mut self, notices: &mut Vec<Notice>) -> bool {
        let before = self.attached.len();
        let result = self.cpus.iter().try_for_each(|&cpu| {
            if let Some(event) = self.factory.wakeups(whole(cpu)) {
                self.keep(event?, cpu, RingKind::Timeline, Role::Always)?;
            }
            self.factory
                .waker_stacks(whole(cpu))
                .map_or(Ok(()), |event| self.keep(event?, cpu, RingKind::Stacks, Role::WakerStacks))
        });
        if let Err(cause) = result {
            self.attached.truncate(before);
            notices.push(Notice::NoWakeups(cause.to_string()));
        }
        self.attached.len() > before
    }

    /// The recording goes on without a group of clues that cannot be opened.
    pub fn add_clues(&mut self) {
        for group in &self.factory.tracepoints.clues {
            let before = self.attached.len();
            let result = group.iter().try_for_each(|layout| {
                self.cpus.iter().try_for_each(|&cpu| {
                    let event = self.factory.clues(layout, whole(cpu))?;
                    self.keep(event, cpu, RingKind::Timeline, Role::Always)
                })
            });
            if result.is_err() {
                self.attached.truncate(before);
            }
        }
    }

    /// Returns the id of each CPU's event.
    pub fn add_breakpoint(&mut self, breakpoint: &Breakpoint) -> io::Result<Vec<BreakpointEvent>> {
        let cpus = self.cpus;
        let add = |&cpu| {
            let event = uprobes::open(self.factory, breakpoint, cpu)?;
            let id = BreakpointEvent(event.id()?);
            self.keep(event, cpu, RingKind::Marks, Role::Always).map(|()| id)
        };
        cpus.iter().map(add).collect()
    }

    /// Returns false when events for each thread will not do.
    ///
    /// A thread born meanwhile may inherit events and get its own as well. The join drops the
    /// doubled records.
    fn attach_tasks(&mut self, selection: &Selection) -> io::Result<bool> {
        let mut done = FxHashSet::default();
        for _ in 0..MAX_ROUNDS {
            let mut tasks = selection.watched_tasks();
            tasks.retain(|task| done.insert(task.tid));
            if tasks.is_empty() {
                return Ok(true);
            }
            let per_cpu = 4 + usize::from(self.factory.samples_running());
            if (per_cpu * done.len() * self.cpus.len()) as u64 > self.descriptor_budget() {
                return Ok(false);
            }
            for task in tasks {
                let target = |cpu| (Proc(task.tid.0), cpu).into();
                let result = match selection {
                    Selection::Processes { children: true, .. } => {
                        self.attach_each_cpu(target, Reach::Descendants, true)
                    }
                    Selection::Threads(named) => {
                        self.attach_each_cpu(target, Reach::Threads, named.contains(&task))
                    }
                    _ => self.attach_each_cpu(target, Reach::Threads, true),
                };
                match result.as_ref().map_err(io::Error::raw_os_error) {
                    // The thread has ended since it was listed.
                    Ok(()) | Err(Some(libc::ESRCH)) => {}
                    // CAP_PERFMON may trace every CPU, yet not another user's thread.
                    Err(Some(libc::EMFILE | libc::EACCES)) => return Ok(false),
                    Err(_) => return result.map(|()| false),
                }
            }
        }
        Ok(false)
    }

    fn descriptor_budget(&self) -> u64 {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        limit
            .saturating_sub(SPARE_DESCRIPTORS + limit / 4 + 32 * self.cpus.len() as u64)
            .min(MAX_TASK_EVENTS)
    }

    /// An inherited event cannot span CPUs, so each CPU needs its own.
    fn attach_each_cpu(
        &mut self,
        target: impl Fn(config::Cpu) -> Target,
        reach: Reach,
        is_recorded: bool,
    ) -> io::Result<()> {
        // A thread's events can be opened for a CPU that is offline, and are ready when it comes up.
        let (is_of_task, before) = (reach != Reach::Itself, self.attached.len());
        for &cpu in if is_of_task { self.rings.cpus() } else { self.cpus } {
            let target = target(config::Cpu(cpu.0));
            let tasks = self.factory.tasks(target.clone(), reach)?;
            self.keep(tasks, cpu, RingKind::Tasks, Role::Always)?;
            if !is_recorded {
                continue;
            }
            let switches = self.factory.switches(target.clone(), reach)?;
            self.keep(switches, cpu, RingKind::Timeline, Role::Always)?;
            if let Some(records) = self.factory.spare_switch_records(target.clone()) {
                self.keep(records?, cpu, RingKind::Timeline, Role::EverySwitch)?;
            }
            // A tracepoint serves its newest event first, so a stack precedes its switch.
            let twin = self.factory.sparse_period.map(|period| (period, Role::SomeSwitches));
            for (period, role) in [(1, Role::EverySwitch)].into_iter().chain(twin) {
                let samples = self.factory.switch_stacks(target.clone(), reach, period)?;
                self.keep(samples, cpu, RingKind::Stacks, role)?;
            }
            if let Some(samples) = self.factory.running_samples(target, reach) {
                self.keep(samples?, cpu, RingKind::Running, Role::Always)?;
            }
        }
        self.attached[before..].iter_mut().for_each(|event| event.is_of_task = is_of_task);
        Ok(())
    }

    fn keep(&mut self, event: Counter, cpu: Cpu, kind: RingKind, role: Role) -> io::Result<()> {
        self.rings.connect(event.file(), cpu, kind)?;
        self.attached.push(Attached {
            cpu,
            kind,
            role,
            is_of_cgroup: false,
            is_of_task: false,
            event,
        });
        Ok(())
    }
}

fn whole(cpu: Cpu) -> Target {
    (Proc::ALL, config::Cpu(cpu.0)).into()
}
