//! The views and options of the command line.

pub mod request;

use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;
use offtrace_analyze::{By, Format, Metric, Pattern, Weight};

use crate::filters::{At, Filters, Scope, StackFlags};
use crate::identity;

const EXAMPLES: &str = "\
Examples:
  analyze                                   a summary of offcpu.trace
  analyze path -t 4021 --at 1.5s            what that wait was really waiting for
  analyze spans                             what the slow requests do that the others do not
  analyze what-if --remove sync_journal     what removing those waits would gain
  analyze flamegraph -o offcpu.svg          a flame graph
  analyze top --by reason --hide-idle       time by reason
  analyze longest --state D --min 10ms      the longest uninterruptible waits
  analyze why --comm '^worker'              what the workers' wakers were doing
  analyze report -o incident.html           one page to attach to an incident
  analyze diff old.trace new.trace --fail-above 10%

TIME is 250us, 1.5s or 2m; a bare number is seconds. --from and --until also take a moment
from a log, such as '2026-12-25 05:09:10.250 UTC' or 05:09:10.
REGEX is a regular expression, or a name pasted from any output, such as '[no stack]'.
Exit status: 0 success, 1 failure, 2 wrong usage, 3 --strict and the trace lost time or is damaged,
4 the regression exceeds diff --fail-above, 5 diff --fail-above has too little data to decide.";

/// Say why threads waited, from a trace that `record` wrote. Without a view, print a summary.
#[derive(Debug, Parser)]
#[command(name = "analyze", version = concat!(env!("CARGO_PKG_VERSION"), " (offtrace)"))]
#[command(after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
#[command(subcommand_value_name = "VIEW", subcommand_help_heading = "Views")]
pub struct Cli {
    #[command(subcommand)]
    view: Option<Command>,
    /// Print completions for this shell
    #[arg(long, value_name = "SHELL", exclusive = true, ignore_case = true, display_order = 998)]
    completions: Option<Shell>,
    /// Print the man page
    #[arg(long, exclusive = true, display_order = 998)]
    man: bool,
    /// How the summary is written
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// What went wrong, worst first, and where the time went; the default
    Summary(Tabled),
    /// The critical path of the command, the worst stall, a thread, a wait or a span
    Path {
        #[command(flatten)]
        at: At,
        #[command(flatten)]
        tabled: Tabled,
    },
    /// Percentiles of requests, where their time goes, and what the slowest do that the others do not
    Spans {
        /// Only the groups whose name, address or threads match
        #[arg(long, value_name = "REGEX")]
        name: Option<Pattern>,
        #[command(flatten)]
        tabled: Tabled,
    },
    /// What removing a wait would gain: for the command, a thread (-t) or spans
    WhatIf(Predicted),
    /// One line for each stack, in microseconds, for other flame graph tools
    Folded(Drawn),
    /// An SVG flame graph
    Flamegraph(Drawn),
    /// Time summed by stack, function, thread, reason or more
    Top {
        /// What time is summed by
        #[arg(long, value_name = "KEY", default_value = "stack", ignore_case = true)]
        by: By,
        /// What is summed
        #[arg(long, default_value = "off-cpu", ignore_case = true)]
        weight: Weight,
        #[command(flatten)]
        ranked: Ranked,
    },
    /// The longest single waits
    Longest(Ranked),
    /// Each thread's waits, and its time on CPU, blocked, runnable and unknown
    Threads(Tabled),
    /// Goroutines and async tasks, grouped by where they wait
    Tasks(Ranked),
    /// The tree of processes, with lifetimes and command lines
    Processes(Tabled),
    /// The lengths of waits and of run-queue delays
    Histogram(Tabled),
    /// Who ended the waits, and what those threads were waiting for in turn
    Why(Tabled),
    /// How a trace was recorded, and what it lost or lacks
    Info(Tabled),
    /// One HTML page: findings, request latency, a timeline, a flame graph and tables
    #[command(mut_arg("output", |output| output.required(true)))]
    Report {
        /// What the flame graph and the top tables weigh
        #[arg(long, default_value = "off-cpu", ignore_case = true)]
        weight: Weight,
        #[command(flatten)]
        common: Common,
    },
    /// What got slower; with -o FILE.svg, as a differential flame graph
    Diff(Compared),
    /// A file for Perfetto, pprof, speedscope, the Firefox Profiler, PerfView or a database
    #[command(mut_arg("output", |output| output.required(true).value_name("PATH")))]
    Export {
        /// The format. That of PerfView is a folder; Parquet into a folder, such as tables/, adds to
        /// partitioned tables of waits, spans and findings
        #[arg(long, ignore_case = true)]
        to: Program,
        /// What a profile for pprof or speedscope weighs
        #[arg(long, ignore_case = true)]
        weight: Option<Weight>,
        #[command(flatten)]
        common: Common,
    },
    /// Keep a summary as JSON beside each dump of a folder, until stopped
    Watch(Watch),
    /// Every event, one on each line
    Dump {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        scope: Scope,
        #[command(flatten)]
        stacks: StackFlags,
    },
}

