//! `record`: writes a trace of why threads wait.

mod args;
mod console;
mod identity;
mod memory;
mod metrics;
mod signals;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::sync::mpsc::channel;
use std::time::Duration;

use args::Task;
use console::OWN_FAILURE;
use offtrace_record::{Control, Error, Launched, Options, Output, Target, check, record};

/// After Ctrl-C, which the command got too, it has this long to exit.
const GRACE: Duration = Duration::from_secs(1);

fn main() -> ExitCode {
    memory::suit_to_limit();
    memory::keep_little_spare();
    let (options, metrics) = match args::parse() {
        Ok(Task::Record(options, metrics)) => (options, metrics),
        Ok(Task::Check) => return status(console::list(&check())),
        Ok(Task::Print(text)) => return status(console::print(&text)),
        Err(usage) => {
            let _ = usage.print();
            return status(!usage.use_stderr());
        }
    };
    let metrics = match metrics.as_deref().map(metrics::Metrics::new).transpose() {
        Ok(metrics) => metrics,
        Err(error) => {
            console::say(format_args!("cannot write the file of --metrics: {error}"));
            return OWN_FAILURE.into();
        }
    };
    leave_working_directory(&options);
    let control = Control::default();
    if let Err(error) = signals::forward_to(control.clone()) {
        console::say(format_args!("cannot catch signals: {error}"));
        return OWN_FAILURE.into();
    }
    let result = std::thread::scope(|scope| {
        let (_running, finished) = channel();
        let control = &control;
        let _ = std::thread::Builder::new()
            .spawn_scoped(scope, move || console::follow(control, metrics, &finished));
        record(&options, control)
    });
    match result {
        Ok(outcome) => {
            console::report(&outcome.totals, &options);
            if !identity::is_run() {
                console::close_output();
            }
            let status = outcome.command.map_or(ExitCode::SUCCESS, |it| wait_for(&it, &control));
            if let (true, Output::File(trace)) = (identity::is_run(), &options.output)
                && let Err(error) = identity::print_summary(trace)
            {
                console::say(format_args!("cannot run the `analyze` beside this program: {error}"));
            }
            status
        }
        Err(error) => {
            console::report_error(&error, &options);
            if matches!(error, Error::Stopped) {
                signals::die_of_the_stop();
            }
            OWN_FAILURE.into()
        }
    }
}

/// A recorder may run for months, and would keep that volume from being unmounted.
fn leave_working_directory(options: &Options) {
    let names_a_file_here = match &options.target {
        Target::Cgroup(name) => name.is_relative() && name.exists(),
        Target::PerfData(_) => true,
        _ => !options.command.is_empty() || !options.spans.is_empty(),
    };
    let writes_here = matches!(&options.output, Output::File(path) if path.is_relative());
    if !names_a_file_here && !writes_here {
        // Staying does no harm to the recording.
        let _ = std::env::set_current_dir("/");
    }
}

fn status(has_worked: bool) -> ExitCode {
    if has_worked { ExitCode::SUCCESS } else { OWN_FAILURE.into() }
}

/// The command is never killed: once told to stop, the recorder leaves without it.
fn wait_for(command: &Launched, control: &Control) -> ExitCode {
    loop {
        let was_stopped = control.is_stopped();
        if let Some(status) = command.wait(if was_stopped { GRACE } else { GRACE / 10 }) {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return code.and_then(|code| u8::try_from(code).ok()).unwrap_or(OWN_FAILURE).into();
        } else if was_stopped {
            console::say(format_args!("the command is still running, as pid {}", command.pid()));
            return ExitCode::SUCCESS;
        }
    }
}
