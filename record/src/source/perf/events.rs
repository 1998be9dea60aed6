//! Describes and opens the perf events.

use std::io;

use offtrace_format::{Cpu, Nanos};
use perf_event_open::config::{
    self, CallChain, Clock, Inherit, OnExecve, Opts, Proc, RegsMask, SampleOn, Size, Target,
    UseBuildId, WakeUpOn,
};
use perf_event_open::count::Counter;
use perf_event_open::event::sw::Software;
use perf_event_open::event::tp::Tracepoint;

use super::parse::{Parser, SITE_REGISTER_MASK, Switches};
use super::tracepoints::Tracepoints;
use crate::source::perf_record::REGISTER_MASK;
use crate::source::tracepoint::ClueLayout;
use crate::{Options, Unwind};

/// The kernel's cap: a record's size is 16 bits, and a multiple of 8.
const MAX_STACK_COPY_BYTES: u64 = 65_528;
/// The most switches a second that the sparse twin must bring under the limit.
const HIGHEST_RATE: u32 = 600_000;
const PERIODS: std::ops::RangeInclusive<u32> = 17..=997;

/// The twin's period. A prime does not fall into step with a loop in the target.
pub fn sparse_period(max_rate: u32) -> u32 {
    let least = (HIGHEST_RATE / max_rate.max(1)).clamp(*PERIODS.start(), *PERIODS.end());
    let is_prime = |number: &u32| (2..*number).all(|divisor| !number.is_multiple_of(divisor));
    (least..).find(is_prime).unwrap_or(least)
}

/// Which tasks an event sees besides the one that it is opened on, and from when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// No other.
    Itself,
    /// Threads that it creates.
    Threads,
    /// Threads and processes that it creates.
    Descendants,
    /// Its descendants, once they call exec.
    Launched,
}

#[derive(Clone, Debug)]
pub struct EventFactory {
    pub tracepoints: Tracepoints,
    pub switches: Switches,
    unwind: Unwind,
    stack_copy_bytes: u32,
    waker_stacks: bool,
    /// The period of the twin that samples above the limit.
    pub sparse_period: Option<u32>,
    pub running_period: Option<Nanos>,
    /// Linux 6.0 can say how many records an event lost.
    counts_loss: bool,
    /// Linux 5.13 can inherit into threads alone.
    inherits_threads: bool,
}

impl EventFactory {
    /// Fails where the host allows no tracing at all.
    pub fn new(options: &Options) -> io::Result<Self> {
        let accepts = |change: fn(&mut Opts)| {
            let mut opts = Opts::default();
            change(&mut opts);
            Counter::new(Software::Dummy, (Proc::CURRENT, config::Cpu::ALL), opts).map(drop)
        };
        accepts(|_| ())?;
        Ok(Self {
            tracepoints: Tracepoints::default(),
            switches: Switches::FromPrograms,
            unwind: options.unwind,
            stack_copy_bytes: (options.stack_size.0.min(MAX_STACK_COPY_BYTES) & !7) as u32,
            waker_stacks: options.waker_stacks,
            sparse_period: options.max_stack_rate.map(sparse_period),
            running_period: None,
            counts_loss: accepts(|opts| opts.stat_format.lost_records = true).is_ok(),
            inherits_threads: accepts(|opts| opts.inherit = Some(Inherit::NewThread)).is_ok(),
        })
    }

    /// A parser for what these events write.
    pub fn parser(&self) -> Parser {
        Parser {
            switches: self.switches,
            switch: self.tracepoints.switch.clone(),
            waking: self.tracepoints.waking.clone(),
            clues: self.tracepoints.clues.concat(),
            has_stack_copy: self.unwind == Unwind::Dwarf,
            running_period: self.running_period.unwrap_or_default(),
        }
    }

    pub fn may_trace_cpu(&self, cpu: Cpu) -> bool {
        Counter::new(Software::Dummy, (Proc::ALL, config::Cpu(cpu.0)), Opts::default()).is_ok()
    }

    pub fn samples_running(&self) -> bool {
        self.running_period.is_some()
    }

    /// An event that writes nothing and only holds a ring, which so outlives every target.
    pub fn ring_owner(&self, target: Target, wake_at_bytes: u32) -> io::Result<Counter> {
        let mut opts = self.common(Reach::Itself);
        opts.wake_up.on = WakeUpOn::Bytes(wake_at_bytes);
        Counter::new(Software::Dummy, target, opts)
    }

    /// Forks, exits, names and executable mappings.
    pub fn tasks(&self, target: Target, reach: Reach) -> io::Result<Counter> {
        let mut opts = self.common(reach);
        opts.extra_record.task = true;
        opts.extra_record.comm = true;
        opts.extra_record.mmap.ext = Some(UseBuildId(false));
        Counter::new(Software::Dummy, target, opts)
    }

    /// A small sample with the site at every switch-out, and switch records where they are needed.
    pub fn switches(&self, target: Target, reach: Reach) -> io::Result<Counter> {
        let mut opts = self.sampling(reach);
        opts.sample_format.user_regs = Some(RegsMask(SITE_REGISTER_MASK));
        opts.extra_record.ctx_switch = self.switches != Switches::FromSamples;
        self.at_switches(target, opts)
    }

