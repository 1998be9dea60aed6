//! The parser of `perf-PID.map`.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| offtrace_record::fuzzing::jit_map(bytes));
