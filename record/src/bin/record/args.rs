//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{ArgGroup, CommandFactory, FromArgMatches, Parser, ValueEnum};
use clap_complete::Shell;
use offtrace_format::{IdList, Nanos, Pid, Tid};
use offtrace_record::{ByteSize, Capture, Counter, Options, Output, Span, Target, Trigger, Unwind};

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
With a command, the exit status is the command's. The recorder's own failure is 125.";

const COUNTERS_HELP: &str = "Count these for each thread: task-clock, page-faults, context-switches, \
                             cpu-migrations, cycles, instructions, cache-misses";

const LIVE_ONLY: [&str; 17] = [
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
#[command(group = ArgGroup::new("target").args(["pid", "tid", "cgroup", "all", "check", "import"]))]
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
    /// Record every process
    #[arg(short, long)]
    all: bool,
    /// Leave out the descendants of the command or of -p
    #[arg(long, conflicts_with_all = ["all", "cgroup"])]
    no_children: bool,
    /// Run the command as this user: a name, a uid or UID:GID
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
    /// End the recording before it has written more than this. With --trigger, remove the oldest dumps instead
    #[arg(long, value_name = "SIZE")]
    max_size: Option<ByteSize>,
    /// Begin a new file this often: FILE.000001 and so on
    #[arg(long, value_name = "TIME")]
    rotate: Option<Nanos>,
    /// Keep only the newest N numbered files
    #[arg(long, value_name = "N", value_parser = number::<usize>)]
    keep: Option<usize>,
    /// Hold only this last stretch, in memory; write it on SIGUSR1 and at the end
    #[arg(long, value_name = "TIME")]
    flight_recorder: Option<Nanos>,
    /// Write a numbered dump when a wait that is not idle, a wait for a CPU or a span lasts this long
    #[arg(long, value_name = "wait|cpu|span=TIME")]
    trigger: Vec<Trigger>,
    /// Fire only for a stall with a function that matches, or for a span so named
    #[arg(long, value_name = "REGEX", requires = "trigger")]
    trigger_focus: Option<String>,
    /// The least time from one trigger's firing to the next [default: 30s]
    #[arg(long, value_name = "TIME", requires = "trigger")]
    cooldown: Option<Nanos>,
    /// Store no command lines, which can hold secrets
    #[arg(long)]
    no_cmdline: bool,

    /// What tells of switches and wake-ups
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
    /// Record the waker's stack with each wake-up
    #[arg(long)]
    waker_stacks: bool,
    /// Sample stacks above so many switches a second on a CPU, or sooner if many are busy; times and wake-ups stay exact [default: 10000]
    #[arg(long, value_name = "N|unlimited", value_parser = rate)]
    max_stack_rate: Option<Rate>,
    /// Sample running threads too, so many times a second [default: 1000]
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

/// Under `sudo`, the trace is for the user who called it.
fn sudo_caller() -> Option<(u32, u32)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    id("SUDO_UID").zip(id("SUDO_GID")).filter(|_| rustix::process::getuid().is_root())
}

/// As `--user` takes it. Only a user in `/etc/passwd` gets a home and further groups.
fn user_name((uid, gid): (u32, u32)) -> String {
    let (passwd, number) = (std::fs::read_to_string("/etc/passwd"), uid.to_string());
    let is_listed =
        passwd.is_ok_and(|all| all.lines().any(|it| it.split(':').nth(2) == Some(&number)));
    if is_listed { number } else { format!("{uid}:{gid}") }
}

/// What the command line comes to.
pub enum Task {
    Record(Box<Options>),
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
    if identity::is_run() {
        if args.output.as_os_str() == "-" || args.rotate.is_some() {
            let message = "the summary needs one file; for -o - or --rotate, use `offtrace record`";
            return Err(definition().error(ErrorKind::ArgumentConflict, message));
        }
        // A build that ran as root would leave files that its owner cannot remove.
        let caller = sudo_caller().filter(|_| !args.command.is_empty());
        args.user = args.user.or(caller.map(user_name));
    }
    Ok(if args.check { Task::Check } else { Task::Record(args.into_options().into()) })
}

impl Args {
    fn into_options(self) -> Options {
        let mut options = Options::new(match self {
            Self { all: true, .. } => Target::All,
            Self { import: Some(path), .. } => Target::PerfData(path),
            Self { cgroup: Some(name), .. } => Target::Cgroup(name),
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
        options.wakeups = !self.no_wakeups;
        options.waker_stacks = self.waker_stacks;
        options.max_stack_rate = self.max_stack_rate.map_or(options.max_stack_rate, |rate| rate.0);
        (options.on_cpu_hz, options.counters, options.jit) = (self.on_cpu, self.counters, self.jit);
        (options.user, options.owner) = (self.user, sudo_caller());
        (options.spans, options.triggers) = (self.span, self.trigger);
        options.trigger_focus = self.trigger_focus;
        options.cooldown = self.cooldown.unwrap_or(options.cooldown);
        options.command_lines = !self.no_cmdline;
        (options.max_size, options.flight_recorder) = (self.max_size, self.flight_recorder);
        (options.rotate, options.keep) = (self.rotate, self.keep);
        options
    }
}
