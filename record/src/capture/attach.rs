//! Opens events on the targets and points them at the rings.

use std::fs::File;
use std::io;

use offtrace_format::{Cpu, Tid};
use perf_event_open::config::{self, Cgroup, Proc, Target};
use perf_event_open::count::Counter;
use rustc_hash::FxHashSet;
use rustix::process::{Resource, getrlimit};

use super::events::{EventFactory, Reach};
use super::rings::{Lane, Rings};
use super::targets::Selection;
use crate::{Error, Notice};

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
    pub lane: Lane,
    pub role: Role,
    pub event: Counter,
}

/// What the governor knows an event by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Always,
    EverySwitch,
    SomeSwitches,
    Wakeups,
}

pub struct Attacher<'a> {
    factory: &'a EventFactory,
    rings: &'a Rings,
    cpus: &'a [Cpu],
    attached: Vec<Attached>,
    /// The events see more than the targets.
    pub is_cpu_wide: bool,
}

impl<'a> Attacher<'a> {
    pub fn new(factory: &'a EventFactory, rings: &'a Rings, cpus: &'a [Cpu]) -> Self {
        Self { factory, rings, cpus, attached: Vec::new(), is_cpu_wide: false }
    }

    pub fn into_events(self) -> Vec<Attached> {
        self.attached
    }

    /// Opens dormant events on a thread of ours. Its child inherits them, and the exec wakes them.
    pub fn prepare_launch(&mut self, parent: Tid) -> Result<(), Error> {
        self.attach_each_cpu(|cpu| (Proc(parent.0), cpu).into(), Reach::Launched, true)
            .map_err(|source| Error::from_kernel("open the scheduler's events", source))
    }

    pub fn attach(
        &mut self,
        selection: &Selection,
        notices: &mut Vec<Notice>,
    ) -> Result<(), Error> {
        let failed = |source| Error::from_kernel("attach to the target", source);
        let before = self.attached.len();
        let is_attached = match selection {
            Selection::All => false,
            // It fails where the perf_event controller is not in that hierarchy.
            Selection::Cgroup(cgroup) => File::open(&cgroup.folder)
                .and_then(|folder| {
                    self.attach_each_cpu(|cpu| (Cgroup(&folder), cpu).into(), Reach::Itself, true)
                })
                .map_err(|cause| notices.push(Notice::NoCgroupEvents(cause.to_string())))
                .is_ok(),
            _ => self.attach_tasks(selection).map_err(failed)?,
        };
        if is_attached {
            return Ok(());
        }
        self.attached.truncate(before);
        self.is_cpu_wide = true;
        self.attach_each_cpu(|cpu| (Proc::ALL, cpu).into(), Reach::Itself, true).map_err(failed)
    }

    /// Returns whether wake-ups are recorded. The recording goes on without them.
    pub fn add_wakeups(&mut self, notices: &mut Vec<Notice>) -> bool {
        let lane = if self.factory.waker_stacks() { Lane::Stacks } else { Lane::Timeline };
        let before = self.attached.len();
        for &cpu in self.cpus {
            let Some(event) = self.factory.wakeups((Proc::ALL, config::Cpu(cpu.0)).into()) else {
                return false;
            };
            if let Err(cause) = event.and_then(|event| self.keep(event, cpu, lane, Role::Wakeups)) {
                self.attached.truncate(before);
                notices.push(Notice::NoWakeups(cause.to_string()));
                return false;
            }
        }
        true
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
            let per_cpu = 3 + usize::from(self.factory.samples_running());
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
            .saturating_sub(SPARE_DESCRIPTORS + limit / 4 + 24 * self.cpus.len() as u64)
            .min(MAX_TASK_EVENTS)
    }

    /// An inherited event cannot span CPUs, so each CPU needs its own.
    fn attach_each_cpu(
        &mut self,
        target: impl Fn(config::Cpu) -> Target,
        reach: Reach,
        is_recorded: bool,
    ) -> io::Result<()> {
        for &cpu in self.cpus {
            let target = target(config::Cpu(cpu.0));
            let timeline = self.factory.timeline(target.clone(), reach, is_recorded)?;
            self.keep(timeline, cpu, Lane::Timeline, Role::Always)?;
            if !is_recorded {
                continue;
            }
            let twin = self.factory.sparse_period.map(|period| (period, Role::SomeSwitches));
            for (period, role) in [(1, Role::EverySwitch)].into_iter().chain(twin) {
                let samples = self.factory.switch_samples(target.clone(), reach, period)?;
                self.keep(samples, cpu, Lane::Stacks, role)?;
            }
            if let Some(samples) = self.factory.running_samples(target, reach) {
                self.keep(samples?, cpu, Lane::Running, Role::Always)?;
            }
        }
        Ok(())
    }

    fn keep(&mut self, event: Counter, cpu: Cpu, lane: Lane, role: Role) -> io::Result<()> {
        self.rings.connect(event.file(), cpu, lane)?;
        self.attached.push(Attached { cpu, lane, role, event });
        Ok(())
    }
}
