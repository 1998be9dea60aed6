//! Records real workloads on this kernel, and holds the analysis to what they measured themselves.
#![cfg(target_os = "linux")]

mod accounting;
mod causes;
mod command_line;
mod faults;
mod import;
mod jit;
mod long_runs;
mod privilege;
mod running;
mod stacks;
mod storms;
mod symbols;
mod targets;