    /// Switch records beside samples that tell the same. Some kernels do not fire `sched_switch` for
    /// every task that leaves a CPU, and then only a record tells of the switch-in that follows.
    pub fn spare_switch_records(&self, target: Target) -> Option<io::Result<Counter>> {
        let mut opts = self.common(Reach::Itself);
        opts.extra_record.ctx_switch = true;
        (self.switches == Switches::FromSamples)
            .then(|| Counter::new(Software::Dummy, target, opts))
    }

    /// A sample with stacks at one switch-out in `period`. Only that of period 1 starts enabled.
    pub fn switch_stacks(&self, target: Target, reach: Reach, period: u32) -> io::Result<Counter> {
        // Every later exec would enable it again, whatever the rate. A sample from before the first
        // exec has no switch record to go with, and is dropped.
        let reach = if reach == Reach::Launched { Reach::Descendants } else { reach };
        let mut opts = self.with_stacks(self.sampling(reach));
        (opts.enable, opts.sample_on) = (period == 1, SampleOn::Count(period.into()));
        let event = self.at_switches(target, opts)?;
        if self.tracepoints.switch.is_some() {
            // The idle task has no stack worth taking. The filter is private to this event.
            event.with_ftrace_filter(c"prev_pid != 0")?;
        }
        Ok(event)
    }

    fn at_switches(&self, target: Target, opts: Opts) -> io::Result<Counter> {
        match &self.tracepoints.switch {
            Some(layout) => Counter::new(Tracepoint { id: layout.id }, target, opts),
            None => Counter::new(Software::CtxSwitch, target, opts),
        }
    }

    /// A sample with stacks whenever an eBPF program asks for one.
    pub fn requested_stacks(&self, target: Target) -> io::Result<Counter> {
        Counter::new(Software::BpfOutput, target, self.with_stacks(self.sampling(Reach::Itself)))
    }

    /// Samples of running threads. The CPU clock is a timer, so it needs no PMU.
    pub fn running_samples(&self, target: Target, reach: Reach) -> Option<io::Result<Counter>> {
        let mut opts = self.with_stacks(self.sampling(reach));
        (opts.exclude.idle, opts.sample_on) = (true, SampleOn::Count(self.running_period?.0));
        Some(Counter::new(Software::CpuClock, target, opts))
    }

    /// Wake-ups need a CPU-wide event: a task's own misses those that others cause.
    pub fn wakeups(&self, target: Target) -> Option<io::Result<Counter>> {
        let id = self.tracepoints.waking.as_ref()?.id;
        Some(Counter::new(Tracepoint { id }, target, self.sampling(Reach::Itself)))
    }

    pub fn clues(&self, layout: &ClueLayout, target: Target) -> io::Result<Counter> {
        // Its records would mean something else without the filter.
        let opts = Opts { enable: false, ..self.sampling(Reach::Itself) };
        let event = Counter::new(Tracepoint { id: layout.id }, target, opts)?;
        event.with_ftrace_filter(&layout.filter)?;
        event.enable()?;
        Ok(event)
    }

    /// The wakers' stacks have an event of their own, which can pause while the wake-ups go on.
    pub fn waker_stacks(&self, target: Target) -> Option<io::Result<Counter>> {
        let id = self.tracepoints.waking.as_ref().filter(|_| self.waker_stacks)?.id;
        Some(Counter::new(
            Tracepoint { id },
            target,
            self.with_stacks(self.sampling(Reach::Itself)),
        ))
    }

    pub fn common(&self, reach: Reach) -> Opts {
        let mut opts = Opts {
            enable: reach != Reach::Launched,
            on_execve: (reach == Reach::Launched).then_some(OnExecve::Enable),
            inherit: match reach {
                Reach::Itself => None,
                Reach::Threads if self.inherits_threads => Some(Inherit::NewThread),
                _ => Some(Inherit::NewChild),
            },
            record_id_all: true,
            timer: Some(Clock::Monotonic),
            ..Opts::default()
        };
        opts.record_id_format.task = true;
        opts.record_id_format.time = true;
        opts.stat_format.lost_records = self.counts_loss;
        opts
    }

    fn sampling(&self, reach: Reach) -> Opts {
        let mut opts = Opts { sample_on: SampleOn::Count(1), ..self.common(reach) };
        opts.sample_format.raw = true;
        opts
    }

    fn with_stacks(&self, mut opts: Opts) -> Opts {
        let format = &mut opts.sample_format;
        format.call_chain = Some(CallChain {
            exclude_user: self.unwind == Unwind::None,
            exclude_kernel: false,
            defer_user: false,
            // The host's own maximum.
            max_stack_frames: 0,
        });
        format.user_regs = Some(RegsMask(REGISTER_MASK));
        format.user_stack = (self.unwind == Unwind::Dwarf).then_some(Size(self.stack_copy_bytes));
        opts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_period_is_prime() {
        assert_eq!([1, 10_000, 20_000, u32::MAX].map(sparse_period), [997, 61, 31, 17]);
    }
}
