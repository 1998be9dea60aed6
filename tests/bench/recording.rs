//! What recording costs the target, in whole runs: beside `perf`, and with a stack at every switch.

use std::thread::sleep;
use std::time::Duration;

use offtrace_tests::{Lab, number};

use crate::{interleaved, seconds};

const ROUNDS: usize = 7;
pub const UNLIMITED: &str = "record --max-stack-rate unlimited --no-wakeups";
pub const PERF: &str = "perf record -q -N -e sched:sched_switch -g -z --switch-events -o perf.data";

/// Microseconds and bytes for each switch, and the events lost. The tracer has the other CPU.
pub fn switch_cost(lab: &Lab, tracer: &str, workload: &str) -> [f64; 3] {
    let mut target = lab.start(&format!("./pingpong -w {workload}"));
    let pid = target.ready();
    let attached =
        (!tracer.is_empty()).then(|| lab.start(&format!("taskset -c 1 {tracer} -p {pid}")));
    sleep(Duration::from_millis(1500));
    let run = target.finish().ok();
    if let Some(mut attached) = attached {
        if tracer == "offcputime" {
            assert!(attached.is_running(), "{:?}", attached.finish());
            attached.signal("INT");
        }
        attached.finish().ok();
    }
    let size = |file| lab.read(file).len() as f64;
    let (bytes, lost) = match tracer.split(' ').next() {
        Some("record") => (size("offcpu.trace"), number(&lab.json("info"), "lost_events") as f64),
        Some("perf") => (size("perf.data"), f64::NAN),
        _ => (f64::NAN, f64::NAN),
    };
    let switches = run.truth("switches") as f64;
    [run.truth("elapsed") as f64 / 1000.0 / switches, bytes / switches, lost]
}

fn compare_switch_costs(lab: &Lab, workload: &str) {
    let tracers = ["", "offcputime", PERF, "record", UNLIMITED];
    let costs = interleaved(ROUNDS, tracers, |tracer| switch_cost(lab, tracer, workload));
    let added = costs.map(|[micros, ..]| micros - costs[0][0]);
    println!("  untraced, a switch takes {:.2} us\n  added us  bytes   lost  tracer", costs[0][0]);
    for ((tracer, added), [_, bytes, lost]) in tracers.iter().zip(added).zip(costs).skip(1) {
        println!(
            "{}",
            format!("  {added:8.2} {bytes:6.2} {lost:6.0}  {tracer}").replace("NaN", "  -")
        );
    }
    println!("  added time, default against offcputime: {:.2} x", added[3] / added[1]);
    println!("  added time, unlimited against perf:     {:.2} x", added[4] / added[2]);
    println!("  bytes, unlimited against perf:          {:.2} x", costs[4][1] / costs[2][1]);
}

pub fn pingpong(lab: &Lab) {
    compare_switch_costs(lab, "");
}

pub fn distinct_stacks(lab: &Lab) {
    compare_switch_costs(lab, "-d 20000");
}

/// `offcputime` cannot follow children, so it takes no part from here on.
pub fn short_processes(lab: &Lab) {
    let work = "bash -c 'TIMEFORMAT=%R; time for i in $(seq 1000); do /bin/true; done'";
    let [[plain], [perf], [ours]] =
        interleaved(ROUNDS, ["", &format!("{PERF} --"), "record --"], |tracer| {
            [lab.run(&format!("{tracer} {work}"))
                .ok()
                .stderr
                .lines()
                .next()
                .unwrap()
                .parse()
                .unwrap()]
        });
    println!(
        "  1,000 processes: untraced {plain:.3} s, perf {perf:.3} s, record {ours:.3} s: {:.2} x perf",
        ours / perf
    );
}

pub fn startup(lab: &Lab) {
    let [[perf], [ours]] = interleaved(ROUNDS, [PERF, "record"], |tracer| {
        [seconds(|| drop(lab.run(&format!("{tracer} -- true")).ok()))]
    });
    println!(
        "  `true`, start to exit: perf {perf:.3} s, record {ours:.3} s: {:.2} x perf",
        ours / perf
    );
}
