//! Runs the real binaries as a user would, in a folder of the test's own.

mod binaries;
mod cgroup;
mod checks;
pub mod generate;
mod lab;
pub mod manual;
mod process;
mod quota;
pub mod segments;
pub mod synthetic;
mod tools;
pub mod wire;

pub use binaries::{binary, repository};
pub use cgroup::Cgroup;
pub use checks::{Folded, MS, assert_near, assert_parts_add_up, number, row, rows, sum};
pub use lab::{Lab, Turn};
pub use process::{Background, Run, wait_until, words};
pub use quota::Limited;

/// The views that sum waits up. The first is the summary.
pub const VIEWS: [&str; 9] =
    ["", "folded", "flamegraph", "top", "longest", "threads", "processes", "histogram", "why"];

pub const CAPTURES: [&str; 2] = ["--capture ebpf", "--capture perf"];
pub const ONLY_PERFMON: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps +perfmon --ambient-caps +perfmon";

/// Makes a test for each capture of a function that takes the option for it.
#[macro_export]
macro_rules! for_each_capture {
    ($test:ident) => {
        mod $test {
            #[test]
            fn ebpf() {
                super::$test($crate::CAPTURES[0]);
            }

            #[test]
            fn perf() {
                super::$test($crate::CAPTURES[1]);
            }
        }
    };
}

/// A [`Lab`] that can trace, with no other live test beside it. Without the privilege, or a program
/// that is named, the test ends here, or fails under CI.
#[macro_export]
macro_rules! live_lab {
    ($($program:literal),*) => {
        match $crate::Lab::live($crate::Turn::Alone) {
            Some(lab) if true $(&& lab.has($program))* => lab,
            _ => return,
        }
    };
}

/// The same for a test of names and counts, which others of its kind may run beside.
#[macro_export]
macro_rules! shared_lab {
    ($($program:literal),*) => {
        match $crate::Lab::live($crate::Turn::Shared) {
            Some(lab) if true $(&& lab.has($program))* => lab,
            _ => return,
        }
    };
}

/// A [`Lab`] for a test that needs the browser.
#[macro_export]
macro_rules! browser_lab {
    ($($program:literal),*) => {
        match $crate::Lab::default() {
            lab if lab.has("chromium") $(&& lab.has($program))* => lab,
            _ => return,
        }
    };
}
