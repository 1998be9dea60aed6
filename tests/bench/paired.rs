//! Measures what a tracer costs a running load, in windows that take turns.
//!
//! Whole runs differ by a third on a shared machine. A traced window is therefore compared with the
//! untraced ones on both sides of it.

use std::fmt;
use std::thread::sleep;
use std::time::Duration;

use offtrace_tests::{Background, Lab};

const WINDOW: Duration = Duration::from_millis(400);
/// The tracer is past its start-up, and has met the load's sites.
const SETTLING: Duration = Duration::from_millis(500);

/// How much work a load has done, and when that was, in seconds.
pub type Progress = (f64, f64);

/// The quartiles of some figure.
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Spread {
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.collect();
        values.sort_by(f64::total_cmp);
        let [low, median, high] = [1, 2, 3].map(|quarters| values[values.len() * quarters / 4]);
        Self { low, median, high }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { low, median, high } = self;
        let digits = f.precision().unwrap_or(1);
        write!(f, "{median:5.digits$} (quartiles {low:.digits$} to {high:.digits$})")
    }
}

/// Work done in a second.
#[derive(Clone, Copy)]
pub struct Pair {
    pub untraced: f64,
    pub traced: f64,
}

impl Pair {
    pub fn percent_lost(&self) -> f64 {
        100.0 * (1.0 - self.traced / self.untraced)
    }

    pub fn micros_added(&self) -> f64 {
        1e6 / self.traced - 1e6 / self.untraced
    }
}

/// Each tracer's pairs. The tracers take turns too. `OFFTRACE_PAIRS` says how many each gets.
pub fn measure<const N: usize>(
    lab: &Lab,
    tracers: [&str; N],
    pid: u32,
    mut progress: impl FnMut() -> Progress,
) -> [Vec<Pair>; N] {
    let count = std::env::var("OFFTRACE_PAIRS").map_or(25, |count| count.parse().unwrap());
    let mut rate = || {
        let (work, time) = progress();
        sleep(WINDOW);
        let (more_work, later) = progress();
        (more_work - work) / (later - time)
    };
    let mut pairs = tracers.map(|_| Vec::new());
    let mut before = rate();
    for _ in 0..count {
        for (tracer, pairs) in tracers.iter().zip(&mut pairs) {
            let attached = attach(lab, tracer, pid);
            let traced = rate();
            attached.signal("INT");
            attached.finish().ok();
            let after = rate();
            pairs.push(Pair {
                untraced: (std::mem::replace(&mut before, after) + after) / 2.0,
                traced,
            });
        }
    }
    pairs
}

pub fn attach(lab: &Lab, tracer: &str, pid: u32) -> Background {
    let line = format!("{tracer} -p {pid}");
    let attached = if tracer.contains("record --") {
        let _ = std::fs::remove_file(lab.path("offcpu.trace"));
        lab.start_recording(&line, "offcpu.trace")
    } else {
        // It says nothing when it is ready.
        let attached = lab.start(&line);
        sleep(2 * SETTLING);
        attached
    };
    sleep(SETTLING);
    attached
}
