//! How fast `analyze` is, and how it grows.

use offtrace_tests::generate::{Detail, generate};
use offtrace_tests::{Lab, VIEWS};

use crate::recording::{PERF, UNLIMITED, switch_cost};
use crate::{interleaved, seconds};

pub fn against_perf_script(lab: &Lab) {
    for tracer in [PERF, UNLIMITED] {
        switch_cost(lab, tracer, "");
    }
    let [[perf], [ours]] = interleaved(3, ["perf script", "analyze folded"], |reader| {
        [seconds(|| drop(lab.shell(&format!("{reader} >/dev/null")).ok()))]
    });
    println!(
        "  300,000 switches: perf script {perf:.2} s, analyze folded {ours:.3} s: {:.0} x as fast",
        perf / ours
    );
}

/// Seconds, and peak memory in MiB.
fn cost(lab: &Lab, view: &str, file: &str) -> [f64; 2] {
    let run = lab.shell(&format!("/usr/bin/time -f '%e %M' analyze {view} {file} >/dev/null")).ok();
    let (seconds, kib) = run.stderr.lines().last().unwrap().split_once(' ').unwrap();
    [seconds.parse().unwrap(), kib.parse::<f64>().unwrap() / 1024.0]
}

pub fn scale(lab: &Lab) {
    for detail in [Detail::Storm, Detail::Full] {
        generate(&lab.path("large"), 100_000_000, detail);
        let [[time, memory]] = interleaved(3, ["folded"], |view| cost(lab, view, "large"));
        println!(
            "  folded, 100 million switches, {detail:?}: {:.1} million a second, {memory:.0} MiB",
            100.0 / time
        );
    }
    generate(&lab.path("small"), 10_000_000, Detail::Full);
    println!("  10 million and 100 million switches, Full:");
    for view in VIEWS.into_iter().chain(["top --by object", "info"]) {
        let [small, large] = interleaved(1, ["small", "large"], |file| cost(lab, view, file));
        let (name, ratio) = (if view.is_empty() { "(summary)" } else { view }, large[0] / small[0]);
        println!(
            "  {name:16} {:5.2} s {:6.2} s {ratio:4.1} x   {:4.0} MiB {:4.0} MiB",
            small[0], large[0], small[1], large[1]
        );
    }
}
