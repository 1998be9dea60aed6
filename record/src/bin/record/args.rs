//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{ArgGroup, CommandFactory, FromArgMatches, Parser, ValueEnum};
use clap_complete::Shell;
use offtrace_format::{IdList, Nanos, Pid, Tid};
use offtrace_record::{
    ByteSize, Capture, CommandLines, Counter, Label, Options, Output, Span, Target, Trigger, Unwind,
};

use crate::identity;

const RUN_EXAMPLES: &str = "\
Examples:
  offtrace run -- make -j8            a command and its descendants
  offtrace run -p 1234 -d 10s         a running process, for ten seconds

The trace is kept for the other views. Under sudo, the command runs as the caller; --user root
changes that. The exit status is the command's. The recorder's own failure is 125.";

const EXAMPLES: &str = "\
Examples:
  record -- make -j8                  a command and its descendants
  record -p 1234 -d 10s               a running process, for ten seconds
  record -a -o host.trace -- sleep 5  the whole host, while a command runs
  record -G system.slice/db.service --flight-recorder 30s
                                      the last half minute, written on SIGUSR1
  record -p 1234 --flight-recorder 30s --trigger wait=200ms --keep 20
                                      the same, written when a thread stalls
  record -p 1234 --span request=handle,handle%return
                                      with each call of a function marked
  record --import perf.data           what perf recorded

TIME is 250ms, 1.5s or 2m; a bare number is seconds. SIZE takes K, M or G.
Under sudo, the command runs as the caller; --user root changes that.
With a command, the exit status is the command's. The recorder's own failure is 125.";

const COUNTERS_HELP: &str = "Count these for each thread: task-clock, page-faults, context-switches, \
                             cpu-migrations, cycles, instructions, cache-misses";

const LIVE_ONLY: [&str; 19] = [
    "metrics",
    "capture",
    "command",
    "no_children",
    "user",
    "duration",
    "flight_recorder",
    "unwind",
    "stack_size",
    "buffer_size",
    "no_wakeups",
    "no_sockets",
    "waker_stacks",
    "max_stack_rate",
    "on_cpu",
    "counters",
    "jit",
    "span",
    "trigger",
];

/// Record why threads wait, into a trace for `analyze`.
#[derive(Debug, Parser)]
#[command(name = "record", version = concat!(env!("CARGO_PKG_VERSION"), " (offtrace)"))]
#[command(after_help = EXAMPLES, arg_required_else_help = true)]
#[command(group = ArgGroup::new("target").args(["pid", "tid", "cgroup", "pod", "all", "check", "import"]))]
struct Args {
    /// Record these processes, with their present and future descendants
    #[arg(short, long, value_name = "PIDS")]
    pid: Vec<IdList<Pid>>,
    /// Record only these threads
    #[arg(short, long, value_name = "TIDS")]
    tid: Vec<IdList<Tid>>,
    /// Record the threads in this cgroup and below it
    #[arg(short = 'G', long, value_name = "CGROUP")]
    cgroup: Option<PathBuf>,
    /// Record this pod or container: NAME, NAMESPACE/NAME or POD/CONTAINER
    #[arg(long, value_name = "NAME", value_parser = offtrace_record::pod_cgroup)]
    pod: Option<PathBuf>,
    /// Record every process
    #[arg(short, long)]
    all: bool,
    /// Leave out the descendants of the command or of -p
    #[arg(long, conflicts_with_all = ["all", "cgroup", "pod"])]
    no_children: bool,
    /// Run the command as this user: a name, a uid or UID:GID [default: the caller of sudo]
    #[arg(long, value_name = "USER")]
    user: Option<String>,
    /// Convert a recording of perf instead; - is standard input. It needs no privilege
    #[arg(long, value_name = "PERF_DATA", conflicts_with_all = LIVE_ONLY)]
    import: Option<PathBuf>,
    /// Record nothing; list what this host allows, and how to fix the rest
    #[arg(long, conflicts_with = "command")]
    check: bool,

