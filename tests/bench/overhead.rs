//! What each capture costs with the defaults, and how true its stacks are.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::Duration;

use offtrace_tests::{Lab, number};

use crate::loads::{Pgbench, PingPong, Redis, Server, TcpServer, sum_over_threads};
use crate::paired::{Pair, Progress, Spread, attach, measure};

const CAPTURES: [&str; 2] = ["record --capture ebpf", "record --capture perf"];
const VARIANTS: [&str; 3] = [CAPTURES[0], "record --capture ebpf --no-sockets", CAPTURES[1]];
const STEADY_RUN: Duration = Duration::from_secs(10);

/// The tracer has the other CPU.
pub fn switch(lab: &Lab) {
    let load = PingPong::start(lab);
    let tracers =
        ["offcputime", CAPTURES[0], CAPTURES[1]].map(|line| format!("taskset -c 1 {line}"));
    let pairs =
        measure(lab, tracers.each_ref().map(String::as_str), load.pid(), || load.progress());
    println!(
        "  untraced, us a switch: {:.2}",
        Spread::of(pairs[0].iter().map(|pair| 1e6 / pair.untraced))
    );
    let added = pairs.map(|pairs| Spread::of(pairs.iter().map(Pair::micros_added)));
    for (tracer, own) in tracers.iter().zip(&added) {
        println!(
            "  us added: {own:.2}, {:.2} x offcputime: {tracer}",
            own.median / added[0].median
        );
    }
}

/// The ping-pong is not the target, and a process that sleeps is.
pub fn neighbour(lab: &Lab) {
    let (load, target) = (PingPong::start(lab), lab.start("sleep 3600"));
    let tracers = VARIANTS.map(|line| format!("taskset -c 1 {line}"));
    let pairs =
        measure(lab, tracers.each_ref().map(String::as_str), target.pid(), || load.progress());
    for (tracer, pairs) in VARIANTS.iter().zip(pairs) {
        let added = Spread::of(pairs.iter().map(Pair::micros_added));
        let lost = Spread::of(pairs.iter().map(Pair::percent_lost));
        println!("  us added: {added:.2}; % lost: {lost}: {tracer}");
    }
}

fn print_losses(lab: &Lab, pid: u32, progress: impl FnMut() -> Progress) {
    let pairs = measure(lab, VARIANTS, pid, progress);
    println!("  untraced, a second: {:.0}", Spread::of(pairs[0].iter().map(|pair| pair.untraced)));
    for (tracer, pairs) in VARIANTS.iter().zip(pairs) {
        println!(
            "  % of throughput lost: {}: {tracer}",
            Spread::of(pairs.iter().map(Pair::percent_lost))
        );
    }
}

pub fn pgbench(lab: &Lab) {
    let mut load = Pgbench::start(lab, "");
    print_losses(lab, load.postmaster, || load.progress());
}

pub fn pgbench_select(lab: &Lab) {
    let mut load = Pgbench::start(lab, "--select-only");
    print_losses(lab, load.postmaster, || load.progress());
}

pub fn redis(lab: &Lab) {
    let mut load = Redis::start(lab);
    print_losses(lab, load.server.pid(), || load.progress());
}

pub fn python(lab: &Lab) {
    let mut load = Server::start(lab, "python3.12", "server.py");
    print_losses(lab, load.pid, || load.progress());
}

pub fn jvm(lab: &Lab) {
    let mut load = Server::start(lab, "java", "Server.java");
    print_losses(lab, load.pid, || load.progress());
}

pub fn other_runtimes(lab: &Lab) {
    for source in ["main.go", "server.js", "server.rb", "server.php", "server.cs"] {
        lab.take(&format!("workloads/servers/{source}"));
    }
    lab.take("workloads/build-dotnet");
    lab.shell("GOCACHE=$PWD/cache CGO_ENABLED=0 go build -o go-server main.go").ok();
    lab.run("bash build-dotnet server").ok();
    for command in
        ["./go-server", "node server.js", "ruby server.rb", "php server.php", "dotnet server.dll"]
    {
        println!(" {command}");
        let load = TcpServer::start(lab, command);
        // Until its code has been compiled.
        sleep(STEADY_RUN / 4);
        print_losses(lab, load.process.pid(), || load.progress());
    }
}

