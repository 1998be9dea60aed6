//! What to analyze: the inputs, the filters, and how stacks are named.

use std::path::PathBuf;

use offtrace_format::{Nanos, Pid, State, Tid};

use super::moment::Moment;
use super::pattern::Pattern;
use super::reason::{Reason, ReasonRule};
use crate::base::progress::Progress;

/// Where a trace comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    /// A trace, gzipped or not, or a folder of them.
    Path(PathBuf),
    /// Standard input.
    Stdin,
}

/// One analysis. Change the fields, then call [`write`](Self::write) or [`threads`](Self::threads).
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Parts of one recording are stitched. Other traces are summed, with their threads kept apart.
    pub inputs: Vec<Input>,
    /// Which threads and waits count.
    pub filter: Filter,
    /// How stacks are shown.
    pub stacks: StackOptions,
    /// Where debug files are looked for.
    pub symbols: SymbolOptions,
    /// Tells other threads how far the analysis has come.
    pub progress: Progress,
}

impl Query {
    /// A query for everything in one trace, or in a folder of them.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { inputs: vec![Input::Path(path.into())], ..Self::default() }
    }
}

/// A thread or wait counts if it passes every filter that is set. An empty list is not set.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Threads of these processes.
    pub pids: Vec<Pid>,
    /// These threads.
    pub tids: Vec<Tid>,
    /// Threads whose last name matches.
    pub comm: Option<Pattern>,
    /// Threads of processes whose last command line matches.
    pub cmdline: Option<Pattern>,
    /// Threads of processes in this cgroup or below it.
    pub cgroup: Option<String>,
    /// Threads of processes in this pod, container or systemd service.
    pub pod: Option<String>,
    /// Threads of the recordings whose id starts with these hexadecimal digits.
    pub recording: Option<String>,
    /// Time in these states. Time on the run queue is `R`.
    pub states: Vec<State>,
    /// Time with these reasons. Time on the run queue is `cpu`.
    pub reasons: Vec<Reason>,
    /// Waits of at least this length.
    pub min: Option<Nanos>,
    /// Waits of at most this length.
    pub max: Option<Nanos>,
    /// Time from here on.
    pub from: Option<Moment>,
    /// Time up to here.
    pub until: Option<Moment>,
    /// Stacks with a function that matches.
    pub focus: Option<Pattern>,
    /// Stacks without a function that matches.
    pub ignore: Option<Pattern>,
    /// Time whose reason is not `idle`.
    pub hide_idle: bool,
}

impl Filter {
    pub(crate) fn has_window(&self) -> bool {
        self.from.is_some() || self.until.is_some()
    }

    pub(crate) fn selects_threads(&self) -> bool {
        !self.pids.is_empty()
            || !self.tids.is_empty()
            || self.comm.is_some()
            || self.cmdline.is_some()
            || self.cgroup.is_some()
            || self.pod.is_some()
            || self.recording.is_some()
    }

    /// A filter looks at states, reasons or stacks.
    pub(crate) fn looks_at_samples(&self) -> bool {
        !self.states.is_empty()
            || !self.reasons.is_empty()
            || self.hide_idle
            || self.focus.is_some()
            || self.ignore.is_some()
    }

    /// A filter asks for something that only a wait has: a state, a reason or a length.
    pub(crate) fn wants_only_waits(&self) -> bool {
        !self.states.is_empty() || !self.reasons.is_empty() || self.min.or(self.max).is_some()
    }

    pub(crate) fn selects_waits(&self) -> bool {
        self.looks_at_samples() || self.wants_only_waits()
    }
}

/// Which frames of a stack are shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Frames {
    /// User and kernel frames.
    #[default]
    All,
    /// User frames only.
    User,
    /// Kernel frames only.
    Kernel,
}

/// How stacks are shown and explained.
#[derive(Clone, Debug, Default)]
pub struct StackOptions {
    /// Which frames are shown. Filters and reasons always see all of them.
    pub frames: Frames,
    /// Keep the start-up, system-call and scheduler frames that every stack has.
    pub no_trim: bool,
    /// Add the source file and line, where a debug file tells them.
    pub lines: bool,
    /// Add the offset into each function.
    pub offsets: bool,
    /// Never estimate the stack of a wait that was not sampled.
    pub no_estimate: bool,
    /// Tried in order, before the built-in rules.
    pub reason_rules: Vec<ReasonRule>,
    /// Show a frame without a name as its module alone, which holds across builds.
    pub(crate) hides_addresses: bool,
    /// Leave out inlined functions, which only a build with a debug file at hand would have.
    pub(crate) hides_inlined: bool,
}

/// Where debug files are looked for. One is only ever used if its build id is the module's.
#[derive(Clone, Debug, Default)]
pub struct SymbolOptions {
    /// Searched recursively, whatever the files are called.
    pub debug_dirs: Vec<PathBuf>,
    /// Stands in for `/`, for the modules' own paths and for `/usr/lib/debug`.
    pub sysroot: Option<PathBuf>,
    /// Do not ask the servers in `DEBUGINFOD_URLS`.
    pub no_debuginfod: bool,
}
