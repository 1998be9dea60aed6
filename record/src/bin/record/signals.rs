//! Lets a signal finish the trace instead of cutting it.

use std::io;
use std::sync::atomic::{AtomicI32, Ordering};

use offtrace_record::Control;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::low_level::{emulate_default_handler, register};

/// `timeout` and `sudo` can deliver one request twice, so only a later signal means "now".
const REPEAT_PAUSE: std::time::Duration = std::time::Duration::from_secs(1);

/// The signal that stopped the recorder.
static STOPPED_BY: AtomicI32 = AtomicI32::new(SIGINT);

pub fn forward_to(control: Control) -> io::Result<()> {
    // SIGXFSZ is caught so that a file size limit becomes a write error.
    let mut signals = Signals::new([SIGUSR1, SIGXFSZ])?;
    for signal in [SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP)) {
        let control = control.clone();
        // In the handler, so that a system call that the signal made fail finds the stop noted.
        let stop = move || {
            STOPPED_BY.store(signal, Ordering::Relaxed);
            control.stop();
        };
        // SAFETY: `stop` only stores to two atomics.
        unsafe { register(signal, stop) }?;
        signals.add_signal(signal)?;
    }
    std::thread::Builder::new().name("record-signals".into()).spawn(move || {
        let mut first = None;
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            if signal == SIGUSR1 {
                control.dump();
                continue;
            }
            if first.get_or_insert_with(std::time::Instant::now).elapsed() > REPEAT_PAUSE {
                let _ = emulate_default_handler(signal);
            }
        }
    })?;
    Ok(())
}

/// Ends this process as the signal would have a moment sooner, before it was caught.
pub fn die_of_the_stop() {
    let _ = emulate_default_handler(STOPPED_BY.load(Ordering::Relaxed));
}

/// As under `nohup`.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