    /// Where the trace goes; - is standard output. An existing file is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "offcpu.trace")]
    output: PathBuf,
    /// End the recording after this long. The command keeps running
    #[arg(short, long, value_name = "TIME")]
    duration: Option<Nanos>,
    /// End the recording before it has written more than this. With --trigger, remove the oldest dumps instead [default there: half of the free space, and 1G without --keep]
    #[arg(long, value_name = "SIZE")]
    max_size: Option<ByteSize>,
    /// Begin a new file this often: FILE.000001 and so on
    #[arg(long, value_name = "TIME")]
    rotate: Option<Nanos>,
    /// Keep only the newest N of the numbered files that `record` wrote
    #[arg(long, value_name = "N", value_parser = number::<usize>)]
    keep: Option<usize>,
    /// Keep only the last TIME, in memory; write it on SIGUSR1, on a --trigger and at exit
    #[arg(long, value_name = "TIME")]
    flight_recorder: Option<Nanos>,
    /// The flight recorder's memory limit; when it is full, dumps cover less time [default: 32M]
    #[arg(long, value_name = "SIZE", requires = "flight_recorder")]
    flight_memory: Option<ByteSize>,
    /// Write a numbered dump when a wait that is not idle, a wait for a CPU or a span lasts this long
    #[arg(long, value_name = "wait|cpu|span=TIME")]
    trigger: Vec<Trigger>,
    /// Trigger only on stacks with a matching function, or on spans with a matching name
    #[arg(long, value_name = "REGEX", requires = "trigger")]
    trigger_focus: Option<String>,
    /// For triggers, give waits in a matching function this reason, such as 'idle=^next_job$'
    #[arg(long, value_name = "NAME=REGEX", requires = "trigger")]
    reason_rule: Vec<String>,
    /// The minimum time between two triggered dumps [default: 30s]
    #[arg(long, value_name = "TIME", requires = "trigger")]
    cooldown: Option<Nanos>,
    /// Keep this in the trace and in the tables made from it, such as service=cart or version=1.4
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<Label>,
    /// Write the recorder's health to this Prometheus textfile, every 5 seconds
    #[arg(long, value_name = "FILE")]
    metrics: Option<PathBuf>,
    /// Store whole command lines and paths. By default, whatever could be a secret is masked
    #[arg(long, conflicts_with = "no_cmdline")]
    cmdline: bool,
    /// Store no command lines, not even masked ones
    #[arg(long)]
    no_cmdline: bool,

    /// How context switches and wake-ups are captured
    #[arg(long, value_name = "METHOD", default_value = "auto", ignore_case = true)]
    capture: Capture,
    /// How user stacks are found
    #[arg(long, value_name = "METHOD", default_value = "dwarf", ignore_case = true)]
    unwind: UnwindArg,
    /// How much of the user stack is copied for unwinding, up to 64K [default: 32K]
    #[arg(long, value_name = "SIZE")]
    stack_size: Option<ByteSize>,
    /// The size of each ring buffer; a CPU has three or more [default: suited to the CPU count]
    #[arg(long, value_name = "SIZE")]
    buffer_size: Option<ByteSize>,
    /// Do not record wake-ups; run-queue time then counts as blocked
    #[arg(long)]
    no_wakeups: bool,
    /// Do not record sends, receives and the other calls on sockets
    #[arg(long)]
    no_sockets: bool,
    /// Record the waker's stack with each wake-up
    #[arg(long)]
    waker_stacks: bool,
    /// Above N context switches a second on a CPU, take only a sample of the stacks; times stay exact [default: 10000]
    #[arg(long, value_name = "N|unlimited", value_parser = rate)]
    max_stack_rate: Option<Rate>,
    /// The frequency of on-CPU samples; 1000 if HZ is left out, and 0 turns them off [default: 49]
    #[arg(long, value_name = "HZ", num_args = 0..=1, require_equals = true, default_missing_value = "1000", value_parser = frequency)]
    on_cpu: Option<u32>,
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = counter, help = COUNTERS_HELP)]
    counters: Vec<Counter>,
    /// Make .NET, Node.js and Python write the names of their JIT code
    #[arg(long)]
    jit: bool,
    /// Mark each span between two probes: usdt:PROVIDER:NAME, FUNCTION or FUNCTION%return, each with an optional @FILE
    #[arg(long, value_name = "NAME=START,END")]
    span: Vec<Span>,

    /// Print completions for this shell
    #[arg(long, value_name = "SHELL", exclusive = true, ignore_case = true)]
    completions: Option<Shell>,
    /// Print the man page
    #[arg(long, exclusive = true)]
    man: bool,
    /// The command to run. With a target, it only sets how long to record
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum UnwindArg {
    /// From a copy of the stack; needs no frame pointers
    Dwarf,
    /// Along frame pointers; cheaper, but skips frames in code without them
    Fp,
    /// Kernel frames only
    None,
}

#[derive(Clone, Copy, Debug)]
struct Rate(Option<u32>);

fn rate(text: &str) -> Result<Rate, &'static str> {
    if text.trim().eq_ignore_ascii_case("unlimited") {
        return Ok(Rate(None));
    }
    frequency(text)
        .map(|rate| Rate(Some(rate)))
        .map_err(|_| "give a whole number, such as 10000, or `unlimited`")
}

/// `997`, `10k` or `1 kHz`.
fn frequency(text: &str) -> Result<u32, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let text = text.strip_suffix("hz").or(text.strip_suffix("/s")).unwrap_or(&text).trim_end();
    match text.strip_suffix('k') {
        Some(thousands) => number::<u32>(thousands).map(|count| count.saturating_mul(1000)),
        None => number(text),
    }
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T, &'static str> {
    text.trim().parse().map_err(|_| "give a whole number, in digits only")
}

fn counter(text: &str) -> Result<Counter, String> {
    let names = COUNTERS_HELP.split_once(": ").unwrap_or_default().1;
    Counter::from_str(&text.trim().replace('_', "-"), true)
        .map_err(|_| format!("choose from {names}"))
}

