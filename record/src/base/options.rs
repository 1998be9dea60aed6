//! What to record, and how.

use std::ffi::OsString;
use std::path::PathBuf;

use offtrace_format::{Nanos, Pid, Tid};

use crate::{ByteSize, Error, Label, Span, Trigger};

/// Whose waits are recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// [`Options::command`], from its first instruction.
    Command,
    /// Running processes.
    Processes(Vec<Pid>),
    /// Single threads, without the threads or processes that they create.
    Threads(Vec<Tid>),
    /// The threads in a cgroup or below it: its folder, or its path as in `/proc/PID/cgroup`.
    Cgroup(PathBuf),
    /// Every thread that the recorder can see, except its own.
    All,
    /// What `perf record` wrote to this file; `-` is standard input. It needs no privilege, and
    /// only the options about the output apply.
    PerfData(PathBuf),
}

/// What tells the recorder of switches and wake-ups. Both give the same trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Capture {
    /// eBPF where it loads, and otherwise perf
    #[default]
    Auto,
    /// The lowest overhead; needs Linux 5.18 with BTF, and root or CAP_BPF and CAP_PERFMON
    Ebpf,
    /// Perf events alone
    Perf,
}

/// How user stacks are found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unwind {
    /// From a copy of the stack and `.eh_frame`. It needs no frame pointers.
    #[default]
    Dwarf,
    /// By the kernel, along frame pointers. It skips the callers of functions without one.
    FramePointers,
    /// Not at all: stacks hold kernel frames only.
    None,
}

/// How much of each command line is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CommandLines {
    /// What is known to be harmless, and `***` for whatever could be a secret.
    #[default]
    Masked,
    /// All of it. The paths of open files then keep their tokens too.
    Whole,
    /// Only the program of the recorded command.
    Omitted,
}

impl CommandLines {
    /// The value of the header's option `cmdline`. Early recorders wrote `yes`, and masked nothing.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Masked => "masked",
            Self::Whole => "whole",
            Self::Omitted => "no",
        }
    }
}

/// Something that is counted for each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Counter {
    /// Time on a CPU
    TaskClock,
    /// Minor and major page faults
    #[value(alias = "faults")]
    PageFaults,
    /// Voluntary and involuntary switches
    #[value(alias = "cs")]
    ContextSwitches,
    /// Moves to another CPU
    #[value(alias = "migrations")]
    CpuMigrations,
    /// CPU cycles; needs hardware counters
    #[value(alias = "cpu-cycles")]
    Cycles,
    /// Retired instructions; needs hardware counters
    Instructions,
    /// Misses of the last cache level; needs hardware counters
    CacheMisses,
}

impl Counter {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::TaskClock => "task-clock",
            Self::PageFaults => "page-faults",
            Self::ContextSwitches => "context-switches",
            Self::CpuMigrations => "cpu-migrations",
            Self::Cycles => "cycles",
            Self::Instructions => "instructions",
            Self::CacheMisses => "cache-misses",
        }
    }
}

/// Where the trace goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    /// A file of mode 0600. An existing one is kept as `FILE.old`.
    File(PathBuf),
    /// Standard output. The command's own output then goes to standard error.
    Stdout,
}