#[derive(Debug, Args)]
pub struct Watch {
    /// Where a flight recorder writes its dumps
    pub folder: PathBuf,
    /// Write the counts of their findings to this Prometheus textfile
    #[arg(long, value_name = "FILE")]
    pub metrics: Option<PathBuf>,
    /// Summarize the dumps that are there now, and exit
    #[arg(long)]
    pub once: bool,
}

#[derive(Debug, Args)]
struct Files {
    /// Traces, or folders of them; - is standard input
    #[arg(value_name = "TRACE", default_value = "offcpu.trace")]
    traces: Vec<PathBuf>,
    #[command(flatten)]
    result: Destination,
}

#[derive(Debug, Args)]
struct Destination {
    /// Write the result here instead of to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Exit with 3 if time was lost, or a trace is cut or damaged
    #[arg(long)]
    strict: bool,
}

#[derive(Debug, Args)]
struct Common {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    stacks: StackFlags,
}

#[derive(Debug, Args)]
struct Drawn {
    /// What a stack weighs
    #[arg(long, default_value = "off-cpu", ignore_case = true)]
    #[arg(default_value_if("critical_path", "true", "wall"))]
    weight: Weight,
    /// Only the time on the critical path that `path` shows, running time too
    #[arg(long, conflicts_with = "wakers")]
    critical_path: bool,
    #[command(flatten)]
    at: At,
    /// Add the waker to each stack; its own stack needs `record --waker-stacks`
    #[arg(long)]
    wakers: bool,
    /// Goroutines and async tasks instead of threads; their times are sampled
    #[arg(long, conflicts_with_all = ["wakers", "critical_path"])]
    tasks: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, Args)]
struct Tabled {
    /// How the table is written
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    common: Common,
}

#[derive(Debug, Args)]
struct Ranked {
    /// How many rows; 0 is all
    #[arg(short = 'n', long, value_name = "N", default_value = "30", value_parser = row_limit)]
    limit: usize,
    #[command(flatten)]
    tabled: Tabled,
}

#[derive(Debug, Args)]
struct Predicted {
    /// Remove the waits with a function that matches, or the steps of a build or script that are so named
    #[arg(long, value_name = "REGEX")]
    remove: Option<Pattern>,
    /// Only make them shorter by this much
    #[arg(long, value_name = "PERCENT", default_value = "100%", value_parser = percentage)]
    by: f64,
    /// Predict the spans, as for a trace of no command
    #[arg(long)]
    spans: bool,
    /// Predict the groups of spans whose name matches
    #[arg(long, value_name = "REGEX")]
    name: Option<Pattern>,
    /// How many CPUs the threads may use [default: as the trace shows]
    #[arg(long, value_name = "N", value_parser = cpu_count)]
    cpus: Option<NonZeroU32>,
    #[command(flatten)]
    tabled: Tabled,
}

#[derive(Debug, Args)]
struct Compared {
    /// The earlier trace, or a folder of runs
    before: PathBuf,
    /// The later one
    after: PathBuf,
    /// What is compared
    #[arg(long, value_name = "KEY", default_value = "stack", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(["stack", "function", "reason", "program"]).try_map(|key| By::from_str(&key, true)))]
    by: By,
    /// What is summed
    #[arg(long, default_value = "off-cpu", ignore_case = true)]
    weight: Weight,
    /// Compare what each second holds, for recordings of different lengths
    #[arg(long)]
    per_second: bool,
    /// What --fail-above judges
    #[arg(long, default_value = "auto", ignore_case = true)]
    metric: Metric,
    /// Exit with 4 if that grew by more than this, such as 10%, and with 5 if the traces cannot tell
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_above: Option<f64>,
    /// How many rows; 0 is all
    #[arg(short = 'n', long, value_name = "N", default_value = "30", value_parser = row_limit)]
    limit: usize,
    /// How the table is written
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    result: Destination,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    stacks: StackFlags,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Program {
    Perfview,
    Pprof,
    Perfetto,
    Parquet,
    Speedscope,
    Firefox,
}

pub fn definition() -> clap::Command {
    identity::adapted(Cli::command())
}

fn percentage(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').trim_end();
    match number.parse::<f64>().ok().filter(|percent| percent.is_finite() && *percent >= 0.0) {
        Some(fraction) if fraction > 0.0 && fraction < 1.0 && !text.contains('%') => Err(format!(
            "that could be a share or a percentage; write {number}% or {:.0}%",
            fraction * 100.0
        )),
        Some(percent) => Ok(percent),
        None => Err("give a percentage, such as 10% or 2.5%".into()),
    }
}

fn cpu_count(text: &str) -> Result<NonZeroU32, &'static str> {
    text.trim().parse().map_err(|_| "give a whole number from 1")
}

fn row_limit(text: &str) -> Result<usize, &'static str> {
    let limit = text.trim().parse().map_err(|_| "give a whole number, or 0 for all rows")?;
    Ok(if limit == 0 { usize::MAX } else { limit })
}