/// The load fills both cores, so what the triggers add to the recorder's time comes out of its
/// throughput. That is far below the noise of throughput, so the time itself is compared.
pub fn triggers(lab: &Lab) {
    let load = Pgbench::start(lab, "--select-only");
    let armed = "--trigger wait=10s --trigger cpu=10s --trigger span=10s";
    let [[plain], [armed]] = crate::interleaved(5, ["", armed], |triggers| {
        let line = format!("record -p {} --flight-recorder 30s {triggers}", load.postmaster);
        let recorder = lab.start(&line);
        sleep(STEADY_RUN / 4);
        let percent = percent_of_core(recorder.pid(), STEADY_RUN / 2);
        recorder.signal("INT");
        recorder.finish().ok();
        [percent]
    });
    let cores = std::thread::available_parallelism().unwrap().get() as f64;
    let points = (armed - plain) / cores;
    println!("  {plain:.1}% of a core, and armed {armed:.1}%: {points:.2} points of the machine");
}

fn percent_of_core(pid: u32, time: Duration) -> f64 {
    let run_time = |stat: &str| stat.split(' ').next().unwrap().parse().unwrap();
    let cpu_ns = || sum_over_threads(pid, "schedstat", run_time);
    let before = cpu_ns();
    sleep(time);
    100.0 * (cpu_ns() - before) / time.as_nanos() as f64
}

/// The recorder's own CPU time, its memory, and the size of its trace, under `pgbench`. The time
/// is taken once it has learned the sites.
pub fn footprint(lab: &Lab) {
    let load = Pgbench::start(lab, "");
    for tracer in CAPTURES {
        let recorder = attach(lab, tracer, load.postmaster);
        sleep(2 * STEADY_RUN);
        let percent = percent_of_core(recorder.pid(), STEADY_RUN);
        let status = std::fs::read_to_string(format!("/proc/{}/status", recorder.pid())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let peak_mib = peak.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0;
        recorder.signal("INT");
        recorder.finish().ok();
        let info = lab.json("info");
        let [size, switches, duration_ns, lost] =
            ["size_bytes", "switches", "duration_ns", "lost_events"]
                .map(|key| number(&info, key) as f64);
        println!(
            "  {percent:.1}% of a core, {peak_mib:.0} MiB at most, {:.1} bytes a switch at {:.0} a second, {lost} lost: {tracer}",
            size / switches,
            1e9 * switches / duration_ns
        );
    }
}

/// A second recorder takes a stack at every switch of the same seconds. Each wait that the first
/// gives a stack is looked up there.
pub fn stack_accuracy(lab: &Lab) {
    let load = Pgbench::start(lab, "");
    for tracer in CAPTURES {
        let every =
            format!("{} --max-stack-rate unlimited -o every -p {}", CAPTURES[0], load.postmaster);
        let _ = std::fs::remove_file(lab.path("every"));
        let reference = lab.start_recording(&every, "every");
        lab.run(&format!("{tracer} -p {} -d {}", load.postmaster, STEADY_RUN.as_secs())).ok();
        reference.signal("INT");
        reference.finish().ok();

        let (truth, found) =
            (crate::waits::read(lab, "every"), crate::waits::read(lab, "offcpu.trace"));
        let mut shares = HashMap::<&str, f64>::new();
        for wait in &found.waits {
            let Some(true_stack) = truth.stack_of_same(wait) else { continue };
            let time = wait.blocked_ns as f64;
            let (kind, share_right) = found.judge(wait, true_stack);
            *shares.entry("all").or_default() += time;
            *shares.entry(kind).or_default() += time;
            *shares.entry("right").or_default() += time * share_right;
            if kind == "own" {
                *shares.entry("wrong and unmarked").or_default() += time * (1.0 - share_right);
            }
        }
        let percent = |kind| 100.0 * shares.get(kind).copied().unwrap_or(0.0) / shares["all"];
        println!(
            "  of blocked time, {:.2}% has the right stack; {:.2}% is inferred; {:.2}% is wrong and unmarked: {tracer}",
            percent("right"),
            percent("inferred"),
            percent("wrong and unmarked")
        );
    }
}
