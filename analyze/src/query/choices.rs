//! The choices that views offer.

use std::path::PathBuf;

/// What a stack weighs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Weight {
    /// Time blocked or runnable
    #[default]
    OffCpu,
    /// Time running; its stacks come from CPU samples
    OnCpu,
    /// Both, which is all observed time
    Wall,
    /// The number of waits
    Count,
}

impl Weight {
    /// For an output that has times whatever is asked.
    pub(crate) fn of_time(self) -> Self {
        if self == Self::Count { Self::OffCpu } else { self }
    }

    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::OffCpu => "off-CPU time",
            Self::OnCpu => "on-CPU time",
            Self::Wall => "wall-clock time",
            Self::Count => "waits",
        }
    }
}

/// What `top` sums time by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum By {
    /// The thread's name and its whole stack
    #[default]
    Stack,
    /// Each function, with the time of those that it calls
    Function,
    /// Each thread
    Thread,
    /// Each process
    Process,
    /// The reason: lock, disk, network and so on
    Reason,
    /// The futex, file, pipe or socket that was waited on
    Object,
    /// The thread or interrupt that ended the wait
    Waker,
    /// The thread that took the CPU away
    Preemptor,
    /// Each host
    Host,
    /// The thread that held the lock
    Holder,
    /// The other end of the socket that was waited on
    Peer,
    /// Each program or script, by wall-clock time
    Program,
    /// The disk of the file that was waited on
    Device,
    /// Each pod, container or systemd service
    Pod,
}

impl By {
    /// Running time has no such key.
    pub(crate) fn is_about_waits(self) -> bool {
        matches!(
            self,
            Self::Object | Self::Waker | Self::Preemptor | Self::Holder | Self::Peer | Self::Device
        )
    }

    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Stack => "stack",
            Self::Function => "function",
            Self::Thread => "thread",
            Self::Process => "process",
            Self::Reason => "reason",
            Self::Object => "object",
            Self::Waker => "waker",
            Self::Preemptor => "preemptor",
            Self::Host => "host",
            Self::Holder => "holder",
            Self::Peer => "peer",
            Self::Program => "program",
            Self::Device => "device",
            Self::Pod => "pod",
        }
    }
}

/// A format that another program reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Export {
    /// PerfView's stack files, one or two for each process name, in this folder. The files' names
    /// are the result.
    Perfview(PathBuf),
    /// A gzipped profile for pprof, of this weight.
    Pprof(Weight),
    /// A timeline for ui.perfetto.dev.
    Perfetto,
    /// One row for each wait.
    Parquet,
    /// Tables of waits, spans and findings in this folder, partitioned by date and host. Only what
    /// they lack is added, and a trace that cannot be read is skipped with a warning.
    ParquetTables(PathBuf),
    /// A profile for speedscope, of this weight.
    Speedscope(Weight),
    /// The waits of each thread in time order, for the Firefox Profiler.
    Firefox,
}

/// What the threshold of a comparison judges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Metric {
    /// Blocked time, by its sum and by its mean: waits that got longer or more numerous
    #[default]
    Auto,
    /// The sum of the waits
    Total,
    /// The mean wait, in all and in each large place
    Mean,
    /// The 99th percentile of the waits, in all and in each large place
    P99,
    /// The mean and the 99th percentile of each group of spans
    Span,
}

/// How a table is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Aligned text, in human units
    #[default]
    Table,
    /// JSON, in nanoseconds
    Json,
    /// CSV with a header line, in nanoseconds
    Csv,
}
