//! Records real workloads on this kernel, and holds the analysis to what they measured themselves.
#![cfg(target_os = "linux")]

/// Makes a test for each capture of a function that takes the option for it.
macro_rules! for_each_capture {
    ($test:ident) => {
        mod $test {
            #[test]
            fn ebpf() {
                super::$test(crate::CAPTURES[0]);
            }

            #[test]
            fn perf() {
                super::$test(crate::CAPTURES[1]);
            }
        }
    };
}

mod accounting;
mod captures;
mod causes;
mod command_line;
mod evidence;
mod faults;
mod findings;
mod high_rates;
mod import;
mod jit;
mod long_runs;
mod manual;
mod paths;
mod peers;
mod predictions;
mod privilege;
mod probes;
mod reasons;
mod running;
mod runtimes;
mod spans;
mod stacks;
mod symbols;
mod targets;
mod triggers;
mod unwinding;

const CAPTURES: [&str; 2] = ["--capture ebpf", "--capture perf"];
/// With a /tmp of its own, so that no map is left behind.
const OWN_TMP: &str = "unshare --mount sh -c 'mount -t tmpfs none /tmp; exec \"$@\"' sh";
const ONLY_PERFMON: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps +perfmon --ambient-caps +perfmon";