/// The settings of one recording.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whose waits are recorded.
    pub target: Target,
    /// A program and its arguments. The recording ends when it does.
    pub command: Vec<OsString>,
    /// Where the trace goes.
    pub output: Output,
    /// The longest that the recording lasts.
    pub duration: Option<Nanos>,
    /// Whether the descendants of a command or process are recorded too.
    pub children: bool,
    /// What tells of switches and wake-ups.
    pub capture: Capture,
    /// How user stacks are found.
    pub unwind: Unwind,
    /// How much of the user stack is copied for [`Unwind::Dwarf`].
    pub stack_size: ByteSize,
    /// The size of each ring buffer, rounded up to a power of two. `None` suits it to the host.
    pub buffer_size: Option<ByteSize>,
    /// Whether wake-ups are recorded, where the host permits it.
    pub wakeups: bool,
    /// Whether wake-ups carry the waker's stack.
    pub waker_stacks: bool,
    /// Above this many switches a second on one CPU, stacks are sampled; sooner where many CPUs come
    /// near it. `None` takes a stack at every switch.
    pub max_stack_rate: Option<u32>,
    /// Whether the calls on sockets are recorded, where the capture can see them.
    pub sockets: bool,
    /// How often running threads are sampled; 0 is never. `None` is 49 times a second where that
    /// adds nothing to a switch, which is with events for whole CPUs.
    pub on_cpu_hz: Option<u32>,
    /// What is counted for each thread.
    pub counters: Vec<Counter>,
    /// Whether .NET, Node.js and Python are made to write the names of their JIT code.
    pub jit: bool,
    /// How much is stored of command lines, which can hold secrets.
    pub command_lines: CommandLines,
    /// They are kept in the trace.
    pub labels: Vec<Label>,
    /// Who the command runs as: a name, a uid or `UID:GID`.
    pub user: Option<String>,
    /// The uid and gid that the files are given to.
    pub owner: Option<(u32, u32)>,
    /// The recording ends before it has written more than this.
    pub max_size: Option<ByteSize>,
    /// A new file, `FILE.000001` and so on, is begun this often.
    pub rotate: Option<Nanos>,
    /// How many rotated files, or earlier dumps of the flight recorder, are kept.
    pub keep: Option<usize>,
    /// Only this last stretch is held, in memory. It is written at the end and on
    /// [`Control::dump`](crate::Control::dump).
    pub flight_recorder: Option<Nanos>,
    /// The most that the flight recorder holds, which at a high rate of switches is less time.
    pub flight_memory: ByteSize,
    /// The spans whose ends are marked. Their probes stop every process that runs the same binary.
    pub spans: Vec<Span>,
    /// The stalls that make the flight recorder write a dump, to `FILE.000001` and so on.
    /// [`max_size`](Self::max_size) then bounds all dumps together. Without it, they take at most
    /// half of the free space, and without [`keep`](Self::keep) also at most 1 GiB.
    pub triggers: Vec<Trigger>,
    /// A regular expression. Only a stall with a function that matches fires, or a span so named.
    pub trigger_focus: Option<String>,
    /// Each is `NAME=REGEX`, and tells the triggers the reason of the waits with a function that matches.
    pub reason_rules: Vec<String>,
    /// The least time from one firing to the next.
    pub cooldown: Nanos,
}

