//! The options that most views share.

use std::path::PathBuf;

use clap::Args;
use offtrace_analyze::{CriticalPath, Frames, Moment, Pattern, Query, Reason, ReasonRule, SpanId};
use offtrace_format::{IdList, Nanos, Pid, State, Tid};

const STATES: &str = "RSDTtXZPI?";

#[derive(Debug, Args)]
#[command(next_help_heading = "Filters")]
pub struct Scope {
    /// Only these processes
    #[arg(short, long, value_name = "PIDS")]
    pid: Vec<IdList<Pid>>,
    /// Only these threads
    #[arg(short, long, value_name = "TIDS")]
    tid: Vec<IdList<Tid>>,
    /// Only the time from here on, counted from the first input's start or by the wall clock
    #[arg(long, value_name = "TIME")]
    from: Option<Moment>,
    /// Only the time up to here
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
}

#[derive(Debug, Args)]
pub struct At {
    /// Follow the wait at this time, which is written as for --from
    #[arg(long, value_name = "TIME", conflicts_with_all = ["from", "until"])]
    at: Option<Moment>,
    /// Follow this span, by an id that `spans` lists
    #[arg(long, value_name = "ID", conflicts_with_all = ["at", "from", "until"])]
    span: Option<SpanId>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    #[command(flatten)]
    scope: Scope,
    /// Only threads whose last name matches
    #[arg(long, value_name = "REGEX")]
    comm: Option<Pattern>,
    /// Only processes whose last command line matches
    #[arg(long, value_name = "REGEX")]
    cmdline: Option<Pattern>,
    /// Only processes in this cgroup or below it
    #[arg(long, value_name = "PATH")]
    cgroup: Option<String>,
    /// Only processes in this pod, container or systemd service; `top --by pod` lists them
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,
    /// Only the recording whose id starts so; `info` lists the ids
    #[arg(long, value_name = "ID")]
    recording: Option<String>,
    /// Only time in these states: S sleeping, D uninterruptible, R runnable, T stopped, I idle
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = state)]
    state: Vec<State>,
    /// Only time with these reasons: lock, condition, disk, network, pipe, poll, sleep, child,
    /// page-fault, memory, stopped, cpu, idle, other, throttled, gil, gc
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    reason: Vec<Reason>,
    /// Only waits of at least this length; it needs a unit
    #[arg(long, value_name = "TIME", value_parser = time_with_unit)]
    min: Option<Nanos>,
    /// Only waits of at most this length; it needs a unit
    #[arg(long, value_name = "TIME", value_parser = time_with_unit)]
    max: Option<Nanos>,
    /// Only stacks with a function that matches
    #[arg(long, value_name = "REGEX")]
    focus: Option<Pattern>,
    /// No stacks with a function that matches
    #[arg(long, value_name = "REGEX")]
    ignore: Option<Pattern>,
    /// Leave out the reason idle: parked workers, and known servers between requests
    #[arg(long)]
    hide_idle: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Stacks")]
pub struct StackFlags {
    /// Show user frames only
    #[arg(short = 'U', long, conflicts_with = "kernel_only")]
    user_only: bool,
    /// Show kernel frames only
    #[arg(short = 'K', long)]
    kernel_only: bool,
    /// Keep start-up, system-call and scheduler frames
    #[arg(long)]
    no_trim: bool,
    /// Show source files and lines, where a debug file has them
    #[arg(long)]
    lines: bool,
    /// Show the offset into each function
    #[arg(long)]
    offsets: bool,
    /// Never estimate the stack of a wait that was not sampled
    #[arg(long)]
    no_estimate: bool,
    /// Give waits with a matching function this reason; may be repeated
    #[arg(long, value_name = "NAME=REGEX")]
    reason_rule: Vec<ReasonRule>,

    /// Look for debug files here, by build id; may be repeated
    #[arg(long, value_name = "DIR", help_heading = "Symbols")]
    debug_dir: Vec<PathBuf>,
    /// Look for the host's binaries and /usr/lib/debug under this folder instead of /
    #[arg(long, value_name = "DIR", help_heading = "Symbols")]
    sysroot: Option<PathBuf>,
    /// Do not ask the servers in DEBUGINFOD_URLS
    #[arg(long, help_heading = "Symbols")]
    no_debuginfod: bool,
}

impl At {
    pub fn is_given(&self) -> bool {
        self.at.is_some() || self.span.is_some()
    }

    pub fn path(self) -> CriticalPath {
        let at = self.at.map(CriticalPath::At);
        self.span.map(CriticalPath::Span).or(at).unwrap_or_default()
    }
}

impl Scope {
    pub fn apply(self, query: &mut Query) {
        let filter = &mut query.filter;
        filter.pids = self.pid.into_iter().flat_map(|list| list.0).collect();
        filter.tids = self.tid.into_iter().flat_map(|list| list.0).collect();
        (filter.from, filter.until) = (self.from, self.until);
    }
}

impl Filters {
    pub fn apply(self, query: &mut Query) {
        self.scope.apply(query);
        let filter = &mut query.filter;
        filter.pod = self.pod;
        (filter.comm, filter.cmdline, filter.cgroup) = (self.comm, self.cmdline, self.cgroup);
        (filter.states, filter.reasons, filter.hide_idle) =
            (self.state, self.reason, self.hide_idle);
        filter.recording = self.recording;
        (filter.min, filter.max) = (self.min, self.max);
        (filter.focus, filter.ignore) = (self.focus, self.ignore);
        // To a user, stopped by a debugger is stopped.
        if filter.states.contains(&State(b'T')) {
            filter.states.push(State(b't'));
        }
    }
}

impl StackFlags {
    pub fn apply(self, query: &mut Query) {
        let (stacks, symbols) = (&mut query.stacks, &mut query.symbols);
        stacks.frames = match (self.user_only, self.kernel_only) {
            (true, _) => Frames::User,
            (_, true) => Frames::Kernel,
            _ => Frames::All,
        };
        (stacks.no_trim, stacks.lines, stacks.offsets) = (self.no_trim, self.lines, self.offsets);
        (stacks.no_estimate, stacks.reason_rules) = (self.no_estimate, self.reason_rule);
        (symbols.debug_dirs, symbols.sysroot) = (self.debug_dir, self.sysroot);
        symbols.no_debuginfod = self.no_debuginfod;
    }
}

fn state(text: &str) -> Result<State, &'static str> {
    match text.trim().to_ascii_uppercase().as_bytes() {
        &[letter] if STATES.as_bytes().contains(&letter) => Ok(State(letter)),
        _ => {
            Err("a state is one letter as in `ps`, such as S, D or R; separate several with commas")
        }
    }
}

fn time_with_unit(text: &str) -> Result<Nanos, String> {
    let time = text.parse::<Nanos>().map_err(|error| error.to_string())?;
    if text.trim().ends_with(char::is_alphabetic) || time == Nanos::ZERO {
        return Ok(time);
    }
    let number = text.trim();
    Err(format!(
        "other tools take this as microseconds or milliseconds; write {number}us, {number}ms or {number}s"
    ))
}
