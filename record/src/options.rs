//! What to record, and how.

use std::ffi::OsString;
use std::path::PathBuf;

use offtrace_format::{Nanos, Pid, Tid};

use crate::{ByteSize, Error};

/// Whose waits are recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// [`Options::command`], from its first instruction.
    Command,
    /// Running processes.
    Processes(Vec<Pid>),
    /// Single threads, without the threads or processes that they create.
    Threads(Vec<Tid>),
    /// Every thread that the recorder can see, except its own.
    All,
}

/// How user stacks are found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unwind {
    /// From a copy of the stack and `.eh_frame`. It needs no frame pointers.
    #[default]
    Dwarf,
    /// By the kernel, along frame pointers. It skips the callers of functions without one.
    FramePointers,
    /// Not at all: stacks hold kernel frames only.
    None,
}

/// Where the trace goes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Output {
    /// A file of mode 0600. An existing one is kept as `FILE.old`.
    File(PathBuf),
    /// Standard output. The command's own output then goes to standard error.
    Stdout,
}

/// The settings of one recording.
#[derive(Clone, Debug)]
#[non_exhaustive]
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
            unwind: Unwind::default(),
            stack_size: ByteSize(32 << 10),
            buffer_size: None,
            wakeups: true,
            waker_stacks: false,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let nothing_named = match &self.target {
            Target::Command => self.command.is_empty(),
            Target::Processes(pids) => pids.is_empty(),
            Target::Threads(tids) => tids.is_empty(),
            Target::All => false,
        };
        let ring_sizes = ByteSize(4 << 10)..=ByteSize(1 << 30);
        let problem = if nothing_named {
            "nothing to record; give `-- COMMAND`, -p PIDS, -t TIDS or -a"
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
        } else {
            return Ok(());
        };
        Err(Error::Options(problem))
    }
}
