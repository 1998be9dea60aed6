//! Runs offtrace beside `perf` and `offcputime`, interleaved, and prints medians and ratios.
//!
//! `cargo bench -p offtrace-tests [-- PART...]`, as root. The parts are listed in `PARTS`.

mod analysis;
mod cpu_time;
mod loads;
mod overhead;
mod paired;
mod recording;
mod waits;

use std::process::Command;

use offtrace_tests::Lab;

type Part = fn(&Lab);

const PARTS: &[(&str, Part)] = &[
    ("cpu-pgbench-select", cpu_time::pgbench_select),
    ("cpu-redis", cpu_time::redis),
    ("cpu-tasks", cpu_time::tasks),
    ("switch", overhead::switch),
    ("neighbour", overhead::neighbour),
    ("pgbench", overhead::pgbench),
    ("pgbench-select", overhead::pgbench_select),
    ("redis", overhead::redis),
    ("python", overhead::python),
    ("jvm", overhead::jvm),
    ("runtimes", overhead::other_runtimes),
    ("triggers", overhead::triggers),
    ("footprint", overhead::footprint),
    ("accuracy", overhead::stack_accuracy),
    ("pingpong", recording::pingpong),
    ("stacks", recording::distinct_stacks),
    ("processes", recording::short_processes),
    ("startup", recording::startup),
    ("folded", analysis::against_perf_script),
    ("speed", analysis::speed),
    ("views", analysis::other_views),
    ("growth", analysis::growth),
    ("request-growth", analysis::request_growth),
    ("what-if", analysis::what_if),
    ("report", analysis::report),
];

fn main() {
    // `cargo test --all-targets` runs this without the flag.
    if !std::env::args().any(|word| word == "--bench") {
        return;
    }
    // perf needs tracefs mounted, which is to stay out of the machine's own mount table.
    if std::env::var_os("OFFTRACE_HAS_TRACEFS").is_none() {
        let mut again = Command::new("unshare");
        again.args([
            "--mount",
            "sh",
            "-c",
            "mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing; exec \"$@\"",
            "sh",
        ]);
        let status =
            again.args(std::env::args_os()).env("OFFTRACE_HAS_TRACEFS", "1").status().unwrap();
        std::process::exit(status.code().unwrap_or(1));
    }
    let lab = Lab::live(offtrace_tests::Turn::Alone).expect("the benchmarks need root");
    lab.compile_as("pingpong", "pingpong", "-fno-omit-frame-pointer");
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, run) in
        PARTS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        println!("\n{name}");
        run(&lab);
    }
}

/// The median of each figure for each contestant. They take turns, so that noise hits all alike.
pub fn interleaved<C: Copy, const N: usize, const M: usize>(
    rounds: usize,
    contestants: [C; N],
    mut measure: impl FnMut(C) -> [f64; M],
) -> [[f64; M]; N] {
    let runs: Vec<[[f64; M]; N]> = (0..rounds).map(|_| contestants.map(&mut measure)).collect();
    std::array::from_fn(|contestant| {
        std::array::from_fn(|figure| {
            let mut values: Vec<f64> = runs.iter().map(|run| run[contestant][figure]).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        })
    })
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = std::time::Instant::now();
    work();
    start.elapsed().as_secs_f64()
}
