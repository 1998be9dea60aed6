//! Everything that `analyze` says beside its result, all of it on standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use offtrace_analyze::Progress;
use same_file::Handle;

const QUIET_TIME: Duration = Duration::from_secs(1);
const REFRESH: Duration = Duration::from_millis(200);
const BAR_WIDTH: usize = 30;
const CLEAR_LINE: &str = "\r\x1b[K";

static IS_BAR_SHOWN: Mutex<bool> = Mutex::new(false);
static IS_BAR_OVER: AtomicBool = AtomicBool::new(false);

/// A closed standard error is no reason to stop.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("{}: {message}\n", crate::identity::name()).as_bytes());
}

/// Standard error goes where standard output does.
pub fn shares_stdout() -> bool {
    let streams = Handle::stdout().ok().zip(Handle::stderr().ok());
    io::stdout().is_terminal() || streams.is_some_and(|(out, error)| out == error)
}

/// On a terminal, shows a bar while `work` takes long.
pub fn with_progress<T>(progress: &Progress, work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() || std::env::var_os("TERM").is_some_and(|term| term == "dumb") {
        return work();
    }
    std::thread::scope(|scope| {
        let (_running, finished) = channel();
        let _ =
            std::thread::Builder::new().spawn_scoped(scope, move || follow(progress, &finished));
        work()
    })
}

/// Takes the bar away for good, before the result is written to the same terminal.
pub fn end_progress() {
    IS_BAR_OVER.store(true, Ordering::SeqCst);
    draw(None);
}

fn follow(progress: &Progress, finished: &Receiver<()>) {
    let mut pause = QUIET_TIME;
    while finished.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
        pause = REFRESH;
        let bar = progress.share().map(|share| {
            let done = "=".repeat((share * BAR_WIDTH as f64) as usize);
            format!("[{done:BAR_WIDTH$}] {:.0}%", share * 100.0)
        });
        draw(Some(&progress.activity().or(bar).unwrap_or_else(|| "reading".into())));
    }
    draw(None);
}

fn draw(line: Option<&str>) {
    let mut is_shown = IS_BAR_SHOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let line = line.filter(|_| !IS_BAR_OVER.load(Ordering::SeqCst));
    if *is_shown || line.is_some() {
        let _ =
            io::stderr().write_all(format!("{CLEAR_LINE}{}", line.unwrap_or_default()).as_bytes());
    }
    *is_shown = line.is_some();
}