/// Under `sudo`, the trace and the command are for the user who called it.
fn sudo_caller() -> Option<(u32, u32)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    id("SUDO_UID").zip(id("SUDO_GID")).filter(|_| rustix::process::getuid().is_root())
}

/// What the command line comes to.
pub enum Task {
    /// With the file for `--metrics`.
    Record(Box<Options>, Option<PathBuf>),
    Check,
    Print(Vec<u8>),
}

fn definition() -> clap::Command {
    let command = Args::command().bin_name(identity::name());
    match identity::is_run() {
        true => command
            .about("Record why threads wait, and then print the summary")
            .after_help(RUN_EXAMPLES),
        false => command,
    }
}

pub fn parse() -> Result<Task, clap::Error> {
    let mut args = Args::from_arg_matches(&definition().try_get_matches()?)?;
    let mut text = Vec::new();
    if let Some(shell) = args.completions {
        clap_complete::generate(shell, &mut Args::command(), "record", &mut text);
        return Ok(Task::Print(text));
    } else if args.man {
        // The examples are aligned, which only unfilled text keeps.
        clap_mangen::Man::new(Args::command().after_help(None)).render(&mut text)?;
        let examples = EXAMPLES.trim_start_matches("Examples:\n").replace('-', r"\-");
        text.extend(format!(".SH EXAMPLES\n.nf\n{examples}\n.fi\n").bytes());
        return Ok(Task::Print(text));
    }
    // As after `-p $(pidof NAME)`.
    if let Some(number) = args.command.first().and_then(|word| word.to_str()?.parse::<u32>().ok()) {
        let message = format!(
            "{number} would be run as the command; join it to its option, as in -p 12,{number} or --on-cpu={number}"
        );
        return Err(definition().error(ErrorKind::InvalidValue, message));
    }
    if identity::is_run() && (args.output.as_os_str() == "-" || args.rotate.is_some()) {
        let message = "the summary needs one file; for -o - or --rotate, use `offtrace record`";
        return Err(definition().error(ErrorKind::ArgumentConflict, message));
    }
    // Only the recorder needs root. A build that had it would leave files that its owner cannot remove.
    let caller = sudo_caller().filter(|&(uid, _)| uid != 0 && !args.command.is_empty());
    args.user = args.user.or(caller.map(|(uid, gid)| format!("{uid}:{gid}")));
    let metrics = args.metrics.take();
    Ok(if args.check { Task::Check } else { Task::Record(args.into_options().into(), metrics) })
}

impl Args {
    fn into_options(self) -> Options {
        let mut options = Options::new(match self {
            Self { all: true, .. } => Target::All,
            Self { import: Some(path), .. } => Target::PerfData(path),
            Self { cgroup: Some(name), .. } | Self { pod: Some(name), .. } => Target::Cgroup(name),
            _ if !self.pid.is_empty() => {
                Target::Processes(self.pid.into_iter().flat_map(|list| list.0).collect())
            }
            _ if !self.tid.is_empty() => {
                Target::Threads(self.tid.into_iter().flat_map(|list| list.0).collect())
            }
            _ => Target::Command,
        });
        options.command = self.command;
        options.children = !self.no_children;
        options.output =
            if self.output.as_os_str() == "-" { Output::Stdout } else { Output::File(self.output) };
        options.capture = self.capture;
        options.duration = self.duration;
        options.unwind = match self.unwind {
            UnwindArg::Dwarf => Unwind::Dwarf,
            UnwindArg::Fp => Unwind::FramePointers,
            UnwindArg::None => Unwind::None,
        };
        options.stack_size = self.stack_size.unwrap_or(options.stack_size);
        options.buffer_size = self.buffer_size;
        (options.wakeups, options.sockets) = (!self.no_wakeups, !self.no_sockets);
        options.waker_stacks = self.waker_stacks;
        options.max_stack_rate = self.max_stack_rate.map_or(options.max_stack_rate, |rate| rate.0);
        (options.on_cpu_hz, options.counters, options.jit) = (self.on_cpu, self.counters, self.jit);
        (options.user, options.owner) = (self.user, sudo_caller());
        (options.spans, options.triggers) = (self.span, self.trigger);
        options.labels = self.label;
        options.trigger_focus = self.trigger_focus;
        options.reason_rules = self.reason_rule;
        options.cooldown = self.cooldown.unwrap_or(options.cooldown);
        options.command_lines = match (self.cmdline, self.no_cmdline) {
            (true, _) => CommandLines::Whole,
            (_, true) => CommandLines::Omitted,
            _ => CommandLines::Masked,
        };
        options.flight_memory = self.flight_memory.unwrap_or(options.flight_memory);
        (options.max_size, options.flight_recorder) = (self.max_size, self.flight_recorder);
        (options.rotate, options.keep) = (self.rotate, self.keep);
        options
    }
}
