//! The parser of the records in a ring.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| offtrace_record::fuzzing::perf_record(bytes));