impl Options {
    /// The default settings for `target`.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            command: Vec::new(),
            output: Output::File("offcpu.trace".into()),
            duration: None,
            children: true,
            capture: Capture::default(),
            unwind: Unwind::default(),
            stack_size: ByteSize(32 << 10),
            buffer_size: None,
            wakeups: true,
            waker_stacks: false,
            max_stack_rate: Some(10_000),
            sockets: true,
            on_cpu_hz: None,
            counters: Vec::new(),
            jit: false,
            command_lines: CommandLines::default(),
            labels: Vec::new(),
            user: None,
            owner: None,
            max_size: None,
            rotate: None,
            keep: None,
            flight_recorder: None,
            flight_memory: ByteSize(32 << 20),
            spans: Vec::new(),
            triggers: Vec::new(),
            trigger_focus: None,
            reason_rules: Vec::new(),
            cooldown: Nanos::from_millis(30_000),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let nothing_named = match &self.target {
            Target::Command => self.command.is_empty(),
            Target::Processes(pids) => pids.is_empty(),
            Target::Threads(tids) => tids.is_empty(),
            Target::Cgroup(_) | Target::All | Target::PerfData(_) => false,
        };
        let ring_sizes = ByteSize(4 << 10)..=ByteSize(1 << 30);
        let problem = if nothing_named {
            "nothing to record; give `-- COMMAND`, -p PIDS, -t TIDS, -G CGROUP, --pod NAME or -a"
        } else if self.duration == Some(Nanos::ZERO) {
            "--duration must be above 0"
        } else if !(ByteSize(64)..=ByteSize(64 << 10)).contains(&self.stack_size) {
            "--stack-size must be from 64 bytes to 64K, the most that the kernel copies"
        } else if self.buffer_size.is_some_and(|size| !ring_sizes.contains(&size)) {
            "--buffer-size must be from 4K to 1G"
        } else if self.unwind == Unwind::Dwarf
            && self.buffer_size.is_some_and(|size| size.0 < 2 * self.stack_size.0)
        {
            "--buffer-size must be at least twice --stack-size, or no sample fits"
        } else if self.waker_stacks && !self.wakeups {
            "--waker-stacks needs wake-ups; leave out --no-wakeups"
        } else if self.max_stack_rate == Some(0) {
            "--max-stack-rate must be above 0, or `unlimited`"
        } else if self.on_cpu_hz.is_some_and(|hz| hz > 20_000) {
            "--on-cpu takes up to 20000 samples a second, or 0 for none"
        } else if self.user.is_some() && self.command.is_empty() {
            "--user says who the command runs as; give `-- COMMAND`"
        } else {
            return self.check_spans().and(self.check_triggers()).and(self.check_output());
        };
        Err(Error::Options(problem))
    }

    fn check_spans(&self) -> Result<(), Error> {
        let mut probes = self.spans.iter().flat_map(|span| [&span.start, &span.end]);
        let is_repeated =
            |(at, span): (usize, &Span)| self.spans[..at].iter().any(|of| of.name == span.name);
        let problem = if self.spans.iter().enumerate().any(is_repeated) {
            "two spans have one name; give each --span its own"
        } else if self.target == Target::All && probes.any(|probe| probe.file.is_none()) {
            "with -a, a probe must name its binary, as in --span NAME=START@FILE,END@FILE"
        } else {
            return Ok(());
        };
        Err(Error::Options(problem))
    }

    fn check_triggers(&self) -> Result<(), Error> {
        let takes_numbers = match &self.output {
            Output::File(path) => path.metadata().ok().is_none_or(|found| found.is_file()),
            Output::Stdout => false,
        };
        let problem = match self.triggers.is_empty() {
            true if self.trigger_focus.is_some() => "--trigger-focus narrows a --trigger; give one",
            false if self.flight_recorder.is_none() => {
                "--trigger writes what the flight recorder holds; add --flight-recorder 30s"
            }
            false if !takes_numbers => "--trigger writes numbered files; name them with -o FILE",
            _ => return Ok(()),
        };
        Err(Error::Options(problem))
    }

    fn check_output(&self) -> Result<(), Error> {
        let keys =
            std::collections::BTreeSet::from_iter(self.labels.iter().map(|label| &label.key));
        let problem = if keys.len() < self.labels.len() {
            "two labels have one key; give each --label its own"
        } else if keys.len() > 32 {
            "a recording takes at most 32 labels"
        } else if self.max_size.is_some_and(|size| size < ByteSize(16 << 10)) {
            "--max-size must be at least 16K"
        } else if self
            .rotate
            .or(self.flight_recorder)
            .is_some_and(|time| time < Nanos::from_millis(100))
        {
            "--rotate and --flight-recorder take at least 100ms"
        } else if self.flight_recorder.is_some()
            && (self.rotate.is_some() || self.max_size.is_some() && self.triggers.is_empty())
        {
            "--flight-recorder bounds its own size, by --flight-memory; leave out --rotate and --max-size"
        } else if self.flight_memory < ByteSize(256 << 10) {
            "--flight-memory must be at least 256K"
        } else if self.rotate.is_some() && self.output == Output::Stdout {
            "--rotate writes files; name them with -o FILE"
        } else if self.keep.is_some() && self.rotate.or(self.flight_recorder).is_none() {
            "--keep counts the files of --rotate or --flight-recorder; give one of them"
        } else if self.keep == Some(0) {
            "--keep must be at least 1"
        } else {
            return Ok(());
        };
        Err(Error::Options(problem))
    }
}
