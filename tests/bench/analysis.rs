//! How fast `analyze` is, and how it grows.

use offtrace_tests::generate::{Detail, Traffic, deep_stacks, generate, generate_requests};
use offtrace_tests::{Lab, VIEWS};

use crate::recording::{PERF, UNLIMITED, switch_cost};
use crate::{interleaved, seconds};

const SUMMARY: &str = "";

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
fn cost(lab: &Lab, command: &str) -> [f64; 2] {
    let time = seconds(|| {
        drop(lab.shell(&format!("/usr/bin/time -f %M -o memory {command} >/dev/null")).ok())
    });
    let kib = String::from_utf8(lab.read("memory")).unwrap().trim().parse::<f64>().unwrap();
    [time, kib / 1024.0]
}

fn name(view: &str) -> &str {
    if view == SUMMARY { "(summary)" } else { view }
}

/// 100 million switches in an hour.
pub fn speed(lab: &Lab) {
    generate(&lab.path("offcpu.trace"), 100_000_000, Detail::Hour);
    let views = ["folded", "why", SUMMARY];
    let whole = interleaved(3, views, |view| cost(lab, &format!("analyze {view}")));
    for (view, [time, memory]) in views.into_iter().zip(whole) {
        let (rate, ratio) = (100.0 / time, time / whole[0][0]);
        println!(
            "  {:10} {time:5.2} s, {rate:4.1} million a second, {ratio:.1} x folded, {memory:.0} MiB",
            name(view)
        );
        // At a segment's start, in its middle and at its end.
        let windows = interleaved(5, [1801, 1814, 1828], |from| {
            cost(lab, &format!("analyze {view} --from {from} --until {}", from + 1))
        });
        let worst = windows.map(|[time, _]| time).into_iter().fold(0.0, f64::max);
        println!("    one second of it: {worst:.3} s, 1/{:.0} of the whole", time / worst);
    }
    let [one_core, _] = cost(lab, "taskset -c 0 analyze folded");
    println!("  folded on one core: {one_core:.2} s, {:.1} x as long", one_core / whole[0][0]);
}

pub fn other_views(lab: &Lab) {
    for (detail, views) in [(Detail::Storm, &["folded"][..]), (Detail::Full, &VIEWS[2..8])] {
        generate(&lab.path("offcpu.trace"), 100_000_000, detail);
        for view in views {
            let [time, memory] = cost(lab, &format!("analyze {view}"));
            println!("  {view:10} 100 million switches, {detail:?}: {time:5.2} s, {memory:.0} MiB");
        }
    }
    for (count, depth) in [(5000, 120), (50_000, 200)] {
        lab.write("offcpu.trace", deep_stacks(count, depth));
        let [time, memory] = cost(lab, "analyze flamegraph -o graph.svg");
        let size = lab.read("graph.svg").len() as f64 / 1e6;
        println!(
            "  flamegraph of {count} stacks of {depth} frames: {time:.2} s, {memory:.0} MiB, {size:.1} MB"
        );
    }
}

/// Ten times the switches, and where the shape has many threads, ten times the threads.
pub fn growth(lab: &Lab) {
    println!("  3 million and 30 million switches");
    for detail in [Detail::Full, Detail::Crowd, Detail::Convoy, Detail::Churn] {
        generate(&lab.path("small"), 3_000_000, detail);
        generate(&lab.path("large"), 30_000_000, detail);
        compare_sizes(lab, &format!("{detail:?}"), ["folded", "why", SUMMARY]);
    }
}

/// Ten times the requests, the connections with their requests, or the servers in a chain.
pub fn request_growth(lab: &Lab) {
    let traffic = |requests, connections, servers| Traffic { requests, connections, servers };
    for (shape, small, large) in [
        ("requests", traffic(100_000, 100, 2), traffic(1_000_000, 100, 2)),
        ("connections", traffic(50_000, 10_000, 2), traffic(500_000, 100_000, 2)),
        ("chain", traffic(200, 1, 400), traffic(200, 1, 4000)),
    ] {
        generate_requests(&lab.path("small"), small);
        generate_requests(&lab.path("large"), large);
        compare_sizes(lab, shape, ["spans", SUMMARY, "report -o -"]);
    }
}

fn compare_sizes(lab: &Lab, shape: &str, views: [&str; 3]) {
    for view in views {
        let [[small, small_mib], [large, large_mib]] =
            interleaved(3, ["small", "large"], |file| cost(lab, &format!("analyze {view} {file}")));
        println!(
            "  {shape:11} {:11} {small:5.2} s {large:5.2} s {:4.1} x   {small_mib:4.0} MiB {large_mib:4.0} MiB",
            name(view),
            large / small,
        );
    }
}

pub fn what_if(lab: &Lab) {
    for detail in [Detail::Full, Detail::Convoy] {
        generate(&lab.path("offcpu.trace"), 10_000_000, detail);
        let tid = &lab.json("threads")[0]["tid"];
        let views = ["folded".to_owned(), format!("what-if -t {tid} --remove wait_[01]")];
        let [[folded, _], [time, memory]] =
            interleaved(3, views.each_ref(), |view| cost(lab, &format!("analyze {view}")));
        println!(
            "  10 million switches, {detail:?}: {time:.2} s, {:.1} x folded, {memory:.0} MiB",
            time / folded
        );
    }
}

/// Its size, and in Chromium the time to open and to answer a click.
pub fn report(lab: &Lab) {
    for detail in [Detail::Full, Detail::Convoy, Detail::Churn] {
        generate(&lab.path("offcpu.trace"), 10_000_000, detail);
        let [time, memory] = cost(lab, "analyze report -o report.html");
        let (size, seen) =
            (lab.read("report.html").len() as f64 / 1e6, lab.browse("report.js speed"));
        let clicks = seen["times"].as_object().unwrap().iter();
        let clicks =
            Vec::from_iter(clicks.map(|(name, ms)| format!("{name} {:.0}", ms.as_f64().unwrap())));
        println!(
            "  10 million switches, {detail:?}: written in {time:.1} s and {memory:.0} MiB, {size:.1} MB, opens in {:.0} ms\n    ms: {}",
            seen["opened"].as_f64().unwrap(),
            clicks.join(", ")
        );
    }
}
