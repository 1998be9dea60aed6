//! The command line.

use std::num::NonZeroU32;
use std::path::{PathBuf, is_separator};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;
use offtrace_analyze::{
    By, CriticalPath, Diff, Export, Format, Input, Metric, Pattern, Query, View, Weight, WhatIf,
};

use crate::filters::{At, Filters, Scope, Stacks};
use crate::{identity, manual};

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
  analyze diff old.trace new.trace --metric mean --fail-above 10%

TIME is 250us, 1.5s or 2m; a bare number is seconds. --from and --until also take a moment
from a log, such as '2026-12-25 05:09:10.250 UTC' or 05:09:10.
REGEX is a regular expression, or a name pasted from any output, such as '[no stack]'.
Exit status: 0 fine, 1 failed, 2 wrong usage, 3 not whole under --strict, 4 diff threshold passed.";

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
    /// Percentiles of requests, and what the slowest do that the others do not
    Spans {
        /// Only the groups whose name matches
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
    /// The tree of processes, with lifetimes and command lines
    Processes(Tabled),
    /// The lengths of waits and of run-queue delays
    Histogram(Tabled),
    /// What the wakers were doing during the waits, to the head of each chain
    Why(Tabled),
    /// What a trace holds, and what is wrong with it
    Info(Tabled),
    /// One HTML page to investigate in: findings, a timeline, a flame graph and tables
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
    /// Every event, one on each line
    Dump {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        scope: Scope,
        #[command(flatten)]
        stacks: Stacks,
    },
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
    stacks: Stacks,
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
    /// Remove the waits with a function that matches, in all threads
    #[arg(long, value_name = "REGEX")]
    remove: Option<Pattern>,
    /// Only shorten them by this much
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
    #[arg(value_parser = PossibleValuesParser::new(["stack", "function", "reason"]).try_map(|key| By::from_str(&key, true)))]
    by: By,
    /// What is summed
    #[arg(long, default_value = "off-cpu", ignore_case = true)]
    weight: Weight,
    /// Compare what each second holds, for recordings of different lengths
    #[arg(long)]
    per_second: bool,
    /// What --fail-above judges
    #[arg(long, default_value = "total", ignore_case = true)]
    metric: Metric,
    /// Exit with 4 if that grew by more than this, such as 10%, and by more than the runs' noise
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
    stacks: Stacks,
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

/// What the command line comes to.
pub enum Request {
    Analyze(Box<Task>),
    Print(Vec<u8>),
}

pub struct Task {
    pub query: Query,
    pub view: View,
    pub output: Option<PathBuf>,
    pub is_strict: bool,
    pub has_threshold: bool,
    /// The result holds the warnings too.
    pub shows_warnings: bool,
    /// The result is not for a terminal, but for a file such as this.
    pub file_example: Option<&'static str>,
}

pub fn definition() -> clap::Command {
    identity::adapted(Cli::command())
}

pub fn parse() -> Result<Request, clap::Error> {
    // After a mistyped view, its options are what clap would complain of.
    let matches = definition().try_get_matches().map_err(|error| {
        let meant = identity::meant_view(&definition());
        meant.map_or(error, |hint| definition().error(ErrorKind::InvalidSubcommand, hint))
    })?;
    Ok(match Cli::from_arg_matches(&matches)? {
        Cli { completions: Some(shell), .. } => {
            Request::Print(manual::completions(definition(), shell))
        }
        Cli { man: true, .. } => Request::Print(manual::man_page(definition())?),
        cli => Request::Analyze(task(cli)?.into()),
    })
}

fn task(cli: Cli) -> Result<Task, clap::Error> {
    let Some(command) = cli.view else {
        let is_view =
            |path: &&PathBuf| !path.exists() && Cli::command().find_subcommand(path).is_some();
        if let Some(view) = cli.common.files.traces.iter().find(is_view) {
            let message = format!(
                "the view comes first: {} {} [OPTIONS] [TRACE]...",
                identity::name(),
                view.display()
            );
            return Err(definition().error(ErrorKind::InvalidSubcommand, message));
        }
        return Ok(Tabled { format: cli.format, common: cli.common }.summary());
    };
    Ok(match command {
        Command::Summary(tabled) => tabled.summary(),
        Command::Path { at, tabled } => tabled.task(|format| View::path(at.path(), format)),
        Command::Spans { name, tabled } => tabled.task(|format| View::spans(name, format)),
        Command::WhatIf(Predicted { remove, by, spans, name, cpus, tabled }) => {
            let mut asked = WhatIf::new(remove);
            (asked.by_percent, asked.is_of_spans, asked.name, asked.cpus) = (by, spans, name, cpus);
            tabled.task(|format| View::what_if(asked, format))
        }
        Command::Folded(drawn) => drawn.task(View::folded, View::path_folded)?,
        Command::Flamegraph(drawn) => Task {
            file_example: Some("offcpu.svg"),
            ..drawn.task(View::flamegraph, View::path_flamegraph)?
        },
        Command::Top { by, weight, ranked: Ranked { limit, tabled } } => {
            tabled.task(|format| View::top(by, weight, limit, format))
        }
        Command::Longest(Ranked { limit, tabled }) => {
            tabled.task(|format| View::longest(limit, format))
        }
        Command::Threads(tabled) => tabled.task(View::threads),
        Command::Processes(tabled) => tabled.task(View::processes),
        Command::Histogram(tabled) => tabled.task(View::histogram),
        Command::Why(tabled) => tabled.task(View::why),
        Command::Info(tabled) => tabled.task(View::info),
        Command::Report { weight, common } => {
            Task { file_example: Some("incident.html"), ..common.task(View::report(weight)) }
        }
        Command::Diff(compared) => compared.task(),
        Command::Export { to, weight, mut common } => {
            let export = match (to, weight) {
                (Program::Pprof, _) => Export::Pprof(weight.unwrap_or_default()),
                (Program::Speedscope, _) => Export::Speedscope(weight.unwrap_or_default()),
                (_, Some(_)) => {
                    return Err(definition().error(
                        ErrorKind::ArgumentConflict,
                        "only pprof and speedscope take --weight",
                    ));
                }
                (Program::Perfview, _) => {
                    Export::Perfview(common.files.result.output.take().unwrap_or_default())
                }
                (Program::Perfetto, _) => Export::Perfetto,
                (Program::Firefox, _) => Export::Firefox,
                (Program::Parquet, _) => {
                    let folder = common.files.result.output.take_if(|path| {
                        path.is_dir() || path.to_string_lossy().ends_with(is_separator)
                    });
                    folder.map_or(Export::Parquet, Export::ParquetTables)
                }
            };
            let is_listed = matches!(export, Export::Perfview(_) | Export::ParquetTables(_));
            Task {
                file_example: (!is_listed).then_some("FILE"),
                ..common.task(View::export(export))
            }
        }
        Command::Dump { files, scope, stacks } => {
            let mut task = files.task(View::dump());
            scope.apply(&mut task.query);
            stacks.apply(&mut task.query);
            task
        }
    })
}

impl Files {
    fn task(self, view: View) -> Task {
        let mut query = Query::default();
        query.inputs = self.traces.into_iter().map(input).collect();
        let Destination { output, strict } = self.result;
        Task {
            query,
            view,
            output,
            is_strict: strict,
            has_threshold: false,
            shows_warnings: false,
            file_example: None,
        }
    }
}

impl Common {
    fn task(self, view: View) -> Task {
        let mut task = self.files.task(view);
        self.filters.apply(&mut task.query);
        self.stacks.apply(&mut task.query);
        task
    }
}

impl Drawn {
    fn task(
        self,
        of_all: fn(Weight, bool) -> View,
        of_path: fn(CriticalPath, Weight) -> View,
    ) -> Result<Task, clap::Error> {
        let view = match self.critical_path {
            true => of_path(self.at.path(), self.weight),
            false if self.at.is_given() => {
                return Err(definition().error(
                    ErrorKind::MissingRequiredArgument,
                    "--at and --span need --critical-path",
                ));
            }
            false => of_all(self.weight, self.wakers),
        };
        Ok(self.common.task(view))
    }
}

impl Tabled {
    fn summary(self) -> Task {
        Task { shows_warnings: self.format == Format::Table, ..self.task(View::summary_as) }
    }

    fn task(self, view: impl FnOnce(Format) -> View) -> Task {
        self.common.task(view(self.format))
    }
}

impl Compared {
    fn task(self) -> Task {
        let ending = self.result.output.as_ref().and_then(|path| path.extension());
        let is_drawn = ending.is_some_and(|ending| ending.eq_ignore_ascii_case("svg"));
        let mut diff = Diff::new(vec![input(self.before)]);
        (diff.by, diff.weight, diff.limit) = (self.by, self.weight, self.limit);
        (diff.per_second, diff.threshold_percent) = (self.per_second, self.fail_above);
        diff.metric = self.metric;
        diff.format = self.format.or((!is_drawn).then_some(Format::Table));
        let files = Files { traces: vec![self.after], result: self.result };
        let task =
            Common { files, filters: self.filters, stacks: self.stacks }.task(View::diff(diff));
        Task { has_threshold: self.fail_above.is_some(), ..task }
    }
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

fn input(path: PathBuf) -> Input {
    if path.as_os_str() == "-" { Input::Stdin } else { Input::Path(path) }
}

fn row_limit(text: &str) -> Result<usize, &'static str> {
    let limit = text.trim().parse().map_err(|_| "give a whole number, or 0 for all rows")?;
    Ok(if limit == 0 { usize::MAX } else { limit })
}
