//! Turns the command line into what is to be done.

use std::path::{PathBuf, is_separator};

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches};
use offtrace_analyze::{Diff, Export, Format, Input, Query, Stacks, View, Weight, WhatIf};

use super::{
    Cli, Command, Common, Compared, Destination, Drawn, Files, Predicted, Program, Ranked, Tabled,
    Watch, definition,
};
use crate::{identity, manual};

/// What the command line comes to.
pub enum Request {
    Analyze(Box<Task>),
    Watch(Watch),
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
        cli => request(cli)?,
    })
}

fn request(cli: Cli) -> Result<Request, clap::Error> {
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
        return Ok(Request::Analyze(
            Tabled { format: cli.format, common: cli.common }.summary().into(),
        ));
    };
    let task = match command {
        Command::Watch(watch) => return Ok(Request::Watch(watch)),
        Command::Summary(tabled) => tabled.summary(),
        Command::Path { at, tabled } => tabled.task(|format| View::Path(at.path(), format)),
        Command::Spans { name, tabled } => tabled.task(|format| View::Spans(name, format)),
        Command::WhatIf(Predicted { remove, by, spans, name, cpus, tabled }) => {
            let asked = WhatIf { remove, by_percent: by, is_of_spans: spans, name, cpus };
            tabled.task(|format| View::WhatIf(asked, format))
        }
        Command::Folded(drawn) => drawn.task(View::Folded)?,
        Command::Flamegraph(drawn) => {
            Task { file_example: Some("offcpu.svg"), ..drawn.task(View::Flamegraph)? }
        }
        Command::Top { by, weight, ranked: Ranked { limit, tabled } } => {
            tabled.task(|format| View::Top { by, weight, limit, format })
        }
        Command::Longest(Ranked { limit, tabled }) => {
            tabled.task(|format| View::Longest { limit, format })
        }
        Command::Threads(tabled) => tabled.task(View::Threads),
        Command::Tasks(Ranked { limit, tabled }) => {
            tabled.task(|format| View::Tasks { limit, format })
        }
        Command::Processes(tabled) => tabled.task(View::Processes),
        Command::Histogram(tabled) => tabled.task(View::Histogram),
        Command::Why(tabled) => tabled.task(View::Why),
        Command::Info(tabled) => tabled.task(View::Info),
        Command::Report { weight, common } => {
            Task { file_example: Some("incident.html"), ..common.task(View::Report(weight)) }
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
                ..common.task(View::Export(export))
            }
        }
        Command::Dump { files, scope, stacks } => {
            let mut task = files.task(View::Dump);
            scope.apply(&mut task.query);
            stacks.apply(&mut task.query);
            task
        }
    };
    Ok(Request::Analyze(task.into()))
}

impl Files {
    fn task(self, view: View) -> Task {
        let inputs = self.traces.into_iter().map(input).collect();
        let query = Query { inputs, ..Query::default() };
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
    fn task(self, view: fn(Stacks, Weight) -> View) -> Result<Task, clap::Error> {
        let stacks = match self.critical_path {
            true => Stacks::OfPath(self.at.path()),
            false if self.at.is_given() => {
                return Err(definition().error(
                    ErrorKind::MissingRequiredArgument,
                    "--at and --span need --critical-path",
                ));
            }
            false if self.tasks => Stacks::OfTasks,
            false if self.wakers => Stacks::WithWakers,
            false => Stacks::All,
        };
        Ok(self.common.task(view(stacks, self.weight)))
    }
}

impl Tabled {
    fn summary(self) -> Task {
        Task { shows_warnings: self.format == Format::Table, ..self.task(View::Summary) }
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
            Common { files, filters: self.filters, stacks: self.stacks }.task(View::Diff(diff));
        Task { has_threshold: self.fail_above.is_some(), ..task }
    }
}

fn input(path: PathBuf) -> Input {
    if path.as_os_str() == "-" { Input::Stdin } else { Input::Path(path) }
}
