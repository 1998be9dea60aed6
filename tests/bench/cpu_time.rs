//! What recording costs in CPU time: the eBPF programs' and the recorder's, against the load's.
//!
//! It varies far less than throughput does. It leaves out what the kernel spends around each
//! program, and the load's added cache misses, so the loss of throughput is larger.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::{FromRawFd, OwnedFd};
use std::thread::sleep;
use std::time::Duration;

use offtrace_tests::{Lab, number};

use crate::loads::{Pgbench, Redis, sum_over_threads};
use crate::paired::{Spread, attach};

const TRACERS: [&str; 2] = ["record --capture ebpf", "record --capture ebpf --no-sockets"];
const ROUNDS: usize = 5;
const WARM_UP: Duration = Duration::from_secs(3);
const WINDOW: Duration = Duration::from_secs(4);

/// Nanoseconds since the start.
struct Reading {
    /// By program, with its runs.
    programs: BTreeMap<String, [f64; 2]>,
    recorder: f64,
    host: f64,
}

impl Reading {
    fn take(recorder: u32) -> Self {
        let (mut names, mut programs) = (BTreeMap::new(), BTreeMap::new());
        for entry in fs::read_dir(format!("/proc/{recorder}/fdinfo")).unwrap().flatten() {
            let info = fs::read_to_string(entry.path()).unwrap_or_default();
            let field = |name: &str| {
                Some(info.lines().find_map(|line| line.strip_prefix(name))?.trim().to_owned())
            };
            let Some(id) = field("prog_id:") else { continue };
            names.extend(field("tp_name:").map(|name| (id.clone(), name)));
            let figures = field("run_time_ns:").zip(field("run_cnt:"));
            programs.extend(
                figures.map(|(time, runs)| (id, [time, runs].map(|of| of.parse().unwrap()))),
            );
        }
        let name = |(id, figures): (String, _)| {
            (names.get(&id).cloned().unwrap_or(format!("program {id}")), figures)
        };
        let stat = fs::read_to_string("/proc/stat").unwrap();
        let ticks: Vec<f64> =
            stat.split_whitespace().skip(1).take(7).map(|of| of.parse().unwrap()).collect();
        Self {
            programs: programs.into_iter().map(name).collect(),
            recorder: sum_over_threads(recorder, "schedstat", |stat| {
                stat.split(' ').next().unwrap().parse().unwrap()
            }),
            // All but idle and waiting for I/O.
            host: 1e7 * (ticks.iter().sum::<f64>() - ticks[3] - ticks[4]),
        }
    }
}

/// The kernel times every program while the descriptor is open.
fn time_programs() -> OwnedFd {
    const BPF_ENABLE_STATS: libc::c_int = 32;
    // SAFETY: the command reads one number, and returns a new descriptor.
    unsafe {
        let descriptor = libc::syscall(libc::SYS_bpf, BPF_ENABLE_STATS, &0_u32, 4);
        assert!(descriptor >= 0, "this kernel cannot time eBPF programs");
        OwnedFd::from_raw_fd(descriptor as i32)
    }
}

fn print_costs(lab: &Lab, pid: u32) {
    let _timing = time_programs();
    let mut rounds = TRACERS.map(|_| Vec::new());
    for round in 0..ROUNDS {
        for (tracer, rounds) in TRACERS.iter().zip(&mut rounds) {
            let recorder = attach(lab, tracer, pid);
            sleep(WARM_UP);
            let before = Reading::take(recorder.pid());
            sleep(WINDOW);
            let after = Reading::take(recorder.pid());
            recorder.signal("INT");
            recorder.finish().ok();

            let mut in_kernel = 0.0;
            for (name, [time, runs]) in &after.programs {
                let [time, runs] =
                    [time - before.programs[name][0], runs - before.programs[name][1]];
                in_kernel += time;
                if round == 0 && *tracer == TRACERS[0] && runs > 1000.0 {
                    println!(
                        "  {name:22}{:8.0} a second{:6.0} ns each",
                        runs / WINDOW.as_secs_f64(),
                        time / runs
                    );
                }
            }
            let in_recorder = after.recorder - before.recorder;
            let load = after.host - before.host - in_kernel - in_recorder;
            let info = lab.json("info");
            let bytes = number(&info, "size_bytes") as f64 / number(&info, "switches") as f64;
            rounds.push([100.0 * in_kernel / load, 100.0 * in_recorder / load, bytes]);
        }
    }
    for (tracer, rounds) in TRACERS.iter().zip(rounds) {
        let spread = |figure: fn(&[f64; 3]) -> f64| Spread::of(rounds.iter().map(figure));
        println!("  {tracer}\n    % of the load's CPU time: {}", spread(|of| of[0] + of[1]));
        println!(
            "      in the kernel:   {}\n      in the recorder: {}",
            spread(|of| of[0]),
            spread(|of| of[1])
        );
        println!("    bytes a switch: {}", spread(|of| of[2]));
    }
}

pub fn pgbench_select(lab: &Lab) {
    let load = Pgbench::start(lab, "--select-only");
    print_costs(lab, load.postmaster);
}

pub fn redis(lab: &Lab) {
    let load = Redis::start(lab);
    print_costs(lab, load.server.pid());
}

/// The share of one core that the recorder takes for a Go server with so many goroutines.
pub fn tasks(lab: &Lab) {
    lab.take("workloads/waiters/main.go");
    lab.shell("GOCACHE=$PWD/cache CGO_ENABLED=0 go build -o waiters main.go").ok();
    for count in [10_000, 100_000] {
        let rounds = [(); 3].map(|()| {
            let mut target = lab.start(&format!("./waiters {count}"));
            let recorder = attach(lab, TRACERS[0], target.ready());
            sleep(WARM_UP);
            let before = Reading::take(recorder.pid()).recorder;
            sleep(WINDOW);
            let used = Reading::take(recorder.pid()).recorder - before;
            recorder.signal("INT");
            recorder.finish().ok();
            let rate = lab.json("tasks")["sampling"][0]["per_second"].as_f64().unwrap();
            [100.0 * used / WINDOW.as_nanos() as f64, rate]
        });
        let [share, rate] =
            [0, 1].map(|figure| Spread::of(rounds.iter().map(|round| round[figure])));
        println!("  {count} goroutines: {share} % of a core, {rate} samples a second");
    }
}
