//! Records real workloads on this kernel, and holds the analysis to what they measured themselves.
//! This is the slow tier, which only `cargo test --workspace --test live` runs.
#![cfg(target_os = "linux")]

#[macro_use(for_each_capture)]
extern crate offtrace_tests;

mod captures;
mod causes;
mod databases;
mod evidence;
mod faults;
mod findings;
mod hangs;
mod high_rates;
mod import;
mod jit;
mod kubernetes;
mod labels;
mod long_runs;
mod lookalikes;
mod manual;
mod network;
mod paths;
mod peers;
mod pods;
mod predictions;
mod probes;
mod reasons;
mod requests;
mod running;
mod runtimes;
mod scripts;
mod socket_calls;
mod spans;
mod steps;
mod storage;
mod symbols;
mod targets;
mod tasks;
mod triggers;
mod unwinding;

use offtrace_tests::{CAPTURES, ONLY_PERFMON};

/// With a /tmp of its own, so that no map is left behind.
const OWN_TMP: &str = "unshare --mount sh -c 'mount -t tmpfs none /tmp; exec \"$@\"' sh";
