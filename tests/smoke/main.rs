//! The live tests of the quick tier. They need root and compilers, but no `tests/install-tools`.
#![cfg(target_os = "linux")]

#[macro_use(for_each_capture)]
extern crate offtrace_tests;

mod accounting;
mod command_line;
mod privilege;
mod stacks;
