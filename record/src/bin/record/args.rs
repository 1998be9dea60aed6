//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgGroup, Parser, ValueEnum};
use offtrace_format::{Nanos, Pid, Tid};
use offtrace_record::{ByteSize, Options, Output, Target, Unwind};

const EXAMPLES: &str = "\
Examples:
  record -- make -j8                  a command and its descendants
  record -p 1234 -d 10s               a running process, for ten seconds
  record -a -o host.trace -- sleep 5  the whole host, while a command runs

TIME is 250ms, 1.5s or 2m; a bare number is seconds. SIZE takes K, M or G.
With a command, the exit status is the command's. The recorder's own failure is 125.";

/// Record why threads wait, into a trace for `analyze`.
#[derive(Debug, Parser)]
#[command(name = "record", version, after_help = EXAMPLES, arg_required_else_help = true)]
#[command(group = ArgGroup::new("target").args(["pid", "tid", "all"]))]
pub struct Args {
    /// Record these processes, with their present and future descendants
    #[arg(short, long, value_name = "PIDS", value_delimiter = ',')]
    pid: Vec<Pid>,
    /// Record only these threads
    #[arg(short, long, value_name = "TIDS", value_delimiter = ',')]
    tid: Vec<Tid>,
    /// Record every process
    #[arg(short, long)]
    all: bool,
    /// Leave out the descendants of the command or of -p
    #[arg(long, conflicts_with = "all")]
    no_children: bool,

    /// Where the trace goes; - is standard output. An existing file is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "offcpu.trace")]
    output: PathBuf,
    /// End the recording after this long. The command keeps running
    #[arg(short, long, value_name = "TIME")]
    duration: Option<Nanos>,

    /// How user stacks are found
    #[arg(long, value_name = "METHOD", default_value = "dwarf")]
    unwind: UnwindArg,
    /// How much of the user stack is copied for unwinding, up to 64K [default: 32K]
    #[arg(long, value_name = "SIZE")]
    stack_size: Option<ByteSize>,
    /// The size of each ring buffer; a CPU has two [default: suited to the CPU count]
    #[arg(long, value_name = "SIZE")]
    buffer_size: Option<ByteSize>,
    /// Do not record wake-ups; run-queue time then counts as blocked
    #[arg(long)]
    no_wakeups: bool,
    /// Record the waker's stack with each wake-up
    #[arg(long)]
    waker_stacks: bool,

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

impl Args {
    pub fn into_options(self) -> Options {
        let mut options = Options::new(match self {
            Self { all: true, .. } => Target::All,
            _ if !self.pid.is_empty() => Target::Processes(self.pid),
            _ if !self.tid.is_empty() => Target::Threads(self.tid),
            _ => Target::Command,
        });
        options.command = self.command;
        options.children = !self.no_children;
        options.output =
            if self.output.as_os_str() == "-" { Output::Stdout } else { Output::File(self.output) };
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
        options
    }
}
