//! `record`: writes a trace of why threads wait.

mod args;
mod console;
mod identity;
mod memory;
mod signals;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;
use std::sync::mpsc::channel;
use std::time::Duration;

use args::Task;
use console::OWN_FAILURE;
use offtrace_record::{Control, Launched, Output, check, record};

/// After Ctrl-C, which the command got too, it has this long to exit.
const GRACE: Duration = Duration::from_secs(1);

fn main() -> ExitCode {
    memory::suit_to_limit();
    let options = match args::parse() {
        Ok(Task::Record(options)) => options,
        Ok(Task::Check) => return status(console::list(&check())),
        Ok(Task::Print(text)) => return status(console::print(&text)),
        Err(usage) => {
            let _ = usage.print();
            return status(!usage.use_stderr());
        }
    };
    let control = Control::default();
    if let Err(error) = signals::forward_to(control.clone()) {
        console::say(format_args!("cannot catch signals: {error}"));
        return OWN_FAILURE.into();
    }
    let result = std::thread::scope(|scope| {
        let (_running, finished) = channel();
        let control = &control;
        let _ = std::thread::Builder::new()
            .spawn_scoped(scope, move || console::follow(control, &finished));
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
            OWN_FAILURE.into()
        }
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
