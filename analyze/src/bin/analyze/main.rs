//! `analyze`: says why threads waited, from a trace that `record` wrote.

mod args;
mod console;
mod filters;
mod identity;
mod manual;
mod memory;
mod output;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use args::Watch;
use args::request::{self, Request, Task};
use offtrace_analyze::{DumpFolder, Error, Outcome, Verdict};
use output::Output;

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
const NOT_WHOLE: u8 = 3;
const REGRESSION: u8 = 4;
const INCONCLUSIVE: u8 = 5;
const WATCH_PAUSE: Duration = Duration::from_secs(2);

fn main() -> ExitCode {
    let task = match request::parse() {
        Ok(Request::Analyze(task)) => task,
        Ok(Request::Watch(asked)) => {
            return watch(asked).map_or_else(|error| failure(&error), |()| ExitCode::SUCCESS);
        }
        Ok(Request::Print(text)) => {
            return io::stdout()
                .write_all(&text)
                .map_or_else(|error| failure(&error.into()), |()| ExitCode::SUCCESS);
        }
        Err(usage) => {
            let _ = usage.print();
            return if usage.use_stderr() { WRONG_USAGE.into() } else { ExitCode::SUCCESS };
        }
    };
    match console::with_progress(&task.query.progress, || run(&task)) {
        Ok(outcome) => {
            // The summary shows them itself, and whoever reads both streams would see them twice.
            if !(task.shows_warnings && task.output.is_none() && console::shares_stdout()) {
                outcome
                    .warnings
                    .iter()
                    .for_each(|warning| console::say(format_args!("warning: {warning}")));
            }
            match outcome {
                Outcome { is_whole: false, .. } if task.is_strict => NOT_WHOLE.into(),
                Outcome { verdict: Some(Verdict::Regression), .. } => REGRESSION.into(),
                Outcome { verdict: Some(Verdict::Inconclusive), .. } => INCONCLUSIVE.into(),
                _ => ExitCode::SUCCESS,
            }
        }
        Err(error) => failure(&error),
    }
}

fn failure(error: &Error) -> ExitCode {
    if matches!(error, Error::Write(cause) if cause.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    console::say(identity::with_hint(error, &args::definition()));
    if matches!(error, Error::Usage(_)) { WRONG_USAGE } else { FAILED }.into()
}

fn watch(Watch { folder, metrics, once }: Watch) -> Result<(), Error> {
    let mut folder = DumpFolder::new(folder, metrics);
    loop {
        folder.update()?.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"))?;
        if once {
            return Ok(());
        }
        std::thread::sleep(WATCH_PAUSE);
    }
}

fn run(task: &Task) -> Result<Outcome, Error> {
    let mut output = Output::open(task.output.as_deref(), task.is_strict || task.has_threshold)?;
    if let Some(file) = task.file_example.filter(|_| output.is_terminal()) {
        return Err(Error::Usage(format!(
            "this is no text for a terminal; write it to a file with -o {file}"
        )));
    }
    let outcome = task.query.write(&task.view, &mut output)?;
    output.finish()?;
    Ok(outcome)
}
