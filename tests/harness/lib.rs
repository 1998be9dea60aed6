//! Runs the real binaries as a user would, in a folder of the test's own.

mod binaries;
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
pub use checks::{Folded, MS, assert_near, assert_parts_add_up, number, row, rows, sum};
pub use lab::Lab;
pub use process::{Background, Run, wait_until, words};
pub use quota::Limited;

/// The views that sum waits up. The first is the summary.
pub const VIEWS: [&str; 9] =
    ["", "folded", "flamegraph", "top", "longest", "threads", "processes", "histogram", "why"];

/// A [`Lab`] that can trace. Without the privilege, or a program that is named, the test ends here, or fails under CI.
#[macro_export]
macro_rules! live_lab {
    () => {
        match $crate::Lab::live() {
            Some(lab) => lab,
            None => return,
        }
    };
    ($($program:literal),+) => {
        match $crate::Lab::live() {
            Some(lab) if $(lab.has($program))&&+ => lab,
            _ => return,
        }
    };
}

/// The same for a test that needs the browser.
#[macro_export]
macro_rules! browser_lab {
    ($($program:literal),*) => {
        match $crate::Lab::default() {
            lab if lab.has("chromium") $(&& lab.has($program))* => lab,
            _ => return,
        }
    };
}
