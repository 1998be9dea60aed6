//! Everything that `record` says. Only what was asked for goes to standard output.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use offtrace_format::Text;
use offtrace_record::{Ability, Control, Error, Notice, Options, Output, Totals};

use crate::identity;
use crate::metrics::Metrics;

/// As with `env` and `timeout`: a status that a command is unlikely to have.
pub const OWN_FAILURE: u8 = 125;
const REFRESH: Duration = Duration::from_millis(250);
const CLEAR_LINE: &str = "\r\x1b[K";

/// A closed standard error is no reason to stop.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("record: {message}\n").as_bytes());
}

/// Returns whether that worked. A reader that has left is no failure.
pub fn print(text: &[u8]) -> bool {
    let failure = io::stdout().write_all(text).err();
    failure.filter(|error| error.kind() != io::ErrorKind::BrokenPipe).map(say).is_none()
}

/// Whoever reads the trace from a pipe is not to wait for a command that runs on.
pub fn close_output() {
    let _ = std::fs::File::create("/dev/null").map(rustix::stdio::dup2_stdout);
}

/// Shows notices, and on a terminal a status line, until `finished` disconnects.
pub fn follow(control: &Control, mut metrics: Option<Metrics>, finished: &Receiver<()>) {
    let is_live =
        io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let mut has_status = false;
    loop {
        let is_running = finished.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout);
        let notices = control.take_notices();
        if let Some(metrics) = &mut metrics {
            notices.iter().for_each(|notice| metrics.count(notice));
            metrics.update(control.totals(), is_running);
        }
        if has_status && (!is_running || !notices.is_empty()) {
            let _ = io::stderr().write_all(CLEAR_LINE.as_bytes());
        }
        for notice in notices {
            let is_news = matches!(
                notice,
                Notice::Dumped(_)
                    | Notice::Triggered { .. }
                    | Notice::StallInCooldown(_)
                    | Notice::SizeReached
            );
            say(format_args!("{}{notice}", if is_news { "" } else { "warning: " }));
        }
        if !is_running {
            return;
        }
        if let Some(totals) = control.totals().filter(|_| is_live) {
            // The cursor goes back, so that the command's next line overwrites this one.
            let line = format!("{CLEAR_LINE}recording: {}; Ctrl-C ends it\r", describe(&totals));
            let _ = io::stderr().write_all(line.as_bytes());
            has_status = true;
        }
    }
}

/// Returns whether recording is possible.
pub fn list(abilities: &[Ability]) -> bool {
    for Ability { name, problem, .. } in abilities {
        let _ = match problem {
            None => writeln!(io::stdout(), "yes  {name}"),
            Some(problem) => writeln!(io::stdout(), "NO   {name}: {problem}"),
        };
    }
    abilities.iter().all(|ability| ability.problem.is_none() || !ability.is_essential)
}

pub fn report(totals: &Totals, options: &Options) {
    if totals.size.0 == 0 || identity::is_run() && totals.lost_events == 0 {
        return say(describe(totals));
    }
    let next = match &options.output {
        Output::File(path) => {
            let folder = if path.as_os_str().as_bytes().starts_with(b"-") { "./" } else { "" };
            let parts = if options.rotate.is_some() { ".[0-9]*" } else { "" };
            format!("analyze {folder}{}{parts}", quoted(path.as_os_str()))
        }
        _ => "analyze -".to_owned(),
    };
    let cure = if totals.lost_events > 0 { " (a larger --buffer-size loses less)" } else { "" };
    say(format_args!("{}{cure}; next: {next}", describe(totals)));
}

pub fn report_error(error: &Error, options: &Options) {
    if !matches!(error, Error::Unprivileged { .. }) {
        return say(error);
    }
    let words = Vec::from_iter(identity::command_line().map(|word| quoted(&word)));
    let is_found = options.command.first().is_none_or(|it| identity::is_found_by_sudo(it.as_ref()));
    let path = if is_found { "" } else { "env PATH=\"$PATH\" " };
    say(format_args!("{error}; run: sudo {path}{}", words.join(" ")));
}

fn describe(totals: &Totals) -> String {
    let Totals { duration, switches, threads, lost_events, size, .. } = totals;
    let switches = format!("{switches} switch{}", if *switches == 1 { "" } else { "es" });
    let threads = format!("{threads} thread{}", if *threads == 1 { "" } else { "s" });
    format!("{switches} of {threads} in {duration}, {lost_events} lost, {size}")
}

/// The word as a shell needs it.
fn quoted(word: &OsStr) -> String {
    let text = Text::new(word.as_bytes()).to_string();
    let is_plain = |c: char| c.is_alphanumeric() || "-_./,=:+@%".contains(c);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => text,
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
